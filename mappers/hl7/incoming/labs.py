"""An OBX as a measurement."""

import re
from functools import lru_cache

from mappers.facts import VOID, Comparator, Lab, Status
from mappers.hl7.er7 import Segment, Syntax
from mappers.hl7.incoming.filing import code_text, codes, key_of
from mappers.hl7.incoming.groups import Group, Result
from mappers.labs.catalogue import Reading
from mappers.messages import Context

CODED_TYPES = frozenset({"CE", "CWE", "CNE", "CF"})
NO_OBSERVATION_TIME = "no readable time says when it was observed"
WITHOUT_VALUE: dict[Status | None, str] = {
    "registered": "its status says that it has no value: pending, not asked, or a detail of the order",
    "cancelled": "its status says that no result could be obtained",
    "entered-in-error": "the sender retracted it",
    None: "OBX-11 is not a status of HL7 table 0085",
}
_VALUE_TYPES = CODED_TYPES | {"NM", "SN", "ST", "TX", "FT", "IS", "ID", ""}
_SN_COMPARATORS = ("", "=", "<", "<=", ">", ">=", "<>")
# HL7 table 0078: the value is off the instrument's scale.
_OFF_SCALE: dict[str, Comparator] = {"<": "<", ">": ">"}
_EXPONENT = re.compile(r"-?[0-9]{1,2}($| ?/)")


def file_labs(group: Group, results: list[Result]) -> None:
    filing = group.filing
    context = filing.context
    stamp = filing.stamp(group.reported)
    for result in results:
        obx, status = result.obx, result.status
        observed = group.observed(result)
        if observed is None or not result.codes:
            filing.skip(obx, NO_OBSERVATION_TIME if result.codes else "OBX-3 names no test")
            continue
        if not (group.reported or filing.message.sent):
            stamp = filing.stamp(observed)
        value = _value(result)
        units = _units(obx.raw(6)[:500], obx.syntax)
        keeps_value = not value and result.keeps_value
        reading = _read(result, value, units, context)
        # A retraction and a change of status did what they were sent to do.
        if reading.reason and not keeps_value and status != "entered-in-error":
            if reading.unmapped:
                filing.skip(obx, reading.reason, result.codes[0], units[0])
            else:
                filing.skip(obx, reading.reason)
        key = f"{group.key}|{key_of(result.name, obx.raw(4).strip())}"
        if group.number is None:
            key += f"|@{observed.timestamp():.0f}"
        filing.add(
            Lab(
                subject=filing.subject,
                visit=filing.visit,
                account=filing.account,
                # Nothing is known before it is observed.
                released_at=max(stamp["released_at"], observed),
                version=stamp["version"],
                key=filing.distinct(key, observed, status in VOID),
                codes=result.codes,
                sent_value=value,
                sent_unit=units[0],
                status=status or "registered",
                observed_at=observed,
                item=reading.item,
                value=reading.value,
                unit=reading.unit,
                comparator=reading.comparator or (None if reading.reason else _OFF_SCALE.get(obx.raw(8))),
                reason=None if keeps_value else reading.reason,
                comment=result.comment,
                keeps_value=keeps_value,
            )
        )


def _read(result: Result, value: str, units: tuple[str, ...], context: Context) -> Reading:
    read, mark, source = context.catalogue.read, context.decimal_mark, context.source
    reading = read(result.codes, value, units[0], decimal_mark=mark, source=source)
    if result.status in WITHOUT_VALUE:
        return Reading(item=reading.item, reason=WITHOUT_VALUE[result.status])
    if reading.item is None:
        return reading
    if result.type not in _VALUE_TYPES:
        return Reading(item=reading.item, reason="OBX-2 gives a value type that is not a measurement")
    if "\n" in value:
        return Reading(item=reading.item, reason="OBX-5 holds several values")
    if not value and result.type in CODED_TYPES and codes(result.obx, 5):
        return Reading(item=reading.item, reason="the value is a code with no text")
    for unit in units[1:] if reading.unmapped == "unit" else ():
        if (other := read(result.codes, value, unit, decimal_mark=mark, source=source)).value is not None:
            return other
    return reading


def _value(result: Result) -> str:
    """OBX-5 as a person would write it. Each repeat is a line."""
    obx = result.obx
    syntax = obx.syntax
    if result.type in CODED_TYPES and syntax.repeat not in obx.raw(5):
        return code_text(codes(obx, 5))
    # Embedded data stays in the raw message.
    text = "" if result.type == "ED" else obx.text(5).strip()
    if syntax.component in text and result.type in ("SN", "NM", ""):
        return _structured_number(obx) or text.rstrip(syntax.component)
    return text


def _structured_number(obx: Segment) -> str | None:
    repeats = obx.repeats(5)
    comparator, first, separator, second, *rest = *map(obx.syntax.value, repeats[0]), "", "", ""
    if len(repeats) > 1 or comparator not in _SN_COMPARATORS or not first or any(rest):
        return None
    # Two numbers with nothing between them must not run together into a third.
    return comparator.removeprefix("=") + first + (separator or (" " if second else "")) + second


@lru_cache(maxsize=1024)
def _units(field: str, syntax: Syntax) -> tuple[str, ...]:
    """The unit's code, then its text and its alternate code."""
    parts: list[str] = []
    for part in map(syntax.value, field.partition(syntax.repeat)[0].split(syntax.component)):
        # Senders rarely escape the hat in 10^9/L or mm^3.
        if parts and parts[-1].endswith(("10", "m")) and _EXPONENT.match(part):
            parts[-1] += f"^{part}"
        else:
            parts.append(part)
    return tuple(filter(None, parts[:2] + parts[3:4])) or ("",)
