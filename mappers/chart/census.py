"""What a resolved chart says about each patient: when they are here, and what an operator should look at."""

from datetime import datetime

from msgspec import Struct

from mappers.chart.resolve import Chart, Person, Stay
from mappers.chart.visits import is_external_name
from mappers.episodes.window import after
from mappers.prediction import Subject

# Results still come after a discharge. With no discharge, a patient is taken to have left after this long.
_HOURS_AFTER_DISCHARGE = 48
_HOURS_OF_WALK_IN = 72
_HOURS_OF_ADMISSION = 24 * 180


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
        problems = [f"held: {person.identity.held}"] if person.identity.held else []
        if doubted := person.doubted_messages:
            problems.append(f"left out for another birth date: message {', '.join(map(str, doubted[-10:]))}")
        rows.append(
            Presence(
                subject=subject_of(person, stay),
                present_since=stay.arrived_at if stay else None,
                present_until=_until(stay) if stay else None,
                problems=tuple(problems),
            )
        )
    return rows


def _until(stay: Stay) -> datetime:
    if stay.ended_at:
        return after(stay.ended_at, _HOURS_AFTER_DISCHARGE)
    admitted = any(kind == "inpatient" for _, kind in stay.visit.classes)
    return after(stay.arrived_at, _HOURS_OF_ADMISSION if admitted else _HOURS_OF_WALK_IN)
