import re
import threading

import httpx
import pytest
from argon2 import PasswordHasher
from msgspec.structs import replace

from chartrisk.console.access import accounts, passwords
from chartrisk.console.access.viewer import ROLES
from chartrisk.console.app import PAGES
from chartrisk.serving.web import serve_http
from chartrisk.site.folder import Site, create_site
from tests.chartrisk.console.visitors import PASSWORD, Console, words
from tests.chartrisk.sites import SiteFolder

PUBLIC = {
    "/login",
    "/welcome/{secret}",
    "/static",
    "/healthz",
    "/readyz",
    "/metrics",
    "/.well-known/jwks.json",
    "/fhir/metadata",
}
# They have a secret of their own.
HOOKS = {"/fhir-hook/{name}", "/fhir-hook/{name}/{path:path}", "/fhir/{path:path}"}
# Who may reach each part, stated apart from the code.
ALLOWED = {
    "": ROLES,
    "login": ROLES,
    "logout": ROLES,
    "accounts": ["administrator"],
    "ward": ["clinician"],
    **dict.fromkeys(["status", "messages", "deliveries", "codes", "identities"], ("operator",)),
    **dict.fromkeys(["predictions", "access", "chain", "export"], ("auditor",)),
    "models": ["model_owner"],
}


@pytest.fixture(scope="module")
def empty(tmp_path_factory):
    folder = tmp_path_factory.mktemp("console") / "site"
    create_site(folder, "production")
    with Console.of(folder) as console:
        yield console


@pytest.fixture
def console(empty, monkeypatch):
    monkeypatch.setattr(passwords, "_hasher", PasswordHasher(time_cost=1, memory_cost=32))
    for table in ("links", "tokens", "sessions", "attempts", "accounts"):
        empty.sql(f"DELETE FROM console.{table}")
    return empty


@pytest.fixture
def holder(console):
    """Someone who has set a password, in the browser that they set it in."""
    name, link = console.account("auditor")
    visitor = console.stranger()
    visitor.welcome(link)
    visitor.name = name
    return visitor


def filled(path):
    path = re.sub(r"\{\w+:uuid\}", "00000000-0000-0000-0000-000000000000", path)
    return re.sub(r"\{.*?\}", "1", path)


def test_every_route_refuses_a_missing_login_and_a_wrong_role(console):
    stranger, unknown = console.stranger(), console.stranger(headers={"Authorization": "Bearer none"})
    routes = [route for route in console.app.routes if route.path not in PUBLIC | HOOKS]
    assert len(routes) == len([page for page in PAGES if page.roles])
    others = {}
    for route in routes:
        method, path = min(route.methods), filled(route.path)
        refused = stranger.request(method, path, follow_redirects=False)
        assert (refused.status_code, refused.headers["location"][:6]) == (303, "/login"), path
        assert unknown.request(method, path).status_code == 401, path
        wrong = tuple(role for role in ROLES if role not in ALLOWED[path.split("/")[1]])
        if wrong not in others:
            others[wrong] = [console.visitor(*wrong), *([console.script(*wrong)] if wrong else [])]
        for visitor in others[wrong]:
            refused = visitor.request(method, path)
            assert refused.status_code == 403, path
            assert "needs the role" in refused.text, path


def test_every_form_needs_its_own_session_and_its_own_site(console):
    visitor = console.visitor(*ROLES)
    for page in PAGES:
        if page.method == "POST":
            for foreign in ({"Sec-Fetch-Site": "same-site"}, {"Origin": "https://other.example"}):
                assert "another site" in visitor.post(filled(page.path), headers=foreign).text, page.path
            if page.roles:
                assert "earlier sign-in" in visitor.post(filled(page.path), data={"csrf": "é"}).text, (
                    page.path
                )
            assert visitor.post(filled(page.path), data={"name": "x" * 20_000}).status_code == 413


