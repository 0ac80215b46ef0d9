"""An evaluation's figures in plain words."""

from collections.abc import Iterator

from inference.evaluation.bootstrap import Estimate
from inference.evaluation.evidence import Evaluation

# Each metric's name, and what it tells.
METRICS = {
    "auroc": ("AUROC", "How often a case ranks above a non-case. 0.5 is chance."),
    "auprc": ("AUPRC", "The mean PPV over all sensitivities. Chance is the prevalence."),
    "accuracy": ("Accuracy", "The share of answers that are right."),
    "top3": ("Top-3 accuracy", "How often the true class is among the three most probable."),
    "exact_match": ("Exact match", "How often every answer for a row is right."),
    "recall": ("Sensitivity (recall)", "The share of cases that are found."),
    "specificity": ("Specificity", "The share of non-cases that are left alone."),
    "precision": ("PPV (precision)", "The share of alerts that are cases."),
    "f1": ("F1", "The harmonic mean of sensitivity and PPV."),
    "mcc": ("MCC", "The correlation of answers with outcomes. 0 is chance."),
    "brier": ("Brier score", "The squared error of the probabilities. Lower is better."),
    "ece": ("Calibration error", "The mean gap of predicted from observed risk. Few rows inflate it."),
    "observed_expected": ("Observed ÷ expected", "Above 1, the model predicts too few cases."),
    "calibration_slope": ("Calibration slope", "Below 1, the risks are too extreme; above, too timid."),
    "calibration_intercept": ("Calibration intercept", "Above 0, the risks are too low."),
}
CAUTIONS = {
    "column": "Possible leak",
    "columns": "Possible leak",
    "phrase": "Possible leak",
    "missingness": "Missing values tell",
    "overlap": "Patients may not be new",
    "few_events": "Few cases",
    "no_better": "No better than chance",
    "miscalibrated": "Poorly calibrated",
}
READINGS = {"both": "Text and labs", "text": "Text alone", "labs": "Labs alone"}
# The summary's example of a threshold is the highest that finds this share of the cases.
_SENSITIVITY = 0.8


def summary(evaluation: Evaluation) -> list[str]:
    """A few sentences for a reader who will look at nothing else."""
    findings = _binary(evaluation) if evaluation.subject.shape == "binary" else _several(evaluation)
    return [_what(evaluation), *findings, *_streams(evaluation)]


def method(evaluation: Evaluation) -> str:
    if evaluation.design == "fixed":
        return "The model was tested as it is. Nothing was fitted to these rows."
    fitted = "Vocabulary, scaling, selection and calibration saw only the training rows."
    if evaluation.design == "time":
        return f"A model was trained on the earlier patients and tested on those who came later. {fitted}"
    repeats = evaluation.repeats
    again = f" This was done {repeats} times, and each figure is the mean." if repeats > 1 else ""
    return (
        f"The patients were dealt into {len(evaluation.splits) // repeats} folds, and each fold was tested "
        f"on a model trained on the others.{again} {fitted} Folds mix early and late patients, so they "
        "cannot show a change over time."
    )


def _what(evaluation: Evaluation) -> str:
    subject, found = evaluation.subject, evaluation.performance
    tested = f"{found.patients:,} patients"
    if found.rows > found.patients:
        tested = f"{found.rows:,} {'rows' if subject.table else 'stays'} of {tested}"
    if evaluation.period:
        tested += " from {:%Y-%m-%d} to {:%Y-%m-%d}".format(*evaluation.period)
    sentence = {
        "fixed": f"The model was tested on {tested}" + ("." if subject.table else ", all new to it."),
        "time": f"A model was trained on earlier patients and then tested on {tested}, all new to it.",
        "folds": f"The training procedure was tested on {tested}, each scored by a model trained on others.",
    }[evaluation.design]
    if subject.shape != "binary":
        return sentence
    [(key, cases)] = found.events.items()
    share = _percent(cases / found.rows)
    return f"{sentence} The outcome “{subject.classes[key]}” occurred in {cases:,} ({share})."


def _binary(evaluation: Evaluation) -> Iterator[str]:
    metrics = evaluation.performance.metrics
    if auroc := metrics["auroc"]:
        yield (
            "Of two patients, one with the outcome and one without, the model rates the first higher "
            f"{_how_often(auroc)}. A coin would manage 50%."
        )
    alerts = [one for curves in evaluation.curves for one in curves.alerts]
    enough = [one for one in alerts if one.sensitivity and one.sensitivity.value >= _SENSITIVITY]
    for one in enough[-1:] or alerts[:1]:
        if one.per_100 and one.sensitivity and one.ppv:
            yield (
                f"As an example, an alert from a risk of {one.threshold * 100:g}% would flag "
                f"{_percent(one.per_100.value / 100)} of patients and find "
                f"{_percent(one.sensitivity.value)} of those with the outcome. "
                f"Of the alerts, {_percent(1 - one.ppv.value)} would be false."
            )
    if (ratio := metrics["observed_expected"]) and ratio.value:
        cases = sum(evaluation.performance.events.values())
        yield f"Its risks add up to {cases / ratio.value:,.0f} cases, and there were {cases:,}."


def _several(evaluation: Evaluation) -> Iterator[str]:
    found = evaluation.performance
    count, accuracy, auroc = len(found.events), found.metrics["accuracy"], found.metrics["auroc"]
    trivial = next(iter(found.baselines.values()))["accuracy"]
    if accuracy and trivial and found.shape == "multiclass":
        yield (
            f"Among {count} classes, its first choice is right {_how_often(accuracy)}. Always "
            f"naming the commonest class would be right {trivial.value:.0%} of the time."
        )
    elif accuracy and trivial:
        yield (
            f"It answers yes or no for each of {count} classes, and is right {_how_often(accuracy)}. "
            f"Always answering no would be right {trivial.value:.0%} of the time."
        )
    if top3 := found.metrics.get("top3"):
        yield f"The true class is among its first three {_how_often(top3)}."
    if auroc:
        yield (
            "On average over the classes, it ranks a patient who has the class above one who has not "
            f"{_how_often(auroc)}. A coin would manage 50%."
        )


def _streams(evaluation: Evaluation) -> Iterator[str]:
    verdicts = []
    for stream in evaluation.streams:
        if gain := stream.gain["auroc"]:
            is_better, is_worse = (gain.low or 0) > 0, (gain.high or 0) < 0
            verdict = "better" if is_better else "worse" if is_worse else "not clearly better"
            verdicts.append(f"{verdict} than {READINGS[stream.reading].lower()}")
    if verdicts:
        yield f"Text and labs together rank patients {', and '.join(verdicts)}."


def _how_often(found: Estimate) -> str:
    if found.low is None or found.high is None:
        return f"{_percent(found.value)} of the time"
    return (
        f"{_percent(found.value)} of the time (95% interval {_percent(found.low)} to {_percent(found.high)})"
    )


def _percent(share: float) -> str:
    """Rounding must not turn a few into none, or most into all."""
    return f"{share:.0%}" if 0.01 <= share <= 0.99 or share in (0, 1) else f"{share:.2%}"
