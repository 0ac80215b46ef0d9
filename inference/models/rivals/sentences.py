"""A frozen sentence encoder: the mean of a BERT's token states, at length 1."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from inference.design import Design
from inference.models import Files
from inference.models.hardware import best_device
from inference.models.parts import mean_pool
from inference.models.transformer import Transformer
from inference.models.vocabulary import Vocabulary, check_readable
from inference.phrases import Span

_WEIGHTS = "encoder.safetensors"
_TEXTS_AT_ONCE = 32


class _Mean(nn.Module):
    def forward(self, states: Tensor, mask: Tensor) -> Tensor:
        return nn.functional.normalize(mean_pool(states, mask))


class Sentences:
    def __init__(self, encoder: Transformer, design: Design) -> None:
        encoder.register_module("pool", _Mean())
        self._encoder = encoder.eval()
        self._most = design.max_tokens

    @classmethod
    def learn(
        cls,
        body: Any,
        vocabulary: Vocabulary,
        design: Design,
        texts: Sequence[str],
        report: Callable[[int, int], None],
    ) -> tuple[Files, NDArray[np.float32]]:
        """The encoder's files, and a row for each text. Texts of like length share a batch."""
        encoder = Transformer(body, vocabulary, design)
        # Rounded to bf16 for good, which halves the bundle.
        weights = {name: tensor.bfloat16().contiguous() for name, tensor in body.state_dict().items()}
        body.load_state_dict(weights)
        files = {**encoder.files(), _WEIGHTS: safetensors.torch.save(weights)}
        tokens = {text: vocabulary.read(text, design.max_tokens) for text in dict.fromkeys(texts)}
        check_readable(list(tokens.values()))
        reader = cls(encoder, design)
        vectors: dict[str, NDArray[np.float32]] = {}
        encoder.to(best_device()).serve("auto")
        ordered = sorted(tokens, key=lambda text: len(tokens[text].ids))
        for start in range(0, len(ordered), _TEXTS_AT_ONCE):
            batch = ordered[start : start + _TEXTS_AT_ONCE]
            vectors.update(zip(batch, reader._vectors([tokens[text].ids for text in batch]), strict=True))
            report(start + len(batch), len(ordered))
        return files, np.array([vectors[text] for text in texts])

    @classmethod
    def load(cls, files: Files, design: Design) -> Self:
        encoder = Transformer.load(files, design)
        encoder.body.load_state_dict(safetensors.torch.load(files[_WEIGHTS]))
        encoder.float().to(best_device()).serve("fp32")
        return cls(encoder, design)

    def read(self, texts: Sequence[str]) -> tuple[NDArray[np.float32], list[tuple[int, float]]]:
        """One at a time, so that no text depends on its neighbours."""
        tokens = [self._encoder.vocabulary.read(text, self._most) for text in texts]
        rows = np.concatenate([self._vectors([one.ids]) for one in tokens])
        return rows, [(one.omitted, one.unknown / max(1, len(one.ids))) for one in tokens]

    @torch.inference_mode()
    def read_parts(
        self, text: str, spans: Sequence[Span]
    ) -> tuple[NDArray[np.float32], list[tuple[int, float]]]:
        vocabulary = self._encoder.vocabulary
        tokens, kept = vocabulary.read(text, self._most), vocabulary.outside(text, self._most, spans)
        rows = np.zeros((len(kept), self._encoder.channels), np.float32)
        if (some := kept.any(axis=1)).any():
            rows[some] = self._encoder.parts(tokens.ids, kept[some]).cpu().numpy()
        return rows, [(tokens.omitted, tokens.unknown / max(1, len(tokens.ids)))] * len(rows)

    @torch.inference_mode()
    def _vectors(self, texts: Sequence[list[int]]) -> NDArray[np.float32]:
        """Zeros stand for an empty text."""
        rows = np.zeros((len(texts), self._encoder.channels), np.float32)
        if present := [row for row, ids in enumerate(texts) if ids]:
            rows[present] = self._encoder([texts[row] for row in present]).cpu().numpy()
        return rows
