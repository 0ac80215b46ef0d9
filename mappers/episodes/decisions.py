"""What to say next about a chart: a new number, an amendment, an abstention, a withdrawal, or nothing."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from hashlib import blake2b
from uuid import UUID

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from mappers.chart.census import subject_of
from mappers.chart.resolve import Chart, Stay
from mappers.episodes.builder import StreamBuilder
from mappers.episodes.window import DAYS_A_YEAR, Span, after, age_in_days, exclusion, open_span, spans
from mappers.facts import Lab, Note
from mappers.prediction import Action, Mode, Prediction, Risk, Standing
from mappers.streams import Streams
from mappers.task import Presentation


class Model(Struct, frozen=True, kw_only=True):
    """What deciding needs to know of a trained model."""

    version: str
    family: str
    synthetic: bool
    # The youngest and oldest, in years, that it may score.
    ages: tuple[float, float]
    builder: StreamBuilder
    presentation: Presentation


class Lane(Struct, frozen=True, kw_only=True):
    """One task in one mode."""

    mode: Mode
    # None when the task no longer has a model in this mode.
    model: Model | None
    model_by_version: Callable[[str], Model]
    # Why no new number may be given just now, such as a quiet feed.
    outage: str | None = None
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
            reason = (
                "the patient's record was merged or renumbered"
                if merged
                else "the visit was cancelled or moved"
            )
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
    model = lane.model
    span = open_span(model.builder.task, stay, now) if model else None
    is_open = span is not None
    moment = now
    if model is None or span is None:
        # A closed window gets no new result, but the one it has is kept true, by the model that made it.
        if numbered is None:
            return None
        model = lane.model_by_version(numbered.prediction.model_version)
        moment = numbered.prediction.moment
        span = next(
            (one for one in reversed(spans(model.builder.task, stay)) if one.opens_at <= moment), None
        )
        if span is None:
            return _withdrawal(numbered, "the moment of the result is no longer inside a window", now)
        moment = min(moment, span.closes_at)

    task = model.builder.task
    given = (leader.prediction.risks[0].name,) if leader and leader.has_number else ()
    streams = model.builder.streams(stay, span, moment, given)
    if reason := exclusion(task, stay, span, moment, streams):
        return numbered and _withdrawal(numbered, reason, now)
    reason = model.builder.shortfall(stay, streams) or _beyond_model(model, stay, span, given)
    reason = reason or (lane.outage if is_open else None)
    if reason and numbered:
        return _withdrawal(numbered, reason, now)
    if reason and earlier and earlier.prediction.reason == reason:
        return None
    digest = _digest(model, stay, span, streams)
    if numbered and numbered.digest == digest:
        return None

    action: Action = "abstained" if reason else "scored"
    if numbered and not (is_open and set(numbered.basis) <= _fingerprints(stay, numbered.basis)):
        action = "amended"
    origins = _origins(streams)
    prediction = Prediction(
        assessment=earlier.prediction.assessment if earlier else lane.new_id(),
        revision=earlier.prediction.revision + 1 if earlier else 1,
        action=action,
        mode=lane.mode,
        task=task.name,
        title=task.title,
        intended_use=task.intended_use,
        code=model.presentation.code,
        shape=task.outcome.shape,
        model_version=model.version,
        model_family=model.family,
        synthetic=model.synthetic,
        subject=subject_of(stay.person, stay),
        moment=moment,
        known_at=now,
        expires_at=after(moment, model.presentation.valid_hours),
        data_as_of=max((observed_at for _, observed_at in origins), default=None),
        reason=reason,
        streams=streams,
        missing=tuple(key for key in model.builder.definition.inputs if key not in streams.labs),
    )
    used = [fact for fact in _inputs(stay) if (fact.key, fact.observed_at) in origins]
    basis = (_demographics(stay), *map(_fingerprint, used))
    return Standing(prediction=prediction, visit=stay.visit.names[0], digest=digest, basis=basis)


def with_risks(
    standing: Standing, model: Model, probabilities: Mapping[str, float], precision: str, omitted_tokens: int
) -> Standing:
    risks = [
        Risk(
            key=outcome.key,
            name=outcome.name,
            codings=outcome.codings,
            probability=probabilities[outcome.key],
            band=model.presentation.band(probabilities[outcome.key]),
        )
        for outcome in model.builder.task.outcome.classes
        if outcome.key in probabilities
    ]
    ranked = tuple(sorted(risks, key=lambda risk: -risk.probability))
    scored = replace(standing.prediction, risks=ranked, precision=precision, omitted_tokens=omitted_tokens)
    return replace(standing, prediction=scored)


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
    )
    return Standing(prediction=prediction, visit=earlier.visit)


def _origins(streams: Streams) -> set[tuple[str, datetime]]:
    origins = [value.origin for value in streams.labs.values()] + [
        passage.origin for passage in streams.passages
    ]
    return {(origin.key, origin.observed_at) for origin in origins if origin}


def _digest(model: Model, stay: Stay, span: Span, streams: Streams) -> str:
    """Equal for equal inputs, whichever message brought them. A new measurement of the same value differs."""
    labs = [
        (key, lab.value, lab.origin.observed_at.timestamp() if lab.origin else None)
        for key, lab in streams.labs.items()
    ]
    subject = (stay.person.identity.identifiers[0], stay.person.birth_date)
    return _hash((model.version, subject, span.anchor.timestamp(), labs, streams.text, streams.given))


def _inputs(stay: Stay) -> list[Lab | Note]:
    return [*stay.labs, *stay.notes]


def _fingerprints(stay: Stay, basis: Sequence[str]) -> set[str]:
    """Hashes only the facts of the basis' times, since a long stay has tens of thousands."""
    times = {fingerprint.partition(" ")[0] for fingerprint in basis}
    current = (fact for fact in _inputs(stay) if str(fact.observed_at.timestamp()) in times)
    return {_demographics(stay), *map(_fingerprint, current)}


def _fingerprint(fact: Lab | Note) -> str:
    content = (fact.item, fact.value) if isinstance(fact, Lab) else fact.text
    return f"{fact.observed_at.timestamp()} {_hash((fact.key, content))}"


def _demographics(stay: Stay) -> str:
    return _hash((stay.person.birth_date, stay.person.sex))


def _hash(value: object) -> str:
    return blake2b(msgspec.json.encode(value), digest_size=12).hexdigest()
