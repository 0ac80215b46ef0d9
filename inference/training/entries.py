"""Fits one family on the shared folds, and keeps what it said of the rows that it did not see."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from inference.bundle import Part
from inference.design import RIVAL_LEARNERS, Design
from inference.inputs import Floats, Integers
from inference.models import Files
from inference.training.cases import Cases
from inference.training.rivals import Texts, Trainer
from inference.training.run import Run

if TYPE_CHECKING:
    from inference.models.classical import Classical
    from inference.models.network import Network

_DRIFT_SAMPLE = 128


class Entry(Struct, frozen=True, kw_only=True):
    part: Part
    # The held-out rows, rising, and their logits.
    rows: Integers
    logits: Floats
    # Gives each member's files. A rival is fitted to all rows only if it is kept.
    members: Callable[[], list[Files]]
    # The most that bf16 moves a held-out text's logit. None if there is no bf16 path.
    bf16_shift: float | None = None


def enter(part: Part, cases: Cases, folds: Integers, texts: Texts, run: Run) -> Entry:
    design = part.design
    if design.learner in RIVAL_LEARNERS:
        trainer = Trainer(cases, texts, design, part.encoder, run)
        logits = trainer.validate(folds)
        return Entry(part=part, rows=np.arange(len(folds)), logits=logits, members=trainer.members)

    logits, files = np.zeros(cases.targets.shape), []
    for index in range(design.members):
        stage = run.stage if design.members == 1 else f"{run.stage}, member {index + 1} of {design.members}"
        own = replace(run, stage=stage, seed=(run.seed * design.members + index) % 2**31)
        seen, held_out = (cases.take(np.flatnonzero(side)) for side in (folds != index, folds == index))
        member, found = _fit(seen, held_out, design, part.encoder, own)
        logits[folds == index] = found
        files.append(member.files())
    rows = np.flatnonzero(folds < design.members)
    shift = _bf16_shift(member, held_out, found) if design.text == "transformer" else None
    return Entry(part=part, rows=rows, logits=logits[rows], members=lambda: files, bf16_shift=shift)


def _fit(
    cases: Cases, held_out: Cases, design: Design, encoder: str | None, run: Run
) -> "tuple[Classical | Network, Floats]":
    if design.learner != "network":
        from inference.training.classical import fit_classical

        return fit_classical(cases, held_out, design, run)
    from inference.training.neural import fit_network

    return fit_network(cases, held_out, design, encoder, run)


def _bf16_shift(member: "Classical | Network", held_out: Cases, logits: Floats) -> float:
    """Spends the member."""
    rows = np.argsort([not text for text in held_out.texts], kind="stable")[:_DRIFT_SAMPLE]
    sample = held_out.take(rows)
    member.serve("bf16")
    shifts = member.logits(member.encode(sample.texts), sample.labs) - logits[rows]
    return float(np.ptp(shifts, axis=1).max() if sample.shape == "multiclass" else np.abs(shifts).max())
