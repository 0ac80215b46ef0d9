"""The model card: what a model is, what it learned from, how it validated, and what to doubt."""

import re
from collections.abc import Iterable, Iterator, Sequence

from inference.bundle import Manifest
from inference.families import FAMILIES
from inference.selection.bands import rates_at, threshold, with_thresholds
from mappers.task import Band, Task

_MARKUP = re.compile(r"[\\`*\[\]<>|#&!~]|(?<![^\W_])_|_(?![^\W_])")
_METRICS = {
    "log_loss": "Log loss",
    "auroc": "AUROC",
    "top1": "Top-1",
    "top3": "Top-3",
    "brier": "Brier score",
}
_OPERATING_POINTS = (
    *(Band(name=f"Sensitivity {share:.0%}", sensitivity=share) for share in (0.95, 0.9, 0.8)),
    *(Band(name=f"Alert rate {share:.0%}", alert_rate=share) for share in (0.2, 0.1, 0.05)),
)
_LIMITS = """## Limits

- The figures come from the training cohort. They do not show how it does at another site, on later patients,
  or by age and sex. `chartrisk evaluate` and time in shadow do.
- It finds associations. It does not say what a treatment would change.
- Its vocabulary can hold words from patients' notes, so treat the bundle as patient data."""


def card(manifest: Manifest, task: Task | None) -> str:
    """In Markdown."""
    blocks = [f"# Model card{f': {_text(task.title)}' if task else ''}"]
    if manifest.synthetic:
        blocks += ["**It was trained on synthetic data, and says nothing of real patients.**"]
    if task and task.intended_use:
        blocks += [f"Intended use: {_text(task.intended_use)}"]
    warnings = "\n".join(f"- {_text(caution)}" for caution in manifest.cautions or ())
    if manifest.cautions is not None:
        blocks += [
            "## Warnings",
            warnings or "No input was found to give the outcome away. That is no proof.",
        ]
    sections = (_model(manifest), _data(manifest), _validation(manifest), _thresholds(manifest, task))
    return "\n\n".join([*blocks, *(block for section in sections for block in section), _LIMITS]) + "\n"


def _model(manifest: Manifest) -> Iterator[str]:
    yield "## The model"
    yield _table(
        ["Family", "Share", "What it is", "Encoder"],
        (
            [part.family, f"{part.share:.0%}", FAMILIES[part.family].description, part.encoder or ""]
            for part in manifest.parts
        ),
    )
    if manifest.selection is None:
        yield f"The family was forced, so no other was tried. The seed was {manifest.seed}."
        return
    yield f"{manifest.selection.reason} The seed was {manifest.seed}."
    candidates = manifest.selection.candidates
    keys = [key for key in _METRICS if key in manifest.validation]
    yield _table(
        ["Candidate", "Held-out rows", *(_METRICS[key] for key in keys)],
        (
            [one.family, str(one.held_out), *(_figure(one.validation.get(key)) for key in keys)]
            for one in candidates
            if not one.left_out
        ),
    )
    yield from (f"{one.family} was left out: {_text(one.left_out)}." for one in candidates if one.left_out)


def _data(manifest: Manifest) -> Iterator[str]:
    counts = manifest.counts
    ages = (
        f" Their ages ran from {manifest.ages[0]:.1f} to {manifest.ages[1]:.1f} years."
        if manifest.ages
        else ""
    )
    yield "## Training data"
    yield (
        f"{counts.examples} examples of {counts.groups} patients, {counts.with_text} with text and "
        f"{counts.with_labs} with numbers.{ages} The outcome is {manifest.shape}, and the probabilities are "
        "calibrated to these shares:"
    )
    yield _table(
        ["Class", "Examples", "Share"],
        ([name, str(count), f"{count / counts.examples:.1%}"] for name, count in counts.classes.items()),
    )
    inputs = [f"text (language: {manifest.language})"] if manifest.options.text else []
    inputs += [f"{item} ({unit})" if unit else item for item, unit in manifest.inputs.items()]
    yield f"It reads: {_text(', '.join(inputs))}."


def _validation(manifest: Manifest) -> Iterator[str]:
    yield "## Validation"
    yield (
        f"On {manifest.counts.held_out} examples, each scored by a fit that had not seen its patient. They "
        "also set the calibration and any network's last epoch, so the figures are a little optimistic."
    )
    keys = [key for key in _METRICS if key in manifest.validation]
    yield _table([_METRICS[key] for key in keys], [[_figure(manifest.validation[key]) for key in keys]])


def _thresholds(manifest: Manifest, task: Task | None) -> Iterator[str]:
    yield "## Thresholds"
    pooled = "" if manifest.shape == "binary" else ", over all classes together"
    yield f"What each threshold would have done on those examples{pooled}."
    own = with_thresholds(task.result, manifest.quantiles).bands if task else ()
    named = [
        *((f"Band “{band.name}”", band) for band in own),
        *((band.name, band) for band in _OPERATING_POINTS),
    ]
    starts = [(name, threshold(band, manifest.quantiles)) for name, band in named]
    yield _table(
        ["Set by", "From probability", "Sensitivity", "Alert rate"],
        (
            [name, f"{start:.3f}", *(f"{rate:.0%}" for rate in rates_at(start, manifest.quantiles))]
            for name, start in starts
        ),
    )


def _figure(value: float | None) -> str:
    return "" if value is None else f"{value:.3f}"


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *([_text(cell) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _text(words: str) -> str:
    """Headings, classes and phrases are users' text, and must not become markup."""
    return _MARKUP.sub(r"\\\g<0>", " ".join(words.split()))
