import pytest

from chartrisk.database import open_database
from chartrisk.site.folder import Site
from tests.chartrisk.audit.ward import Ward


@pytest.fixture(scope="module")
def ward(copy_trained):
    folder = copy_trained()
    folder.configure('[feeds.drop]\nfolder = "drop"\nsettle_seconds = 0\n[audit]\nretention_days = 30\n')
    (folder.folder / "drop").mkdir()
    with open_database(Site(folder.folder)) as database:
        yield Ward(folder, database)
