"""Loads files of history into the inbox, and maps what is pending there."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from sqlalchemy import Engine

from chartrisk.etl.mapping import Mapper
from chartrisk.site.folder import Site
from connectors.fhir.incoming.source import inbound_bytes
from connectors.files import MessageFile
from connectors.mllp.admission import to_inbound
from db import inbox
from mappers.errors import UnreadableError
from mappers.messages import Inbound

_BATCH_MESSAGES = 1000
_BATCH_BYTES = 8 << 20


class Importer:
    def __init__(self, site: Site, engine: Engine, feed: str | None, source: str | None) -> None:
        self._site = site
        self._engine = engine
        self._feed, self._source = feed, source
        self._batch: list[Inbound] = []
        self._size = 0
        self.counts: Counter[str] = Counter()
        self.problems: list[str] = []

    def read(self, paths: Sequence[Path], progress: Callable[[str, int, int], None]) -> None:
        """A file that cannot be read costs only the rest of itself."""
        settings = self._site.settings
        largest = max((feed.max_message_bytes for feed in settings.feeds.values()), default=1 << 25)
        total, done = sum(path.stat().st_size for path in paths), 0
        for path in paths:
            file, before = MessageFile(path, largest), self.counts["read"]
            try:
                for format, raw in file:
                    self._add(self._hl7(raw) if format == "hl7" else self._fhir(raw))
                    if not self._batch:
                        progress("Storing", done + file.position, total)
                if self.counts["read"] == before:
                    self.problems.append(f"{path} holds no message.")
            except UnreadableError as error:
                self.problems.append(str(error))
            done += path.stat().st_size
        self.flush()

    def _hl7(self, raw: bytes) -> Inbound:
        self._feed = self._site.settings.feed_named(self._feed)
        return to_inbound(self._feed, self._site.settings.feeds[self._feed], raw)

    def _fhir(self, raw: bytes) -> Inbound:
        self._source = self._site.settings.source_named(self._source)
        return inbound_bytes(self._source, raw)

    def _add(self, message: Inbound) -> None:
        self.counts["read"] += 1
        self._batch.append(message)
        self._size += len(message.raw)
        if len(self._batch) >= _BATCH_MESSAGES or self._size >= _BATCH_BYTES:
            self.flush()

    def flush(self) -> None:
        with self._engine.begin() as connection:
            self.counts["new"] += inbox.store(connection, self._batch, imported=True)
        self._batch, self._size = [], 0


def map_pending(site: Site, engine: Engine, progress: Callable[[str, int, int], None]) -> None:
    """Until all that is pending now is mapped, here or by a running `serve`."""
    mapper = Mapper(site, engine)
    with engine.connect() as connection:
        last, total = inbox.last_id(connection), inbox.count_pending(connection)
    done = 0
    while True:
        with engine.connect() as connection:
            if not inbox.any_pending(connection, up_to=last):
                return
        progress("Mapping", min(done, total), total)
        count = mapper.map_batch()
        done += count
        if not count:
            time.sleep(0.05)
