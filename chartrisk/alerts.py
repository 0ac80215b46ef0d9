"""Tells the team by webhook when something goes wrong, and when it is right again. No patient is named."""

from collections.abc import Iterator
from datetime import datetime, timedelta

import msgspec
import structlog
from msgspec import Struct
from sqlalchemy import Connection, Engine, exc

from chartrisk.etl.scheduler import Job
from chartrisk.site.settings import Settings
from connectors.webhook import post_json
from db import health, models, sources
from db.connection import Lock, clock, try_lock
from db.reports import newest_reports

log = structlog.get_logger()

_STATE = "@schedule", "alerts"


class Alert(Struct, frozen=True):
    alert: str
    # A feed, queue, destination or task.
    subject: str
    text: str


class _Finding(Struct, frozen=True):
    kind: str
    text: str
    item: str | None = None


class _Report(Struct, frozen=True):
    findings: list[_Finding]


def monitoring_findings(connection: Connection) -> Iterator[tuple[str, str, str, str]]:
    """The task, kind, item and text of each finding in the live models' last reports."""
    for (task, mode), version in sorted(models.versions_in_use(connection).items()):
        for report in newest_reports(connection, "monitoring", version) if mode == "live" else ():
            for finding in msgspec.json.decode(report.body, type=_Report).findings:
                yield task, finding.kind, finding.item or "", finding.text


def firing(connection: Connection, settings: Settings) -> Iterator[Alert]:
    limits = settings.alerts
    for name, feed in health.feeds(connection, [*settings.feeds, *settings.sources]).items():
        minutes = (feed.silent_seconds or 0) / 60
        if minutes > (settings.quiet_minutes(name) or limits.quiet_minutes):
            yield Alert("quiet_feed", name, f"The feed {name} has sent nothing for {minutes:.0f} minutes.")
    for name, seconds in health.queue_ages(connection).items():
        if seconds / 60 > limits.queue_minutes:
            yield Alert("ageing_queue", name, f"The {name} queue is {seconds / 60:.0f} minutes behind.")
    if health.is_scoring_failing(connection):
        yield Alert("failing_scoring", "scorer", "Some patients cannot be scored. The scorer's log says why.")
    for name, destination in health.destinations(connection, settings.destinations).items():
        if (minutes := destination.failing_seconds / 60) > limits.destination_minutes:
            yield Alert(
                "failing_destination", name, f"Deliveries to {name} have failed for {minutes:.0f} minutes."
            )
        if destination.dead:
            yield Alert("dead_letters", name, f"{name} has refused {destination.dead} results.")
    for task, kind, item, text in monitoring_findings(connection):
        yield Alert("drift", " ".join(filter(None, (task, kind, item))), f"{task}: {text}")


class Alerter:
    def __init__(self, settings: Settings, engine: Engine) -> None:
        self._settings = settings
        self._engine = engine
        self._failures = 0
        self._told_of_database = False

    def job(self) -> Job:
        return Job(name="alerts", step=self.check, every_seconds=self._settings.alerts.check_seconds)

    def check(self) -> None:
        down = Alert(
            "database_down", "database", "The database cannot be reached, so no message is accepted."
        )
        try:
            with self._engine.begin() as connection:
                if try_lock(connection, Lock.JOB, "alerts"):
                    self._reconcile(connection)
        except exc.OperationalError:
            # The first failure may be only a connection from before a restart.
            self._failures += 1
            if self._failures > 1 and not self._told_of_database:
                self._told_of_database = self._tell(down, "firing")
            return
        self._failures = 0
        if self._told_of_database:
            self._told_of_database = not self._tell(down, "resolved")

    def _reconcile(self, connection: Connection) -> None:
        """What was told is stored, so a restart repeats nothing and a failed call is made again."""
        now, before = clock(connection), sources.load_cursor(connection, *_STATE)
        told = dict(before)
        current = {f"{one.alert} {one.subject}": one for one in firing(connection, self._settings)}
        repeat = timedelta(hours=self._settings.alerts.repeat_hours)
        for key, alert in current.items():
            due = key not in told or now - datetime.fromisoformat(told[key]["at"]) >= repeat
            if due and self._tell(alert, "firing"):
                told[key] = {"at": now.isoformat(), "alert": msgspec.to_builtins(alert)}
        for key in before.keys() - current.keys():
            if self._tell(Alert(**before[key]["alert"]), "resolved"):
                del told[key]
        if told != before:
            sources.save_cursor(connection, *_STATE, told)

    def _tell(self, alert: Alert, status: str) -> bool:
        text = alert.text if status == "firing" else f"Resolved: {alert.text}"
        if webhook := self._settings.alerts.webhook:
            body = {
                "status": status,
                "alert": alert.alert,
                "subject": alert.subject,
                "text": f"chartrisk: {text}",
            }
            if problem := post_json(webhook.read(), body):
                log.error("alert_not_sent", alert=alert.alert, subject=alert.subject, problem=problem)
                return False
        log.warning("alert", status=status, alert=alert.alert, subject=alert.subject, text=text)
        return True
