"""The quick models that challenge a task's own family: a fixed reading of the text, under one small head."""

from collections.abc import Sequence
from typing import Any, Protocol, Self

import numpy as np

from inference.design import Design
from inference.inputs import Floats
from inference.models import Files, Precision, TextFeatures
from inference.models.rivals.heads import HEADS, Head
from inference.models.rivals.terms import Terms
from inference.models.scaling import Scaling
from inference.phrases import Span


class Reader(Protocol):
    """Turns texts into numbers without regard to any outcome, so one reading serves every fold."""

    def read(self, texts: Sequence[str]) -> tuple[Any, list[tuple[int, float]]]:
        """A row for each text, with its omitted tokens and its unknown share."""

    def read_parts(self, text: str, spans: Sequence[Span]) -> tuple[Any, list[tuple[int, float]]]:
        """The same for the whole text, and then for the text without each span."""


class Rival:
    def __init__(self, reader: Reader | None, scaling: Scaling | None, head: Head) -> None:
        self._reader = reader
        self._scaling = scaling
        self._head = head

    @classmethod
    def load(cls, files: Files, design: Design) -> Self:
        reader: Reader | None = None
        if design.text == "embedding":
            from inference.models.rivals.sentences import Sentences

            reader = Sentences.load(files, design)
        elif design.text:
            reader = Terms.load(files)
        return cls(reader, Scaling.load(files) if design.labs else None, HEADS[design.learner].load(files))

    def serve(self, precision: Precision) -> str:
        return "fp32"

    def encode(self, texts: Sequence[str]) -> list[TextFeatures]:
        if self._reader is None:
            return [TextFeatures(np.zeros(0, np.float32))] * len(texts)
        return self._condensed(*self._reader.read(texts))

    def encode_parts(self, text: str, spans: Sequence[Span]) -> list[TextFeatures]:
        if self._reader is None:
            return self.encode([text]) * (1 + len(spans))
        return self._condensed(*self._reader.read_parts(text, spans))

    def _condensed(self, rows: Any, remarks: Sequence[tuple[int, float]]) -> list[TextFeatures]:
        vectors = self._head.condense(rows)
        return [TextFeatures(vector.copy(), *remark) for vector, remark in zip(vectors, remarks, strict=True)]

    def logits(self, texts: Sequence[TextFeatures], labs: Floats) -> Floats:
        values = self._scaling.scaled(labs) if self._scaling else labs[:, :0]
        return self._head.logits(np.array([text.vector for text in texts]), values)
