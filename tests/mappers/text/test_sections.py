import pytest

from mappers.errors import SettingsError
from tests.mappers.text.notes import note, text_of, values_of


def outline(stream):
    return [(passage.section, passage.text) for passage in stream.passages]


@pytest.mark.parametrize(
    "layout",
    [
        "Chief complaint: cough.\nPhysical exam: pale.\nDiagnosis: pneumonia.",
        "CHIEF COMPLAINT\r\ncough.\r\n\r\nPHYSICAL EXAMINATION\r\npale.\r\n\r\nIMPRESSION\r\npneumonia.",
        "# Chief Complaint\ncough.\n## Exam\npale.\n# Assessment and Plan\npneumonia.",
        "**CC:** cough. **PE**: pale. **A/P:** pneumonia.",
        "cc: cough. o/e: pale. dx: pneumonia.",
        "1. Chief complaint - cough.\n2. Examination - pale.\n3. Plan - pneumonia.",
        "【主诉】cough.【体格检查】pale.【初步诊断】pneumonia.",
        "一、主　诉：cough.\n二、查体：pale.\n三、诊断 pneumonia.",
        "CC: cough.\nExam: pale.\nPresumptive diagnosis: pneumonia.",
        "CC: cough.\nExam: pale.\nDifferential: pneumonia.",
        "CC: cough.\nO: pale.\nA: pneumonia.",
    ],
)
def test_headings_are_known_as_people_type_them(reader, layout):
    assert outline(reader().read([note(layout)])) == [("chief_complaint", "cough."), ("examination", "pale.")]


@pytest.mark.parametrize(
    "text",
    ["The plan was to rest.", "She has an asthma action plan: inhalers.", "medication", "外院诊断不明。"],
)
def test_a_headings_word_in_prose_is_no_heading(reader, text):
    assert outline(reader().read([note(text)])) == [("narrative", text)]


def test_orders_in_a_plan_stay_in_the_plan(reader):
    text = "Plan:\nLabs: serology\nMedications: azithromycin\nSubjective: cough"
    assert outline(reader().read([note(text)])) == [("present_illness", "cough")]


def test_a_type_implies_its_section(reader):
    assert outline(reader().read([note("cough", code="8661-1")])) == [("chief_complaint", "cough")]


@pytest.mark.parametrize(
    "kind", [{"code": "18748-4"}, {"code": "DI"}, {"title": "XR Chest"}, {"title": "胸片"}]
)
def test_a_radiology_report_keeps_its_impression_but_not_the_referrers_diagnosis(reader, kind):
    report = note("Clinical diagnosis: pneumonia\nFindings: opacity.\nImpression: consolidation.", **kind)
    assert outline(reader().read([report])) == [("radiology", "opacity."), ("radiology", "consolidation.")]


@pytest.mark.parametrize(
    "kind",
    [{"code": "18842-5"}, {"code": "DS"}, {"title": "出院小结"}, {"code": "PR", "title": "Discharge note"}],
)
def test_a_discharge_summary_counts_only_when_the_task_names_it(reader, kind):
    notes = [note("Recovered.\nExam: HR 90", **kind)]
    stream = reader().read(notes)
    assert (stream.passages, stream.extracted) == ((), ())
    assert text_of(reader(note_types=("discharge_summary",)).read(notes)).startswith("Recovered.")


def test_an_addendum_is_as_unsafe_as_its_parent(reader):
    notes = [note("Recovered.", code="DS"), note("It was pneumonia.", key="2", appends_to="1")]
    assert reader().read(notes).passages == ()


def test_chosen_sections_limit_the_text_but_not_the_numbers(reader):
    stream = reader(sections=("chief_complaint", "plan")).read(
        [note("Seen. CC: cough. Exam: HR 90. Plan: rest")]
    )
    assert (text_of(stream), values_of(stream)) == ("cough.\nrest", "heart_rate=90")


def test_chosen_types_leave_the_others_out(reader):
    notes = [note("first", code="HP"), note("second", code="PR", key="2"), note("third", key="3")]
    assert text_of(reader(note_types=("admission", "other")).read(notes)) == "first\nthird"


def test_a_misspelt_section_is_refused_with_the_choices(reader):
    with pytest.raises(SettingsError, match=r"text\.sections names exam; the choices are .*examination"):
        reader(sections=("exam",))


@pytest.mark.parametrize("code", ["68815-0", "68823-4", "34745-0", "74213-0", "68883-8", "64297-5"])
def test_a_specialtys_discharge_document_stays_out_even_with_no_title(reader, code):
    assert text_of(reader().read([note("Went home well.", code=code)])) == ""
