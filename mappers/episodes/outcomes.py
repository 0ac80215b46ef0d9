"""What happened to a stay, by the rules in the task file. An outcome not yet knowable is no label."""

from collections.abc import Sequence
from datetime import datetime

from msgspec.structs import replace

from mappers.chart.resolve import Stay
from mappers.chart.versions import UNSETTLED
from mappers.chart.visits import LONGEST_WALK_IN
from mappers.episodes.window import Span, after, event_times, matching_prefix
from mappers.facts import DIED, Culture
from mappers.task import OutcomeClass, Task

_HOURS_TO_REACH_A_WARD = 6


def with_admission(stay: Stay, stays: Sequence[Stay]) -> Stay:
    """The whole course of a walk-in that led to an admission under another visit number."""
    visit = stay.visit
    if visit.admitted:
        return stay
    left = visit.discharged_at or after(stay.arrived_at, LONGEST_WALK_IN.total_seconds() / 3600)
    admissions = (
        other
        for other in stays
        if other.person is stay.person
        and other.visit.admitted
        and stay.arrived_at <= other.arrived_at <= after(left, _HOURS_TO_REACH_A_WARD)
    )
    if (admission := min(admissions, key=lambda one: one.arrived_at, default=None)) is None:
        return stay
    whole = replace(
        visit,
        admitted=True,
        discharged_at=admission.visit.discharged_at,
        disposition=admission.visit.disposition,
        classes=visit.classes + admission.visit.classes,
        locations=visit.locations + admission.visit.locations,
    )
    return replace(stay, visit=whole, is_last=admission.is_last)


def labels(task: Task, stay: Stay, span: Span, now: datetime) -> tuple[str, ...] | None:
    """The keys of the classes that happened, or None while that cannot be known."""
    outcome = task.outcome
    for given in reversed(stay.labels):
        if given.task == task.name and given.classes is not None:
            # A class that has since been renamed would read as a negative.
            return given.classes if {rule.key for rule in outcome.classes}.issuperset(given.classes) else None
    horizon = None if outcome.horizon_hours is None else after(span.anchor, outcome.horizon_hours)
    died_at = _died_at(stay, horizon)
    over_at = min(filter(None, (stay.visit.discharged_at, died_at, horizon)), default=None)
    if over_at is None or after(over_at, outcome.settle_hours) > now:
        return None
    # A death of which only the news has a date may have been this stay's end.
    in_doubt = stay.is_last and not (stay.person.death_is_dated or stay.visit.disposition)
    if in_doubt and not (died_at and died_at <= over_at) and any(rule.death for rule in outcome.classes):
        return None
    final = [diagnosis for diagnosis in stay.diagnoses if diagnosis.stage == "final"]
    for rule in outcome.classes:
        if (rule.diagnoses and not final) or (rule.culture and not _is_answered(rule, stay, span)):
            return None
    if outcome.shape == "multiclass":
        # The first diagnosis is the principal one. Where classes overlap, the longest prefix wins.
        for diagnosis in final:
            closest = max(outcome.classes, key=lambda rule: matching_prefix(diagnosis, rule.diagnoses))
            if matching_prefix(diagnosis, closest.diagnoses):
                return (closest.key,)
    happened = tuple(
        rule.key
        for rule in outcome.classes
        if any(matching_prefix(diagnosis, rule.diagnoses) for diagnosis in final)
        or any(_is_pathogen(rule, culture) for culture in _cultures(rule, stay, span))
        or any(time <= over_at for time in event_times(rule, stay))
        or (rule.death and died_at and died_at <= over_at)
    )
    if outcome.shape != "multiclass":
        return happened
    return (*happened, *(rule.key for rule in outcome.classes if rule.otherwise))[:1] or None


def _died_at(stay: Stay, horizon: datetime | None) -> datetime | None:
    """When the stay ended in death, if it did. A later death is another visit's, or nobody's."""
    visit, died_at = stay.visit, stay.person.died_at
    if (visit.disposition or "").upper() in DIED:
        # The discharge may be dated a little before the death, or be all that tells of it.
        return stay.ended_at
    if horizon and not visit.discharged_at:
        return died_at
    return died_at if died_at and visit.covers(max(died_at, stay.arrived_at)) else None


def _cultures(rule: OutcomeClass, stay: Stay, span: Span) -> list[Culture]:
    return [
        culture
        for culture in stay.cultures
        if rule.culture
        and culture.item == rule.culture
        and span.anchor <= culture.observed_at <= span.closes_at
    ]


def _is_answered(rule: OutcomeClass, stay: Stay, span: Span) -> bool:
    """A pathogen settles it, and otherwise each sample needs its answer. "No growth so far" is not one."""
    cultures = _cultures(rule, stay, span)
    answered = {
        one.observed_at
        for one in cultures
        if one.growth or (one.growth is False and one.status not in UNSETTLED)
    }
    pending = {one.observed_at for one in cultures if one.status in UNSETTLED} - answered
    return any(_is_pathogen(rule, one) for one in cultures) or bool(answered and not pending)


def _is_pathogen(rule: OutcomeClass, culture: Culture) -> bool:
    name = culture.organism.display.casefold() if culture.organism else ""
    return bool(culture.growth) and not any(part.casefold() in name for part in rule.contaminants)
