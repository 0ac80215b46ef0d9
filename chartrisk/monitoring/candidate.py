"""The process in which the steward has a task trained. Its arguments are the site and the task."""

import os
import sys
import threading
from collections.abc import Sequence
from pathlib import Path

import msgspec
import structlog
from cachetools.func import ttl_cache
from sqlalchemy import Connection, Engine

from chartrisk import logs
from chartrisk.database import open_database
from chartrisk.etl.training import gather_examples, train_task
from chartrisk.monitoring.retraining import why_not
from chartrisk.site.folder import Site
from db import models
from inference import drift
from inference.bundle import Manifest
from mappers.errors import ChartriskError
from mappers.streams import Example

log = structlog.get_logger()

_RECHECK_SECONDS = 2


class _NotWantedError(ChartriskError):
    pass


def train_candidate(site: Site, engine: Engine, task: str) -> str | None:
    """The new shadow model's version, or None if none is wanted after all."""

    @ttl_cache(ttl=_RECHECK_SECONDS)
    def objection() -> str | None:
        with engine.connect() as connection:
            return why_not(connection, site, task)

    def progress(_stage: str, _done: int, _total: int) -> None:
        # Training takes hours, in which someone may pause the task or put their own model in shadow.
        if reason := objection():
            raise _NotWantedError(reason)

    choice = site.model_of(site.tasks[task])
    try:
        found, _ = gather_examples(site, engine, task, progress)
        with engine.connect() as connection:
            if _were_learned(connection, site, task, found):
                raise _NotWantedError("its labelled history is unchanged")
        bundle = train_task(
            site, engine, task, found, model=choice, seed=0, actor="schedule", progress=progress
        )
    except _NotWantedError as error:
        log.info("retraining_skipped", task=task, reason=str(error))
        return None
    log.info("retrained", task=task, version=bundle.version)
    return bundle.version


def _were_learned(connection: Connection, site: Site, task: str, found: Sequence[Example]) -> bool:
    """Messages never stop, and outcomes mature without any, so it is the examples that are compared."""
    definition = site.definition(task)
    profile = {drift.PROFILE: msgspec.json.encode(drift.profile(found, definition.inputs))}
    events = {
        one.key: sum(one.key in example.labels for example in found)
        for one in definition.task.outcome.classes
    }
    return any(
        msgspec.json.decode(model.manifest, type=Manifest).counts.classes == events
        and models.load_files(connection, model.version, drift.PROFILE) == profile
        for model in models.list_models(connection)
        if model.task == task
    )


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    # A model is registered in one transaction, so nothing is left half done.
    os._exit(1)


def _main(folder: str, task: str) -> int:
    logs.configure("steward")
    threading.Thread(target=_end_with_parent, daemon=True).start()
    try:
        site = Site(Path(folder))
        with open_database(site) as database:
            train_candidate(site, database.engine, task)
    except Exception as error:
        log.error("training_failed", task=task, **logs.describe(error))
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(_main(*sys.argv[1:]))
