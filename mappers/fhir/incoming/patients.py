"""A Patient as demographics, and its links as merges."""

from datetime import date
from typing import get_args

from mappers import facts
from mappers.errors import UnreadableError
from mappers.fhir.incoming.entries import Entry
from mappers.fhir.incoming.filing import Outcome
from mappers.fhir.incoming.resources import Link, Patient

_SEXES: dict[str, facts.Sex] = {sex: sex for sex in get_args(facts.Sex)}
_NAME_USES = {"official": 0, "usual": 1, "old": 3, "maiden": 3}


def map_patient(entry: Entry, found: Patient, outcome: Outcome) -> None:
    subject = outcome.references.identity(entry)
    filing = outcome.filing(entry, subject, None)
    if entry.container:
        # It is the sender's copy, like the PID of a result, and no version of the resource around it.
        filing["reference"] = None
    died_at = outcome.start(found.deceased_date_time, "deceasedDateTime")
    demographics = filing.copy()
    demographics["released_at"] = facts.ALWAYS
    key = outcome.key(entry)
    outcome.facts.append(
        facts.Patient(
            key=key,
            identifiers=tuple(each for each in outcome.references.record_numbers(entry) if each != subject),
            name=_name(found),
            birth_date=_birth_date(entry, found, outcome),
            sex=_SEXES.get(found.gender.strip().lower()),
            deceased=True if found.deceased_date_time else found.deceased_boolean,
            died_at=died_at,
            registered=entry.container is None,
            **demographics,
        )
    )
    for index, link in enumerate(() if entry.container else found.link):
        try:
            survivor, retired = _merged(entry, subject, link, outcome)
        except UnreadableError as error:
            outcome.skip(f"{entry.where or 'Patient'}.link[{index}]", str(error))
            continue
        # The merge carries this resource's reference, so a version without the link undoes it.
        filing["subject"] = survivor
        merge_key = f"{key}|{link.type}|{retired if survivor == subject else survivor}"
        outcome.facts.append(facts.Merge(key=merge_key, scope="patient", prior=(retired,), **filing))


def _merged(
    entry: Entry, subject: facts.Identifier, link: Link, outcome: Outcome
) -> tuple[facts.Identifier, facts.Identifier]:
    """The record that survives, and the one that is retired."""
    if link.type not in ("replaces", "replaced-by"):
        raise UnreadableError("only the links 'replaces' and 'replaced-by' merge records")
    try:
        other = outcome.references.patient(entry, link.other)
    except UnreadableError:
        raise UnreadableError("the link does not name a Patient") from None
    if other == subject:
        raise UnreadableError("the Patient is linked to itself")
    return (subject, other) if link.type == "replaces" else (other, subject)


def _name(found: Patient) -> str | None:
    for name in sorted(found.name, key=lambda each: _NAME_USES.get(each.use, 2)):
        given = (name.given,) if isinstance(name.given, str) else name.given
        if whole := ", ".join(filter(None, (name.family.strip(), " ".join(given).strip()))) or name.text:
            return whole
    return None


def _birth_date(entry: Entry, found: Patient, outcome: Outcome) -> date | None:
    """The day as it was written, which no time zone may move. A year alone gives no child's age."""
    if not found.birth_date:
        return None
    try:
        return date.fromisoformat(found.birth_date.strip()[:10])
    except ValueError:
        outcome.skip(entry.where, "birthDate is not a whole date, such as 2020-03-01, and is left out")
        return None
