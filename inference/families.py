"""The model families by name, and the options that each takes. Imports no model code."""

from typing import Any

import msgspec
from msgspec import Struct

from inference.design import Design
from mappers.errors import SettingsError
from mappers.task import ModelChoice


class Family(Struct, frozen=True):
    description: str
    design: Design

    @property
    def options(self) -> dict[str, Any]:
        """The options that it takes, with their defaults."""
        design = self.design
        names = ["members"]
        if design.text and design.labs:
            names += ["streams"]
        if design.learner == "network":
            names += ["epochs", "patience", "batch_size", "learning_rate", "dropout", "hidden"]
            names += ["focal_gamma", "undersample", "select"]
            if design.text == "transformer":
                names += ["max_tokens", "pooling", "fine_tune"]
            elif design.text:
                names += ["max_tokens", "pretrain", "augment"]
        return {name: getattr(design, name) for name in names}


def _like(design: Design, **changes: Any) -> Design:
    return msgspec.structs.replace(design, **changes)


# One member, because each would cost a run of the encoder for every note.
_BERT = Design(text="transformer", members=1, epochs=12, patience=2, batch_size=16)
_FUSION = _like(_BERT, labs="leaves", fusion="attentive")

FAMILIES = {
    "attentive_fusion": Family("BERT and LightGBM leaves, joined by attentive fusion", _FUSION),
    "attentive_fusion_raw": Family(
        "Attentive fusion on lab values, without trees", _like(_FUSION, labs="raw")
    ),
    "bert": Family("BERT on text, with a conv-tanh-linear head over all tokens", _BERT),
    "bert_cls": Family("BERT on text, from the [CLS] token alone", _like(_BERT, pooling="cls")),
}


def design_of(choice: ModelChoice) -> Design:
    """The family's design with the chosen options. Raises SettingsError for any that is wrong."""
    family = FAMILIES.get(choice.family)
    if family is None:
        raise SettingsError(f"There is no model family {choice.family!r}. Choose from {', '.join(FAMILIES)}.")
    if unknown := sorted(choice.options.keys() - family.options.keys()):
        raise SettingsError(
            f"The family {choice.family} has no option {unknown[0]!r}. It has {', '.join(family.options)}."
        )
    try:
        # Not strict, because a command line gives every value as a string.
        design = msgspec.convert(msgspec.to_builtins(family.design) | choice.options, Design, strict=False)
    except msgspec.ValidationError as error:
        problem = str(error).replace("`$.", "`")
        raise SettingsError(f"An option of the family {choice.family} is wrong: {problem}.") from None
    return _like(
        design,
        text=None if design.streams == "labs" else design.text,
        labs=None if design.streams == "text" else design.labs,
    )
