"""Evaluates on a site's own history: a task's training procedure, or a registered model."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime

import msgspec
from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import Engine

from chartrisk.etl.registry import Registry
from chartrisk.etl.training import Progress, history
from chartrisk.registry.lookup import find_model
from chartrisk.reports.plan import Cohort, Plan, evaluate_fixed, evaluate_procedure
from chartrisk.site.folder import Site
from db import models
from inference.bundle import Bundle
from inference.evaluation.evidence import Evaluation, Subject
from inference.evaluation.splits import Split
from inference.evaluation.trials import Procedure, risks_of
from mappers.episodes.builder import Definition, StreamBuilder
from mappers.episodes.examples import examples
from mappers.errors import ChartriskError, SettingsError
from mappers.streams import Example, Streams
from mappers.task import ModelChoice, Task

# Of patients with a class and without it. Below that, even the intervals mean nothing.
MIN_PATIENTS = 10
_SEXES = {0.0: "female", 1.0: "male"}
_WHICH = (
    "One prediction of each stay was evaluated. Of the moments in the task's window at which the engine "
    "would have scored, it is one drawn at random, with only what was known by then. In service a stay is "
    "scored at all of them, so more stays will raise an alert at some time than the tables show."
)
_GIVEN = "The result of the task {} is an input. The tested stays had its prediction, not the true outcome."


class _Stays(Struct, frozen=True):
    examples: list[Example] = []
    # For a task that follows another, that task's example of each stay.
    leading: list[Example] = []
    left_out: Counter[str] = msgspec.field(default_factory=Counter)


def evaluate_site(
    site: Site,
    engine: Engine,
    name: str,
    *,
    model: ModelChoice | None = None,
    plan: Plan | None = None,
    seed: int = 0,
    progress: Progress = lambda stage, done, total: None,
) -> Evaluation:
    """`name` is a task, or a registered model's version or its start. `model` and `plan` are for a task."""
    if name in site.tasks:
        return _evaluate_task(site, engine, name, model, plan or Plan(), seed, progress)
    with engine.connect() as connection:
        try:
            entry = find_model(connection, name)
        except ChartriskError:
            raise SettingsError(
                f"{name!r} is neither a task ({', '.join(site.tasks)}) nor one version in "
                "`chartrisk models list`. A model's file needs --table."
            ) from None
        registered = models.list_models(connection)
    return _evaluate_version(site, engine, entry, registered, seed, progress)


def _evaluate_task(
    site: Site,
    engine: Engine,
    name: str,
    model: ModelChoice | None,
    plan: Plan,
    seed: int,
    progress: Progress,
) -> Evaluation:
    def procedure(definition: Definition, choice: ModelChoice | None) -> Procedure:
        outcome = definition.task.outcome
        return Procedure(
            shape=outcome.shape,
            classes=[one.key for one in outcome.classes],
            inputs=definition.inputs,
            model=choice or site.model_of(definition.task),
            language=site.settings.language,
            seed=seed,
        )

    definition = site.definition(name)
    leader = site.definition(definition.task.follows) if definition.task.follows else None
    stays = _gather(engine, StreamBuilder(definition), StreamBuilder(leader) if leader else None, progress)
    _check_enough(stays, definition.task, "The site's history has")

    def serving(split: Split) -> list[Streams]:
        tested = [stays.examples[row] for row in split.test]
        if leader is None:
            return [example.streams for example in tested]
        bundle = procedure(leader, None).fit([stays.leading[row] for row in split.train], progress)
        return _given(tested, [stays.leading[row] for row in split.test], bundle, leader.task)

    own = procedure(definition, model)
    subject = _subject(site, definition.task, own.model.family, stays)
    return evaluate_procedure(subject, _cohort(stays.examples), own, plan, progress, serving)


