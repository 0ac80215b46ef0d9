import pytest

from tests.mappers.text.notes import note, text_of, values_of

TERMS = ("mycoplasma", "M. pneumoniae", "MP", "支原体", "blood culture", "procalcitonin")


@pytest.fixture
def conceal(reader):
    return lambda text: text_of(reader(remove_terms=TERMS).read([note(text)]))


@pytest.mark.parametrize(
    ("text", "rest"),
    [
        ("Cough and fever, suspected mycoplasma infection, no rash.", "Cough and fever, no rash."),
        ("Cough due to MYCOPLASMAL infection.", "Cough."),
        ("Pneumonia (likely M. pneumoniae) with wheeze.", "Pneumonia with wheeze."),
        ("Patchy shadowing on the left suggestive of mycoplasma.", "Patchy shadowing on the left."),
        ("Wheezing suspected mycoplasma no rash", "Wheezing no rash"),
        ("Cough. M.pneumoniae detected. Eats well.", "Cough. Eats well."),
        ("Cough. M pneumoniae detected. Eats well.", "Cough. Eats well."),
        ("Rule out mycoplasma. Eats well.", "Eats well."),
        ("咳嗽3天，考虑支原体肺炎，无喘息。", "咳嗽3天，无喘息。"),
        ("孩子咳嗽三天医生说是支原体感染一直发烧", "孩子咳嗽三天，发烧"),
        ("Hit at 30 mph, damp skin.", "Hit at 30 mph, damp skin."),
    ],
)
def test_the_target_goes_and_other_findings_stay(conceal, text, rest):
    assert conceal(text) == rest


@pytest.mark.parametrize(
    "test",
    [
        "Mycoplasma PCR: {}.",
        "Mycoplasma PCR:\n{}\n",
        "Mycoplasma PCR was sent and came back {}.",
        "Mycoplasma PCR sent. Result: {}.",
        "Mycoplasma IgM, {0}; IgG {0}.",
        "PCR (M. pneumoniae) {}.",
        "MP-IgM 1:160 ({}).",
        "Swab {} for mycoplasma.",
    ],
)
@pytest.mark.parametrize("result", ["positive", "negative", "not detected", "pending"])
def test_a_result_goes_with_its_test_whatever_it_was(conceal, test, result):
    assert conceal(f"{test.format(result)} Eats well.") == "Eats well."


@pytest.mark.parametrize(
    "text",
    [
        "查了支原体，结果是阳性，咳嗽",
        "肺炎支原体抗体（-），咳嗽",
        "Blood culture grew E. coli and Klebsiella, 咳嗽",
        "Blood culture: Gram-negative rods, sensitive to ceftriaxone. 咳嗽",
        "Blood culture:\nE. coli, Klebsiella\n咳嗽",
    ],
)
def test_what_a_test_found_goes_too(conceal, text):
    assert conceal(text) == "咳嗽"


@pytest.mark.parametrize(
    ("text", "rest"),
    [
        ("No mycoplasma, influenza or RSV.", "No influenza or RSV."),
        ("No fever, mycoplasma or rash.", "No fever or rash."),
        ("No fever, rash or mycoplasma exposure.", "No fever or rash."),
        ("Denies mycoplasma exposure, fever, chills.", "Denies fever, chills."),
        ("No mycoplasma, lungs clear.", "lungs clear."),
        ("No rash, suspected mycoplasma, cough.", "No rash; cough."),
        ("No fever but mycoplasma positive and cough.", "No fever; cough."),
        ("No fever or mycoplasma. Mycoplasma IgM sent, cough.", "No fever. cough."),
        ("Influenza, RSV and mycoplasma were negative.", "Influenza and RSV were negative."),
        ("Mycoplasma and influenza PCR negative.", "influenza PCR negative."),
        ("Cough, asthma and mycoplasma ruled out.", "Cough."),
        ("Fever and mycoplasma IgM negative.", "Fever."),
        ("Cough is not due to mycoplasma.", "Cough."),
        ("Well. No mycoplasma pneumonia with effusion.", "Well."),
        ("Rule out mycoplasma or TB.", "Rule out TB."),
        ("无发热、支原体感染及皮疹。", "无发热及皮疹。"),
        ("否认支原体、结核接触史。", "否认结核接触史。"),
        ("无支原体感染，咳嗽。", "咳嗽。"),
        ("流感、支原体阴性，咳嗽。", "流感阴性，咳嗽。"),
    ],
)
def test_a_cut_never_changes_what_is_denied(conceal, text, rest):
    assert conceal(text) == rest


def test_a_term_broken_over_two_lines_is_found(conceal):
    wrapped = "She has coughed since the weekend, and we sent a blood\nculture that was positive."
    assert "culture" not in conceal(wrapped)
    assert "coughed" in conceal(wrapped)


def test_a_confirming_test_in_the_catalogue_gives_neither_number_nor_text(reader):
    stream = reader(remove_terms=TERMS).read([note("Pale, procalcitonin 2 ng/mL, CRP 20 mg/L.")])
    assert (text_of(stream), values_of(stream)) == ("Pale.", "crp=20")


def test_the_report_of_the_confirming_test_stays_out(reader):
    assert reader(remove_terms=TERMS).read([note("Detected", title="Mycoplasma PCR")]).passages == ()
