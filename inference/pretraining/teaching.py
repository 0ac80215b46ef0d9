"""Trains a language model on texts, under the one loop."""

import hashlib
from collections.abc import Sequence

import msgspec
import numpy as np
import torch

from inference.pretraining.objectives import LanguageModel
from inference.training.loop import Layer, Lesson, fit, shuffled
from inference.training.run import Run
from mappers.errors import ChartriskError

_MAX_HELD_OUT = 500


def hold_out(texts: Sequence[str], seed: int) -> tuple[list[str], list[str]]:
    """Sets a tenth aside. A text that is repeated counts once, so that it cannot lie on both sides."""
    distinct = list(dict.fromkeys(filter(None, map(str.strip, texts))))
    mixed = [distinct[index] for index in np.random.default_rng(seed).permutation(len(distinct))]
    count = min(_MAX_HELD_OUT, max(1, len(mixed) // 10))
    return mixed[count:], mixed[:count]


def teach(
    model: LanguageModel, texts: Sequence[list[int]], held_out: Sequence[list[int]], epochs: int, run: Run
) -> tuple[float, float]:
    """Returns the held-out loss before and after, both under the same random draws."""
    pieces, tests = ([piece for ids in part for piece in model.pieces(ids)] for part in (texts, held_out))
    if not pieces or not tests:
        raise ChartriskError("The texts are too short to pre-train on: they need more than one word each.")

    @torch.no_grad()
    def error() -> float:
        random = np.random.default_rng(run.seed)
        batches = [
            tests[start : start + model.batch_size] for start in range(0, len(tests), model.batch_size)
        ]
        losses = [float(model(batch, random)) for batch in batches]
        return float(np.average(losses, weights=[sum(map(len, batch)) for batch in batches]))

    model.eval()
    before = error()
    lesson = Lesson(
        layers=[Layer(list(model.parameters()), model.rate)],
        batches=lambda random: shuffled(np.arange(len(pieces)), model.batch_size, random),
        loss=lambda batch, random: model([pieces[row] for row in batch], random),
        error=error,
        epochs=epochs,
        patience=2,
    )
    identity = hashlib.sha256(msgspec.msgpack.encode([pieces, tests, epochs])).hexdigest()
    fit(model, lesson, msgspec.structs.replace(run, identity=identity))
    return before, error()
