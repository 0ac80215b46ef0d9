"""Which parts a model is made of, and every setting that shapes its training."""

from typing import Annotated, Literal, get_args

from msgspec import Meta

from mappers.task import Section

FOLDS = 5
# A small set is passed over more than once an epoch, or patience would end before learning began.
MIN_EPOCH_STEPS = 10
# As an encoder's name: one that is made on the spot, with no download.
SCRATCH = "scratch"

TextPart = Literal["transformer", "cnn", "bag", "bilstm", "abilstm", "han", "awd_lstm", "tfidf", "embedding"]
LabPart = Literal["leaves", "raw", "autoencoder", "tabular"]
RivalLearner = Literal["kernel", "sparse_kernel", "bayes", "random_trees", "boosting"]
Learner = Literal[
    "network", "logistic", "svm", "mlp", "naive_bayes", "adaboost", "gbdt", "lightgbm", RivalLearner
]
RIVAL_LEARNERS = get_args(RivalLearner)


class Design(Section, frozen=True, kw_only=True):
    # The parts, which the family fixes. A stream that is not read has none.
    learner: Learner = "network"
    text: TextPart | None = None
    labs: LabPart | None = None
    fusion: Literal["attentive", "concatenate"] = "concatenate"
    head_layers: int = 1
    batch_norm: bool = False

    # The options, which docs/models.md describes.
    streams: Literal["both", "text", "labs"] = "both"
    members: Annotated[int, Meta(ge=1, le=FOLDS)] = FOLDS
    epochs: Annotated[int, Meta(ge=1, le=1000)] = 40
    patience: Annotated[int, Meta(ge=1, le=1000)] = 4
    batch_size: Annotated[int, Meta(ge=2, le=4096)] = 32
    learning_rate: Annotated[float, Meta(gt=0, le=1)] = 2e-3
    dropout: Annotated[float, Meta(ge=0, lt=1)] = 0.2
    hidden: Annotated[int, Meta(ge=0, le=4096)] = 0
    focal_gamma: Annotated[float, Meta(ge=0, le=5)] = 0.0
    undersample: bool = False
    select: Literal["loss", "mcc"] = "loss"
    max_tokens: Annotated[int, Meta(ge=16, le=65536)] = 8192
    pooling: Literal["tokens", "cls"] = "tokens"
    fine_tune: bool = True
    pretrain: bool = False
    augment: bool = False
