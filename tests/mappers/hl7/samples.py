"""Small messages, built from field numbers so that no test has to count bars."""

from datetime import UTC, datetime

from mappers.hl7.message import map_message
from mappers.identifiers import Authorities
from mappers.messages import Context

WBC = "6690-2^Leukocytes^LN"
CRP = "1988-5^C reactive protein^LN"
BLOOD_CULTURE = "600-7^Blood culture^LN"


def segment(name, defaults=None, **fields):
    """Fields are given as f3="...", and override the defaults."""
    values = (defaults or {}) | {int(key[1:]): value for key, value in fields.items()}
    numbers = range(2 if name == "MSH" else 1, max(values) + 1)
    return "|".join([name, *(values.get(number, "") for number in numbers)])


def msh(kind="ORU^R01", **fields):
    defaults = {2: "^~\\&", 3: "LAB", 4: "GENERAL", 5: "RISK", 6: "HERE", 7: "20240301120000"}
    return segment("MSH", defaults | {9: kind, 10: "M1", 11: "P", 12: "2.5.1"}, **fields)


def pid(**fields):
    return segment("PID", {1: "1", 3: "1001^^^GENERAL^MR", 5: "TEST^CHILD", 7: "20200102", 8: "F"}, **fields)


def pv1(**fields):
    return segment("PV1", {1: "1", 2: "I", 3: "WARD^1^A", 19: "V1"}, **fields)


def obr(**fields):
    return segment("OBR", {1: "1", 2: "P1", 3: "F1", 4: "PANEL^Panel^L", 7: "20240301100000"}, **fields)


def obx(value="5", **fields):
    return segment("OBX", {1: "1", 2: "NM", 3: CRP, 5: value, 6: "mg/L", 11: "F"}, **fields)


def text_obx(value, **fields):
    return obx(value, **{"f2": "TX", "f3": "RPT^Report^L", "f6": ""} | fields)


def message(*segments, encoding="utf-8"):
    return "".join(line + "\r" for line in segments).encode(encoding)


def oru(*segments, **header):
    return message(msh(**header), pid(), obr(), *segments)


def adt(event, *segments, **header):
    return message(msh(f"ADT^{event}", **header), pid(), *segments)


def at(hour, minute=0, second=0, day=1):
    return datetime(2024, 3, day, hour, minute, second, tzinfo=UTC)


def mapped(catalogue, raw, authorities=None, **settings):
    return map_message(
        raw, Context(catalogue=catalogue, authorities=Authorities(authorities or {}), **settings)
    )


def facts(catalogue, kind, raw, **settings):
    return [fact for fact in mapped(catalogue, raw, **settings).facts if isinstance(fact, kind)]


def only(catalogue, kind, raw, **settings):
    (fact,) = facts(catalogue, kind, raw, **settings)
    return fact


def reasons(catalogue, raw, **settings):
    return {skip.where: skip.reason for skip in mapped(catalogue, raw, **settings).skips}
