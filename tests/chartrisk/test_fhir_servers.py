"""The whole engine between FHIR servers: the two outside ones, and ours where faults or limits are needed."""

import json
import socket
import socketserver
import threading

import hl7
import pytest

from connectors.mllp.framing import Deframer, frame
from tests.chartrisk.sites import eventually, json_lines
from tests.hospital import Child
from tests.peers import servers
from tests.peers.ehr import Ehr
from tests.peers.web import Response


def destination(ehr, name="ehr", **settings):
    lines = "".join(f"\n{key} = {value}" for key, value in settings.items())
    return f'[destinations.{name}]\nkind = "fhir"\nbase_url = "{ehr.base_url}"{lines}'


def read_from(site, ehr, **settings):
    lines = "".join(f"{key} = {value}\n" for key, value in settings.items())
    site.edit("[sources.fhir]\n", f'[sources.fhir]\nbase_url = "{ehr.base_url}"\n{lines}')


def assessments(ehr, child):
    return [
        one
        for one in ehr.search("RiskAssessment")
        if one["subject"]["reference"] == f"Patient/{child.fhir_id}"
    ]


def follow_a_result_through(ehr, validators):
    child = Child.here_now("8800001")
    crp = child.observation(10, "crp", 120)
    for resource in (child.patient(), child.encounter(), crp, child.document_reference(20, "Dry cough.")):
        ehr.add(resource)

    def the_one(condition):
        found = assessments(ehr, child)
        assert len(found) <= 1
        return found and condition(found[0]) and found[0]

    first = eventually(lambda: the_one(lambda one: len(one.get("basis", ())) == 2))
    assert {basis["reference"] for basis in first["basis"]} == {
        f"Observation/{crp['id']}",
        "DocumentReference/d8800001-20",
    }
    assert (first["status"], first["encounter"]["reference"]) == ("final", "Encounter/e8800001")

    ehr.add(child.observation(10, "crp", 12, status="corrected"))
    amended = eventually(lambda: the_one(lambda one: one["status"] == "amended"))
    assert amended["prediction"][0]["probabilityDecimal"] < 50 < first["prediction"][0]["probabilityDecimal"]

    ehr.add(child.observation(10, "crp", 12, status="entered-in-error"))
    withdrawn = eventually(lambda: the_one(lambda one: one["status"] == "entered-in-error"))
    assert withdrawn["id"] == first["id"]
    assert "probabilityDecimal" not in json.dumps(withdrawn)
    assert validators([first, amended, withdrawn, *ehr.search("Device"), *ehr.search("Provenance")]) == []


@pytest.mark.parametrize("server", [servers.sekmet, servers.medplum])
def test_polling_leads_to_one_result_that_is_amended_and_withdrawn(trained, server, validators):
    with server() as ehr:
        read_from(trained, ehr, poll='"last_updated"', interval_seconds=0.5)
        trained.configure(destination(ehr, source='"fhir"'))
        with trained.serving():
            follow_a_result_through(ehr, validators)


def test_a_subscription_with_smart_leads_to_one_result_that_is_amended_and_withdrawn(trained, validators):
    (keys,) = json_lines(trained.run("fhir", "key", trained.folder / "secrets/smart.pem").stdout)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        trained.env["CHARTRISK_HTTP_PORT"] = port = str(probe.getsockname()[1])
    auth = '{ kind = "smart", client_id = "chartrisk", key_file = "secrets/smart.pem" }'
    with servers.sekmet(smart_clients={"chartrisk": keys}) as ehr:
        read_from(
            trained,
            ehr,
            subscribe='"rest-hook"',
            public_url=f'"http://127.0.0.1:{port}"',
            auth=auth,
            interval_seconds=3600,
        )
        trained.configure(destination(ehr, source='"fhir"', auth=auth))
        with trained.serving() as served:
            # After the first catch-up nothing is polled for hours, so all that follows came by the hook.
            eventually(
                lambda: trained.sql("SELECT FROM engine.cursors WHERE name = 'schedule'", role="engine")
            )
            assert served.http("GET", "/.well-known/jwks.json").json() == keys
            follow_a_result_through(ehr, validators)
            assert all(finding["ok"] for finding in trained.rows("doctor"))


def test_a_pushed_result_brings_its_patient_and_encounter_and_an_empty_push_starts_a_catch_up(trained):
    child = Child.here_now("8800002")
    with Ehr() as ehr:
        for resource in (child.patient(), child.encounter()):
            ehr.add(resource)
        read_from(trained, ehr)
        trained.configure(destination(ehr))
        with trained.serving() as served:
            served.push(child.observation(10, "crp", 120))
            eventually(lambda: assessments(ehr, child))
            ehr.add(child.observation(20, "crp", 10))
            secret = (trained.folder / "secrets/hook").read_text().strip()
            served.http("POST", "/fhir-hook/fhir", headers={"Authorization": f"Bearer {secret}"})
            eventually(lambda: assessments(ehr, child)[0]["prediction"][0]["probabilityDecimal"] < 50)


