"""A classical model on TF-IDF and lab values. What scikit-learn fitted is kept as plain arrays."""

from collections.abc import Sequence
from typing import Any, Self

import msgspec
import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer

from inference.design import Design
from inference.inputs import Floats
from inference.models import Files, Precision, TextFeatures
from inference.models.forest import Forests
from inference.models.scaling import Scaling
from inference.phrases import Span, with_each_cut
from mappers.errors import ChartriskError

Arrays = dict[str, NDArray[Any]]
# Pieces of words suit any script, and survive inflection and typing errors.
_NGRAMS = {"analyzer": "char_wb", "ngram_range": (1, 5), "sublinear_tf": True}
# A row of TF-IDF has length 1, and one penalty must suit the labs beside it.
_LAB_WEIGHT = 0.15


class Features:
    """A row holds the TF-IDF of the text, then the labs."""

    def __init__(self, terms: dict[str, float], scaling: Scaling | None, design: Design) -> None:
        self._terms = terms
        self._scaling = scaling
        self._design = design
        self._vectorizer = TfidfVectorizer(vocabulary=list(terms), **_NGRAMS)
        if terms:
            self._vectorizer.idf_ = np.array(list(terms.values()))

    @classmethod
    def fit(cls, texts: Sequence[str], labs: Floats, design: Design) -> Self:
        terms = {}
        if design.text:
            most = 50_000 if design.learner in ("logistic", "svm", "naive_bayes") else 3_000
            try:
                fitted = TfidfVectorizer(min_df=2, max_features=most, **_NGRAMS).fit(texts)
            except ValueError:
                raise ChartriskError("Too few examples have text to learn a vocabulary from.") from None
            terms = dict(zip(fitted.get_feature_names_out(), fitted.idf_.tolist(), strict=True))
        return cls(terms, Scaling.fit(labs) if design.labs else None, design)

    @classmethod
    def load(cls, files: Files, design: Design) -> Self:
        return cls(
            msgspec.json.decode(files["terms.json"]), Scaling.load(files) if design.labs else None, design
        )

    def files(self) -> Files:
        return {
            "terms.json": msgspec.json.encode(self._terms),
            **(self._scaling.files() if self._scaling else {}),
        }

    def encode(self, texts: Sequence[str]) -> list[TextFeatures]:
        """A vector holds the columns of a text's terms, and below them their weights."""
        if not self._terms:
            return [TextFeatures(np.zeros((2, 0)))] * len(texts)
        rows = self._vectorizer.transform(texts)
        return [
            TextFeatures(
                np.array([rows.indices[start:end], rows.data[start:end]]), 0, self._unknown_share(text)
            )
            for text, start, end in zip(texts, rows.indptr, rows.indptr[1:], strict=False)
        ]

    def _unknown_share(self, text: str) -> float:
        letters = [letter for letter in text.lower() if letter.isalpha()]
        return sum(letter not in self._terms for letter in letters) / max(1, len(letters))

    def matrix(self, texts: Sequence[TextFeatures], labs: Floats) -> Any:
        """Sparse if there is text."""
        if self._scaling is None:
            values = np.zeros((len(texts), 0))
        elif self._design.learner == "lightgbm":
            values = self._scaling.filled(labs)
        else:
            values = self._scaling.scaled(labs) * _LAB_WEIGHT
        if not self._terms:
            return values
        columns = len(self._terms) + np.arange(values.shape[1])
        rows = [np.hstack([text.vector, [columns, row]]) for text, row in zip(texts, values, strict=True)]
        indices, data = np.hstack(rows)
        starts = np.cumsum([0, *(row.shape[1] for row in rows)])
        shape = (len(rows), len(self._terms) + len(columns))
        return sparse.csr_matrix((data, indices.astype(np.int32), starts), shape=shape)


class Classical:
    def __init__(self, features: Features, fitted: Forests | Arrays) -> None:
        self._features = features
        self._fitted = fitted

    @classmethod
    def load(cls, files: Files, design: Design) -> Self:
        features = Features.load(files, design)
        if design.learner == "lightgbm":
            return cls(features, Forests.load(files))
        return cls(features, safetensors.numpy.load(files["weights.safetensors"]))

    def files(self) -> Files:
        if isinstance(self._fitted, Forests):
            return {**self._features.files(), **self._fitted.files()}
        arrays = {name: np.ascontiguousarray(array) for name, array in self._fitted.items()}
        return {**self._features.files(), "weights.safetensors": safetensors.numpy.save(arrays)}

    def serve(self, precision: Precision) -> str:
        return "fp32"

    def encode(self, texts: Sequence[str]) -> list[TextFeatures]:
        return self._features.encode(texts)

    def encode_parts(self, text: str, spans: Sequence[Span]) -> list[TextFeatures]:
        return self.encode(with_each_cut(text, spans))

    def logits(self, texts: Sequence[TextFeatures], labs: Floats) -> Floats:
        rows = self._features.matrix(texts, labs)
        if isinstance(self._fitted, Forests):
            return self._fitted.logits(self._fitted.leaves(rows))
        return decide(self._fitted, rows)


def decide(arrays: Arrays, rows: Any) -> Floats:
    """The fitted estimators' decision function: at most one step that makes features, then a linear one."""
    if "roots" in arrays:
        rows = _leaf_values(arrays, (rows.toarray() if sparse.issparse(rows) else rows).astype(np.float32))
    elif "hidden" in arrays:
        rows = np.maximum(rows @ arrays["hidden"] + arrays["hidden_bias"], 0)
    elif "binarize" in arrays:
        rows = (rows > arrays["binarize"].item()).astype(float)
    logits: Floats = rows @ arrays["weights"] + arrays["bias"]
    return logits


def _leaf_values(trees: Arrays, rows: NDArray[np.float32]) -> Floats:
    """Walks all trees at once, and sums the leaves' values for each class. A leaf is its own child."""
    nodes = np.broadcast_to(trees["roots"].ravel(), (len(rows), trees["roots"].size))
    while True:
        right = np.take_along_axis(rows, trees["feature"][nodes], axis=1) > trees["threshold"][nodes]
        children = trees["children"][nodes, right.astype(int)]
        if np.array_equal(children, nodes):
            values: Floats = trees["value"][nodes].reshape(len(rows), *trees["roots"].shape).sum(axis=2)
            return values
        nodes = children