def _evaluate_version(
    site: Site,
    engine: Engine,
    entry: models.Registered,
    registered: Sequence[models.Registered],
    seed: int,
    progress: Progress,
) -> Evaluation:
    def bundle_of(version: str) -> Bundle:
        with engine.connect() as connection:
            return Bundle.from_files(models.load_files(connection, version))

    registry = Registry(site, engine)
    model = registry.model(entry.version)
    task, trainings = model.builder.task, [(model.builder, entry.created_at)]
    leader = None
    if task.follows:
        in_use = {one.mode: one for one in registered if one.task == task.follows}
        if (leader := in_use.get("live") or in_use.get("shadow")) is None:
            raise ChartriskError(f"{task.name} follows {task.follows}, which has no model. Train one first.")
        trainings.append((registry.model(leader.version).builder, leader.created_at))
    leading = trainings[1][0] if leader else None
    stays = _gather(engine, model.builder, leading, progress, trainings, model.ages)
    trained = f"{max(time for _, time in trainings):%Y-%m-%d %H:%M %Z}"
    _check_enough(stays, task, f"Of patients who had no labelled stay at training ({trained}), there are")

    rows = [example.streams for example in stays.examples]
    if leader and leading:
        rows = _given(stays.examples, stays.leading, bundle_of(leader.version), leading.task)
    bundle = bundle_of(entry.version)
    subject = _subject(site, replace(task, result=model.presentation), model.family, stays)
    note = (
        f"Only patients who had no labelled stay when the model was trained ({trained}) were tested. "
        "Their inputs were built by the model's own definition, not today's task file."
    )
    subject = replace(subject, notes=(note, *subject.notes))
    return evaluate_fixed(subject, _cohort(stays.examples), bundle, risks_of(bundle, rows), seed)


def _gather(
    engine: Engine,
    builder: StreamBuilder,
    leader: StreamBuilder | None,
    progress: Progress,
    trainings: Sequence[tuple[StreamBuilder, datetime]] = (),
    ages: tuple[float, float] = (0, float("inf")),
) -> _Stays:
    """Leaves out the patients who gave an example to any of the `trainings`."""
    stays = _Stays()
    for facts, now in history(engine, progress):
        # By when facts reached us: history that was imported later was not there to train on.
        was_trained_on = any(
            isinstance(example, Example)
            for own, then in trainings
            for example in examples(own, [one for one in facts if (one.received_at or then) <= then], then)
        )
        # Each gives one answer for each stay, in the same order.
        leading = list(examples(leader, facts, now)) if leader else []
        for index, example in enumerate(examples(builder, facts, now, leader.task if leader else None)):
            if isinstance(example, str):
                stays.left_out[example] += 1
            elif was_trained_on:
                stays.left_out["the patient had a labelled stay when the model was trained"] += 1
            elif (age := example.streams.labs.get("age")) and not ages[0] <= age.value <= ages[1]:
                stays.left_out["the model gives no number at the patient's age"] += 1
            elif not leader:
                stays.examples.append(example)
            elif isinstance(led := leading[index], Example) and (led.moment or now) <= (
                example.moment or now
            ):
                stays.examples.append(example)
                stays.leading.append(led)
            else:
                stays.left_out["the task that it follows had no prediction by then"] += 1
    return stays


def _check_enough(stays: _Stays, task: Task, lead: str) -> None:
    having, lacking = max(
        (
            [
                len({one.group for one in stays.examples if (outcome.key in one.labels) == side})
                for side in (True, False)
            ]
            for outcome in task.outcome.classes
        ),
        key=min,
    )
    if min(having, lacking) < MIN_PATIENTS:
        reasons = "".join(f"\n{count:>7} left out: {why}" for why, count in stays.left_out.most_common())
        raise ChartriskError(
            f"Too few patients to evaluate. {lead} {having} with the outcome and {lacking} without, and at "
            f"least {MIN_PATIENTS} of each are needed. Wait for outcomes, or import more history.{reasons}"
        )


def _given(
    tested: Sequence[Example], leading: Sequence[Example], bundle: Bundle, task: Task
) -> list[Streams]:
    """The streams with the leading task's most probable class, as in service."""
    named = risks_of(bundle, [example.streams for example in leading]).argmax(axis=1)
    return [
        replace(example.streams, given=(task.outcome.classes[index].name,))
        for example, index in zip(tested, named, strict=True)
    ]


def _cohort(found: Sequence[Example]) -> Cohort:
    labs = [example.streams.labs for example in found]
    return Cohort(
        examples=found,
        ages=[own["age"].value if "age" in own else None for own in labs],
        sexes=[_SEXES[own["sex"].value] if "sex" in own else None for own in labs],
    )


def _subject(site: Site, task: Task, family: str, stays: _Stays) -> Subject:
    patients = len({example.group for example in stays.examples})
    return Subject(
        title=task.title,
        task=task.name,
        family=family,
        shape=task.outcome.shape,
        classes={one.key: one.name for one in task.outcome.classes},
        synthetic=site.settings.kind == "demo",
        intended_use=task.intended_use,
        bands=task.result.bands,
        notes=(_WHICH, *([_GIVEN.format(task.follows)] if task.follows else [])),
        flow=(
            f"Stays seen: {len(stays.examples) + stays.left_out.total()}",
            *(f"Left out, as {why}: {count}" for why, count in stays.left_out.most_common()),
            f"Labelled: {len(stays.examples)}, of {patients} patients",
        ),
    )
