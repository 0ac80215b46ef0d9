"""Tests the default and the papers' families beside plain baselines, on the same folds of public data.

python -m benchmarks.families FOLDER                            every set, as in docs/models.md
python -m benchmarks.families FOLDER --pretraining              the three language models and their effect
python -m benchmarks.families FOLDER --set dxy --family han     any family on any set
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from lightgbm import LGBMClassifier
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedGroupKFold, cross_val_predict
from sklearn.svm import LinearSVC

from benchmarks.datasets import DATA_SETS, DataSet, chinese_medical_text
from inference.design import SCRATCH
from inference.families import FAMILIES
from inference.inputs import Floats, Integers, lab_matrix
from inference.pretraining import pretrain
from inference.scoring import Scorer
from inference.training import train
from mappers.task import AUTO, ModelChoice

SMALL_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
ANY_LANGUAGE = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
PAPERS = ["attentive_fusion", "textcnn", "abilstm_dae", "tabular_text"]
# Takes the rows to fit and the rows to predict. Gives a column for each class, or one for a binary event.
Predictor = Callable[[Integers, Integers], Floats]


class Trial:
    """Five folds of one set, or its own split, with each model's predictions pooled."""

    def __init__(self, name: str, folder: Path) -> None:
        self.data = data = DATA_SETS[name](folder)
        rows = data.examples
        binary = data.shape == "binary"
        self.labels = np.array(
            [len(row.labels) if binary else data.classes.index(row.labels[0]) for row in rows]
        )
        if data.test_rows:
            self._folds = [tuple(np.split(np.arange(len(rows)), [-data.test_rows]))]
        else:
            splitter = StratifiedGroupKFold(5, shuffle=True, random_state=0)
            self._folds = list(splitter.split(rows, self.labels, [row.group for row in rows]))
        self._truth = self.labels[-data.test_rows :]
        # For AUROC, or for the share of rows whose class is among so many of the most probable.
        self._tops = [0] if binary else [1, 3]
        print(
            f"\n{name}: {len(self._truth)} rows tested, {'AUROC' if binary else 'top-1 and top-3'}",
            flush=True,
        )

    def metric(self, risks: Floats, top: int, rows: Integers | slice = slice(None)) -> float:
        if not top:
            return float(roc_auc_score(self._truth[rows], risks[rows, -1]))
        leading = np.argsort(-risks[rows], axis=1, kind="stable")[:, :top]
        return float((leading == self._truth[rows, None]).any(axis=1).mean())

    def run(self, label: str, predict: Predictor, references: Sequence[Floats] = ()) -> Floats:
        """Each metric is set against the reference that is best by it."""
        start = time.process_time()
        pooled = np.concatenate([predict(fitted, tested) for fitted, tested in self._folds])
        risks: Floats = pooled[np.argsort(np.concatenate([tested for _, tested in self._folds]))]
        seconds = time.process_time() - start
        cells = [
            f"{self.metric(risks, top):.3f}  {self._gap(risks, references, top):<28}" for top in self._tops
        ]
        print(f"  {label:<48}{''.join(cells)}{seconds:>5.0f} CPU s", flush=True)
        return risks

    def _gap(self, risks: Floats, references: Sequence[Floats], top: int) -> str:
        """With a paired 95% bootstrap interval over rows."""
        if not references:
            return ""
        best = max(references, key=lambda one: self.metric(one, top))
        samples = np.random.default_rng(0).integers(len(risks), size=(500, len(risks)))
        gaps = [self.metric(risks, top, rows) - self.metric(best, top, rows) for rows in samples]
        low, high = np.percentile(gaps, [2.5, 97.5])
        return f"{self.metric(risks, top) - self.metric(best, top):+.3f} ({low:+.3f} to {high:+.3f})"

    def family(self, model: ModelChoice, references: Sequence[Floats], note: str = "") -> Floats:
        label = " ".join([model.family, *(f"{name}={value}" for name, value in model.options.items()), note])
        return self.run(label, partial(_family, self.data, model), references)

    def baselines(self) -> list[Floats]:
        return [self.run(label, predict) for label, predict in _baselines(self.data, self.labels).items()]


def _family(data: DataSet, model: ModelChoice, fitted: Integers, tested: Integers) -> Floats:
    examples = [data.examples[row] for row in fitted]
    bundle = train(
        examples,
        shape=data.shape,
        classes=data.classes,
        inputs=data.inputs,
        model=model,
        language=data.language,
        check_leaks=False,
    )
    scores = Scorer(bundle).score([data.examples[row].streams for row in tested])
    return np.array([list(score.probabilities.values()) for score in scores])


