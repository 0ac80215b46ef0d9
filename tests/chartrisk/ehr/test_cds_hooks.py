import base64
import json
import time
from datetime import UTC, datetime, timedelta
from uuid import uuid4

import pytest
from joserfc import jwt
from joserfc.jwk import ECKey, OctKey
from structlog.testing import capture_logs

from chartrisk.cli.monitor import print_report
from chartrisk.ehr import records
from chartrisk.monitoring.report import report
from mappers.cards import OVERRIDE_SYSTEM
from mappers.errors import SettingsError
from mappers.wording import percentage
from tests.chartrisk.ehr.hospital import FHIR_URL, PUBLIC_URL, latest
from tests.chartrisk.sites import SiteFolder
from tests.hospital import MRN_SYSTEM, Child
from tests.peers.web import Response, Web

SERVICE = "/cds-services/chartrisk"
ISSUER = "https://ehr.test"
KEY, OTHER_KEY = (ECKey.generate_key("P-384", {"kid": "one"}) for _ in range(2))


def token(path=SERVICE, key=KEY, header=None, **changes):
    now = int(time.time())
    claims = {"iss": ISSUER, "aud": PUBLIC_URL + path, "iat": now, "exp": now + 300, "jti": str(uuid4())}
    claims = {
        name: value for name, value in (claims | {"tenant": "a"} | changes).items() if value is not None
    }
    header = {"alg": "ES384", "kid": "one"} | (header or {})
    return jwt.encode(header, claims, key, algorithms=[header["alg"]])


def unsigned():
    header = base64.urlsafe_b64encode(b'{"alg":"none","kid":"one"}').decode().rstrip("=")
    return f"{header}.{token().split('.')[1]}."


class Ehr:
    def __init__(self, hospital, web):
        self.web = web
        self.tables = f"""
            [ehr.cds_hooks.fhir]
            issuer = "{ISSUER}"
            tenant = "a"
            jwks_url = "{web.url}/keys"
            fhir_url = "{web.url}/fhir"
            [sources.other]
            [ehr.cds_hooks.other]
            issuer = "{ISSUER}"
            tenant = "b"
            jwks_file = "keys.json"
        """
        (hospital.ward.site.folder / "keys.json").write_text(
            json.dumps({"keys": [KEY.as_dict(private=False)]})
        )
        self.console = hospital.console(self.tables)
        self.client = self.console.stranger()

    def post(self, path, body, bearer=None, client=None):
        headers = {"Authorization": f"Bearer {bearer or token(path)}"}
        return (client or self.client).post(path, json=body, headers=headers)

    def view(self, child, bearer=None, client=None, encounter=None, **more):
        context = {"userId": "Practitioner/7", "patientId": child.fhir_id, "encounterId": encounter}
        body = {"hook": "patient-view", "hookInstance": str(uuid4()), "context": context, **more}
        return self.post(SERVICE, body, bearer, client)

    def cards(self, child, patient=None, **more):
        answer = self.view(child, **more, **({"prefetch": {"patient": patient}} if patient else {}))
        return answer.raise_for_status().json()["cards"]

    def answer(self, card, outcome, minute=0, bearer=None, **override):
        stamp = (datetime.now(UTC) + timedelta(minutes=minute)).isoformat()
        one = {
            "card": card["uuid"],
            "outcome": outcome,
            "outcomeTimestamp": stamp,
            "overrideReason": override,
        }
        self.post(f"{SERVICE}/feedback", {"feedback": [one]}, bearer).raise_for_status()

    def stored(self, card):
        query = "SELECT outcome, reason, comment FROM audit.cards WHERE card_id = :card"
        return [tuple(row) for row in self.console.sql(query, card=card["uuid"])]


@pytest.fixture(scope="module")
def ehr(hospital):
    def answer(request):
        return Response(200, web.documents[request.path]) if request.path in web.documents else Response(404)

    with Web(answer) as web:
        web.documents = {"/keys": {"keys": [KEY.as_dict(private=False)]}}
        yield Ehr(hospital, web)


@pytest.fixture(scope="module")
def child(hospital):
    return hospital.child()


def test_discovery_offers_patient_view_and_asks_for_the_patient(ehr):
    [service] = ehr.client.get("/cds-services").json()["services"]
    assert (service["hook"], f"/cds-services/{service['id']}") == ("patient-view", SERVICE)
    assert service["prefetch"] == {"patient": "Patient/{{context.patientId}}"}


