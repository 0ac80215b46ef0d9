"""A real listener in a thread, a store that a test can hold or break, and a bare socket to talk to it."""

import asyncio
import socket
import threading
import time
from contextlib import contextmanager
from types import SimpleNamespace

from connectors.mllp.feed import Feed
from connectors.mllp.listener import listen
from mappers.hl7.ack import read_ack


def message(control_id, text="fever", acks="|"):
    """`acks` is MSH-15 and MSH-16."""
    return (
        f"MSH|^~\\&|LAB|GENERAL|CHARTRISK|GENERAL|20260102030405||ORU^R01^ORU_R01|{control_id}|P|2.5.1|||{acks}\r"
        "PID|1||100^^^GENERAL^MR||TEST^CHILD\r"
        "OBR|1||7|NOTE^Note\r"
        f"OBX|1|TX|NOTE^Note||{text}||||||F\r"
    ).encode()


def framed(*messages):
    return b"".join(b"\x0b" + raw + b"\x1c\r" for raw in messages)


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


class Store:
    def __init__(self):
        self.calls = []
        self.stored = []
        self.held = False
        self.broken = False

    async def __call__(self, batch):
        self.calls.append(list(batch))
        while self.held:
            await asyncio.sleep(0.002)
        if self.broken:
            raise ConnectionError("could not store TEST^CHILD")
        self.stored += batch

    @property
    def ids(self):
        return [inbound.control_id for inbound in self.stored]


@contextmanager
def listening(store_timeout=20, **settings):
    """Yields `port`, `store` and `leave`. An error that escapes into the event loop fails the test."""
    rig = SimpleNamespace(store=Store(), port=None)
    leave, errors = threading.Event(), []
    rig.leave = leave.set

    async def serve():
        asyncio.get_running_loop().set_exception_handler(lambda _, context: errors.append(context))
        async with listen({"lab": Feed(port=0, **settings)}, rig.store, store_timeout=store_timeout) as ports:
            rig.port = ports["lab"]
            await asyncio.to_thread(leave.wait)

    thread = threading.Thread(target=lambda: asyncio.run(serve()))
    thread.start()
    try:
        eventually(lambda: rig.port)
        yield rig
    finally:
        rig.store.held = False
        leave.set()
        thread.join()
    assert not errors


class Line(socket.socket):
    """Reads replies without any of our own framing code."""

    def __init__(self, port):
        super().__init__()
        self.settimeout(30)
        self.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.connect(("127.0.0.1", port))
        self.unread = b""

    def reply(self):
        """The next frame's content, or None once the listener has closed."""
        while b"\x1c\r" not in self.unread:
            if not (data := self.recv(65536)):
                return None
            self.unread += data
        reply, _, self.unread = self.unread.partition(b"\x1c\r")
        assert reply.startswith(b"\x0b")
        return reply[1:]

    def ack(self):
        return read_ack(self.reply())

    def ask(self, raw):
        self.sendall(framed(raw))
        return self.ack()

    def remaining(self):
        """Closes our half, and returns each further ACK as (code, control id)."""
        self.shutdown(socket.SHUT_WR)
        return [(ack.code, ack.control_id) for ack in map(read_ack, iter(self.reply, None))]

    def is_silent(self):
        self.settimeout(0.1)
        try:
            self.recv(1, socket.MSG_PEEK)
        except TimeoutError:
            return not self.unread
        finally:
            self.settimeout(30)
        return False
