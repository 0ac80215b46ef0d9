"""From encounter events to visits, and which visit a result belongs to."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta

from msgspec import Struct

from mappers.chart.groups import Groups
from mappers.facts import Encounter, Fact, Merge, PatientClass

_ACCOUNT = "account:"
_UNNUMBERED = "at:"
_RESOURCE = "Encounter/"
_OPENINGS = ("register", "admit")
# Clinics and emergency departments often never send a discharge.
_LONGEST_WALK_IN = timedelta(hours=24)
# Triage samples are often taken before the desk registers the patient.
_BEFORE_ARRIVAL = timedelta(hours=6)


class Visit(Struct, frozen=True, kw_only=True):
    # Current names first, and a visit number before the other kinds.
    names: tuple[str, ...]
    retired_names: tuple[str, ...] = ()
    accounts: frozenset[str] = frozenset()
    # The FHIR source on which its "Encounter/<id>" name is valid.
    source: str | None = None
    # None for a visit that is only planned, or was cancelled.
    arrived_at: datetime | None = None
    discharged_at: datetime | None = None
    disposition: str | None = None
    classes: tuple[tuple[datetime, PatientClass], ...] = ()
    locations: tuple[tuple[datetime, str], ...] = ()

    def covers(self, time: datetime) -> bool:
        if self.arrived_at is None or time < self.arrived_at:
            return False
        if self.discharged_at:
            return time <= self.discharged_at
        return (
            any(kind == "inpatient" for _, kind in self.classes) or time <= self.arrived_at + _LONGEST_WALK_IN
        )


def is_external_name(name: str) -> bool:
    """False for the names that we make for a visit that came with no number."""
    return not name.startswith((_ACCOUNT, _UNNUMBERED))


def visits(events: Sequence[Encounter], merges: Sequence[Merge]) -> list[Visit]:
    """One patient's visits. The events come oldest version first."""
    names: Groups[str] = Groups()
    retired = set()
    for merge in merges:
        old, new = _name(merge.prior_visit, merge.prior_account), _name(merge.visit, merge.account)
        if merge.scope == "account":
            old, new = _name(None, merge.prior_account), _name(None, merge.account)
        if old and new and old != new:
            names.join(old, new)
            retired.add(old)
            retired.discard(new)
    for event in events:
        for alias in event.aliases if event.visit else ():
            names.join(alias, event.visit or alias)
    _join_accounts_of_one_visit(names, events)

    grouped: dict[str, list[Encounter]] = defaultdict(list)
    for event in events:
        if name := _name(event.visit, event.account):
            grouped[names.root(name)].append(event)
    members = names.members()

    def visit_of(root: str) -> Visit:
        return _fold(members.get(root, [root]), retired, grouped[root])

    found = {root: visit_of(root) for root in grouped}
    for event in sorted(events, key=lambda event: event.occurred_at):
        if not _name(event.visit, event.account) and (root := _home(event, found)):
            grouped[root].append(event)
            found[root] = visit_of(root)
    return sorted(found.values(), key=lambda visit: visit.names)


def _name(visit: str | None, account: str | None) -> str | None:
    return visit or (_ACCOUNT + account if account else None)


def _join_accounts_of_one_visit(names: Groups[str], events: Sequence[Encounter]) -> None:
    """An account names a visit only while no other visit is billed to it."""
    billed = defaultdict(set)
    for event in events:
        if event.visit and event.account:
            billed[names.root(_ACCOUNT + event.account)].add(names.root(event.visit))
    for account, numbers in billed.items():
        if len(numbers) == 1:
            names.join(account, next(iter(numbers)))


def _home(event: Encounter, found: dict[str, Visit]) -> str | None:
    """The visit of an event that has no number."""
    time = event.admitted_at or event.occurred_at
    fitting = [root for root, visit in found.items() if visit.arrived_at == time] or [
        root for root, visit in found.items() if visit.covers(event.occurred_at)
    ]
    if event.event in _OPENINGS:
        # An admission continues an emergency visit, but not an earlier admission that lacks its discharge.
        continued = [
            root
            for root in fitting
            if found[root].arrived_at == time
            or (event.event == "admit" and all(kind != "inpatient" for _, kind in found[root].classes))
        ]
        return continued[0] if len(continued) == 1 else _UNNUMBERED + f"{time.timestamp():.0f}"
    if not fitting and event.event == "cancel_discharge":
        ended = {visit.discharged_at: root for root, visit in found.items() if visit.discharged_at}
        return ended[max(ended)] if ended else None
    return fitting[0] if len(fitting) == 1 else None


