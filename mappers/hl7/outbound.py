"""A prediction as an ORU^R01 (v2.5.1) for a flowsheet."""

from datetime import UTC, datetime
from typing import Literal

from mappers.chart.visits import is_external_name
from mappers.errors import ChartriskError
from mappers.facts import Identifier
from mappers.hl7.er7 import NULL, STANDARD
from mappers.hl7.times import format_time
from mappers.identifiers import Authorities, is_resource_identifier
from mappers.prediction import APPLICATION, Prediction
from mappers.task import Coding
from mappers.wording import finding, summary

Scale = Literal["percent", "fraction"]

_SEXES = {"female": "F", "male": "M", "other": "O", "unknown": "U", None: ""}
_SYSTEMS = {"http://loinc.org": "LN", "http://snomed.info/sct": "SCT"}
# The lengths that v2.5.1 allows a text and a coded value.
_LONGEST_TEXT = 199
_LONGEST_CODE = 20


def render_oru(
    prediction: Prediction,
    *,
    control_id: str,
    now: datetime,
    sending_facility: str,
    receiving_application: str,
    receiving_facility: str,
    scale: Scale,
    authorities: Authorities,
) -> bytes:
    """Raises ChartriskError if the patient has no identifier that HL7 v2 can carry.

    The assessment is the filler order number, so a correction or retraction finds the result before it.
    The comment gives its times in the zone of `now`.
    """
    moment = format_time(prediction.moment)
    status = "D" if not prediction.risks else "C" if prediction.action == "amended" else "F"
    header = {
        3: APPLICATION,
        4: _designator(sending_facility),
        5: _designator(receiving_application),
        6: _designator(receiving_facility),
        7: format_time(now),
        9: "ORU^R01^ORU_R01",
        10: _escaped(control_id),
        11: "P",
        12: "2.5.1",
        18: "UNICODE UTF-8",
    }
    order = {
        1: "1",
        3: f"{prediction.assessment}^{APPLICATION}",
        4: _coded(prediction.task, prediction.title, prediction.code),
        7: moment,
        22: format_time(prediction.known_at),
        25: "X" if status == "D" else status,
    }
    lines = [_segment("MSH", {2: STANDARD.encoding} | header), *_patient(prediction, authorities)]
    lines.append(_segment("OBR", order))
    for number, fields in enumerate(_rows(prediction, scale), 1):
        lines.append(_segment("OBX", fields | {1: str(number), 11: status, 14: moment}))
        # A flowsheet shows the comment of a row, and often not that of its order.
        if number == 1:
            lines.append(f"NTE|1|L|{_escaped(summary(prediction, prediction.risks, now.tzinfo or UTC))}")
    return "".join(line + "\r" for line in lines).encode("utf-8", "replace")


def _patient(prediction: Prediction, authorities: Authorities) -> list[str]:
    subject = prediction.subject
    identifiers = [name for name in subject.identifiers if not is_resource_identifier(name)]
    if not identifiers:
        raise ChartriskError("the patient has no record number to send in PID-3")
    family, _, given = (subject.name or "").partition(", ")
    pid = {
        1: "1",
        3: "~".join(_identifier(name, authorities) for name in identifiers),
        # PID-5 is required. Name type U says that none is known, without overwriting the receiver's.
        5: f"{_text(family)}^{_text(given)}".rstrip("^") or "^^^^^^U",
        7: subject.birth_date.isoformat().replace("-", "") if subject.birth_date else "",
        8: _SEXES[subject.sex],
    }
    visit = next(
        (name for name in subject.visits if is_external_name(name) and not name.startswith("Encounter/")),
        None,
    )
    return [
        _segment("PID", pid),
        *([_segment("PV1", {1: "1", 2: "U", 19: _escaped(visit)})] if visit else []),
    ]


def _identifier(identifier: Identifier, authorities: Authorities) -> str:
    system = authorities.system(identifier.authority) or ""
    namespace = "" if system == identifier.authority else _escaped(identifier.authority)
    if system.startswith("urn:oid:"):
        universal = f"&{_escaped(system.removeprefix('urn:oid:'))}&ISO"
    elif system.startswith("urn:uuid:"):
        universal = f"&{_escaped(system.removeprefix('urn:uuid:'))}&UUID"
    else:
        universal = "" if namespace else f"&{_escaped(system)}&URI"
    return f"{_escaped(identifier.value)}^^^{namespace}{universal}"


def _rows(prediction: Prediction, scale: Scale) -> list[dict[int, str]]:
    """A task always has the same rows, so that a correction or retraction reaches all of them."""
    risks = prediction.risks
    code = _coded(prediction.task, prediction.title, prediction.code)
    if prediction.shape != "binary":
        ranking = (_escaped(f"{rank}. {finding(risk)}") for rank, risk in enumerate(risks, 1))
        return [{2: "TX", 3: code, 5: "~".join(ranking) or NULL}]
    value = {2: "NM", 3: code}
    if risks and scale == "percent":
        value |= {5: f"{risks[0].on_scale(scale):.2f}", 6: "%^percent^UCUM"}
    elif risks:
        value |= {5: f"{risks[0].on_scale(scale):.4f}", 6: "1^fraction^UCUM"}
    band = _text(risks[0].band or "") if risks else ""
    return [value, {2: "ST", 3: _coded(f"{prediction.task}.band", "Risk band"), 5: band or NULL}]


def _coded(key: str, name: str, coding: Coding | None = None) -> str:
    """The site's code comes first, since many EHRs read only one. Ours marks the result if it comes back."""
    ours = f"{_escaped(key)}^{_text(name)}^{APPLICATION}"
    if coding is None:
        return ours
    system = _escaped(_SYSTEMS.get(coding.system, coding.system))
    system = system if len(system) <= _LONGEST_CODE else "L"
    return f"{_escaped(coding.code)}^{_text(coding.display or name)}^{system}^{ours}"


def _designator(setting: str) -> str:
    """A setting may give a whole hierarchic designator, as in GENERAL^1.2.3^ISO."""
    return "^".join(map(_escaped, setting.split("^", 2)))


def _text(text: str) -> str:
    text = text[:_LONGEST_TEXT]
    while len(escaped := _escaped(text)) > _LONGEST_TEXT:
        text = text[:-1]
    return escaped


def _escaped(text: str) -> str:
    return STANDARD.escaped(text).strip()


def _segment(name: str, fields: dict[int, str]) -> str:
    # MSH-1 is the bar itself.
    numbers = range(2 if name == "MSH" else 1, max(fields) + 1)
    return "|".join([name, *(fields.get(number, "") for number in numbers)]).rstrip("|")
