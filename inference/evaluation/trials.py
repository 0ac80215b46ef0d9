"""Gets probabilities for held-out rows: from a fixed model, or by training anew on each split."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Literal

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from inference.bundle import Bundle
from inference.evaluation.splits import Split
from inference.families import design_of
from inference.inputs import Floats, text_of
from inference.scoring import Scorer
from inference.training import train
from inference.training.run import Progress
from mappers.errors import ChartriskError
from mappers.streams import Example, Streams
from mappers.task import ModelChoice, Shape

Reading = Literal["both", "text", "labs"]
# A split's test rows as they would be served, where that is not as they are trained on.
Serving = Callable[[Split], Sequence[Streams]]

_STAGES = {"both": "", "text": " on text alone", "labs": " on labs alone"}


class Procedure(Struct, frozen=True, kw_only=True):
    """All that `train` is given, but for the examples."""

    shape: Shape
    classes: Sequence[str]
    inputs: Mapping[str, str]
    model: ModelChoice
    language: str
    seed: int = 0

    def fit(self, examples: Sequence[Example], progress: Progress | None = None) -> Bundle:
        # A category that only test rows have must not so much as add a column.
        seen = {item for example in examples for item, lab in example.streams.labs.items() if lab.value}
        return train(
            examples,
            shape=self.shape,
            classes=self.classes,
            inputs={item: unit for item, unit in self.inputs.items() if item in seen},
            model=self.model,
            language=self.language,
            seed=self.seed,
            progress=progress,
            check_leaks=False,
        )


class Trial(Struct, frozen=True, kw_only=True):
    """Probabilities for rows that the model behind each had not seen."""

    # The positions of the tested examples, rising.
    rows: list[int]
    # By repeat, tested row and class.
    risks: Floats
    splits: Sequence[Split] = ()
    # Of each split's model.
    versions: Sequence[str] = ()
    families: Sequence[str] = ()


def only(streams: Streams, reading: Reading) -> Streams:
    if reading == "text":
        return replace(streams, labs={})
    return replace(streams, passages=(), given=()) if reading == "labs" else streams


def risks_of(bundle: Bundle, rows: Sequence[Streams]) -> Floats:
    # Not bf16, so that the figures are the same on every machine.
    scores = Scorer(bundle, "fp32").score(rows)
    return np.array([[score.probabilities[key] for key in bundle.manifest.classes] for score in scores])


def run_trials(
    examples: Sequence[Example],
    procedure: Procedure,
    splits: Sequence[Split],
    *,
    each_stream: bool = True,
    serving: Serving | None = None,
    progress: Progress | None = None,
) -> Iterator[tuple[Reading, Trial]]:
    """The procedure as it is and then, if it has both streams, on each alone with the same splits."""
    served = [
        serving(split) if serving else [examples[row].streams for row in split.test] for split in splits
    ]
    yield "both", _trial(examples, procedure, splits, served, "both", progress)
    design = design_of(procedure.model)
    has_text = design.text and any(text_of(example.streams) for example in examples)
    has_labs = design.labs and any(example.streams.labs for example in examples)
    readings: list[Reading] = ["text", "labs"] if each_stream and has_text and has_labs else []
    for reading in readings:
        try:
            yield reading, _trial(examples, procedure, splits, served, reading, progress)
        except ChartriskError:
            # The same rows trained with both streams, so this one is too sparse to learn from.
            continue


def _trial(
    examples: Sequence[Example],
    procedure: Procedure,
    splits: Sequence[Split],
    served: Sequence[Sequence[Streams]],
    reading: Reading,
    progress: Progress | None,
) -> Trial:
    rows = np.unique(np.concatenate([split.test for split in splits]))
    risks = np.full((splits[-1].repeat + 1, len(rows), len(procedure.classes)), np.nan)
    versions, families = [], []
    for number, (split, tested) in enumerate(zip(splits, served, strict=True), 1):
        stage = f"Training{_STAGES[reading]}, split {number} of {len(splits)}"
        training = [
            replace(examples[row], streams=only(examples[row].streams, reading)) for row in split.train
        ]
        try:
            bundle = procedure.fit(training, _as_stage(stage, progress))
        except ChartriskError as error:
            raise type(error)(f"With {len(training)} of {len(examples)} rows to train on: {error}") from None
        risks[split.repeat, np.searchsorted(rows, split.test)] = risks_of(
            bundle, [only(streams, reading) for streams in tested]
        )
        versions.append(bundle.version)
        families.append(bundle.manifest.family)
    return Trial(rows=rows.tolist(), risks=risks, splits=splits, versions=versions, families=families)


def _as_stage(stage: str, progress: Progress | None) -> Progress | None:
    return (lambda _, done, total: progress(stage, done, total)) if progress else None
