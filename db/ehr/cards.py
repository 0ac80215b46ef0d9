"""The cards that EHRs were given, and what clinicians made of them."""

from datetime import datetime
from uuid import UUID, uuid4

from msgspec import Struct
from sqlalchemy import Connection, func, insert, select

from db.ehr.tables import cards
from mappers.cards import Feedback
from mappers.prediction import Prediction


class Tally(Struct, frozen=True):
    name: str | None
    cards: int
    stays: int


def add_card(connection: Connection, source: str, seq: int, prediction: Prediction) -> UUID:
    card = uuid4()
    about = {"assessment": prediction.assessment, "model_version": prediction.model_version}
    connection.execute(insert(cards).values(id=card, source=source, prediction=seq, **about))
    return card


def record_feedback(connection: Connection, source: str, feedback: Feedback) -> None:
    """The latest answer to a card stands. An EHR can answer only for the cards that it was given."""
    is_later = func.coalesce(cards.c.answered_at <= feedback.outcome_timestamp, True)
    connection.execute(
        cards.update()
        .where(cards.c.id == feedback.card, cards.c.source == source, is_later)
        .values(
            outcome=feedback.outcome,
            answered_at=feedback.outcome_timestamp,
            reason=feedback.reason,
            comment=feedback.comment,
        )
    )


def tallies(connection: Connection, version: str, since: datetime, by: str) -> list[Tally]:
    """One model's cards by `outcome` or by `reason`, commonest first."""
    query = (
        select(cards.c[by], func.count(), func.count(cards.c.assessment.distinct()))
        .where(cards.c.model_version == version, cards.c.given_at >= since)
        .group_by(cards.c[by])
        .order_by(func.count().desc(), cards.c[by])
    )
    return [Tally(*row) for row in connection.execute(query)]
