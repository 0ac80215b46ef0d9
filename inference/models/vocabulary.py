"""Turns text into token ids, with an encoder's own tokenizer or one made from the site's text."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Self

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

from inference.phrases import Span
from mappers.errors import ChartriskError

SPECIAL = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")
MAX_WORDS = 30_000
MAX_UNKNOWN_SHARE = 0.15
_SURROGATES = re.compile("[\ud800-\udfff]")


class Tokens(Struct, frozen=True):
    ids: list[int]
    omitted: int = 0
    unknown: int = 0


class Vocabulary:
    def __init__(self, definition: bytes) -> None:
        self.definition = definition
        self.tokenizer = Tokenizer.from_buffer(definition)
        # A published tokenizer may be set to cut or pad, and "[SEP]" in a note is only text.
        self.tokenizer.no_truncation()
        self.tokenizer.no_padding()
        self.tokenizer.encode_special_tokens = True
        self.size: int = self.tokenizer.get_vocab_size()
        self._unknown = self.special("[UNK]", "<unk>")

    @classmethod
    def learn(cls, texts: Iterable[str]) -> Self:
        """WordPiece over the words that recur, and characters for the rest and for Chinese.

        The library's trainer breaks ties at random, so a seed would not repeat a run.
        """
        normalizer = normalizers.BertNormalizer(strip_accents=False)
        splitter = pre_tokenizers.BertPreTokenizer()
        words = Counter(
            word
            for text in texts
            for word in {
                word for word, _ in splitter.pre_tokenize_str(normalizer.normalize_str(_valid(text)))
            }
        )
        recurring = sorted((word for word in words if words[word] > 1), key=lambda word: (-words[word], word))
        first = sorted({word[0] for word in words})
        later = sorted({f"##{character}" for word in words for character in word[1:]})
        pieces = dict.fromkeys([*SPECIAL, *recurring[:MAX_WORDS], *first, *later])
        ids = {piece: index for index, piece in enumerate(pieces)}
        tokenizer = Tokenizer(models.WordPiece(ids, unk_token="[UNK]"))
        tokenizer.normalizer = normalizer
        tokenizer.pre_tokenizer = splitter
        tokenizer.post_processor = processors.BertProcessing(("[SEP]", ids["[SEP]"]), ("[CLS]", ids["[CLS]"]))
        return cls(tokenizer.to_str().encode())

    def read(self, text: str, limit: int | None = None) -> Tokens:
        ids = self.tokenizer.encode(_valid(text), add_special_tokens=False).ids
        kept = ids[:limit]
        return Tokens(kept, len(ids) - len(kept), 0 if self._unknown is None else kept.count(self._unknown))

    def outside(self, text: str, limit: int, spans: Sequence[Span]) -> NDArray[np.bool_]:
        """Which of the tokens that `read` gives remain: all of them, and then those outside each span."""
        offsets = self.tokenizer.encode(_valid(text), add_special_tokens=False).offsets[:limit]
        # A token's last character, since some tokenizers count the space before a word as part of it.
        places = np.array([end - 1 for _, end in offsets])
        bounds = np.array([(0, 0), *spans])
        return (places < bounds[:, :1]) | (places >= bounds[:, 1:])

    def special(self, *spellings: str) -> int | None:
        """The id of a token that tokenizers spell in different ways."""
        return next(
            (found for found in map(self.tokenizer.token_to_id, spellings) if found is not None), None
        )

    def frame(self) -> tuple[list[int], list[int]]:
        """The ids that an encoder expects before and after a text, such as [CLS] and [SEP]."""
        sample = self.tokenizer.encode("a")
        inside = [index for index, added in enumerate(sample.special_tokens_mask) if not added]
        return sample.ids[: inside[0]], sample.ids[inside[-1] + 1 :]


def check_readable(texts: Sequence[Tokens]) -> None:
    share = sum(text.unknown for text in texts) / max(1, sum(len(text.ids) for text in texts))
    if share > MAX_UNKNOWN_SHARE:
        raise ChartriskError(
            f"The encoder cannot read this text: {share:.0%} of its tokens are unknown to the tokenizer. "
            "Set the language, or choose an encoder that was made for it."
        )


def _valid(text: str) -> str:
    return _SURROGATES.sub(" ", text)
