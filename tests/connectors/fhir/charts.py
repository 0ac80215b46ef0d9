"""Test patients, and what their charts hold."""

from base64 import b64encode
from datetime import UTC, date, datetime
from uuid import uuid4

from msgspec.structs import replace

from mappers.facts import Identifier
from mappers.identifiers import Authorities
from mappers.prediction import Subject
from tests.mappers.fhir.predictions import EVENT, SCORED

MRN = "urn:test:mrn"
AUTHORITIES = Authorities({"TEST": MRN})
BORN = date(2020, 2, 3)


def ref(resource):
    return f"{resource['resourceType']}/{resource['id']}"


class Child:
    """A new Patient on a server, with one Encounter."""

    def __init__(self, chart, number=None, **elements):
        self.chart = chart
        self.number = number or uuid4().hex
        patient = {"resourceType": "Patient", "identifier": [{"system": MRN, "value": self.number}]}
        patient |= {"birthDate": BORN.isoformat()} | elements
        self.patient = chart.add({name: value for name, value in patient.items() if value is not None})
        self.reference = ref(self.patient)
        self.encounter = self.add(
            "Encounter",
            status="in-progress",
            identifier=[{"system": "urn:test:visit", "value": f"V{self.number}"}],
            **{"class": {"code": "EMER"}},
        )
        self.subject = Subject(
            identifiers=(Identifier("TEST", self.number),), birth_date=BORN, visits=(f"V{self.number}",)
        )
        self.prediction = replace(SCORED, assessment=uuid4(), subject=self.subject)

    def add(self, kind, **elements):
        return self.chart.add({"resourceType": kind, "subject": {"reference": self.reference}} | elements)

    def lab(self, value=12.5, **elements):
        usual = {
            "status": "final",
            "category": [{"coding": [{"code": "laboratory"}]}],
            "code": {"coding": [{"system": "http://loinc.org", "code": "1988-5"}]},
            "effectiveDateTime": datetime.now(UTC).isoformat(),
            "valueQuantity": {"value": value, "unit": "mg/L"},
        }
        return self.add("Observation", **usual | elements)

    def note(self, url=None):
        content = {"url": url} if url else {"data": b64encode(b"Cough for two days.").decode()}
        attachment = {"contentType": "text/plain"} | content
        now = datetime.now(UTC).isoformat()
        return self.add("DocumentReference", status="current", date=now, content=[{"attachment": attachment}])

    def revised(self, revision, action="scored", probability=0.5, **changes):
        risks = (replace(EVENT, probability=probability),) if action in ("scored", "amended") else ()
        return replace(self.prediction, revision=revision, action=action, risks=risks, **changes)

    def results(self, kind="RiskAssessment"):
        found = self.chart.search(kind, subject=self.reference)
        return [each for each in found if each["subject"]["reference"] == self.reference]

    def shown(self, kind="RiskAssessment"):
        """Each result's status and number, sorted."""
        shown = []
        for each in self.results(kind):
            number = each.get("prediction", [{}])[0].get("probabilityDecimal")
            shown.append((each["status"], number or each.get("valueQuantity", {}).get("value")))
        return sorted(shown, key=str)
