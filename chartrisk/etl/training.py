"""Trains a task's model on the site's own history, and registers it in shadow."""

from collections import Counter
from collections.abc import Callable, Iterator
from datetime import datetime

import msgspec
from sqlalchemy import Engine

from chartrisk.site.folder import Site
from chartrisk.tables.destination import checkpoints_beside
from db import facts, models
from db.connection import clock
from inference.bundle import Bundle
from mappers.chart.resolve import resolve
from mappers.episodes.builder import StreamBuilder
from mappers.episodes.examples import ever_in_cohort, examples
from mappers.facts import AnyFact, Note
from mappers.streams import Example
from mappers.task import ModelChoice

Progress = Callable[[str, int, int], None]

DEFINITION = "streams.json"
_CHARTS_AT_ONCE = 200


def history(engine: Engine, progress: Progress) -> Iterator[tuple[list[AnyFact], datetime]]:
    """Each chart's facts, with the time at which reading began."""
    with engine.connect() as connection:
        now, charts = clock(connection), facts.all_charts(connection)
    for start in range(0, len(charts), _CHARTS_AT_ONCE):
        with engine.connect() as connection:
            loaded = facts.load_charts(connection, charts[start : start + _CHARTS_AT_ONCE])
        for own in loaded.values():
            yield own, now
        progress("Reading the history", start + len(loaded), len(charts))


def gather_examples(
    site: Site, engine: Engine, name: str, progress: Progress
) -> tuple[list[Example], Counter[str]]:
    """The examples, and how many stays were left out for each reason."""
    builder = StreamBuilder(site.definition(name))
    leader = site.tasks[builder.task.follows] if builder.task.follows else None
    found: list[Example] = []
    left_out: Counter[str] = Counter()
    for own, now in history(engine, progress):
        for example in examples(builder, own, now, leader):
            if isinstance(example, str):
                left_out[example] += 1
            else:
                found.append(example)
    return found, left_out


def train_task(
    site: Site,
    engine: Engine,
    name: str,
    found: list[Example],
    *,
    model: ModelChoice,
    seed: int,
    actor: str,
    progress: Progress,
) -> Bundle:
    from inference.drift import PROFILE, profile
    from inference.training import train

    definition = site.definition(name)
    task, definition_json = definition.task, msgspec.json.encode(definition)
    with checkpoints_beside(site.state / name) as checkpoints:
        bundle = train(
            found,
            shape=task.outcome.shape,
            classes=[outcome.key for outcome in task.outcome.classes],
            inputs=definition.inputs,
            model=model,
            language=site.settings.language,
            seed=seed,
            synthetic=site.settings.kind == "demo",
            attachments={
                DEFINITION: definition_json,
                PROFILE: msgspec.json.encode(profile(found, definition.inputs)),
            },
            progress=progress,
            checkpoints=checkpoints,
            task=task,
        )
    with engine.begin() as connection:
        models.register(
            connection,
            version=bundle.version,
            task=name,
            manifest=bundle.manifest,
            definition=definition_json,
            files=bundle.files,
            actor=actor,
        )
    return bundle


def corpus(
    site: Site,
    engine: Engine,
    progress: Progress,
    leave_out_task: str | None,
    say: Callable[[str], None],
) -> list[str]:
    """The site's notes for pre-training, less restricted ones and those of that task's cohort."""
    builder = StreamBuilder(site.definition(leave_out_task)) if leave_out_task else None
    texts: dict[str, None] = {}
    left_out: Counter[str] = Counter()
    for own, now in history(engine, progress):
        chart = resolve(own, now)
        in_cohort = builder and any(ever_in_cohort(builder, stay) for stay in chart.stays)
        notes = [note for stay in chart.stays for note in stay.notes]
        for note in (*notes, *(fact for _, fact in chart.unplaced if isinstance(fact, Note))):
            if in_cohort:
                left_out[f"the patient is in the cohort of {leave_out_task}"] += 1
            elif note.restricted:
                left_out["the note is restricted"] += 1
            elif note.text in texts:
                left_out["another note has the same text"] += 1
            elif note.text:
                texts[note.text] = None
    say(f"Notes seen: {len(texts) + left_out.total()}")
    for reason, count in left_out.most_common():
        say(f"  {count:>7} left out: {reason}")
    say(f"Kept: {len(texts)}")
    return list(texts)
