"""The one place where streams are built, for training and for serving."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Literal, TypeVar

from msgspec import Struct

from mappers.chart.resolve import Stay
from mappers.episodes.window import DAYS_A_YEAR, Span, after, age_in_days
from mappers.facts import Comparator, Lab, Note
from mappers.labs.catalogue import Item
from mappers.streams import LabValue, Origin, Streams
from mappers.task import Task
from mappers.text.rules import TextRules
from mappers.text.stream import TextReader

Input = TypeVar("Input", Lab, Note)

_DEMOGRAPHIC_UNITS = {"age": "a", "sex": ""}
_SEX_VALUES = {"female": 0.0, "male": 1.0}


class Definition(Struct, frozen=True, kw_only=True):
    """All that decides a task's streams. A bundle carries its own, so no later edit changes its inputs."""

    task: Task
    items: dict[str, Item]
    text_rules: TextRules

    @property
    def inputs(self) -> dict[str, str]:
        """The lab vector's entries in order, each with its unit."""
        labs = self.task.labs
        return {key: _DEMOGRAPHIC_UNITS[key] for key in labs.demographics} | {
            key: self.items[key].unit for key in labs.items
        }


class _Candidate(Struct, frozen=True):
    value: float
    unit: str
    comparator: Comparator | None
    kind: Literal["coded", "extracted"]
    origin: Origin


class StreamBuilder:
    def __init__(self, definition: Definition) -> None:
        self.definition = definition
        self.task = definition.task
        self._wanted = frozenset(self.task.labs.items)
        self._reader = TextReader(definition.text_rules, definition.items, self.task.text)

    def streams(self, stay: Stay, span: Span, moment: datetime, given: tuple[str, ...] = ()) -> Streams:
        """`moment` decides which results count. The `known_at` that the stay was resolved with has decided
        which version of each, and whose they are."""
        labs, text = self.task.labs, self.task.text
        notes = self._counted(stay.notes, span, moment, text.lookback_hours, text.preliminary)
        read = self._reader.read(notes)
        candidates: dict[str, list[_Candidate]] = defaultdict(list)
        for lab in self._counted(stay.labs, span, moment, labs.lookback_hours, labs.preliminary):
            if lab.item in self._wanted and lab.value is not None:
                candidate = _Candidate(lab.value, lab.unit or "", lab.comparator, "coded", Origin.of(lab))
                candidates[lab.item].append(candidate)
        # A coded result beats an extracted one even if it is dropped, as the note repeats the same number.
        lacking = self._wanted.difference(candidates) if labs.from_text else frozenset()
        earliest = after(span.anchor, -labs.lookback_hours)
        for found in read.extracted:
            stale = found.origin.observed_at < earliest or (found.item, found.value) in stay.taken_back
            if found.item in lacking and not stale:
                unit = self.definition.items[found.item].unit
                candidate = _Candidate(found.value, unit, found.comparator, "extracted", found.origin)
                candidates[found.item].append(candidate)
        values = self._demographics(stay, span)
        for key in labs.items:
            if key in candidates and (value := self._pick(key, candidates[key])):
                values[key] = value
        return Streams(
            labs=values, passages=read.passages, omitted_characters=read.omitted_characters, given=given
        )

    def shortfall(self, stay: Stay, streams: Streams) -> str | None:
        """Why these streams are too little to give a number, if they are."""
        minimum = self.task.minimum
        measured = sum(value.kind != "demographic" for value in streams.labs.values())
        if stay.person.identity.held:
            return stay.person.identity.held
        if stay.person.birth_date is None:
            return "the patient's birth date is not known"
        if measured < minimum.labs:
            return f"fewer than {minimum.labs} of the task's labs have a usable value"
        if len(streams.text) < minimum.text_characters:
            return f"there are fewer than {minimum.text_characters} characters of usable text"
        if not measured and not streams.passages:
            return "there is no usable lab and no usable text"
        return None

    def _counted(
        self, facts: Iterable[Input], span: Span, moment: datetime, lookback_hours: float, preliminary: bool
    ) -> list[Input]:
        earliest = after(span.anchor, -lookback_hours)
        last = min(span.anchor, moment) if self.task.window.inputs_end_at_anchor else moment
        return [
            fact
            for fact in facts
            if earliest <= fact.observed_at <= last
            and fact.released_at <= moment
            and (preliminary or fact.status != "preliminary")
        ]

    def _demographics(self, stay: Stay, span: Span) -> dict[str, LabValue]:
        """Age is taken at the anchor, so that the passing of time alone changes no input."""
        person = stay.person
        known = {
            "age": age_in_days(person.birth_date, span.anchor) / DAYS_A_YEAR if person.birth_date else None,
            "sex": _SEX_VALUES.get(person.sex or ""),
        }
        return {
            key: LabValue(value=value, unit=_DEMOGRAPHIC_UNITS[key], kind="demographic")
            for key in self.task.labs.demographics
            if (value := known[key]) is not None
        }

    def _pick(self, key: str, candidates: Sequence[_Candidate]) -> LabValue | None:
        policy = self.task.labs
        pick = policy.pick_by_item.get(key, policy.pick)
        # Coded results of one time are ordered by value, so that the order of arrival decides nothing.
        in_time = sorted(
            candidates, key=lambda one: (one.origin.observed_at, one.value if one.kind == "coded" else 0)
        )
        usable = [value for candidate in in_time if (value := self._usable(key, candidate))]
        if not usable:
            return None
        if pick in ("first", "last"):
            return usable[0 if pick == "first" else -1]
        return (min if pick == "minimum" else max)(usable, key=lambda one: one.value)

    def _usable(self, key: str, candidate: _Candidate) -> LabValue | None:
        policy, item = self.task.labs, self.definition.items[key]
        # The catalogue's unit has changed since this definition was made.
        if candidate.unit != item.unit:
            return None
        if candidate.comparator and policy.bounds == "drop":
            return None
        value = candidate.value
        if candidate.comparator in ("<", "<=") and policy.bounds == "half":
            value = max(value / 2, min(item.low, value)) if value > 0 else value
        limited = min(max(value, item.low), item.high)
        if limited != value and policy.outliers == "drop":
            return None
        return LabValue(
            value=limited,
            unit=item.unit,
            comparator=candidate.comparator,
            kind=candidate.kind,
            clipped=limited != value,
            origin=candidate.origin,
        )
