"""Two models side by side, on the same stays."""

from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import Connection

from chartrisk.monitoring.prospective import observed
from chartrisk.registry.lookup import find_model
from db import models
from db.connection import clock
from inference.evaluation.metrics import compare, point_metrics
from mappers.errors import ChartriskError

_METRICS = ("auroc", "auprc", "accuracy", "top3", "brier", "ece")


class Compared(Struct, frozen=True, kw_only=True):
    metric: str
    first: float
    second: float
    # The 95% interval of the first less the second, from the same resamples of patients.
    low: float | None
    high: float | None


class Comparison(Struct, frozen=True, kw_only=True):
    first: str
    second: str
    stays: int
    rows: list[Compared]


def compare_models(connection: Connection, name: str, other: str | None) -> Comparison:
    model = find_model(connection, name)
    second = (
        find_model(connection, other).version
        if other
        else models.versions_in_use(connection).get((model.task, "live"))
    )
    if second is None or second == model.version:
        raise ChartriskError("Name two models, or a shadow model of a task that has a live one.")
    now = clock(connection)
    one, two = (observed(connection, version, now) for version in (model.version, second))
    theirs = {row.stay: row for row in two.rows}
    one = replace(one, rows=[row for row in one.rows if row.stay in theirs])
    two = replace(two, rows=[theirs[row.stay] for row in one.rows])
    if not one.rows:
        raise ChartriskError("No stay that both models have scored has a known outcome yet.")
    if one.classes != two.classes or one.truths != two.truths:
        raise ChartriskError(
            "The two models predict different outcomes, so their figures cannot be compared."
        )
    found, rival = (point_metrics(one.truths, side.probabilities, one.shape) for side in (one, two))
    gaps = compare(
        one.truths, one.probabilities, two.probabilities, [row.group for row in one.rows], shape=one.shape
    )
    rows = [
        Compared(metric=metric, first=ours, second=others, low=gap.low, high=gap.high)
        for metric in _METRICS
        if (gap := gaps.get(metric))
        and (ours := found[metric]) is not None
        and (others := rival[metric]) is not None
    ]
    return Comparison(first=model.version, second=second, stays=len(one.rows), rows=rows)
