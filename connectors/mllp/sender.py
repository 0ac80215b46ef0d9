"""Sends results as ORU^R01 messages, for an EHR's flowsheet."""

import hashlib
import threading
from pathlib import Path
from typing import Annotated, Literal, Self

from msgspec import Meta
from msgspec.structs import replace

from connectors.delivery import DeliveryError, Failure, Receipt
from connectors.mllp.tls import ClientTls
from mappers.errors import ChartriskError
from mappers.hl7.ack import read_ack
from mappers.hl7.outbound import render_oru
from mappers.identifiers import Authorities
from mappers.prediction import Prediction
from mappers.task import Hours, Section

# HL7 table 0008. AR and CE are what an outage is answered with; AE and CR blame the message.
_FAILURES: dict[str, Failure] = {"AR": "transient", "CE": "transient", "AE": "permanent", "CR": "permanent"}
# The length of MSH-10 in v2.5.1.
_CONTROL_ID_LENGTH = 20


class OruDestination(Section, frozen=True, kw_only=True, tag_field="kind", tag="oru"):
    host: Annotated[str, Meta(min_length=1)]
    port: Annotated[int, Meta(ge=1, le=65535)]
    tls: ClientTls | None = None
    sending_facility: str = ""
    receiving_application: str = ""
    receiving_facility: str = ""
    scale: Literal["percent", "fraction"] = "percent"
    timeout_seconds: Annotated[float, Meta(gt=0, le=3600)] = 30
    # Each message adds a row to the chart, so an unchanged risk band is sent only this often.
    repeat_hours: Hours = 4

    def within(self, site: Path) -> Self:
        """The same destination with its relative paths counted from the site folder."""
        return replace(self, tls=self.tls and self.tls.within(site))


class OruSender:
    """Threads take turns on its one connection, since many receivers accept no second."""

    def __init__(self, destination: OruDestination, authorities: Authorities) -> None:
        # Here, so that reading a site's settings does not load the ssl module.
        from connectors.mllp.client import Client

        self._destination = destination
        self._authorities = authorities
        self._client = Client(
            destination.host, destination.port, destination.timeout_seconds, destination.tls
        )
        self._turn = threading.Lock()

    def send(self, prediction: Prediction, placement: dict[str, str]) -> Receipt:
        """A retry has the same control id and bytes, by which the receiver knows it for a repeat."""
        scale = self._destination.scale
        # After any earlier revision a result may be on the chart, even if its ACK never came.
        if not prediction.risks and prediction.revision == 1:
            return Receipt(written=False, scale=scale)
        digest = hashlib.sha256(f"{prediction.assessment} {prediction.revision}".encode()).hexdigest()
        control_id = digest[:_CONTROL_ID_LENGTH].upper()
        message = self._render(prediction, control_id)
        with self._turn:
            reply = self._client.send(message)
        ack = read_ack(reply or b"")
        if not ack.accepted:
            # The receiver's own words may hold patient data.
            code = ack.code if ack.code in _FAILURES else "an unknown code"
            reason = f"the receiver answered {code}; look for control id {control_id} in its log"
            raise DeliveryError(_FAILURES.get(ack.code, "unknown"), reason)
        return Receipt(location=f"ORU^R01 {control_id}", payload=message.decode(), scale=scale)

    def close(self) -> None:
        with self._turn:
            self._client.close()

    def _render(self, prediction: Prediction, control_id: str) -> bytes:
        destination = self._destination
        try:
            return render_oru(
                prediction,
                control_id=control_id,
                now=prediction.known_at,
                sending_facility=destination.sending_facility,
                receiving_application=destination.receiving_application,
                receiving_facility=destination.receiving_facility,
                scale=destination.scale,
                authorities=self._authorities,
            )
        except ChartriskError as error:
            raise DeliveryError("held", str(error)) from None
