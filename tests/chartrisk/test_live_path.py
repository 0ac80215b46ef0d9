"""One served site, shared by tests that each bring their own patients."""

import itertools
import json

import pytest

from tests.chartrisk.sites import eventually
from tests.hospital import MRN_SYSTEM, Child

_NUMBERS = itertools.count(7700001)


@pytest.fixture(scope="module")
def served(copy_trained):
    with copy_trained().serving() as served:
        yield served


@pytest.fixture
def child():
    return Child.here_now(str(next(_NUMBERS)))


def chart(served, child):
    """Each RiskAssessment of the child, in its last version."""
    own = [one for one in served.site.results() if one["subject"]["identifier"]["value"] == child.number]
    return list({one["id"]: one for one in own}.values())


def statuses(served, child):
    return [one["status"] for one in chart(served, child)]


def actions(served, child):
    return [row["action"] for row in served.site.predictions(child)]


def test_an_oru_becomes_a_risk_assessment_and_a_row_in_the_log(served, child, validators):
    served.hears(child.admit(), child.labs(10, crp=120, wbc=9), child.note(20, "Dry cough."))
    (resource,) = chart(served, child)
    logged = served.site.predictions(child)[-1]
    assert resource["subject"]["identifier"] | {"assigner": None} == {
        "system": MRN_SYSTEM,
        "value": child.number,
        "assigner": None,
    }
    assert (logged["task"], logged["mode"], logged["band"], logged["is_latest"]) == (
        "fever",
        "live",
        "raised",
        True,
    )
    assert resource["prediction"][0]["probabilityDecimal"] == pytest.approx(
        100 * logged["probability"], abs=0.011
    )
    assert validators([resource]) == []

    inputs = served.site.sql(
        "SELECT * FROM audit.prediction_inputs WHERE prediction_id = %s", logged["prediction_id"]
    )
    assert {(row["kind"], row["item"], row["value"] or row["text"]) for row in inputs} >= {
        ("coded", "crp", 120),
        ("text", "narrative", "Dry cough."),
        ("missing", "temperature", None),
    }
    (delivery,) = served.site.sql(
        "SELECT * FROM audit.deliveries WHERE prediction_id = %s", logged["prediction_id"]
    )
    assert (delivery["outcome"], delivery["scale"], json.loads(delivery["payload"])) == (
        "delivered",
        "percent",
        resource,
    )


def test_a_resend_and_an_unchanged_input_add_no_prediction(served, child):
    result = child.labs(10, crp=20)
    served.hears(child.admit(), result)
    before = served.site.predictions(child)
    served.hears(result, child.adt("A08", 20), child.labs(30, crp=20, observed=10))
    assert served.site.predictions(child) == before
    assert len(served.site.rows("messages", "--patient", child.number)) == 4


def test_a_correction_amends_and_a_retraction_withdraws_while_the_log_keeps_all(served, child):
    served.hears(child.admit(), child.labs(10, crp=120))
    served.hears(child.labs(20, crp=12, status="C", observed=10))
    (amended,) = chart(served, child)
    assert amended["status"] == "amended"
    assert amended["prediction"][0]["probabilityDecimal"] < 50

    served.hears(child.labs(30, crp="", status="W", observed=10))
    (withdrawn,) = chart(served, child)
    assert (withdrawn["id"], withdrawn["status"]) == (amended["id"], "entered-in-error")
    assert "probabilityDecimal" not in json.dumps(withdrawn)
    assert actions(served, child)[-3:] == ["scored", "amended", "withdrawn"]


def test_a_cancelled_admission_withdraws_the_result(served, child):
    served.hears(child.admit(), child.labs(10, crp=120))
    served.hears(child.adt("A11", 20))
    assert statuses(served, child) == ["entered-in-error"]


def test_a_wrong_merge_moves_the_result_and_an_operator_moves_it_back(served, child):
    other = Child.here_now(str(next(_NUMBERS)))
    served.hears(child.admit(), child.labs(10, crp=120))
    served.hears(other.absorb(child, 20))
    assert (statuses(served, child), statuses(served, other)) == (["entered-in-error"], ["final"])
    assert served.site.rows("patients", "merges", other.number)[0]["from"] == [f"HOSP|{child.number}"]

    served.site.run("patients", "unmerge", child.number, "--reason", "two different children")
    served.site.run("messages", "replay", "--patient", child.number)
    served.settle()
    assert (statuses(served, child), statuses(served, other)) == (["final"], ["entered-in-error"])
    assert served.site.rows("patients", "merges", other.number) == []


def test_a_reversed_merge_is_held_until_an_operator_undoes_one_direction(served, child):
    other = Child.here_now(str(next(_NUMBERS)))
    served.hears(child.admit(), child.labs(10, crp=120))
    served.hears(other.absorb(child, 20), child.absorb(other, 30))
    assert "final" not in statuses(served, child) + statuses(served, other)
    (held,) = served.site.rows("patients", "held")
    assert "cycle" in held["problems"][0]

    served.site.run("patients", "unmerge", child.number, "--reason", "the second merge is the right one")
    served.settle()
    assert statuses(served, child) == ["final"]
    assert served.site.rows("patients", "held") == []


