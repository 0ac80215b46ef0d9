"""Scores streams with a bundle. Text is encoded once, so a new lab costs only the small lab side."""

import hashlib
import threading
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache
from msgspec import Struct
from msgspec.structs import replace

from inference.bundle import Bundle
from inference.inputs import Floats, lab_matrix, text_of
from inference.models import Precision, TextFeatures, load_members
from inference.phrases import Span, phrases
from inference.probability import calibrated
from mappers.errors import ChartriskError
from mappers.prediction import Factor
from mappers.streams import Streams

CACHE_BYTES = 256 * 2**20
MOST_FACTORS = 10
# Less than a result's last printed digit.
_LEAST_CHANGE = 0.0005
# Half of the 0.01 that we promise, because the drift was measured on a sample.
MAX_BF16_DRIFT = 0.005
_ROWS_AT_ONCE = 256
# What Python spends on a member's entry in the cache, beside the numbers.
_ENTRY_BYTES = 512

# What each member makes of one text.
Reading = Sequence[TextFeatures]


class _Encoded(NamedTuple):
    spans: list[Span]
    # Of the whole text, and then of the text without each span.
    readings: list[Reading]


class Score(Struct, frozen=True, kw_only=True):
    probabilities: dict[str, float]
    # The tokens past the model's `max_tokens`.
    omitted_tokens: int = 0
    # The share of the text's tokens that the vocabulary lacks. It is high for another script.
    unknown_share: float = 0.0
    # From `explain`, the largest change first.
    factors: tuple[Factor, ...] = ()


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
        self._cache: LRUCache[tuple[bytes, int | None], _Encoded] = LRUCache(CACHE_BYTES, _size)
        self._lock = threading.Lock()

    def is_cached(self, streams: Streams) -> bool:
        """Whether scoring it needs no run of the text encoder."""
        text = self._text(streams)
        with self._lock:
            return not text or _key(text, None) in self._cache

    def score(self, streams: Sequence[Streams]) -> list[Score]:
        scores: list[Score] = []
        for start in range(0, len(streams), _ROWS_AT_ONCE):
            rows = streams[start : start + _ROWS_AT_ONCE]
            readings = self._readings([self._text(one) for one in rows])
            risks = self._risks(readings, lab_matrix(rows, self.manifest.inputs))
            scores += map(self._score, risks, readings)
        return scores

    def explain(self, streams: Streams) -> Score:
        """The score, with how the leading class's probability changes without each lab and each phrase."""
        text, labs = self._text(streams), lab_matrix([streams], self.manifest.inputs)
        spans, (whole, *cut) = self._parts(text, max(len(text) - len(streams.text.strip()), 0))
        measured = np.flatnonzero(~np.isnan(labs[0]))
        rows = np.repeat(labs, 1 + len(measured) + len(cut), axis=0)
        rows[1 + np.arange(len(measured)), measured] = np.nan
        risks = self._risks([*[whole] * (1 + len(measured)), *cut], rows)
        leading = risks[:, risks[0].argmax()]
        changes, items = leading[0] - leading[1:], list(self.manifest.inputs)
        factors = []
        for index in np.argsort(-np.abs(changes), kind="stable")[:MOST_FACTORS]:
            if abs(change := float(changes[index])) < _LEAST_CHANGE:
                break
            if index < len(measured):
                factors.append(Factor(item=items[measured[index]], change=change))
            else:
                factors.append(Factor(text=text[slice(*spans[index - len(measured)])], change=change))
        return replace(self._score(risks[0], whole), factors=tuple(factors))

    def _risks(self, readings: Sequence[Reading], labs: Floats) -> Floats:
        manifest = self.manifest
        logits = [
            member.logits([reading[index] for reading in readings], labs)
            for index, member in enumerate(self._members)
        ]
        risks = calibrated(np.tensordot(self._weights, logits, 1), manifest.shape, manifest.calibration)
        if not np.isfinite(risks).all():
            raise ChartriskError("The model gave a probability that is not a number. Train it again.")
        return risks

    def _score(self, risks: Floats, reading: Reading) -> Score:
        return Score(
            probabilities=dict(zip(self.manifest.classes, risks.tolist(), strict=True)),
            omitted_tokens=max(text.omitted_tokens for text in reading),
            unknown_share=max(text.unknown_share for text in reading),
        )

    def _text(self, streams: Streams) -> str:
        return text_of(streams) if self._reads_text else ""

    def _readings(self, texts: Sequence[str]) -> list[Reading]:
        keys = {text: _key(text, None) for text in texts}
        with self._lock:
            known = {text: found.readings[0] for text, key in keys.items() if (found := self._cache.get(key))}
        if new := [text for text in keys if text not in known]:
            known.update(
                zip(new, zip(*(member.encode(new) for member in self._members), strict=True), strict=True)
            )
            with self._lock:
                self._cache.update({keys[text]: _Encoded([], [known[text]]) for text in new})
        return [known[text] for text in texts]

    def _parts(self, text: str, start: int) -> _Encoded:
        """`start` is where the notes begin, after what another task gave."""
        key = _key(text, start)
        with self._lock:
            encoded = self._cache.get(key)
        if encoded is None:
            spans = phrases(text, start)
            each = (member.encode_parts(text, spans) for member in self._members)
            encoded = _Encoded(spans, list(zip(*each, strict=True)))
            with self._lock:
                self._cache[key] = encoded
        return encoded


def _key(text: str, start: int | None) -> tuple[bytes, int | None]:
    return hashlib.sha256(text.encode(errors="surrogatepass")).digest(), start


def _size(encoded: _Encoded) -> int:
    return sum(text.vector.nbytes + _ENTRY_BYTES for reading in encoded.readings for text in reading)
