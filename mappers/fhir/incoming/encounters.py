"""An Encounter as the events of a visit, each released when it occurred, so that history reads as it went."""

from collections.abc import Iterator
from datetime import datetime

from msgspec.structs import replace

from mappers import facts
from mappers.errors import UnreadableError
from mappers.fhir.incoming.entries import Entry
from mappers.fhir.incoming.filing import Outcome
from mappers.fhir.incoming.references import bounded, visit_name, visit_numbers
from mappers.fhir.incoming.resources import Coding, Encounter, Phase

# HL7's ActEncounterCode, and the words and v2 letters that converted feeds leave in its place.
_CLASSES: dict[str, facts.PatientClass] = {
    **dict.fromkeys(("EMER", "EMERGENCY", "E"), "emergency"),
    **dict.fromkeys(("IMP", "ACUTE", "NONAC", "INPATIENT", "I"), "inpatient"),
    **dict.fromkeys(("AMB", "AMBULATORY", "OUTPATIENT", "O"), "outpatient"),
}
_CLASS_NAMES: dict[str, facts.PatientClass] = {kind.upper(): kind for kind in _CLASSES.values()}
_HL7_CLASSES = "ActCode"
_UNKNOWN_CLASSES = ("", "UNK", "UNKNOWN", "NI")
_VOID = ("cancelled", "entered-in-error")
_BEGUN = ("arrived", "triaged", "in-progress", "onleave")
_STATUSES = frozenset({"", "unknown", "planned", "finished", *_BEGUN, *_VOID})


def map_encounter(entry: Entry, found: Encounter, outcome: Outcome) -> None:
    if (status := found.status.strip().lower()) not in _STATUSES:
        raise UnreadableError("the status is not one that FHIR R4 defines")
    subject = outcome.references.patient(entry, found.subject)
    visit, key = visit_name(entry), outcome.key(entry)
    filing = outcome.filing(entry, subject, visit, status="entered-in-error" if status in _VOID else "final")
    accounts = (str(each.value).strip() for each in found.identifier if "AN" in each.type.tokens())
    updated, start = filing["released_at"], _start(found, outcome)
    latest = facts.Encounter(
        key=key,
        event="update",
        occurred_at=updated,
        account=bounded(next(accounts, "")) or None,
        aliases=tuple(number for number in visit_numbers(found) if number != visit),
        part_of=outcome.references.visit(entry, found.part_of),
        **filing,
    )

    def event(name: str, kind: facts.Event, time: datetime, **details: object) -> facts.Encounter:
        return replace(latest, key=f"{key}|{name}", event=kind, occurred_at=time, released_at=time, **details)

    if status in _VOID:
        outcome.facts.append(event("delete", "delete", updated))
        return
    if _present_class(found) == "other" and not found.class_.system.endswith(_HL7_CLASSES):
        outcome.skip(entry.where, "the Encounter's class is not one of HL7's, so it counts as 'other'")
    if status == "planned":
        planned = event("preadmit", "preadmit", start or updated, patient_class=_present_class(found))
        outcome.facts.append(replace(planned, released_at=min(planned.occurred_at, updated)))
        return
    if start is None:
        # Its numbers still join it to a visit whose arrival came by another feed.
        events = [event("update", "update", updated, patient_class=_present_class(found))]
        outcome.skip(entry.where, "the Encounter does not say when it began, so it opens no visit")
    else:
        (_, first), *changes = _classes(found, start, updated, outcome)
        opening: facts.Event = "admit" if first == "inpatient" else "register"
        events = [event("admit", opening, start, patient_class=first, admitted_at=start)]
        for index, (time, changed) in enumerate(changes):
            events.append(event(f"class|{index}", "class_change", time, patient_class=changed))
        for index, (time, place) in enumerate(_locations(found, start, outcome)):
            events.append(event(f"location|{index}", "transfer", time, location=place))
    if end := _end(found, status, max(updated, start or updated), outcome):
        leaving = found.hospitalization.discharge_disposition.codes()
        disposition = leaving[0].code if leaving else None
        events.append(event("discharge", "discharge", end, discharged_at=end, disposition=disposition))
    outcome.facts += sorted(events, key=lambda each: each.occurred_at)


def _start(found: Encounter, outcome: Outcome) -> datetime | None:
    begun = [phase for phase in found.status_history if phase.status in _BEGUN]
    phases = (*begun, *found.class_history, *_occupied(found))
    return outcome.start(found.period.start, "period.start") or min(
        filter(None, (outcome.start(phase.period.start, "period.start") for phase in phases)), default=None
    )


def _end(found: Encounter, status: str, at_latest: datetime, outcome: Outcome) -> datetime | None:
    """While a visit is under way, the end of its period is only an expectation."""
    if status in _BEGUN:
        return None
    stated = outcome.end(found.period.end, "period.end")
    if stated or status != "finished":
        return stated
    finished = next((phase.period.start for phase in found.status_history if phase.status == "finished"), "")
    return outcome.end(finished, "statusHistory.period") or at_latest


def _classes(
    found: Encounter, start: datetime, updated: datetime, outcome: Outcome
) -> list[tuple[datetime, facts.PatientClass | None]]:
    """Each class with when it began. The history may or may not end in the present class."""
    spans = []
    for phase in found.class_history:
        began = max(start, outcome.start(phase.period.start, "classHistory.period") or start)
        spans.append((began, outcome.start(phase.period.end, "classHistory.period"), _class(phase.class_)))
    spans.sort(key=lambda span: span[0])
    classes = [(began, kind) for began, _, kind in spans]
    present = _present_class(found)
    if not spans:
        return [(start, present)]
    last_began, last_ended, _ = spans[-1]
    if present and all(kind != present for _, kind in classes):
        classes.append((max(last_began, last_ended or updated), present))
    return classes


def _locations(found: Encounter, start: datetime, outcome: Outcome) -> Iterator[tuple[datetime, str]]:
    for phase in _occupied(found):
        place = phase.location
        name = place.display or (str(place.identifier.value) if place.identifier else place.reference)
        if name:
            yield max(start, outcome.start(phase.period.start, "location.period") or start), name


def _occupied(found: Encounter) -> list[Phase]:
    return [phase for phase in found.location if phase.status not in ("planned", "reserved")]


def _present_class(found: Encounter) -> facts.PatientClass | None:
    """Some EHRs put a code of their own in `class`, and name the patient's class among the types."""
    stated = _class(found.class_)
    if stated not in (None, "other") or found.class_.system.endswith(_HL7_CLASSES):
        return stated
    named = {_CLASS_NAMES.get(each.words().upper()) for each in found.type} - {None}
    return named.pop() if len(named) == 1 else stated


def _class(coding: Coding) -> facts.PatientClass | None:
    code = str(coding.code).strip().upper()
    if code in _UNKNOWN_CLASSES:
        return None
    return _CLASSES.get(code) or _CLASSES.get(coding.display.strip().upper(), "other")
