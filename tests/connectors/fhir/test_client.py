import gzip
import logging
import ssl
import time
from base64 import b64encode
from contextlib import closing
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from itertools import count
from urllib.parse import parse_qsl

import pytest
import trustme
from joserfc import jwt
from joserfc.jwk import KeySet

from connectors.delivery import DeliveryError
from connectors.fhir.rest.client import FhirClient
from connectors.fhir.rest.keys import generate_key, jwks
from connectors.fhir.rest.replies import FhirError
from connectors.fhir.rest.search import Search
from connectors.fhir.settings import Basic, Bearer, ClientSecret, Secret, Server, Smart
from mappers.errors import SettingsError
from tests.connectors.fhir.charts import Child
from tests.peers.ehr import Ehr, outcome
from tests.peers.web import Response, Web

SECRET = Secret(env="TEST_SECRET")
BY_SECRET = ClientSecret(client_id="us", secret=SECRET)


@pytest.fixture(autouse=True)
def secret(monkeypatch):
    monkeypatch.setenv("TEST_SECRET", "s3 cret")


@pytest.fixture
def client(stack):
    def make(ehr, **settings):
        server = Server(base_url=ehr.base_url, **settings)
        return stack.enter_context(closing(FhirClient(server, "system/Patient.read")))

    return make


@pytest.fixture
def elsewhere(stack):
    return stack.enter_context(Web(lambda request: Response(body={"access_token": "far"})))


def issue_tokens(ehr, lifetime=300, url=None):
    numbers = count(1)
    discovery = {"token_endpoint": url or f"{ehr.url}/token"}
    ehr.routes["/fhir/.well-known/smart-configuration"] = lambda _: Response(body=discovery)
    ehr.routes["/token"] = lambda _: Response(
        body={"access_token": f"t{next(numbers)}", "expires_in": lifetime}
    )


def get(client):
    return client.request("GET", "metadata", "a test")


def failure(call, *arguments):
    with pytest.raises(FhirError) as caught:
        call(*arguments)
    return caught.value


def signatures(ehr):
    return [each.headers["Authorization"] for each in ehr.requests if each.path == "/fhir/metadata"]


def test_a_bearer_token_and_a_password_come_from_where_the_settings_point(ehr, client):
    get(client(ehr, auth=Bearer(token=SECRET)))
    get(client(ehr, auth=Basic(username="us", password=SECRET)))
    assert signatures(ehr) == ["Bearer s3 cret", "Basic " + b64encode(b"us:s3 cret").decode()]


def test_a_client_secret_goes_in_the_header_or_the_form(ehr, client):
    issue_tokens(ehr)
    get(client(ehr, auth=BY_SECRET))
    get(client(ehr, auth=ClientSecret(client_id="us", secret=SECRET, send_as="form", scope="")))
    header, form = [each for each in ehr.requests if each.path == "/token"]
    assert header.headers["Authorization"] == "Basic " + b64encode(b"us:s3+cret").decode()
    assert form.body == b"grant_type=client_credentials&client_id=us&client_secret=s3+cret"


@pytest.mark.parametrize("algorithm", ["RS384", "ES384"])
def test_a_smart_assertion_verifies_against_our_public_keys(ehr, client, tmp_path, algorithm):
    path = tmp_path / "keys/smart.pem"
    public = generate_key(path, algorithm)
    auth = Smart(client_id="us", key_file=str(path))
    keys = jwks([Server(base_url=ehr.base_url, auth=auth)] * 2 + [Server()])
    assert (keys, "d" in public, path.stat().st_mode & 0o777) == ({"keys": [public]}, False, 0o600)
    issue_tokens(ehr)
    get(client(ehr, auth=auth))
    form = dict(parse_qsl(ehr.requests[1].body.decode()))
    token = jwt.decode(form["client_assertion"], KeySet.import_key_set(keys), algorithms=[algorithm])
    assert token.header == {"alg": algorithm, "kid": public["kid"], "typ": "JWT"}
    assert [token.claims[name] for name in ("iss", "sub", "aud")] == ["us", "us", f"{ehr.url}/token"]
    assert 0 < token.claims["exp"] - time.time() < 300


def test_a_key_is_never_overwritten(tmp_path):
    (tmp_path / "key").write_text("precious")
    with pytest.raises(SettingsError, match="exists"):
        generate_key(tmp_path / "key", "ES384")
    assert (tmp_path / "key").read_text() == "precious"


@pytest.mark.parametrize(("lifetime", "second"), [(300, "t1"), ("300", "t1"), (0, "t2")])
def test_a_token_is_kept_until_it_expires(ehr, client, lifetime, second):
    issue_tokens(ehr, lifetime)
    ours = client(ehr, auth=BY_SECRET)
    get(ours)
    get(ours)
    assert signatures(ehr) == ["Bearer t1", f"Bearer {second}"]


def test_a_refused_token_is_renewed_once(ehr, client):
    issue_tokens(ehr)
    ours = client(ehr, auth=BY_SECRET)
    ehr.fail(Response(401), kind="metadata", times=3)
    assert failure(get, ours).failure == "transient"
    get(ours)
    assert signatures(ehr) == ["Bearer t1", "Bearer t2", "Bearer t2", "Bearer t3"]


