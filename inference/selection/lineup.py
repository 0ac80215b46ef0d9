"""Which families are fitted: the one that is forced, or the task's own and its rivals, within the budget."""

import math
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from inference.bundle import Candidate, Part
from inference.design import FOLDS, MIN_EPOCH_STEPS, Design
from inference.families import FAMILIES, design_of
from inference.training.cases import MIN_CASES, Cases
from mappers.errors import ChartriskError
from mappers.task import AUTO, ModelChoice

RIVALS = (
    "embedding_kernel",
    "ngram_kernel",
    "ngram_bayes",
    "ngram_random_trees",
    "labs_kernel",
    "labs_sparse_kernel",
    "labs_random_trees",
    "labs_boosting",
)
# Each class takes a tree of its own in every round, and terms are many.
_MOST_CLASSES_FOR_TERM_TREES = 12
# A network gives up members before it is cut to fewer epochs than this.
_USEFUL_EPOCHS = 10
_SENTENCE_ENCODERS = {"en": "sentence-transformers/all-MiniLM-L6-v2"}
_ANY_LANGUAGE = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


def line_up(model: ModelChoice, cases: Cases, language: str) -> tuple[list[Part], list[Candidate]]:
    """The parts to fit, the task's own first, and the candidates that are left out."""
    asked = design_of(model)
    design = _for_streams_present(asked, cases, model.named)
    own = Part(family=model.named, design=design, encoder=_encoder(design, model.encoder, language))
    if model.family != AUTO:
        return [own], []

    rivals: dict[Design, Part] = {}
    # Backwards, so that where a missing stream makes two alike, the name that says so is kept.
    for name in reversed(RIVALS):
        rival = FAMILIES[name].design
        # A rival reads no stream that the task's own family leaves unread.
        rival = replace(rival, text=design.text and rival.text, labs=design.labs and rival.labs)
        if rival.text or rival.labs:
            rivals.setdefault(rival, Part(family=name, design=rival, encoder=_encoder(rival, None, language)))
    twin = rivals.pop(replace(design, streams="both"), None)
    parts = [replace(own, family=twin.family) if twin else own, *reversed(rivals.values())]

    fitted, left_out = [], []
    for part in parts:
        affordable = _within(part.design, cases, model.steps)
        if affordable is None:
            left_out.append(Candidate(family=part.family, left_out=_too_costly(part.design, model.steps)))
        elif why := _unusable(part, cases.texts, is_named=part is parts[0] and bool(model.encoder)):
            left_out.append(Candidate(family=part.family, left_out=why))
        else:
            fitted.append(replace(part, design=affordable))
    return fitted, left_out


def _for_streams_present(design: Design, cases: Cases, family: str) -> Design:
    """Leaves out the encoder of a stream that too few patients have."""
    has_text = len(set(cases.groups[[bool(text) for text in cases.texts]])) >= MIN_CASES
    has_labs = any(
        len(set(cases.groups[measured])) >= MIN_CASES and np.ptp(column[measured]) > 0
        for column, measured in zip(cases.labs.T, ~np.isnan(cases.labs.T), strict=True)
    )
    text, labs = design.text if has_text else None, design.labs if has_labs else None
    if not text and not labs:
        wanted = " or ".join(
            name for name, part in (("text", design.text), ("varying numbers", design.labs)) if part
        )
        raise ChartriskError(
            f"The family {family} learns from {wanted}, and fewer than {MIN_CASES} patients have any. "
            "Check the inputs, or choose another family."
        )
    return replace(design, text=text, labs=labs)


def _encoder(design: Design, named: str | None, language: str) -> str | None:
    if design.text == "embedding":
        primary = language.lower().replace("_", "-").partition("-")[0]
        return named or _SENTENCE_ENCODERS.get(primary, _ANY_LANGUAGE)
    if design.text == "transformer" and named is None:
        from inference.models.hub import default_encoder

        return default_encoder(language)
    return named if design.text and design.learner == "network" else None


def _within(design: Design, cases: Cases, steps: int) -> Design | None:
    """The design with as many members and epochs as the budget allows. None if it allows none."""
    if design.learner == "random_trees" and design.text:
        return design if cases.targets.shape[1] <= _MOST_CLASSES_FOR_TERM_TREES else None
    if design.learner != "network":
        return design
    batches = max(1, len(cases.texts) * (FOLDS - 1) // FOLDS // design.batch_size)
    epochs = steps // (batches * math.ceil(MIN_EPOCH_STEPS / batches))
    members = min(design.members, max(1, epochs // min(design.epochs, _USEFUL_EPOCHS)))
    return replace(design, members=members, epochs=min(design.epochs, epochs // members)) if epochs else None


def _too_costly(design: Design, steps: int) -> str:
    if design.learner == "network":
        return f"one epoch does not fit in the budget of {steps} steps"
    return f"trees on text are too slow for more than {_MOST_CLASSES_FOR_TERM_TREES} classes"


def _unusable(part: Part, texts: Sequence[str], is_named: bool) -> str | None:
    """Why a default encoder cannot be used. One that the user named must work, or training fails."""
    if is_named or part.encoder is None:
        return None
    from transformers import AutoModel

    from inference.models.hub import open_encoder
    from inference.models.vocabulary import check_readable

    try:
        _, vocabulary = open_encoder(part.encoder, texts, AutoModel)
    except ChartriskError:
        return f"its encoder {part.encoder} is not on this machine and could not be downloaded"
    try:
        check_readable([vocabulary.read(text) for text in texts[:: len(texts) // 2000 + 1]])
    except ChartriskError:
        return f"its encoder {part.encoder} cannot read this text, so check the language"
    return None