def test_too_little_input_is_an_abstention_in_the_log_and_nothing_on_the_chart(served, child):
    served.hears(child.admit())
    (logged,) = served.site.predictions(child)
    assert (logged["action"], logged["probability"]) == ("abstained", None)
    assert chart(served, child) == []


def test_an_adult_gets_no_number_from_a_model_of_children(served):
    adult = Child.here_now(str(next(_NUMBERS)), born="19700101")
    served.hears(adult.admit(), adult.labs(10, crp=120))
    assert "ages that the model was trained on" in served.site.predictions(adult)[-1]["reason"]


def test_old_messages_put_nothing_on_a_chart(served):
    old = Child(str(next(_NUMBERS)))
    served.hears(old.admit(), old.labs(10, crp=120))
    assert (
        served.site.sql("SELECT FROM audit.predictions WHERE patient_identifier ~ %s", f"^(H|{old.number})")
        == []
    )


def test_a_result_dated_a_little_ahead_is_scored_when_its_time_comes(served, child):
    served.hears(child.admit(), child.labs(60 + 3 / 60, crp=120))
    eventually(lambda: statuses(served, child) == ["final"])


def test_a_production_site_acknowledges_test_messages_and_skips_them(served, child):
    served.hears(child.admit(), child.labs(10, crp=120, processing="T"))
    (skipped,) = served.site.rows("messages", "--status", "skipped")
    assert "MSH-11" in skipped["reason"]
    assert actions(served, child) == ["abstained"]


def test_a_malformed_message_is_refused_by_name_is_kept_and_stops_nothing(served, child):
    malformed = child.labs(5, crp=1).replace(b"ORU^R01", b"")
    refusal, *others = served.send(malformed, child.admit(), child.labs(10, crp=120))
    served.settle()
    assert (refusal.accepted, [ack.code for ack in others]) == (False, ["AA", "AA"])
    assert "MSH-9" in refusal.text
    (kept,) = served.site.rows("messages", "--control-id", refusal.control_id)
    assert (kept["status"], "MSH-9" in kept["reason"]) == ("failed", True)
    assert served.site.rows("messages", "show", kept["id"])[0]["raw"].encode().strip() == malformed.strip()
    assert statuses(served, child) == ["final"]


def test_a_nul_in_any_field_is_stored_and_scored(served, child):
    nasty = [message.replace(b"TEST^", b"TE\0ST^") for message in (child.admit(), child.labs(10, crp=120))]
    served.hears(*nasty, child.note(20, "Dry\0 cough \\X00\\ \\u0000."))
    assert served.site.predictions(child)[-1]["action"] == "scored"


def test_fhir_resources_come_in_by_the_hook_and_join_the_hl7_patient(served, child):
    served.hears(child.admit())
    for resource in (
        child.patient(),
        child.observation(10, "crp", 120),
        child.document_reference(20, "Dry cough."),
    ):
        assert served.push(resource).status_code == 200
    served.settle()
    logged = served.site.predictions(child)[-1]
    query = "SELECT kind FROM audit.prediction_inputs WHERE prediction_id = %s AND message_id IS NOT NULL"
    assert {row["kind"] for row in served.site.sql(query, logged["prediction_id"])} == {"coded", "text"}


@pytest.mark.parametrize("headers", [{}, {"Authorization": "Bearer wrong"}])
def test_the_hook_stores_nothing_without_its_secret(served, child, headers):
    assert served.http("POST", "/fhir-hook/fhir", json=child.patient(), headers=headers).status_code == 401
    assert served.site.sql("SELECT FROM audit.messages WHERE control_id = %s", child.fhir_id) == []


def test_send_prints_each_ack_and_fails_on_a_refusal(served, child, tmp_path):
    (tmp_path / "good.hl7").write_bytes((child.admit() + child.labs(10, crp=5)).replace(b"\r", b"\r\n"))
    (tmp_path / "bad.hl7").write_text("not a message")
    to = "--to", f"127.0.0.1:{served.ports['main']}"
    assert served.site.run("send", tmp_path / "good.hl7", *to).stdout.count("MSA|AA|") == 2
    assert "MSH" in served.site.rows("send", tmp_path / "bad.hl7", *to, status=1)[0]["text"]


def test_health_metrics_and_logs_hold_no_patient_data(served, child):
    served.hears(child.admit(), child.labs(10, crp=120), child.note(20, "Dry cough."))
    assert [served.http("GET", path).status_code for path in ("/healthz", "/readyz")] == [200, 200]
    metrics = served.http("GET", "/metrics").text
    assert 'chartrisk_queue_depth{queue="map"} 0' in metrics
    for secret in ("77000", "CHILD", "cough"):
        assert secret not in metrics + (served.site.folder / "serve.log").read_text()


def test_the_chain_verifies_after_all_of_it(served, child):
    served.hears(child.admit(), child.labs(10, crp=120))
    (checked,) = served.site.rows("audit", "verify")
    assert checked["problem"] is None
    assert checked["entries"] >= 4
