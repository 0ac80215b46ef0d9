"""Who made a result: the model as a Device, and a Provenance, after HL7's AI Transparency guide."""

from mappers.fhir.outgoing.elements import Json, ai_asserted, line, our_identifier, present
from mappers.prediction import Prediction

_AI_DEVICE_TYPES = "http://hl7.org/fhir/uv/aitransparency/CodeSystem/AIdeviceTypeCS"
_TERMINOLOGY = "http://terminology.hl7.org/CodeSystem/"
_CONTAINED_ID = "model"


def device(prediction: Prediction) -> Json:
    """One version of one task's model. It holds nothing about a patient."""
    notes = [line(prediction.intended_use), "Trained on synthetic data." if prediction.synthetic else ""]
    return present(
        {
            "resourceType": "Device",
            "identifier": [our_identifier("model", f"{prediction.task}.{prediction.model_version}")],
            "status": "active",
            "manufacturer": "chartrisk",
            "deviceName": [{"name": _name(prediction), "type": "user-friendly-name"}],
            "modelNumber": line(prediction.model_family),
            "type": _artificial_intelligence(),
            "version": [{"value": line(prediction.model_version)}],
            "note": [{"text": note} for note in notes if note],
        }
    )


def author(prediction: Prediction, stored: str | None) -> tuple[Json, list[Json]]:
    """A reference to the model, and what the referring resource must contain for it to resolve."""
    reference = {"reference": stored or f"#{_CONTAINED_ID}", "display": _name(prediction)}
    return reference, [] if stored else [device(prediction) | {"id": _CONTAINED_ID}]


def provenance(prediction: Prediction, target: str, device: str | None) -> Json:
    """Says that the model made `target`. The Device is contained unless its reference is given."""
    who, contained = author(prediction, device)
    agent = {
        "type": {"coding": [{"system": _TERMINOLOGY + "provenance-participant-type", "code": "author"}]},
        "role": [_artificial_intelligence()],
        "who": who,
    }
    return present(
        {
            "resourceType": "Provenance",
            "contained": contained,
            "target": [{"reference": target}],
            "occurredDateTime": prediction.known_at.isoformat(),
            "recorded": prediction.known_at.isoformat(),
            "reason": [{"coding": [ai_asserted()]}],
            "agent": [agent],
        }
    )


def _name(prediction: Prediction) -> str:
    return line(f"chartrisk: {prediction.title}")


def _artificial_intelligence() -> Json:
    return {"coding": [{"system": _AI_DEVICE_TYPES, "code": "Artificial-Intelligence"}]}
