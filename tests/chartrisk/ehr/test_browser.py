"""Chromium, with third-party cookies blocked, against an outside OpenID provider."""

import json
from contextlib import ExitStack
from urllib.parse import parse_qs, urlencode, urlsplit

import httpx
import pytest
from playwright.sync_api import expect

from chartrisk.ehr.links import card_link
from connectors.fhir.rest.keys import generate_key
from mappers.wording import percentage
from tests.chartrisk.ehr.hospital import latest, served
from tests.hospital import Child
from tests.peers.servers import openid_provider
from tests.peers.web import Response, Web

SECRET = "test: secret+1"
USERS = {
    "doctor": {"fhirUser": "https://ehr.test/fhir/Practitioner/7", "groups": ["physicians", "canteen"]},
    "technician": {"groups": "integration"},
    "parent": {"fhirUser": "RelatedPerson/3", "groups": ["portal"]},
}


class Ehr:
    def __init__(self, hospital, stack):
        self._folder, self._stack = hospital.ward.site.folder, stack
        self.console, self.url = stack.enter_context(served(hospital, self._start_provider))

    def _start_provider(self, url):
        (self._folder / "secrets/oidc").write_text(SECRET)
        smart = {
            "client_id": "app",
            "redirect_uris": [f"{url}/smart/fhir/callback"],
            "token_endpoint_auth_method": "private_key_jwt",
            "jwks": {"keys": [generate_key(self._folder / "secrets/app.pem", "ES384")]},
        }
        console = {
            "client_id": "console",
            "client_secret": SECRET,
            "redirect_uris": [f"{url}/login/oidc/callback"],
        }
        self.issuer = self._stack.enter_context(openid_provider([smart, console], USERS))
        return f"""
            [ehr.smart.fhir]
            issuer = "{self.issuer}"
            fhir_url = "{self.issuer}/fhir"
            client_id = "app"
            key_file = "secrets/app.pem"
            frame_origins = {json.dumps([self.issuer])}
            [ehr.oidc]
            issuer = "{self.issuer}"
            client_id = "console"
            secret = {{ file = "secrets/oidc" }}
            roles = {{ clinician = ["physicians"], operator = ["integration"] }}
        """

    def launch_url(self, child, patient=None, **context):
        body = {"context": {"patient": child.fhir_id, **context}, "patient": patient or child.patient()}
        launch = httpx.post(f"{self.issuer}/launches", json=body, trust_env=False).text
        return f"{self.url}/smart/launch?{urlencode({'iss': f'{self.issuer}/fhir', 'launch': launch})}"

    def frame(self, page, *urls):
        page.goto(f"{self.issuer}/chart?{urlencode({'frame': urls}, doseq=True)}")
        return page.main_frame.child_frames


def sign_in(frame, user):
    frame.get_by_label("User").fill(user)
    frame.get_by_role("button", name="Continue").click()
    frame.wait_for_url(lambda url: "/interaction/" not in url)


def shown(frame):
    return frame.locator("main").inner_text()


@pytest.fixture(scope="module")
def ehr(hospital, peers):
    with ExitStack() as stack:
        yield Ehr(hospital, stack)


@pytest.fixture(scope="module")
def children(hospital):
    return hospital.child(crp=80), hospital.child(crp=3, on_fhir=False)


@pytest.fixture
def page(browser):
    with browser.new_context() as context:
        yield context.new_page()


def test_a_launch_in_a_frame_shows_that_patient_and_can_read_no_other(ehr, children, page):
    child, other = children
    own, theirs = (latest(ehr.console, one) for one in children)
    [frame] = ehr.frame(page, ehr.launch_url(child, encounter=f"e{child.number}"))
    sign_in(frame, "doctor")
    assert (child.number in shown(frame), percentage(own.probability) in shown(frame)) == (True, True)
    assert frame.evaluate("document.cookie = 'plain=1; SameSite=None; Secure', document.cookie") == ""
    root = frame.url.partition("/ward/")[0]
    frame.get_by_role("link", name="All results of this patient").click()
    frame.get_by_role("link", name="Test task").click()
    frame.wait_for_url(f"{root}/ward/result/{own.assessment}")

    [(key,)] = ehr.console.sql("SELECT id FROM engine.identifiers WHERE value = :n", n=other.number)
    for path in (f"/ward/result/{theirs.assessment}", f"/ward/patient/{key}"):
        for url, status in ((root + path, 404), (f"{ehr.url}/launched/{key}{path}", 403)):
            assert frame.goto(url).status == status
            assert other.number not in shown(frame)
    seen = ehr.console.sql("SELECT action FROM audit.access WHERE actor = 'fhir:Practitioner/7'")
    assert [row.action for row in seen][:4] == [
        "sign in",
        "console result",
        "console patient",
        "console result",
    ]

    [cookie] = [one for one in page.context.cookies() if "chartrisk" in one["name"]]
    copied = ehr.console.stranger(
        headers={"Cookie": f"{cookie['name']}={cookie['value']}; chartrisk={cookie['value']}"}
    )
    paths = [
        "/ward",
        f"/ward/result/{theirs.assessment}",
        f"/launched/{key}/ward/patient/{key}",
        "/fhir/RiskAssessment",
    ]
    assert [copied.get(path).status_code for path in paths] == [403, 404, 403, 401]
    page.goto(f"{ehr.url}/ward")
    assert urlsplit(page.url).path == "/login"


