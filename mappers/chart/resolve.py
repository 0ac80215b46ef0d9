"""Puts identity, visits and versions together: the patients and their stays as known at one time."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import date, datetime
from typing import Any, TypeVar

from msgspec import Struct

from mappers.chart import versions
from mappers.chart.identity import Identity, identities
from mappers.chart.placing import VisitFinder
from mappers.chart.results import current_results
from mappers.chart.visits import Visit, visits
from mappers.facts import (
    ALWAYS,
    AnyFact,
    Culture,
    Diagnosis,
    Encounter,
    Identifier,
    Lab,
    Label,
    Merge,
    Note,
    Order,
    Patient,
    Sex,
)

Clinical = TypeVar("Clinical", Lab, Culture, Note, Diagnosis, Order, Label)


class Person(Struct, frozen=True, kw_only=True):
    identity: Identity
    name: str | None = None
    birth_date: date | None = None
    sex: Sex | None = None
    died_at: datetime | None = None
    # False when no source gave the time of death, and `died_at` is only when we were told.
    death_is_dated: bool = True
    # Messages left out because they give a birth date that this patient was never registered with.
    doubted_messages: tuple[int, ...] = ()


class Stay(Struct, frozen=True, kw_only=True):
    """A visit that took place, with the standing version of everything that belongs to it."""

    person: Person
    visit: Visit
    arrived_at: datetime
    labs: Sequence[Lab] = ()
    cultures: Sequence[Culture] = ()
    notes: Sequence[Note] = ()
    diagnoses: Sequence[Diagnosis] = ()
    orders: Sequence[Order] = ()
    labels: Sequence[Label] = ()
    # The patient has no later stay.
    is_last: bool = True
    # Each (item, value) that was reported and then corrected or retracted. A note may still quote it.
    taken_back: frozenset[tuple[str | None, float | None]] = frozenset()

    @property
    def ended_at(self) -> datetime | None:
        return min(filter(None, (self.visit.discharged_at, self.person.died_at)), default=None)


class Chart(Struct, frozen=True, kw_only=True):
    known_at: datetime
    people: tuple[Person, ...]
    stays: tuple[Stay, ...]
    # Results that fit no visit, or more than one, with the patient that each is of.
    unplaced: tuple[tuple[Person, Lab | Culture | Note | Order], ...]


def resolve(facts: Iterable[AnyFact], known_at: datetime) -> Chart:
    """The same facts give the same chart in any order, as long as their source times differ."""
    known = versions.known_facts(facts, known_at)
    found = identities(known)
    owner = {name: index for index, one in enumerate(found) for name in (*one.identifiers, *one.retired)}
    owned: list[list[AnyFact]] = [[] for _ in found]
    moves = [merge for merge in merges_in_force(known) if merge.scope == "move"]
    for fact in known:
        owned[_owner_after_moves(fact, moves, owner)].append(fact)

    people, stays, unplaced = [], [], []
    for identity, own in zip(found, owned, strict=True):
        patients = [fact for fact in own if isinstance(fact, Patient)]
        person = _person(identity, patients)
        people.append(person)
        if not _deleted(identity, patients):
            doubted = set(person.doubted_messages)
            own_stays, rest = _stays(person, [fact for fact in own if fact.message_id not in doubted])
            stays += own_stays
            unplaced += [(person, fact) for fact in rest]
    return Chart(known_at=known_at, people=tuple(people), stays=tuple(stays), unplaced=tuple(unplaced))


def merges_in_force(facts: Sequence[AnyFact]) -> list[Merge]:
    newest = versions.latest(fact for fact in facts if isinstance(fact, Merge))
    return sorted((merge for merge in newest if not merge.undone), key=lambda merge: merge.version)


def _owner_after_moves(fact: AnyFact, moves: Sequence[Merge], owner: dict[Identifier, int]) -> int:
    index = owner[fact.subject]
    for move in () if isinstance(fact, Patient) else moves:
        named = fact.visit == move.prior_visit if move.prior_visit else fact.account == move.prior_account
        if named and (fact.visit or fact.account) and any(owner.get(prior) == index for prior in move.prior):
            index = owner[move.subject]
    return index


def _person(identity: Identity, patients: Sequence[Patient]) -> Person:
    fields: dict[str, Any] = {}
    # The surviving record outranks a merged one, and registration outranks the PID of a result.
    ranked = sorted(patients, key=lambda fact: (fact.subject in identity.identifiers, fact.registered))
    for patient in ranked:
        for field in patient.cleared:
            fields.pop(field, None)
        for field in ("name", "birth_date", "sex"):
            if (value := getattr(patient, field)) is not None:
                fields[field] = value
    registered = {patient.birth_date for patient in patients if patient.registered} - {None}
    doubted = {
        p.message_id for p in patients if registered and p.birth_date and p.birth_date not in registered
    }
    return Person(
        identity=identity,
        died_at=(died_at := _died_at(ranked)),
        death_is_dated=died_at is None or any(one.died_at for one in patients),
        doubted_messages=tuple(sorted(doubted)),
        **fields,
    )


def _died_at(patients: Sequence[Patient]) -> datetime | None:
    """A death that only a visit's disposition gave has that `visit`, and goes if the disposition does."""
    deaths: dict[str | None, datetime | None] = {}
    for patient in patients:
        if "died_at" in patient.cleared or (patient.deceased is False and patient.visit is None):
            deaths.clear()
        if patient.deceased is False:
            deaths.pop(patient.visit, None)
        elif patient.deceased or patient.died_at:
            told_at = patient.received_at if patient.released_at == ALWAYS else patient.released_at
            deaths[patient.visit] = patient.died_at or deaths.get(patient.visit) or told_at
    return min(filter(None, deaths.values()), default=None)