def test_a_sign_in_for_one_patient_reaches_no_other_route(console):
    visitor = console.visitor(*ROLES, patient=1)
    for page in PAGES:
        if page.roles and not page.checks_patient:
            assert "one patient only" in visitor.request(page.method, filled(page.path)).text, page.path


def test_every_page_of_an_empty_site_opens_uncached_and_under_a_strict_policy(console):
    visitor, script = console.visitor(*ROLES), console.script(*ROLES)
    for page in PAGES:
        if page.method == "GET":
            status, answer = 404 if "{" in page.path else 200, visitor.get(filled(page.path))
            assert answer.status_code == status, page.path
            assert answer.headers["cache-control"] == "no-store"
            assert re.fullmatch(
                "default-src 'none';[^*]* frame-ancestors 'none'", answer.headers["content-security-policy"]
            )
            assert not re.search(r"<script|\sstyle=|https?://", answer.text), page.path
            answer = script.get(filled(page.path))
            assert (answer.status_code, answer.headers["content-type"]) == (status, "application/json")


def test_the_first_link_makes_one_administrator_with_only_the_roles_chosen(console):
    with console.engine.begin() as connection:
        link, spare = accounts.first_link(connection), accounts.first_link(connection)
    visitor = console.stranger()
    assert "12 to 256 characters" in words(visitor.welcome(link, "short", name="first"))
    assert "too easy" in words(visitor.welcome(link, "firstfirstfirst", name="first"))
    assert visitor.welcome(link, name=" First ").url.path == "/accounts"
    assert console.sql("SELECT name, roles FROM console.accounts") == [("first", ["administrator"])]
    for used in (link, spare):
        assert console.stranger().welcome(used, name="second").status_code == 404
    with console.engine.begin() as connection:
        assert accounts.first_link(connection) is None
    assert "leave no administrator" in words(visitor.submit("/accounts/disable", name="first"))
    assert visitor.is_signed_in


def test_no_secret_is_stored(console, holder):
    token = console.script("auditor").headers["authorization"].split()[1]
    _, link = console.account("auditor")
    tables = ("accounts", "links", "tokens", "sessions")
    stored = str([console.sql(f"SELECT * FROM console.{table}") for table in tables])
    assert "$argon2id$" in stored
    for secret in (PASSWORD, token, link.rpartition("/")[2], holder.cookies["chartrisk"]):
        assert secret not in stored


@pytest.mark.parametrize(
    "ageing", ["active_at = now() - interval '31 min'", "opened_at = now() - interval '12 h 1 min'"]
)
def test_a_session_ends_when_idle_and_when_old(console, holder, ageing):
    assert holder.is_signed_in
    console.sql(f"UPDATE console.sessions SET {ageing}")
    assert not holder.is_signed_in


def test_a_page_that_reloads_itself_does_not_keep_a_session_open(console, holder):
    before = console.sql("SELECT active_at FROM console.sessions")
    assert holder.get("/login/password?refreshed=1", follow_redirects=False).status_code == 200
    assert console.sql("SELECT active_at FROM console.sessions") == before


def test_signing_out_ends_the_session_on_the_server(console, holder):
    copy = console.stranger(cookies={"chartrisk": holder.cookies["chartrisk"]})
    assert copy.is_signed_in
    holder.submit("/logout")
    assert not copy.is_signed_in


def test_a_new_password_ends_the_other_sessions(console, holder):
    elsewhere, new = console.stranger(), "other test words"
    elsewhere.sign_in(holder.name.upper())
    assert "is wrong" in words(holder.submit("/login/password", current="no", password=new, again=new))
    assert elsewhere.is_signed_in
    holder.submit("/login/password", current=PASSWORD, password=new, again=new)
    assert (holder.is_signed_in, elsewhere.is_signed_in) == (True, False)
    assert [elsewhere.sign_in(holder.name, one).status_code for one in (PASSWORD, new)] == [403, 303]


