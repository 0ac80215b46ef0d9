"""The deliver job of one destination: its letters go out, the newest last, and each outcome is logged."""

import time
from datetime import timedelta
from functools import partial

import structlog
from msgspec.structs import replace
from sqlalchemy import Connection, Engine

from chartrisk.logs import describe
from chartrisk.site.settings import Destination
from connectors.delivery import DeliveryError, Sender
from connectors.fhir.settings import FhirDestination
from connectors.mllp.sender import OruDestination, OruSender
from connectors.ndjson import FileDestination, NdjsonSender
from db import outbox
from db.connection import clock
from db.log.events import log_delivery, read_prediction
from db.outbox import Letter, Placement
from mappers.identifiers import Authorities
from mappers.prediction import Prediction

log = structlog.get_logger()

_LONGEST_BACKOFF = 300
_LONGEST_RETRY_AFTER = 3600
_BEHIND_ANOTHER = timedelta(milliseconds=100)


def make_sender(destination: Destination, authorities: Authorities) -> Sender:
    if isinstance(destination, FileDestination):
        return NdjsonSender(destination, authorities)
    if isinstance(destination, OruDestination):
        return OruSender(destination, authorities)
    from connectors.fhir.outgoing.sender import FhirSender

    return FhirSender(destination, authorities)


def _repeat_interval(destination: Destination) -> timedelta | None:
    """Set where each result adds a row to the chart instead of replacing the last."""
    if isinstance(destination, OruDestination) or (
        isinstance(destination, FhirDestination) and destination.resource == "Observation"
    ):
        return timedelta(hours=destination.repeat_hours)
    return None


class Courier:
    """Several threads may run it at once."""

    def __init__(self, name: str, destination: Destination, sender: Sender, engine: Engine) -> None:
        self._name = name
        self._sender = sender
        self._engine = engine
        self._repeat = _repeat_interval(destination)
        self._paused_until = 0.0

    def run(self) -> float | None:
        """Handles one letter. Returns 0 if there may be more."""
        if (pause := self._paused_until - time.monotonic()) > 0:
            return pause
        with self._engine.begin() as connection:
            letter = outbox.claim_letter(connection, self._name)
            if letter is None:
                wait = outbox.seconds_until_due(connection, self._name)
                return None if wait is None else max(wait, 0.05)
            if outbox.become_only_writer(connection, letter):
                self._handle(connection, letter)
            else:
                outbox.postpone(connection, letter, _BEHIND_ANOTHER)
        return 0

    def _handle(self, connection: Connection, letter: Letter) -> None:
        prediction = read_prediction(connection, letter.prediction)
        placement = outbox.load_placement(connection, letter)
        siblings = outbox.siblings(connection, letter)
        older = [(one, action) for one, action in siblings if one.prediction < letter.prediction]
        overtaken = placement is not None and placement.prediction > letter.prediction
        replaceable = self._replaceable(prediction.action) and len(older) < len(siblings)
        corrections = [
            one for one, action in older if not self._replaceable(action) and one.state == "pending"
        ]
        now = clock(connection)
        not_before = now
        if (
            self._repeat
            and placement
            and prediction.action == "scored"
            and placement.band == _bands(prediction)
        ):
            not_before = placement.sent_at + self._repeat

        if overtaken or replaceable or not_before > max(now, prediction.expires_at):
            outbox.finish(connection, letter)
            outcome = "superseded" if overtaken or replaceable else "unneeded"
            log_delivery(connection, letter.prediction, prediction, self._name, outcome)
        elif corrections:
            outbox.postpone(connection, letter, max((corrections[0].due_at or now) - now, _BEHIND_ANOTHER))
        elif not_before > now:
            outbox.postpone(connection, letter, not_before - now)
        else:
            # Older letters that wait for a retry or an operator are out of date now.
            outbox.wake(connection, [one for one, _ in older])
            self._send(connection, letter, prediction, placement)

    def _replaceable(self, action: str) -> bool:
        """Where results accumulate, a correction must go out even if a newer result follows it."""
        return self._repeat is None or action == "scored"

    def _send(
        self, connection: Connection, letter: Letter, prediction: Prediction, placement: Placement | None
    ) -> None:
        record = partial(log_delivery, connection, letter.prediction, prediction, self._name)
        try:
            receipt = self._sender.send(prediction, dict(placement.state) if placement else {})
        except Exception as error:
            failure = error if isinstance(error, DeliveryError) else self._fault(error)
            self._schedule_retry(connection, letter, prediction, failure)
            if placement and failure.failure != "transient":
                # The sender may have withdrawn the earlier number, so the next result must not be held back.
                outbox.save_placement(connection, letter, replace(placement, band=""))
            if letter.reason != str(failure):
                log.warning(
                    "delivery_failed", destination=self._name, failure=failure.failure, reason=str(failure)
                )
                record(failure.failure, reason=str(failure))
            return
        outbox.finish(connection, letter)
        placed = Placement(
            prediction=letter.prediction,
            band=_bands(prediction),
            sent_at=clock(connection),
            state=receipt.placement,
        )
        outbox.save_placement(connection, letter, placed)
        if receipt.written:
            record("delivered", scale=receipt.scale, location=receipt.location, payload=receipt.payload)
        else:
            record("unneeded")

    def _fault(self, error: Exception) -> DeliveryError:
        log.error("sender_failed", destination=self._name, **describe(error))
        return DeliveryError("unknown", f"a fault in chartrisk ({type(error).__name__})")

    def _schedule_retry(
        self, connection: Connection, letter: Letter, prediction: Prediction, error: DeliveryError
    ) -> None:
        asked = min(error.retry_after or 0, _LONGEST_RETRY_AFTER)
        wait = timedelta(seconds=max(min(2 ** min(letter.attempts, 10), _LONGEST_BACKOFF), asked))
        if error.failure == "permanent":
            outbox.record_failure(connection, letter, "dead", str(error), None)
        elif error.failure == "held":
            # The destination often learns of a new patient a little after we do.
            current = clock(connection) < prediction.expires_at
            outbox.record_failure(connection, letter, "held", str(error), wait * 5 if current else None)
        else:
            outbox.record_failure(connection, letter, "pending", str(error), wait)
            # A server that is down or busy gets a try a second, however long the queue is.
            self._paused_until = time.monotonic() + max(asked, 1)


def _bands(prediction: Prediction) -> str:
    """What a clinician would call a change: the leading outcome, or any outcome's band."""
    risks = prediction.risks[:1] if prediction.shape == "multiclass" else prediction.risks
    return " ".join(sorted(f"{risk.key}={risk.band}" for risk in risks))
