"""What the searches share: a period, a patient kept out of the address, and paging from newest to oldest."""

from collections.abc import Callable, Mapping
from datetime import date, datetime, time, timedelta
from typing import Annotated
from urllib.parse import urlencode

from msgspec import Meta, Struct, to_builtins
from starlette.responses import Response

from chartrisk.console.calls import Call, RefusalError, found, go_to
from db.console.logs import Order, Rows, id_range
from db.console.patients import patient_by_id, patients_numbered
from mappers.errors import SettingsError
from mappers.facts import Identifier

Id = Annotated[int, Meta(ge=1, le=2**62)]

ROWS = 50
# The most rows that one page reads when no index leads to what is wanted.
STRETCH = 50_000


class Period(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Whole days in the server's time zone, both included."""

    since: date | None = None
    until: date | None = None

    @property
    def times(self) -> tuple[datetime | None, datetime | None]:
        if any(day and not 1900 <= day.year <= 2999 for day in (self.since, self.until)):
            raise SettingsError("Give a year from 1900 to 2999.")
        after = self.until and self.until + timedelta(days=1)
        return _midnight(self.since), _midnight(after)


def _midnight(day: date | None) -> datetime | None:
    return datetime.combine(day, time()).astimezone() if day else None


class Search(Period, frozen=True, kw_only=True):
    patient: list[Id] = []
    # Only rows with a lower id.
    before: Id | None = None


def _address(call: Call, wanted: Search, **changes: object) -> str:
    return f"{call.request.url.path}?{urlencode(to_builtins(wanted) | changes, doseq=True)}".rstrip("?")


def _patients_asked_for(call: Call) -> Mapping[Identifier, int]:
    """By the record number in a form, if it has one."""
    number = call.typed.get("number", "").strip()
    patients = patients_numbered(call.connection, number) if number else {}
    if number and not patients:
        raise RefusalError(404, "No message has named that record number.")
    return patients


def go_to_patient(call: Call, under: str) -> Response:
    """Leads to the page of the patient with a posted record number, or asks which is meant."""
    patients = found(_patients_asked_for(call) or None, "patient")
    if len(patients) == 1:
        return go_to(f"{under}/{min(patients.values())}")
    call.saw("find patient", patients=patients.values())
    return call.page(
        "choose.html", {"patients": {str(name): f"{under}/{one}" for name, one in patients.items()}}
    )


def redirect_search(call: Call, wanted: Search, **changes: object) -> Response:
    """Turns a posted search into an address that holds no record number, so that Back and Reload work."""
    return go_to(_address(call, wanted, patient=list(_patients_asked_for(call).values()), **changes))


def searched_patients(call: Call, wanted: Search) -> tuple[str, list[int] | None]:
    """The record number to show in the form, and the charts to search, if the search names a patient."""
    patients = [found(patient_by_id(call.connection, one), "patient") for one in wanted.patient[:ROWS]]
    if not patients:
        return "", None
    name = patients[0][0]
    return str(name) if len(patients) == 1 else name.value, [chart for _, chart in patients]


class Findings(Struct, frozen=True):
    rows: Rows
    # The address of the next page.
    older: str | None
    # The page ends because its stretch does, and not because it is full.
    is_cut_short: bool


def find(
    call: Call, order: Order, wanted: Search, fetch: Callable[[range, int], Rows], is_indexed: bool
) -> Findings:
    """`fetch` gives at most so many rows with ids in a range, newest first."""
    ids = id_range(call.connection, order, *wanted.times)
    stop = min(ids.stop, wanted.before or ids.stop)
    start = ids.start if is_indexed else max(ids.start, stop - STRETCH)
    rows = fetch(range(start, stop), ROWS + 1)
    if len(rows) > ROWS:
        return Findings(rows[:ROWS], _address(call, wanted, before=rows[ROWS - 1]["id"]), False)
    has_more = start > ids.start
    return Findings(rows, _address(call, wanted, before=start) if has_more else None, has_more)
