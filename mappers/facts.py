"""Facts: what one message said about one patient, in the same shape for HL7 v2 and FHIR."""

from datetime import UTC, date, datetime
from typing import Literal

from msgspec import Struct

# The release time of a fact whose source gives no clock at all, such as a bare FHIR Patient.
ALWAYS = datetime(1, 1, 2, tzinfo=UTC)

Status = Literal[
    "registered", "preliminary", "final", "amended", "corrected", "cancelled", "entered-in-error"
]
VOID: frozenset[Status] = frozenset({"cancelled", "entered-in-error"})
# The dispositions that mean death, in HL7 table 0112 and FHIR's discharge-disposition.
DIED = frozenset({"20", "40", "41", "42", "EXP", "EXPIRED", "DIED", "DECEASED"})
Comparator = Literal["<", "<=", ">", ">="]
Sex = Literal["female", "male", "other", "unknown"]
PatientClass = Literal["emergency", "inpatient", "outpatient", "other"]


class Identifier(Struct, frozen=True, order=True, array_like=True):
    """A number means nothing without the authority that assigned it."""

    authority: str
    value: str

    def __str__(self) -> str:
        return f"{self.authority}|{self.value}"


class Code(Struct, frozen=True, array_like=True):
    """A code as it was sent."""

    code: str
    system: str = ""
    display: str = ""


class Fact(Struct, frozen=True, kw_only=True, omit_defaults=True, tag_field="kind"):
    """What all facts carry. Facts of one kind with the same `key` are versions of one thing."""

    subject: Identifier
    key: str
    # When the source made this version known. Nothing released after a moment counts at that moment.
    released_at: datetime
    # The source's own order of versions, such as the timestamps of (OBR-22, MSH-7). Arrival breaks ties.
    version: tuple[float, ...] = ()
    # A visit number, or "Encounter/<id>" for a FHIR reference.
    visit: str | None = None
    account: str | None = None
    # "Type/id" on the FHIR server that it came from. Such a key is the same whoever the subject is.
    reference: str | None = None
    # The database fills in these three.
    source: str = ""
    message_id: int = 0
    received_at: datetime | None = None


class Patient(Fact, frozen=True, kw_only=True, tag="patient"):
    """Demographics. None leaves a stored value alone; naming the field in `cleared` deletes it."""

    # The other identifiers of the same person.
    identifiers: tuple[Identifier, ...] = ()
    name: str | None = None
    birth_date: date | None = None
    sex: Sex | None = None
    deceased: bool | None = None
    died_at: datetime | None = None
    cleared: tuple[str, ...] = ()
    # True from ADT or a FHIR Patient. The PID of a result only fills gaps.
    registered: bool = False
    deleted: bool = False


Event = Literal[
    "preadmit",
    "register",
    "admit",
    "transfer",
    "class_change",
    "update",
    "discharge",
    "cancel_preadmit",
    "cancel_admit",
    "cancel_transfer",
    "cancel_discharge",
    "delete",
    # The PV1 of a result or document, which stands in until the visit's own messages arrive.
    "mention",
]


class Encounter(Fact, frozen=True, kw_only=True, tag="encounter"):
    """One event of a visit. A stay is the sum of its events, in the order in which they occurred."""

    event: Event
    occurred_at: datetime
    patient_class: PatientClass | None = None
    location: str | None = None
    admitted_at: datetime | None = None
    discharged_at: datetime | None = None
    disposition: str | None = None
    # Other names of the same visit, such as the visit number of a FHIR Encounter.
    aliases: tuple[str, ...] = ()
    # The visit that a FHIR Encounter says it is part of.
    part_of: str | None = None


class Lab(Fact, frozen=True, kw_only=True, tag="lab"):
    """A measurement as it was sent, and as the catalogue reads it."""

    codes: tuple[Code, ...]
    sent_value: str = ""
    sent_unit: str = ""
    status: Status
    observed_at: datetime
    item: str | None = None
    value: float | None = None
    unit: str | None = None
    comparator: Comparator | None = None
    # Why there is no item or no value.
    reason: str | None = None
    comment: str | None = None
    # Only the status changed, and the earlier value stands (OBX-11 U).
    keeps_value: bool = False


class Culture(Fact, frozen=True, kw_only=True, tag="culture"):
    """One isolate of a culture, or its finding of no growth."""

    codes: tuple[Code, ...]
    status: Status
    observed_at: datetime
    item: str | None = None
    growth: bool | None = None
    organism: Code | None = None
    comment: str | None = None
    keeps_value: bool = False


class Note(Fact, frozen=True, kw_only=True, tag="note"):
    """A document or a text report."""

    codes: tuple[Code, ...] = ()
    title: str = ""
    # None when only the status changed, and the earlier text stands.
    text: str | None = None
    status: Status
    observed_at: datetime
    restricted: bool = False
    # Keys of other notes. An addendum goes when its parent is cancelled.
    replaces: str | None = None
    appends_to: str | None = None


class Diagnosis(Fact, frozen=True, kw_only=True, tag="diagnosis"):
    codes: tuple[Code, ...]
    stage: Literal["admitting", "working", "final"]
    observed_at: datetime
    void: bool = False
    # Set when the message lists all of the visit's diagnoses, so that a later list replaces this one.
    snapshot: bool = False


class Order(Fact, frozen=True, kw_only=True, tag="order"):
    codes: tuple[Code, ...]
    status: Literal["active", "completed", "cancelled"]
    observed_at: datetime
    item: str | None = None


class Merge(Fact, frozen=True, kw_only=True, tag="merge"):
    """Something that was filed under one name belongs under `subject`, `visit` or `account`.

    patient: the identifiers in `prior` are retired into `subject`.
    visit, account: `prior_visit` or `prior_account` of this patient is retired into `visit` or `account`.
    move: `prior_visit` or `prior_account` of the patient `prior` belongs to `subject`.
    """

    scope: Literal["patient", "visit", "account", "move"]
    prior: tuple[Identifier, ...] = ()
    prior_visit: str | None = None
    prior_account: str | None = None
    undone: bool = False


class Label(Fact, frozen=True, kw_only=True, tag="label"):
    """An outcome that the feeds lack, given by the site. It outranks the task's rules."""

    task: str
    # The keys of the classes that happened. None takes an earlier label back.
    classes: tuple[str, ...] | None
    # The stay's arrival.
    observed_at: datetime


AnyFact = Patient | Encounter | Lab | Culture | Note | Diagnosis | Order | Merge | Label
