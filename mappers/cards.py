"""CDS Hooks: a prediction as a card, and the calls and feedback that an EHR sends."""

import re
from datetime import datetime, timedelta, tzinfo
from typing import Annotated, Any, Literal
from uuid import UUID, uuid5

from msgspec import Meta, Struct

from mappers.chart.visits import RESOURCE
from mappers.fhir.outgoing.elements import Json, line
from mappers.prediction import NAMESPACE, Prediction
from mappers.wording import finding, paragraphs, percentage

OVERRIDE_SYSTEM = NAMESPACE + "override-reason"
OVERRIDE_REASONS = {
    "already-addressed": "Already known or treated",
    "disagree": "I judge the risk differently",
    "wrong-data": "The data behind it is wrong",
    "not-applicable": "It does not apply to this patient",
    "not-my-patient": "I am not treating this patient",
}
_LONGEST_SUMMARY = 139
_LONGEST_COMMENT = 2000
# What GitHub's Markdown could read as markup inside a line, or as a bare link, or at the start of a line.
_MARKUP = re.compile(r"[\\`*_\[\]<>&~|@#]|:(?=//)|(?<=www)\.|^[-+=]", re.IGNORECASE)


class _Sent(Struct, frozen=True, kw_only=True, rename="camel"):
    """Whatever else a caller sends is ignored."""


class ViewContext(_Sent, frozen=True, kw_only=True):
    user_id: Annotated[str, Meta(min_length=1, max_length=300)]
    patient_id: str
    encounter_id: str | None = None

    @property
    def is_from_portal(self) -> bool:
        """The hook is also called for a patient or a relative. Some EHRs give staff a bare id."""
        return not {"Patient", "RelatedPerson"}.isdisjoint(self.user_id.strip().split("/")[:-1])


class Authorization(Struct, frozen=True):
    access_token: str


class Call(_Sent, frozen=True, kw_only=True):
    hook: Literal["patient-view"]
    context: ViewContext
    fhir_server: str | None = None
    fhir_authorization: Authorization | None = None
    prefetch: dict[str, dict[str, Any] | None] | None = None


class _Reason(_Sent, frozen=True, kw_only=True):
    code: str = ""
    system: str = OVERRIDE_SYSTEM


class _Override(_Sent, frozen=True, kw_only=True):
    reason: _Reason | None = None
    user_comment: str | None = None


class Feedback(_Sent, frozen=True, kw_only=True):
    card: UUID
    outcome: Literal["accepted", "overridden"]
    outcome_timestamp: Annotated[datetime, Meta(tz=True)]
    override_reason: _Override | None = None

    @property
    def reason(self) -> str | None:
        """One of a few fixed words, since reports show it and a caller's own code could say anything."""
        if self.outcome == "accepted":
            return None
        given = self.override_reason.reason if self.override_reason else None
        if given is None:
            return "none-given"
        return given.code if given.system == OVERRIDE_SYSTEM and given.code in OVERRIDE_REASONS else "other"

    @property
    def comment(self) -> str | None:
        typed = self.override_reason.user_comment if self.override_reason else None
        return line(typed or "")[:_LONGEST_COMMENT] or None


class Feedbacks(_Sent, frozen=True, kw_only=True):
    feedback: Annotated[list[Feedback], Meta(max_length=100)]


def card(
    prediction: Prediction, card_id: UUID, link: Json, now: datetime, zone: tzinfo, *, alert: bool
) -> Json:
    """A model's estimate is never `critical`, which EHRs may show as an interruption."""
    before, after = paragraphs(prediction, prediction.risks, zone)
    # A patient who has come back may have a card for each stay.
    after += [f"For visit {name}." for name in prediction.subject.visits if RESOURCE not in name][:1]
    findings = "\n".join(f"- {_text(finding(risk))}" for risk in prediction.risks)
    return {
        "uuid": str(card_id),
        "summary": _summary(prediction, now),
        "detail": "\n\n".join([*map(_text, before), findings, *map(_text, after)]),
        "indicator": "warning" if alert else "info",
        "source": {
            "label": line(f"chartrisk: {prediction.title}"),
            "topic": {
                "system": NAMESPACE + "task",
                "code": prediction.task,
                "display": line(prediction.title),
            },
        },
        # Only a suggestion can be accepted. This one changes nothing in the chart.
        "suggestions": [{"label": "Acknowledge", "uuid": str(uuid5(card_id, "acknowledge"))}],
        "selectionBehavior": "at-most-one",
        "overrideReasons": [
            {"system": OVERRIDE_SYSTEM, "code": code, "display": display}
            for code, display in OVERRIDE_REASONS.items()
        ],
        "links": [{"label": "What drove this estimate", **link}],
    }


def _summary(prediction: Prediction, now: datetime) -> str:
    """Some EHRs show nothing else, so a long name is cut and never the number or the warning."""
    risk = prediction.risks[0]
    warning = "Not for patient care. " if prediction.synthetic else ""
    lead = {"binary": "", "multiclass": "Most probable: ", "multilabel": "To consider: "}[prediction.shape]
    band = f" ({_cut(line(risk.band), 20)})" if risk.band else ""
    age = _age(now - (prediction.data_as_of or prediction.moment))
    rest = f": estimated {percentage(risk.probability)}{band}, data {age} old"
    room = _LONGEST_SUMMARY - len(warning + lead + rest)
    return warning + lead + _cut(line(risk.name), room) + rest


def _cut(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def _age(span: timedelta) -> str:
    minutes = max(round(span.total_seconds() / 60), 1)
    if minutes < 120:
        return f"{minutes} min"
    return f"{round(minutes / 60)} h" if minutes < 48 * 60 else f"{round(minutes / (24 * 60))} days"


def _text(words: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", line(words))
