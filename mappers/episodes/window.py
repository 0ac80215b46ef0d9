"""Who a task is for, and when."""

from collections.abc import Iterable
from datetime import date, datetime, timedelta
from fnmatch import fnmatchcase

from msgspec import Struct

from mappers.chart.resolve import Stay
from mappers.chart.versions import known_since
from mappers.facts import Diagnosis
from mappers.streams import Streams
from mappers.task import OutcomeClass, Task

DAYS_A_YEAR = 365.25
FOREGONE = "the outcome has already happened"


class Span(Struct, frozen=True):
    """One opening of a task's window."""

    anchor: datetime
    opens_at: datetime
    closes_at: datetime

    def holds(self, moment: datetime) -> bool:
        return self.opens_at <= moment < self.closes_at


def spans(task: Task, stay: Stay) -> list[Span]:
    """The stay's windows in order. An order placed while one is open, like a second bottle, starts none."""
    window = task.window
    if window.anchor == "arrival":
        anchors = [stay.arrived_at]
    else:
        anchors = sorted(order.observed_at for order in stay.orders if order.item == window.anchor)
    found: list[Span] = []
    for anchor in anchors:
        opens_at, closes_at = after(anchor, window.opens_hours), after(anchor, window.closes_hours)
        closes_at = min(closes_at, stay.ended_at or closes_at)
        if opens_at < closes_at and not (found and anchor < found[-1].closes_at):
            found.append(Span(anchor, opens_at, closes_at))
    return found


def open_span(task: Task, stay: Stay, moment: datetime) -> Span | None:
    return next((span for span in spans(task, stay) if span.holds(moment)), None)


def next_change(task: Task, stay: Stay, now: datetime) -> datetime | None:
    """When time alone next changes what counts: a window opens, or something dated ahead comes due."""
    ahead = [span for span in spans(task, stay) if span.closes_at > now]
    if not ahead:
        return None
    times = [span.opens_at for span in ahead]
    times += [lab.observed_at for lab in stay.labs] + [note.observed_at for note in stay.notes]
    times += [time for time, _ in (*stay.visit.classes, *stay.visit.locations)]
    return min((time for time in times if now < time < ahead[-1].closes_at), default=None)


def after(time: datetime, hours: float) -> datetime:
    """Feeds send years 1 and 9999 for "unknown", where the sum has no date."""
    try:
        return time + timedelta(hours=hours)
    except OverflowError:
        return time


def age_in_days(birth_date: date, time: datetime) -> int:
    # A newborn's arrival can fall on the day before its birth when the time is given in UTC.
    days = (time.date() - birth_date).days
    return 0 if days == -1 else days


def exclusion(task: Task, stay: Stay, span: Span, moment: datetime, streams: Streams) -> str | None:
    """Why the stay is outside the cohort at that moment, if it is."""
    cohort = task.cohort
    classes = _so_far(stay.visit.classes, moment)
    if cohort.classes and set(cohort.classes).isdisjoint(classes):
        return "the patient class is outside the cohort"
    if birth := stay.person.birth_date:
        years = (
            span.anchor.year - birth.year - ((span.anchor.month, span.anchor.day) < (birth.month, birth.day))
        )
        if age_in_days(birth, span.anchor) < cohort.min_age_days or years > cohort.max_age_years:
            return "the patient's age is outside the cohort"
    if any(matches(place, cohort.excluded_locations) for place in _so_far(stay.visit.locations, moment)):
        return "the patient has been in a location that the cohort excludes"
    # Diagnoses are listed anew in each update, so one counts from when it was made or first known.
    made = (fact for fact in stay.diagnoses if min(fact.observed_at, known_since(fact)) <= moment)
    if cohort.diagnoses and not any(matching_prefix(fact, cohort.diagnoses) for fact in made):
        return "the stay has none of the cohort's diagnoses"
    complaint = " ".join(one.text for one in streams.passages if one.section == "chief_complaint").casefold()
    if cohort.complaints and not any(word.casefold() in complaint for word in cohort.complaints):
        return "the chief complaint is outside the cohort"
    event = first_event(task, stay)
    return FOREGONE if event and event <= moment else None


def event_times(rule: OutcomeClass, stay: Stay) -> list[datetime]:
    """When the stay had the transfers and orders that the rule asks for."""
    times = [time for time, kind in stay.visit.classes if kind == rule.patient_class]
    times += [time for time, place in stay.visit.locations if matches(place, rule.locations)]
    return times + [order.observed_at for order in stay.orders if order.item in rule.ordered]


def first_event(task: Task, stay: Stay) -> datetime | None:
    """From then on the inputs tell of the outcome, and no longer foretell it."""
    return min((time for rule in task.outcome.classes for time in event_times(rule, stay)), default=None)


def _so_far(history: Iterable[tuple[datetime, str]], moment: datetime) -> list[str]:
    """The first entry holds from the arrival, even if its message was written later."""
    return [value for index, (time, value) in enumerate(history) if time <= moment or index == 0]


def matches(location: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(location.casefold(), pattern.casefold()) for pattern in patterns)


def matching_prefix(diagnosis: Diagnosis, prefixes: Iterable[str]) -> int:
    """The length of the longest prefix that the diagnosis has, or 0. ICD codes come with and without dots."""
    codes = [_bare(code.code) for code in diagnosis.codes]
    return max(
        (len(bare) for bare in map(_bare, prefixes) for code in codes if code.startswith(bare)), default=0
    )


def _bare(code: str) -> str:
    return code.replace(".", "").strip().upper()
