"""Text encoders over a table of word vectors: TextCNN, fastText, the BiLSTMs and the AWD-LSTM."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from inference.design import Design
from inference.models.parts import TextEncoder, attend, by_length, max_pool, mean_pool, pad
from inference.models.vocabulary import Vocabulary

DIMENSIONS = 100


class WordEncoder(TextEncoder):
    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.vocabulary = vocabulary
        self.embedding = word_table(vocabulary.size)

    def forward(self, texts: Sequence[list[int]]) -> Tensor:
        return torch.stack(by_length(texts, self.device, self.read))

    def read(self, ids: Tensor, mask: Tensor) -> Tensor:
        """A vector for each row of a padded batch."""
        raise NotImplementedError

    def stages(self) -> list[nn.Module]:
        """What gradual unfreezing thaws, from the first to the last."""
        return []


def word_table(size: int) -> nn.Embedding:
    table = nn.Embedding(size, DIMENSIONS, padding_idx=0)
    nn.init.normal_(table.weight[1:], std=0.1)
    return table


class TextCNN(WordEncoder):
    _SPANS = (3, 4, 5)
    _FILTERS = 128
    width = len(_SPANS) * _FILTERS

    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__(vocabulary)
        self.filters = nn.ModuleList(nn.Conv1d(DIMENSIONS, self._FILTERS, span) for span in self._SPANS)
        for weight in self.filters.parameters():
            if weight.dim() > 1:
                nn.init.xavier_normal_(weight)
        self.norm = nn.BatchNorm1d(self.width)

    def forward(self, texts: Sequence[list[int]]) -> Tensor:
        """The texts are laid end to end, and spans that reach from one into the next are left out."""
        # An end mark, so that batch norm has two positions even when a batch holds one word.
        texts = [[*text, 0] for text in texts]
        margin = [0] * (max(self._SPANS) // 2)
        ids = torch.tensor(
            [token for text in texts for token in (*margin, *text)] + margin, device=self.device
        )
        owners = torch.repeat_interleave(torch.tensor([len(text) for text in texts])).to(self.device)
        centres = torch.arange(len(owners), device=self.device) + len(margin) * (owners + 1)
        vectors = self.embedding(ids).T[None]
        found = [
            layer(vectors)[0].T.index_select(0, centres - span // 2)
            for span, layer in zip(self._SPANS, self.filters, strict=True)
        ]
        states = self.norm(torch.cat(found, 1))
        # Starting the maximum from zero is the ReLU.
        pooled: Tensor = states.new_zeros(len(texts), self.width)
        return pooled.scatter_reduce(0, owners[:, None].expand_as(states), states, "amax")


class Bag(WordEncoder):
    """fastText: the mean of the vectors of words and of hashed pairs of words."""

    _BUCKETS = 2**14
    width = DIMENSIONS

    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__(vocabulary)
        self.pairs = nn.Parameter(torch.zeros(self._BUCKETS, DIMENSIONS))
        self.norm = nn.LayerNorm(DIMENSIONS)

    def read(self, ids: Tensor, mask: Tensor) -> Tensor:
        pairs = (nn.functional.pad(ids, (1, -1)) * 1_000_003 + ids) % self._BUCKETS
        pooled: Tensor = self.norm(
            mean_pool(self.embedding(ids) + nn.functional.embedding(pairs, self.pairs), mask)
        )
        return pooled


class BothWays(nn.Module):
    """A BiLSTM, pooled by attention or by the maximum. Two LSTMs are much faster than a packed sequence."""

    width = 128

    def __init__(self, channels: int, attention: bool) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(channels)
        self.forwards = nn.LSTM(channels, self.width // 2, batch_first=True)
        self.backwards = nn.LSTM(channels, self.width // 2, batch_first=True)
        self.attention = nn.Linear(self.width, 1) if attention else None

    def forward(self, vectors: Tensor, mask: Tensor) -> Tensor:
        vectors = self.norm(vectors)
        places = torch.arange(mask.shape[1], device=mask.device)
        mirror = torch.where(mask, mask.sum(1, keepdim=True) - 1 - places, places)[..., None]
        backwards = self.backwards(vectors.take_along_dim(mirror, 1))[0].take_along_dim(mirror, 1)
        states = torch.cat([self.forwards(vectors)[0], backwards], 2)
        return (
            attend(states, self.attention(states.tanh()), mask) if self.attention else max_pool(states, mask)
        )


class BiLSTM(WordEncoder):
    width = BothWays.width

    def __init__(self, vocabulary: Vocabulary, attention: bool) -> None:
        super().__init__(vocabulary)
        self.words = BothWays(DIMENSIONS, attention)

    def read(self, ids: Tensor, mask: Tensor) -> Tensor:
        pooled: Tensor = self.words(self.embedding(ids), mask)
        return pooled


class Hierarchy(BiLSTM):
    """The hierarchical attention network: words into sentences, then sentences into the text."""

    _MAX_SENTENCE = 48

    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__(vocabulary, attention=True)
        self.sentences = BothWays(self.width, attention=True)
        self._stops = {vocabulary.tokenizer.token_to_id(mark) for mark in ".!?;。！？；"}

    def forward(self, texts: Sequence[list[int]]) -> Tensor:
        split = [self._split(text) for text in texts]
        vectors = super().forward([sentence for text in split for sentence in text])
        places, mask = pad([[0] * len(text) for text in split], self.device)
        padded = vectors.new_zeros(*places.shape, self.width).masked_scatter(mask[..., None], vectors)
        pooled: Tensor = self.sentences(padded, mask)
        return pooled

    def _split(self, text: list[int]) -> list[list[int]]:
        sentences = [text[:1]]
        for token in text[1:]:
            if sentences[-1][-1] in self._stops or len(sentences[-1]) == self._MAX_SENTENCE:
                sentences.append([])
            sentences[-1].append(token)
        return sentences


class WeightDropped(nn.Module):
    """An LSTM with dropout on its recurrent weights, and one dropout mask for all of its input's steps."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(inputs)
        self.lstm = nn.LSTM(inputs, outputs, batch_first=True)

    def forward(self, vectors: Tensor) -> Tensor:
        vectors = self.norm(vectors)
        if self.training:
            vectors = vectors * nn.functional.dropout(torch.ones_like(vectors[:, :1]), 0.2)
            weights = {"weight_hh_l0": nn.functional.dropout(self.lstm.get_parameter("weight_hh_l0"), 0.3)}
            output = torch.func.functional_call(self.lstm, weights, (vectors,))
        else:
            output = self.lstm(vectors)
        states: Tensor = output[0]
        return states


