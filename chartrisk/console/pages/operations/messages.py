"""The message browser: search, one message with its facts and its trace, and replay."""

from contextlib import suppress
from typing import Any, Literal

import msgspec
from msgspec import Struct
from starlette.responses import Response

from chartrisk.console.calls import Call, RefusalError, found
from chartrisk.console.pages.operations.status import OPERATOR
from chartrisk.console.pages.searching import Id, Search, find, redirect_search, searched_patients
from chartrisk.console.routing import Pages
from chartrisk.inspection import fact_rows, summary
from db import messages
from db.console import logs
from db.console.patients import patients_in_message
from db.facts import facts_of_message
from db.inbox import Status
from mappers.errors import UnreadableError
from mappers.hl7.er7 import Segment, read_segments
from mappers.messages import Skip

pages = Pages()

_MOST_SHOWN = 300
_LONGEST_FIELD = 2000
_LONGEST_TEXT = 100_000


class Wanted(Search, frozen=True, kw_only=True):
    source: str | None = None
    type: str | None = None
    status: Status | None = None
    # A message that has the control id, which for FHIR names a patient's resource.
    like: Id | None = None


@pages.post("/messages", OPERATOR)
def submit_search(call: Call) -> Response:
    like = []
    if control_id := call.typed.get("control_id", "").strip():
        like = [
            one["id"] for one in messages.search(call.connection, messages.Filter(control_id=control_id), 1)
        ]
        if not like:
            raise RefusalError(404, "No message has that control id.")
    return redirect_search(call, call.fields(Wanted), like=like)


@pages.get("/messages", OPERATOR)
def search(call: Call) -> Response:
    wanted = call.fields(Wanted)
    (number, charts), (since, until) = searched_patients(call, wanted), wanted.times
    control_id = found(logs.control_id_of(call.connection, wanted.like), "message") if wanted.like else None

    def fetch(ids: range, limit: int) -> logs.Rows:
        chosen = messages.Filter(
            ids=[(ids.start, ids.stop - 1)],
            charts=charts,
            source=wanted.source,
            control_id=control_id,
            type=wanted.type and wanted.type.strip(),
            status=wanted.status,
            since=since,
            until=until,
        )
        return messages.search(call.connection, chosen, limit)

    findings = find(
        call, logs.MESSAGES, wanted, fetch, bool(charts or control_id or wanted.status == "failed")
    )
    call.saw("messages", "list", patients=wanted.patient)
    sources = [*call.site.settings.feeds, *call.site.settings.sources, "operator"]
    form = {"wanted": wanted, "number": number, "control_id": control_id, "sources": sources}
    return call.page("operations/messages.html", {"found": findings}, form=form)


def _opened(call: Call, number: int) -> dict[str, Any]:
    message = found(messages.read_message(call.connection, number), "message")
    message["patients"] = sorted(set(patients_in_message(call.connection, number)))
    call.saw("message", f"message {number}", patients=message["patients"])
    return message


@pages.get("/messages/{number:id}", OPERATOR)
def show(call: Call, number: int) -> Response:
    connection, message = call.connection, _opened(call, number)
    raw, skips = message.pop("raw"), msgspec.json.decode(message.pop("skips") or b"[]", type=list[Skip])
    trace = logs.statements_after(connection, number, message["received_at"], message["patients"])
    for statement in trace:
        statement["deliveries"] = [
            {name: one[name] for name in ("logged_at", "destination", "outcome", "reason")}
            for one in logs.deliveries_of(connection, statement["id"])
        ]
    segments: list[Segment] = []
    if message["format"] == "hl7":
        feed = call.site.settings.feeds.get(message["source"])
        # The page then shows the bytes, and the message's own reason says what is wrong with them.
        with suppress(UnreadableError):
            segments = read_segments(raw, feed.charset if feed else "utf-8")
    elif len(raw) < _LONGEST_TEXT:
        with suppress(msgspec.DecodeError, RecursionError):
            raw = msgspec.json.format(raw)
    text = raw[:_LONGEST_TEXT].decode(segments[0].syntax.codec if segments else "utf-8", "backslashreplace")
    data = {
        "message": message,
        "facts": list(fact_rows(facts_of_message(connection, number), skips)),
        "trace": trace,
        "text": text.replace("\r\n", "\n").replace("\r", "\n"),
        "is_cut": len(raw) > _LONGEST_TEXT or len(segments) > _MOST_SHOWN,
    }
    labelled = [(one.where, _labelled(one)) for one in segments[:_MOST_SHOWN]]
    return call.page("operations/message.html", data, segments=labelled, summary=summary, most=_MOST_SHOWN)


def _labelled(segment: Segment) -> list[tuple[str, str, str]]:
    """Each field that has a value: its place, its name in the standard, and its text as sent."""
    from hl7apy.v2_5_1.fields import FIELDS

    return [
        (
            f"{segment.name}-{number}",
            known[3].replace("_", " ").capitalize()
            if (known := FIELDS.get(f"{segment.name}_{number}"))
            else "",
            value
            if len(value) <= _LONGEST_FIELD
            else f"{value[:_LONGEST_FIELD]}… ({len(value):,} characters)",
        )
        for number, value in enumerate(segment.fields[:_MOST_SHOWN])
        if number and value
    ]


@pages.get("/messages/{number:id}/raw", OPERATOR)
def download(call: Call, number: int) -> Response:
    disposition = {"Content-Disposition": f'attachment; filename="message-{number}.txt"'}
    return Response(_opened(call, number)["raw"], headers=disposition, media_type="application/octet-stream")


@pages.post("/messages/{number:id}/replay", OPERATOR)
def replay_one(call: Call, number: int) -> Response:
    found(messages.replay(call.connection, messages.Filter(ids=[(number, number)])) or None, "message")
    call.saw("replay", f"message {number}")
    return call.done(f"/messages/{number}", "The message is queued to be mapped again.")


class Replayed(Struct):
    which: Literal["failed", "unmapped"]


@pages.post("/messages/replay", OPERATOR)
def replay_many(call: Call) -> Response:
    which = call.fields(Replayed).which
    # A mistake in a code map must stop the replay before it starts.
    call.site.reloaded()
    chosen = messages.Filter(status="failed") if which == "failed" else messages.Filter(unmapped=True)
    count = len(messages.replay(call.connection, chosen))
    call.saw("replay", f"all {which}")
    return call.done("/status", f"Messages queued to be mapped again: {count:,}.")