def test_a_card_gives_the_risk_its_age_its_inputs_and_a_link_and_is_logged(ehr, hospital, child):
    [card], logged = ehr.cards(child), latest(ehr.console, child)
    assert card["summary"].startswith(
        f"Test outcome: estimated {percentage(logged.probability)} (raised), data 3"
    )
    assert (card["indicator"], "C-reactive protein" in card["detail"]) == ("warning", True)
    assert card["detail"].endswith(f"For visit {child.visit}.")
    assert ehr.console.visitor("clinician").get(card["links"][0]["url"]).status_code == 200
    seen = ehr.console.sql("SELECT target FROM audit.access WHERE actor = 'fhir:Practitioner/7'")
    assert any(row.target.startswith(f"prediction {logged.prediction_id}, patient ") for row in seen)
    assert [card["indicator"] for card in ehr.cards(hospital.child(crp=1))] == ["info"]


def test_the_highest_band_is_a_warning_also_if_the_task_states_it_as_a_rate(ehr, hospital, child):
    path = hospital.ward.site.etc / "tasks/fever.toml"
    task = path.read_text()
    path.write_text(task.replace("from_probability = 0.5", "sensitivity = 0.9"))
    client = hospital.console(ehr.tables).stranger()
    path.write_text(task)
    assert [card["indicator"] for card in ehr.cards(child, client=client)] == ["warning"]


BAD_TOKENS = {
    "expired": (lambda: token(exp=int(time.time()) - 60), "expired"),
    "unsigned": (unsigned, "signature|JWT"),
    "symmetric": (lambda: token(key=OctKey.import_key(b"k" * 32), header={"alg": "HS256"}), "signature"),
    "another key": (lambda: token(key=OTHER_KEY), "signature"),
    "unknown key": (lambda: token(header={"kid": "two"}), "key of its issuer"),
    "another audience": (lambda: token(aud="https://other.test" + SERVICE), "aud"),
    "another endpoint": (lambda: token(f"{SERVICE}/feedback"), "aud"),
    "another issuer": (lambda: token(iss="https://other.test"), "issuer"),
    "another tenant": (lambda: token(tenant="c"), "tenant"),
    "no id": (lambda: token(jti=None), "jti"),
    "no expiry": (lambda: token(exp=None), "exp"),
    "endless": (lambda: token(exp=10**400), "an hour"),
    "from the future": (lambda: token(iat=int(time.time()) + 200), "iat"),
    "no JWT": (lambda: "a.b.c", "JWT"),
}


@pytest.mark.parametrize("kind", BAD_TOKENS)
def test_a_bad_token_is_refused(ehr, child, kind):
    make, reasons = BAD_TOKENS[kind]
    refused = ehr.view(child, make())
    assert (refused.status_code, refused.headers["www-authenticate"]) == (401, "Bearer")
    assert any(reason in refused.json()["error"] for reason in reasons.split("|"))


def test_a_call_or_feedback_with_no_token_is_refused(ehr):
    assert [ehr.client.post(path, json={}).status_code for path in (SERVICE, f"{SERVICE}/feedback")] == [
        401,
        401,
    ]


def test_a_token_works_once_whichever_process_sees_it(ehr, hospital, child):
    bearer, elsewhere = token(aud=["https://other.test", PUBLIC_URL + SERVICE]), hospital.console(ehr.tables)
    assert ehr.view(child, bearer).status_code == 200
    for client in (ehr.client, elsewhere.stranger()):
        assert "used before" in ehr.view(child, bearer, client).json()["error"]


def test_spent_tokens_are_forgotten_long_after_they_expire(ehr, child):
    ehr.console.sql("INSERT INTO engine.spent_tokens VALUES ('old', now() - interval '2 h'), ('new', now())")
    ehr.cards(child)
    assert ehr.console.sql("SELECT digest FROM engine.spent_tokens WHERE length(digest) = 3") == [(b"new",)]


def test_nothing_is_fetched_from_or_sent_to_an_address_that_only_the_caller_gave(ehr, hospital):
    child = hospital.child(on_fhir=False)
    with Web(lambda _: Response(200, {"keys": [OTHER_KEY.as_dict(private=False)]})) as unlisted:
        assert ehr.view(child, token(key=OTHER_KEY, header={"jku": unlisted.url})).status_code == 401
        refused = ehr.view(child, fhirServer=unlisted.url, fhirAuthorization={"access_token": "test"})
        assert (refused.status_code, unlisted.requests) == (400, [])


