"""What stands for some patients just now: who they are, their stays, and what live models have said."""

from collections.abc import Collection
from datetime import datetime

from msgspec import Struct
from sqlalchemy import Connection

from db import facts
from db.connection import clock
from db.ehr.results import Statement, live_statements
from mappers.chart.resolve import Chart, Person, Stay, resolve
from mappers.episodes.decisions import CANCELLED, MERGED
from mappers.facts import Encounter, Identifier, Merge, Patient


class Result(Struct, frozen=True):
    statement: Statement
    # None once the visit is cancelled or moved, or the record is merged away.
    stay: Stay | None

    @property
    def id(self) -> str:
        return str(self.statement.prediction.assessment)

    @property
    def target(self) -> str:
        """As the access log names it, which is how an auditor's search by patient finds it."""
        return f"prediction {self.statement.seq}, patient {self.statement.patient}"

    @property
    def objection(self) -> str | None:
        """Why its number must not be shown, even if the scorer has yet to withdraw it."""
        if self.stay is None:
            return f"{MERGED}, or {CANCELLED}"
        if self.statement.model_mode == "recalled":
            return "the model was recalled"
        return self.stay.person.identity.held

    def is_current(self, now: datetime) -> bool:
        statement = self.statement
        in_use = statement.model_mode == "live" and not statement.paused
        stands = bool(statement.prediction.risks) and not self.objection
        return in_use and stands and now < statement.prediction.expires_at


class Record(Struct, frozen=True):
    # With no labs or notes in its stays.
    chart: Chart
    # The newest assessment first.
    results: list[Result]

    def person(self, name: Identifier) -> Person | None:
        """Whose identifier it is now. A retired one is nobody's."""
        return next((one for one in self.chart.people if name in one.identity.identifiers), None)

    def stay(self, source: str, reference: str) -> Stay | None:
        """The stay that is this Encounter of the source."""
        named = (
            one for one in self.chart.stays if one.visit.source == source and reference in one.visit.names
        )
        return next(named, None)

    def results_under(self, name: Identifier) -> list[Result]:
        """For a retired identifier, only what was taken back from it."""
        if person := self.person(name):
            own = person.identity.identifiers
            return [one for one in self.results if one.statement.prediction.subject.identifiers[0] in own]
        return [
            one
            for one in self.results
            if one.stay is None and name in one.statement.prediction.subject.identifiers
        ]


def load_record(connection: Connection, charts: Collection[int]) -> Record:
    """Identity comes from the facts, so a merge counts once it is mapped, whatever the scorer's delay."""
    loaded = [fact for own in facts.load_charts(connection, charts).values() for fact in own]
    chart = resolve(
        (one for one in loaded if isinstance(one, Patient | Merge | Encounter)), clock(connection)
    )
    return Record(chart, [Result(one, _stay_of(one, chart)) for one in live_statements(connection, charts)])


def _stay_of(statement: Statement, chart: Chart) -> Stay | None:
    for stay in chart.stays:
        is_own = statement.prediction.subject.identifiers[0] in stay.person.identity.identifiers
        if is_own and statement.visit in (*stay.visit.names, *stay.visit.retired_names):
            return stay
    return None
