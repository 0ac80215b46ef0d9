import json

import pytest
from msgspec.structs import replace

from mappers.chart.resolve import resolve
from mappers.fhir.incoming import map_resource
from mappers.identifiers import Authorities
from mappers.messages import Context
from tests.mappers.fhir.samples import BASE, MRN, hour


@pytest.fixture(scope="session")
def read(catalogue):
    """Maps a resource, or bytes, as if it came from the source "ehr"."""

    def mapped(resource, **settings):
        site = {"authorities": Authorities({"HOSP": MRN}), "source": "ehr", "base_url": BASE}
        raw = resource if isinstance(resource, bytes) else json.dumps(resource).encode()
        return map_resource(raw, Context(catalogue=catalogue, **site | settings))

    return mapped


@pytest.fixture(scope="session")
def chart(read):
    """The chart that resources make, received in this order, as known at a time."""

    def resolved(*resources, known_at=23):
        facts = [
            replace(fact, source="ehr", message_id=number, received_at=hour(23))
            for number, resource in enumerate(resources, 1)
            for fact in read(resource).facts
        ]
        return resolve(facts, hour(known_at))

    return resolved
