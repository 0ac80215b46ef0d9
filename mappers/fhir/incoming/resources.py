"""The elements that we read of each resource. All are optional, and all others are ignored."""

from collections.abc import Iterable

from msgspec import Raw, Struct, field

from mappers.facts import Code

# Hand-written JSON often has a bare number where FHIR wants a string.
Text = str | int


class Element(Struct, frozen=True, rename="camel", gc=False):
    pass


class Coding(Element, frozen=True):
    system: str = ""
    code: Text = ""
    display: str = ""


class Concept(Element, frozen=True):
    coding: tuple[Coding, ...] = ()
    text: str = ""

    def codes(self) -> tuple[Code, ...]:
        """A concept with no code goes by its words, which a site can map like any local code."""
        found = []
        for each in self.coding:
            if code := str(each.code).strip():
                found.append(Code(code, each.system, each.display or self.text))
        return tuple(found) or ((Code(words, "", words),) if (words := self.words()) else ())

    def words(self) -> str:
        return self.text.strip() or next((each.display.strip() for each in self.coding if each.display), "")

    def tokens(self) -> set[str]:
        return {str(each.code).upper() for each in self.coding}


class Period(Element, frozen=True):
    start: str = ""
    end: str = ""


class BusinessIdentifier(Element, frozen=True):
    use: str = ""
    type: Concept = Concept()
    system: str = ""
    value: Text = ""
    period: Period = Period()


class Reference(Element, frozen=True):
    reference: str = ""
    type: str = ""
    identifier: BusinessIdentifier | None = None
    display: str = ""


class Quantity(Element, frozen=True):
    value: int | float | str = ""
    comparator: str = ""
    unit: str = ""
    system: str = ""
    code: str = ""


class Range(Element, frozen=True):
    low: Quantity = Quantity()
    high: Quantity = Quantity()


class Ratio(Element, frozen=True):
    numerator: Quantity = Quantity()
    denominator: Quantity = Quantity()


class Attachment(Element, frozen=True):
    content_type: str = ""
    data: str = ""
    url: str = ""
    title: str = ""
    creation: str = ""


class Annotation(Element, frozen=True):
    text: str = ""


class Meta(Element, frozen=True):
    version_id: Text = ""
    last_updated: str = ""
    security: tuple[Coding, ...] = ()
    tag: tuple[Coding, ...] = ()


class Backbone(Element, frozen=True):
    modifier_extension: tuple[Element, ...] = ()


class Resource(Backbone, frozen=True, tag_field="resourceType"):
    id: Text = ""
    meta: Meta = Meta()
    implicit_rules: str = ""
    identifier: tuple[BusinessIdentifier, ...] = ()
    contained: tuple[Raw, ...] = ()

    def backbones(self) -> Iterable[Backbone]:
        """The parts that we read, whose meaning a modifier extension would change."""
        return ()


class Clinical(Resource, frozen=True):
    status: str = ""
    subject: Reference | None = None
    encounter: Reference | None = None
    code: Concept = Concept()


class Timing(Element, frozen=True):
    event: tuple[str, ...] = ()


class Finding(Clinical, frozen=True):
    """What Observation and DiagnosticReport have in common."""

    effective_date_time: str = ""
    effective_instant: str = ""
    effective_period: Period = Period()
    effective_timing: Timing = Timing()
    issued: str = ""
    result: tuple[Reference, ...] = ()
    has_member: tuple[Reference, ...] = ()


class Valued(Finding, frozen=True):
    """An Observation or one of its components, which has only the code and the value."""

    value_quantity: Quantity | None = None
    value_codeable_concept: Concept | None = None
    value_string: str | int | float = ""
    value_boolean: bool | None = None
    value_integer: Text = ""
    value_range: Range | None = None
    value_ratio: Ratio | None = None
    value_sampled_data: Element | None = None
    value_time: str = ""
    value_date_time: str = ""
    value_period: Period | None = None
    data_absent_reason: Concept | None = None


class Observation(Valued, frozen=True):
    category: tuple[Concept, ...] = ()
    focus: tuple[Reference, ...] = ()
    note: tuple[Annotation, ...] = ()
    component: tuple[Valued, ...] = ()

    def backbones(self) -> Iterable[Backbone]:
        return self.component


class DiagnosticReport(Finding, frozen=True):
    category: tuple[Concept, ...] = ()
    conclusion: str = ""
    conclusion_code: tuple[Concept, ...] = ()
    presented_form: tuple[Attachment, ...] = ()


class Content(Backbone, frozen=True):
    attachment: Attachment = Attachment()


class Relation(Backbone, frozen=True):
    code: str = ""
    target: Reference = Reference()


class DocumentContext(Backbone, frozen=True):
    encounter: tuple[Reference, ...] = ()
    period: Period = Period()


class DocumentReference(Clinical, frozen=True):
    doc_status: str = ""
    type: Concept = Concept()
    category: tuple[Concept, ...] = ()
    date: str = ""
    description: str = ""
    security_label: tuple[Concept, ...] = ()
    relates_to: tuple[Relation, ...] = ()
    content: tuple[Content, ...] = ()
    context: DocumentContext = DocumentContext()

    def backbones(self) -> Iterable[Backbone]:
        return (*self.relates_to, *self.content, self.context)


class Binary(Resource, frozen=True):
    content_type: str = ""
    data: str = ""


class Name(Element, frozen=True):
    use: str = ""
    text: str = ""
    family: str = ""
    given: tuple[str, ...] | str = ()


class Link(Backbone, frozen=True):
    other: Reference = Reference()
    type: str = ""


class Patient(Resource, frozen=True):
    name: tuple[Name, ...] = ()
    gender: str = ""
    birth_date: str = ""
    deceased_boolean: bool | None = None
    deceased_date_time: str = ""
    link: tuple[Link, ...] = ()

    def backbones(self) -> Iterable[Backbone]:
        return self.link


class Phase(Backbone, frozen=True):
    """An entry of an Encounter's statusHistory, classHistory or location."""

    status: str = ""
    class_: Coding = field(name="class", default=Coding())
    location: Reference = Reference()
    period: Period = Period()


class Hospitalization(Backbone, frozen=True):
    discharge_disposition: Concept = Concept()


class Encounter(Clinical, frozen=True):
    class_: Coding = field(name="class", default=Coding())
    type: tuple[Concept, ...] = ()
    period: Period = Period()
    status_history: tuple[Phase, ...] = ()
    class_history: tuple[Phase, ...] = ()
    location: tuple[Phase, ...] = ()
    hospitalization: Hospitalization = Hospitalization()
    part_of: Reference | None = None

    def backbones(self) -> Iterable[Backbone]:
        return (*self.status_history, *self.class_history, *self.location, self.hospitalization)


class Condition(Clinical, frozen=True):
    verification_status: Concept = Concept()
    category: tuple[Concept, ...] = ()
    recorded_date: str = ""
    onset_date_time: str = ""
    onset_period: Period = Period()


class ServiceRequest(Clinical, frozen=True):
    intent: str = ""
    do_not_perform: bool = False
    authored_on: str = ""
    occurrence_date_time: str = ""
    occurrence_period: Period = Period()


class Request(Element, frozen=True):
    method: str = ""
    url: str = ""


class Response(Element, frozen=True):
    status: Text = ""
    last_modified: str = ""


class BundleEntry(Backbone, frozen=True):
    full_url: str = ""
    request: Request = Request()
    response: Response = Response()


class Bundle(Element, frozen=True, tag_field="resourceType"):
    meta: Meta = Meta()
    type: str = ""
    timestamp: str = ""
    entry: tuple[Raw, ...] = ()
