"""PID: who the patient is."""

import re
from datetime import datetime

from mappers.facts import DIED, Identifier, Patient, Sex
from mappers.hl7.er7 import Segment
from mappers.hl7.incoming.filing import Filing, Message, key_of
from mappers.hl7.times import read_date
from mappers.identifiers import Authorities, names_one_patient

_MOST_IDENTIFIERS = 200
_RECORD_NUMBER_TYPES = ("MR", "MRN")
_OID = re.compile(r"[0-2](\.[0-9]+)++")
_UUID = re.compile("[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_SEXES: dict[str, Sex] = {
    **dict.fromkeys(("F", "FEMALE", "女"), "female"),
    **dict.fromkeys(("M", "MALE", "男"), "male"),
    **dict.fromkeys(("O", "A", "X", "OTHER"), "other"),
    **dict.fromkeys(("U", "N", "UNKNOWN"), "unknown"),
}
_CLEARED_BY_FIELD = {5: "name", 7: "birth_date", 8: "sex", 29: "died_at", 30: "deceased"}


def identify(message: Message, segment: Segment, field: int) -> list[Identifier] | str:
    """The identifiers in a field that name one patient, the record number first, or why there are none."""
    syntax, context = segment.syntax, message.context
    assigned: list[tuple[str, Identifier]] = []
    bare: list[tuple[str, Identifier]] = []
    repeats = segment.repeats(field)
    if len(repeats) > _MOST_IDENTIFIERS:
        return f"{segment.name}-{field} has more than the limit of {_MOST_IDENTIFIERS} identifiers"
    for repeat in repeats:
        text, _, _, designator, kind, *_ = *repeat, "", "", "", ""
        value, kind = syntax.value(text), syntax.value(kind).upper()
        namespace, universal, *_ = *map(syntax.value, designator.split(syntax.subcomponent)), ""
        # Either name of the authority may show that the number is a shared one.
        names = (namespace or "?", f"urn:oid:{universal}")
        if all(names_one_patient(Identifier(name, value), kind) for name in names):
            identifier = Identifier(_authority(namespace, universal, context.authorities), value)
            (assigned if identifier.authority else bare).append((kind, identifier))
    listed = sorted(assigned or bare, key=lambda pair: pair[0] not in _RECORD_NUMBER_TYPES)
    found = [identifier for _, identifier in listed]
    if bare and not assigned:
        header = message.header
        authority = context.default_authority or _authority(
            header.get(4), header.get(4, 2), context.authorities
        )
        if not authority:
            return (
                f"neither {segment.name}-{field} nor MSH-4 names an assigning authority; "
                "set the feed's default_authority"
            )
        # Two numbers with no authority may be of different series, so only one can be filed under it.
        found = [Identifier(authority, found[0].value)]
    usable = [identifier for identifier in dict.fromkeys(found) if names_one_patient(identifier)]
    return usable or f"{segment.name}-{field} holds no identifier that names one patient"


def identifier_field(pid: Segment) -> int:
    """PID-3, or PID-2 for the old senders that leave it empty."""
    return 2 if pid.get(2) and not any(pid.syntax.value(repeat[0]) for repeat in pid.repeats(3)) else 3


def _authority(namespace: str, universal: str, authorities: Authorities) -> str:
    namespace = authorities.spelled(namespace)
    if not universal or namespace in authorities:
        return namespace
    if _OID.fullmatch(universal):
        return authorities.named(f"urn:oid:{universal}")
    if _UUID.fullmatch(universal):
        return authorities.named(f"urn:uuid:{universal.lower()}")
    if universal.startswith(("urn:", "http://", "https://")):
        return authorities.named(universal)
    return namespace or universal


def file_patient(filing: Filing) -> None:
    message, pid = filing.message, filing.part["PID"]
    birth_date = read_date(pid.get(7))
    if pid.get(7) and birth_date is None:
        filing.skip(pid, "PID-7 is not a whole birth date, such as 20240131, or is a placeholder")
    sex = _SEXES.get(pid.get(8).upper())
    if pid.get(8) and sex is None:
        filing.skip(pid, "PID-8 is not a sex of HL7 table 0001")
    stamp = filing.stamp()
    stamp["visit"] = stamp["account"] = None
    deceased, died_at = _death(filing)
    if (
        deceased is not None
        and not filing.times.read(pid, 29)
        and pid.get(30).upper() != ("Y" if deceased else "N")
    ):
        # Only the disposition says so, which is a matter of this visit.
        stamp["visit"] = filing.visit or filing.account or ""
    filing.add(
        Patient(
            **stamp,
            key=f"{message.sender}|{key_of(filing.subject.authority, filing.subject.value)}",
            identifiers=tuple(filing.other_identifiers),
            name=_name(pid),
            birth_date=birth_date,
            sex=sex,
            deceased=deceased,
            died_at=died_at,
            cleared=tuple(name for field, name in _CLEARED_BY_FIELD.items() if pid.is_null(field)),
            registered=message.kind == "ADT",
            deleted=(message.kind, message.event) == ("ADT", "A29"),
        )
    )


def _name(pid: Segment) -> str | None:
    given = f"{pid.get(5, 2)} {pid.get(5, 3)}".strip()
    return ", ".join(filter(None, (pid.get(5), given))) or None


def _death(filing: Filing) -> tuple[bool | None, datetime | None]:
    pid, pv1, times = filing.part["PID"], filing.part["PV1"], filing.times
    indicator = pid.get(30).upper()
    time = times.read(pid, 29)
    # A cancelled discharge may still carry the disposition that it cancels.
    if pv1.get(36).upper() in DIED and filing.message.event != "A13":
        time = time or times.read(pv1, 45)
    elif indicator == "N":
        return False, None
    elif time is None and indicator != "Y":
        return (False if pv1.get(36) or filing.message.event == "A13" else None), None
    return True, times.surely_past(time) if time else None
