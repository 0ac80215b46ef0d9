"""The outside peers as fixtures. A server is shared by all tests, so give each test its own patients."""

import pytest

from tests.peers import programs, servers
from tests.peers.validators import validate


@pytest.fixture(scope="session")
def peers(require):
    require(programs.installed(), programs.MISSING)


@pytest.fixture(scope="session")
def sekmet(peers):
    with servers.sekmet() as chart:
        yield chart


@pytest.fixture(scope="session")
def medplum(peers):
    with servers.medplum() as chart:
        yield chart


@pytest.fixture(scope="session")
def validators(peers):
    return validate


@pytest.fixture(scope="session")
def node(peers):
    return programs.run_node
