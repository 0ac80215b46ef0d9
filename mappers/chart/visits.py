"""From encounter events to visits."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from mappers.chart.groups import Groups
from mappers.chart.parts import folded_into_wholes, twins
from mappers.facts import Encounter, Merge, PatientClass

Key = TypeVar("Key")

ACCOUNT = "account:"
_UNNUMBERED = "at:"
RESOURCE = "Encounter/"
_OPENINGS = ("register", "admit")
# Clinics and emergency departments often never send a discharge.
LONGEST_WALK_IN = timedelta(hours=24)
_DAY = timedelta(days=1)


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
    admitted: bool = False
    # Set if its number was used for an earlier stay, to which all that is older than this belongs.
    reused_since: datetime | None = None

    def covers(self, time: datetime) -> bool:
        if self.arrived_at is None or time < self.arrived_at:
            return False
        if self.discharged_at:
            return time <= self.discharged_at
        return self.admitted or time - self.arrived_at <= LONGEST_WALK_IN

    def gives_way_to(self, other: "Visit") -> bool:
        """An admission whose discharge never came does not compete with one of a later day."""
        if self.discharged_at or not (self.arrived_at and other.arrived_at):
            return False
        return self.admitted and other.admitted and other.arrived_at - self.arrived_at > _DAY


def covering(time: datetime, found: Mapping[Key, Visit]) -> list[Key]:
    fitting = {key: visit for key, visit in found.items() if visit.covers(time)}
    admissions = (visit for visit in fitting.values() if visit.admitted)
    newest = max(admissions, key=lambda visit: visit.arrived_at or time, default=None)
    return [key for key, visit in fitting.items() if not (newest and visit.gives_way_to(newest))]


def is_external_name(name: str) -> bool:
    """False for the names that we make for a visit that came with no number."""
    return not name.startswith((ACCOUNT, _UNNUMBERED))


def visits(events: Sequence[Encounter], merges: Sequence[Merge]) -> list[Visit]:
    """One patient's visits. The events come oldest version first."""
    names: Groups[str] = Groups()
    events, wholes = folded_into_wholes(events)
    retired = set(wholes)
    for one, other in (*wholes.items(), *twins(events)):
        names.join(one, other)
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
    unfolded = set()
    for event in sorted(events, key=lambda event: event.occurred_at):
        if not _name(event.visit, event.account) and (root := _home(event, found)):
            grouped[root].append(event)
            unfolded.add(root)
            if root not in found or _may_change_span(event, found[root]):
                found[root] = visit_of(root)
    found |= {root: visit_of(root) for root in unfolded}
    return sorted(found.values(), key=lambda visit: visit.names)


def _may_change_span(event: Encounter, visit: Visit) -> bool:
    """A long stay has thousands of updates, and folding it again for each would take minutes."""
    return (
        event.event not in ("update", "transfer")
        or event.admitted_at not in (None, visit.arrived_at)
        or event.discharged_at not in (None, visit.discharged_at)
        or (event.patient_class == "inpatient" and not visit.admitted)
    )


def _name(visit: str | None, account: str | None) -> str | None:
    return visit or (ACCOUNT + account if account else None)


def _join_accounts_of_one_visit(names: Groups[str], events: Sequence[Encounter]) -> None:
    """An account names a visit only while no other visit is billed to it."""
    billed = defaultdict(set)
    for event in events:
        if event.visit and event.account:
            billed[names.root(ACCOUNT + event.account)].add(names.root(event.visit))
    for account, numbers in billed.items():
        if len(numbers) == 1:
            names.join(account, next(iter(numbers)))


def _home(event: Encounter, found: dict[str, Visit]) -> str | None:
    """The visit of an event that has no number."""
    time = event.admitted_at or event.occurred_at
    fitting = [root for root, visit in found.items() if visit.arrived_at == time]
    fitting = fitting or covering(event.occurred_at, found)
    if event.event in _OPENINGS:
        # An admission continues an emergency visit, but not an earlier admission that lacks its discharge.
        continued = [
            root
            for root in fitting
            if found[root].arrived_at == time or (event.event == "admit" and not found[root].admitted)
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
    if reused_since := _reused_since(standing):
        standing = [event for event in standing if (event.admitted_at or event.occurred_at) >= reused_since]
    ordered = sorted(names, key=lambda name: (not is_external_name(name), name.startswith(RESOURCE), name))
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
        admitted=any(event.patient_class == "inpatient" for event in standing),
        reused_since=reused_since,
    )


def _reused_since(events: Sequence[Encounter]) -> datetime | None:
    """An arrival over a day after a discharge is another stay, though it has the same number."""
    since = left = None
    for event in events:
        if event.event == "discharge":
            left = event.discharged_at or event.occurred_at
        elif event.event in _OPENINGS and left:
            arrived = event.admitted_at or event.occurred_at
            if arrived - left > _DAY:
                since = arrived - _DAY
            if arrived >= left:
                left = None
    return since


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
                del standing[_admission(standing) if kind == "cancel_admit" else 0 :]
                cancelled = not standing
            elif kind == "cancel_preadmit":
                cancelled = not set(kinds) & set(_OPENINGS)
                standing = [] if cancelled else standing
            elif kind == "cancel_discharge":
                standing = [earlier for earlier in standing if earlier.event != "discharge"]
            elif "transfer" in kinds:
                at = len(kinds) - 1 - kinds[::-1].index("transfer")
                # What came after it still happened, but not in that place.
                standing[at:] = [replace(later, location=None) for later in standing[at + 1 :]]
    return standing


def _admission(events: Sequence[Encounter]) -> int:
    """Where the admission starts. An emergency visit outlives the cancelled admission that came of it."""
    walk_in = False
    for index, event in enumerate(events):
        if event.event == "admit" and walk_in:
            return index
        walk_in |= event.event == "register" or (event.event, event.patient_class) == ("admit", "emergency")
    return 0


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
    opened = min(openings.values(), default=None)
    stated = [time for time in stated if not (opened and _is_day_of(time, opened))]
    return stated[-1] if stated else opened


def _is_day_of(day: datetime, time: datetime) -> bool:
    """An update that gives only the day of admission does not move the arrival back to midnight."""
    return not (day.hour or day.minute or day.second) and timedelta() < time - day < _DAY


def _discharge(
    standing: Sequence[Encounter], events: Sequence[Encounter]
) -> tuple[datetime | None, str | None]:
    # After a cancelled discharge, or an admission from the emergency room, updates repeat the old PV1-45.
    trust_updates = all(event.event != "cancel_discharge" for event in events)
    discharged_at = disposition = None
    openings = set()
    for event in standing:
        if event.event == "discharge":
            discharged_at = event.discharged_at or event.occurred_at
        elif event.event in (*_OPENINGS, "class_change"):
            # An admission that is sent again has a new event time, but its old PV1-44.
            opening = event.event, event.patient_class, event.admitted_at or event.occurred_at
            is_new = event.event != "class_change" and opening not in openings
            if discharged_at and is_new and event.occurred_at >= discharged_at:
                discharged_at, trust_updates = None, False
            openings.add(opening)
        elif event.discharged_at and (discharged_at or trust_updates):
            discharged_at = event.discharged_at
        disposition = (event.disposition or disposition) if discharged_at else None
    return discharged_at, disposition
