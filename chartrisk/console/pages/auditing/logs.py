"""Searching the predictions and the access log, and one prediction with all that it was made from."""

from functools import partial

from starlette.responses import Response

from chartrisk.console.access.viewer import Role
from chartrisk.console.calls import Call, found
from chartrisk.console.pages.clinical.encounter import marked
from chartrisk.console.pages.searching import Search, find, redirect_search, searched_patients
from chartrisk.console.routing import Pages
from db.console import logs
from db.console.patients import patients_of_predictions
from db.facts import identifier_ids
from db.log.events import read_prediction
from db.models import list_models
from mappers.prediction import Action, Mode

pages = Pages()
AUDITOR: list[Role] = ["auditor"]


class Predictions(Search, frozen=True, kw_only=True):
    task: str | None = None
    mode: Mode | None = None
    action: Action | None = None


@pages.post("/predictions", AUDITOR)
def submit_predictions(call: Call) -> Response:
    return redirect_search(call, call.fields(Predictions))


@pages.get("/predictions", AUDITOR)
def predictions(call: Call) -> Response:
    connection, wanted = call.connection, call.fields(Predictions)
    (number, charts), (since, until) = searched_patients(call, wanted), wanted.times
    fetch = partial(
        logs.search_predictions,
        connection,
        patients=identifier_ids(connection, charts) if charts else None,
        since=since,
        until=until,
        task=wanted.task,
        mode=wanted.mode,
        action=wanted.action,
    )
    findings = find(call, logs.ENTRIES, wanted, fetch, is_indexed=bool(charts))
    call.saw(
        "predictions", patients=patients_of_predictions(connection, [one["id"] for one in findings.rows])
    )
    tasks = sorted({model.task for model in list_models(connection)})
    return call.page("audit/predictions.html", {"found": findings}, wanted=wanted, number=number, tasks=tasks)


@pages.get("/predictions/{number:id}", AUDITOR)
def prediction(call: Call, number: int) -> Response:
    connection = call.connection
    entry = found(logs.read_entry(connection, number), "prediction")
    call.saw("prediction", f"prediction {number}", patients=patients_of_predictions(connection, [number]))
    data = {
        "entry": entry,
        "prediction": None if entry["purged"] else read_prediction(connection, number),
        "deliveries": logs.deliveries_of(connection, number),
    }
    return call.page("audit/prediction.html", data, marked=marked)


class Views(Search, frozen=True, kw_only=True):
    actor: str | None = None


@pages.post("/access", AUDITOR)
def submit_access(call: Call) -> Response:
    return redirect_search(call, call.fields(Views))


@pages.get("/access", AUDITOR)
def access(call: Call) -> Response:
    wanted = call.fields(Views)
    (number, charts), (since, until) = searched_patients(call, wanted), wanted.times
    fetch = partial(
        logs.search_access,
        call.connection,
        patients=identifier_ids(call.connection, charts).values() if charts else None,
        since=since,
        until=until,
        actor=wanted.actor and wanted.actor.strip(),
    )
    findings = find(call, logs.ACCESS, wanted, fetch, is_indexed=False)
    call.saw("access", "list", patients=wanted.patient)
    return call.page("audit/access.html", {"found": findings}, wanted=wanted, number=number)