def test_two_patients_stay_open_at_once_beside_a_console_session(ehr, children, page):
    child, other = children
    page.goto(f"{ehr.url}/ward")
    page.get_by_role("link", name="Sign in with your hospital account").click()
    sign_in(page, "doctor")
    assert (page.url, child.number in shown(page)) == (f"{ehr.url}/ward", True)
    assert page.goto(f"{ehr.url}/messages").status == 403

    chart, window = page.context.new_page(), page.context.new_page()
    frames = ehr.frame(chart, *(ehr.launch_url(one) for one in children))
    window.goto(ehr.launch_url(other))
    for frame, one in zip([*frames, window], [child, other, other], strict=True):
        frame.goto(frame.url)
        assert one.number in shown(frame)
        expect(frame.get_by_role("navigation")).to_have_count(0)
    assert page.goto(f"{ehr.url}/ward").status == 200
    assert window.goto(frames[0].url).status == 403

    with Web(lambda _: Response(200, framing, {"Content-Type": "text/html"})) as unlisted:
        framing = f'<iframe src="{frames[0].url}"></iframe>'.encode()
        with chart.expect_console_message(lambda message: "frame-ancestors" in message.text):
            chart.goto(unlisted.url)
        assert child.number not in chart.main_frame.child_frames[0].content()


def test_a_launch_opens_the_result_of_the_card_and_says_why_when_it_shows_none(ehr, hospital, children, page):
    child = hospital.child()
    first = latest(ehr.console, child).assessment
    again = Child(child.number, arrival=child.arrival, born=child.born, sex=child.sex, visit="second")
    hospital.ward.hear(again.admit(), again.labs(30, order="second", crp=5))
    link = card_link(ehr.console.site.settings.ehr, "fhir", str(first))
    assert (link["type"], ehr.launch_url(child).startswith(link["url"])) == ("smart", True)
    [frame] = ehr.frame(page, ehr.launch_url(child, appContext=link["appContext"]))
    sign_in(frame, "doctor")
    assert frame.url.endswith(f"/ward/result/{first}")
    frame.goto(ehr.launch_url(child, appContext=str(latest(ehr.console, children[0]).assessment)))
    assert ("/ward/patient/" in frame.url, child.number in shown(frame)) == (True, True)
    frame.goto(ehr.launch_url(children[1], children[1].patient() | {"birthDate": "2001-01-01"}))
    assert "does not confirm the patient's birth date" in shown(frame)


def test_someone_who_is_no_practitioner_and_has_no_role_gets_no_session(ehr, children, page):
    page.goto(ehr.launch_url(children[0]))
    sign_in(page, "parent")
    assert "did not say that you are a practitioner" in shown(page)
    page.goto(f"{ehr.url}/login/oidc")
    assert "no group that has a role" in shown(page)
    assert (
        ehr.console.sql("SELECT FROM console.sessions WHERE name ILIKE '%parent' OR name LIKE '%Related%'")
        == []
    )


def test_a_callback_works_once_and_only_in_the_browser_that_began_it(ehr):
    def up_to_callback():
        client = stack.enter_context(httpx.Client(trust_env=False))
        begun = client.get(f"{ehr.url}/login/oidc?then=//other.test")
        answer = client.post(
            client.get(begun.headers["location"]).next_request.url, data={"user": "technician"}
        )
        callback = client.send(answer.next_request).headers["location"]
        return callback, {"Cookie": begun.headers["set-cookie"].partition(";")[0]}

    with ExitStack() as stack:
        (callback, cookie), (second, other_cookie) = up_to_callback(), up_to_callback()
    visitor = ehr.console.stranger(base_url=ehr.url, follow_redirects=False)
    code, other_code = (parse_qs(urlsplit(url).query)["code"][0] for url in (callback, second))
    refused = [
        visitor.get(callback),
        visitor.get(callback, headers=other_cookie),
        visitor.get(callback.replace(code, other_code), headers=cookie),
        visitor.get(callback.replace("/login/oidc/", "/smart/fhir/"), headers=cookie),
    ]
    assert ([one.status_code for one in refused], visitor.is_signed_in) == ([403] * 4, False)
    assert visitor.get(callback, headers=cookie).headers["location"] == "/"
    assert [visitor.get(path).status_code for path in ("/messages", "/ward")] == [200, 403]
    assert visitor.get(callback, headers=cookie).status_code == 403


def test_a_launch_from_a_server_that_the_site_did_not_list_is_refused_without_calling_it(ehr):
    with Web(lambda _: Response(404)) as unlisted:
        refused = ehr.console.stranger().get("/smart/launch", params={"iss": unlisted.url, "launch": "1"})
        assert (refused.status_code, unlisted.requests) == (403, [])
    assert refused.headers["content-security-policy"].endswith(f"frame-ancestors {ehr.issuer}")
