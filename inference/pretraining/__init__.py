"""Pre-trains a language model on a site's text. The folder that it writes serves as a model's `encoder`."""

from collections.abc import Sequence
from pathlib import Path

import torch
from msgspec import Struct

from inference.design import SCRATCH
from inference.families import LANGUAGE_MODELS
from inference.models.vocabulary import Vocabulary, check_readable
from inference.pretraining.folder import save_words
from inference.pretraining.objectives import LanguageModel, MaskedWords, NextWord, SkipGram
from inference.pretraining.teaching import hold_out, teach
from inference.training.run import Progress, Run
from mappers.errors import ChartriskError, SettingsError

MIN_TEXTS = 20


class Pretrained(Struct, frozen=True, kw_only=True):
    """The losses are in nats, on the held-out texts."""

    kind: str
    texts: int
    held_out: int
    tokens: int
    loss_before: float
    loss_after: float


def pretrain(
    kind: str,
    texts: Sequence[str],
    out: Path,
    *,
    encoder: str | None = None,
    language: str = "en",
    epochs: int = 5,
    seed: int = 0,
    progress: Progress | None = None,
    checkpoints: Path | None = None,
) -> Pretrained:
    """`encoder` is the BERT that the kind "masked" goes on from. `out` must be new or empty."""
    if kind not in LANGUAGE_MODELS:
        raise SettingsError(f"There is no language model {kind!r}. Choose from {', '.join(LANGUAGE_MODELS)}.")
    if kind != "masked" and encoder not in (None, SCRATCH):
        raise SettingsError(f"Pre-training of the kind {kind!r} starts from nothing, and takes no encoder.")
    if epochs < 1:
        raise SettingsError("Pre-training needs at least one epoch.")
    run = Run(stage="Pre-training", seed=seed % 2**31, progress=progress, checkpoints=checkpoints)
    training, held_out = hold_out(texts, run.seed)
    if (count := len(training) + len(held_out)) < MIN_TEXTS:
        raise ChartriskError(
            f"Too few texts to pre-train on: {count} distinct ones, and {MIN_TEXTS} are needed."
        )
    _claim(out)

    torch.manual_seed(run.seed)
    model: LanguageModel
    if kind == "masked":
        from transformers import AutoModelForMaskedLM

        from inference.models import hub

        name = encoder or hub.default_encoder(language)
        body, vocabulary = hub.open_encoder(name, training, AutoModelForMaskedLM)
        model = MaskedWords(body, vocabulary, 2e-3 if name == SCRATCH else 0.04 / body.config.hidden_size)
    else:
        vocabulary = Vocabulary.learn(training)
    read = [vocabulary.read(text) for text in training]
    check_readable(read)
    ids = [tokens.ids for tokens in read]
    if kind != "masked":
        model = SkipGram(vocabulary, ids) if kind == "word2vec" else NextWord(vocabulary)
    before, after = teach(model, ids, [vocabulary.read(text).ids for text in held_out], epochs, run)

    if kind == "masked":
        hub.save_encoder(out, body, vocabulary)
    else:
        save_words(out, kind, vocabulary, model.kept)
    tokens = sum(map(len, ids))
    return Pretrained(
        kind=kind, texts=count, held_out=len(held_out), tokens=tokens, loss_before=before, loss_after=after
    )


def _claim(out: Path) -> None:
    """Fails before the work. The folder is private, since a vocabulary can hold patient text."""
    try:
        out.mkdir(mode=0o700, parents=True, exist_ok=True)
        if any(out.iterdir()):
            raise SettingsError(f"The folder {out} is not empty. Choose a new one, or empty it.")
    except OSError as error:
        raise SettingsError(f"Cannot make the folder {out}: {error.strerror}.") from None
