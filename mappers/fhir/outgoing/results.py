"""A prediction as a RiskAssessment, or as an Observation for the servers that take none."""

from mappers.fhir.outgoing.authorship import author
from mappers.fhir.outgoing.elements import (
    Json,
    Placing,
    ai_asserted,
    line,
    our_concept,
    our_identifier,
    present,
)
from mappers.fhir.outgoing.narrative import narrative
from mappers.prediction import Prediction, Risk
from mappers.streams import Origin
from mappers.wording import clock_time, finding, input_name, input_value, rationale, summary

_STATUSES = {"scored": "final", "amended": "amended"}
_SURVEY = {"system": "http://terminology.hl7.org/CodeSystem/observation-category", "code": "survey"}
# Observation.derivedFrom may not point at a DiagnosticReport, whereas RiskAssessment.basis takes anything.
_DERIVABLE = ("Observation/", "DocumentReference/")


def risk_assessment(prediction: Prediction, placing: Placing) -> Json:
    """The one current result of an episode. Its first identifier is the same in every revision."""
    risks = _risks(prediction)
    performer, contained = author(prediction, placing.device)
    # Without a period, R4 reads a risk as lifelong.
    period = {"start": prediction.moment.isoformat(), "end": prediction.expires_at.isoformat()}
    reasoning = rationale(prediction)
    outcomes = [
        {
            "outcome": _outcome(risk),
            "probabilityDecimal": risk.on_scale(placing.scale),
            "qualitativeRisk": _band(risk),
            "whenPeriod": dict(period),
            "rationale": line(f"{finding(risk)}. {reasoning}" if risk is risks[0] else finding(risk)),
        }
        for risk in risks
    ]
    return present(
        {
            "resourceType": "RiskAssessment",
            **_shared(prediction, placing),
            "contained": contained,
            "identifier": [our_identifier("assessment", str(prediction.assessment)), _revision(prediction)],
            "occurrenceDateTime": prediction.moment.isoformat(),
            "performer": performer,
            "basis": _basis(prediction, placing, ("",)) if risks else [],
            "prediction": [present(outcome) for outcome in outcomes],
        }
    )


def observation(prediction: Prediction, placing: Placing) -> Json:
    """One revision of a result. Observations accumulate in a chart, so each has its own identifier."""
    risks = _risks(prediction)
    model, contained = author(prediction, placing.device)
    value: Json
    if not risks:
        value = {"dataAbsentReason": {"text": line(prediction.reason or "") or "No estimate"}}
    elif prediction.shape == "binary":
        value = _measured(risks[0], placing)
    else:
        value = {"component": [{"code": _outcome(risk), **_measured(risk, placing)} for risk in risks]}
    return present(
        {
            "resourceType": "Observation",
            **_shared(prediction, placing),
            "contained": contained,
            "identifier": [_revision(prediction)],
            "category": [{"coding": [dict(_SURVEY)]}],
            "effectiveDateTime": prediction.moment.isoformat(),
            "issued": prediction.known_at.isoformat(),
            "device": model,
            "derivedFrom": _basis(prediction, placing, _DERIVABLE) if risks else [],
            **value,
        }
    )


def _shared(prediction: Prediction, placing: Placing) -> Json:
    risks = _risks(prediction)
    method = f"{prediction.model_family}, version {prediction.model_version}"
    codings = [prediction.code] if prediction.code else []
    return {
        "meta": {"security": [ai_asserted()]},
        "text": narrative(prediction, risks, placing.zone),
        "status": _STATUSES.get(prediction.action, "entered-in-error"),
        "code": our_concept("task", prediction.task, prediction.title, codings),
        "subject": {"reference": placing.patient},
        "encounter": {"reference": placing.encounter} if placing.encounter else None,
        "method": our_concept("model-family", prediction.model_family, method),
        "note": [{"text": line(summary(prediction, risks, placing.zone))}],
    }


def _risks(prediction: Prediction) -> tuple[Risk, ...]:
    return prediction.risks if prediction.action in _STATUSES else ()


def _revision(prediction: Prediction) -> Json:
    return our_identifier("revision", f"{prediction.assessment}.{prediction.revision}")


def _outcome(risk: Risk) -> Json:
    return our_concept("outcome", risk.key, risk.name, risk.codings)


def _band(risk: Risk) -> Json | None:
    # HL7's risk-probability "high" means more likely than not, which a site's high band seldom does.
    return our_concept("band", risk.band, risk.band) if risk.band else None


def _measured(risk: Risk, placing: Placing) -> Json:
    unit = "%" if placing.scale == "percent" else "1"
    quantity = {
        "value": risk.on_scale(placing.scale),
        "unit": unit,
        "system": "http://unitsofmeasure.org",
        "code": unit,
    }
    band = _band(risk)
    return present({"valueQuantity": quantity, "interpretation": [band] if band else []})


def _basis(prediction: Prediction, placing: Placing, citable: tuple[str, ...]) -> list[Json]:
    """The inputs, one entry a source resource. Note text is never copied: it may be restricted."""
    inputs: list[tuple[Origin | None, str]] = [
        (lab.origin, f"{input_name(prediction, item)} {input_value(prediction, item)}")
        if lab.kind == "coded"
        else (lab.origin, f"{input_name(prediction, item)} from a note")
        for item, lab in prediction.streams.labs.items()
    ]
    inputs += [(passage.origin, "note text") for passage in prediction.streams.passages]
    labels: dict[tuple[str | None, str], dict[str, None]] = {}
    for origin, label in inputs:
        if origin is None:
            continue
        known = origin.source == placing.basis_source and (origin.reference or "").startswith(citable)
        reference = origin.reference if known else None
        dated = line(f"{label} ({clock_time(origin.observed_at, placing.zone)})")
        labels.setdefault((reference, reference or origin.key), {})[dated] = None
    return [
        present({"reference": reference, "display": "; ".join(texts)})
        for (reference, _), texts in labels.items()
    ]
