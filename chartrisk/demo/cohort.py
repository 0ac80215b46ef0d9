"""A seeded synthetic cohort, as the HL7 messages that a hospital would send about it."""

import random
from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import count
from pathlib import Path

from chartrisk.site.toml_files import convert, read_toml
from mappers.hl7.times import format_time
from mappers.labs.catalogue import Catalogue
from mappers.task import Section

AUTHORITY = "DEMO"
_ADMISSION_NOTE = "34117-2^History and physical note^LN"


class Course(Section, frozen=True, kw_only=True):
    weight: float
    labs: dict[str, tuple[float, float]] = {}
    note: tuple[tuple[str, ...], ...] = ()
    orders: tuple[str, ...] = ()
    organism: str = "No growth"
    transfer: str | None = None
    dies: bool = False
    final_diagnosis: str | None = None


class Scenario(Section, frozen=True, kw_only=True):
    # How many finished stays to train on, and how many patients are arriving now.
    history: int
    live: int
    patient_class: str
    location: str
    ages: tuple[int, int]
    stay_hours: float
    admitting_diagnosis: str | None = None
    culture: str | None = None
    labs: dict[str, tuple[float, float]] = {}
    note: tuple[tuple[str, ...], ...]
    courses: tuple[Course, ...]


class Cohort:
    def __init__(self, catalogue: Catalogue, seed: int, now: datetime) -> None:
        path = Path(__file__).with_name("scenarios.toml")
        self._scenarios = convert(read_toml(path)["scenarios"], list[Scenario], path)
        self._catalogue = catalogue
        self._chance = random.Random(seed)
        self._now = now
        self._numbers = count(100001)

    def history(self) -> Iterator[bytes]:
        for scenario in self._scenarios:
            for _ in range(scenario.history):
                stay = self._stay(
                    scenario, self._now - timedelta(hours=self._chance.randint(40 * 24, 700 * 24))
                )
                yield from (*stay.beginning(), *stay.end())

    def live(self) -> Iterator[bytes]:
        for scenario in self._scenarios:
            for _ in range(scenario.live):
                yield from self._stay(scenario, self._now - timedelta(minutes=45)).beginning()

    def _stay(self, scenario: Scenario, arrival: datetime) -> "_Stay":
        return _Stay(scenario, next(self._numbers), arrival, self._catalogue, self._chance)


class _Stay:
    def __init__(
        self, scenario: Scenario, number: int, arrival: datetime, catalogue: Catalogue, chance: random.Random
    ) -> None:
        self._scenario, self._number, self._arrival = scenario, number, arrival
        self._catalogue, self._chance = catalogue, chance
        self._course = chance.choices(scenario.courses, [course.weight for course in scenario.courses])[0]
        # Some stays end otherwise than they began, so that no model can be certain.
        self._ending = chance.choice(scenario.courses) if chance.random() < 0.2 else self._course
        sex = chance.choice("FM")
        born = arrival - timedelta(days=365.25 * chance.uniform(scenario.ages[0], scenario.ages[1] + 0.9))
        self._pid = f"PID|1||{number}^^^{AUTHORITY}^MR||SYNTHETIC^P{number}||{born:%Y%m%d}|{sex}"
        self._sent = count(1)

    def beginning(self) -> Iterator[bytes]:
        scenario, course, chance = self._scenario, self._course, self._chance
        event = "ADT^A01" if scenario.patient_class == "I" else "ADT^A04"
        yield self._message(event, 0, *_diagnosis(scenario.admitting_diagnosis, "A"))
        text = " ".join(chance.choice(phrases) for phrases in (*scenario.note, *course.note))
        lines = [
            f"OBX|{n}|TX|{_ADMISSION_NOTE}||{line.strip()}||||||F"
            for n, line in enumerate(text.split("\n"), 1)
        ]
        yield self._message("ORU^R01", 10, self._obr("note", _ADMISSION_NOTE, 10, 10), *lines)
        results: list[str] = []
        for key, (mean, deviation) in (scenario.labs | course.labs).items():
            item = self._catalogue.items[key]
            value = min(max(chance.gauss(mean, deviation), mean / 10, item.low), item.high)
            if chance.random() < 0.95:
                results.append(
                    f"OBX|{len(results) + 1}|NM|{item.loinc[0]}^{item.name}^LN||{value:.1f}|{item.unit}|||||F"
                )
        if results:
            yield self._message("ORU^R01", 20, self._obr("labs", "PANEL^Admission panel^L", 15, 20), *results)
        if scenario.culture:
            yield self._order(scenario.culture, 30)

    def end(self) -> Iterator[bytes]:
        scenario, course = self._scenario, self._ending
        for procedure in course.orders:
            if self._chance.random() < 0.85:
                yield self._order(procedure, 60)
        if course.transfer:
            yield self._message("ADT^A02", 30 * 60, location=course.transfer)
        if scenario.culture:
            code = self._code(scenario.culture)
            result = f"OBX|1|ST|{code}||{course.organism}||||||F"
            yield self._message("ORU^R01", 72 * 60, self._obr(scenario.culture, code, 30, 72 * 60), result)
        minute = scenario.stay_hours * 60
        if course.dies:
            self._pid += f"{'|' * 21}{self._time(minute)}|Y"
        yield self._message("ADT^A03", minute, *_diagnosis(course.final_diagnosis, "F"))

    def _order(self, procedure: str, minute: float) -> bytes:
        control = f"ORC|NW||{self._number}-{procedure}||||||{self._time(minute)}"
        return self._message(
            "ORM^O01", minute, control, self._obr(procedure, self._code(procedure), minute, None)
        )

    def _code(self, key: str) -> str:
        procedure = self._catalogue.procedures[key]
        loinc = procedure.loinc or self._catalogue.items[procedure.items[0]].loinc
        return f"{loinc[0]}^{procedure.name}^LN"

    def _obr(self, name: str, code: str, observed: float, released: float | None) -> str:
        report = "" if released is None else f"{'|' * 15}{self._time(released)}|||F"
        return f"OBR|1||{self._number}-{name}|{code}|||{self._time(observed)}{report}"

    def _message(self, kind: str, minute: float, *segments: str, location: str | None = None) -> bytes:
        time, scenario = self._time(minute), self._scenario
        head = [f"MSH|^~\\&|SYNTHETIC|{AUTHORITY}|||{time}||{kind}|{self._number}-{next(self._sent)}|T|2.5.1"]
        head += [f"EVN||{time}"] if kind.startswith("ADT") else []
        visit = f"PV1|1|{scenario.patient_class}|{location or scenario.location}{'|' * 16}V{self._number}"
        return "\r".join([*head, self._pid, f"{visit}{'|' * 25}{self._time(0)}", *segments, ""]).encode()

    def _time(self, minute: float) -> str:
        return format_time(self._arrival + timedelta(minutes=minute))


def _diagnosis(code: str | None, stage: str) -> list[str]:
    return [f"DG1|1||{code}^^I10|||{stage}"] if code else []