def _deleted(identity: Identity, patients: Sequence[Patient]) -> bool:
    own = [patient for patient in patients if patient.registered and patient.subject in identity.identifiers]
    return bool(own) and own[-1].deleted


def _stays(person: Person, facts: Sequence[AnyFact]) -> tuple[list[Stay], list[Lab | Culture | Note | Order]]:
    by_kind: dict[type, list[Any]] = defaultdict(list)
    for fact in facts:
        by_kind[type(fact)].append(fact)
    renames = [merge for merge in merges_in_force(by_kind[Merge]) if merge.scope in ("visit", "account")]
    found = visits(by_kind[Encounter], renames)
    finder = VisitFinder(found)

    def by_visit(clinical: Iterable[Clinical]) -> dict[int | None, list[Clinical]]:
        placed: dict[int | None, list[Clinical]] = defaultdict(list)
        for fact in clinical:
            placed[finder.find(fact, fact.observed_at)].append(fact)
        return placed

    all_orders = versions.current_orders(by_kind[Order])
    cancelled = frozenset(order.key for order in all_orders if order.status == "cancelled")
    orders = by_visit(order for order in all_orders if not versions.is_cancelled(order.key, cancelled))
    standing = current_results(by_kind[Lab], cancelled)
    taken_back = frozenset((lab.item, lab.value) for lab in by_kind[Lab])
    taken_back -= {(lab.item, lab.value) for lab in standing}
    labs = by_visit(standing)
    cultures = by_visit(current_results(by_kind[Culture], cancelled))
    notes = by_visit(versions.current_notes(by_kind[Note], cancelled))
    diagnoses = by_visit(by_kind[Diagnosis])
    labels = by_visit(versions.latest(by_kind[Label]))
    last_arrival = max((visit.arrived_at for visit in found if visit.arrived_at), default=None)
    stays = [
        Stay(
            person=person,
            visit=visit,
            arrived_at=visit.arrived_at,
            labs=labs[index],
            cultures=cultures[index],
            notes=notes[index],
            diagnoses=versions.current_diagnoses(diagnoses[index]),
            orders=orders[index],
            labels=labels[index],
            is_last=visit.arrived_at == last_arrival,
            taken_back=taken_back,
        )
        for index, visit in enumerate(found)
        if visit.arrived_at
    ]
    return stays, [*labs[None], *cultures[None], *notes[None], *orders[None]]
