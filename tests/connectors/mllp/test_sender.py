from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from uuid import UUID

import hl7
import msgspec
import pytest
from msgspec.structs import replace

from connectors.delivery import DeliveryError
from connectors.mllp.sender import OruDestination, OruSender
from mappers.identifiers import Authorities
from mappers.prediction import Subject
from tests.connectors.mllp.receiver import ack, receiving
from tests.mappers.fhir.predictions import SCORED


@contextmanager
def sending(answer=lambda sent: [ack("AA", sent)], **settings):
    with receiving(answer) as server:
        table = {"kind": "oru", "host": "127.0.0.1", "port": server.port, **settings}
        with closing(OruSender(msgspec.convert(table, OruDestination), Authorities({}))) as sender:
            yield sender, server


@pytest.mark.parametrize(
    ("code", "scale", "value"), [("AA", "percent", "12.34"), ("CA", "fraction", "0.1234")]
)
def test_an_accepted_result_gives_a_receipt_of_what_was_sent(code, scale, value):
    with sending(lambda sent: [ack(code, sent)], scale=scale, receiving_application="EHR") as (
        sender,
        server,
    ):
        receipt = sender.send(SCORED, {})
    assert (receipt.written, receipt.scale, [receipt.payload.encode()]) == (True, scale, server.received)
    parsed = hl7.parse(receipt.payload)
    assert (parsed["MSH.5"], parsed["PID.3"], parsed["OBX.5"]) == ("EHR", "1", value)


def test_a_retry_after_a_lost_ack_sends_the_same_bytes_even_from_a_new_sender():
    with sending(lambda _: [None]) as (sender, first), pytest.raises(DeliveryError) as lost:
        sender.send(SCORED, {})
    with sending() as (sender, second):
        sender.send(SCORED, {})
    assert lost.value.failure == "unknown"
    assert first.received == second.received != []


def test_each_revision_of_each_assessment_has_its_own_control_id_from_any_thread():
    predictions = [replace(SCORED, assessment=UUID(int=n), revision=r) for n in range(10) for r in (1, 2)]
    with sending() as (sender, server), ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda prediction: sender.send(prediction, {}), predictions))
    assert len({raw.split(b"|")[9] for raw in server.received}) == 20


@pytest.mark.parametrize(
    ("code", "failure"),
    [
        ("AR", "transient"),
        ("CE", "transient"),
        ("AE", "permanent"),
        ("CR", "permanent"),
        ("CHILD", "unknown"),
    ],
)
def test_a_refusal_is_classed_and_its_text_is_left_out(code, failure):
    with (
        sending(lambda sent: [ack(code, sent, "no CHILD")]) as (sender, _),
        pytest.raises(DeliveryError) as caught,
    ):
        sender.send(SCORED, {})
    assert caught.value.failure == failure
    assert "CHILD" not in str(caught.value)


def test_a_withdrawal_is_sent_whenever_a_result_may_be_on_the_chart():
    with sending() as (sender, server):
        assert not sender.send(replace(SCORED, action="abstained", risks=()), {}).written
        assert sender.send(replace(SCORED, action="withdrawn", risks=(), revision=2), {}).written
    assert [hl7.parse(raw)["OBX.11"] for raw in server.received] == ["D"]


def test_a_patient_with_no_record_number_is_held():
    with sending() as (sender, server), pytest.raises(DeliveryError) as caught:
        sender.send(replace(SCORED, subject=Subject(identifiers=())), {})
    assert (caught.value.failure, server.received) == ("held", [])
