"""Finds the phrases that name a class or give it away. Only what many patients share is ever returned."""

import re
import unicodedata
from collections.abc import Iterator, Sequence

import numpy as np
from msgspec import Struct
from scipy.sparse import csr_array

from inference.inputs import Floats

MIN_PATIENTS = 20
_LONGEST = 4
# Han and kana have no spaces, so each character is a token.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_TOKEN = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+")
_TOKENS_IN_ALL = 2_000_000
# A phrase gives a class away if this share of its cases have it, and this share of its uses are cases.
_COMMON, _CERTAIN = 0.25, 0.95
# How many times commoner it must be in the class: for that, and if it is part of the class's name.
_TELLING, _NAMING = 10, 3


class Phrase(Struct, frozen=True, kw_only=True):
    text: str
    # The column of its class among the targets.
    target: int
    is_name: bool
    # The shares of the patients with the class, and of the others, whose text holds it.
    among_cases: float
    among_others: float


def telling_phrases(texts: Sequence[str], targets: Floats, classes: Sequence[str]) -> list[Phrase]:
    """The strongest for each class. The texts are one for each patient, in a random order."""
    documents, budget = [], _TOKENS_IN_ALL
    for text in texts:
        documents.append(_tokens(text))
        if (budget := budget - len(documents[-1])) < 0:
            break
    targets = targets[: len(documents)]
    cases = targets.sum(axis=0)
    names = [f" {' '.join(_tokens(name))} " for name in classes]
    found = []
    for tokens, holders in _shared_phrases(documents):
        hits = holders @ targets
        uses = holders.sum(axis=1)[:, None]
        inside, outside = hits / np.maximum(cases, 1), (uses - hits) / np.maximum(len(targets) - cases, 1)
        gives_away = (inside >= _COMMON) & (hits >= _CERTAIN * uses) & (inside >= _TELLING * outside)
        candidates = (hits >= MIN_PATIENTS) & (cases < len(targets)) & (inside >= _NAMING * outside)
        for row, target in np.argwhere(candidates).tolist():
            is_name = _is_name(" ".join(tokens[row]), target, names)
            if is_name or gives_away[row, target]:
                found.append(
                    Phrase(
                        text=re.sub(f"(?<=[{_UNSPACED}]) (?=[{_UNSPACED}])", "", " ".join(tokens[row])),
                        target=target,
                        is_name=is_name,
                        among_cases=float(inside[row, target]),
                        among_others=float(outside[row, target]),
                    )
                )
    found.sort(key=lambda one: (round(one.among_cases - one.among_others, 2), one.is_name, len(one.text)))
    return list({one.target: one for one in found}.values())[::-1]


def _tokens(text: str) -> list[str]:
    return _TOKEN.findall(unicodedata.normalize("NFKC", text).casefold())


def _is_name(phrase: str, target: int, names: Sequence[str]) -> bool:
    """A part of this class's name and of no other's. A number, a lone character or "of" names nothing."""
    holders = [at for at, name in enumerate(names) if f" {phrase} " in name]
    is_word = len(phrase) >= 3 and not phrase.isdigit() and phrase not in ("yes", "true")
    return is_word and holders == [target]


def _shared_phrases(documents: Sequence[list[str]]) -> Iterator[tuple[list[list[str]], csr_array]]:
    """For each length, the phrases in enough documents, and a matrix of which documents hold each."""
    flat = [token for tokens in documents for token in (*tokens, "")]
    numbers = {"": 0}
    words = np.array([numbers.setdefault(token, len(numbers)) for token in flat], np.int64)
    owners = np.repeat(np.arange(len(documents)), [len(tokens) + 1 for tokens in documents])
    starts, phrases = np.arange(len(flat)), np.zeros(len(flat), np.int64)
    for length in range(1, _LONGEST + 1):
        last = words[starts + length - 1]
        starts, keys = starts[last > 0], (phrases * len(numbers) + last)[last > 0]
        _, first, phrases = np.unique(keys, return_index=True, return_inverse=True)
        entries = np.ones(len(starts), bool), (phrases, owners[starts])
        holders = csr_array(entries, shape=(len(first), len(documents))).astype(float)
        shared = holders.sum(axis=1) >= MIN_PATIENTS
        yield [flat[start : start + length] for start in starts[first[shared]]], holders[shared]
        # Only a shared phrase can begin a longer one that is shared.
        starts, phrases = starts[shared[phrases]], phrases[shared[phrases]]