class AwdLstm(WordEncoder):
    """The recurrent language model, read by its last state with the mean and the maximum of all."""

    width = 3 * DIMENSIONS

    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__(vocabulary)
        self.layers = nn.Sequential(WeightDropped(DIMENSIONS, 256), WeightDropped(256, DIMENSIONS))
        self.norm = nn.LayerNorm(self.width)

    def states(self, ids: Tensor) -> Tensor:
        # Embedding dropout hides a word everywhere in the batch.
        kept = nn.functional.dropout(
            torch.ones(self.vocabulary.size, 1, device=ids.device), 0.05, self.training
        )
        states: Tensor = self.layers(self.embedding(ids) * kept[ids])
        return states

    def read(self, ids: Tensor, mask: Tensor) -> Tensor:
        states = self.states(ids)
        last = states[torch.arange(len(ids)), mask.sum(1) - 1]
        pooled: Tensor = self.norm(torch.cat([last, mean_pool(states, mask), max_pool(states, mask)], 1))
        return pooled

    def stages(self) -> list[nn.Module]:
        return [*reversed(self.layers), self.embedding]


def word_encoder(vocabulary: Vocabulary, design: Design) -> WordEncoder:
    if design.text in ("bilstm", "abilstm"):
        return BiLSTM(vocabulary, attention=design.text == "abilstm")
    return {"cnn": TextCNN, "bag": Bag, "han": Hierarchy, "awd_lstm": AwdLstm}[str(design.text)](vocabulary)
