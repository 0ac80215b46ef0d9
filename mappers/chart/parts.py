"""FHIR Encounters that are not stays of their own: the parts of another, and the twins of an HL7 visit."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from mappers.facts import Encounter

_OPENINGS = ("register", "admit")


def folded_into_wholes(events: Sequence[Encounter]) -> tuple[list[Encounter], dict[str, str]]:
    """The events with each part's filed under its whole, and the whole of each part.

    The whole must be this patient's, since a newborn's Encounter is part of its mother's.
    """
    starts = {event.visit: event.occurred_at for event in events if event.event in _OPENINGS}
    parents = {e.visit: e.part_of for e in events if e.visit and e.part_of and e.part_of in starts}
    wholes = {}
    for part, whole in parents.items():
        passed = {part}
        while whole in parents and whole not in passed:
            passed.add(whole)
            whole = parents[whole]
        if whole not in passed:
            wholes[part] = whole
    folded = []
    for event in events:
        if (whole_name := wholes.get(event.visit or "")) is None:
            folded.append(event)
        elif event.event in _OPENINGS and event.occurred_at < starts[whole_name]:
            # The emergency visit that led to the admission.
            folded.append(replace(event, visit=whole_name, event="register"))
        elif event.event in (*_OPENINGS, "transfer", "class_change", "update"):
            folded.append(
                replace(event, visit=whole_name, event="update", admitted_at=None, discharged_at=None)
            )
    return folded, wholes


def twins(events: Sequence[Encounter]) -> Iterator[tuple[str, str]]:
    """An Encounter that shares no number with an HL7 visit is the one of its first minute and class."""
    by_hl7 = {event.visit for event in events if not event.reference}
    opened: dict[object, tuple[set[str], set[str]]] = defaultdict(lambda: (set(), set()))
    for event in events:
        if (
            event.event in _OPENINGS
            and event.visit
            and not (event.reference and by_hl7.intersection(event.aliases))
        ):
            minute = (event.admitted_at or event.occurred_at).timestamp() // 60
            opened[minute, event.patient_class][bool(event.reference)].add(event.visit)
    for numbers, resources in opened.values():
        if len(numbers) == len(resources) == 1:
            yield resources.pop(), numbers.pop()