class Flowsheet(socketserver.ThreadingTCPServer):
    """Takes ORUs over MLLP, and reads and answers them with python-hl7."""

    daemon_threads = True

    def __init__(self):
        self.received = []
        super().__init__(("127.0.0.1", 0), None)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def finish_request(self, request, _address):
        frames = Deframer(1 << 20)
        while data := request.recv(65536):
            for one in frames.feed(data):
                self.received.append(hl7.parse(one.data.decode()))
                request.sendall(frame(str(self.received[-1].create_ack()).encode()))

    def statuses(self):
        return [str(message.segment("OBX")[11]) for message in self.received]

    def __exit__(self, *details):
        self.shutdown()
        super().__exit__(*details)


@pytest.mark.filterwarnings("ignore:datetime.datetime.utcnow")
def test_a_server_limited_like_epic_is_polled_by_census_and_written_to_on_a_change_of_band(trained):
    child = Child.here_now("8800003")
    with Ehr(epic=True) as ehr, Flowsheet() as flowsheet:
        for resource in (child.patient(), child.encounter(), child.observation(10, "crp", 120)):
            ehr.add(resource)
        read_from(trained, ehr, poll='"census"', interval_seconds=0.5)
        trained.configure(destination(ehr, resource='"Observation"'))
        trained.configure(
            f'[destinations.hl7]\nkind = "oru"\nhost = "127.0.0.1"\nport = {flowsheet.server_address[1]}'
        )

        def ours():
            return [one for one in ehr.search("Observation") if "chartrisk" in json.dumps(one)]

        def scored(times):
            eventually(lambda: sum(row["action"] == "scored" for row in trained.predictions(child)) == times)
            served.settle()

        with trained.serving() as served:
            served.hears(child.admit())
            scored(1)
            ehr.add(child.observation(20, "crp", 130))
            scored(2)
            assert (len(ours()), flowsheet.statuses()) == (1, ["F"])

            ehr.add(child.observation(30, "crp", 8))
            scored(3)
            assert (len(ours()), flowsheet.statuses()) == (2, ["F", "F"])

            served.hears(child.adt("A11", 40))
            assert ({one["status"] for one in ours()}, flowsheet.statuses()[-1]) == (
                {"entered-in-error"},
                "D",
            )


def test_a_discharge_that_is_taken_back_is_seen_on_a_server_that_numbers_no_versions(trained):
    child = Child.here_now("8800004")
    discharged = child.encounter(
        status="finished", period={"start": child.at(0).isoformat(), "end": child.at(5).isoformat()}
    )
    with Ehr(epic=True) as ehr:
        ehr.add(child.patient())
        read_from(trained, ehr, poll='"census"', interval_seconds=0.2)
        with trained.serving() as served:
            served.hears(child.admit())
            for count, version in enumerate((child.encounter(), discharged, child.encounter()), 1):
                ehr.add(version)
                eventually(
                    lambda n=count: (
                        len(trained.sql("SELECT FROM audit.messages WHERE type = 'Encounter'")) == n
                    )
                )
            ehr.add(child.observation(10, "crp", 120))
            eventually(trained.results)
    assert len(trained.sql("SELECT FROM audit.messages WHERE type = 'Encounter'")) == 3


def test_bulk_export_loads_history(site):
    child = Child("8800005")
    with Ehr() as ehr:
        lines = "\n".join(json.dumps(one) for one in (child.patient(), child.encounter())).encode()
        manifest = {
            "transactionTime": child.at(60).isoformat(),
            "output": [{"type": "Patient", "url": f"{ehr.base_url}/file"}],
        }
        started = Response(202, headers={"Content-Location": f"{ehr.base_url}/status"})
        ehr.routes |= {
            "/fhir/$export": lambda _: started,
            "/fhir/Patient/$export": lambda _: started,
            "/fhir/status": lambda _: Response(200, manifest),
            "/fhir/file": lambda _: Response(200, lines),
        }
        read_from(site, ehr)
        assert "2 resources" in site.run("fhir", "export").stdout
    assert [tuple(row.values()) for row in site.sql("SELECT status, imported FROM audit.messages")] == [
        ("mapped", True)
    ] * 2


def test_bulk_export_brings_the_notes_that_are_only_urls(site):
    child = Child("8800006")
    linked = [{"attachment": {"contentType": "text/plain", "url": "Binary/b1"}}]
    with servers.sekmet() as ehr:
        ehr.add(child.patient())
        ehr.add(child.encounter())
        ehr.add({"resourceType": "Binary", "id": "b1", "contentType": "text/plain", "data": "V2hlZXplLg=="})
        ehr.add(child.document_reference(20, "", content=linked))
        read_from(site, ehr)
        assert "3 resources" in site.run("fhir", "export").stdout
    notes = site.sql(
        "SELECT imported FROM audit.messages WHERE type = 'DocumentReference' AND status = 'mapped'"
    )
    assert notes == [{"imported": True}]


