"""The outside peers as fixtures. A server is shared by all tests, so give each test its own patients."""

import shutil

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


# While Playwright runs, its thread can start no other event loop, so it lasts only for a module.
@pytest.fixture(scope="module")
def browser(require):
    """Debian's Chromium, with third-party cookies blocked."""
    from playwright.sync_api import sync_playwright

    require(program := shutil.which("chromium"), "needs Chromium: `apt-get install chromium`")
    with sync_playwright() as playwright:
        flags = ["--test-third-party-cookie-phaseout"]
        with playwright.chromium.launch(executable_path=program, args=flags) as chromium:
            yield chromium
