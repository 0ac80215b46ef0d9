"""Public resources that others wrote. Each reason for a skip is checked against the resource itself."""

import gzip
import json
import re
from base64 import b64decode
from collections import Counter

import pytest

from mappers.facts import Lab, Note

READ_TYPES = {"Observation", "DiagnosticReport", "DocumentReference", "Patient", "Encounter", "Condition"}


def has(resource, *prefixes):
    return any(name.startswith(prefixes) for name in resource)


def attachments(resource):
    return resource.get("presentedForm") or [content["attachment"] for content in resource["content"]]


def is_unknown(part, catalogue):
    known = {
        code for entry in (*catalogue.items.values(), *catalogue.procedures.values()) for code in entry.loinc
    }
    return known.isdisjoint(coding.get("code") for coding in part["code"].get("coding", ()))


# What must be so of the part of the message that was skipped, by words of the reason.
TRUTHS = {
    "resources are not read": lambda it: it.get("resourceType") not in READ_TYPES,
    "Parameters": lambda it: it["resourceType"] == "Parameters",
    "a Binary": lambda it: it["resourceType"] == "Binary",
    "an OperationOutcome": lambda it: it["resourceType"] == "OperationOutcome",
    "a panel": lambda it: "hasMember" in it and not has(it, "value"),
    "only the links": lambda it: it["type"] in ("seealso", "refer"),
    "no entries": lambda it: "entry" not in it,
    "the DELETE does not name": lambda it: "?" in it["request"]["url"],
    "holds no resource": lambda it: "resourceType" not in it,
    "does not say when it began": lambda it: "start" not in it.get("period", {}),
    "has a focus": lambda it: "focus" in it,
    "only a URL": lambda it: any("url" in each and "data" not in each for each in attachments(it)),
    "PDF is damaged": lambda it: not b64decode(attachments(it)[0]["data"]).startswith(b"%PDF"),
    "no text of its own": lambda it: not {"conclusion", "presentedForm"} & set(it),
    "neither authoredOn": lambda it: not has(it, "authoredOn", "occurrence"),
    "neither an effective time": lambda it: not has(it, "effective", "issued"),
    "has no subject": lambda it: "subject" not in it,
    "neither a reference nor": lambda it: not has(it["subject"], "reference", "identifier"),
    "not a Patient": lambda it: not it["subject"]["reference"].startswith("Patient/"),
    "the value is absent": lambda it: "dataAbsentReason" in it,
}


@pytest.fixture(scope="module")
def corpus(shared, read):
    found = []
    for path in sorted((shared / "corpus/fhir").rglob("*.*json*")):
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        for raw in content.splitlines() if ".ndjson" in path.suffixes else [content]:
            found.append((path.name, json.loads(raw), read(raw, base_url=None)))
    return found


def part_at(body, where):
    for name, index in re.findall(r"\.(\w+)\[(\d+)\]", where):
        body = body[name][int(index)]
        body = body.get("resource", body)
    return body


def test_every_resource_is_mapped_or_skipped(corpus):
    assert len(corpus) > 10_000
    for name, body, mapped in corpus:
        assert mapped.facts or mapped.skips, name
        skipped = {skip.where.split("]")[0] for skip in mapped.skips}
        names = {"/".join(fact.key.split("|")[:2]) for fact in mapped.facts}
        for index, entry in enumerate(body.get("entry", ())):
            resource = entry.get("resource", {})
            if "id" in resource and f"Bundle.entry[{index}" not in skipped:
                own = f"/{resource['resourceType']}/{resource['id']}"
                assert any(each.endswith(own) for each in names), (name, index)


def test_every_reason_is_true(corpus, catalogue):
    truths = TRUTHS | {"not in the catalogue": lambda it: is_unknown(it, catalogue)}
    for name, body, mapped in corpus:
        for skip in mapped.skips:
            check = next((check for words, check in truths.items() if words in skip.reason), None)
            assert check, (name, skip)
            assert check(part_at(body, skip.where)), (name, skip)


def test_every_vital_sign_of_the_emergency_visits_has_its_value(corpus):
    checked = Counter()
    for name, body, mapped in corpus:
        if name.startswith("MimicObservationVitalSignsED"):
            parts = {part["code"]["coding"][0]["code"]: part for part in body.get("component", [body])}
            for lab in mapped.facts:
                if isinstance(lab, Lab) and (sent := parts[lab.codes[0].code].get("valueQuantity")):
                    value = (sent["value"] - 32) / 1.8 if sent["code"] == "[degF]" else sent["value"]
                    assert lab.value == pytest.approx(value, abs=1e-6)
                    checked[lab.item] += 1
    assert len(checked) == 6
    assert min(checked.values()) > 700


def test_every_chief_complaint_is_a_note(corpus):
    complaints = [
        (body["valueString"].strip(), mapped.facts[0])
        for name, body, mapped in corpus
        if name.startswith("MimicObservationED") and body["code"]["coding"][0]["code"] == "8661-1"
    ]
    assert len(complaints) == 222
    assert all(isinstance(fact, Note) and fact.text == text for text, fact in complaints)
