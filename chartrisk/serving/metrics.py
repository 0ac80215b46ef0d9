"""Prometheus metrics. They are read from the database, so any web process gives those of the whole site."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from sqlalchemy import Engine

from chartrisk.alerts import monitoring_findings
from chartrisk.site.folder import Site
from db import backlog, health


def _gauge(
    name: str, help: str, labels: Sequence[str], values: Mapping[tuple[str, ...], float]
) -> GaugeMetricFamily:
    gauge = GaugeMetricFamily(f"chartrisk_{name}", help, labels=labels)
    for label_values, value in values.items():
        gauge.add_metric(label_values, value)
    return gauge


class SiteMetrics(Collector):
    def __init__(self, site: Site, engine: Engine) -> None:
        self._settings = site.settings
        self._engine = engine

    def collect(self) -> Iterator[GaugeMetricFamily]:
        settings = self._settings
        with self._engine.connect() as connection:
            depths, ages = backlog.depths(connection), health.queue_ages(connection)
            failed = backlog.stuck(connection)["failed_messages"]
            failing = health.is_scoring_failing(connection)
            feeds = health.feeds(connection, [*settings.feeds, *settings.sources])
            destinations = health.destinations(connection, settings.destinations)
            findings: Counter[tuple[str, ...]] = Counter(
                (task, kind) for task, kind, _, _ in monitoring_findings(connection)
            )
        yield _gauge(
            "queue_depth", "Work that is due", ["queue"], {(name,): one for name, one in depths.items()}
        )
        yield _gauge(
            "queue_age_seconds",
            "How long the oldest has been due",
            ["queue"],
            {(name,): age for name, age in ages.items()},
        )
        yield _gauge("scoring_failing", "1 if a chart or a model failed just now", [], {(): int(failing)})
        yield _gauge("failed_messages", "Messages that were refused or unreadable", [], {(): failed})
        yield _gauge(
            "feed_messages_per_second",
            "Over the last five minutes",
            ["feed"],
            {(name,): feed.last_five_minutes / 300 for name, feed in feeds.items()},
        )
        yield _gauge(
            "feed_silent_seconds",
            "Since the last message, for a feed that has sent any",
            ["feed"],
            {(name,): feed.silent_seconds for name, feed in feeds.items() if feed.silent_seconds is not None},
        )
        yield _gauge(
            "feed_quiet_after_seconds",
            "The silence after which the feed counts as quiet",
            ["feed"],
            {(name,): 60 * (settings.quiet_minutes(name) or settings.alerts.quiet_minutes) for name in feeds},
        )
        yield _gauge(
            "deliveries",
            "Results that have not reached a destination",
            ["destination", "state"],
            {
                (name, state): getattr(one, state)
                for name, one in destinations.items()
                for state in ("pending", "held", "dead")
            },
        )
        yield _gauge(
            "destination_failing_seconds",
            "How long the oldest result that failed has waited",
            ["destination"],
            {(name,): one.failing_seconds for name, one in destinations.items()},
        )
        yield _gauge(
            "monitoring_findings", "In each live model's last report", ["task", "kind"], dict(findings)
        )
