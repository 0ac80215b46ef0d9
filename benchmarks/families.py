"""Cross-validates model families beside plain baselines, on the same folds of public data.

python -m benchmarks.families FOLDER                            the papers' families, as in docs/models.md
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

from benchmarks.datasets import DATA_SETS, DataSet, chinese_medical_text
from inference.design import SCRATCH
from inference.families import FAMILIES
from inference.inputs import Floats, Integers, lab_matrix
from inference.pretraining import pretrain
from inference.scoring import Scorer
from inference.training import train
from mappers.task import ModelChoice

SMALL_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
PAPERS = {
    "ktas-admission": ["attentive_fusion", "tabular_text"],
    "ktas-urgency": ["attentive_fusion", "tabular_text"],
    "vienna": ["abilstm_dae"],
    "dxy": ["textcnn"],
}
# Takes the rows to fit and the rows to predict. Gives a column for each class, or one for a binary event.
Predictor = Callable[[Integers, Integers], Floats]


class Trial:
    """Five folds of one set, with each model's pooled predictions set against a reference's."""

    def __init__(self, name: str, folder: Path) -> None:
        self.data = data = DATA_SETS[name](folder)
        rows = data.examples
        binary = data.shape == "binary"
        self.truth = np.array(
            [len(row.labels) if binary else data.classes.index(row.labels[0]) for row in rows]
        )
        splitter = StratifiedGroupKFold(5, shuffle=True, random_state=0)
        self._folds = list(splitter.split(rows, self.truth, [row.group for row in rows]))
        print(f"\n{name}: {len(rows)} rows, {'AUROC' if binary else 'top-1'}", flush=True)

    def metric(self, risks: Floats, rows: Integers | slice = slice(None)) -> float:
        if self.data.shape == "binary":
            return float(roc_auc_score(self.truth[rows], risks[rows, -1]))
        return float((risks[rows].argmax(axis=1) == self.truth[rows]).mean())

    def run(self, label: str, predict: Predictor, reference: Floats | None = None) -> Floats:
        start = time.process_time()
        pooled = np.concatenate([predict(fitted, tested) for fitted, tested in self._folds])
        risks: Floats = pooled[np.argsort(np.concatenate([tested for _, tested in self._folds]))]
        seconds = time.process_time() - start
        versus = "" if reference is None else self.difference(risks, reference)
        print(f"  {label:<48}{self.metric(risks):.3f}  {versus:<28}{seconds:>5.0f} CPU s", flush=True)
        return risks

    def difference(self, risks: Floats, reference: Floats) -> str:
        """With a paired 95% bootstrap interval over rows."""
        samples = np.random.default_rng(0).integers(len(risks), size=(500, len(risks)))
        gaps = [self.metric(risks, rows) - self.metric(reference, rows) for rows in samples]
        low, high = np.percentile(gaps, [2.5, 97.5])
        return f"{self.metric(risks) - self.metric(reference):+.3f} ({low:+.3f} to {high:+.3f})"

    def family(self, model: ModelChoice, reference: Floats | None, note: str = "") -> Floats:
        label = " ".join([model.family, *(f"{name}={value}" for name, value in model.options.items()), note])
        return self.run(label, partial(_family, self.data, model), reference)

    def best_baseline(self) -> Floats:
        results = [self.run(label, predict) for label, predict in _baselines(self.data, self.truth).items()]
        return max(results, key=self.metric)


def _family(data: DataSet, model: ModelChoice, fitted: Integers, tested: Integers) -> Floats:
    examples = [data.examples[row] for row in fitted]
    bundle = train(
        examples,
        shape=data.shape,
        classes=data.classes,
        inputs=data.inputs,
        model=model,
        language=data.language,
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

    found: dict[str, Predictor] = {}
    if data.inputs:
        found["baseline: LightGBM on numbers"] = partial(predict, trees, lambda _: numbers)
    if any(texts):
        found["baseline: TF-IDF and logistic regression"] = partial(predict, linear, tfidf)
    if len(found) == 2:
        found["baseline: LightGBM on numbers and TF-IDF"] = partial(predict, trees, joined)
        found["baseline: LightGBM on numbers and text's risk"] = partial(predict, trees, stacked)
    return found


def compare(folder: Path, name: str, families: Sequence[str], encoder: str | None, ablate: bool) -> None:
    """A family is set against the best baseline, and each of its streams alone against the family."""
    trial = Trial(name, folder)
    baseline = trial.best_baseline()
    for family in families:
        own = encoder or (SMALL_ENCODER if FAMILIES[family].design.text == "transformer" else None)
        fused = trial.family(ModelChoice(family=family, encoder=own), baseline)
        for stream in ("text", "labs") if ablate else ():
            trial.family(ModelChoice(family=family, encoder=own, options={"streams": stream}), fused)


def pretraining(folder: Path) -> None:
    """Each family from nothing, then from its language model trained on unrelated medical text."""
    texts = chinese_medical_text(folder)
    trial = Trial("dxy", folder)
    for kind, family in (("word2vec", "cnn"), ("recurrent", "awd_lstm"), ("masked", "bert")):
        with tempfile.TemporaryDirectory() as out:
            result = pretrain(kind, texts, Path(out), encoder=SCRATCH, epochs=2)
            print(f"  {kind}: held-out loss {result.loss_before:.2f} to {result.loss_after:.2f}", flush=True)
            model = partial(ModelChoice, family=family, options={"members": 1})
            plain = trial.family(model(encoder=SCRATCH), None, "from nothing")
            trial.family(model(encoder=out), plain, "pre-trained")


def main() -> None:
    parser = argparse.ArgumentParser(description="Cross-validate model families beside plain baselines.")
    parser.add_argument("folder", type=Path, help="holds ktas/, vienna/, dxy/ and the other sets")
    parser.add_argument("--set", action="append", choices=DATA_SETS)
    parser.add_argument("--family", action="append", choices=FAMILIES, metavar="FAMILY")
    parser.add_argument("--encoder", help=f"for BERT families, {SMALL_ENCODER} by default")
    parser.add_argument("--pretraining", action="store_true")
    arguments = parser.parse_args()
    if not arguments.folder.is_dir():
        parser.error(f"{arguments.folder} is not a folder")
    if arguments.pretraining:
        pretraining(arguments.folder)
        return
    for name in arguments.set or PAPERS:
        families = arguments.family or PAPERS.get(name, [])
        ablate = name == "ktas-urgency" and not arguments.family
        compare(arguments.folder, name, families, arguments.encoder, ablate)


if __name__ == "__main__":
    main()
