"""A task, as its file in etc/tasks states it: who is scored, when, from what, and for which outcome."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from mappers.facts import PatientClass

Hours = Annotated[float, Meta(ge=0, le=24 * 366 * 10)]
Count = Annotated[int, Meta(ge=0)]
Pick = Literal["first", "last", "minimum", "maximum"]
Shape = Literal["binary", "multiclass", "multilabel"]
AUTO = "auto"


class Section(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A table of a site file. A misspelt setting is an error, never a silent default."""


class Coding(Section, frozen=True, kw_only=True):
    system: str
    code: str
    display: str = ""


class Cohort(Section, frozen=True, kw_only=True):
    # Any of these at some time in the stay so far. Empty admits every class.
    classes: tuple[PatientClass, ...] = ()
    min_age_days: Count = 0
    # In completed years, so 18 admits a patient until the 19th birthday.
    max_age_years: Count = 130
    # Prefixes of diagnosis codes, of which the stay must have one. Empty asks for none.
    diagnoses: tuple[str, ...] = ()
    # Words of which the chief complaint must hold one. Empty asks for none.
    complaints: tuple[str, ...] = ()
    # Patterns of locations, such as "ICU*". A stay that has been in one is outside the cohort.
    excluded_locations: tuple[str, ...] = ()


class Window(Section, frozen=True, kw_only=True):
    """Hours are counted from the anchor. A discharge or death closes the window early."""

    # "arrival", or the catalogue's key of a procedure whose order is the anchor.
    anchor: str = "arrival"
    opens_hours: Hours = 0
    closes_hours: Hours = 24
    # Only what was observed by the anchor counts, though it may be released later.
    inputs_end_at_anchor: bool = False

    def __post_init__(self) -> None:
        if self.closes_hours <= self.opens_hours:
            raise ValueError("closes_hours must be later than opens_hours")


class LabPolicy(Section, frozen=True, kw_only=True):
    items: tuple[str, ...] = ()
    demographics: tuple[Literal["age", "sex"], ...] = ("age", "sex")
    lookback_hours: Hours = 24
    # A result says which of its values were older than this.
    stale_hours: Hours = 24
    pick: Pick = "last"
    pick_by_item: dict[str, Pick] = {}
    outliers: Literal["drop", "clip"] = "drop"
    # What "<0.08" becomes: 0.08, 0.04 (and ">100" 100), or missing.
    bounds: Literal["limit", "half", "drop"] = "limit"
    preliminary: bool = True
    # Numbers found in notes fill the items that have no coded result.
    from_text: bool = True


class TextPolicy(Section, frozen=True, kw_only=True):
    # Keys of the text rules. An empty list of types takes every note that is safe to learn from;
    # an empty list of sections likewise.
    note_types: tuple[str, ...] = ()
    sections: tuple[str, ...] = ()
    enabled: bool = True
    lookback_hours: Hours = 24
    preliminary: bool = True
    restricted: bool = False
    # Names of the target and of its confirming test. A clause that holds one is removed.
    remove_terms: tuple[str, ...] = ()
    # Sections in which those terms stay, such as the past history.
    keep_terms_in: tuple[str, ...] = ()
    max_characters: Annotated[int, Meta(ge=100)] = 8000
    # Which end of a longer text is kept. The log records how much was left out.
    keep: Literal["earliest", "latest"] = "earliest"


class Minimum(Section, frozen=True, kw_only=True):
    """Below any of these, or with no lab and no text at all, the engine abstains."""

    labs: Count = 0
    text_characters: Count = 0
    # Feeds that must not have gone quiet.
    feeds: tuple[str, ...] = ()


class OutcomeClass(Section, frozen=True, kw_only=True):
    key: str
    name: str
    codings: tuple[Coding, ...] = ()
    # It happened if the stay has a final diagnosis with one of these prefixes,
    diagnoses: tuple[str, ...] = ()
    # or came to have this patient class,
    patient_class: PatientClass | None = None
    # or came to a location that matches one of these patterns,
    locations: tuple[str, ...] = ()
    # or has an order for one of these procedures,
    ordered: tuple[str, ...] = ()
    # or a culture of this kind, taken inside the window, grew something whose name has none of these,
    culture: str | None = None
    contaminants: tuple[str, ...] = ()
    # or ended in death.
    death: bool = False
    # In a multi-class task, the class of a stay whose final diagnoses fit no other.
    otherwise: bool = False