def _fold(names: Sequence[str], retired: set[str], events: Sequence[Encounter]) -> Visit:
    standing = _standing(
        sorted(events, key=lambda event: (event.version, event.occurred_at, event.message_id))
    )
    ordered = sorted(names, key=lambda name: (not is_external_name(name), name.startswith(_RESOURCE), name))
    discharged_at, disposition = _discharge(standing, events)
    return Visit(
        names=tuple(name for name in ordered if name not in retired) or tuple(ordered),
        retired_names=tuple(name for name in ordered if name in retired),
        accounts=frozenset(event.account for event in events if event.account),
        source=next((event.source for event in events if event.reference), None),
        arrived_at=_arrival(standing),
        discharged_at=discharged_at,
        disposition=disposition,
        classes=tuple((event.occurred_at, event.patient_class) for event in standing if event.patient_class),
        locations=tuple((event.occurred_at, event.location) for event in standing if event.location),
    )


def _standing(events: Sequence[Encounter]) -> list[Encounter]:
    """The events that no cancellation has taken back."""
    own = [event for event in events if event.event != "mention"] or events[-1:]
    standing: list[Encounter] = []
    seen = set()
    cancelled = False
    for event in own:
        kind = event.event
        if not kind.startswith("cancel_") and kind != "delete":
            cancelled = cancelled and kind not in _OPENINGS
            if not cancelled:
                standing.append(event)
        elif event.key not in seen:
            seen.add(event.key)
            kinds = [earlier.event for earlier in standing]
            if kind in ("delete", "cancel_admit"):
                # An emergency visit outlives the cancelled admission that came of it.
                continues = kind == "cancel_admit" and "admit" in kinds and "register" in kinds
                del standing[kinds.index("admit") if continues else 0 :]
                cancelled = not standing
            elif kind == "cancel_preadmit":
                cancelled = not set(kinds) & set(_OPENINGS)
                standing = [] if cancelled else standing
            elif kind == "cancel_discharge":
                standing = [earlier for earlier in standing if earlier.event != "discharge"]
            elif "transfer" in kinds:
                del standing[len(kinds) - 1 - kinds[::-1].index("transfer") :]
    return standing


def _arrival(events: Sequence[Encounter]) -> datetime | None:
    kinds = {event.event for event in events}
    if "preadmit" in kinds and kinds <= {"preadmit", "update"}:
        return None
    openings = {
        event.event: event.admitted_at or event.occurred_at for event in events if event.event in _OPENINGS
    }
    stated = [event.admitted_at for event in events if event.admitted_at and event.event != "preadmit"]
    # Once the class has changed, PV1-44 may be the time of that change rather than a correction.
    if len(openings) > 1 or len({event.patient_class for event in events} - {None}) > 1:
        return min(openings.values() or stated, default=None)
    return stated[-1] if stated else min(openings.values(), default=None)


def _discharge(
    standing: Sequence[Encounter], events: Sequence[Encounter]
) -> tuple[datetime | None, str | None]:
    # After a cancelled discharge, or an admission from the emergency room, updates repeat the old PV1-45.
    trust_updates = all(event.event != "cancel_discharge" for event in events)
    discharged_at = disposition = None
    for event in standing:
        if event.event == "discharge":
            discharged_at = event.discharged_at or event.occurred_at
        elif event.event in (*_OPENINGS, "class_change"):
            if discharged_at and event.event != "class_change" and event.occurred_at >= discharged_at:
                discharged_at, trust_updates = None, False
        elif event.discharged_at and (discharged_at or trust_updates):
            discharged_at = event.discharged_at
        disposition = (event.disposition or disposition) if discharged_at else None
    return discharged_at, disposition


class VisitFinder:
    """Joins a result to its visit: by number, else by account, else by time if only one visit fits."""

    def __init__(self, found: Sequence[Visit]) -> None:
        self._visits = found
        self._named = {
            name: index for index, visit in enumerate(found) for name in (*visit.names, *visit.retired_names)
        }

    def find(self, fact: Fact, time: datetime) -> int | None:
        if fact.visit in self._named:
            return self._named[fact.visit]
        candidates = [
            (index, visit, visit.arrived_at)
            for index, visit in enumerate(self._visits)
            if visit.arrived_at and not _named_otherwise(visit, fact)
        ]
        billed = self._named.get(_ACCOUNT + fact.account) if fact.account else None
        fitting = (
            [index for index, _, _ in candidates if index == billed]
            or [index for index, visit, _ in candidates if visit.covers(time)]
            or [index for index, _, arrived in candidates if arrived - _BEFORE_ARRIVAL <= time < arrived]
        )
        return fitting[0] if len(fitting) == 1 else None


def _named_otherwise(visit: Visit, fact: Fact) -> bool:
    """Whether the fact names a visit that is certainly another one."""
    if fact.visit is None:
        return False
    return any(
        is_external_name(name) and name.startswith(_RESOURCE) == fact.visit.startswith(_RESOURCE)
        for name in visit.names
    )
