"""A prediction in words, for the clinician who opens it."""

from datetime import datetime, tzinfo
from html import escape

from mappers.fhir.outgoing.elements import Json, line
from mappers.prediction import Prediction, Risk

_LEADS = {
    "binary": "Estimated risk",
    "multiclass": "Ranked by estimated probability, not a diagnosis",
    "multilabel": "Suggestions to consider, not orders",
}


def percentage(probability: float) -> str:
    """A model is never certain, so rounding must not make it sound so."""
    if probability < 0.001:
        return "less than 0.1%"
    if probability > 0.999:
        return "more than 99.9%"
    return f"{probability:.1%}"


def clock_time(moment: datetime, zone: tzinfo) -> str:
    return f"{moment.astimezone(zone):%Y-%m-%d %H:%M %Z}"


def finding(risk: Risk) -> str:
    band = f" (band: {risk.band})" if risk.band else ""
    return line(f"{risk.name}: {percentage(risk.probability)}{band}")


def rationale(prediction: Prediction) -> str:
    """What the estimate was made from and what it lacked."""
    streams = prediction.streams
    inputs = [*streams.labs, *(["note text"] if streams.passages else [])]
    sentences = [f"Estimated from: {', '.join(inputs) or 'no recorded input'}."]
    if prediction.missing:
        sentences.append(f"Missing inputs: {', '.join(prediction.missing)}.")
    if streams.omitted_characters or prediction.omitted_tokens:
        sentences.append("Part of the note text was over the length limit and was not read.")
    return line(" ".join(sentences))


def summary(prediction: Prediction, risks: tuple[Risk, ...], zone: tzinfo) -> str:
    """The narrative as plain text, for the EHRs that show only a comment."""
    before, after = _paragraphs(prediction, risks, zone)
    findings = ["; ".join(map(finding, risks)) + "."] if risks else []
    return line(" ".join([*before, *findings, *after]))


def narrative(prediction: Prediction, risks: tuple[Risk, ...], zone: tzinfo) -> Json:
    before, after = _paragraphs(prediction, risks, zone)
    items = "".join(_tagged("li", finding(risk)) for risk in risks)
    listing = "ol" if prediction.shape == "multiclass" else "ul"
    parts = [
        _tagged("h3", prediction.title),
        *(_tagged("p", text) for text in before),
        f"<{listing}>{items}</{listing}>" if items else "",
        *(_tagged("p", text) for text in after),
    ]
    return {"status": "generated", "div": f'<div xmlns="http://www.w3.org/1999/xhtml">{"".join(parts)}</div>'}


def _paragraphs(prediction: Prediction, risks: tuple[Risk, ...], zone: tzinfo) -> tuple[list[str], list[str]]:
    """What is said before the numbers, and what after them."""
    before = []
    if prediction.synthetic:
        before.append("Not for patient care: this model was trained on synthetic data.")
    model = (
        f"Made by a machine-learning model ({prediction.model_family}, version {prediction.model_version})."
    )
    if not risks:
        state = "Withdrawn" if prediction.action == "withdrawn" else "No estimate"
        reason = f": {prediction.reason.rstrip('.')}" if prediction.reason else ""
        return [*before, f"{state}{reason}. Do not rely on an earlier result of this assessment."], [model]
    if prediction.action == "amended":
        before.append("Amended: this replaces an earlier result.")
    before.append(_LEADS[prediction.shape] + ":")
    times = [f"Estimated for {clock_time(prediction.moment, zone)}."]
    if prediction.data_as_of:
        times.append(f"The newest data is from {clock_time(prediction.data_as_of, zone)}.")
    times.append(f"Expires {clock_time(prediction.expires_at, zone)}.")
    after = [" ".join(times), rationale(prediction), prediction.intended_use, model]
    return before, [text for text in after if line(text)]


def _tagged(tag: str, text: str) -> str:
    return f"<{tag}>{escape(line(text), quote=False)}</{tag}>"