def test_a_patient_known_only_from_hl7_is_found_by_prefetch_or_by_a_read(ehr, hospital):
    child = hospital.child(on_fhir=False)
    access = {"fhirServer": f"{ehr.web.url}/fhir/", "fhirAuthorization": {"access_token": "test"}}
    assert [ehr.view(child, **given).status_code for given in ({}, access)] == [412, 412]
    assert len(ehr.cards(child, child.patient())) == 1
    assert ehr.cards(child, prefetch={"patient": None}) == []
    ehr.web.documents[f"/fhir/Patient/{child.fhir_id}"] = child.patient()
    assert len(ehr.cards(child, {"resourceType": "OperationOutcome"}, **access)) == 1
    assert ehr.web.requests[-1].headers["Authorization"] == "Bearer test"


@pytest.mark.parametrize(
    ("user", "cards"),
    [("Patient/3", 0), (f"{FHIR_URL}/RelatedPerson/3", 0), ("PractitionerRole/3", 1), ("TESTDOC", 1)],
)
def test_a_patient_or_a_relative_gets_no_card(ehr, child, user, cards):
    assert len(ehr.cards(child, context={"userId": user, "patientId": child.fhir_id})) == cards
    assert len(ehr.console.sql("SELECT 1 FROM audit.access WHERE actor = :a", a=f"fhir:{user}")) == cards


def test_an_id_of_one_server_means_nothing_on_another(ehr, child):
    assert ehr.view(child, token(tenant="b")).status_code == 412
    stranger = Child("unknown").patient() | {"id": child.fhir_id}
    assert ehr.cards(child, stranger, bearer=token(tenant="b")) == []


@pytest.mark.parametrize("on_fhir", [True, False])
def test_any_doubt_about_the_patient_gives_no_card(ehr, hospital, child, on_fhir):
    shared = {"system": "urn:oid:1.2.3", "value": f"twins-{on_fhir}"}
    own = hospital.child(on_fhir=on_fhir, also=shared["value"])
    patient = own.patient()
    doubts = [
        {"birthDate": "2001-01-01"},
        {"id": "another"},
        {"active": False},
        {"link": [{"type": "replaced-by", "other": {"reference": "Patient/survivor"}}]},
        {"identifier": [{"system": MRN_SYSTEM, "value": "the twin"}, shared]},
        {"identifier": [*patient["identifier"], *child.patient()["identifier"]]},
        *([] if on_fhir else [{"birthDate": None}, {"identifier": [{"value": own.number}]}]),
    ]
    with capture_logs() as logs:
        assert [doubt for doubt in doubts if ehr.cards(own, patient | doubt)] == []
        assert ehr.cards(own, patient, encounter=f"e{child.number}") == []
    assert (len(logs), own.number in str(logs)) == (len(doubts) + 1, False)
    assert len(ehr.cards(own, patient, encounter=f"e{own.number}")) == 1


def test_a_merge_or_a_hold_ends_the_card_before_the_scorer_has_caught_up(ehr, hospital):
    survivor, retired, held = hospital.child(), hospital.child(), hospital.child(also="R1")
    assert [len(ehr.cards(one)) for one in (survivor, retired, held)] == [1, 1, 1]
    hospital.map_only(survivor.absorb(retired, 50), Child.here_now("rival", also="R1^^^REGION").admit())
    assert [len(ehr.cards(one)) for one in (survivor, retired, held)] == [1, 0, 0]
    hospital.ward.hear()
    assert (ehr.cards(retired), ehr.cards(retired, retired.patient()), ehr.cards(held)) == ([], [], [])


def test_a_cards_page_loses_its_number_as_soon_as_the_card_ends(ehr, hospital):
    survivor, retired, cancelled = hospital.child(), hospital.child(), hospital.child(on_fhir=False)
    held, script = hospital.child(also="R2"), ehr.console.script("clinician")
    children = (survivor, retired, cancelled, held)
    pages = [ehr.cards(one, one.patient())[0]["links"][0]["url"] for one in children]
    rival = Child.here_now("second rival", also="R2^^^REGION")
    hospital.map_only(survivor.absorb(retired, 50), cancelled.adt("A11", 45), rival.admit())
    answers = [script.get(page) for page in pages]
    listed = {one["assessment"]: one["state"] for one in script.get("/ward").json()["results"]}
    hospital.ward.hear()
    assert ["probability" in one.text for one in answers] == [True, False, False, False]
    assert [listed[page.rpartition("/")[2]] for page in pages] == ["current", *["withdrawn"] * 3]


