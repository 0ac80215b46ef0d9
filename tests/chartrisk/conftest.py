import shutil

import pytest

from tests.chartrisk.sites import FEVER, SiteFolder, history


@pytest.fixture
def site(tmp_path):
    """As `chartrisk init` makes it."""
    return SiteFolder.init(tmp_path / "site")


@pytest.fixture(scope="session")
def trained_template(tmp_path_factory):
    site = SiteFolder.init(tmp_path_factory.mktemp("template") / "site", tasks={"fever": FEVER})
    site.load(history())
    site.run("train", "fever")
    site.run("models", "promote", "fever", "--reason", "a test")
    return site.folder


@pytest.fixture(scope="session")
def copy_trained(trained_template, tmp_path_factory):
    """Makes a production site whose task `fever` has a live model."""

    def copy():
        return SiteFolder(
            shutil.copytree(trained_template, tmp_path_factory.mktemp("trained") / "site", symlinks=True)
        )

    return copy


@pytest.fixture
def trained(copy_trained):
    return copy_trained()
