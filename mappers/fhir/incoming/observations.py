"""An Observation and its components as labs, cultures and notes."""

from datetime import datetime

from msgspec import Struct
from msgspec.structs import replace

from mappers.errors import UnreadableError
from mappers.facts import VOID, Code, Culture, Lab, Note, Status
from mappers.fhir.incoming import values
from mappers.fhir.incoming.entries import Entry
from mappers.fhir.incoming.filing import Filing, Outcome, is_restricted
from mappers.fhir.incoming.findings import ancestors, file_finding
from mappers.fhir.incoming.references import bounded
from mappers.fhir.incoming.resources import Observation, Valued
from mappers.labs.catalogue import Reading

# Shorter text under an unknown code is more often a result that the site has yet to map,
_LONGEST_VALUE = 60
# unless the resource says that it is what a patient told or a clinician saw.
_NARRATED = frozenset({"SURVEY", "EXAM", "IMAGING"})
_COMPLAINT_LOINC = frozenset({"8661-1", "10154-3", "29299-5"})
_PENDING = "the result is registered but not yet available"


class Result(Struct, gc=False):
    """An Observation or one of its components, ready to become a fact."""

    where: str
    key: str
    codes: tuple[Code, ...]
    status: Status
    observed_at: datetime
    filing: Filing
    comment: str | None = None


def map_observation(entry: Entry, found: Observation, outcome: Outcome) -> None:
    filing, status, observed = file_finding(entry, found, outcome)
    whole = Result(entry.where, outcome.key(entry), found.code.codes(), status, observed, filing)
    if found.note:
        whole.comment = "\n".join(note.text for note in found.note if note.text) or None
    if not (found.component or found.has_member) or status in VOID or values.has_value(found):
        _map_part(entry, found, found, whole, outcome)
    elif not found.component:
        raise UnreadableError("a panel has no value of its own: its members are separate Observations")
    if found.component:
        _map_components(entry, found, whole, outcome)


def _map_components(entry: Entry, found: Observation, whole: Result, outcome: Outcome) -> None:
    seen: set[str] = set()
    for index, component in enumerate(found.component):
        own = component.code.codes()
        name = bounded(own[0].code) if own else ""
        name = f"{name}|{index}" if name in seen else name
        seen.add(name)
        where = f"{entry.where or 'Observation'}.component[{index}]"
        result = replace(whole, where=where, key=f"{whole.key}|{name}", codes=own)
        _map_part(entry, found, component, result, outcome)


def _map_part(entry: Entry, found: Observation, part: Valued, result: Result, outcome: Outcome) -> None:
    text, unit, reading = values.read_value(part, result.codes, outcome.context)
    if reading.item is None:
        if _map_as_culture(entry, found, part, result, outcome):
            return
        if reading.unmapped == "code" and _is_prose(found, part, result.codes):
            _map_note(entry, text, result, outcome)
            return
    if result.status in VOID:
        reading = Reading(item=reading.item, reason=f"the result is {result.status}")
    elif not result.codes:
        reading = Reading(reason="the result has no code")
    elif result.status == "registered" and reading.item:
        reading = Reading(item=reading.item, reason=_PENDING)
    outcome.facts.append(
        Lab(
            key=result.key,
            codes=result.codes,
            sent_value=text,
            sent_unit=unit,
            status=result.status,
            observed_at=result.observed_at,
            item=reading.item,
            value=reading.value,
            unit=reading.unit,
            comparator=reading.comparator,
            reason=reading.reason,
            comment=result.comment,
            **result.filing,
        )
    )
    if reading.reason and result.status not in VOID:
        unmapped = (result.codes[0], unit) if reading.unmapped else (None, None)
        outcome.skip(result.where, reading.reason, *unmapped)


def _is_prose(found: Observation, part: Valued, codes: tuple[Code, ...]) -> bool:
    text = part.value_string
    if not isinstance(text, str) or not any(character.isalpha() for character in text):
        return False
    return (
        len(text) > _LONGEST_VALUE
        or any(code.code in _COMPLAINT_LOINC for code in codes)
        or any(_NARRATED & category.tokens() for category in found.category)
    )


def _map_note(entry: Entry, text: str, result: Result, outcome: Outcome) -> None:
    outcome.facts.append(
        Note(
            key=result.key,
            codes=result.codes,
            title=result.codes[0].display,
            text=None if result.status in VOID else text,
            status=result.status,
            observed_at=result.observed_at,
            restricted=is_restricted(entry.labels),
            **result.filing,
        )
    )


def _map_as_culture(entry: Entry, found: Observation, part: Valued, result: Result, outcome: Outcome) -> bool:
    """Maps a culture, or a finding of growth that a culture lists. False for anything else."""
    findings = values.findings(part)
    if item := culture_named(result.codes, outcome):
        map_culture(item, findings, result, outcome)
        return True
    groups = [found, *(finding for _, finding in ancestors(entry))] if findings else []
    item = next(filter(None, (culture_named(group.code.codes(), outcome) for group in groups)), None)
    if item and any(outcome.context.catalogue.growth(finding) is not None for finding in findings):
        map_culture(item, findings, result, outcome)
        return True
    return False


def culture_named(codes: tuple[Code, ...], outcome: Outcome) -> str | None:
    procedure = outcome.context.catalogue.procedure(codes, outcome.context.source)
    return procedure.key if procedure and procedure.culture else None


def map_culture(item: str, findings: tuple[Code, ...], result: Result, outcome: Outcome) -> None:
    """`findings` are the codings of one finding."""
    said = ((outcome.context.catalogue.growth(finding), finding) for finding in findings)
    growth, finding = next((pair for pair in said if pair[0] is not None), (None, None))
    outcome.facts.append(
        Culture(
            key=result.key,
            codes=result.codes,
            status=result.status,
            observed_at=result.observed_at,
            item=item,
            growth=growth,
            organism=finding if growth else None,
            comment=result.comment,
            **result.filing,
        )
    )
    if growth is None and result.status not in VOID:
        outcome.skip(result.where, "the culture names neither an organism nor a lack of growth")