def test_only_a_current_result_of_a_live_model_makes_a_card(ehr, hospital, child, monkeypatch):
    retracted, cancelled = hospital.child(), hospital.child(on_fhir=False)
    hospital.ward.hear(retracted.labs(40, observed=30, status="W", crp=80), cancelled.adt("A11", 45))
    assert (ehr.cards(retracted), ehr.cards(cancelled, cancelled.patient())) == ([], [])
    for mode in ("recalled", "retired"):
        with hospital.model_as(mode):
            assert ehr.cards(child) == []
    with hospital.model_as("shadow"):
        shadowed = hospital.child()
    assert (latest(ehr.console, shadowed).mode, ehr.cards(shadowed)) == ("shadow", [])
    ehr.console.sql("INSERT INTO engine.pauses VALUES ('fever')")
    while_paused = ehr.cards(child)
    ehr.console.sql("DELETE FROM engine.pauses")
    assert (while_paused, len(ehr.cards(child))) == ([], 1)
    monkeypatch.setattr(records, "clock", lambda _: latest(ehr.console, child).expires_at)
    assert ehr.cards(child) == []


@pytest.mark.parametrize(
    ("body", "status"),
    [(b"{", 400), (b'{"hook": "\xff"}', 400), (b'{"hook": "TEST CHILD"}', 400), (b" " * (2 << 20), 413)],
    ids=["cut off", "not UTF-8", "another hook", "too long"],
)
def test_a_bad_body_gets_a_clear_refusal_that_quotes_none_of_it(ehr, body, status):
    refused = ehr.client.post(SERVICE, content=body, headers={"Authorization": f"Bearer {token()}"})
    assert (refused.status_code, "CHILD" in refused.text) == (status, False)


def test_the_latest_feedback_of_the_ehr_that_got_the_card_stands(ehr, child):
    [card] = ehr.cards(child)
    ehr.answer(card, "overridden", reason={"system": "local", "code": "TEST CHILD"}, userComment="a\0\nb")
    ehr.answer(card, "accepted", minute=-5)
    ehr.answer(card, "accepted", minute=5, bearer=token(f"{SERVICE}/feedback", tenant="b"))
    assert ehr.stored(card) == [("overridden", "other", "a\ufffd b")]
    ehr.answer(card, "accepted", minute=5)
    assert ehr.stored(card) == [("accepted", None, None)]


def test_monitoring_counts_the_feedback_and_hides_small_groups(ehr, hospital, capsys):
    def counted():
        made = hospital.ward.ask(report, hospital.ward.site, hospital.version, "live", datetime.now(UTC))
        print_report(made)
        return made.cards

    hospital.ward.alter("DELETE FROM engine.cards")
    children = [hospital.ward.child() for _ in range(10)]
    hospital.ward.hear(*(message for one in children for message in (one.admit(), one.labs(30, crp=9))))
    for one in children:
        if one is children[-1]:
            assert (counted().accepted, counted().reasons) == (None, {"disagree": None})
        ehr.answer(ehr.cards(one, one.patient())[0], "accepted")
        reason = {"system": OVERRIDE_SYSTEM, "code": "disagree"}
        ehr.answer(ehr.cards(one, one.patient())[0], "overridden", reason=reason)
    found = counted()
    assert (found.given, found.accepted, found.overridden, found.reasons) == (20, 10, 10, {"disagree": 10})
    assert "disagree" in capsys.readouterr().out


def test_a_purge_takes_a_patients_comments_with_it(ehr, hospital):
    child = hospital.child()
    [card] = ehr.cards(child)
    ehr.answer(card, "overridden", userComment="TEST CHILD is well")
    assert ehr.stored(card) == [("overridden", "none-given", "TEST CHILD is well")]
    SiteFolder(hospital.ward.site.folder).run(
        "audit", "purge", child.number, "--reason", "asked for", "--yes", "--force"
    )
    assert ehr.stored(card) == []


@pytest.mark.parametrize(
    ("tables", "fault"),
    [
        (
            '[ehr.cds_hooks.fhir]\nissuer = "a"\njwks_url = "http://ehr.test/keys"',
            "jwks_url must be an https",
        ),
        ('[ehr.cds_hooks.fhir]\nissuer = "a"', "either jwks_url or jwks_file"),
        ('[ehr.cds_hooks.fihr]\nissuer = "a"\njwks_file = "k"', "Did you mean fhir"),
        (
            'cds_hooks = { fhir = { issuer = "a", jwks_file = "k" }, b = { issuer = "a", jwks_file = "k" } }',
            "a tenant of their own",
        ),
        (f'smart.fhir = {{ issuer = "{FHIR_URL}", client_id = "a", frame_origins = ["*"] }}', "no path or"),
        (f'oidc = {{ issuer = "{ISSUER}", client_id = "a", roles = {{ doctor = ["a"] }} }}', "doctor"),
    ],
)
def test_unsafe_or_mistyped_settings_are_named(hospital, tables, fault):
    with pytest.raises(SettingsError, match=fault):
        hospital.console(tables)
