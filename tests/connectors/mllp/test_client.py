import socket
import threading
import time

import pytest

from connectors.delivery import DeliveryError
from connectors.mllp.client import Client
from mappers.hl7.ack import read_ack
from mappers.hl7.files import split_messages
from tests.connectors.mllp.receiver import ack, receiving
from tests.connectors.mllp.rig import eventually, listening, message


def failure(client, raw):
    with pytest.raises(DeliveryError) as caught:
        client.send(raw)
    return caught.value.failure


def test_one_connection_carries_many_messages_and_other_replies_are_passed_over():
    with (
        receiving(lambda sent: [ack("AA", "other"), b"junk", ack("AA", ""), ack("AE", sent)]) as server,
        Client("127.0.0.1", server.port) as client,
    ):
        assert [client.send(message(number)) for number in "123"] == [ack("AE", number) for number in "123"]
        assert server.connections == 1


def test_a_late_ack_is_not_credited_to_the_next_message_even_with_the_same_id():
    resent = threading.Event()

    def answer(sent):
        if len(server.received) == 1:
            resent.wait(5)
            return [ack("AA", sent)]
        resent.set()
        return [ack("AE", sent)]

    with receiving(answer) as server, Client("127.0.0.1", server.port, timeout=0.5) as client:
        assert failure(client, message("1")) == "unknown"
        assert client.send(message("1")) == ack("AE", "1")


@pytest.mark.parametrize("next_id", ["1", "2", ""])
def test_an_application_ack_after_a_commit_ack_is_not_credited_to_the_next_message(next_id):
    def answer(sent):
        if len(server.received) == 1:
            yield ack("CA", sent)
            time.sleep(0.1)
            yield ack("AA", sent)
        else:
            yield ack("CE", sent)

    with receiving(answer) as server, Client("127.0.0.1", server.port) as client:
        assert client.send(message("1", acks="AL|AL")) == ack("CA", "1")
        assert client.send(message(next_id, acks="AL|AL")) == ack("CE", next_id)


def test_a_refusal_that_names_no_message_is_the_answer():
    with receiving(lambda _: [ack("AR", "")]) as server, Client("127.0.0.1", server.port) as client:
        assert client.send(message("1")) == ack("AR", "")


def test_messages_with_no_control_id_get_their_refusal_and_a_batch_its_acks():
    with listening() as rig, Client("127.0.0.1", rig.port) as client:
        assert [read_ack(client.send(raw)).code for raw in (b"", b"junk", message(""))] == ["AE"] * 3
        reply = client.send(b"BHS|^~\\&\r" + message("1") + message("2") + b"BTS|2\r")
        assert [read_ack(each).control_id for each in split_messages([reply])] == ["1", "2"]


@pytest.mark.parametrize("mode", ["standard", "original"])
def test_messages_that_ask_for_no_ack_do_not_wait_and_are_not_lost(mode):
    with listening(ack_mode=mode) as rig:
        with Client("127.0.0.1", rig.port) as client:
            assert {client.send(message(number, acks="NE|NE")) for number in range(500)} == {None}
        eventually(lambda: len(rig.store.stored) == 500)


def test_a_connection_that_the_receiver_closed_meanwhile_is_opened_again():
    with (
        receiving(lambda sent: [ack("AA", sent), None]) as server,
        Client("127.0.0.1", server.port) as client,
    ):
        client.send(message("1"))
        eventually(lambda: server.closed)
        assert client.send(message("2")) == ack("AA", "2")


def test_a_failure_says_whether_the_message_may_have_arrived():
    with receiving(lambda _: [None]) as server, Client("127.0.0.1", server.port) as client:
        assert failure(client, message("1")) == "unknown"
        assert failure(client, message("1", "a\x1c\rb")) == "permanent"
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        assert failure(Client(*deaf.getsockname()), message("1")) == "transient"
