"""The model owners' pages: the registry, each model's evidence, and the changes that they may make."""

import base64
import re
from collections.abc import Iterator, Mapping
from hashlib import sha256
from typing import TYPE_CHECKING, Literal

import msgspec
from markupsafe import Markup
from msgspec import Struct
from starlette.responses import HTMLResponse, Response

from chartrisk.console.access.viewer import Role
from chartrisk.console.calls import Call, found
from chartrisk.console.routing import Pages
from chartrisk.registry import changes
from chartrisk.registry.gates import gates_of
from chartrisk.registry.lookup import definition_of, manifest_of
from chartrisk.reports import plots
from db import models
from db.connection import Lock, lock
from db.console.logs import evaluations_of, read_evaluation
from db.models import Change, Registered
from db.reports import newest_reports
from mappers.errors import ChartriskError
from mappers.task import Task

if TYPE_CHECKING:
    from chartrisk.monitoring.report import Report

pages = Pages()
MODEL_OWNER: list[Role] = ["model_owner"]

_MODES = ("live", "shadow", "retired", "recalled")


@pages.get("/models", MODEL_OWNER)
def registry(call: Call) -> Response:
    paused = models.paused_tasks(call.connection)
    newest_first = models.list_models(call.connection)[::-1]
    rows = [
        _described(call, model, paused)
        for model in sorted(newest_first, key=lambda one: (one.task, _MODES.index(one.mode)))
    ]
    return call.page("models/list.html", {"models": rows})


def _described(call: Call, model: Registered, paused: frozenset[str]) -> dict[str, object]:
    stored = newest_reports(call.connection, "monitoring", model.version)
    report = msgspec.json.decode(stored[0].body) if stored else None
    return msgspec.structs.asdict(model) | {
        "manifest": manifest_of(model),
        "is_paused": model.task in paused,
        "findings": report and report["findings"],
        "in_service": report and next(iter(report["accuracy"]["groups"]), None),
    }


def _model(call: Call, version: str) -> Registered:
    return found(
        next((one for one in models.list_models(call.connection) if one.version == version), None), "model"
    )


def _report(call: Call, version: str) -> "Report | None":
    from chartrisk.monitoring.report import Report

    stored = newest_reports(call.connection, "monitoring", version)
    return msgspec.json.decode(stored[0].body, type=Report) if stored else None


@pages.get("/models/{version}", MODEL_OWNER)
def show(call: Call, version: str, measured: Mapping[str, object] | None = None) -> Response:
    """From stored reports. Gates and comparisons read every scored chart, so they wait to be asked for."""
    from chartrisk.reports.wording import METRICS

    connection, model = call.connection, _model(call, version)
    live, report = models.versions_in_use(connection).get((model.task, "live")), _report(call, version)
    task = definition_of(connection, model).task
    data = {
        "model": _described(call, model, models.paused_tasks(connection)),
        "report": report,
        "live": live,
        "live_report": _report(call, live) if live and model.mode == "shadow" else None,
        "evaluations": evaluations_of(connection, model.task, version),
        "events": [
            one for one in models.events_of(connection, model.task) if one["model_version"] == version
        ],
        "gates": None,
        "comparison": None,
        **(measured or {}),
    }
    calibration = list(_calibration_plots(report, task)) if report else []
    drift = list(_drift_plots(report)) if report else []
    return call.page(
        "models/model.html", data, task=task, metrics=METRICS, calibration=calibration, drift=drift
    )


def _calibration_plots(report: "Report", task: Task) -> Iterator[tuple[str, Markup]]:
    from inference.evaluation.curves import Bin

    names = {one.key: one.name for one in task.outcome.classes}
    for one in report.accuracy.classes:
        bins = [
            Bin(rows=row.stays, predicted=row.predicted, observed=row.observed) for row in one.reliability
        ]
        yield names[one.key], plots.reliability_plot(bins)


def _drift_plots(report: "Report") -> Iterator[tuple[str, Markup]]:
    """Those with a finding first, then the results, then the inputs in the model's order."""
    flagged = {finding.item for finding in report.findings}
    for one in sorted(report.drift, key=lambda one: (one.item not in flagged, one.item != "results")):
        before = "First results" if one.item == "results" else "Training"
        deciles = {before: one.reference.deciles, "Lately": one.recent.deciles}
        if all(deciles.values()) and one.item != "sex":
            lines = [
                plots.Series(name, [((rank + 1) / (len(own) + 1), value) for rank, value in enumerate(own)])
                for name, own in deciles.items()
            ]
            values = [value for own in deciles.values() for value in own]
            measure = plots.Axis(one.unit, min(values), max(values), unit="", factor=1)
            yield (
                one.item,
                plots.line_plot(f"Deciles of {one.item}", lines, plots.Axis("Percentile"), measure),
            )


@pages.post("/models/{version}/gates", MODEL_OWNER)
def check_gates(call: Call, version: str) -> Response:
    return show(
        call, version, {"gates": gates_of(call.connection, call.site.reloaded(), _model(call, version))}
    )


@pages.post("/models/{version}/compare", MODEL_OWNER)
def compare(call: Call, version: str) -> Response:
    from chartrisk.registry.comparison import compare_models

    return show(
        call, version, {"comparison": compare_models(call.connection, _model(call, version).version, None)}
    )


class Decision(Struct):
    change: Literal["promote", "rollback", "pause", "resume", "recall"]
    reason: str
    override: bool = False


@pages.post("/models/{version}/change", MODEL_OWNER)
def change_model(call: Call, version: str) -> Response:
    connection, site, wanted = call.connection, call.site.reloaded(), call.fields(Decision)
    model, change = _model(call, version), Change(call.viewer.name, wanted.reason)
    if wanted.change == "promote":
        changes.promote(connection, site, version, gates_of(connection, site, model), change, wanted.override)
        notice = f"This model is live for {model.task}."
    elif wanted.change == "recall":
        changes.recall(connection, version, change)
        notice = "This model is recalled, and its results are being withdrawn."
    elif wanted.change == "rollback":
        # A form sent twice, or from an old page, must not take back another promotion.
        lock(connection, Lock.MODELS)
        if _model(call, version).mode != "live":
            raise ChartriskError("This model is not live, so it cannot be rolled back.")
        restored = changes.roll_back(connection, model.task, change)
        notice = f"Model {restored} is live again." if restored else f"{model.task} has no live model now."
    else:
        changes.set_paused(connection, site, model.task, wanted.change == "pause", change)
        notice = f"{model.task} is {'paused' if wanted.change == 'pause' else 'resumed'}."
    return call.done(f"/models/{version}", notice)


@pages.get("/models/evaluations/{number:id}", MODEL_OWNER)
def evaluation(call: Call, number: int) -> Response:
    body = found(read_evaluation(call.connection, number), "evaluation")
    # Its warnings can quote phrases from notes.
    call.saw("evaluation", f"report {number}")
    if call.wants_json:
        return Response(body, media_type="application/json")
    from chartrisk.reports.page import render
    from inference.evaluation.evidence import Evaluation

    page = render(msgspec.json.decode(body, type=Evaluation))
    # The report carries its own style, which is admitted by its hash.
    [style] = re.findall("<style>(.*?)</style>", page, re.DOTALL)
    admitted = base64.b64encode(sha256(style.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'sha256-{admitted}'; form-action 'none'; base-uri 'none'"
    return HTMLResponse(page, headers={"Content-Security-Policy": policy})
