"""A prediction, with all that is needed to log it and to write it into a chart."""

from datetime import date, datetime
from typing import Literal
from uuid import UUID

from msgspec import Struct

from mappers.facts import Identifier, Sex
from mappers.streams import Streams
from mappers.task import Coding, Shape

# Every identifier system and code system of ours starts with this, which is how our own results are
# recognised when a feed brings them back.
NAMESPACE = "urn:chartrisk:"
# MSH-3 and the coding system in the HL7 v2 messages that we send.
APPLICATION = "CHARTRISK"

Action = Literal["scored", "amended", "abstained", "withdrawn"]
Mode = Literal["live", "shadow"]


class Subject(Struct, frozen=True, kw_only=True):
    """The patient and the visit, as known when the prediction was made."""

    # The record number comes first. Retired identifiers are not among them.
    identifiers: tuple[Identifier, ...]
    name: str | None = None
    birth_date: date | None = None
    sex: Sex | None = None
    # Every name of the visit: its number first, then such as "Encounter/<id>".
    visits: tuple[str, ...] = ()
    # The FHIR source on which "Encounter/<id>" is valid.
    visit_source: str | None = None


class Risk(Struct, frozen=True, kw_only=True):
    key: str
    name: str
    codings: tuple[Coding, ...] = ()
    # From 0 to 1.
    probability: float
    band: str | None = None

    def on_scale(self, scale: Literal["percent", "fraction"]) -> float:
        """To a hundredth of a percent, and never rounded to impossible or certain."""
        probability = self.probability
        if 0 <= probability <= 1:  # Anything else is left for validation to refuse.
            probability = min(max(probability, 0.0001), 0.9999)
        return round(probability * 100, 2) if scale == "percent" else round(probability, 4)


class Factor(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """An input that moved the leading outcome's probability: a lab, or else a phrase of the text."""

    item: str | None = None
    text: str | None = None
    # The probability less what it would be without this input.
    change: float


class Prediction(Struct, frozen=True, kw_only=True):
    """One statement about one episode. All statements about it share `assessment`."""

    assessment: UUID
    # Counts the statements about this assessment from 1.
    revision: int
    action: Action
    mode: Mode
    task: str
    title: str
    intended_use: str = ""
    code: Coding | None = None
    shape: Shape = "binary"
    model_version: str
    model_family: str
    # The model was trained on synthetic data, which every result must say.
    synthetic: bool = False
    subject: Subject
    moment: datetime
    known_at: datetime
    expires_at: datetime
    # When the newest input was observed.
    data_as_of: datetime | None = None
    # Most probable first. Empty for an abstention or a withdrawal, which have a reason.
    risks: tuple[Risk, ...] = ()
    reason: str | None = None
    streams: Streams = Streams()
    # The model's inputs that had no value.
    missing: tuple[str, ...] = ()
    # Those whose value was older than the task likes.
    stale: tuple[str, ...] = ()
    # What a clinician calls each lab.
    names: dict[str, str] = {}
    # The largest change first.
    factors: tuple[Factor, ...] = ()
    # The arithmetic that the encoder ran in, and the tokens past the model's limit.
    precision: str = ""
    omitted_tokens: int = 0


class Standing(Struct, frozen=True, kw_only=True):
    """The last thing said about a stay under one task and mode."""

    prediction: Prediction
    visit: str
    # Of the inputs together, and of each fact among them.
    digest: str = ""
    basis: tuple[str, ...] = ()
    # The models whose numbers stand on a chart where results accumulate.
    versions: tuple[str, ...] = ()

    @property
    def has_number(self) -> bool:
        return self.prediction.action in ("scored", "amended")