def test_a_disabled_account_loses_its_sessions_password_and_tokens(console, holder):
    administrator = console.visitor("administrator")
    token = re.search(r"chartrisk_\S+", words(administrator.submit("/accounts/tokens", name=holder.name)))[0]
    script = console.stranger(headers={"Authorization": f"Bearer {token}"})
    assert script.get("/").json() == {"name": holder.name, "roles": ["auditor"]}
    administrator.submit("/accounts/disable", name=holder.name)
    assert not holder.is_signed_in
    assert (holder.sign_in(holder.name).status_code, script.get("/").status_code) == (403, 401)
    administrator.submit("/accounts/enable", name=holder.name)
    assert script.get("/").status_code == 200
    console.sql("UPDATE console.tokens SET expires_at = now()")
    assert script.get("/").status_code == 401


def test_wrong_passwords_are_limited_across_processes_and_lock_nobody_out(console, holder):
    processes = [console, Console(console.site, console.engine)]
    for name in (holder.name, "nobody"):
        tries = [processes[number % 2].stranger().sign_in(name, "wrong").status_code for number in range(11)]
        assert tries == [403] * 10 + [429]
    assert console.stranger().sign_in(holder.name).status_code == 429
    assert holder.sign_in(holder.name).status_code == 303
    assert not console.sql("SELECT FROM audit.access WHERE actor = 'nobody'")
    console.sql("UPDATE console.attempts SET made_at = now() - interval '16 min'")
    assert console.stranger().sign_in(holder.name).status_code == 303


@pytest.mark.parametrize(
    ("then", "to"), [("/chain", "/chain"), ("//other.example", "/"), ("/\\other.example", "/"), ("\0", "/")]
)
def test_signing_in_leads_only_to_a_page_of_the_console(holder, then, to):
    assert holder.sign_in(holder.name, then=then).headers["location"] == to


def test_beyond_loopback_the_cookie_is_for_tls_and_this_host_only(console, holder):
    site = Site(console.site.folder)
    site.settings = replace(site.settings, http=replace(site.settings.http, behind_proxy=True))
    answer = Console(site, console.engine).stranger().sign_in(holder.name)
    cookie = answer.headers.get_list("set-cookie")[0]
    assert re.fullmatch(r"__Host-chartrisk=\S+; HttpOnly; Path=/; Secure; SameSite=Lax", cookie)
    assert "strict-transport-security" in answer.headers
    made = (
        Console(site, console.engine)
        .script("administrator")
        .post("/accounts/link", data={"name": holder.name})
    )
    assert made.json()["link"].startswith("https://testserver/welcome/")


@pytest.mark.parametrize(("behind_proxy", "address"), [(False, "127.0.0.1"), (True, "192.0.2.1")])
def test_only_a_declared_proxy_may_say_where_a_try_came_from(console, behind_proxy, address):
    site, stop = Site(console.site.folder), threading.Event()
    site.settings = replace(
        site.settings, http=replace(site.settings.http, port=0, behind_proxy=behind_proxy)
    )

    def guess(served):
        stop.set()
        httpx.post(
            f"http://{served}/login", headers={"X-Forwarded-For": "192.0.2.1"}, trust_env=False, timeout=30
        )

    serve_http(site, console.engine, stop, guess)
    assert console.sql("SELECT target FROM log.access ORDER BY id DESC LIMIT 1") == [(f"from {address}",)]


def test_the_command_line_makes_accounts_and_tokens(console):
    site = SiteFolder(console.site.folder)
    link = site.run("users", "add", "Test-Nurse", "--role", "Clinician, model owner").stdout.strip()
    assert "Set your password" in words(console.stranger().get(link[link.index("/welcome") :]))
    token = site.run("users", "token", "test-nurse").stdout.strip()
    answer = console.stranger(headers={"Authorization": f"Bearer {token}"}).get("/")
    assert answer.json() == {"name": "test-nurse", "roles": ["clinician", "model_owner"]}
