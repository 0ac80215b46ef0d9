"""Writes the HL7 messages and FHIR resources of test patients. Times are minutes from an arrival."""

import base64
import itertools
from datetime import UTC, datetime, timedelta

MRN_SYSTEM = "https://hospital.example/mrn"
VISIT_SYSTEM = "https://hospital.example/visit"
ARRIVAL = datetime(2026, 3, 1, 8, tzinfo=UTC)
LABS = {
    "crp": ("1988-5", "mg/L"),
    "wbc": ("6690-2", "10*9/L"),
    "temperature": ("8310-5", "Cel"),
    "hemoglobin": ("718-7", "g/L"),
    "creatinine": ("14682-9", "umol/L"),
    "platelets": ("777-3", "10*9/L"),
}
_CONTROL_IDS = itertools.count(1)


def segment(name, fields):
    return "|".join([name, *(str(fields.get(number, "")) for number in range(1, max(fields) + 1))])


class Child:
    def __init__(self, number="1001", *, arrival=ARRIVAL, born="20200115", sex="F", visit=None, also=""):
        self.number, self.arrival, self.born, self.sex = number, arrival, born, sex
        self.visit = f"V{number}" if visit is None else visit
        self.identifiers = f"{number}^^^HOSP^MR" + (f"~{also}" if also else "")
        self.account = ""

    @classmethod
    def here_now(cls, number, **details):
        """Arrived an hour ago, so minutes up to 60 are in the past."""
        return cls(number, arrival=datetime.now(UTC).replace(microsecond=0) - timedelta(hours=1), **details)

    def at(self, minute):
        return self.arrival + timedelta(minutes=minute)

    def stamp(self, minute):
        return f"{self.at(minute):%Y%m%d%H%M%S%z}"

    def message(self, kind, minute, *segments, pid=None, processing="P"):
        time = self.stamp(minute)
        header = f"MSH|^~\\&|EHR|HOSP|||{time}||{kind}|M{next(_CONTROL_IDS)}|{processing}|2.5.1"
        fields = {1: 1, 3: self.identifiers, 5: "TEST^CHILD", 7: self.born, 8: self.sex, 18: self.account}
        event = [f"EVN||{time}"] if kind.startswith(("ADT", "MDM")) else []
        return "\r".join([header, *event, segment("PID", fields | (pid or {})), *segments, ""]).encode()

    def adt(self, event, minute=0, *segments, kind="I", location="WARD", pv1=None, **options):
        fields = {1: 1, 2: kind, 3: location, 19: self.visit, 44: self.stamp(0)} | (pv1 or {})
        return self.message(f"ADT^{event}", minute, segment("PV1", fields), *segments, **options)

    def admit(self, minute=0, *segments, **options):
        return self.adt("A01", minute, *segments, **options)

    def discharge(self, minute, *diagnoses):
        listed = [f"DG1|{n}||{code}^^I10|||F" for n, code in enumerate(diagnoses, 1)]
        return self.adt("A03", minute, *listed, pv1={45: self.stamp(minute)})

    def absorb(self, other, minute):
        return self.message("ADT^A40", minute, f"MRG|{other.identifiers}")

    def oru(self, minute, *observations, order=None, observed=None, code="PANEL^Panel^L", **options):
        observed = minute if observed is None else observed
        request = {1: 1, 3: order or f"O{self.number}-{observed}", 4: code}
        request |= {7: self.stamp(observed), 22: self.stamp(minute)}
        visit = segment("PV1", {1: 1, 19: self.visit})
        return self.message("ORU^R01", minute, visit, segment("OBR", request), *observations, **options)

    def labs(self, minute, *, status="F", order=None, observed=None, processing="P", **values):
        observations = [
            f"OBX|{n}|NM|{LABS[key][0]}^{key}^LN||{value}|{LABS[key][1]}|||||{status}"
            for n, (key, value) in enumerate(values.items(), 1)
        ]
        return self.oru(minute, *observations, order=order, observed=observed, processing=processing)

    def note(self, minute, text, *, status="F", observed=None, code="34117-2^History and physical^LN"):
        lines = [f"OBX|{n}|TX|{code}||{line}||||||{status}" for n, line in enumerate(text.split("\n"), 1)]
        observed = minute if observed is None else observed
        return self.oru(minute, *lines, order=f"N{self.number}-{observed}", observed=observed, code=code)

    def document(self, event, minute, name, text=None, *, parent="", completion="AU", confidentiality=""):
        header = {1: 1, 2: "HP", 4: self.stamp(5), 12: name, 13: parent, 17: completion, 18: confidentiality}
        body = [f"OBX|1|TX|34117-2^History and physical^LN||{text}||||||F"] if text else []
        return self.message(
            f"MDM^{event}", minute, segment("PV1", {1: 1, 19: self.visit}), segment("TXA", header), *body
        )

    def order(self, minute, code="600-7^Blood culture^LN", *, name="B1", control="NW", observed=None):
        request = segment(
            "OBR", {1: 1, 2: name, 4: code, 7: self.stamp(minute if observed is None else observed)}
        )
        return self.message(
            "ORM^O01", minute, segment("PV1", {1: 1, 19: self.visit}), f"ORC|{control}|{name}", request
        )

    def culture(self, minute, observed, finding, status="F"):
        code = "600-7^Blood culture^LN"
        return self.oru(minute, f"OBX|1|ST|{code}||{finding}||||||{status}", observed=observed, code=code)

    @property
    def fhir_id(self):
        return f"p{self.number}"

    def patient(self):
        return {
            "resourceType": "Patient",
            "id": self.fhir_id,
            "identifier": [{"system": MRN_SYSTEM, "value": self.number}],
            "birthDate": f"{self.born[:4]}-{self.born[4:6]}-{self.born[6:]}",
            "gender": {"F": "female", "M": "male"}[self.sex],
        }

    def encounter(self, **changes):
        return {
            "resourceType": "Encounter",
            "id": f"e{self.number}",
            "identifier": [{"system": VISIT_SYSTEM, "value": self.visit}],
            "status": "in-progress",
            "class": {"system": "http://terminology.hl7.org/CodeSystem/v3-ActCode", "code": "IMP"},
            "subject": {"reference": f"Patient/{self.fhir_id}"},
            "period": {"start": self.at(0).isoformat()},
        } | changes

    def observation(self, minute, key, value, *, unit=None, code=None, **changes):
        unit = unit or LABS[key][1]
        category = {
            "system": "http://terminology.hl7.org/CodeSystem/observation-category",
            "code": "laboratory",
        }
        return {
            "resourceType": "Observation",
            "id": f"o{self.number}-{key}-{minute}",
            "status": "final",
            "category": [{"coding": [category]}],
            "code": {"coding": [{"system": "http://loinc.org", "code": code or LABS[key][0]}]},
            "subject": {"reference": f"Patient/{self.fhir_id}"},
            "encounter": {"reference": f"Encounter/e{self.number}"},
            "effectiveDateTime": self.at(minute).isoformat(),
            "issued": self.at(minute).isoformat(),
            "valueQuantity": {
                "value": value,
                "unit": unit,
                "system": "http://unitsofmeasure.org",
                "code": unit,
            },
        } | changes

    def document_reference(self, minute, text, **changes):
        attachment = {"contentType": "text/plain", "data": base64.b64encode(text.encode()).decode()}
        return {
            "resourceType": "DocumentReference",
            "id": f"d{self.number}-{minute}",
            "status": "current",
            "type": {"coding": [{"system": "http://loinc.org", "code": "34117-2"}]},
            "subject": {"reference": f"Patient/{self.fhir_id}"},
            "date": self.at(minute).isoformat(),
            "context": {"encounter": [{"reference": f"Encounter/e{self.number}"}]},
            "content": [{"attachment": attachment}],
        } | changes
