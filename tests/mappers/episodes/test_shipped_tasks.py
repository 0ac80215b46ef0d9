import pytest

from mappers.episodes.builder import StreamBuilder
from tests.hospital import Child
from tests.mappers.charts import etc, streams_of

A = Child()


@pytest.mark.parametrize(
    ("task", "leak"),
    [
        ("mycoplasma", "Myco PCR pos."),
        ("mycoplasma", "肺支抗体阳性。"),
        ("blood_culture", "Blood cx growing GNR."),
        ("covid_icu", "Will need ICU admission."),
        ("covid_death", "Patient expired at 14:05."),
        ("cough", "Likely laryngitis."),
        ("cough", "考虑急性支气管炎。"),
        ("cough_examinations", "Will get CXR and CBC."),
    ],
)
def test_a_shipped_task_removes_its_own_answer_from_the_text(task, leak):
    note = A.note(10, f"History of present illness: No rash. {leak}")
    builder = StreamBuilder(etc().definition(task))
    assert streams_of(A.admit(), note, A.order(20), minute=30, builder=builder).text == "No rash."


def test_the_cough_task_keeps_an_earlier_asthma():
    note = A.note(10, "History of present illness: Wheeze. Probably asthma.\nPast history: Asthma.")
    builder = StreamBuilder(etc().definition("cough"))
    assert streams_of(A.admit(), note, minute=30, builder=builder).text == "Wheeze.\nAsthma."
