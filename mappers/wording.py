"""A prediction in words, for the clinician who opens it. The same words go into FHIR and HL7."""

from collections.abc import Sequence
from datetime import datetime, tzinfo

from mappers.prediction import Factor, Prediction, Risk

_LEADS = {
    "binary": "Estimated risk",
    "multiclass": "Ranked by estimated probability, not a diagnosis",
    "multilabel": "Suggestions to consider, not orders",
}
_LEADING_FACTORS = 5
_MOST_NAMED = 6
_LONGEST_QUOTE = 80
# UCUM's codes that read badly.
_UNITS = {
    "Cel": "°C",
    "mm[Hg]": "mmHg",
    "a": "years",
    "[pH]": "",
    "1": "",
    "umol/L": "µmol/L",
    "ug/L": "µg/L",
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
    return f"{risk.name}: {percentage(risk.probability)}{band}"


def input_name(prediction: Prediction, key: str) -> str:
    return prediction.names.get(key) or key.replace("_", " ").capitalize()


def input_value(prediction: Prediction, key: str) -> str:
    lab = prediction.streams.labs[key]
    if key == "sex":
        return "male" if lab.value else "female"
    unit = "" if lab.unit.startswith("{") else _UNITS.get(lab.unit, lab.unit.replace("10*", "×10^"))
    number = f"{lab.value:.1f}" if key == "age" else f"{float(f'{lab.value:.4g}'):g}"
    # A clipped value is the plausibility limit, which nobody measured.
    return f"{lab.comparator or ''}{number} {unit}".strip() + (" (clipped)" if lab.clipped else "")


def factor_name(prediction: Prediction, factor: Factor) -> str:
    if factor.item:
        return f"{input_name(prediction, factor.item)} {input_value(prediction, factor.item)}"
    text = factor.text or ""
    return f'"{text}"' if len(text) <= _LONGEST_QUOTE else f'"{text[:_LONGEST_QUOTE]}..."'


def rationale(prediction: Prediction) -> str:
    """What moved the estimate, what it was made from and what it lacked."""
    streams, leading = prediction.streams, prediction.factors[:_LEADING_FACTORS]
    subject = (
        "" if prediction.shape == "binary" or not prediction.risks else f" for {prediction.risks[0].name}"
    )
    sentences = [
        f"{verb}{subject} most by: {'; '.join(names)}."
        for verb, rising in (("Raised", True), ("Lowered", False))
        if (names := [factor_name(prediction, one) for one in leading if (one.change > 0) == rising])
    ]
    sources = [_listed(prediction, list(streams.labs)), "note text" if streams.passages else ""]
    sentences.append(f"Estimated from: {', '.join(filter(None, sources)) or 'no recorded input'}.")
    if prediction.stale:
        sentences.append(f"Not measured recently: {_listed(prediction, prediction.stale)}.")
    if prediction.missing:
        sentences.append(f"Missing inputs: {_listed(prediction, prediction.missing)}.")
    if streams.omitted_characters or prediction.omitted_tokens:
        sentences.append("Part of the note text was over the length limit and was not read.")
    return " ".join(sentences)


def _listed(prediction: Prediction, keys: Sequence[str]) -> str:
    named = keys if len(keys) <= _MOST_NAMED + 1 else keys[:_MOST_NAMED]
    rest = f" and {len(keys) - len(named)} others" if len(named) < len(keys) else ""
    return ", ".join(input_name(prediction, key) for key in named) + rest


def summary(prediction: Prediction, risks: Sequence[Risk], zone: tzinfo) -> str:
    """The narrative as plain text, for the EHRs that show only a comment."""
    before, after = paragraphs(prediction, risks, zone)
    findings = ["; ".join(map(finding, risks)) + "."] if risks else []
    return " ".join([*before, *findings, *after])


def paragraphs(prediction: Prediction, risks: Sequence[Risk], zone: tzinfo) -> tuple[list[str], list[str]]:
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
    return before, [text for text in after if text.strip()]
