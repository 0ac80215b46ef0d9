import itertools

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from db.connection import connect
from db.server import embedded

_NAMES = (f"test_{number}" for number in itertools.count())


@pytest.fixture(scope="session")
def postgres(tmp_path_factory):
    with embedded.running(tmp_path_factory.mktemp("postgres")) as server:
        yield server


@pytest.fixture
def urls(postgres):
    """Each role's way into a new, empty database."""
    name = next(_NAMES)
    with psycopg.connect(postgres.superuser_url, autocommit=True) as superuser:
        superuser.execute(f"CREATE DATABASE {name} OWNER chartrisk_owner")
    roles = {role: postgres.url(role) for role in ("owner", "engine", "auditor")} | {
        "superuser": postgres.superuser_url
    }
    return {role: make_conninfo(url, dbname=name) for role, url in roles.items()}


@pytest.fixture
def engine(urls):
    with connect(urls["engine"], urls["owner"]) as engine:
        yield engine
