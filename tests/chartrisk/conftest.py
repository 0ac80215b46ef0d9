import os
import shutil

import pytest
from filelock import FileLock

from tests.chartrisk.sites import FEVER, SiteFolder, chartrisk, history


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


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """A copy of the demo's site, with what it printed. All workers share one run of the demo."""
    base = tmp_path_factory.getbasetemp()
    folder = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    printed = folder / "demo.txt"
    with FileLock(folder / "demo.lock"):
        if not printed.exists():
            printed.write_text(chartrisk("demo", cwd=folder).stdout)
    site = SiteFolder(
        shutil.copytree(folder / "demo-site", tmp_path_factory.mktemp("demo") / "site", symlinks=True)
    )
    site.printed = printed.read_text()
    return site