class Outcome(Section, frozen=True, kw_only=True):
    # A binary task has one class, the event.
    shape: Shape = "binary"
    classes: Annotated[tuple[OutcomeClass, ...], Meta(min_length=1)]
    # How long after discharge the outcome is taken as known, since diagnoses are coded late.
    settle_hours: Hours = 24 * 7
    # A transfer, order or death counts only this long after the anchor. By default, until discharge.
    horizon_hours: Hours | None = None

    def __post_init__(self) -> None:
        if self.shape == "binary" and len(self.classes) != 1:
            raise ValueError("a binary outcome has exactly one class")
        if len({outcome.key for outcome in self.classes}) != len(self.classes):
            raise ValueError("two classes have the same key")


class ModelChoice(Section, frozen=True, kw_only=True):
    # A name forces that family. AUTO fits `own_family` and its rivals, and keeps what validates best.
    family: str = AUTO
    own_family: str = "embedding_kernel"
    # The most steps of gradient descent that a neural `own_family` may take, over all its members.
    steps: Annotated[int, Meta(ge=1)] = 20_000
    # A name on the Hugging Face hub or a folder. By default it follows the site's language.
    encoder: str | None = None
    # The family's own settings, which it checks.
    options: dict[str, bool | int | float | str] = {}

    @property
    def named(self) -> str:
        """The family that `encoder` and `options` are for."""
        return self.own_family if self.family == AUTO else self.family


class Band(Section, frozen=True, kw_only=True):
    """It starts at a probability, or where the model's held-out predictions give the stated rate."""

    name: str
    from_probability: Annotated[float, Meta(ge=0, le=1)] | None = None
    # The share of the events, or of all results, that reach this band or a higher one.
    sensitivity: Annotated[float, Meta(gt=0, le=1)] | None = None
    alert_rate: Annotated[float, Meta(gt=0, lt=1)] | None = None

    def __post_init__(self) -> None:
        if (self.from_probability, self.sensitivity, self.alert_rate).count(None) != 2:
            raise ValueError("a band states one of from_probability, sensitivity and alert_rate")


class Presentation(Section, frozen=True, kw_only=True):
    """How a result appears in the chart."""

    code: Coding | None = None
    bands: tuple[Band, ...] = ()
    valid_hours: Annotated[float, Meta(gt=0, le=24 * 366 * 10)] = 24

    def __post_init__(self) -> None:
        starts = [band.from_probability for band in self.bands]
        if None not in starts:
            return
        # Thresholds differ from model to model, so only the list's order says which band is the higher.
        rising = [
            [start for start in starts if start is not None],
            [-band.sensitivity for band in self.bands if band.sensitivity],
            [-band.alert_rate for band in self.bands if band.alert_rate],
        ]
        if 0 in starts[1:] or any(kind != sorted(set(kind)) for kind in rising):
            raise ValueError(
                "bands with a sensitivity or an alert_rate go from the lowest risk to the highest"
            )

    def band(self, probability: float) -> str | None:
        """Of the bands that have their threshold, which a model gives to those that state a rate."""
        reached = [
            (band.from_probability, band.name)
            for band in self.bands
            if band.from_probability is not None and band.from_probability <= probability
        ]
        return max(reached, key=lambda band: band[0])[1] if reached else None


class Gates(Section, frozen=True, kw_only=True):
    """What a model must have shown, on patients that it was not trained on, before it goes live."""

    # Of the outcome and of its absence, or of the commonest class and of the rest.
    min_events: Count = 100
    # The lower end of AUROC's 95% interval.
    min_auroc: Annotated[float, Meta(ge=0, le=1)] = 0.7
    max_calibration_error: Annotated[float, Meta(ge=0, le=1)] = 0.1
    min_shadow_days: Annotated[float, Meta(ge=0)] = 14


class Task(Section, frozen=True, kw_only=True):
    format: Literal[1] = 1
    # The file's name without ".toml".
    name: str
    title: str
    intended_use: str = ""
    # Another task, whose most probable class is an input of this one.
    follows: str | None = None
    cohort: Cohort = Cohort()
    window: Window = Window()
    labs: LabPolicy = LabPolicy()
    text: TextPolicy = TextPolicy()
    minimum: Minimum = Minimum()
    outcome: Outcome
    model: ModelChoice = ModelChoice()
    result: Presentation = Presentation()
    gates: Gates = Gates()
