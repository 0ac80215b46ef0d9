"""Which facts were known at a time, and which version of each result was then current."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import accumulate
from typing import TypeVar

from msgspec.structs import replace

from mappers.facts import VOID, AnyFact, Culture, Diagnosis, Encounter, Fact, Lab, Note, Order

F = TypeVar("F", bound=Fact)
Content = TypeVar("Content", Lab, Culture, Note)

UNSETTLED = frozenset({"registered", "preliminary"})


def known_since(fact: Fact) -> datetime:
    """A sender's clock may run ahead, but nothing is released after it has reached us."""
    return min(fact.released_at, fact.received_at) if fact.received_at else fact.released_at


def known_facts(facts: Iterable[AnyFact], known_at: datetime) -> list[AnyFact]:
    """The facts known at that time, oldest version first. A FHIR resource is what its newest version says."""
    in_order = sorted(facts, key=rank)
    first: dict[tuple[str, str | None], tuple[float, ...]] = {
        (fact.source, fact.reference): fact.version for fact in reversed(in_order) if fact.reference
    }
    known = [
        fact
        for fact in in_order
        if known_since(fact) <= known_at
        and (
            fact.version == first.get((fact.source, fact.reference), fact.version)
            or _written_by(fact, known_at)
        )
    ]
    newest = {(fact.source, fact.reference): rank(fact) for fact in known if fact.reference}
    current: list[AnyFact] = []
    for fact in known:
        if not fact.reference or newest[fact.source, fact.reference] == rank(fact):
            current.append(fact)
        elif isinstance(fact, Lab | Culture | Note):
            # Kept, since a result counts from its first release and its twin on another feed is stale too.
            current += [fact, replace(fact, status="cancelled")]
        elif isinstance(fact, Encounter) and fact.event in ("register", "admit"):
            # Few servers fill in classHistory, so an emergency visit shows only in the older version.
            current.append(replace(fact, event="update", admitted_at=None, discharged_at=None, aliases=()))
    return current


def rank(fact: Fact) -> tuple[tuple[float, ...], int]:
    return fact.version, fact.message_id


def _written_by(fact: Fact, time: datetime) -> bool:
    """A later version keeps the first one's release time, but was not there until it was written."""
    return fact.version[0] <= time.timestamp() or (fact.received_at is not None and fact.received_at <= time)


def latest(facts: Iterable[F]) -> list[F]:
    return list({fact.key: fact for fact in facts}.values())


def is_cancelled(key: str, cancelled: frozenset[str]) -> bool:
    """The keys of an order's results start with its own key, which is what `cancelled` holds."""
    return bool(cancelled) and not cancelled.isdisjoint(accumulate(key.split("|"), "{}|{}".format))


def current_notes(versions: Sequence[Note], cancelled: frozenset[str]) -> list[Note]:
    notes: dict[str, Note] = {}
    for new in versions:
        old = notes.get(new.key) or notes.get(new.replaces or "")
        if old is None:
            notes[new.key] = replace(new, released_at=known_since(new))
        elif new.key == old.key and new.status in UNSETTLED and old.status not in UNSETTLED | VOID:
            notes[new.key] = replace(old, restricted=old.restricted or new.restricted)
        elif new.text is None and new.key == old.key:
            notes[new.key] = replace(old, status=new.status, restricted=old.restricted or new.restricted)
        else:
            notes[new.key] = replace(new, released_at=first_release(old, new))
    gone = {note.replaces for note in versions if note.replaces and note.replaces != note.key}
    gone |= {key for key, note in notes.items() if note.status in VOID or is_cancelled(key, cancelled)}
    restricted = {key for key, note in notes.items() if note.restricted}
    standing = [
        replace(note, restricted=True) if note.appends_to in restricted else note
        for note in notes.values()
        if note.text and note.key not in gone and note.appends_to not in gone
    ]
    return without_stale_twins(standing, versions)


def current_diagnoses(versions: Sequence[Diagnosis]) -> list[Diagnosis]:
    last_list = {fact.stage: fact.message_id for fact in versions if fact.snapshot}
    listed = (fact for fact in versions if not fact.snapshot or fact.message_id == last_list[fact.stage])
    return [fact for fact in latest(listed) if not fact.void]


def current_orders(versions: Sequence[Order]) -> list[Order]:
    """The newest version of each order, known since its first. Cancelled ones are among them."""
    orders: dict[str, Order] = {}
    for new in versions:
        old = orders.get(new.key, new)
        first = min(known_since(old), known_since(new))
        orders[new.key] = replace(new, released_at=first, item=new.item or old.item)
    return list(orders.values())


def first_release(old: Content, new: Content) -> datetime:
    return known_since(new) if content(old) is None else min(old.released_at, known_since(new))


def content(fact: Lab | Culture | Note) -> object:
    """What a result says, in a form that is equal whichever way it came."""
    if isinstance(fact, Note):
        return fact.text
    if isinstance(fact, Culture):
        return None if fact.growth is None else (fact.item, fact.growth, fact.organism)
    return None if fact.value is None else (fact.item, fact.value)


def without_stale_twins(standing: list[Content], versions: Sequence[Content]) -> list[Content]:
    """A result that came by HL7 and by FHIR is wrong on both once either has corrected it."""

    def said(fact: Lab | Culture | Note, by_fhir: bool) -> tuple[bool, datetime, object]:
        return by_fhir, fact.observed_at, content(fact)

    if len({one.reference is None for one in versions}) < 2:
        return standing
    stale = {said(one, bool(one.reference)) for one in versions}
    stale -= {said(one, bool(one.reference)) for one in standing}
    return [one for one in standing if said(one, not one.reference) not in stale]
