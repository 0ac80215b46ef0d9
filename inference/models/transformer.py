"""The BERT text encoder. A text longer than the encoder's positions is read in windows."""

import json
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from inference.design import Design
from inference.models import Files, Precision
from inference.models.hardware import bf16_pays, fast_training, has_bf16, pack_linear_layers
from inference.models.hub import transformers
from inference.models.parts import Infusion, TextEncoder, mean_pool, pad
from inference.models.vocabulary import Vocabulary

# Past this many tokens a training step recomputes activations. bert-base keeps about 0.6 MB a token.
_TOKENS_AT_ONCE = 4096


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
        self._kept = 1 if design.pooling == "cls" else None

    @classmethod
    def load(cls, files: Files, design: Design) -> Self:
        config = transformers.AutoConfig.for_model(**json.loads(files["config.json"]))
        with transformers.initialization.no_init_weights():
            body = transformers.AutoModel.from_config(config, trust_remote_code=False)
        return cls(body, Vocabulary(files["tokenizer.json"]), design)

    def files(self) -> Files:
        return {**super().files(), "config.json": self.body.config.to_json_string().encode()}

    def serve(self, precision: Precision) -> str:
        bf16 = precision == "bf16" or (precision == "auto" and bf16_pays(self.device, self.channels))
        if bf16:
            self.body.to(torch.bfloat16)
        if self.device.type == "cpu" and (not bf16 or has_bf16(self.device)):
            pack_linear_layers(self.body)
            if bf16:
                # On a CPU two plain products in bf16 beat the fused attention kernel.
                self.body.set_attn_implementation("eager")
        return "bf16" if bf16 else "fp32"

    def forward(self, texts: Sequence[list[int]]) -> Tensor:
        windows = [self._windows(text) for text in texts]
        flat = [window for text in windows for window in text]
        states = iter(self._padded(flat) if len(texts) > 1 else self._unpadded(flat))
        rows = [torch.cat([state[: self._kept] for state in islice(states, len(text))]) for text in windows]
        padded = nn.utils.rnn.pad_sequence(rows, batch_first=True).float()
        lengths = torch.tensor([len(row) for row in rows], device=self.device)
        pooled: Tensor = self.pool(
            padded, torch.arange(padded.shape[1], device=self.device) < lengths[:, None]
        )
        return pooled

    def _unpadded(self, windows: Sequence[list[int]]) -> list[Tensor]:
        return [self.body(torch.tensor([window], device=self.device))[0][0] for window in windows]

    def _padded(self, windows: Sequence[list[int]]) -> list[Tensor]:
        recompute = self.training and sum(map(len, windows)) > _TOKENS_AT_ONCE
        states = {}
        for group in _of_like_length(windows):
            ids, mask = pad([windows[index] for index in group], self.device)
            with fast_training(self.device, self.channels, self.training):
                output = (
                    checkpoint(self.body, ids, attention_mask=mask, use_reentrant=False)
                    if recompute
                    else self.body(ids, attention_mask=mask)
                )
            for index, state in zip(group, output[0], strict=True):
                states[index] = state[: len(windows[index])]
        return [states[index] for index in range(len(windows))]


def _of_like_length(windows: Sequence[list[int]]) -> Iterator[list[int]]:
    """Groups of indices, longest first, that waste little on padding."""
    left = sorted(range(len(windows)), key=lambda index: -len(windows[index]))
    while left:
        longest = len(windows[left[0]])
        fitting = left[: _TOKENS_AT_ONCE // longest]
        group = [index for index in fitting if len(windows[index]) >= longest * 0.75 - 16]
        yield group
        left = left[len(group) :]
