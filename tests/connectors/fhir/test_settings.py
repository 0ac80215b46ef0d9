import re
import subprocess
import sys
import tomllib
from pathlib import Path

import msgspec
import pytest

from connectors.fhir.settings import FhirDestination, FhirSource, Secret, rooted
from connectors.ndjson import FileDestination
from mappers.errors import SettingsError

ROOT = Path(__file__).parents[3]
URL = 'base_url = "https://ehr.test/fhir"\n'
BEARER = 'auth = { kind = "bearer", token = { env = "TOKEN" } }\n'
HOOK = 'subscribe = "rest-hook"\nhook_secret = { env = "HOOK" }\n'


def read(text):
    return msgspec.toml.decode(text, type=FhirSource)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('base_url = "http://ehr.test/fhir"\n' + BEARER, "base_url must be https"),
        ('base_url = "http://127.0.0.1.ehr.test"\n' + BEARER, "base_url must be https"),
        ('base_url = "https://me:word@ehr.test"', "no user name"),
        ('base_url = "ehr.test/fhir"', "http or https URL"),
        ('base_url = "https://ehr.test:port"', "http or https URL"),
        (URL + 'auth = { kind = "bearer", token = "in the file" }', "auth.token"),
        (URL + 'auth = { kind = "bearer", token = {} }', "either an environment variable"),
        (
            URL + 'auth = { kind="smart", client_id="c", key_file="k", token_url="http://a.test" }',
            "token_url",
        ),
        (URL + HOOK + 'public_url = "http://us.test"', "public_url must be https"),
        ('base_url = "http://ehr.test"\npublic_url = "https://us.test"\n' + HOOK, "base_url must be https"),
        (URL + 'subscribe = "rest-hook"', "needs public_url and hook_secret"),
        (URL + 'topics = ["urn:topic"]', "go together"),
        (URL + 'export_hosts = ["http://files.test"]', "export_hosts must be https"),
        ('base_url = "http://localhost"\nproxy = "http://proxy.test"\n' + BEARER, "a proxy can read"),
        ('poll = "census"', "need base_url"),
        ('timezone = "Paris"', "IANA"),
        ('baseurl = "https://ehr.test"', "unknown field"),
    ],
)
def test_unsafe_or_wrong_settings_are_refused_by_name(text, complaint):
    with pytest.raises(msgspec.ValidationError, match=complaint):
        read(text)


@pytest.mark.parametrize("host", ["127.0.0.1:8080", "[::1]", "localhost"])
def test_credentials_may_cross_loopback_in_the_clear(host):
    assert read(f'base_url = "http://{host}/fhir"\n' + BEARER).auth.token.env == "TOKEN"


@pytest.mark.parametrize("saved", [b"s3cret", b"s3cret\n", b"\xef\xbb\xbfs3cret\r\n\r\n", b" s3cret "])
def test_a_secret_is_the_same_however_its_file_was_saved(tmp_path, saved):
    (tmp_path / "secret").write_bytes(saved)
    assert rooted(Secret(file="secret"), tmp_path).read() == "s3cret"


@pytest.mark.parametrize("saved", [b"", b"s3cret\nmore", "s3cret".encode("utf-16")])
def test_an_unusable_secret_is_named_but_not_shown(tmp_path, saved):
    (tmp_path / "secret").write_bytes(saved)
    with pytest.raises(SettingsError, match="the file") as caught:
        rooted(Secret(file="secret"), tmp_path).read()
    assert "s3cret" not in str(caught.value)


def test_relative_files_are_taken_from_the_site():
    text = URL + 'ca_file = "/ca.pem"\nauth = { kind = "smart", client_id = "c", key_file = "keys/k.pem" }'
    settings = rooted(read(text), Path("/site"))
    assert (settings.ca_file, settings.auth.key_file) == ("/ca.pem", "/site/keys/k.pem")
    assert rooted(FileDestination(), Path("/site")).folder == "/site/results"


def test_the_manuals_examples_are_valid_and_it_names_every_setting():
    manual = (ROOT / "docs/fhir.md").read_text()
    examples = [tomllib.loads(text) for text in re.findall(r"```toml\n(.*?)```", manual, re.DOTALL)]
    assert examples
    for example in examples:
        msgspec.convert(example.pop("sources", {}), dict[str, FhirSource])
        msgspec.convert(example.pop("destinations", {}), dict[str, FhirDestination | FileDestination])
        assert example == {}
    names = {*FhirSource.__struct_fields__, *FhirDestination.__struct_fields__}
    assert [name for name in names if f"`{name}`" not in manual] == []


def test_reading_settings_imports_no_heavy_library():
    heavy = "{'httpx', 'joserfc', 'pydantic', 'fhir'}"
    script = f"import sys, connectors.fhir.settings, connectors.ndjson; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True) == "set()\n"
