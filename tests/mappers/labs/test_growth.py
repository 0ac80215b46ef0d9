import pytest

from mappers.facts import Code


@pytest.mark.parametrize(
    "text",
    [
        "Escherichia coli",
        "E. coli",
        "POSITIVE",
        "Gram-negative rods, identification to follow",
        "Staphylococcus, coagulase negative",
        "Coagulase negative Staph. species",
        "Yeast, presumptively not C. albicans",
        "No growth in the aerobic bottle, Bacteroides fragilis in the anaerobic bottle",
        "Klebsiella pneumoniae. No anaerobes isolated.",
        "Streptococcus pneumoniae, no growth in the second bottle",
        "Granulicatella adiacens",
        "大肠埃希菌",
        "革兰阴性杆菌生长",
        "凝固酶阴性葡萄球菌",
        "无乳链球菌",
    ],
)
def test_an_organism_is_growth(catalogue, text):
    assert catalogue.growth(Code("", display=text)) is True


@pytest.mark.parametrize(
    "text",
    [
        "No growth",
        "NO GROWTH AFTER 5 DAYS.",
        "Negative",
        "Growth: no",
        "Not detected",
        "No Salmonella, Shigella or Campylobacter isolated",
        "No growth of Staphylococcus aureus",
        "No S. aureus or E. coli isolated",
        "No Salmonella spp. or Shigella isolated",
        "No bacteria seen or isolated. If positive, the ward is called.",
        "Negative for yeast",
        "培养5天无细菌生长",
        "未见细菌生长",
        "未检出沙门菌",
        "阴性",
    ],
)
def test_a_denial_is_no_growth(catalogue, text):
    assert catalogue.growth(Code("", display=text)) is False


@pytest.mark.parametrize(
    "text",
    [
        "",
        "Pending",
        "see note",
        "Growth pending",
        "No growth to date",
        "No growth at 24 hours. Final report to follow.",
        "Test cancelled",
        "Anaerobic bottle",
        "Salmonella: not isolated",
        "E. coli, ESBL not detected",
        "暂无细菌生长",
    ],
)
def test_an_unfinished_or_unclear_finding_says_neither(catalogue, text):
    assert catalogue.growth(Code("", display=text)) is None


def test_a_snomed_code_needs_no_text(catalogue):
    assert catalogue.growth(Code("264868006", "http://snomed.info/sct")) is False
    assert catalogue.growth(Code("10828004", "SCT")) is True
    assert catalogue.growth(Code("10828004", "99LAB")) is None
