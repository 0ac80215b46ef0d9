"""Counts pieces of words, words and pairs of words, and weighs them by TF-IDF."""

import re
from collections.abc import Sequence
from typing import Any, Self

import msgspec
import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer

from inference.inputs import Floats, Integers
from inference.models import Files
from inference.phrases import Span

# Han and kana have no spaces, so each character counts as a word.
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W\u3040-\u30ff\u3400-\u9fff]+")
_SURROGATES = re.compile("[\ud800-\udfff]")
# No piece holds a tab, so it sets words apart from pieces with the same letters.
_WORD_MARK = "\t"
_pieces = CountVectorizer(analyzer="char_wb", ngram_range=(1, 5)).build_analyzer()


def _terms(text: str) -> list[str]:
    words = [_WORD_MARK + word for word in _WORD.findall(text.lower())]
    return [*_pieces(_SURROGATES.sub(" ", text)), *words, *map(str.__add__, words, words[1:])]


class Terms:
    def __init__(self, terms: Sequence[str]) -> None:
        self._terms = list(terms)
        self._letters = {term for term in terms if len(term) == 1}
        self._counter = CountVectorizer(analyzer=_terms, vocabulary=self._terms, dtype=np.float32)

    @classmethod
    def learn(cls, texts: Sequence[str]) -> tuple[Self, Any]:
        """The terms that two texts share, and their counts in each text."""
        counter = CountVectorizer(analyzer=_terms, min_df=2, dtype=np.float32)
        counts = counter.fit_transform(texts)
        counts.sort_indices()
        return cls(counter.get_feature_names_out()), counts

    @classmethod
    def load(cls, files: Files) -> Self:
        return cls(msgspec.json.decode(files["terms.json"]))

    def files(self, columns: Integers) -> Files:
        return {"terms.json": msgspec.json.encode([self._terms[column] for column in columns])}

    def read(self, texts: Sequence[str]) -> tuple[Any, list[tuple[int, float]]]:
        return self._counter.transform(texts), [(0, self._unknown_share(text)) for text in texts]

    def read_parts(self, text: str, spans: Sequence[Span]) -> tuple[Any, list[tuple[int, float]]]:
        """A phrase's counts are taken off the whole's, so the text is read twice and not once a phrase."""
        counts = self._counter.transform([text, *(text[start:end] for start, end in spans)])
        rests = (counts[[0] * len(spans)] - counts[1:]).maximum(0)
        rows = sparse.vstack([counts[:1], rests], format="csr")
        rows.eliminate_zeros()
        return rows, [(0, self._unknown_share(text))] * (1 + len(spans))

    def _unknown_share(self, text: str) -> float:
        letters = [letter for letter in text.lower() if letter.isalpha()]
        return sum(letter not in self._letters for letter in letters) / max(1, len(letters))

    def commonest(self, counts: Any, most: int) -> tuple[Integers, Floats]:
        """The columns that these rows would have learned alone, and a weight for each.

        A weight is the term's IDF. Words are far fewer than pieces, so theirs are raised to an equal say.
        """
        spread = counts.getnnz(axis=0)
        columns = np.sort(np.argsort(-spread, kind="stable")[: max(1, min(most, (spread > 1).sum()))])
        weights = np.log((1 + counts.shape[0]) / (1 + spread[columns])) + 1
        is_word = np.array([self._terms[column].startswith(_WORD_MARK) for column in columns])
        energy = spread[columns] * weights**2
        if energy[is_word].any():
            weights[is_word] *= np.sqrt(energy[~is_word].sum() / energy[is_word].sum())
        return columns, weights


def tfidf(counts: Any, weights: NDArray[Any]) -> Any:
    """Rows of length 1, or of 0 for a text with no known term."""
    values = (1 + np.log(counts.data)) * weights[counts.indices]
    rows = np.repeat(np.arange(counts.shape[0]), np.diff(counts.indptr))
    values /= np.maximum(np.sqrt(np.bincount(rows, values**2)), 1e-12)[rows]
    return sparse.csr_matrix((values.astype(np.float32), counts.indices, counts.indptr), counts.shape)
