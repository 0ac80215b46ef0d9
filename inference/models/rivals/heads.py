"""What a rival makes of its reading of the text and of the scaled labs.

`condense` does all that depends on the text alone, and its result is what the scorer caches.
"""

from typing import Any, Self

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from inference.inputs import Floats
from inference.models import Files
from inference.models.rivals.terms import tfidf

Arrays = dict[str, NDArray[Any]]
_ARRAYS = "head.safetensors"


class Head:
    def __init__(self, arrays: Arrays) -> None:
        # Saved in 32 bits and used in 64, so that a row's result does not depend on the rows scored with it.
        self.arrays = {name: array.astype(np.float32).astype(float, "C") for name, array in arrays.items()}

    @classmethod
    def load(cls, files: Files) -> Self:
        return cls(safetensors.numpy.load(files[_ARRAYS]))

    def files(self) -> Files:
        narrow = {name: array.astype(np.float32) for name, array in self.arrays.items()}
        return {_ARRAYS: safetensors.numpy.save(narrow)}

    def condense(self, text: Any) -> NDArray[np.float32]:
        raise NotImplementedError

    def logits(self, text: NDArray[np.float32], labs: Floats) -> Floats:
        raise NotImplementedError


class Kernel(Head):
    """Linear in the terms, and in random waves of the labs and the sentence vector.

    The waves stand in for a Gaussian kernel (Rahimi and Recht), whose support vectors would be patients.
    """

    def condense(self, text: Any) -> NDArray[np.float32]:
        """Terms become their share of the logits. A sentence vector stays as it is."""
        if "idf" in self.arrays:
            text = tfidf(text, self.arrays["idf"]) @ self.arrays["term_weights"]
        return np.asarray(text)

    def logits(self, text: NDArray[np.float32], labs: Floats) -> Floats:
        arrays = self.arrays
        logits = np.tile(arrays["bias"], (len(labs), 1))
        if "idf" in arrays:
            logits, text = logits + text, text[:, :0]
        if "frequencies" in arrays:
            logits += (
                waves(np.hstack([text, labs]) - arrays["centre"], arrays["frequencies"]) @ arrays["weights"]
            )
        return logits


def waves(rows: NDArray[Any], frequencies: NDArray[Any]) -> NDArray[Any]:
    angles, count = rows @ frequencies, frequencies.shape[1]
    features = np.empty((len(rows), 2 * count), angles.dtype)
    np.cos(angles, out=features[:, :count])
    np.sin(angles, out=features[:, count:])
    features /= count**0.5
    return features


class Trees(Head):
    """One LightGBM booster, with an output for each class."""

    def __init__(self, arrays: Arrays) -> None:
        import lightgbm

        super().__init__({name: array for name, array in arrays.items() if name != "trees"})
        self._text = arrays["trees"].tobytes()
        self._booster = lightgbm.Booster(model_str=self._text.decode())

    def files(self) -> Files:
        return {**super().files(), "trees.txt": self._text}

    @classmethod
    def load(cls, files: Files) -> Self:
        return cls(
            safetensors.numpy.load(files[_ARRAYS]) | {"trees": np.frombuffer(files["trees.txt"], np.uint8)}
        )

    def condense(self, text: Any) -> NDArray[np.float32]:
        return np.asarray(tfidf(text, self.arrays["idf"]).toarray() if "idf" in self.arrays else text)

    def logits(self, text: NDArray[np.float32], labs: Floats) -> Floats:
        rows = np.hstack([text, labs.astype(np.float32)])
        scores = np.asarray(self._booster.predict(rows, raw_score=True, num_threads=1), float)
        logits: Floats = scores.reshape(len(rows), -1) + self.arrays["bias"]
        return logits


# Naive Bayes is linear in the terms, which is a kernel head with no waves.
HEADS: dict[str, type[Head]] = {
    "kernel": Kernel,
    "sparse_kernel": Kernel,
    "bayes": Kernel,
    "random_trees": Trees,
    "boosting": Trees,
}
