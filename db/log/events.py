"""What each kind of event writes into the log."""

from collections.abc import Sequence

import msgspec
from sqlalchemy import Connection, insert, select

from db.log.chain import Entry, append
from db.tables import access, details
from mappers.prediction import Prediction


def log_predictions(connection: Connection, predictions: Sequence[Prediction]) -> list[int]:
    return append(connection, [_prediction_entry(prediction) for prediction in predictions])


def _prediction_entry(prediction: Prediction) -> Entry:
    return Entry(
        kind="prediction",
        action=prediction.action,
        task=prediction.task,
        model_version=prediction.model_version,
        assessment=prediction.assessment,
        summary={
            "mode": prediction.mode,
            "revision": prediction.revision,
            "risks": [{"key": r.key, "probability": r.probability, "band": r.band} for r in prediction.risks],
            "reason": prediction.reason,
            "synthetic": prediction.synthetic,
            "precision": prediction.precision,
            "omitted_characters": prediction.streams.omitted_characters,
            "omitted_tokens": prediction.omitted_tokens,
        },
        detail=prediction,
    )


def read_prediction(connection: Connection, seq: int) -> Prediction:
    body = connection.execute(select(details.c.body).where(details.c.seq == seq)).scalar_one()
    return msgspec.json.decode(body, type=Prediction)


def log_delivery(
    connection: Connection,
    seq: int,
    prediction: Prediction,
    destination: str,
    outcome: str,
    *,
    reason: str | None = None,
    scale: str | None = None,
    location: str | None = None,
    payload: str | None = None,
) -> None:
    entry = Entry(
        kind="delivery",
        action=outcome,
        task=prediction.task,
        model_version=prediction.model_version,
        assessment=prediction.assessment,
        prediction=seq,
        summary={"destination": destination, "reason": reason, "scale": scale},
        detail={"location": location, "payload": payload},
    )
    append(connection, [entry])


def log_model_event(
    connection: Connection,
    event: str,
    task: str,
    version: str,
    actor: str,
    reason: str,
    evidence: object = None,
) -> None:
    # A reason is free text, so it lies with the details.
    entry = Entry(
        kind="model_event",
        action=event,
        task=task,
        model_version=version,
        summary={"actor": actor, "evidence": evidence},
        detail={"reason": reason},
    )
    append(connection, [entry])


def log_access(connection: Connection, actor: str, action: str, target: str) -> None:
    connection.execute(insert(access).values(actor=actor, action=action, target=target))
