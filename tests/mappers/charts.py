"""From messages to charts and streams, through the real mappers and with no database."""

import json
from datetime import timedelta
from functools import cache

import msgspec
from msgspec.structs import replace

from chartrisk.reading import read_message
from chartrisk.site.folder import SHIPPED_ETC, Etc
from mappers.chart.resolve import resolve
from mappers.episodes.builder import Definition, StreamBuilder
from mappers.episodes.window import spans
from mappers.identifiers import Authorities
from mappers.task import Task
from tests.hospital import ARRIVAL, LABS, MRN_SYSTEM

LATER = ARRIVAL + timedelta(days=100)


@cache
def etc():
    return Etc(SHIPPED_ETC.parent)


def facts_of(*messages):
    """Bytes are HL7 and dicts are FHIR. They arrive in the order given."""
    facts = []
    for number, message in enumerate(messages, 1):
        source, format = ("main", "hl7") if isinstance(message, bytes) else ("fhir", "fhir")
        context = replace(etc().context(source, format), authorities=Authorities({"HOSP": MRN_SYSTEM}))
        mapped = read_message(format, message if format == "hl7" else json.dumps(message).encode(), context)
        facts += [replace(fact, source=source, message_id=number) for fact in mapped.facts]
    return facts


def chart_of(*messages, known_at=LATER):
    return resolve(facts_of(*messages), known_at)


def stay_of(*messages, known_at=LATER):
    (stay,) = chart_of(*messages, known_at=known_at).stays
    return stay


def values(stay):
    return sorted((lab.item, lab.value) for lab in stay.labs if lab.value is not None)


def builder_of(**tables):
    outcome = {"classes": [{"key": "sick", "name": "Sick", "diagnoses": ["J15.7"]}]}
    table = {"name": "test", "title": "Test", "outcome": outcome} | tables
    table["labs"] = {"items": list(LABS)} | tables.get("labs", {})
    task = msgspec.convert(table, Task)
    return StreamBuilder(Definition(task=task, items=etc().catalogue.items, text_rules=etc().text_rules))


def streams_of(*messages, minute=600, known_minute=None, builder=None, **tables):
    builder = builder or builder_of(**tables)
    moment = ARRIVAL + timedelta(minutes=minute)
    stay = stay_of(*messages, known_at=ARRIVAL + timedelta(minutes=known_minute or minute))
    return builder.streams(stay, spans(builder.task, stay)[0], moment)


def numbers(streams):
    return {key: lab.value for key, lab in streams.labs.items() if lab.kind != "demographic"}
