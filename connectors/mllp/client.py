"""A blocking MLLP client that keeps its connection and matches each ACK to its message."""

import socket
import ssl
from collections import deque
from contextlib import suppress
from time import monotonic
from typing import Self

from connectors.delivery import DeliveryError
from connectors.mllp.framing import Deframer, fits_in_frame, frame
from connectors.mllp.tls import ClientTls
from mappers.errors import UnreadableError
from mappers.hl7.ack import expects_ack, read_ack
from mappers.hl7.er7 import read_header, trim

MAX_REPLY_BYTES = 16 * 2**20
READ_BYTES = 64 * 1024
# The connection is renewed when this many messages might still be answered on it.
MAX_OPEN = 10_000
CLOSING_SECONDS = 2


class Client:
    """Failures are DeliveryErrors: transient if nothing was sent, and unknown if it may have arrived."""

    def __init__(self, host: str, port: int, timeout: float = 30, tls: ClientTls | None = None) -> None:
        self._host, self._port, self._timeout = host, port, timeout
        self._context = tls.context() if tls else None
        self._socket: socket.socket | None = None
        self._deframer = Deframer(MAX_REPLY_BYTES)
        self._replies: deque[bytes] = deque()
        # Control ids of earlier messages to which a reply may yet come on this connection.
        self._open: set[str] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def send(self, raw: bytes) -> bytes | None:
        """The message's ACK, or None at once if it asks for none (MSH-15 and MSH-16)."""
        if not fits_in_frame(raw):
            raise DeliveryError("permanent", "the message holds the bytes that start or end an MLLP frame")
        control_id = _control_id(raw)
        # Where MSA-2 could not tell its ACK from an earlier one's, only a new connection can.
        if self._open and (not control_id or control_id in self._open or len(self._open) >= MAX_OPEN):
            self.close()
        connection = self.connect()
        try:
            connection.settimeout(self._timeout)
            connection.sendall(frame(raw))
            if expects_ack(raw):
                return self._await_ack(connection, control_id)
        except OSError as error:
            # Its ACK may still come, and must not meet the next message.
            self._disconnect()
            waited = f"no ACK with its control id in MSA-2 within {self._timeout:g} s"
            cause = waited if isinstance(error, TimeoutError) else error.strerror or error
            raise DeliveryError("unknown", f"sending to {self._host} port {self._port}: {cause}") from None
        self._open.add(control_id)
        return None

    def close(self) -> None:
        if self._socket and self._open:
            # Closing with replies unread resets the connection, which can discard what we sent last.
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_WR)
                deadline = monotonic() + CLOSING_SECONDS
                while True:
                    self._receive(self._socket, deadline)
        self._disconnect()

    def connect(self) -> socket.socket:
        if self._socket and not self._still_connected(self._socket):
            self._disconnect()
        if self._socket is None:
            try:
                connection = socket.create_connection((self._host, self._port), self._timeout)
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                if self._context:
                    connection = self._context.wrap_socket(connection, server_hostname=self._host)
            except (OSError, UnicodeError) as error:
                reason = f"cannot connect to {self._host} port {self._port}: {error}"
                raise DeliveryError("transient", reason) from None
            self._socket = connection
        return self._socket

    def _still_connected(self, connection: socket.socket) -> bool:
        """Also drops what has come since the last message, which cannot be an answer to the next."""
        self._replies.clear()
        connection.setblocking(False)
        try:
            for _ in range(MAX_REPLY_BYTES // READ_BYTES):
                if not (data := connection.recv(READ_BYTES)):
                    break
                self._deframer.feed(data)
        except (BlockingIOError, ssl.SSLWantReadError):
            return True
        except OSError:
            pass
        return False

    def _await_ack(self, connection: socket.socket, control_id: str) -> bytes:
        deadline = monotonic() + self._timeout
        while True:
            while not self._replies:
                frames = self._deframer.feed(self._receive(connection, deadline))
                self._replies += [reply.data for reply in frames if not reply.fault]
            reply = self._replies.popleft()
            if not control_id:
                self._open.add(control_id)
                return reply
            with suppress(UnreadableError):
                ack = read_ack(reply)
                # A receiver that could not read a message cannot name it in its refusal.
                unnamed = not (ack.control_id or ack.accepted or self._open)
                if unnamed or _comparable(ack.control_id) == control_id:
                    # An application ACK may follow a commit ACK.
                    if ack.code.startswith("C"):
                        self._open.add(control_id)
                    return reply

    @staticmethod
    def _receive(connection: socket.socket, deadline: float) -> bytes:
        if (left := deadline - monotonic()) <= 0:
            raise TimeoutError
        connection.settimeout(left)
        if data := connection.recv(READ_BYTES):
            return data
        raise ConnectionError("the connection was closed before an ACK came")

    def _disconnect(self) -> None:
        if self._socket:
            self._socket.close()
        self._socket = None
        self._deframer = Deframer(MAX_REPLY_BYTES)
        self._replies.clear()
        self._open.clear()


def _control_id(raw: bytes) -> str:
    try:
        return _comparable(read_header(trim(raw), "utf-8").raw(10))
    except UnreadableError:
        return ""


def _comparable(control_id: str) -> str:
    # The two ends may read other characters differently.
    return control_id.encode("ascii", "ignore").decode().strip()
