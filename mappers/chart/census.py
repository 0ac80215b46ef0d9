"""What a resolved chart says about each patient: when they are here, and what an operator should look at."""

from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta

from msgspec import Struct

from mappers.chart.resolve import Chart, Person, Stay
from mappers.chart.visits import is_external_name
from mappers.episodes.window import after
from mappers.prediction import Subject

# Results still come after a discharge. With no discharge, a patient is taken to have left after this long.
_HOURS_AFTER_DISCHARGE = 48
_HOURS_OF_WALK_IN = 72
_HOURS_OF_ADMISSION = 24 * 180
# A sender's clock may be minutes ahead. More than this is a time zone.
_FAR_AHEAD = timedelta(minutes=45)


class Presence(Struct, frozen=True, kw_only=True):
    subject: Subject
    present_since: datetime | None
    present_until: datetime | None
    problems: tuple[str, ...]


def subject_of(person: Person, stay: Stay | None) -> Subject:
    return Subject(
        identifiers=person.identity.identifiers,
        name=person.name,
        birth_date=person.birth_date,
        sex=person.sex,
        visits=tuple(filter(is_external_name, stay.visit.names)) if stay else (),
        visit_source=stay.visit.source if stay else None,
    )


def census(chart: Chart) -> list[Presence]:
    rows = []
    for person in chart.people:
        stay = max((stay for stay in chart.stays if stay.person is person), key=_until, default=None)
        rows.append(
            Presence(
                subject=subject_of(person, stay),
                present_since=stay.arrived_at if stay else None,
                present_until=_until(stay) if stay else None,
                problems=tuple(_problems(chart, person, stay)),
            )
        )
    return rows


def _problems(chart: Chart, person: Person, stay: Stay | None) -> Iterator[str]:
    """Why the patient gets no number, or one that lacks something which was sent."""
    if person.identity.held:
        yield f"held: {person.identity.held}"
    if person.doubted_messages:
        yield f"left out for another birth date: {_listed(person.doubted_messages)}"
    if stay is None:
        return
    unplaced = [fact for owner, fact in chart.unplaced if owner is person]
    if strays := {fact.message_id for fact in unplaced if stay.visit.covers(fact.observed_at)}:
        yield f"left out for fitting no visit: {_listed(strays)}"
    if stay.arrived_at - chart.known_at > _FAR_AHEAD:
        yield "the arrival is in the future; check the feed's timezone"


def _listed(messages: Iterable[int]) -> str:
    return f"message {', '.join(map(str, sorted(messages)[-10:]))}"


def _until(stay: Stay) -> datetime:
    if stay.ended_at:
        return after(stay.ended_at, _HOURS_AFTER_DISCHARGE)
    return after(stay.arrived_at, _HOURS_OF_ADMISSION if stay.visit.admitted else _HOURS_OF_WALK_IN)
