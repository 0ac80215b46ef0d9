import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

ROOT = Path(__file__).parent.parent
pytest_plugins = ["tests.peers.fixtures"]

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def require():
    """Skips a test whose outside part is missing. In CI nothing may be missing."""

    def check(present, reason):
        if not present:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)

    return check


@pytest.fixture(scope="session")
def shared(require):
    folder = ROOT.parent / "shared"
    require(folder.is_dir(), "needs the public corpus and data sets in ../shared")
    return folder


@pytest.fixture(scope="session")
def catalogue():
    from chartrisk.site.knowledge import load_catalogue

    return load_catalogue(ROOT / "etc")
