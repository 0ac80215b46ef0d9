import pytest

from tests.chartrisk.ehr.hospital import Hospital
from tests.chartrisk.monitoring.ward import open_ward


@pytest.fixture(scope="module")
def hospital(tmp_path_factory):
    """One site with a live model for all the tests of a module, so give each test its own patients."""
    with open_ward(tmp_path_factory.mktemp("ehr") / "site", 60) as ward:
        ward.promote(ward.version)
        yield Hospital(ward)
