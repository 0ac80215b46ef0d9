"""Runs jobs on APScheduler's tick, and at once when Postgres announces work for them."""

import threading
from collections.abc import Callable, Sequence
from datetime import UTC, datetime

import psycopg
import structlog
from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.schedulers.background import BackgroundScheduler
from msgspec import Struct

from chartrisk.logs import describe
from db.connection import CONNECTION_OPTIONS, Channel

log = structlog.get_logger()

# A job sleeps through a wait this short, and leaves a longer one to the next tick.
_SHORT_WAIT = 0.25


class Job(Struct, frozen=True, kw_only=True):
    name: str
    # Does one piece of work. Returns the seconds until there is more, or None if it knows of none.
    step: Callable[[], float | None]
    every_seconds: float = 1
    woken_by: Channel | None = None


def run_jobs(jobs: Sequence[Job], url: str, stop: threading.Event) -> None:
    """Until `stop` is set. Each job then finishes the step that it is in."""
    scheduler = BackgroundScheduler(
        timezone=UTC,
        executors={"default": ThreadPoolExecutor(2 * len(jobs) + 1)},
        # A second instance waits behind the first, so that a wake-up during a run is not lost.
        job_defaults={"max_instances": 2, "coalesce": True, "misfire_grace_time": None},
    )

    def wake(job: Job) -> None:
        scheduler.modify_job(job.name, next_run_time=datetime.now(UTC))

    def drain(job: Job, turn: threading.Lock) -> None:
        with turn:
            try:
                wait: float | None = 0
                while wait is not None and wait <= _SHORT_WAIT and not stop.wait(wait):
                    wait = job.step()
            except Exception as error:
                log.error("job_failed", job=job.name, **describe(error))

    for job in jobs:
        scheduler.add_job(
            drain,
            "interval",
            (job, threading.Lock()),
            id=job.name,
            seconds=job.every_seconds,
            next_run_time=datetime.now(UTC),
        )
    scheduler.start()
    try:
        while not stop.is_set():
            _relay_notifications(jobs, url, wake, stop)
    finally:
        stop.set()
        scheduler.shutdown()


def _relay_notifications(
    jobs: Sequence[Job], url: str, wake: Callable[[Job], None], stop: threading.Event
) -> None:
    try:
        with psycopg.connect(url, autocommit=True, **CONNECTION_OPTIONS) as connection:
            for channel in {job.woken_by for job in jobs if job.woken_by}:
                connection.execute(f"LISTEN {channel}")
            while not stop.is_set():
                heard = {notice.channel for notice in connection.notifies(timeout=0.2, stop_after=1)}
                for job in jobs:
                    if job.woken_by in heard:
                        wake(job)
                # A busy feed notifies thousands of times a second, and one wake-up serves them all.
                stop.wait(0.01 if heard else 0)
    except psycopg.OperationalError:
        log.warning("database_unreachable")
        stop.wait(1)
