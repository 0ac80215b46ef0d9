from functools import cache
from pathlib import Path

import pytest

from chartrisk.site.text_rules import load_text_rules
from mappers.task import TextPolicy
from mappers.text.stream import TextReader


@pytest.fixture(scope="session")
def etc():
    return Path(__file__).parents[3] / "etc"


@pytest.fixture(scope="session")
def rules(etc):
    return load_text_rules(etc)


@pytest.fixture(scope="session")
def reader(rules, catalogue):
    """Makes the reader for a policy's settings."""
    return cache(lambda **policy: TextReader(rules, catalogue.items, TextPolicy(**policy)))
