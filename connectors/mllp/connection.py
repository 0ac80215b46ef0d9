"""One sender's connection: frames in, and answers out in the same order once each is stored."""

import asyncio
import socket
from collections import deque
from time import monotonic
from typing import cast

import structlog

from connectors.mllp.admission import admit
from connectors.mllp.commits import Exchange
from connectors.mllp.framing import HEAD_BYTES, Deframer, Frame, frame
from connectors.mllp.intake import Intake
from mappers.hl7.ack import Refusal

log = structlog.get_logger()

# A sender that does not wait for its answers is not read while this many are owed.
MAX_UNANSWERED = 2000
# How long to wait for more of something that is not in a frame.
UNFRAMED_SECONDS = 0.5
# How long a refused sender has to send a message and read why, and any sender to read its last answers.
GRACE_SECONDS = 2


class Connection(asyncio.Protocol):
    """It is in `live` from its start until its socket is closed and all that it sent is settled."""

    _transport: asyncio.Transport

    def __init__(self, intake: Intake, live: set["Connection"]) -> None:
        self._intake = intake
        self._live = live
        self._deframer = Deframer(intake.feed.max_message_bytes)
        self._buffered = 0
        # Frames that wait for a thread to read them, or for one before them that does.
        self._unread: deque[Frame] = deque()
        self._reader: asyncio.Task[None] | None = None
        self._unanswered: deque[Exchange] = deque()
        self._objection: Refusal | None = None
        self._active_at = monotonic()
        self._paused = self._backed_up = self._ending = self._lost = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._live.add(self)
        intake = self._intake
        # There is no address if the sender has already gone.
        self._sender = (transport.get_extra_info("peername") or ("0.0.0.0",))[0]
        self._objection = intake.objection(self._sender)
        if self._objection:
            self._log("mllp_connection_refused", self._objection.text)
            self._deframer = Deframer(HEAD_BYTES)
            intake.turned_away += 1
            if intake.turned_away > intake.feed.max_connections:
                self._turn_away([Frame(b"")])
                self._transport.close()
        else:
            intake.connections += 1
            transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)

    def data_received(self, data: bytes) -> None:
        if self._ending:
            return
        frames = self._deframer.feed(data)
        if self._objection:
            self._turn_away(frames)
            return
        self._active_at = monotonic()
        if self._deframer.buffered > HEAD_BYTES and self._intake.is_overloaded:
            frames += self._deframer.drop("overloaded")
        self._take(frames)

    def eof_received(self) -> bool:
        self.end()
        # A sender that has closed only its own half still gets its answers. TLS has no half.
        return self._intake.feed.tls is None

    def connection_lost(self, exc: Exception | None) -> None:
        self._lost = True
        if self._objection:
            self._intake.turned_away -= 1
        else:
            self._intake.connections -= 1
        self.end()

    def pause_writing(self) -> None:
        self._backed_up = True

    def resume_writing(self) -> None:
        self._backed_up = False
        self._regulate()

    def end(self) -> None:
        """Takes nothing more, and closes once all that has arrived is answered."""
        self._ending = True
        self._take([] if self._objection else self._deframer.finish())

    def abort(self) -> None:
        self._transport.abort()
        if self._reader:
            self._reader.cancel()

    def check_time(self, now: float) -> None:
        feed, silence = self._intake.feed, now - self._active_at
        if self._unanswered or self._unread:
            return
        if self._objection or self._ending:
            if silence > GRACE_SECONDS:
                self._turn_away([Frame(b"")])
                self.abort()
        elif silence > feed.max_idle_seconds:
            self._log("mllp_connection_closed", f"idle for the limit of {feed.max_idle_seconds:g} seconds")
            self.end()
        elif self._deframer.state != "between" and not self._paused:
            framed = self._deframer.state == "framed"
            if silence > (feed.max_stall_seconds if framed else UNFRAMED_SECONDS):
                self._take(self._deframer.finish())

    def _turn_away(self, frames: list[Frame]) -> None:
        """Answers the first frame with the objection, and stores nothing."""
        if frames and not self._ending:
            self._ending = True
            head = admit(self._intake.name, self._intake.feed, frames[0].data, "unfinished")
            self._transport.write(b"".join(map(frame, self._intake.acknowledge(head, self._objection))))

    def _take(self, frames: list[Frame]) -> None:
        intake = self._intake
        intake.arriving += self._deframer.buffered - self._buffered
        self._buffered = self._deframer.buffered
        for received in frames:
            # One read can hold so many tiny frames that they too would hold up other connections.
            if self._unread or intake.is_slow(received) or len(self._unanswered) > 2 * MAX_UNANSWERED:
                self._unread.append(received)
            else:
                self._submit(intake.read(received, self._answer))
        if self._unread and not self._reader:
            self._reader = asyncio.create_task(self._read_in_thread())
        self._regulate()

    async def _read_in_thread(self) -> None:
        intake, loop = self._intake, asyncio.get_running_loop()
        try:
            while self._unread:
                self._submit(
                    await loop.run_in_executor(intake.threads, intake.read, self._unread[0], self._answer)
                )
                self._unread.popleft()
        except Exception as error:
            # None of them is acknowledged, so the sender will send them again.
            self._log("mllp_connection_closed", type(error).__name__)
            self._unread.clear()
            self.end()
        self._reader = None
        self._regulate()

    def _submit(self, exchange: Exchange) -> None:
        self._unanswered.append(exchange)
        self._intake.committer.submit(exchange)

    def _answer(self) -> None:
        waiting = self._unanswered
        settled = []
        while waiting and waiting[0].stored is not None:
            settled.append(waiting.popleft())
        if settled:
            if not self._transport.is_closing():
                self._transport.write(b"".join(map(self._intake.answer, settled)))
            self._active_at = monotonic()
            self._regulate()

    def _regulate(self) -> None:
        """Reads only while we keep up, and closes when there is nothing left to do."""
        owed = len(self._unanswered)
        if self._ending:
            if not owed and not self._unread:
                if self._lost:
                    self._live.discard(self)
                elif not self._transport.is_closing():
                    self._transport.close()
            return
        behind = owed >= MAX_UNANSWERED or (owed > 0 and self._intake.committer.is_behind)
        pause = behind or self._backed_up or bool(self._unread)
        if pause != self._paused and not self._transport.is_closing():
            self._paused = pause
            self._active_at = monotonic()
            (self._transport.pause_reading if pause else self._transport.resume_reading)()

    def _log(self, event: str, reason: str) -> None:
        log.warning(event, feed=self._intake.name, sender=self._sender, reason=reason)
