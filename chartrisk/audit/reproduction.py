"""Computes logged predictions again, from their logged inputs and the stored bundle."""

from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from itertools import groupby
from typing import Literal

import msgspec
from msgspec import Struct
from sqlalchemy import Connection, Engine

from db import models
from db.audit.views import Logged, read_predictions
from db.log.events import log_access
from inference.bundle import Bundle
from inference.scoring import MAX_BF16_DRIFT, Scorer
from mappers.errors import ChartriskError
from mappers.streams import Streams

# By the logged precision. We always compute in fp32, which every machine has. Machines differ in the order
# of their sums, and a model serves in bf16 only if that moved no held-out probability by half the tolerance.
TOLERANCES = {"fp32": 1e-4, "bf16": 2 * MAX_BF16_DRIFT}

Result = Literal["reproduced", "differs", "purged", "no number", "failed"]


class Reproduction(Struct, frozen=True, kw_only=True):
    prediction_id: int
    result: Result
    # The largest over the outcomes, on the scale of 0 to 1.
    difference: float | None = None
    tolerance: float | None = None
    problem: str | None = None


class _Risk(Struct):
    key: str
    probability: float


class _Chained(Struct):
    risks: list[_Risk]
    precision: str


class _Detail(Struct):
    streams: Streams


def reproduce(engine: Engine, number: int | None, actor: str) -> Iterator[Reproduction]:
    """One prediction, or with None all of them."""
    with engine.begin() as connection:
        log_access(connection, actor, "audit reproduce", "all" if number is None else f"prediction {number}")
    with engine.connect() as connection:
        scorer = lru_cache(maxsize=1)(partial(_load, connection))
        for batch in read_predictions(connection, number):
            for version, rows in groupby(batch, lambda row: row.model_version):
                numbered = []
                for row in rows:
                    if settled := _without_scoring(row):
                        yield settled
                    else:
                        numbered.append(row)
                if numbered:
                    yield from _score(scorer(version), numbered)


def _load(connection: Connection, version: str) -> Scorer | str:
    try:
        bundle = Bundle.from_files(models.load_files(connection, version))
        return Scorer(bundle, "fp32") if bundle.version == version else "the stored files are another model's"
    except ChartriskError as error:
        return str(error)


def _without_scoring(row: Logged) -> Reproduction | None:
    answer = partial(Reproduction, prediction_id=row.seq)
    if row.purged:
        return answer(result="purged")
    if row.body is None:
        return answer(result="failed", problem="its details were deleted with no logged purge")
    try:
        return None if msgspec.json.decode(row.summary, type=_Chained).risks else answer(result="no number")
    except msgspec.DecodeError:
        return answer(result="failed", problem="its entry cannot be read")


def _score(scorer: Scorer | str, rows: Sequence[Logged]) -> list[Reproduction]:
    if isinstance(scorer, str):
        return [Reproduction(prediction_id=row.seq, result="failed", problem=scorer) for row in rows]
    try:
        scores = scorer.score([msgspec.json.decode(row.body, type=_Detail).streams for row in rows])
    except (ChartriskError, msgspec.DecodeError) as error:
        if len(rows) > 1:
            return [one for row in rows for one in _score(scorer, [row])]
        return _score(str(error) if isinstance(error, ChartriskError) else "its inputs cannot be read", rows)
    return [_compare(row, score.probabilities) for row, score in zip(rows, scores, strict=True)]


def _compare(row: Logged, probabilities: dict[str, float]) -> Reproduction:
    chained = msgspec.json.decode(row.summary, type=_Chained)
    difference = max(
        abs(risk.probability - probabilities[risk.key]) if risk.key in probabilities else 1.0
        for risk in chained.risks
    )
    tolerance = TOLERANCES.get(chained.precision, TOLERANCES["fp32"])
    return Reproduction(
        prediction_id=row.seq,
        result="reproduced" if difference <= tolerance else "differs",
        difference=difference,
        tolerance=tolerance,
    )
