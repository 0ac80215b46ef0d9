"""Patients about whom the feeds contradict each other, and undoing a wrong merge."""

from msgspec import Struct
from starlette.responses import Response

from chartrisk.console.calls import Call, found
from chartrisk.console.pages.operations.status import OPERATOR
from chartrisk.console.pages.searching import ROWS, Id, go_to_patient
from chartrisk.console.routing import Pages
from chartrisk.merges import undo_merge
from db.console.patients import ids_of, patient_by_id
from db.facts import load_charts
from db.scoring import list_patients
from mappers.chart.census import census
from mappers.chart.resolve import merges_in_force, resolve
from mappers.chart.versions import known_facts

pages = Pages()


class Paged(Struct):
    page: Id = 1


@pages.get("/identities", OPERATOR)
def held(call: Call) -> Response:
    page, everyone = call.fields(Paged).page, list_patients(call.connection, with_problems=True)[::-1]
    shown = slice((page - 1) * ROWS, page * ROWS)
    ids = ids_of(call.connection, [one.subject.identifiers[0] for one in everyone[shown]])
    call.saw("identities", patients=ids.values())
    rows = [
        {"patient": ids[one.subject.identifiers[0]], "subject": one.subject, "problems": one.problems}
        for one in everyone[shown]
    ]
    return call.page(
        "operations/identities.html", {"patients": rows, "total": len(everyone)}, page=page, shown=shown
    )


@pages.post("/identities/find", OPERATOR)
def find_patient(call: Call) -> Response:
    return go_to_patient(call, "/identities")


@pages.get("/identities/{patient:id}", OPERATOR)
def linked_records(call: Call, patient: int) -> Response:
    name, chart = found(patient_by_id(call.connection, patient), "patient")
    facts = load_charts(call.connection, [chart])[chart]
    call.saw("identity", patients=[patient])
    data = {
        "patient": patient,
        "identifier": name,
        "people": census(resolve(facts, known_at=call.now)),
        "merges": merges_in_force(known_facts(facts, call.now)),
    }
    return call.page("operations/identity.html", data)


class Undoing(Struct):
    # The number that the merge retired, as "authority|number".
    retired: str
    message: Id
    reason: str


@pages.post("/identities/{patient:id}/unmerge", OPERATOR)
def unmerge(call: Call, patient: int) -> Response:
    wanted = call.fields(Undoing)
    undo_merge(call.connection, wanted.retired, wanted.message, call.viewer.name, wanted.reason)
    call.saw("unmerge", f"message {wanted.message}", patients=[patient])
    return call.done(
        f"/identities/{patient}",
        f"The undoing of message {wanted.message} is queued, and both charts will be scored again. "
        "What was sent under the surviving number meanwhile stays there, so correct that at its source.",
    )
