"""What happened to a stay, by the rules in the task file. An outcome not yet knowable is no label."""

from datetime import datetime

from mappers.chart.resolve import Stay
from mappers.episodes.window import Span, after, matches, matching_prefix
from mappers.facts import Culture
from mappers.task import OutcomeClass, Task


def labels(task: Task, stay: Stay, span: Span, now: datetime) -> tuple[str, ...] | None:
    """The keys of the classes that happened, or None while that cannot be known."""
    for given in reversed(stay.labels):
        if given.task == task.name and given.classes is not None:
            return given.classes
    outcome = task.outcome
    horizon = None if outcome.horizon_hours is None else after(span.anchor, outcome.horizon_hours)
    over_at = min(filter(None, (stay.ended_at, horizon)), default=None)
    if over_at is None or after(over_at, outcome.settle_hours) > now:
        return None
    final = [diagnosis for diagnosis in stay.diagnoses if diagnosis.stage == "final"]
    for rule in outcome.classes:
        if (rule.diagnoses and not final) or (rule.culture and not _cultures(rule, stay, span)):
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
        if rule.otherwise
        or any(matching_prefix(diagnosis, rule.diagnoses) for diagnosis in final)
        or any(_is_pathogen(rule, culture) for culture in _cultures(rule, stay, span))
        or any(time <= over_at for time in _event_times(rule, stay))
    )
    return (happened[:1] or None) if outcome.shape == "multiclass" else happened


def _event_times(rule: OutcomeClass, stay: Stay) -> list[datetime]:
    visit = stay.visit
    times = [time for time, kind in visit.classes if kind == rule.patient_class]
    times += [time for time, place in visit.locations if matches(place, rule.locations)]
    times += [order.observed_at for order in stay.orders if order.item in rule.ordered]
    if rule.death and stay.person.died_at:
        times.append(stay.person.died_at)
    return times


def _cultures(rule: OutcomeClass, stay: Stay, span: Span) -> list[Culture]:
    """Cultures of this window that have an answer. "No growth so far" is not one."""
    return [
        culture
        for culture in stay.cultures
        if rule.culture
        and culture.item == rule.culture
        and span.anchor <= culture.observed_at <= span.closes_at
        and (culture.growth or (culture.growth is False and culture.status != "preliminary"))
    ]


def _is_pathogen(rule: OutcomeClass, culture: Culture) -> bool:
    name = culture.organism.display.casefold() if culture.organism else ""
    return bool(culture.growth) and not any(part.casefold() in name for part in rule.contaminants)
