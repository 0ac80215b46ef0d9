"""The map job: pending messages become facts, and their charts are queued for scoring."""

from collections.abc import Sequence
from datetime import timedelta

import msgspec
import psycopg
import structlog
from sqlalchemy import Connection, Engine

from chartrisk.logs import describe
from chartrisk.reading import read_message
from chartrisk.site.folder import Site
from db import facts, inbox, scoring, sources
from db.inbox import Pending, Verdict
from mappers.errors import SettingsError, UnreadableError
from mappers.messages import Instruction, Mapped

log = structlog.get_logger()

BATCH = 500
# The messages of one burst, such as an admission with its first results, are scored together.
SETTLE = timedelta(milliseconds=100)


class Mapper:
    def __init__(self, site: Site, engine: Engine) -> None:
        self._site = site
        self._engine = engine

    def run(self) -> float | None:
        """Maps one batch. After a small one it lets the next gather, since each costs a transaction."""
        count = self.map_batch()
        return None if not count else 0 if count == BATCH else inbox.NOTIFY_SECONDS

    def map_batch(self) -> int:
        with self._engine.begin() as connection:
            batch = inbox.claim_pending(connection, BATCH)
            if batch:
                self._reload()
                self._file(connection, [(message, self._read(message)) for message in batch])
        return len(batch)

    def _reload(self) -> None:
        """A replay follows an edit of etc/, and must see it without a restart."""
        try:
            self._site = self._site.reloaded()
        except SettingsError as error:
            log.error("settings_not_reloaded", error=str(error))

    def _read(self, message: Pending) -> Mapped | str:
        try:
            if message.format == "operator":
                return Mapped(facts=msgspec.json.decode(message.raw, type=Instruction).facts)
            return read_message(
                message.format, message.raw, self._site.context(message.source, message.format)
            )
        except (UnreadableError, SettingsError) as error:
            return str(error)
        except Exception as error:
            log.error("mapping_failed", message_id=message.id, **describe(error))
            return f"a fault in chartrisk ({type(error).__name__}); replay it after an upgrade"

    def _file(self, connection: Connection, read: Sequence[tuple[Pending, Mapped | str]]) -> None:
        try:
            with connection.begin_nested():
                self._write(connection, read)
        except (psycopg.DataError, psycopg.errors.ProgramLimitExceeded, UnicodeEncodeError) as error:
            # One message that the database refuses must not hold up its neighbours.
            if len(read) == 1:
                self._write(
                    connection, [(read[0][0], f"it cannot be stored as facts ({type(error).__name__})")]
                )
                return
            for half in (read[: len(read) // 2], read[len(read) // 2 :]):
                self._file(connection, half)

    def _write(self, connection: Connection, read: Sequence[tuple[Pending, Mapped | str]]) -> None:
        mapped = [(message, Mapped() if isinstance(result, str) else result) for message, result in read]
        touched = facts.file_facts(connection, [(message, result.facts) for message, result in mapped])
        inbox.mark(connection, [_verdict(message, result) for message, result in read])
        servers = self._site.settings.sources
        wanted = {
            (message.source, reference)
            for message, result in mapped
            for reference in result.wanted
            if message.source in servers and servers[message.source].base_url
        }
        sources.want(connection, wanted)
        scoring.queue_rescores(connection, touched, SETTLE)


def _verdict(message: Pending, result: Mapped | str) -> Verdict:
    if isinstance(result, str):
        return Verdict(message.id, "failed", result)
    if result.facts:
        return Verdict(message.id, "mapped", None, result.skips)
    return Verdict(
        message.id, "skipped", result.skips[0].reason if result.skips else "it is empty", result.skips
    )
