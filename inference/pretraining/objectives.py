"""The three language models. Each cuts a text into pieces and gives the mean loss on a batch of them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from inference.models.hardware import bf16_pays, mixed_precision
from inference.models.parts import pad
from inference.models.vocabulary import Vocabulary
from inference.models.words import DIMENSIONS, AwdLstm, word_table
from mappers.errors import SettingsError


class LanguageModel(nn.Module):
    vocabulary: Vocabulary
    rate: float
    batch_size = 16
    piece_tokens = 128
    # What a later model starts from.
    kept: Any

    def pieces(self, ids: list[int]) -> list[list[int]]:
        """A lone token has no context to learn from."""
        cut = [ids[start : start + self.piece_tokens] for start in range(0, len(ids), self.piece_tokens)]
        return [piece for piece in cut if len(piece) > 1]

    def forward(self, pieces: Sequence[list[int]], random: np.random.Generator) -> Tensor:
        raise NotImplementedError

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device


class SkipGram(LanguageModel):
    """word2vec with negative sampling. A batch shares its negatives, which makes them one product."""

    _WINDOW = 5
    _NEGATIVES = 5
    _SHARED = 64
    rate = 1e-2

    def __init__(self, vocabulary: Vocabulary, texts: Sequence[list[int]]) -> None:
        super().__init__()
        self.vocabulary = vocabulary
        self.kept = word_table(vocabulary.size)
        self.contexts = nn.Embedding(vocabulary.size, DIMENSIONS)
        nn.init.zeros_(self.contexts.weight)
        counts = np.bincount([token for text in texts for token in text], minlength=vocabulary.size)
        self._noise = counts**0.75 / (counts**0.75).sum()

    def forward(self, pieces: Sequence[list[int]], random: np.random.Generator) -> Tensor:
        ids, mask = pad(pieces, self.device)
        centres, contexts = self.kept(ids), self.contexts(ids)
        places = torch.arange(ids.shape[1], device=self.device)
        distance = (places[:, None] - places).abs()
        # word2vec draws a window's width at random, which comes to these weights.
        near = (self._WINDOW + 1 - distance).clamp(min=0) * (distance > 0) * mask[:, None] * mask[..., None]
        negatives = torch.from_numpy(random.choice(len(self._noise), self._SHARED, p=self._noise))
        true = nn.functional.softplus(-centres @ contexts.transpose(1, 2))
        false = nn.functional.softplus(centres @ self.contexts(negatives.to(self.device)).T).mean(
            2, keepdim=True
        )
        loss: Tensor = ((true + self._NEGATIVES * false) * near).sum() / near.sum()
        return loss


class NextWord(LanguageModel):
    """The AWD-LSTM, with its output tied to its word vectors."""

    rate = 4e-3

    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.vocabulary = vocabulary
        self.kept = AwdLstm(vocabulary)
        self.bias = nn.Parameter(torch.zeros(vocabulary.size))

    def forward(self, pieces: Sequence[list[int]], random: np.random.Generator) -> Tensor:
        ids, mask = pad(pieces, self.device)
        states = self.kept.states(ids[:, :-1])[mask[:, 1:]]
        logits = nn.functional.linear(states, self.kept.embedding.weight, self.bias)
        return nn.functional.cross_entropy(logits, ids[:, 1:][mask[:, 1:]])


class MaskedWords(LanguageModel):
    """BERT's own task: 15% of tokens are predicted, of which 80% are masked and 10% swapped."""

    def __init__(self, model: Any, vocabulary: Vocabulary, rate: float) -> None:
        super().__init__()
        self.vocabulary = vocabulary
        self.kept = model
        self.rate = rate
        self._before, self._after = vocabulary.frame()
        positions = min(self.piece_tokens, model.config.max_position_embeddings)
        self.piece_tokens = positions - len(self._before) - len(self._after)
        self._mask = vocabulary.special("[MASK]", "<mask>")
        if self._mask is None:
            raise SettingsError("The encoder's tokenizer has no mask token, so it cannot be pre-trained.")

    def forward(self, pieces: Sequence[list[int]], random: np.random.Generator) -> Tensor:
        ids, mask = pad([[*self._before, *piece, *self._after] for piece in pieces], self.device)
        chosen = torch.zeros_like(mask)
        for row, piece in enumerate(pieces):
            places = random.choice(len(piece), max(1, round(0.15 * len(piece))), replace=False)
            chosen[row, torch.from_numpy(places) + len(self._before)] = True
        answers = ids[chosen]
        fate = random.random(len(answers))
        others = random.integers(self.vocabulary.size, size=len(answers))
        shown = np.select(
            [fate < 0.8, fate < 0.9], [np.full(len(fate), self._mask), others], answers.cpu().numpy()
        )
        ids = ids.masked_scatter(chosen, torch.from_numpy(shown).to(ids))
        # Only the chosen positions go through the output layer, which is most of a small model's work.
        narrow = self.kept.get_output_embeddings().register_forward_pre_hook(
            lambda _, given: given[0][chosen]
        )
        bf16 = self.training and bf16_pays(self.device, self.kept.config.hidden_size)
        with narrow, mixed_precision(self.device, bf16):
            logits = self.kept(ids, attention_mask=mask).logits
        return nn.functional.cross_entropy(logits.float(), answers)