def test_a_token_endpoint_on_another_host_must_be_named_in_the_settings(ehr, client, elsewhere):
    issue_tokens(ehr, url=elsewhere.url)
    assert "set token_url" in str(failure(get, client(ehr, auth=BY_SECRET)))
    assert elsewhere.requests == []
    get(client(ehr, auth=ClientSecret(client_id="us", secret=SECRET, token_url=elsewhere.url)))
    assert signatures(ehr) == ["Bearer far"]


def test_redirects_and_next_links_are_followed_only_on_the_server(ehr, client, elsewhere):
    ours = client(ehr, auth=Bearer(token=SECRET))
    ehr.fail(Response(302, headers={"Location": "/fhir/metadata"}))
    assert get(ours).status == 200
    ehr.fail(Response(307, headers={"Location": elsewhere.url}))
    assert "the settings do not name" in str(failure(get, ours))
    ehr.fail(Response(body={"resourceType": "Bundle", "link": [{"relation": "next", "url": elsewhere.url}]}))
    assert "the settings do not name" in str(failure(Search(ours, "Patient", {}).all))
    ehr.fail(Response(302, headers={"Location": "/fhir/metadata"}), times=50)
    assert failure(get, ours).failure == "permanent"
    assert elsewhere.requests == []


def test_a_proxy_is_used_only_when_the_settings_name_it(ehr, client, elsewhere, monkeypatch):
    for name in ("HTTP_PROXY", "http_proxy", "ALL_PROXY"):
        monkeypatch.setenv(name, elsewhere.url)
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    get(client(ehr))
    assert (len(ehr.requests), elsewhere.requests) == (1, [])
    elsewhere.stop()
    ehr.base_url = ehr.base_url.replace("http:", "https:")
    assert "cannot be reached" in str(failure(get, client(ehr, proxy=elsewhere.url)))


def test_a_private_ca_and_a_client_certificate(client, stack, tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.configure_trust(context)
    context.verify_mode = ssl.CERT_REQUIRED
    ca, ours = str(tmp_path / "ca.pem"), str(tmp_path / "ours.pem")
    authority.cert_pem.write_to_path(ca)
    authority.issue_cert("chartrisk.test").private_key_and_cert_chain_pem.write_to_path(ours)
    ehr = stack.enter_context(Ehr(tls=context))
    assert "ca_file" in str(failure(get, client(ehr, certificate_file=ours)))
    assert failure(get, client(ehr, ca_file=ca)).failure == "transient"
    assert ehr.requests == []
    assert get(client(ehr, ca_file=ca, certificate_file=ours)).status == 200
    with pytest.raises(SettingsError, match="certificate_file"):
        client(ehr, certificate_file=ca)


@pytest.mark.parametrize(
    ("status", "reading", "writing"),
    [
        (400, "permanent", "permanent"),
        (403, "permanent", "permanent"),
        (409, "transient", "transient"),
        (429, "transient", "transient"),
        (500, "transient", "unknown"),
        (504, "transient", "unknown"),
    ],
)
def test_a_failure_says_whether_anything_may_have_been_written(ehr, client, status, reading, writing):
    ours = client(ehr)
    ehr.fail(Response(status), times=2)
    assert failure(get, ours).failure == reading
    assert failure(ours.write, "POST", "Device", {"resourceType": "Device"}).failure == writing


def test_retry_after_as_a_date_is_measured_on_the_servers_clock(ehr, client):
    theirs = datetime(2001, 1, 1, tzinfo=UTC)
    times = {"Date": theirs, "Retry-After": theirs + timedelta(seconds=90)}
    ehr.fail(Response(503, headers={name: format_datetime(at, usegmt=True) for name, at in times.items()}))
    assert failure(get, client(ehr)).retry_after == 90


@pytest.mark.parametrize("packed", [False, True])
def test_a_reply_over_the_limit_is_refused(ehr, client, packed):
    body = b" " * (2 << 20)
    ehr.fail(
        Response(200, gzip.compress(body), {"Content-Encoding": "gzip"}) if packed else Response(200, body)
    )
    assert "max_megabytes (1)" in str(failure(get, client(ehr, max_megabytes=1)))


@pytest.mark.parametrize("body", [b"<html>Maintenance</html>", b"[]", b"{}", b'{"a":' * 100_000])
def test_a_reply_that_is_not_fhir_is_never_taken_for_an_empty_result(ehr, client, body):
    ehr.fail(Response(200, body))
    assert failure(Search(client(ehr), "Patient", {}).all).failure == "transient"


def test_errors_and_logs_hold_no_patient_data(ehr, sender, caplog, capsys):
    caplog.set_level(logging.DEBUG)
    child, send = Child(ehr, "MRN4711", id="MRN4711"), sender(ehr).send
    leaky = outcome("business-rule", diagnostics="MRN4711")
    leaky["issue"].append({"code": "MRN4711"})
    errors = []
    for kind in ("Patient", "RiskAssessment"):
        for fault in (Response(500, leaky), Response(302, headers={"Location": "//[MRN4711"}), "drop"):
            ehr.fail(fault, kind=kind)
            ehr.fail(Response(422, leaky), kind="Device")
            try:
                send(child.prediction, {})
            except DeliveryError as error:
                errors.append(f"{error} {error.__cause__}")
    assert "the server answered 500 to a search of Patient (business-rule) None" in errors
    assert "MRN4711" not in f"{errors} {caplog.text} {capsys.readouterr()}"
