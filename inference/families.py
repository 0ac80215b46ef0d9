"""The model families by name, and the options that each takes. Imports no model code."""

from typing import Any

import msgspec
from msgspec import Struct

from inference.design import RIVAL_LEARNERS, Design, LabPart, Learner, TextPart
from mappers.errors import SettingsError
from mappers.task import AUTO, ModelChoice

# In place of a family, for a model that is made of several.
BLEND = "blend"


class Family(Struct, frozen=True):
    description: str
    design: Design

    @property
    def options(self) -> dict[str, Any]:
        """The options that it takes, with their defaults."""
        design = self.design
        names = [] if design.learner in RIVAL_LEARNERS else ["members"]
        if design.text and design.labs:
            names += ["streams"]
        if design.learner == "network":
            names += ["epochs", "patience", "batch_size", "learning_rate", "dropout", "hidden"]
            names += ["focal_gamma", "undersample", "select"]
            if design.text == "transformer":
                names += ["max_tokens", "pooling", "fine_tune"]
            elif design.text:
                names += (
                    ["max_tokens"] if design.text == "awd_lstm" else ["max_tokens", "pretrain", "augment"]
                )
        return {name: getattr(design, name) for name in names}


def _like(design: Design, **changes: Any) -> Design:
    return msgspec.structs.replace(design, **changes)


# One member, because each would cost a run of the encoder for every note.
_BERT = Design(text="transformer", members=1, epochs=12, patience=2, batch_size=16)
_FUSION = _like(_BERT, labs="leaves", fusion="attentive")
_TEXTCNN = Design(text="cnn", labs="tabular", dropout=0.5, focal_gamma=2.0, pretrain=True, augment=True)
_CULTURE = Design(text="abilstm", labs="autoencoder", hidden=64, dropout=0.5, undersample=True)
_ULMFIT = Design(text="awd_lstm", labs="tabular", hidden=64, head_layers=2, batch_norm=True, select="mcc")
_CLASSICAL: dict[Learner, str] = {
    "logistic": "Logistic regression",
    "svm": "A linear support vector machine",
    "mlp": "A perceptron with one hidden layer",
    "lightgbm": "LightGBM",
    "naive_bayes": "Bernoulli naive Bayes",
    "adaboost": "AdaBoost over small trees",
    "gbdt": "Gradient-boosted decision trees",
}
_READINGS: list[tuple[str, str, TextPart | None, LabPart | None]] = [
    ("", "TF-IDF and labs", "tfidf", "raw"),
    ("tfidf_", "TF-IDF", "tfidf", None),
    ("labs_", "labs", None, "raw"),
]
_RIVALS: list[tuple[str, str, Learner, TextPart | None, LabPart | None]] = [
    (
        "embedding_kernel",
        "A Gaussian kernel on a frozen sentence encoder and labs",
        "kernel",
        "embedding",
        "raw",
    ),
    (
        "ngram_kernel",
        "Logistic regression on terms, with a sparse kernel on labs",
        "sparse_kernel",
        "tfidf",
        "raw",
    ),
    ("ngram_bayes", "Multinomial naive Bayes on terms", "bayes", "tfidf", None),
    (
        "ngram_random_trees",
        "Boosted trees with random thresholds on terms and labs",
        "random_trees",
        "tfidf",
        "raw",
    ),
    ("labs_kernel", "A Gaussian kernel on labs", "kernel", None, "raw"),
    ("labs_sparse_kernel", "A sum of kernels, each on a few labs", "sparse_kernel", None, "raw"),
    ("labs_random_trees", "Boosted trees with random thresholds on labs", "random_trees", None, "raw"),
    ("labs_boosting", "Small bagged and boosted trees on labs", "boosting", None, "raw"),
]

FAMILIES = {
    "attentive_fusion": Family("BERT and LightGBM leaves, joined by attentive fusion", _FUSION),
    "attentive_fusion_raw": Family(
        "Attentive fusion on lab values, without trees", _like(_FUSION, labs="raw")
    ),
    "bert": Family("BERT on text, with a conv-tanh-linear head over all tokens", _BERT),
    "bert_cls": Family("BERT on text, from the [CLS] token alone", _like(_BERT, pooling="cls")),
    "textcnn": Family("TextCNN on word2vec, with focal loss and augmentation, beside any labs", _TEXTCNN),
    "cnn": Family("TextCNN on text, with no pre-training", Design(text="cnn", dropout=0.5)),
    "fasttext": Family("The mean of word and word-pair vectors, on text", Design(text="bag", pretrain=True)),
    "han": Family("A hierarchical attention network on text", Design(text="han", pretrain=True)),
    "abilstm_dae": Family("An attention BiLSTM and a denoising autoencoder, with undersampling", _CULTURE),
    "bilstm_dae": Family("A BiLSTM and a denoising autoencoder", _like(_CULTURE, text="bilstm")),
    "cnn_dae": Family("TextCNN and a denoising autoencoder", _like(_CULTURE, text="cnn")),
    "abilstm": Family("An attention BiLSTM on text", _like(_CULTURE, labs=None)),
    "bilstm": Family("A BiLSTM on text", _like(_CULTURE, text="bilstm", labs=None)),
    "tabular_text": Family("An AWD-LSTM and a tabular network under a nine-layer head", _ULMFIT),
    "tabular": Family("The tabular network on labs", _like(_ULMFIT, text=None, hidden=0)),
    "awd_lstm": Family("The AWD-LSTM on text", _like(_ULMFIT, labs=None)),
    **{
        prefix + learner: Family(f"{name} on {reads}", Design(learner=learner, text=text, labs=labs))
        for prefix, reads, text, labs in _READINGS
        for learner, name in _CLASSICAL.items()
        if not prefix or learner in ("logistic", "svm", "mlp", "lightgbm")
    },
    **{
        name: Family(description, Design(learner=learner, text=text, labs=labs, members=1))
        for name, description, learner, text, labs in _RIVALS
    },
}

LANGUAGE_MODELS = {
    "masked": "Masked-language modelling of a BERT, for attentive_fusion and the other BERT families",
    "word2vec": "Skip-gram word vectors, for textcnn and the other word-vector families",
    "recurrent": "An AWD-LSTM that predicts the next word, for tabular_text and awd_lstm",
}


def design_of(choice: ModelChoice) -> Design:
    """The forced or own family's design, with the options. Raises SettingsError for any that is wrong."""
    name = choice.named
    family = FAMILIES.get(name)
    if family is None:
        raise SettingsError(f"There is no model family {name!r}. Choose from {AUTO}, {', '.join(FAMILIES)}.")
    if unknown := sorted(choice.options.keys() - family.options.keys()):
        known = ", ".join(family.options) or "none"
        raise SettingsError(f"The family {name} has no option {unknown[0]!r}. It has {known}.")
    try:
        # Not strict, because a command line gives every value as a string.
        design = msgspec.convert(msgspec.to_builtins(family.design) | choice.options, Design, strict=False)
    except msgspec.ValidationError as error:
        problem = str(error).replace("`$.", "`")
        raise SettingsError(f"An option of the family {name} is wrong: {problem}.") from None
    return _like(
        design,
        text=None if design.streams == "labs" else design.text,
        labs=None if design.streams == "text" else design.labs,
    )
