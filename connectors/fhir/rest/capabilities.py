"""What a server says that it can do. It may promise more than it keeps."""

from msgspec import Struct

from connectors.fhir.rest.resources import Json, parts, text


class Support(Struct, frozen=True, kw_only=True):
    """What is offered for one type of resource."""

    interactions: frozenset[str] = frozenset()
    parameters: frozenset[str] = frozenset()
    conditional_create: bool = False
    conditional_update: bool = False
    update_create: bool = False
    topics: frozenset[str] = frozenset()

    def of_patient(self, reference: str) -> dict[str, str]:
        """The search for one patient's resources, in the forms that Oracle documents for each name."""
        if "subject" in self.parameters:
            return {"subject": reference}
        return {"patient": reference.removeprefix("Patient/")}


class Capabilities(Struct, frozen=True):
    version: str
    resources: dict[str, Support]

    def __getitem__(self, kind: str) -> Support:
        return self.resources.get(kind) or Support()


def read_capabilities(statement: Json) -> Capabilities:
    resources = {}
    for rest in parts(statement, "rest"):
        if rest.get("mode") == "client":
            continue
        common = {text(each, "name") for each in parts(rest, "searchParam")}
        for resource in parts(rest, "resource"):
            resources[text(resource, "type")] = Support(
                interactions=frozenset(text(each, "code") for each in parts(resource, "interaction")),
                parameters=frozenset(text(each, "name") for each in parts(resource, "searchParam")) | common,
                conditional_create=resource.get("conditionalCreate") is True,
                conditional_update=resource.get("conditionalUpdate") is True,
                update_create=resource.get("updateCreate") is True,
                topics=frozenset(
                    text(each, "valueCanonical")
                    for each in parts(resource, "extension")
                    if text(each, "url").endswith("subscriptiontopic-canonical")
                ),
            )
    return Capabilities(text(statement, "fhirVersion"), resources)
