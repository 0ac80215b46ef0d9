"""The jobs that go and get messages: watched folders, FHIR polls and subscriptions, and missing resources."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from functools import partial

import structlog
from sqlalchemy import Engine

from chartrisk.etl.scheduler import Job
from chartrisk.site.folder import Site
from connectors.fhir.incoming.census import CensusPatient, poll_census
from connectors.fhir.incoming.fetching import fetch
from connectors.fhir.incoming.polling import Polled, poll
from connectors.fhir.incoming.source import Save, Source, State, Store
from connectors.fhir.incoming.subscriptions import ensure_subscriptions
from connectors.folder import sweep
from connectors.mllp.feed import Feed
from db import inbox, sources
from db.connection import Channel, Lock, clock, try_lock
from db.scoring import list_patients
from mappers.identifiers import Authorities
from mappers.messages import Inbound

log = structlog.get_logger()

# A server need not retry a notification that we missed, so one that pushes is also polled, more rarely.
_INTERVALS_BETWEEN_SAFETY_POLLS = 10
_FETCHES_AT_ONCE = 50


@contextmanager
def source_jobs(site: Site, engine: Engine, stop: threading.Event) -> Iterator[list[Job]]:
    settings = site.settings
    jobs = [
        Job(name=f"sweep {name}", step=partial(_sweep, name, feed, engine))
        for name, feed in settings.feeds.items()
        if feed.folder
    ]
    servers = [Source(name, source) for name, source in settings.sources.items() if source.base_url]
    for server in servers:
        watcher = Watcher(server, site.authorities, engine)
        jobs.append(Job(name=f"poll {server.name}", step=watcher.poll, woken_by=Channel.FETCH))
        jobs.append(Job(name=f"fetch {server.name}", step=watcher.fetch, woken_by=Channel.FETCH))

    def close_on_stop() -> None:
        # Closing a source ends its waits for a Retry-After.
        stop.wait()
        for server in servers:
            server.close()

    threading.Thread(target=close_on_stop, daemon=True).start()
    yield jobs


def store(engine: Engine, batch: Sequence[Inbound], imported: bool = False) -> None:
    with engine.begin() as connection:
        inbox.store(connection, batch, imported)


def cursor(engine: Engine, source: str, name: str) -> tuple[State, Save]:
    """A connector's stored state, and the function that saves the next."""

    def save(state: State) -> None:
        with engine.begin() as connection:
            sources.save_cursor(connection, source, name, state)

    with engine.connect() as connection:
        return sources.load_cursor(connection, source, name), save


def _sweep(name: str, feed: Feed, engine: Engine) -> None:
    sweep(name, feed, partial(store, engine))


class Watcher:
    """Keeps up with one FHIR server. However many pollers run, one at a time does each job."""

    def __init__(self, source: Source, authorities: Authorities, engine: Engine) -> None:
        self._source = source
        self._authorities = authorities
        self._engine = engine
        self._cursor = partial(cursor, engine, source.name)
        self._just_started = True

    def _store(self, batch: Sequence[Inbound]) -> None:
        with self._engine.begin() as connection:
            inbox.store_as_read(connection, batch)

    def poll(self) -> None:
        with self._engine.begin() as connection:
            if try_lock(connection, Lock.JOB, f"poll {self._source.name}"):
                self._round(clock(connection))

    def _round(self, now: datetime) -> None:
        settings = self._source.settings
        schedule, save = self._cursor("schedule")
        before = dict(schedule)
        interval = timedelta(seconds=settings.interval_seconds)

        def due(name: str) -> bool:
            return name not in schedule or datetime.fromisoformat(schedule[name]) <= now

        if not due("not_before"):
            return
        # Whatever was announced while the engine was down was heard by nobody.
        catch_up = self._just_started
        if (settings.subscribe != "off" or self._cursor("subscriptions")[0]) and (
            catch_up or due("subscribe")
        ):
            subscribed = ensure_subscriptions(
                self._source, *self._cursor("subscriptions"), self._cursor("hook")[0]
            )
            _report(self._source, "subscription_problem", subscribed.problems)
            schedule["subscribe"] = (now + interval).isoformat()
            catch_up |= subscribed.catch_up
        asked = self._cursor("catch_up")[0].get("asked")
        watched = (settings.poll, settings.subscribe) != ("off", "off")
        if (
            asked != schedule.get("caught_up")
            or (watched and (catch_up or due("poll")))
            or schedule.get("behind")
        ):
            polled = self._poll()
            _report(self._source, "poll_problem", polled.problems)
            rounds = _INTERVALS_BETWEEN_SAFETY_POLLS if settings.poll == "off" else 1
            wait = (
                max(interval, timedelta(seconds=polled.retry_after or 0)) if polled.problems else timedelta(0)
            )
            schedule |= {
                "poll": (now + interval * rounds).isoformat(),
                "not_before": (now + wait).isoformat(),
                "caught_up": asked,
                "behind": bool(polled.problems),
            }
        self._just_started = False
        if schedule != before:
            save(schedule)

    def _poll(self) -> Polled:
        if self._source.settings.poll == "census":
            with self._engine.connect() as connection:
                present = list_patients(connection, with_problems=False)
            patients = [
                CensusPatient(
                    identifiers=one.subject.identifiers,
                    birth_date=one.subject.birth_date,
                    since=one.present_since,
                )
                for one in present
                if one.present_since
            ]
            polled = poll_census(
                self._source, patients, self._authorities, self._store, *self._cursor("census")
            )
        else:
            polled = poll(self._source, self._store, *self._cursor("poll"))
        if polled.withheld or polled.unmatched:
            log.warning(
                "poll_incomplete",
                source=self._source.name,
                withheld=sorted(polled.withheld),
                unmatched=polled.unmatched,
            )
        return polled

    def fetch(self) -> float | None:
        return fetch_due(self._source, self._engine, self._store)


def fetch_due(source: Source, engine: Engine, keep: Store) -> float | None:
    """Reads some of the resources that messages only named. Returns 0 if there may be more."""
    with engine.begin() as connection:
        if not try_lock(connection, Lock.JOB, f"fetch {source.name}"):
            return None
        if not (due := sources.due_fetches(connection, source.name, _FETCHES_AT_ONCE)):
            return None
        fetched = fetch(source, due, keep)
        _report(source, "fetch_problem", sorted(set(fetched.reasons.values())))
        sources.settle_fetches(connection, source.name, due, fetched.retry, fetched.retry_after or 0)
    return None if fetched.retry else 0


def _report(source: Source, event: str, problems: Sequence[str]) -> None:
    for problem in problems:
        log.warning(event, source=source.name, problem=problem)
