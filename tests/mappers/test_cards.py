from datetime import UTC, timedelta
from uuid import UUID

import lxml.html
import pytest
from markdown_it import MarkdownIt
from msgspec.structs import replace

from mappers.cards import card
from mappers.prediction import Factor
from tests.mappers.fhir.predictions import EVENT, MOMENT, PREDICTIONS, SCORED

LINK = {"type": "absolute", "url": "https://chartrisk.test/"}


def made(prediction, hours=0):
    return card(prediction, UUID(int=1), LINK, MOMENT + timedelta(hours=hours), UTC, alert=False)


@pytest.mark.parametrize(
    ("kind", "hours", "summary"),
    [
        ("scored", 0, "Test event: estimated 12.3% (high), data 50 min old"),
        ("amended", 5, "Not for patient care. Test event: estimated 12.3% (high), data 6 h old"),
        ("multiclass", 72, "Most probable: First: estimated 70.0%, data 3 days old"),
        ("multilabel", 0, "To consider: First: estimated 70.0%, data 50 min old"),
    ],
)
def test_the_summary_stands_alone(kind, hours, summary):
    assert made(PREDICTIONS[kind], hours)["summary"] == summary


def test_a_long_name_is_cut_to_keep_the_number_and_the_warning_under_140_characters():
    risk = replace(EVENT, name="n" * 300, band="b" * 300)
    summary = made(replace(SCORED, synthetic=True, risks=(risk,)))["summary"]
    assert (len(summary), summary[:20], "12.3%" in summary) == (139, "Not for patient care", True)


@pytest.mark.parametrize(
    "phrase", ["![a](https://other.test/b)", "<b>a</b> &amp; `b`", "**a** _b_ ~~c~~ \\[d]", "a\n# b\n- c"]
)
def test_a_phrase_of_a_note_is_given_as_a_reason_and_stays_text(phrase):
    detail = made(replace(SCORED, factors=(Factor(text=phrase, change=0.1),)))["detail"]
    page = lxml.html.fromstring(MarkdownIt().enable("strikethrough").render(detail))
    assert {element.tag for element in page.iter()} == {"div", "p", "ul", "li"}
    assert f'Raised most by: "{" ".join(phrase.split())}"' in page.text_content()
    assert "Expires 2024-03-02 14:05 UTC" in detail
