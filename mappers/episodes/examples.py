"""Training examples from a site's history, each as it would have been seen at a moment in its window."""

import random
from collections.abc import Iterator, Sequence
from datetime import datetime

from msgspec.structs import replace

from mappers.chart.resolve import Stay, resolve
from mappers.chart.versions import known_since
from mappers.episodes.builder import StreamBuilder
from mappers.episodes.outcomes import labels, with_admission
from mappers.episodes.window import FOREGONE, Span, exclusion, first_event, open_span, spans
from mappers.facts import AnyFact
from mappers.streams import Example
from mappers.task import Task

# Each try resolves the chart again, so a stay with thousands of results must not try them all.
_MOST_MOMENTS_TRIED = 8


def examples(
    builder: StreamBuilder, facts: Sequence[AnyFact], now: datetime, leader: Task | None = None
) -> Iterator[Example | str]:
    """For each stay, an example or why it gives none. `leader` is the task that this one follows."""
    task = builder.task
    stays = resolve(facts, now).stays
    for own in stays:
        windows, stay = spans(task, own), with_admission(own, stays)
        if stay.person.identity.held:
            yield stay.person.identity.held
        elif not windows:
            yield "the window never opened"
        elif (happened := labels(task, stay, windows[0], now)) is None:
            yield "the outcome is not known"
        elif (given := _given(leader, stay, now)) is None:
            yield "the outcome of the task that it follows is not known"
        else:
            yield _example(builder, facts, stay, windows[0], happened, given)


def _given(leader: Task | None, stay: Stay, now: datetime) -> tuple[str, ...] | None:
    if leader is None:
        return ()
    windows = spans(leader, stay)
    happened = labels(leader, stay, windows[0], now) if windows else None
    return (
        None if happened is None else tuple(one.name for one in leader.outcome.classes if one.key in happened)
    )


def _example(
    builder: StreamBuilder,
    facts: Sequence[AnyFact],
    stay: Stay,
    span: Span,
    happened: tuple[str, ...],
    given: tuple[str, ...],
) -> Example | str:
    reason = "the stay was not yet known in its window"
    if event := first_event(builder.task, stay):
        if event <= span.opens_at:
            return FOREGONE
        span = replace(span, closes_at=min(span.closes_at, event))
    for moment in _moments(facts, stay, span):
        then = _same_stay(stay, resolve(facts, known_at=moment).stays)
        span_then = open_span(builder.task, then, moment) if then else None
        if then is None or span_then is None:
            continue
        streams = builder.streams(then, span_then, moment, given)
        refusal = exclusion(builder.task, then, span_then, moment, streams) or builder.shortfall(
            then, streams
        )
        if refusal is None:
            group = str(stay.person.identity.identifiers[0])
            return Example(streams=streams, labels=happened, group=group, moment=moment)
        reason = refusal
    return reason


def _moments(facts: Sequence[AnyFact], stay: Stay, span: Span) -> list[datetime]:
    """The times at which the engine would have scored, in a random order that is the same on every run.

    The last is among them, since it is the most likely to have enough input.
    """
    times = {known_since(fact) for fact in facts} | {span.opens_at}
    inside = sorted(time for time in times if span.holds(time))
    chance = random.Random(f"{stay.person.identity.identifiers[0]} {stay.visit.names[0]}")
    return list(dict.fromkeys([*chance.sample(inside, min(len(inside), _MOST_MOMENTS_TRIED)), inside[-1]]))


def _same_stay(stay: Stay, earlier: Sequence[Stay]) -> Stay | None:
    """The stay as it was known before later merges."""
    identity = stay.person.identity
    identifiers = {*identity.identifiers, *identity.retired}
    names = {*stay.visit.names, *stay.visit.retired_names}
    matching = (
        one
        for one in earlier
        if identifiers.intersection(one.person.identity.identifiers) and names.intersection(one.visit.names)
    )
    return min(matching, key=lambda one: one.arrived_at, default=None)


def ever_in_cohort(builder: StreamBuilder, stay: Stay) -> bool:
    """Errs towards yes: a stay counts whatever location it came to."""
    task = replace(builder.task, cohort=replace(builder.task.cohort, excluded_locations=()))
    return any(
        exclusion(task, stay, span, span.closes_at, builder.streams(stay, span, span.closes_at))
        in (None, FOREGONE)
        for span in spans(task, stay)
    )
