"""Which visit a result belongs to."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from datetime import datetime, timedelta

from mappers.chart.visits import ACCOUNT, LONGEST_WALK_IN, RESOURCE, Visit, covering, is_external_name
from mappers.facts import Fact

# Triage samples are often taken before the desk registers the patient.
_BEFORE_ARRIVAL = timedelta(hours=6)
_DAY = timedelta(days=1)


class VisitFinder:
    """Joins a result to its visit: by number, else by account, else by time if only one visit fits."""

    def __init__(self, found: Sequence[Visit]) -> None:
        self._visits = found
        self._named = {
            name: index for index, visit in enumerate(found) for name in (*visit.names, *visit.retired_names)
        }
        self._open_ended = []
        self._arrivals = []
        self._longest = LONGEST_WALK_IN
        for index, visit in enumerate(found):
            if visit.arrived_at and visit.admitted and not visit.discharged_at:
                self._open_ended.append(index)
            elif visit.arrived_at:
                self._arrivals.append((visit.arrived_at.timestamp(), index))
                self._longest = max(
                    self._longest, (visit.discharged_at or visit.arrived_at) - visit.arrived_at
                )
        self._arrivals.sort()

    def find(self, fact: Fact, time: datetime) -> int | None:
        index = self._named.get(fact.visit or "")
        if index is None and fact.account:
            billed = self._named.get(ACCOUNT + fact.account)
            index = billed if billed is not None and _may_hold(self._visits[billed], fact) else None
        if index is None:
            return self._by_time(fact, time)
        since = self._visits[index].reused_since
        return None if since and time < since else index

    def _near(self, time: datetime) -> dict[int, Visit]:
        """The few visits that might hold this time, of the thousands that a patient can have."""
        seconds = time.timestamp()
        first = bisect_left(self._arrivals, (seconds - self._longest.total_seconds(),))
        last = bisect_right(self._arrivals, (seconds + _DAY.total_seconds(), len(self._visits)))
        indexes = [index for _, index in self._arrivals[first:last]] + self._open_ended
        return {index: self._visits[index] for index in indexes}

    def _by_time(self, fact: Fact, time: datetime) -> int | None:
        candidates = {index: visit for index, visit in self._near(time).items() if _may_hold(visit, fact)}
        # A time of midnight is usually just a date.
        early = _BEFORE_ARRIVAL if time.hour or time.minute or time.second else _DAY
        fitting = covering(time, candidates) or [
            index
            for index, visit in candidates.items()
            if visit.arrived_at and timedelta() < visit.arrived_at - time <= early
        ]
        return fitting[0] if len(fitting) == 1 else None


def _may_hold(visit: Visit, fact: Fact) -> bool:
    """False if it never took place, or if the fact names a visit that is certainly another one."""
    return visit.arrived_at is not None and not (
        fact.visit
        and any(
            is_external_name(name) and name.startswith(RESOURCE) == fact.visit.startswith(RESOURCE)
            for name in visit.names
        )
    )
