"""The two streams that a model sees, with the origin of everything in them."""

from datetime import datetime
from typing import Literal, Self

from msgspec import Struct

from mappers.facts import Comparator, Lab, Note


class Origin(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The fact that a value or a passage came from."""

    key: str
    observed_at: datetime
    source: str = ""
    message_id: int = 0
    reference: str | None = None

    @classmethod
    def of(cls, fact: Lab | Note) -> Self:
        return cls(
            key=fact.key,
            observed_at=fact.observed_at,
            source=fact.source,
            message_id=fact.message_id,
            reference=fact.reference,
        )


class LabValue(Struct, frozen=True, kw_only=True, omit_defaults=True):
    value: float
    # UCUM. A table's columns have none.
    unit: str = ""
    comparator: Comparator | None = None
    kind: Literal["coded", "extracted", "demographic"] = "coded"
    clipped: bool = False
    origin: Origin | None = None


class Passage(Struct, frozen=True, kw_only=True, omit_defaults=True):
    text: str
    section: str = ""
    origin: Origin | None = None


class Streams(Struct, frozen=True, kw_only=True):
    """A missing lab has no entry. Age is in years ("a") and sex is 0 for female and 1 for male."""

    labs: dict[str, LabValue] = {}
    passages: tuple[Passage, ...] = ()
    # What the task's limit on text left out.
    omitted_characters: int = 0
    # Class names from the task that this one follows: the true ones in training, the predicted in service.
    given: tuple[str, ...] = ()

    @property
    def text(self) -> str:
        return "\n".join(passage.text for passage in self.passages)

    @property
    def origins(self) -> list[Origin]:
        inputs: list[LabValue | Passage] = [*self.labs.values(), *self.passages]
        return [one.origin for one in inputs if one.origin]


class Example(Struct, frozen=True, kw_only=True):
    """Streams with their outcome, for training."""

    streams: Streams
    # The keys of the classes that happened: none or one if binary, one if multi-class, else any number.
    labels: tuple[str, ...]
    # Examples of one group (a patient) never lie on both sides of a split.
    group: str
    moment: datetime | None = None
