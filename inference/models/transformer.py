"""The BERT text encoder. A text longer than the encoder's positions is read in windows."""

import json
from collections.abc import Sequence
from functools import partial
from itertools import chain, islice
from typing import Any, Self

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers.initialization import no_init_weights

from inference.design import Design
from inference.models import Files, Precision
from inference.models.hardware import bf16_pays, has_bf16, mixed_precision, pack_linear_layers
from inference.models.parts import TOKENS_AT_ONCE, Infusion, TextEncoder, by_length, mean_pool
from inference.models.vocabulary import Vocabulary


class Windows:
    """Cuts a text into equal windows that fit an encoder, each framed as the encoder expects."""

    def __init__(self, vocabulary: Vocabulary, config: Any) -> None:
        self._before, self._after = vocabulary.frame()
        # RoBERTa and its kin state 514 positions, of which 512 are usable.
        positions: int = min(config.max_position_embeddings, 512)
        self._size = positions - len(self._before) - len(self._after)

    def __call__(self, ids: list[int]) -> list[list[int]]:
        count = -(-len(ids) // self._size)
        return [
            [*self._before, *ids[len(ids) * index // count : len(ids) * (index + 1) // count], *self._after]
            for index in range(count)
        ]

    def places(self, count: int) -> list[int]:
        """Where each of a text's tokens stands, once its windows are laid end to end."""
        framed = chain.from_iterable(self([-1] * count))
        return [place for place, token in enumerate(framed) if token == -1]


class ConvTanh(nn.Module):
    """The head of BERT alone. A convolution one token wide is a linear layer."""

    width = 128

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.convolution = nn.Linear(channels, self.width)

    def forward(self, states: Tensor, mask: Tensor) -> Tensor:
        return mean_pool(self.convolution(states).tanh(), mask)


class Transformer(TextEncoder):
    def __init__(self, body: Any, vocabulary: Vocabulary, design: Design) -> None:
        super().__init__()
        if hasattr(body, "pooler"):
            body.pooler = None
        self.body = body
        self.vocabulary = vocabulary
        self.channels: int = body.config.hidden_size
        self.pool = Infusion(self.channels) if design.fusion == "attentive" else ConvTanh(self.channels)
        self.width = self.pool.width
        self._windows = Windows(vocabulary, body.config)
        self._bf16 = False
        self._kept = 1 if design.pooling == "cls" else None

    @classmethod
    def load(cls, files: Files, design: Design) -> Self:
        config = transformers.AutoConfig.for_model(**json.loads(files["config.json"]))
        auto: Any = transformers.AutoModel
        with no_init_weights():
            body = auto.from_config(config, trust_remote_code=False)
        return cls(body, Vocabulary(files["tokenizer.json"]), design)

    def files(self) -> Files:
        return {**super().files(), "config.json": self.body.config.to_json_string().encode()}

    def serve(self, precision: Precision) -> str:
        bf16 = precision == "bf16" or (precision == "auto" and bf16_pays(self.device, self.channels))
        self._bf16 = bf16
        for layer in self.body.modules():
            if bf16 and isinstance(layer, nn.Linear):
                layer.bfloat16()
        if self.device.type == "cpu" and (not bf16 or has_bf16(self.device)):
            pack_linear_layers(self.body)
            if bf16:
                # On a CPU two plain products in bf16 beat the fused attention kernel.
                self.body.set_attn_implementation("eager")
        return "bf16" if bf16 else "fp32"

    def forward(self, texts: Sequence[list[int]]) -> Tensor:
        windows = [self._windows(text) for text in texts]
        flat = [window for text in windows for window in text]
        states = iter(self._padded(flat) if self.training or len(texts) > 1 else self._unpadded(flat))
        rows = [torch.cat([state[: self._kept] for state in islice(states, len(text))]) for text in windows]
        padded = nn.utils.rnn.pad_sequence(rows, batch_first=True).float()
        lengths = torch.tensor([len(row) for row in rows], device=self.device)
        mask = torch.arange(padded.shape[1], device=self.device) < lengths[:, None]
        pooled: Tensor = self.pool(padded, mask)
        return pooled

    def parts(self, ids: list[int], kept: NDArray[np.bool_]) -> Tensor:
        """The encoder runs once, and the tokens that go are only left out of the pooling."""
        if self._kept:
            # [CLS] has no part that belongs to one phrase.
            return super().parts(ids, kept)
        states = torch.cat(self._unpadded(self._windows(ids))).float()
        masks = torch.ones(len(kept), len(states), dtype=torch.bool, device=self.device)
        masks[:, self._windows.places(len(ids))] = torch.from_numpy(kept).to(self.device)
        # The pooling layers broadcast one text's states over all the masks.
        pooled: Tensor = self.pool(states[None], masks)
        return pooled

    def _states(self, ids: Tensor, mask: Tensor | None = None) -> Tensor:
        bf16 = bf16_pays(self.device, self.channels) if self.training else self._bf16
        with mixed_precision(self.device, bf16):
            states: Tensor = self.body(ids, attention_mask=mask)[0]
        return states

    def _unpadded(self, windows: Sequence[list[int]]) -> list[Tensor]:
        return [self._states(torch.tensor([window], device=self.device))[0] for window in windows]

    def _padded(self, windows: Sequence[list[int]]) -> list[Tensor]:
        # A long step recomputes its activations, or memory would grow with the length of the notes.
        recompute = self.training and sum(map(len, windows)) > TOKENS_AT_ONCE
        read = partial(checkpoint, self._states, use_reentrant=False) if recompute else self._states
        padded = by_length(windows, self.device, read)
        return [states[: len(window)] for states, window in zip(padded, windows, strict=True)]
