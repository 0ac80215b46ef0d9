import sys
from itertools import permutations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mappers.text.numbers.measurements import MeasurementFinder
from tests.mappers.text.notes import note, text_of, values_of

HISTORY = "She has been coughing every night for a week."


def test_the_stream_depends_on_neither_arrival_nor_keys_nor_line_endings(reader):
    texts = ["Pale.\nHR 100", "Cough.\nHR 110", "Tired.\nHR 120"]
    streams = [
        reader().read(
            [note(t.replace("\n", end), key=str(n), message_id=n, hours=t > "T") for n, t in enumerate(order)]
        )
        for order in permutations(texts)
        for end in ("\n", " \r\n")
    ]
    assert {(text_of(stream), values_of(stream)) for stream in streams} == {
        ("Cough.\nPale.\nTired.", "heart_rate=110 heart_rate=100 heart_rate=120")
    }


def test_text_that_was_copied_forward_counts_once(reader):
    notes = [note(f"{HISTORY} No fever."), note(f"{HISTORY} No fever. Now wheezy.", hours=1, key="2")]
    notes.append(note(notes[0].text, hours=2, key="3"))
    assert text_of(reader().read(notes)) == f"{HISTORY} No fever.\nNo fever. Now wheezy."


def test_a_copied_value_does_not_outdate_a_newer_one(reader):
    first = "CRP 80 mg/L, WBC 20 x10^9/L, otherwise unremarkable."
    notes = [note(first), note("CRP 20 mg/L", hours=1, key="2"), note(first, hours=2, key="3")]
    found = [
        (value.value, value.origin.key) for value in reader().read(notes).extracted if value.item == "crp"
    ]
    assert found == [(80, "1"), (20, "2")]


def test_a_short_value_that_recurs_is_a_new_measurement(reader):
    notes = [note(f"T {value}", hours=n, key=str(n)) for n, value in enumerate([37.1, 39.1, 37.1])]
    assert [value.value for value in reader().read(notes).extracted] == [37.1, 39.1, 37.1]


def test_a_restricted_note_gives_nothing_unless_the_policy_allows(reader):
    notes = [note("Pale, HR 100", restricted=True)]
    hidden, allowed = reader().read(notes), reader(restricted=True).read(notes)
    assert (text_of(hidden), values_of(hidden)) == ("", "")
    assert (text_of(allowed), values_of(allowed)) == ("Pale", "heart_rate=100")


def test_numbers_are_extracted_with_the_text_turned_off(reader):
    stream = reader(enabled=False).read([note("Pale, HR 100")])
    assert (stream.passages, stream.omitted_characters, values_of(stream)) == ((), 0, "heart_rate=100")


@pytest.mark.parametrize(("keep", "kept"), [("earliest", range(5)), ("latest", range(5, 10))])
def test_long_text_is_cut_between_sentences_and_the_loss_is_counted(reader, keep, kept):
    sentences = [f"No wheeze on day {day}." for day in range(10)]
    text = " ".join(sentences) + " HR 100"
    stream = reader(max_characters=100, keep=keep).read([note(text)])
    assert text_of(stream) == " ".join(sentences[day] for day in kept)
    assert stream.omitted_characters == len(" ".join(sentences)) - len(text_of(stream))
    assert values_of(stream) == "heart_rate=100"


def test_one_endless_sentence_is_cut_at_the_limit(reader):
    stream = reader(max_characters=100).read([note("咳" * 250)])
    assert (text_of(stream), stream.omitted_characters) == ("咳" * 100, 150)


@pytest.mark.parametrize(
    "text", ["Жалобы на боль в груди , кашель... Палата № 5, ½ таблетки.", "arm pain, Lt", "abd. pain", "??"]
)
def test_text_that_no_rule_knows_is_unchanged(reader, text):
    assert text_of(reader(remove_terms=("mycoplasma",)).read([note(text)])) == text


def test_a_note_is_analysed_once(reader, monkeypatch):
    notes = [note("Analysed once, HR 101")]
    first = reader().read(notes)
    monkeypatch.delattr(MeasurementFinder, "find")
    assert reader().read(notes) == first


PIECES = [
    *"()[]【】,，;、.。:\n -+/%<*#|\0²İ",
    *[
        "no ",
        " or ",
        " and ",
        " with ",
        "无",
        "mycoplasma",
        "支原体",
        " negative",
        "influenza",
        "cough",
        "Plan",
        "Exam",
    ],
    *[
        "T ",
        "BP ",
        "WBC ",
        "尿",
        "蛋白",
        "38.5",
        "120",
        "0",
        "1,200",
        "度",
        "x10^9/L",
        "ago",
        "2024-13-45",
        "jan",
    ],
]


@given(st.lists(st.lists(st.sampled_from(PIECES), max_size=40).map("".join), max_size=3), st.booleans())
def test_any_text_gives_a_stream_within_the_limit_and_without_the_target(reader, texts, latest):
    policy = {"remove_terms": ("支原体",), "max_characters": 100, "keep": "latest" if latest else "earliest"}
    text = text_of(reader(**policy).read([note(text, key=str(n)) for n, text in enumerate(texts)]))
    assert len(text) <= 100
    assert "支原体" not in text


@pytest.mark.parametrize(
    "unit", ["T ", "(T 38.5 C)", "no mycoplasma, ", "x, mycoplasma negative and ", "尿:"]
)
def test_work_grows_in_proportion_to_the_text(reader, unit):
    def calls(repeats):
        count = 0

        def tally(*_):
            nonlocal count
            count += 1

        subject, notes = reader(remove_terms=("mycoplasma",)), [note(unit * repeats)]
        sys.setprofile(tally)
        try:
            subject.read(notes)
        finally:
            sys.setprofile(None)
        return count

    assert calls(400) < 4.5 * calls(100)
