"""What the connections of one feed share: its settings, its limits, and how a frame is read and answered."""

import re
import secrets
from collections.abc import Callable
from concurrent.futures import Executor
from datetime import datetime
from ipaddress import IPv6Address, ip_address, ip_network
from itertools import count, islice

from connectors.mllp.admission import Admission, admit
from connectors.mllp.commits import Committer, Exchange
from connectors.mllp.feed import Feed
from connectors.mllp.framing import Frame, frame
from mappers.hl7.ack import Refusal, acknowledge, sender_not_allowed, store_unavailable
from mappers.hl7.files import split_messages
from mappers.hl7.times import format_time
from mappers.prediction import APPLICATION

# Screening a larger frame would hold up other connections.
INLINE_BYTES = 2**20
# This many messages of the largest size may be arriving at once.
LARGE_MESSAGES = 8

_BATCH = re.compile(rb"(?:\xef\xbb\xbf)?[\s\0]*+(?=[FB]HS\W)(?:FHS[^\r\n]*+\s*+)?(BHS[^\r\n]*+)?")


class Intake:
    def __init__(self, name: str, feed: Feed, committer: Committer, threads: Executor) -> None:
        self.name = name
        self.feed = feed
        self.committer = committer
        self.threads = threads
        self.connections = 0
        self.turned_away = 0
        # The bytes of frames that have not ended yet.
        self.arriving = 0
        self._networks = [ip_network(sender) for sender in feed.allowed_senders]
        self._zone = feed.zone
        # MSH-10 holds 20 characters before v2.7.
        self._control_ids = map(f"{secrets.token_hex(4)}{{:x}}".format, count())

    @property
    def is_overloaded(self) -> bool:
        return self.arriving > LARGE_MESSAGES * self.feed.max_message_bytes

    def objection(self, sender: str) -> Refusal | None:
        """Why a new connection from this address is not served."""
        if self._networks:
            address = ip_address(sender)
            if isinstance(address, IPv6Address):
                address = address.ipv4_mapped or address
            if not any(address in network for network in self._networks):
                return sender_not_allowed()
        if self.connections >= (limit := self.feed.max_connections):
            return Refusal(207, f"the feed is at its limit of {limit} connections", rejected=True)
        return None

    def is_slow(self, received: Frame) -> bool:
        return self.feed.strict or len(received.data) > INLINE_BYTES or bool(_BATCH.match(received.data))

    def read(self, received: Frame, settled: Callable[[], None]) -> Exchange:
        data, fault = received.data, received.fault
        if not fault and (batch := _BATCH.match(data)):
            messages = list(islice(split_messages([data]), self.feed.max_segments + 1))
            # One with more messages than the limit of segments is refused whole, below.
            if len(messages) <= self.feed.max_segments:
                admitted = [admit(self.name, self.feed, message) for message in messages]
                return Exchange(admitted, len(data), settled, batch=batch[1] or b"")
        # An answer to noise would be taken for the answer to the frame that follows it.
        return Exchange(
            [admit(self.name, self.feed, data, fault)], len(data), settled, silent=fault == "noise"
        )

    def answer(self, exchange: Exchange) -> bytes:
        """The frame to send back, or nothing."""
        if exchange.silent:
            return b""
        refusal = None if exchange.stored else store_unavailable()
        acks = [ack for message in exchange.messages for ack in self.acknowledge(message, refusal)]
        if exchange.batch is not None and (acks or not exchange.messages):
            return frame(self._batch_header(exchange.batch) + b"".join(acks) + b"BTS|%d\r" % len(acks))
        return b"".join(map(frame, acks))

    def acknowledge(self, message: Admission, refusal: Refusal | None) -> list[bytes]:
        return acknowledge(
            message.screening,
            mode=self.feed.ack_mode,
            refusal=refusal or message.refusal,
            control_id=next(self._control_ids),
            now=datetime.now(self._zone),
        )

    def _batch_header(self, theirs: bytes) -> bytes:
        """A batch is answered by a batch of ACKs, whose BHS-12 is the sender's BHS-11."""
        field = dict(enumerate(theirs.split(b"|"), start=1))
        now = format_time(datetime.now(self._zone)).encode()
        ours = [b"BHS", b"^~\\&", APPLICATION.encode(), b"", field.get(3, b""), field.get(4, b""), now]
        return b"|".join([*ours, b"", b"", b"", next(self._control_ids).encode(), field.get(11, b"")]) + b"\r"
