"""Trains a family on examples and returns a calibrated bundle."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec
import numpy as np

from inference.bundle import CHECKSUMS, MANIFEST, Bundle, Calibration, Counts, Manifest
from inference.design import Design
from inference.families import design_of
from inference.inputs import Floats
from inference.models import Member, member_folder
from inference.probability import calibrated
from inference.training.cases import MIN_CASES, Cases
from inference.training.run import Progress, Run
from inference.training.validation import calibrate, metrics
from mappers.errors import ChartriskError
from mappers.streams import Example
from mappers.task import ModelChoice, Shape

_DRIFT_SAMPLE = 128


def train(
    examples: Sequence[Example],
    *,
    shape: Shape,
    classes: Sequence[str],
    inputs: Mapping[str, str],
    model: ModelChoice,
    language: str,
    seed: int = 0,
    synthetic: bool = False,
    attachments: Mapping[str, bytes] = {},
    progress: Progress | None = None,
    checkpoints: Path | None = None,
) -> Bundle:
    """Each member holds out another fifth of the groups, to stop early and to calibrate.

    `inputs` gives each item's unit. `attachments` are carried in the bundle under their names.
    The same call with the same `checkpoints` folder resumes an interrupted run.
    """
    design = design_of(model)
    for name in attachments:
        if name in (MANIFEST, CHECKSUMS) or name.startswith("members/"):
            raise ChartriskError(f"An attachment cannot be named {name!r}, which the bundle uses.")
    cases = Cases.of(examples, shape, classes, inputs)
    design = _for_streams_present(design, cases, model.family)
    encoder = model.encoder if design.text and design.learner == "network" else None
    if design.text == "transformer" and encoder is None:
        from inference.models.hub import default_encoder

        encoder = default_encoder(language)

    folds = cases.folds(seed % 2**31)
    identity = f"{cases.digest()} {design}" if checkpoints else ""
    files = dict(attachments)
    results = []
    for index in range(design.members):
        stage = "Training" if design.members == 1 else f"Training member {index + 1} of {design.members}"
        own_seed = (seed * design.members + index) % 2**31
        run = Run(stage=stage, seed=own_seed, progress=progress, checkpoints=checkpoints, identity=identity)
        held_out = cases.take(np.flatnonzero(folds == index))
        member, logits = _fit(cases.take(np.flatnonzero(folds != index)), held_out, design, encoder, run)
        files |= {member_folder(index) + name: data for name, data in member.files().items()}
        results.append((logits, held_out.targets))

    logits, targets = (np.concatenate(part) for part in zip(*results, strict=True))
    calibration = calibrate(logits, targets, shape, cases.targets)
    has_bf16 = design.text == "transformer"
    manifest = Manifest(
        family=model.family,
        shape=shape,
        classes=tuple(classes),
        inputs=dict(inputs) if design.labs else {},
        ages=_ages(examples),
        synthetic=synthetic,
        language=language,
        encoder=encoder,
        seed=seed,
        counts=_counts(cases, classes, len(targets)),
        validation=metrics(calibrated(logits, shape, calibration), targets, shape),
        options=design,
        calibration=calibration,
        bf16_drift=_bf16_drift(member, held_out, results[-1][0], calibration) if has_bf16 else None,
    )
    return Bundle.build(manifest, files)


def _fit(
    cases: Cases, held_out: Cases, design: Design, encoder: str | None, run: Run
) -> tuple[Member, Floats]:
    if design.learner != "network":
        from inference.training.classical import fit_classical

        return fit_classical(cases, held_out, design, run)
    from inference.training.neural import fit_network

    return fit_network(cases, held_out, design, encoder, run)


def _for_streams_present(design: Design, cases: Cases, family: str) -> Design:
    """Leaves out the encoder of a stream that too few patients have."""
    has_text = len(set(cases.groups[[bool(text) for text in cases.texts]])) >= MIN_CASES
    has_labs = any(
        len(set(cases.groups[measured])) >= MIN_CASES and np.ptp(column[measured]) > 0
        for column, measured in zip(cases.labs.T, ~np.isnan(cases.labs.T), strict=True)
    )
    text, labs = design.text if has_text else None, design.labs if has_labs else None
    if not text and not labs:
        wanted = " or ".join(
            name for name, part in (("text", design.text), ("varying numbers", design.labs)) if part
        )
        raise ChartriskError(
            f"The family {family} learns from {wanted}, and fewer than {MIN_CASES} patients have any. "
            "Check the inputs, or choose another family."
        )
    return msgspec.structs.replace(design, text=text, labs=labs)


def _ages(examples: Sequence[Example]) -> tuple[float, float] | None:
    found = (example.streams.labs.get("age") for example in examples)
    ages = [float(age.value) for age in found if age and np.isfinite(age.value)]
    return (min(ages), max(ages)) if ages else None


def _counts(cases: Cases, classes: Sequence[str], held_out: int) -> Counts:
    return Counts(
        examples=len(cases.texts),
        groups=len(set(cases.groups)),
        with_text=sum(map(bool, cases.texts)),
        with_labs=int((~np.isnan(cases.labs)).any(axis=1).sum()),
        held_out=held_out,
        classes=dict(zip(classes, map(int, cases.targets.sum(axis=0)), strict=True)),
    )


def _bf16_drift(member: Member, held_out: Cases, logits: Floats, calibration: Calibration) -> float:
    """The most that bf16 can move the probability of a held-out text, with any labs. Spends the member."""
    rows = np.argsort([not text for text in held_out.texts], kind="stable")[:_DRIFT_SAMPLE]
    sample = held_out.take(rows)
    member.serve("bf16")
    shifts = (member.logits(member.encode(sample.texts), sample.labs) - logits[rows]) * calibration.slope
    largest = np.ptp(shifts, axis=1).max() if sample.shape == "multiclass" else np.abs(shifts).max()
    # Other labs could put the row where a probability is steepest, a quarter of its logit.
    return float(largest / 4)
