"""Jobs that run every so many hours: once for the whole site, however many processes run or restart."""

from collections.abc import Callable
from datetime import datetime, timedelta

from sqlalchemy import Engine

from chartrisk.etl.scheduler import Job
from db import sources
from db.connection import Lock, clock, try_lock

# No feed or source can have this name.
_OWNER = "@schedule"
_LONGEST_TICK = timedelta(minutes=1)
_AFTER_FAILURE = timedelta(minutes=10)


def periodic(name: str, interval: timedelta, engine: Engine, work: Callable[[], None]) -> Job:
    """Its first run is at once. One that fails or is killed is tried again, but not in a tight loop."""

    def note(state: dict[str, str]) -> None:
        with engine.begin() as connection:
            sources.save_cursor(connection, _OWNER, name, state)

    def step() -> None:
        with engine.begin() as turn:
            if not try_lock(turn, Lock.JOB, name):
                return
            now, last = clock(turn), sources.load_cursor(turn, _OWNER, name)
            wait = interval if "done" in last else min(interval, _AFTER_FAILURE)
            if last and timedelta(0) <= now - datetime.fromisoformat(last["began"]) < wait:
                return
            note({"began": now.isoformat()})
            work()
            note({"began": now.isoformat(), "done": clock(turn).isoformat()})

    return Job(name=name, step=step, every_seconds=min(interval, _LONGEST_TICK).total_seconds())
