"""What an honest outside provider never sends, from a provider that the test controls."""

import time

import pytest
from joserfc import jwt
from joserfc.jwk import ECKey

from connectors.oauth.code_flow import Attempt, CodeFlow
from connectors.oauth.exchange import RefusedError, UnavailableError
from connectors.oauth.settings import Provider
from connectors.oauth.tokens import Keys
from tests.peers.web import Response, Web

KEY, NEW_KEY = (ECKey.generate_key("P-256", {"kid": name}) for name in ("one", "two"))
ATTEMPT = Attempt()
DISCOVERY = "/.well-known/openid-configuration"


def id_token(web, key=KEY, **changes):
    now = int(time.time())
    claims = {
        "iss": web.url,
        "aud": "app",
        "sub": "user",
        "iat": now,
        "exp": now + 60,
        "nonce": ATTEMPT.nonce,
    }
    return jwt.encode({"alg": "ES256", "kid": "one"}, claims | changes, key)


def flow(web, **settings):
    return CodeFlow(
        Provider(issuer=web.url, client_id="app", scope="openid", **settings), "https://app.test/back"
    )


@pytest.fixture
def web():
    with Web(lambda request: Response(200, web.documents[request.path])) as web:
        names = ("authorization_endpoint", "token_endpoint", "userinfo_endpoint", "jwks_uri")
        web.documents = {
            DISCOVERY: {"issuer": web.url} | {name: f"{web.url}/{name}" for name in names},
            "/jwks_uri": {"keys": [KEY.as_dict(private=False)]},
            "/token_endpoint": {"id_token": id_token(web), "access_token": "test"},
            "/userinfo_endpoint": {"sub": "another"},
        }
        yield web


@pytest.mark.parametrize(
    ("changes", "fault"),
    [
        ({"exp": 1}, "expired"),
        ({"nonce": "of another sign-in"}, "nonce"),
        ({"aud": "another"}, "aud"),
        ({"aud": ["app", "another"], "azp": "another"}, "another client"),
        ({"iss": "https://other.test"}, "iss"),
        ({"sub": ""}, "sub"),
        ({"key": NEW_KEY}, "signature"),
    ],
)
def test_a_bad_id_token_is_refused(web, changes, fault):
    web.documents["/token_endpoint"]["id_token"] = id_token(web, **changes)
    with pytest.raises(RefusedError, match=fault):
        flow(web).redeem(ATTEMPT, {"code": "a"})


def test_an_unsigned_or_missing_id_token_is_refused(web):
    for token in (f"eyJhbGciOiJub25lIn0.{id_token(web).split('.')[1]}.", None):
        web.documents["/token_endpoint"]["id_token"] = token
        with pytest.raises(RefusedError, match="signature"):
            flow(web).redeem(ATTEMPT, {"code": "a"})


def test_user_info_about_someone_else_is_refused(web):
    with pytest.raises(RefusedError, match="another user"):
        flow(web).user_info(flow(web).redeem(ATTEMPT, {"code": "a"}))


def test_a_code_of_another_provider_is_not_sent_on(web):
    with pytest.raises(RefusedError, match="another provider"):
        flow(web).redeem(ATTEMPT, {"code": "a", "iss": "https://other.test"})
    assert web.requests == []


@pytest.mark.parametrize("name", ["token_endpoint", "jwks_uri"])
def test_discovery_leads_only_to_hosts_that_the_site_listed(web, name):
    with Web(web.answer) as elsewhere:
        web.documents[DISCOVERY][name] = f"{elsewhere.url}/{name}"
        with pytest.raises(UnavailableError, match="other_hosts"):
            flow(web).redeem(ATTEMPT, {"code": "a"})
        assert elsewhere.requests == []
        assert flow(web, other_hosts=(elsewhere.url,)).redeem(ATTEMPT, {"code": "a"}).claims["sub"] == "user"


def test_new_keys_are_picked_up_and_withdrawn_ones_dropped_without_flooding_the_issuer():
    now, published, loads = [0], [KEY], []

    def load():
        loads.append(now[0])
        return {"keys": [key.as_dict(private=False) for key in published]}

    keys = Keys(load, lambda: now[0])
    assert keys.named("one").kid == "one"
    published.append(NEW_KEY)
    with pytest.raises(RefusedError):
        keys.named("two")
    now[0] = 6
    assert keys.named("two").kid == "two"
    published.remove(KEY)
    now[0] = 400
    with pytest.raises(RefusedError):
        keys.named("one")
    assert loads == [0, 6, 400]
