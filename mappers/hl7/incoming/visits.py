"""PV1, PV2 and DG1: the events of a visit, its reason and its diagnoses."""

from datetime import datetime
from typing import Literal

from mappers.facts import Code, Diagnosis, Encounter, Event, Note, PatientClass
from mappers.hl7.er7 import Segment
from mappers.hl7.incoming.filing import NO_TIME, Filing, code_name, code_text, codes, key_of
from mappers.hl7.incoming.notes import CHIEF_COMPLAINT
from mappers.hl7.times import Time, best

_EVENTS: dict[str, Event] = {
    "A01": "admit",
    "A02": "transfer",
    "A03": "discharge",
    "A04": "register",
    "A05": "preadmit",
    "A06": "class_change",
    "A07": "class_change",
    "A08": "update",
    "A11": "cancel_admit",
    "A12": "cancel_transfer",
    "A13": "cancel_discharge",
    "A14": "preadmit",
    "A17": "transfer",
    "A23": "delete",
    "A27": "cancel_preadmit",
    "A38": "cancel_preadmit",
}
# The Patient fact is all that these say.
_PERSON_EVENTS = ("A28", "A29", "A31")
_CLASSES: dict[str, PatientClass | None] = {
    **dict.fromkeys(("E", "ED", "ER", "EMER", "EMERGENCY"), "emergency"),
    **dict.fromkeys(("I", "IP", "IMP", "INPATIENT"), "inpatient"),
    **dict.fromkeys(("O", "R", "OP", "AMB", "OUTPATIENT"), "outpatient"),
    **dict.fromkeys(("", "U", "N", "P")),
}
_CLASS_AFTER: dict[str, PatientClass] = {"A06": "inpatient", "A07": "outpatient"}
_STAGES: dict[str, Literal["admitting", "working", "final"]] = {
    "A": "admitting",
    "W": "working",
    "F": "final",
}


def file_visit_event(filing: Filing, *, merged: bool) -> None:
    """The event of an ADT message. `merged` says that its MRG was acted on."""
    message, pv1 = filing.message, filing.part["PV1"]
    event = _EVENTS.get(message.event)
    if event is None:
        if not merged and message.event not in _PERSON_EVENTS:
            known = len(message.event) == 3 and message.event[1:].isdigit()
            filing.skip(
                message.header,
                f"event {message.event} changes no visit here" if known else "it names no event",
            )
        return
    if not pv1.name:
        filing.skip(filing.part["PID"], "it has no PV1 segment, so no visit is changed")
        return
    # The PV1-44 of a patient who has not come yet is only a plan.
    if event in ("register", "update") and pv1.get(2).upper() == "P":
        event = "preadmit"
    if time := _occurred(filing, event):
        encounter = _encounter(filing, event, time.start)
        filing.add(encounter)
        _file_reason(filing, encounter)
    else:
        filing.skip(pv1, NO_TIME)


def file_mention(filing: Filing) -> None:
    if filing.visit and (admitted := filing.times.read(filing.part["PV1"], 44)):
        filing.add(_encounter(filing, "mention", admitted.start))


def _occurred(filing: Filing, event: Event) -> Time | None:
    times, evn, pv1 = filing.times, filing.message.evn, filing.part["PV1"]
    happened, recorded = times.read(evn, 6), times.read(evn, 2)
    admitted, discharged = times.read(pv1, 44), times.read(pv1, 45)
    if event.startswith("cancel_") or event == "delete":
        # The other times may all be those of the event that is cancelled.
        taken_back = [time.start for time in (happened, admitted, discharged) if time]
        if recorded and recorded.precise and all(time < recorded.start for time in taken_back):
            return recorded
        return best(times.sent, recorded, happened)
    if event == "discharge":
        return best(discharged, happened, recorded, times.sent)
    if event == "register" or (event == "admit" and _patient_class(filing) == "emergency"):
        return best(admitted, happened, recorded, times.sent)
    # In an admission from the emergency room, PV1-44 is often still the time of arrival.
    return best(happened, recorded, admitted if event == "admit" else None, times.sent)


def _patient_class(filing: Filing) -> PatientClass | None:
    return _CLASSES.get(filing.part["PV1"].get(2).upper(), "other") or _CLASS_AFTER.get(filing.message.event)


def _encounter(filing: Filing, event: Event, occurred: datetime) -> Encounter:
    pv1, times = filing.part["PV1"], filing.times
    admitted, discharged = times.read(pv1, 44), times.read(pv1, 45)
    admitted_at = admitted.start if admitted else None
    # Where PV1-44 is only a day, the opening event says when on that day.
    if admitted and event in ("admit", "register") and admitted.start <= occurred <= admitted.end:
        admitted_at = occurred
    stamp = filing.stamp(otherwise=occurred)
    return Encounter(
        **stamp,
        key=key_of(filing.visit or filing.account or "", event, f"{occurred.timestamp():.3f}"),
        event=event,
        occurred_at=occurred,
        patient_class=_patient_class(filing),
        location=pv1.get(3) or None,
        admitted_at=admitted_at,
        discharged_at=times.surely_past(discharged) if discharged and event != "cancel_discharge" else None,
        disposition=pv1.get(36) or None,
    )


def _file_reason(filing: Filing, encounter: Encounter) -> None:
    pv2 = filing.part["PV2"]
    text = code_text(codes(pv2, 3))
    if text or pv2.is_null(3):
        began = encounter.admitted_at or encounter.occurred_at
        filing.add(
            Note(
                **filing.stamp(otherwise=encounter.occurred_at),
                key=key_of("reason", filing.visit or filing.account or f"{began.timestamp():.0f}"),
                codes=(CHIEF_COMPLAINT,),
                title=CHIEF_COMPLAINT.display,
                text=text,
                status="final",
                observed_at=began,
            )
        )
    elif pv2.get(3):
        filing.skip(pv2, "PV2-3 gives the reason for the visit as a code, with no text")


def file_diagnoses(filing: Filing) -> None:
    if "DG1" not in filing.part.first:
        return
    message = filing.message
    listed = [segment for segment in filing.part.segments if segment.name == "DG1"]
    # Without action codes, a visit event repeats the whole list (the standard's snapshot mode).
    snapshot = message.kind == "ADT" and message.event in _EVENTS and not any(dg1.get(21) for dg1 in listed)
    for dg1 in listed:
        coded = _diagnosis_codes(dg1)
        time = best(filing.times.read(dg1, 5), message.sent)
        void = dg1.get(21).upper() == "D"
        if time is None or not (coded or (void and dg1.get(20))):
            filing.skip(dg1, "DG1-3 and DG1-4 name no diagnosis" if time else NO_TIME)
            continue
        at_the_end = message.event == "A03" or message.kind == "BAR"
        stage = _STAGES.get(dg1.get(6).upper(), "final" if at_the_end else "working")
        names = ("id", dg1.get(20)) if dg1.get(20) else (stage, code_name(coded))
        filing.add(
            Diagnosis(
                **filing.stamp(otherwise=time.end),
                key=key_of(filing.visit or filing.account or "", *names),
                codes=coded,
                stage=stage,
                observed_at=time.start,
                void=void,
                snapshot=snapshot,
            )
        )


def _diagnosis_codes(dg1: Segment) -> tuple[Code, ...]:
    """Before version 2.3 the system was in DG1-2 and the text in DG1-4."""
    first, *others = codes(dg1, 3) or (Code(""),)
    first = Code(first.code, first.system or dg1.get(2), first.display or dg1.text(4).strip())
    return (first, *others) if first.code or first.display else ()
