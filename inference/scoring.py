"""Scores streams with a bundle. Text is encoded once, so a new lab costs only the small lab side."""

import hashlib
import threading
from collections.abc import Sequence

import numpy as np
from cachetools import LRUCache
from msgspec import Struct

from inference.bundle import Bundle
from inference.inputs import lab_matrix, text_of
from inference.models import Precision, TextFeatures, load_members
from inference.probability import calibrated
from mappers.errors import ChartriskError
from mappers.streams import Streams

CACHE_BYTES = 64 * 2**20
# Half of the 0.01 that we promise, because the drift was measured on a sample.
MAX_BF16_DRIFT = 0.005
_ROWS_AT_ONCE = 256
# What Python spends on a member's entry in the cache, beside the numbers.
_ENTRY_BYTES = 512


class Score(Struct, frozen=True, kw_only=True):
    probabilities: dict[str, float]
    # The tokens past the model's `max_tokens`.
    omitted_tokens: int = 0
    # The share of the text's tokens that the vocabulary lacks. It is high for another script.
    unknown_share: float = 0.0


class Scorer:
    """Several threads may call it at once, and one with cached text never waits for the encoder."""

    def __init__(self, bundle: Bundle, precision: Precision = "auto") -> None:
        self.manifest = bundle.manifest
        self._members = load_members(bundle)
        drift = self.manifest.bf16_drift
        if precision == "auto" and (drift is None or drift > MAX_BF16_DRIFT):
            precision = "fp32"
        taken = [member.serve(precision) for member in self._members]
        self.precision = "bf16" if "bf16" in taken else "fp32"
        self._weights = np.array(self.manifest.member_weights)
        self._reads_text = bool(self.manifest.options.text)
        self._cache: LRUCache[bytes, Sequence[TextFeatures]] = LRUCache(CACHE_BYTES, _size)
        self._lock = threading.Lock()

    def is_cached(self, streams: Streams) -> bool:
        """Whether scoring it needs no run of the text encoder."""
        text = self._text(streams)
        key = _key(text)
        with self._lock:
            return not text or self._cache.get(key) is not None

    def score(self, streams: Sequence[Streams]) -> list[Score]:
        return [
            score
            for start in range(0, len(streams), _ROWS_AT_ONCE)
            for score in self._score(streams[start : start + _ROWS_AT_ONCE])
        ]

    def _score(self, rows: Sequence[Streams]) -> list[Score]:
        manifest = self.manifest
        labs = lab_matrix(rows, manifest.inputs)
        features = self._features([self._text(streams) for streams in rows])
        logits = [
            member.logits([row[index] for row in features], labs)
            for index, member in enumerate(self._members)
        ]
        risks = calibrated(np.tensordot(self._weights, logits, 1), manifest.shape, manifest.calibration)
        if not np.isfinite(risks).all():
            raise ChartriskError("The model gave a probability that is not a number. Train it again.")
        return [
            Score(
                probabilities=dict(zip(manifest.classes, risk, strict=True)),
                omitted_tokens=max(text.omitted_tokens for text in row),
                unknown_share=max(text.unknown_share for text in row),
            )
            for risk, row in zip(risks.tolist(), features, strict=True)
        ]

    def _text(self, streams: Streams) -> str:
        return text_of(streams) if self._reads_text else ""

    def _features(self, texts: Sequence[str]) -> list[Sequence[TextFeatures]]:
        """For each text, what each member makes of it."""
        keys = {text: _key(text) for text in texts}
        with self._lock:
            known = {text: found for text, key in keys.items() if (found := self._cache.get(key))}
        if new := [text for text in keys if text not in known]:
            known.update(
                zip(new, zip(*(member.encode(new) for member in self._members), strict=True), strict=True)
            )
            with self._lock:
                self._cache.update({keys[text]: known[text] for text in new})
        return [known[text] for text in texts]


def _key(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="surrogatepass")).digest()


def _size(features: Sequence[TextFeatures]) -> int:
    return sum(text.vector.nbytes + _ENTRY_BYTES for text in features)
