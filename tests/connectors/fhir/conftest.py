import json
from contextlib import ExitStack, closing

import pytest

from connectors.fhir.incoming.source import Source
from connectors.fhir.outgoing.sender import FhirSender
from connectors.fhir.settings import FhirDestination, FhirSource
from mappers.fhir.incoming import map_resource
from mappers.messages import Context
from tests.connectors.fhir.charts import AUTHORITIES
from tests.peers.ehr import Ehr


class Inbox:
    """Stands where Postgres does: the same bytes add nothing, and state must survive as JSON."""

    def __init__(self):
        self.messages = {}
        self.batches = []
        self.state = {}

    def store(self, batch):
        self.batches.append(len(batch))
        self.messages |= {message.raw: message for message in batch}

    def save(self, state):
        self.state = json.loads(json.dumps(state))

    @property
    def stateful(self):
        return self.store, self.state, self.save

    def ids(self, kind):
        return sorted(message.control_id for message in self.messages.values() if message.type == kind)


@pytest.fixture
def inbox():
    return Inbox()


@pytest.fixture
def mapped(catalogue):
    context = Context(catalogue=catalogue, authorities=AUTHORITIES, source="ehr")
    return lambda message: map_resource(message.raw, context)


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def ehr(stack):
    return stack.enter_context(Ehr())


@pytest.fixture
def epic(stack):
    return stack.enter_context(Ehr(epic=True))


@pytest.fixture(params=["sekmet", "medplum", "ehr"])
def chart(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def sender(stack):
    def make(chart, **settings):
        destination = FhirDestination(base_url=chart.base_url, **settings)
        return stack.enter_context(closing(FhirSender(destination, AUTHORITIES)))

    return make


@pytest.fixture
def source(stack):
    def make(chart, **settings):
        return stack.enter_context(closing(Source("ehr", FhirSource(base_url=chart.base_url, **settings))))

    return make
