"""The encounter page: one stay's result, its course, what drove it, and how far to trust the model."""

import re
from collections.abc import Sequence
from itertools import takewhile
from uuid import UUID

import msgspec
from msgspec import Struct
from starlette.responses import Response

from chartrisk.console.calls import Call, found, refreshing
from chartrisk.console.pages.clinical.results import placed, ranked, seconds_valid
from chartrisk.console.pages.clinical.ward import CLINICIAN
from chartrisk.console.routing import Pages
from db.console import ward
from db.console.patients import ids_of
from db.log.events import read_prediction
from db.reports import newest_reports
from mappers.prediction import Factor
from mappers.wording import input_name

pages = Pages()

_MOST_STATEMENTS = 200


@pages.get("/ward/result/{assessment:uuid}", CLINICIAN, checks_patient=True)
def encounter(call: Call, assessment: UUID) -> Response:
    connection = call.connection
    live = found(ward.live_assessment(connection, assessment), "result")
    last = live.standing.prediction
    own = ids_of(connection, last.subject.identifiers)
    patient = call.viewer.patient or own[last.subject.identifiers[0]]
    found(patient if patient in own.values() else None, "result")
    [result] = placed(call, ranked(call, [live]))
    statements = ward.statements(connection, last, _MOST_STATEMENTS)
    # What was said before a withdrawal was taken back, and may have been about someone else.
    course = list(takewhile(lambda one: one.risks, statements)) if result.state != "withdrawn" else []
    # Only a number is kept true. An abstention's inputs may since have been corrected, or moved to another.
    logged = read_prediction(connection, statements[0].seq) if result.risks else None
    call.saw("result", f"prediction {statements[0].seq}", patients=[live.patient])
    data = {
        "result": result,
        "prediction": logged,
        "missing": [input_name(last, key) for key in last.missing] if result.state == "no_estimate" else [],
        "course": course,
        "model": {
            "version": last.model_version,
            "family": last.model_family,
            "intended_use": last.intended_use,
        },
        "performance": _local_performance(call, last.model_version),
    }
    points = _points(course, result.risks[0].key) if result.risks else []
    names = {one.key: one.name for one in last.risks}
    page = call.page("ward/encounter.html", data, points=points, patient=patient, names=names, marked=marked)
    return refreshing(call, page, seconds_valid(call, [result]))


def _local_performance(call: Call, version: str) -> dict[str, object] | None:
    for stored in newest_reports(call.connection, "monitoring", version):
        for group in msgspec.json.decode(stored.body)["accuracy"]["groups"]:
            if group["group"] == "overall":
                return {
                    "measured_at": stored.created_at,
                    "stays": group["stays"],
                    "metrics": group["metrics"],
                }
    return None


class Point(Struct, frozen=True):
    """In percent of the plot, from its top left."""

    x: float
    y: float
    probability: float
    # An amendment followed, so an input of this number was wrong.
    was_corrected: bool


def _points(course: Sequence[ward.Statement], key: str) -> list[Point]:
    """Oldest first. The last keeps a stretch to the right edge, which stands for now."""
    first, length = course[-1].at, course[0].at - course[-1].at
    following = [None, *(one.action for one in course)]
    return [
        Point(
            round(8 + (82 * ((one.at - first) / length) if length else 0), 1),
            round(85 - 80 * risk.probability, 1),
            risk.probability,
            later == "amended",
        )
        for one, later in zip(course, following, strict=False)
        for risk in one.risks
        if risk.key == key
    ][::-1]


def marked(text: str, factors: Sequence[Factor]) -> list[tuple[str, Factor | None]]:
    """The text in pieces, each with the factor that quotes it, if one does."""
    quoted = {one.text: one for one in reversed(factors) if one.text}
    if not quoted:
        return [(text, None)]
    # "cough" is not marked inside "hiccough". Chinese has no spaces, so only ASCII makes a word go on.
    phrases = "|".join(
        ("(?<![A-Za-z])" if one[0].isascii() and one[0].isalpha() else "")
        + re.escape(one)
        + ("(?![A-Za-z])" if one[-1].isascii() and one[-1].isalpha() else "")
        for one in sorted(quoted, key=len, reverse=True)
    )
    pieces = re.split(f"({phrases})", text)
    return [(piece, quoted[piece] if index % 2 else None) for index, piece in enumerate(pieces) if piece]
