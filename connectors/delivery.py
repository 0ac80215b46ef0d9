"""What every sender is given and gives back."""

from typing import Literal, Protocol

from msgspec import Struct

from mappers.errors import ChartriskError
from mappers.prediction import Prediction

# transient: nothing was written, so try again. unknown: it may have been written, so look before writing
# again. permanent: it will be refused again. held: the patient is not certain, so an operator must look.
Failure = Literal["transient", "unknown", "permanent", "held"]


class DeliveryError(ChartriskError):
    def __init__(self, failure: Failure, reason: str, retry_after: float | None = None) -> None:
        super().__init__(reason)
        self.failure: Failure = failure
        self.retry_after = retry_after


class Receipt(Struct, frozen=True, kw_only=True):
    # False when there was nothing to do, as with the withdrawal of a result that never arrived.
    written: bool = True
    # Where it now is, such as "RiskAssessment/12".
    location: str = ""
    payload: str = ""
    scale: Literal["percent", "fraction"] = "percent"
    # What the sender wants back with the next prediction of this assessment.
    placement: dict[str, str] = {}


class Sender(Protocol):
    def send(self, prediction: Prediction, placement: dict[str, str]) -> Receipt:
        """Write, amend or withdraw. A repeat, even after a crash, must leave no duplicate in the chart."""

    def close(self) -> None: ...
