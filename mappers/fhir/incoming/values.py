"""Every kind of value[x], as the text and unit that the catalogue reads."""

from mappers.facts import Code
from mappers.fhir.incoming.resources import Concept, Quantity, Valued
from mappers.labs.catalogue import Reading
from mappers.messages import Context

_UCUM = "http://unitsofmeasure.org"
_ABSENT_REASONS = frozenset(
    {"unknown", "asked-unknown", "temp-unknown", "not-asked", "asked-declined", "masked", "not-applicable"}
    | {"unsupported", "as-text", "error", "not-a-number", "negative-infinity", "positive-infinity"}
    | {"not-performed", "not-permitted"}
)


def read_value(part: Valued, codes: tuple[Code, ...], context: Context) -> tuple[str, str, Reading]:
    """The value and unit as they were sent, and what the catalogue makes of them."""
    read, source = context.catalogue.read, context.source
    if (quantity := part.value_quantity) and quantity.value != "":
        text, unit = quantity.comparator + str(quantity.value), _unit(quantity)
        # A JSON number has a decimal point, whatever the sender's locale.
        mark = context.decimal_mark if isinstance(quantity.value, str) else "."
        reading = read(codes, text, unit, decimal_mark=mark, source=source)
        if reading.unmapped == "unit" and quantity.unit not in ("", unit):
            spelt = read(codes, text, quantity.unit, decimal_mark=mark, source=source)
            reading = reading if spelt.reason else spelt
        return text, unit, reading
    text, unit = _as_text(part)
    reading = read(codes, text, unit, decimal_mark=context.decimal_mark, source=source)
    if not text and reading.item:
        reading = Reading(item=reading.item, reason=_why_no_value(part))
    return text, unit, reading


def has_value(part: Valued) -> bool:
    return bool(part.value_quantity or _as_text(part)[0] or _unmeasured_kind(part))


def _why_no_value(part: Valued) -> str:
    if kind := _unmeasured_kind(part):
        return f"the value is {kind}, not a measurement"
    if part.data_absent_reason is None:
        return "the result has no value"
    # Only the standard's codes are quoted: free text could be about the patient.
    known = [each.code for each in part.data_absent_reason.coding if each.code in _ABSENT_REASONS]
    return f"the value is absent ({known[0]})" if known else "the value is absent"


def findings(part: Valued) -> tuple[Code, ...]:
    """The value as a culture's finding."""
    if part.value_codeable_concept:
        return part.value_codeable_concept.codes()
    return (Code("", "", text),) if (text := str(part.value_string).strip()) else ()


def _as_text(part: Valued) -> tuple[str, str]:
    if part.value_string != "":
        return str(part.value_string).strip(), ""
    if part.value_integer != "":
        return str(part.value_integer), ""
    if part.value_codeable_concept:
        return _coded(part.value_codeable_concept), ""
    if part.value_boolean is not None:
        return "positive" if part.value_boolean else "negative", ""
    if part.value_range:
        low, high = part.value_range.low, part.value_range.high
        if low.value == "":
            return f"<={high.value}" if high.value != "" else "", _unit(high)
        return f">={low.value}" if high.value == "" else f"{low.value}-{high.value}", _unit(low)
    if part.value_ratio:
        above, below = part.value_ratio.numerator, part.value_ratio.denominator
        return f"{above.comparator}{above.value}:{below.value}", _unit(above)
    return "", ""


def _coded(concept: Concept) -> str:
    # A code made of digits, as all of SNOMED CT's are, must not be read as a number.
    codes = (str(each.code) for each in concept.coding)
    return concept.words() or next((code for code in codes if not code.replace(".", "").isdigit()), "")


def _unmeasured_kind(part: Valued) -> str:
    if part.value_sampled_data:
        return "a waveform"
    if part.value_date_time or part.value_time or part.value_period:
        return "a time"
    return "a code with no words" if part.value_codeable_concept else ""


def _unit(quantity: Quantity) -> str:
    """`code` is the computable unit, unless it is from a system of which we know nothing."""
    return (quantity.code if quantity.system in (_UCUM, "") else "") or quantity.unit or quantity.code
