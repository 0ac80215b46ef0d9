"""The engine's vital signs, and the deliveries that wait."""

from msgspec import Struct
from starlette.responses import Response

from chartrisk.alerts import firing
from chartrisk.console.access.viewer import Role
from chartrisk.console.calls import Call, refreshing
from chartrisk.console.pages.searching import Id
from chartrisk.console.routing import Pages
from db import backlog, health, outbox
from db.console.patients import count_held, patients_of_letters

pages = Pages()
OPERATOR: list[Role] = ["operator"]

_REFRESH_SECONDS = 60
_MOST_LETTERS = 100


@pages.get("/status", OPERATOR)
def status(call: Call) -> Response:
    connection, settings = call.connection, call.site.settings
    ages = health.queue_ages(connection)
    data = {
        "alerts": list(firing(connection, settings)),
        "feeds": health.feeds(connection, [*settings.feeds, *settings.sources]),
        "queues": {
            name: {"depth": depth, "age_seconds": ages[name]}
            for name, depth in backlog.depths(connection).items()
        },
        "destinations": health.destinations(connection, settings.destinations),
        "stuck": backlog.stuck(connection) | {"patients": count_held(connection)},
    }
    return refreshing(call, call.page("operations/status.html", data, hl7=settings.feeds), _REFRESH_SECONDS)


class Waiting(Struct):
    state: outbox.State | None = None


@pages.get("/deliveries", OPERATOR)
def deliveries(call: Call) -> Response:
    state = call.fields(Waiting).state
    letters = outbox.list_letters(call.connection, state, _MOST_LETTERS + 1)
    shown = letters[:_MOST_LETTERS]
    call.saw("deliveries", patients=patients_of_letters(call.connection, [one["id"] for one in shown]))
    data = {"deliveries": shown, "has_more": len(letters) > len(shown)}
    return call.page("operations/deliveries.html", data, state=state)


class Retried(Struct):
    # Without it, all that have failed.
    id: Id | None = None


@pages.post("/deliveries/retry", OPERATOR)
def retry(call: Call) -> Response:
    chosen = call.fields(Retried).id
    count = outbox.retry(call.connection, [chosen] if chosen else None)
    call.saw("retry", f"delivery {chosen}" if chosen else "all that failed")
    return call.done("/deliveries", f"Deliveries queued again: {count:,}.")
