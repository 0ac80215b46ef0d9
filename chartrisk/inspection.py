"""Facts and streams as `inspect` and `messages show` print them."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any

from msgspec.structs import asdict

from mappers.chart.resolve import Stay, resolve
from mappers.episodes.builder import StreamBuilder
from mappers.episodes.window import exclusion, spans
from mappers.facts import ALWAYS, AnyFact, Code, Identifier, Lab
from mappers.messages import Skip

Row = dict[str, Any]

_BOOKKEEPING = ("key", "version", "source", "message_id", "received_at")
# What a person wants to see of each kind. JSON has every field.
_SUMMARY = {
    "patient": ("subject", "identifiers", "name", "birth_date", "sex", "died_at"),
    "encounter": ("event", "visit", "patient_class", "location", "occurred_at"),
    "lab": ("item", "comparator", "value", "unit", "status", "observed_at"),
    "culture": ("item", "growth", "organism", "status", "observed_at"),
    "note": ("title", "status", "observed_at", "text"),
    "diagnosis": ("codes", "stage"),
    "order": ("item", "codes", "status", "observed_at"),
    "merge": ("scope", "prior", "prior_visit", "prior_account", "subject", "visit"),
    "label": ("task", "classes", "visit"),
    "skipped": ("where", "code", "unit", "reason"),
    "error": ("reason",),
}


def fact_rows(facts: Iterable[AnyFact], skips: Iterable[Skip]) -> Iterator[Row]:
    for fact in facts:
        # A result with no usable value is among the skips, with its reason.
        if not (isinstance(fact, Lab) and (fact.reason or fact.item is None)):
            fields = {name: _plain(value) for name, value in asdict(fact).items() if name not in _BOOKKEEPING}
            yield {"kind": fact.__struct_config__.tag, **fields}
    for skip in skips:
        yield {"kind": "skipped", **{name: _plain(value) for name, value in asdict(skip).items()}}


def _plain(value: object) -> object:
    if isinstance(value, tuple):
        return [_plain(part) for part in value]
    if isinstance(value, datetime):
        return None if value == ALWAYS else value.isoformat()
    return asdict(value) if isinstance(value, Identifier | Code) else value


def summary(row: Row) -> str:
    return "  ".join(
        _brief(row[name]) for name in _SUMMARY[row["kind"]] if row.get(name) not in (None, "", [])
    )


def _brief(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(map(_brief, value))
    if isinstance(value, dict):
        return "|".join(str(part) for part in value.values() if part)
    if isinstance(value, bool):
        return "growth" if value else "no growth"
    text = f"{value:g}" if isinstance(value, float) else " ".join(str(value).split())
    return text if len(text) <= 200 else f"{text[:200]}... ({len(text)} characters)"


def stream_rows(
    builder: StreamBuilder, facts: Sequence[AnyFact], at: datetime | None, now: datetime
) -> Iterator[Row]:
    """For each stay, what the model would get at `at`, or else at the last moment of its last window."""
    chart = resolve(facts, known_at=at or now)
    for stay in chart.stays:
        yield _stream_row(builder, stay, at, now)
    for person in chart.people:
        if count := sum(owner is person for owner, _ in chart.unplaced):
            reason = f"{count} of the results fit no visit, or more than one"
            yield {
                "kind": "skipped",
                "patient": str(person.identity.identifiers[0]),
                "visit": None,
                "reason": reason,
            }


def _stream_row(builder: StreamBuilder, stay: Stay, at: datetime | None, now: datetime) -> Row:
    row: Row = {"patient": str(stay.person.identity.identifiers[0]), "visit": stay.visit.names[0]}
    windows = [span for span in spans(builder.task, stay) if (span.holds(at) if at else span.opens_at <= now)]
    if not windows:
        return {"kind": "skipped", **row, "reason": "the task's window is not open"}
    moment = at or min(now, windows[-1].closes_at)
    streams = builder.streams(stay, windows[-1], moment)
    return {
        "kind": "streams",
        **row,
        "moment": moment.isoformat(),
        # Why the engine would give no number.
        "reason": exclusion(builder.task, stay, windows[-1], moment, streams)
        or builder.shortfall(stay, streams),
        "labs": {
            key: {**asdict(value), "origin": value.origin and asdict(value.origin)}
            for key, value in streams.labs.items()
        },
        "missing": [key for key in builder.definition.inputs if key not in streams.labs],
        "text": streams.text,
        "passages": [
            {**asdict(one), "origin": one.origin and asdict(one.origin)} for one in streams.passages
        ],
        "omitted_characters": streams.omitted_characters,
    }
