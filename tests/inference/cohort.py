"""A small synthetic cohort in which the text and the labs each hold half of the outcome."""

import random

import numpy as np
from sklearn.metrics import roc_auc_score

from inference.scoring import Scorer
from inference.training import train
from mappers.streams import Example, LabValue, Passage, Streams
from mappers.task import ModelChoice

INPUTS = {"marker": "mg/L", "noise": "%", "age": "a"}
CLASSES = {
    "binary": ["event"],
    "multiclass": ["neither", "one", "both"],
    "multilabel": ["from_text", "from_labs"],
}
FILLER = ["seen", "today", "with", "parent", "eating", "sleeping", "playing", "since", "monday", "calm"]


def streams(text="", **labs):
    values = {item: LabValue(value=value, unit=INPUTS[item]) for item, value in labs.items()}
    return Streams(labs=values, passages=(Passage(text=text),) if text else ())


def cohort(count=200, shape="binary", seed=0, text=True, labs=True):
    draw = random.Random(seed)
    examples = []
    for number in range(count):
        wheezing, raised = draw.random() < 0.55, draw.random() < 0.55
        words = [*draw.sample(FILLER, draw.randint(2, 4)), "wheezing" if wheezing else "clear"]
        draw.shuffle(words)
        values = {"marker": draw.gauss(60 if raised else 20, 6), "age": draw.uniform(1, 17)}
        if draw.random() < 0.7:
            values["noise"] = draw.random()
        labels = {
            "binary": ["event"] * (wheezing and raised),
            "multiclass": [CLASSES["multiclass"][wheezing + raised]],
            "multilabel": ["from_text"] * wheezing + ["from_labs"] * raised,
        }[shape]
        row = streams(" ".join(words) if text else "", **(values if labs else {}))
        examples.append(Example(streams=row, labels=tuple(labels), group=f"TEST{number}"))
    return examples


def trained(examples, family="attentive_fusion", shape="binary", encoder="scratch", options=None, **others):
    choice = ModelChoice(family=family, encoder=encoder, options=options or {})
    settings = {"shape": shape, "classes": CLASSES[shape], "inputs": INPUTS, "language": "en"}
    return train(examples, model=choice, check_leaks=False, **settings, **others)


def risks(bundle, rows, precision="fp32"):
    return np.array([list(score.probabilities.values()) for score in Scorer(bundle, precision).score(rows)])


def auroc(bundle, examples):
    truth = [[key in example.labels for key in bundle.manifest.classes] for example in examples]
    return roc_auc_score(np.array(truth), risks(bundle, [example.streams for example in examples]))
