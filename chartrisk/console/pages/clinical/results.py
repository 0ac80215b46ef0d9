"""A stay's result as a clinician may see it. Only a current one carries its numbers."""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal
from uuid import UUID

from msgspec import Struct
from msgspec.structs import replace

from chartrisk.console.calls import Call
from chartrisk.ehr.records import load_record
from db.console.ward import Live, load_movements
from db.models import recalled_versions
from mappers.chart.resolve import Stay, resolve
from mappers.prediction import Risk, Subject
from mappers.task import Band

State = Literal["current", "no_estimate", "withdrawn", "expired"]

_REFRESH_SECONDS = 120


class Result(Struct, frozen=True, kw_only=True):
    assessment: UUID
    patient: int
    subject: Subject
    task: str
    title: str
    state: State
    # Why there is no number.
    reason: str | None
    risks: tuple[Risk, ...]
    is_amended: bool
    # The leading risk is in the task's highest band.
    is_high: bool
    is_synthetic: bool
    moment: datetime
    expires_at: datetime
    missing: int
    location: str | None = None
    left_at: datetime | None = None


def ranked(call: Call, found: Sequence[Live]) -> list[tuple[Live, Result]]:
    """Current results first, from the highest risk, and then the others from the newest."""
    recalled = recalled_versions(call.connection)
    results = [(one, _result(call, one, recalled)) for one in found]
    results.sort(key=lambda pair: pair[1].moment, reverse=True)
    return sorted(results, key=lambda pair: -pair[1].risks[0].probability if pair[1].risks else 1)


def _result(call: Call, live: Live, recalled: frozenset[str]) -> Result:
    prediction = live.standing.prediction
    state: State = "current"
    reason = prediction.reason
    if not live.standing.has_number:
        state = "withdrawn" if prediction.action == "withdrawn" else "no_estimate"
    elif prediction.model_version in recalled:
        # The scorer may not have come to this chart yet.
        state, reason = "withdrawn", "the model was recalled"
    elif prediction.expires_at <= call.now:
        state = "expired"
    risks = prediction.risks if state == "current" else ()
    bands = task.result.bands if (task := call.site.tasks.get(prediction.task)) else ()
    return Result(
        assessment=prediction.assessment,
        patient=live.patient,
        subject=prediction.subject,
        task=prediction.task,
        title=prediction.title,
        state=state,
        reason=reason,
        risks=risks,
        is_amended=bool(risks) and prediction.action == "amended",
        is_high=bool(risks) and risks[0].band == highest_band(bands),
        is_synthetic=prediction.synthetic,
        moment=prediction.moment,
        expires_at=prediction.expires_at,
        missing=len(prediction.missing),
    )


def highest_band(bands: Sequence[Band]) -> str:
    """Bands that state a rate are listed from the lowest, and the others in any order."""
    if len(bands) < 2:
        return ""
    if any(band.from_probability is None for band in bands):
        return bands[-1].name
    return max(bands, key=lambda band: band.from_probability or 0).name


def placed(call: Call, results: Sequence[tuple[Live, Result]]) -> list[Result]:
    """With each patient's name and place just now, and no number that the scorer has yet to withdraw."""
    movements = load_movements(call.connection, {live.chart for live, _ in results})
    stays = {
        (name, visit): stay
        for facts in movements.values()
        for stay in resolve(facts, known_at=call.now).stays
        for name in stay.person.identity.identifiers
        for visit in stay.visit.names
    }
    found = [stays.get((result.subject.identifiers[0], live.standing.visit)) for live, result in results]
    # Only the whole chart can tell, since a stay may be known from its results alone.
    doubted = {
        live.chart
        for (live, _), stay in zip(results, found, strict=True)
        if live.standing.has_number and (stay is None or stay.person.identity.held)
    }
    objections = (
        {one.id: one.objection for one in load_record(call.connection, doubted).results} if doubted else {}
    )
    return [
        _as_now(result, stay, objections.get(str(result.assessment)) if live.standing.has_number else None)
        for (live, result), stay in zip(results, found, strict=True)
    ]


def _as_now(result: Result, stay: Stay | None, objection: str | None) -> Result:
    if objection:
        result = replace(
            result, state="withdrawn", reason=objection, risks=(), is_amended=False, is_high=False
        )
    if stay is None:
        return result
    return replace(
        result,
        subject=replace(result.subject, name=stay.person.name or result.subject.name),
        location=stay.visit.locations[-1][1] if stay.visit.locations else None,
        left_at=stay.ended_at,
    )


def seconds_valid(call: Call, results: Sequence[Result]) -> float:
    """Until a page of these results should be loaded again."""
    left = [(one.expires_at - call.now).total_seconds() + 1 for one in results if one.risks]
    return min([_REFRESH_SECONDS, *left])
