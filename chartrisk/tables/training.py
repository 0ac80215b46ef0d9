"""Trains a model on a table and saves it with the way its columns were read."""

from collections.abc import Callable
from pathlib import Path

import msgspec

from chartrisk.tables.columns.inputs import LAYOUT
from chartrisk.tables.corpus import language_of
from chartrisk.tables.dataset import Roles, load_dataset
from chartrisk.tables.destination import check_destination, checkpoints_beside
from chartrisk.tables.reading.sheet import Source
from inference.bundle import Bundle
from inference.families import design_of
from mappers.errors import SettingsError
from mappers.task import ModelChoice


def train_table(
    source: Source,
    roles: Roles,
    out: Path,
    *,
    model: ModelChoice,
    language: str | None,
    seed: int,
    say: Callable[[str], None],
    progress: Callable[[str, int, int], None],
) -> Bundle:
    check_destination(out, source.path)
    design = design_of(model)
    dataset = load_dataset(source, roles, design)
    for line in dataset.account:
        say(line)
    layout = dataset.layout
    if not layout.names:
        remedy = "Name a column with --text" if design.text else "Choose a family that reads text"
        raise SettingsError(f"No column is left that the family {model.named} can learn from. {remedy}.")
    if language is None:
        language = language_of([example.streams.text for example in dataset.examples])
        if layout.texts and design.text in ("transformer", "embedding") and not model.encoder:
            say(f"Language, judged by its letters (--language sets it): {language}")

    from inference.training import train

    with checkpoints_beside(out) as checkpoints:
        bundle = train(
            dataset.examples,
            shape=dataset.labels.shape,
            classes=dataset.labels.classes,
            inputs=layout.inputs,
            model=model,
            language=language,
            seed=seed,
            attachments={LAYOUT: msgspec.json.encode(layout)},
            progress=progress,
            checkpoints=checkpoints,
        )
        bundle.save(out)
    if unused := [name for name in layout.names if name not in layout.read_by(bundle.manifest).names]:
        say(f"Not read by the model, as too few rows have them or they added nothing: {', '.join(unused)}")
    return bundle
