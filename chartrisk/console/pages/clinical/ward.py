"""The ward list, and all the results of one patient."""

from datetime import timedelta

from msgspec import Struct
from starlette.responses import Response

from chartrisk.console.access.viewer import Role
from chartrisk.console.calls import Call, found, refreshing
from chartrisk.console.pages.clinical.results import placed, ranked, seconds_valid
from chartrisk.console.pages.searching import ROWS, Id, go_to_patient
from chartrisk.console.routing import Pages
from db.console import ward
from db.console.patients import patient_by_id
from db.models import paused_tasks

pages = Pages()
CLINICIAN: list[Role] = ["clinician"]

# A patient whose result has lapsed stays on the list for a shift, so that nobody takes them for low risk.
_LISTED_AFTER_EXPIRY = timedelta(hours=12)


class Wanted(Struct):
    task: str | None = None
    # The start of a location.
    place: str = ""
    page: Id = 1


@pages.get("/ward", CLINICIAN)
def ward_list(call: Call) -> Response:
    wanted, connection, since = call.fields(Wanted), call.connection, call.now - _LISTED_AFTER_EXPIRY
    tasks = {
        name: call.site.tasks[name].title if name in call.site.tasks else name
        for name in ward.tasks_to_show(connection, since)
    }
    task = wanted.task or next(iter(tasks), None)
    everyone = ranked(call, ward.live_of_task(connection, task, since) if task else [])
    shown = slice((wanted.page - 1) * ROWS, wanted.page * ROWS)
    if place := wanted.place.strip().casefold():
        charts = ward.charts_ever_at(connection, {live.chart for live, _ in everyone}, wanted.place.strip())
        candidates = placed(call, [pair for pair in everyone if pair[0].chart in charts])
        here = [
            one for one in candidates if (one.location or "").casefold().startswith(place) and not one.left_at
        ]
        total, results = len(here), here[shown]
    else:
        total, results = len(everyone), placed(call, everyone[shown])
    call.saw("ward", patients=(one.patient for one in results))
    data = {"tasks": tasks, "task": task, "is_paused": task in paused_tasks(connection), "total": total}
    page = call.page("ward/list.html", data | {"results": results}, wanted=wanted, shown=shown)
    return refreshing(call, page, seconds_valid(call, results))


@pages.post("/ward/find", CLINICIAN)
def find_patient(call: Call) -> Response:
    return go_to_patient(call, "/ward/patient")


@pages.get("/ward/patient/{patient:id}", CLINICIAN, checks_patient=True)
def patient_results(call: Call, patient: int) -> Response:
    is_allowed = call.viewer.patient in (None, patient)
    name, chart = found(patient_by_id(call.connection, patient) if is_allowed else None, "patient")
    # A chart can hold several people, as after a merge that was undone.
    own = [
        one
        for one in ward.live_of_chart(call.connection, chart)
        if name in one.standing.prediction.subject.identifiers
    ]
    results = placed(call, ranked(call, own)[:ROWS])
    call.saw("patient", patients=[patient])
    page = call.page("ward/patient.html", {"identifier": name, "results": results})
    return refreshing(call, page, seconds_valid(call, results))
