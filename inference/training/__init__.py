"""Trains on examples and returns a calibrated bundle: of one family, or of what validates best."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from inference.bundle import CARD, CHECKSUMS, MANIFEST, Bundle, Candidate, Counts, Manifest, Selection
from inference.evaluation.leaks import find_leaks
from inference.families import BLEND
from inference.models import member_folder
from inference.probability import probabilities
from inference.selection.bands import quantiles_of
from inference.selection.card import card
from inference.training.cases import Cases
from inference.training.entries import Entry, enter
from inference.training.rivals import Texts
from inference.training.run import Progress, Run
from inference.training.validation import metrics
from mappers.errors import ChartriskError
from mappers.streams import Example
from mappers.task import AUTO, ModelChoice, Shape, Task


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
    task: Task | None = None,
    check_leaks: bool = True,
    attachments: Mapping[str, bytes] = {},
    progress: Progress | None = None,
    checkpoints: Path | None = None,
) -> Bundle:
    """Every candidate is fitted on the same five folds of patients, whose held-out rows decide and calibrate.

    `inputs` gives each item's unit. `task` gives the card its title, use and bands. `attachments` are carried
    in the bundle under their names. The same call with the same `checkpoints` folder resumes a broken run.
    """
    # They build on this package's modules.
    from inference.selection.choice import alone, choose
    from inference.selection.lineup import line_up

    for name in attachments:
        if name in (MANIFEST, CHECKSUMS, CARD) or name.startswith("members/"):
            raise ChartriskError(f"An attachment cannot be named {name!r}, which the bundle uses.")
    cases = Cases.of(examples, shape, classes, inputs)
    parts, left_out = line_up(model, cases, language)
    seed_31, digest = seed % 2**31, cases.digest() if checkpoints else ""
    folds, texts = cases.folds(seed_31), Texts(cases.texts)
    entries = []
    for part in parts:
        stage, identity = f"Training {part.family}", f"{digest} {part.design}"
        run = Run(stage=stage, seed=seed_31, progress=progress, checkpoints=checkpoints, identity=identity)
        entries.append(enter(part, cases, folds, texts, run))

    choice = choose(entries, cases, seed_31)
    kept = [
        replace(
            entries[at],
            part=replace(parts[at], weight=float(choice.weights[at]), share=float(choice.shares[at])),
        )
        for at in np.argsort(-choice.shares, kind="stable")[: np.count_nonzero(choice.weights)]
    ]
    parts = [entry.part for entry in kept]
    candidates = [
        Candidate(
            family=entry.part.family,
            held_out=len(entry.rows),
            validation=metrics(alone(entry, cases).logits, cases.targets[entry.rows], shape),
        )
        for entry in entries
    ]
    selection = Selection(candidates=(*candidates, *left_out), reason=choice.reason)
    shifts = [entry.bf16_shift * entry.part.weight for entry in kept if entry.bf16_shift is not None]
    targets = cases.targets[choice.rows]
    manifest = Manifest(
        family=parts[0].family if len(parts) == 1 else BLEND,
        shape=shape,
        classes=tuple(classes),
        inputs=dict(inputs) if any(part.design.labs for part in parts) else {},
        ages=_ages(examples),
        synthetic=synthetic,
        language=language,
        seed=seed,
        counts=_counts(cases, classes, len(targets)),
        validation=metrics(choice.logits, targets, shape),
        parts=tuple(parts),
        selection=selection if model.family == AUTO else None,
        cautions=_cautions(examples, shape, classes, inputs, entries, task) if check_leaks else None,
        calibration=choice.calibration,
        quantiles=quantiles_of(probabilities(choice.logits, shape), targets),
        # Other labs could put a row where a probability is steepest, a quarter of its logit.
        bf16_drift=sum(shifts) * choice.calibration.slope / 4 if shifts else None,
    )
    files = {**attachments, CARD: card(manifest, task).encode(errors="replace")}
    for index, member in enumerate(member for entry in kept for member in entry.members()):
        files |= {member_folder(index) + name: data for name, data in member.items()}
    return Bundle.build(manifest, files)


def _cautions(
    examples: Sequence[Example],
    shape: Shape,
    classes: Sequence[str],
    inputs: Mapping[str, str],
    entries: Sequence[Entry],
    task: Task | None,
) -> tuple[str, ...]:
    """Of the streams that any candidate read."""
    if not any(entry.part.design.labs for entry in entries):
        inputs = {}
    if not any(entry.part.design.text for entry in entries):
        examples = [replace(one, streams=replace(one.streams, passages=())) for one in examples]
    names = [outcome.name for outcome in task.outcome.classes] if task else ()
    return tuple(caution.message for caution in find_leaks(examples, shape, classes, inputs, names))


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
