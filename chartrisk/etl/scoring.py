"""The score job: due charts are resolved and scored, and what changed is logged and queued for delivery."""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from uuid import uuid4

import psycopg
import structlog
from sqlalchemy import Connection, Engine, exc

from chartrisk.etl.registry import Registry
from chartrisk.logs import describe
from chartrisk.site.folder import Site
from db import facts, health, inbox, models, outbox, scoring
from db.connection import clock
from db.log.events import log_predictions
from mappers.chart.census import census
from mappers.chart.resolve import Chart, resolve
from mappers.episodes.decisions import Lane, decide, refused
from mappers.episodes.drafts import Model, with_risks
from mappers.episodes.window import next_change, open_span
from mappers.errors import ChartriskError
from mappers.prediction import Mode, Standing

log = structlog.get_logger()

BATCH = 32
_MOST_UNKNOWN_SHARE = 0.5
_MODEL_FAILED = "the model could not be run"
_MOST_SECONDS_GIVEN_WAY = 5
_AFTER_FAILURE = timedelta(minutes=1)
_WHILE_QUIET = timedelta(seconds=30)

LaneKey = tuple[str, Mode]


class ChartScorer:
    def __init__(self, site: Site, engine: Engine) -> None:
        self._site = site
        self._engine = engine
        self._registry = Registry(site, engine)
        self._singly = 0
        self._calm_at = time.monotonic()
        self._model_failed = False

    def warm_up(self) -> None:
        """Loads the models in use, so that the first patient does not wait for them."""
        with self._engine.connect() as connection:
            versions = models.versions_in_use(connection).values()
        for version in versions:
            try:
                self._registry.scorer(version)
            except ChartriskError as error:
                log.error("model_not_loaded", version=version, **describe(error))

    def run(self) -> float | None:
        """Scores one batch. Returns the seconds until the next chart is due."""
        with self._engine.begin() as connection:
            self._registry.forget_purged(connection)
            if self._gives_way(connection):
                return 0.1
            charts = scoring.claim_charts(connection, 1 if self._singly else BATCH)
            self._singly = max(self._singly - 1, 0) if charts else 0
            if not charts:
                wait = scoring.seconds_until_due(connection)
                # What is due already is in another worker's hands.
                return None if wait is None else max(wait, 0.02)
            try:
                with connection.begin_nested():
                    self._score(connection, charts)
            except (exc.OperationalError, psycopg.OperationalError):
                raise
            except Exception as error:
                self._after_failure(connection, charts, error)
        return 0

    def _gives_way(self, connection: Connection) -> bool:
        """In a flood, as after an outage, what would be scored now is about to be overtaken by what is
        still in the inbox. So the cores go to intake and mapping first, but only for a while."""
        if not inbox.is_flooded(connection):
            self._calm_at = time.monotonic()
            return False
        return time.monotonic() - self._calm_at < _MOST_SECONDS_GIVEN_WAY

    def _after_failure(self, connection: Connection, charts: Sequence[int], error: Exception) -> None:
        """One chart that cannot be scored must not hold up the others, so a failed batch is tried singly."""
        if len(charts) > 1:
            connection.rollback()
            self._singly = len(charts)
        else:
            log.error("scoring_failed", chart=charts[0], **describe(error))
            health.note_scoring_failure(connection)
            scoring.queue_wakings(connection, {charts[0]: clock(connection) + _AFTER_FAILURE})

    def _score(self, connection: Connection, ids: Sequence[int]) -> None:
        loaded = facts.load_charts(connection, ids)
        now = clock(connection)
        charts = {chart: resolve(own, known_at=now) for chart, own in loaded.items()}
        standings: dict[LaneKey, dict[int, list[Standing]]] = defaultdict(lambda: defaultdict(list))
        for chart_id, own in scoring.load_standings(connection, ids).items():
            for standing in own:
                standings[standing.prediction.task, standing.prediction.mode][chart_id].append(standing)
        in_use = models.versions_in_use(connection)
        recalled, paused = models.recalled_versions(connection), models.paused_tasks(connection)
        current = {key: self._registry.model(version) for key, version in in_use.items()}

        changes: list[Standing] = []
        wakings: dict[int, list[datetime]] = defaultdict(list)
        for key in sorted({*current, *standings}, key=lambda key: (bool(self._leader(key, current)), key)):
            model = current.get(key)
            outage, look_again = self._outage(connection, model, now)
            if key[0] in paused and key[1] == "live":
                outage = "the task is paused"
            lane = Lane(
                mode=key[1],
                model=model,
                model_by_version=self._registry.model,
                outage=outage,
                recalled=recalled,
                new_id=uuid4,
            )
            leader = self._leader(key, current)
            changes += self._score_lane(
                charts, lane, standings[key], standings[leader] if leader else {}, wakings
            )
            if model:
                for chart_id, chart in charts.items():
                    wakings[chart_id] += _wakings(chart, model, look_again)
        if self._model_failed:
            health.note_scoring_failure(connection)
            self._model_failed = False
        self._registry.keep_only(in_use.values())

        identifier_ids = facts.identifier_ids(connection, ids)
        scoring.replace_patients(
            connection, [row for one in charts.values() for row in census(one)], identifier_ids
        )
        scoring.queue_wakings(connection, {chart: min(times) for chart, times in wakings.items() if times})
        scoring.save_standings(connection, changes, identifier_ids)
        predictions = [standing.prediction for standing in changes]
        for_charts = [
            (seq, prediction.assessment)
            for seq, prediction in zip(log_predictions(connection, predictions), predictions, strict=True)
            if prediction.mode == "live" and prediction.action != "abstained"
        ]
        outbox.enqueue(connection, for_charts, list(self._site.settings.destinations))

    def _leader(self, key: LaneKey, current: Mapping[LaneKey, Model]) -> LaneKey | None:
        """The lane whose result this one is given: the live one, since that is what the doctor sees."""
        task = current[key].builder.task if key in current else self._site.tasks.get(key[0])
        if task is None or task.follows is None:
            return None
        return task.follows, "live" if (task.follows, "live") in current else key[1]

    def _score_lane(
        self,
        charts: Mapping[int, Chart],
        lane: Lane,
        standings: dict[int, list[Standing]],
        leaders: Mapping[int, list[Standing]],
        wakings: dict[int, list[datetime]],
    ) -> list[Standing]:
        """The lane's changes, which are also put into `standings` for any lane that follows it."""
        changes = []
        for chart_id, chart in charts.items():
            own = {one.prediction.assessment: one for one in standings[chart_id]}
            for decided in decide(chart, lane, standings[chart_id], leaders.get(chart_id, ())):
                assessment = decided.prediction.assessment
                scored = self._with_number(decided) if decided.has_number else decided
                if scored is _MODEL_FAILED:
                    wakings[chart_id].append(chart.known_at + _AFTER_FAILURE)
                if (
                    change := refused(decided, own.get(assessment), scored)
                    if isinstance(scored, str)
                    else scored
                ):
                    own[assessment] = change
                    changes.append(change)
            standings[chart_id] = list(own.values())
        return changes

    def _with_number(self, draft: Standing) -> Standing | str:
        """Or why the model gives none."""
        version = draft.prediction.model_version
        try:
            scorer = self._registry.scorer(version)
            score = scorer.explain(draft.prediction.streams)
        except ChartriskError as error:
            log.error("model_not_run", version=version, **describe(error))
            self._model_failed = True
            return _MODEL_FAILED
        if score.unknown_share > _MOST_UNKNOWN_SHARE:
            return "the notes are in a script that the model cannot read"
        model = self._registry.model(version)
        return with_risks(
            draft, model, score.probabilities, scorer.precision, score.omitted_tokens, score.factors
        )

    def _outage(
        self, connection: Connection, model: Model | None, now: datetime
    ) -> tuple[str | None, datetime | None]:
        """Why the task must abstain just now, if it must, and when that could change."""
        deadlines = []
        for feed in model.builder.task.minimum.feeds if model else ():
            if (minutes := self._site.settings.quiet_minutes(feed)) is not None:
                heard = inbox.last_heard_from(connection, feed)
                if heard is None or heard + timedelta(minutes=minutes) <= now:
                    return f"the feed {feed} has gone quiet", now + min(
                        _WHILE_QUIET, timedelta(minutes=minutes)
                    )
                deadlines.append(heard + timedelta(minutes=minutes))
        return None, min(deadlines, default=None)


def _wakings(chart: Chart, model: Model, look_again: datetime | None) -> list[datetime]:
    task, now = model.builder.task, chart.known_at
    times = [next_change(task, stay, now) for stay in chart.stays]
    if any(open_span(task, stay, now) for stay in chart.stays):
        times.append(look_again)
    return list(filter(None, times))
