"""The state of the hash chain, and exports of the audit views."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, Literal

from starlette.responses import Response, StreamingResponse

from chartrisk.audit import anchors
from chartrisk.audit.export import export
from chartrisk.console.calls import Call
from chartrisk.console.pages.auditing.logs import AUDITOR
from chartrisk.console.pages.searching import ROWS, Period
from chartrisk.console.routing import Pages
from db import models
from db.audit.views import Selection, describe_views
from db.log import chain

pages = Pages()


@pages.get("/chain", AUDITOR)
def state(call: Call, verdict: anchors.Verdict | None = None) -> Response:
    connection = call.connection
    entries, head = chain.head(connection)
    events = [
        {"task": task, **event}
        for task in {model.task for model in models.list_models(connection)}
        for event in models.events_of(connection, task)
    ]
    data = {
        "entries": entries,
        "head": head.hex(),
        "verdict": verdict,
        "model_events": sorted(events, key=lambda event: event["logged_at"], reverse=True)[:ROWS],
    }
    return call.page("audit/chain.html", data)


@pages.post("/chain", AUDITOR)
def verify(call: Call) -> Response:
    verdict = anchors.verify(call.connection, Path(call.site.settings.audit.anchor_folder))
    call.saw("verify", f"{'broken' if verdict.problem else 'intact'} to entry {verdict.entries}")
    return state(call, verdict)


@pages.get("/export", AUDITOR)
def export_form(call: Call) -> Response:
    tasks = sorted({model.task for model in models.list_models(call.connection)})
    return call.page("audit/export.html", {"views": list(describe_views(call.connection)), "tasks": tasks})


class Exported(Period, frozen=True, kw_only=True):
    view: str
    format: Literal["csv", "ndjson", "parquet"] = "csv"
    task: str | None = None
    identifiers: bool = False


@pages.post("/export", AUDITOR)
def download(call: Call) -> Response:
    wanted = call.fields(Exported)
    since, until = wanted.times
    selection = Selection(view=wanted.view, task=wanted.task, since=since, until=until)
    # In the site's private folder, and unlinked before it is sent, so that no copy is left behind.
    with tempfile.TemporaryDirectory(prefix=".export-", dir=call.site.folder) as folder:
        path = Path(folder, f"export.{wanted.format}")
        export(call.site, call.engine, selection, path, wanted.identifiers, call.viewer.name)
        size, file = path.stat().st_size, path.open("rb")
    headers = {
        "Content-Disposition": f'attachment; filename="{wanted.view}.{wanted.format}"',
        "Content-Length": str(size),
    }
    return StreamingResponse(_chunks(file), headers=headers, media_type="application/octet-stream")


def _chunks(file: BinaryIO) -> Iterator[bytes]:
    with file:
        while chunk := file.read(1 << 20):
            yield chunk
