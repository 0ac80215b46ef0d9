import json
import socket
import ssl
from pathlib import Path

import hl7
import pytest
import trustme
from hl7.client import MLLPClient
from structlog.testing import capture_logs

from connectors.delivery import DeliveryError
from connectors.mllp.client import Client
from connectors.mllp.connection import MAX_UNANSWERED
from connectors.mllp.tls import ClientTls, ServerTls
from tests.connectors.mllp.rig import eventually, framed, listening, message

MESSAGES = [message("1", "发热 38.9 °C"), message("2").replace(b"PID|", b"ZZZ|"), message("3")]


def test_python_hl7_s_client_is_answered():
    with listening() as rig, MLLPClient("127.0.0.1", rig.port) as client:
        acks = [hl7.parse(client.send_message(raw).strip(b"\x0b\x1c\r")) for raw in MESSAGES]
    assert [f"{ack['MSA.1']} {ack['MSA.2']}" for ack in acks] == ["AA 1", "AE 2", "AA 3"]
    assert [inbound.raw for inbound in rig.store.stored] == MESSAGES


def test_medplum_s_client_is_answered(node):
    script = Path(__file__).with_name("medplum_client.cjs").read_text()
    with listening() as rig:
        printed = node(script, rig.port, stdin=json.dumps([raw.decode() for raw in MESSAGES]))
    assert printed.splitlines() == ["AA 1", "AE 2", "AA 3"]
    assert "发热".encode() in rig.store.stored[0].raw


@pytest.fixture(scope="module")
def pem(tmp_path_factory):
    folder, ca = tmp_path_factory.mktemp("tls"), trustme.CA()
    blobs = {
        "ca": ca.cert_pem,
        "server": ca.issue_cert("127.0.0.1").private_key_and_cert_chain_pem,
        "client": ca.issue_cert("lab.test").private_key_and_cert_chain_pem,
        "stranger": trustme.CA().issue_cert("lab.test").private_key_and_cert_chain_pem,
    }
    for name, blob in blobs.items():
        blob.write_to_path(folder / name)
    return {name: str(folder / name) for name in blobs}


@pytest.fixture
def mutual(pem):
    with listening(tls=ServerTls(certificate=pem["server"], client_ca=pem["ca"])) as rig:
        yield rig


def test_a_tls_client_with_a_certificate_is_answered(mutual, pem):
    context = ssl.create_default_context(cafile=pem["ca"])
    context.load_cert_chain(pem["client"])
    plain = socket.create_connection(("127.0.0.1", mutual.port), 30)
    with context.wrap_socket(plain, server_hostname="127.0.0.1") as secure:
        for size in (1, 100_000, 3_000_000):
            secure.sendall(framed(message(size, "x" * size)))
            assert f"MSA|AA|{size}\r".encode() in secure.recv(4096)


def test_our_client_speaks_mutual_tls_and_loses_no_unanswered_message(mutual, pem):
    with Client("127.0.0.1", mutual.port, tls=ClientTls(ca=pem["ca"], certificate=pem["client"])) as client:
        assert b"MSA|AA|1" in client.send(message("1"))
        assert b"MSA|AA|2" in client.send(message("2"))
        for number in range(200):
            client.send(message(f"n{number}", "x" * 10_000, acks="NE|NE"))
    eventually(lambda: len(mutual.store.stored) == 202)


def test_a_tls_sender_that_closes_while_it_is_held_back_loses_nothing(mutual, pem):
    mutual.store.held = True
    with Client("127.0.0.1", mutual.port, tls=ClientTls(ca=pem["ca"], certificate=pem["client"])) as client:
        for number in range(MAX_UNANSWERED + 700):
            client.send(message(number, acks="NE|NE"))
    mutual.store.held = False
    eventually(lambda: len(mutual.store.stored) == MAX_UNANSWERED + 700)


@pytest.mark.parametrize(("ca", "certificate"), [("ca", None), ("ca", "stranger"), (None, "client")])
def test_nothing_passes_unless_each_end_trusts_the_other(mutual, pem, ca, certificate):
    tls = ClientTls(ca=pem.get(ca), certificate=pem.get(certificate))
    with Client("127.0.0.1", mutual.port, tls=tls) as client, pytest.raises(DeliveryError):
        client.send(message("1"))
    assert mutual.store.calls == []


@pytest.mark.parametrize(
    ("certificate", "cause"),
    [(None, "PEER_DID_NOT_RETURN_A_CERTIFICATE"), ("stranger", "CERTIFICATE_VERIFY_FAILED")],
)
def test_a_failed_handshake_is_logged_with_its_cause(mutual, pem, certificate, cause):
    tls = ClientTls(ca=pem["ca"], certificate=pem.get(certificate))
    with capture_logs() as logs:
        with Client("127.0.0.1", mutual.port, tls=tls) as client, pytest.raises(DeliveryError):
            client.send(message("1"))
        eventually(lambda: logs)
    assert [(log["event"], log["reason"]) for log in logs] == [("mllp_handshake_failed", cause)]
