"""What to say next about a chart: a new number, an amendment, an abstention, a withdrawal, or nothing."""

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from uuid import UUID

from msgspec import Struct
from msgspec.structs import replace

from mappers.chart.resolve import Chart, Stay
from mappers.episodes import fingerprints
from mappers.episodes.drafts import Model, Occasion, draft
from mappers.episodes.window import DAYS_A_YEAR, Span, age_in_days, exclusion, open_span, spans
from mappers.prediction import Action, Mode, Standing
from mappers.streams import Streams

# Why a result is withdrawn when its stay is no longer that patient's at all.
MERGED = "the patient's record was merged or renumbered"
CANCELLED = "the visit was cancelled or moved"


class Lane(Struct, frozen=True, kw_only=True):
    """One task in one mode."""

    mode: Mode
    # None when the task no longer has a model in this mode.
    model: Model | None
    model_by_version: Callable[[str], Model]
    # Why no new number may be given just now, such as a quiet feed.
    outage: str | None = None
    recalled: frozenset[str] = frozenset()
    new_id: Callable[[], UUID]


def decide(
    chart: Chart, lane: Lane, standings: Sequence[Standing], leaders: Sequence[Standing] = ()
) -> Iterator[Standing]:
    """What changes. A new number comes without its risks, which `with_risks` adds.

    `leaders` are the standings of the task that this one follows.
    """
    unmatched = list(standings)
    for stay in chart.stays:
        earlier = _standing_of(stay, unmatched)
        if earlier:
            unmatched.remove(earlier)
        if change := _decide_stay(stay, chart.known_at, lane, earlier, _standing_of(stay, leaders)):
            yield change
    current = {name for person in chart.people for name in person.identity.identifiers}
    for earlier in unmatched:
        if earlier.has_number:
            merged = earlier.prediction.subject.identifiers[0] not in current
            reason = MERGED if merged else CANCELLED
            yield _withdrawal(earlier, reason, chart.known_at)


def _standing_of(stay: Stay, standings: Sequence[Standing]) -> Standing | None:
    names = (*stay.visit.names, *stay.visit.retired_names)
    own = [
        standing
        for standing in standings
        if standing.visit in names
        and standing.prediction.subject.identifiers[0] in stay.person.identity.identifiers
    ]
    return min(own, key=lambda one: (not one.has_number, names.index(one.visit)), default=None)


def _decide_stay(
    stay: Stay, now: datetime, lane: Lane, earlier: Standing | None, leader: Standing | None
) -> Standing | None:
    numbered = earlier if earlier and earlier.has_number else None
    occasion = _occasion(stay, now, lane, numbered)
    if not isinstance(occasion, Occasion):
        return _withdrawal(numbered, occasion, now) if numbered and occasion else None
    model, span = occasion.model, occasion.span
    given = (leader.prediction.risks[0].name,) if leader and leader.has_number else ()
    streams = model.builder.streams(stay, span, occasion.moment, given)
    if reason := exclusion(model.builder.task, stay, span, occasion.moment, streams):
        return numbered and _withdrawal(numbered, reason, now)
    reason = model.builder.shortfall(stay, streams) or _beyond_model(model, stay, span, given)
    reason = reason or (lane.outage if occasion.is_open else None)
    if reason and numbered:
        return _withdrawal(numbered, reason, now)
    if reason and earlier and earlier.prediction.reason == reason:
        return None

    digest = fingerprints.of_inputs(model.version, stay, span, streams)
    action: Action = "abstained" if reason else "scored"
    versions = {model.version}
    if numbered:
        recalled = not lane.recalled.isdisjoint(numbered.versions)
        if numbered.digest == digest and not recalled:
            return None
        if recalled or not occasion.is_open or not fingerprints.still_stand(numbered.basis, stay):
            action = "amended"
        else:
            versions.update(numbered.versions)
    prediction = draft(
        occasion,
        stay,
        streams,
        assessment=earlier.prediction.assessment if earlier else lane.new_id(),
        revision=earlier.prediction.revision + 1 if earlier else 1,
        mode=lane.mode,
        known_at=now,
    )
    return Standing(
        prediction=replace(prediction, action=action, reason=reason),
        visit=stay.visit.names[0],
        digest=digest,
        basis=fingerprints.of_basis(stay, streams),
        versions=tuple(sorted(versions)),
    )


def refused(change: Standing, earlier: Standing | None, reason: str) -> Standing | None:
    """What takes the place of a new number that the model turned out unable to give."""
    if earlier and earlier.has_number:
        return _withdrawal(earlier, reason, change.prediction.known_at)
    if earlier and earlier.prediction.reason == reason:
        return None
    return replace(change, prediction=replace(change.prediction, action="abstained", reason=reason))


def _occasion(stay: Stay, now: datetime, lane: Lane, numbered: Standing | None) -> Occasion | str | None:
    """Which model scores the stay at which moment; or why its number must go; or None for neither."""
    if lane.model and (span := open_span(lane.model.builder.task, stay, now)):
        return Occasion(model=lane.model, span=span, moment=now, is_open=True)
    if numbered is None:
        return None
    # A closed window gets no new result, but the one it has is kept true, by the model that made it.
    version, moment = numbered.prediction.model_version, numbered.prediction.moment
    if version in lane.recalled:
        return "the model was recalled"
    model = lane.model_by_version(version)
    span = next((one for one in reversed(spans(model.builder.task, stay)) if one.opens_at <= moment), None)
    if span is None:
        return "the moment of the result is no longer inside a window"
    if span.holds(now):
        return "the model is no longer in use"
    return Occasion(model=model, span=span, moment=min(moment, span.closes_at), is_open=False)


def _beyond_model(model: Model, stay: Stay, span: Span, given: tuple[str, ...]) -> str | None:
    birth = stay.person.birth_date
    if birth and not model.ages[0] <= age_in_days(birth, span.anchor) / DAYS_A_YEAR <= model.ages[1]:
        return "the patient's age is outside the ages that the model was trained on"
    if model.builder.task.follows and not given:
        return f"the task {model.builder.task.follows} has no result to follow"
    return None


def _withdrawal(earlier: Standing, reason: str, now: datetime) -> Standing:
    """Keeps the earlier subject, since that is whose chart the number is on."""
    prediction = replace(
        earlier.prediction,
        revision=earlier.prediction.revision + 1,
        action="withdrawn",
        known_at=now,
        risks=(),
        reason=reason,
        streams=Streams(),
        missing=(),
        stale=(),
        names={},
        factors=(),
    )
    return Standing(prediction=prediction, visit=earlier.visit)