def _baselines(data: DataSet, truth: Integers) -> dict[str, Predictor]:
    """Plain library calls, which share no model code with chartrisk."""
    streams = [example.streams for example in data.examples]
    texts, numbers = np.array([row.text for row in streams]), lab_matrix(streams, data.inputs)
    linear = LogisticRegression(C=10, max_iter=1000)
    trees = LGBMClassifier(
        n_estimators=300, learning_rate=0.02, num_leaves=15, colsample_bytree=0.5, n_jobs=1, verbosity=-1
    )

    def tfidf(fitted: Integers) -> Any:
        longest = 2 if data.language == "zh" else 5
        terms = TfidfVectorizer(analyzer="char_wb", ngram_range=(1, longest), min_df=2, sublinear_tf=True)
        return terms.fit(texts[fitted]).transform(texts)

    def stacked(fitted: Integers) -> Floats:
        terms = tfidf(fitted)
        risks = linear.fit(terms[fitted], truth[fitted]).predict_proba(terms)
        risks[fitted] = cross_val_predict(linear, terms[fitted], truth[fitted], method="predict_proba")
        return np.hstack([numbers, risks[:, 1:]])

    def joined(fitted: Integers) -> Any:
        return sparse.hstack([numbers, tfidf(fitted)], format="csr")

    def predict(
        model: Any, features: Callable[[Integers], Any], fitted: Integers, tested: Integers
    ) -> Floats:
        rows = features(fitted)
        return np.asarray(model.fit(rows[fitted], truth[fitted]).predict_proba(rows[tested]))

    def margins(fitted: Integers, tested: Integers) -> Floats:
        terms = tfidf(fitted)
        machine = LinearSVC(random_state=0).fit(terms[fitted], truth[fitted])
        return np.asarray(machine.decision_function(terms[tested]))

    found: dict[str, Predictor] = {}
    if data.inputs:
        found["baseline: LightGBM on numbers"] = partial(predict, trees, lambda _: numbers)
    if any(texts):
        found["baseline: TF-IDF and logistic regression"] = partial(predict, linear, tfidf)
    if len(found) == 2:
        found["baseline: LightGBM on numbers and TF-IDF"] = partial(predict, trees, joined)
        found["baseline: LightGBM on numbers and text's risk"] = partial(predict, trees, stacked)
    if data.shape == "multiclass":
        found["baseline: TF-IDF and a linear SVM"] = margins
    return found


def compare(folder: Path, name: str, families: Sequence[str], encoder: str | None, ablate: bool) -> None:
    """A family is set against the best baseline, and each of its streams alone against the family."""
    trial = Trial(name, folder)
    baselines = trial.baselines()
    small = SMALL_ENCODER if trial.data.language == "en" else ANY_LANGUAGE
    for family in families:
        is_bert = family != AUTO and FAMILIES[family].design.text == "transformer"
        model = partial(ModelChoice, family=family, encoder=encoder or (small if is_bert else None))
        fused = trial.family(model(), baselines)
        for stream in ("text", "labs") if ablate and family in ("attentive_fusion", "tabular_text") else ():
            trial.family(model(options={"streams": stream}), [fused])


def pretraining(folder: Path) -> None:
    """Each family from nothing, then from its language model trained on unrelated medical text."""
    texts = chinese_medical_text(folder)
    trial = Trial("dxy", folder)
    for kind, family in (("word2vec", "cnn"), ("recurrent", "awd_lstm"), ("masked", "bert")):
        with tempfile.TemporaryDirectory() as out:
            result = pretrain(kind, texts, Path(out), encoder=SCRATCH, epochs=2)
            print(f"  {kind}: held-out loss {result.loss_before:.2f} to {result.loss_after:.2f}", flush=True)
            model = partial(ModelChoice, family=family, options={"members": 1})
            plain = trial.family(model(encoder=SCRATCH), [], "from nothing")
            trial.family(model(encoder=out), [plain], "pre-trained")


def main() -> None:
    parser = argparse.ArgumentParser(description="Cross-validate model families beside plain baselines.")
    parser.add_argument("folder", type=Path, help="holds ktas/, vienna/, dxy/ and the other sets")
    parser.add_argument("--set", action="append", choices=DATA_SETS)
    parser.add_argument("--family", action="append", choices=[AUTO, *FAMILIES], metavar="FAMILY")
    parser.add_argument("--encoder", help="for BERT families, a MiniLM by default")
    parser.add_argument("--pretraining", action="store_true")
    arguments = parser.parse_args()
    if not arguments.folder.is_dir():
        parser.error(f"{arguments.folder} is not a folder")
    if arguments.pretraining:
        pretraining(arguments.folder)
        return
    for name in arguments.set or DATA_SETS:
        families = arguments.family or [AUTO, *PAPERS]
        ablate = name == "ktas-urgency" and not arguments.family
        compare(arguments.folder, name, families, arguments.encoder, ablate)


if __name__ == "__main__":
    main()
