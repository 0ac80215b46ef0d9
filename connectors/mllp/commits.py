"""Group commit: one call to the store at a time, while the next batch gathers."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence

import structlog
from msgspec import Struct

from connectors.mllp.admission import Admission
from mappers.messages import Inbound

log = structlog.get_logger()

Store = Callable[[Sequence[Inbound]], Awaitable[None]]

BATCH_MESSAGES = 1000
BATCH_BYTES = 8 * 2**20
# Past this, a connection with a message waiting is not read.
BACKLOG_BYTES = 32 * 2**20


class Exchange(Struct):
    """One frame, from its arrival until it is answered."""

    # One, or all those of a batch.
    messages: list[Admission]
    size: int
    # Called once `stored` is known.
    settled: Callable[[], None]
    # The header line of the batch, if it is one.
    batch: bytes | None = None
    silent: bool = False
    stored: bool | None = None


class Committer:
    def __init__(self, store: Store, timeout: float) -> None:
        self._store = store
        self._timeout = timeout
        self._loop = asyncio.get_running_loop()
        self._queue: deque[Exchange] = deque()
        self._bytes = 0
        self._writer: asyncio.Task[None] | None = None
        self._failing = False

    @property
    def is_behind(self) -> bool:
        return self._bytes > BACKLOG_BYTES

    def submit(self, exchange: Exchange) -> None:
        self._queue.append(exchange)
        self._bytes += exchange.size
        if self._writer is None:
            self._writer = self._loop.create_task(self._write())

    def close(self) -> None:
        if self._writer:
            self._writer.cancel()
            self._writer = None

    async def _write(self) -> None:
        writer = self._writer
        while self._queue:
            batch, messages = self._next_batch()
            watchdog = self._loop.call_later(self._timeout, self._give_up, batch)
            failure = None
            try:
                if messages:
                    await self._store(messages)
            except (Exception, asyncio.CancelledError) as error:
                # Its text may quote a message.
                failure = type(error).__name__
            finally:
                watchdog.cancel()
            # It was given up, or the listener has closed.
            if self._writer is not writer:
                return
            self._settle(batch, failure)
        self._writer = None

    def _next_batch(self) -> tuple[list[Exchange], list[Inbound]]:
        batch: list[Exchange] = []
        messages: list[Inbound] = []
        size = 0
        while self._queue and size < BATCH_BYTES and len(messages) < BATCH_MESSAGES:
            exchange = self._queue.popleft()
            batch.append(exchange)
            messages += [admission.inbound for admission in exchange.messages]
            size += exchange.size
        return batch, messages

    def _give_up(self, batch: list[Exchange]) -> None:
        """Answers at once, since a hung store may not heed being cancelled."""
        self.close()
        waiting = [*batch, *self._queue]
        self._queue.clear()
        self._settle(waiting, "timeout")

    def _settle(self, batch: list[Exchange], failure: str | None) -> None:
        if failure and not self._failing:
            log.error("mllp_store_failing", cause=failure)
        elif self._failing and not failure:
            log.info("mllp_store_recovered")
        self._failing = failure is not None
        for exchange in batch:
            exchange.stored = failure is None
            self._bytes -= exchange.size
        for exchange in batch:
            exchange.settled()