def test_a_gap_in_a_topics_events_brings_what_was_missed(trained):
    child = Child.here_now("8800007")

    def event(number, resource):
        status = {
            "resourceType": "SubscriptionStatus",
            "type": "event-notification",
            "subscription": {"reference": "Subscription/s"},
            "notificationEvent": [
                {"eventNumber": str(number), "focus": {"reference": f"Observation/{resource['id']}"}}
            ],
        }
        bundle = {"resourceType": "Bundle", "type": "history", "entry": [{"resource": status}]}
        served.http("POST", "/fhir-hook/fhir", json=bundle, headers={"Authorization": f"Bearer {secret}"})

    secret = (trained.folder / "secrets/hook").read_text().strip()
    with Ehr() as ehr:
        ehr.add(child.patient())
        ehr.add(child.encounter())
        read_from(trained, ehr)
        with trained.serving() as served:
            event(1, ehr.add(child.observation(10, "crp", 120)))
            eventually(trained.results)
            ehr.add(child.observation(10, "crp", 12, status="corrected"))
            event(3, ehr.add(child.observation(20, "wbc", 9)))
            eventually(lambda: trained.results()[-1]["prediction"][0]["probabilityDecimal"] < 50)


def test_no_fault_of_a_server_loses_or_doubles_a_result_or_holds_up_another_destination(trained):
    children = {
        fault: Child.here_now(f"880001{n}") for n, fault in enumerate(["down", "slow", "busy", "drop"])
    }
    with Ehr() as ehr:
        for child in children.values():
            ehr.add(child.patient())
        trained.configure(destination(ehr, timeout_seconds=1))
        trained.configure('[destinations.files]\nkind = "file"')
        with trained.serving() as served:
            for fault, child in children.items():
                if fault == "down":
                    ehr.stop()
                else:
                    ehr.fail(
                        {"slow": 1.5, "busy": Response(429, headers={"Retry-After": "1"}), "drop": "drop"}[
                            fault
                        ],
                        "PUT",
                        "RiskAssessment",
                    )
                served.hears(child.admit(), child.labs(10, crp=120))
                if fault == "down":
                    served.hears(child.labs(20, crp=10))
                    assert len(trained.results()) == 2
                    ehr.start()
                eventually(lambda: not trained.sql("SELECT FROM engine.outbox", role="engine"))
        assert [len(assessments(ehr, child)) for child in children.values()] == [1, 1, 1, 1]
        assert assessments(ehr, children["down"])[0]["prediction"][0]["probabilityDecimal"] < 50
    outcomes = {
        row["outcome"]
        for row in trained.sql("SELECT outcome FROM audit.deliveries WHERE destination = 'ehr'")
    }
    assert outcomes >= {"transient", "superseded", "delivered"}


def test_dead_and_held_letters_block_nothing_and_can_be_listed_and_retried(trained):
    refused, unknown, fine = (Child.here_now(f"880002{n}") for n in range(3))
    with Ehr() as ehr:
        for child in (refused, fine):
            ehr.add(child.patient())
        ehr.add(unknown.patient() | {"birthDate": "1999-09-09"})
        trained.configure(destination(ehr))
        with trained.serving() as served:
            ehr.fail(Response(422), "PUT", "RiskAssessment", times=2)
            ehr.fail(Response(422), "POST", "RiskAssessment", times=2)
            for child in (refused, unknown, fine):
                served.hears(child.admit(), child.labs(10, crp=120))
            assert [len(assessments(ehr, child)) for child in (refused, unknown, fine)] == [0, 0, 1]
            waiting = {row["patient_identifier"]: row for row in trained.rows("deliveries", "list")}
            assert {number: row["state"] for number, row in waiting.items()} == {
                refused.number: "dead",
                unknown.number: "held",
            }
            assert "birth date" in waiting[unknown.number]["reason"]

            ehr.add(unknown.patient())
            trained.run("deliveries", "retry", "--all")
            eventually(lambda: assessments(ehr, refused) and assessments(ehr, unknown))


def test_doctor_says_what_to_change_and_writes_nothing(site):
    with Ehr(epic=True) as ehr:
        read_from(site, ehr, poll='"last_updated"')
        site.configure(destination(ehr))
        site.edit("[http]\n", '[http]\ntls = { certificate = "absent.pem" }\n')
        failed = {row["part"]: row["change"] for row in site.rows("doctor", status=1) if not row["ok"]}
        assert {request.method for request in ehr.requests} == {"GET"}
    assert "http" in failed
    assert "census" in failed["source fhir"]
    assert "Observation" in failed["destination ehr"]
