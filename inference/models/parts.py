"""What every text encoder and lab encoder provides, and the pooling that they share."""

from collections.abc import Callable, Sequence
from itertools import compress, pairwise
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from inference.inputs import Floats
from inference.models import Files, Precision
from inference.models.vocabulary import Vocabulary

# The width at which the two streams meet in attentive fusion.
FUSED_WIDTH = 64
TOKENS_AT_ONCE = 4096


class TextEncoder(nn.Module):
    """Maps the token ids of texts, none of them empty, to one vector each."""

    vocabulary: Vocabulary
    width: int

    def forward(self, texts: Sequence[list[int]]) -> Tensor:
        raise NotImplementedError

    def parts(self, ids: list[int], kept: NDArray[np.bool_]) -> Tensor:
        """A vector for each row of `kept`, which says which tokens remain. No row is all false."""
        vectors: Tensor = self([list(compress(ids, row)) for row in kept])
        return vectors

    def files(self) -> Files:
        """What it needs beside its weights."""
        return {"tokenizer.json": self.vocabulary.definition}

    def serve(self, precision: Precision) -> str:
        """Readies it for scoring on its device. Returns the precision that it took."""
        return "fp32"

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device


class LabFeatures(NamedTuple):
    vector: Tensor
    # Added to the head's logits, and to the training loss.
    logits: Tensor | float = 0.0
    penalty: Tensor | float = 0.0


class LabEncoder(nn.Module):
    width: int

    def prepare(self, labs: Floats) -> Tensor:
        """The step that has no gradient, so that training takes it only once."""
        raise NotImplementedError

    def forward(self, prepared: Tensor) -> LabFeatures:
        raise NotImplementedError

    def files(self) -> Files:
        """What it needs beside its weights."""
        raise NotImplementedError


def dense_layers(widths: Sequence[int], dropout: float, batch_norm: bool) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        layers += [nn.Linear(inputs, outputs), nn.ReLU()]
        if batch_norm:
            layers.append(nn.BatchNorm1d(outputs))
        layers.append(nn.Dropout(dropout))
    return layers


def pad(texts: Sequence[list[int]], device: torch.device) -> tuple[Tensor, Tensor]:
    """Ids padded with 0 on the right, and the mask of the real ones."""
    ids = nn.utils.rnn.pad_sequence([torch.tensor(text) for text in texts], batch_first=True)
    mask = torch.arange(ids.shape[1]) < torch.tensor([len(text) for text in texts])[:, None]
    return ids.to(device), mask.to(device)


def by_length(
    texts: Sequence[list[int]], device: torch.device, read: Callable[[Tensor, Tensor], Tensor]
) -> list[Tensor]:
    """Each text's row of what `read` gives, run on groups that waste little on padding."""
    rows: dict[int, Tensor] = {}
    left = sorted(range(len(texts)), key=lambda index: -len(texts[index]))
    while left:
        longest = len(texts[left[0]])
        fitting = left[: max(1, TOKENS_AT_ONCE // longest)]
        group = [index for index in fitting if len(texts[index]) >= longest * 0.7 - 6]
        rows.update(zip(group, read(*pad([texts[index] for index in group], device)), strict=True))
        left = left[len(group) :]
    return [rows[index] for index in range(len(texts))]


def mean_pool(states: Tensor, mask: Tensor | None) -> Tensor:
    if mask is None:
        return states.mean(1)
    return (mask[:, None].to(states) @ states)[:, 0] / mask.sum(1, keepdim=True)


def max_pool(states: Tensor, mask: Tensor) -> Tensor:
    return states.masked_fill(~mask[..., None], -torch.inf).amax(1)


def attend(states: Tensor, scores: Tensor, mask: Tensor | None) -> Tensor:
    """The sum over positions, weighted by the softmax of one score for each."""
    if mask is not None:
        scores = scores.masked_fill(~mask[..., None], -torch.inf)
    return (scores.transpose(1, 2).softmax(2) @ states)[:, 0]


class Infusion(nn.Module):
    """One stream's half of attentive fusion: its projection W·S, then AF(S) for the other stream.

    AF(S) = W3·LN(W2·(softmax(W1·S) ⊗ S)), summed over positions because the streams differ in length.
    """

    width = 2 * FUSED_WIDTH

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.projection = nn.Linear(channels, FUSED_WIDTH)
        self.attention = nn.Linear(channels, 1)
        self.transform = nn.Sequential(
            nn.Linear(channels, FUSED_WIDTH), nn.LayerNorm(FUSED_WIDTH), nn.Linear(FUSED_WIDTH, FUSED_WIDTH)
        )

    def forward(self, states: Tensor, mask: Tensor | None = None) -> Tensor:
        attended = attend(states, self.attention(states), mask)
        return torch.cat([self.projection(mean_pool(states, mask)), self.transform(attended)], 1)
