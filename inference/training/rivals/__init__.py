"""Fits a rival on each fold to learn how it validates, and then once more on all rows."""

from functools import cached_property
from typing import Any

import numpy as np

from inference.design import FOLDS, Design
from inference.inputs import Floats, Integers
from inference.models import Files
from inference.models.rivals.terms import Terms
from inference.models.scaling import Scaling
from inference.training.cases import Cases
from inference.training.rivals.heads import Rows, fit_head
from inference.training.run import Run

_TERMS, _TERMS_FOR_TREES = 20_000, 2_000


class Texts:
    """Counts the terms of the training texts once, for every rival and fold."""

    def __init__(self, texts: list[str]) -> None:
        self._texts = texts

    @cached_property
    def counted(self) -> tuple[Terms, Any]:
        return Terms.learn(self._texts)


class Trainer:
    def __init__(self, cases: Cases, texts: Texts, design: Design, encoder: str | None, run: Run) -> None:
        self._cases = cases
        self._design = design
        self._run = run
        self._terms: Terms | None = None
        self._files: Files = {}
        self._text: Any = np.zeros((len(cases.texts), 0), np.float32)
        if design.text == "embedding":
            self._files, self._text = _sentences(cases, design, str(encoder), run.part("reading the text"))
        elif design.text:
            self._terms, self._text = texts.counted

    def validate(self, folds: Integers) -> Floats:
        """Each row's logits, from the fit that did not see its fold."""
        logits = np.zeros(self._cases.targets.shape)
        for fold in range(FOLDS):
            self._run.report(fold, FOLDS)
            held_out = np.flatnonzero(folds == fold)
            logits[held_out] = self._fit(np.flatnonzero(folds != fold), held_out)[1]
        self._run.report(FOLDS, FOLDS)
        return logits

    def members(self) -> list[Files]:
        """One member, fitted to all rows."""
        rows = np.arange(len(self._cases.texts))
        return [{**self._files, **self._fit(rows, rows[:1])[0]}]

    def _fit(self, rows: Integers, held_out: Integers) -> tuple[Files, Floats]:
        cases, text, idf = self._cases, self._text, None
        files: dict[str, bytes] = {}
        labs = cases.labs[:, :0]
        if self._terms:
            most = _TERMS_FOR_TREES if self._design.learner == "random_trees" else _TERMS
            columns, idf = self._terms.commonest(text[rows], most)
            text = text[:, columns]
            files |= self._terms.files(columns)
        if self._design.labs:
            scaling = Scaling.fit(cases.labs[rows])
            labs = scaling.scaled(cases.labs)
            files |= scaling.files()
        seen = Rows(text=text[rows], idf=idf, labs=labs[rows], targets=cases.targets[rows], shape=cases.shape)
        head = fit_head(seen, self._design, self._run.seed)
        return {**files, **head.files()}, head.logits(head.condense(text[held_out]), labs[held_out])


def _sentences(cases: Cases, design: Design, encoder: str, run: Run) -> tuple[Files, Any]:
    import torch
    from transformers import AutoModel

    from inference.models.hub import open_encoder
    from inference.models.rivals.sentences import Sentences

    torch.manual_seed(run.seed)
    return Sentences.learn(*open_encoder(encoder, cases.texts, AutoModel), design, cases.texts, run.report)
