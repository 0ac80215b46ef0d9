"""`chartrisk train`, `predict` and `pretrain`."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from msgspec.structs import asdict

from chartrisk.cli.model_options import (
    TABLE,
    Columns,
    DecimalOption,
    EncoderOption,
    EncodingOption,
    LanguageOption,
    SeedOption,
    TextOption,
    overridden,
    parse_options,
    refuse,
    say,
)
from chartrisk.cli.options import JsonOption, SiteOption, actor, open_site
from chartrisk.cli.output import print_json, print_rows, printable, progress_bars
from mappers.errors import SettingsError
from mappers.task import ModelChoice, Presentation

if TYPE_CHECKING:
    from inference.bundle import Bundle, Selection

commands = typer.Typer()


@commands.command()
def train(
    task: Annotated[str | None, typer.Argument(metavar="[TASK]", help="A task of the site.")] = None,
    table: Annotated[Path | None, TABLE] = None,
    label: Annotated[
        Columns, typer.Option(metavar="COL", help="The outcome. Several yes/no columns are multi-label.")
    ] = None,
    text: TextOption = None,
    drop: Annotated[Columns, typer.Option(metavar="COL", help="A column to leave out. Repeatable.")] = None,
    number: Annotated[
        Columns, typer.Option(metavar="COL", help="A column to read as numbers, whatever it looks like.")
    ] = None,
    category: Annotated[
        Columns, typer.Option(metavar="COL", help="A column to read as categories, such as numeric codes.")
    ] = None,
    group: Annotated[
        str | None, typer.Option(metavar="COL", help="The patient's id, if a patient has several rows.")
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="MODEL", help="The file for a table's model.")] = None,
    encoding: EncodingOption = None,
    decimal: DecimalOption = None,
    language: LanguageOption = None,
    family: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Fit only this one. `chartrisk models families` lists them."),
    ] = None,
    encoder: EncoderOption = None,
    option: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="An option of the family. Repeatable.")
    ] = None,
    seed: SeedOption = 0,
    as_json: JsonOption = False,
    folder: SiteOption = None,
) -> None:
    """Train a model on the site's history, or on a table with no site.

    It fits several families and keeps what validates best, unless --family names one.
    An interrupted run resumes when the same command is given again.
    """
    options = parse_options(option or [])
    if task is not None:
        refuse("a TASK", table=table, out=out, encoding=encoding, decimal=decimal, language=language)
        refuse("a TASK", label=label, text=text, drop=drop, number=number, category=category, group=group)
        _train_task(folder, task, family, encoder, options, seed, as_json)
        return
    if table is None or not label or out is None:
        raise SettingsError("Give a TASK, or all of --table FILE, --label COL and --out MODEL.")

    from chartrisk.tables.dataset import Roles
    from chartrisk.tables.reading.sheet import Source
    from chartrisk.tables.training import train_table

    model = overridden(ModelChoice(), family, encoder, options)
    roles = Roles(
        labels=label,
        texts=text or [],
        dropped=drop or [],
        numbers=number or [],
        categories=category or [],
        group=group,
    )
    with progress_bars() as progress:
        source = Source(table, encoding, decimal)
        bundle = train_table(
            source, roles, out, model=model, language=language, seed=seed, say=say, progress=progress
        )
    _print_model(
        bundle, as_json, f"It is in {out}. Next: chartrisk predict MODEL --table FILE --out FILE.csv"
    )


@commands.command()
def predict(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A file that `train --table` wrote.")],
    table: Annotated[Path, TABLE],
    out: Annotated[Path, typer.Option(metavar="FILE.csv", help="The file for the probabilities.")],
    keep: Annotated[
        Columns, typer.Option(metavar="COL", help="A column to copy to the output, as ids are. Repeatable.")
    ] = None,
    encoding: EncodingOption = None,
    decimal: DecimalOption = None,
    as_json: JsonOption = False,
) -> None:
    """Score a table: one row for each of its rows, in order, with a column p_<class> for each class."""
    from chartrisk.tables.prediction import predict_table
    from chartrisk.tables.reading.sheet import Source

    with progress_bars() as progress:
        source = Source(table, encoding, decimal)
        done = predict_table(model, source, out, keep=keep or [], say=say, progress=progress)
    if as_json:
        print_json([done])
    else:
        print(printable(f"Scored {done.scored} of {done.rows} rows into {out}."))


@commands.command()
def pretrain(
    kind: Annotated[
        Literal["masked", "word2vec", "recurrent"],
        typer.Argument(
            metavar="KIND", help="masked (a BERT), word2vec (word vectors) or recurrent (AWD-LSTM)."
        ),
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder, to give `train` as --encoder.")],
    files: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[FILE|DIR]...", help="Plain text: a text a line, or in a folder a text a file."
        ),
    ] = None,
    table: Annotated[Path | None, TABLE] = None,
    text: TextOption = None,
    not_in: Annotated[
        str | None,
        typer.Option(metavar="TASK", help="Leave out the notes of patients in this task's cohort."),
    ] = None,
    encoding: EncodingOption = None,
    encoder: EncoderOption = None,
    language: LanguageOption = None,
    epochs: Annotated[int, typer.Option(min=1, max=1000, help="The most passes over the text.")] = 5,
    seed: SeedOption = 0,
    as_json: JsonOption = False,
    folder: SiteOption = None,
) -> None:
    """Pre-train a language model on text files, on a table's text, or else on the site's own notes.

    An interrupted run resumes when the same command is given again.
    """
    from chartrisk.tables import corpus
    from chartrisk.tables.destination import checkpoints_beside
    from chartrisk.tables.reading.sheet import Source

    if bool(table) != bool(text):
        raise SettingsError("--table FILE and --text COL go together.")
    with progress_bars() as progress:
        if table and text:
            refuse("a table", not_in=not_in)
            if files:
                raise SettingsError("Give text files or --table, not both.")
            texts = corpus.from_table(Source(table, encoding), text)
        elif files:
            refuse("text files", not_in=not_in)
            texts = corpus.from_files(files, encoding)
        else:
            from chartrisk.database import open_database
            from chartrisk.etl import training

            refuse("the site's notes", encoding=encoding)
            site = open_site(folder)
            language = language or site.settings.language
            with open_database(site) as database:
                texts = training.corpus(site, database.engine, progress, not_in, say)

        from inference import pretraining

        with checkpoints_beside(out) as checkpoints:
            done = pretraining.pretrain(
                kind,
                texts,
                out,
                encoder=encoder,
                language=language or corpus.language_of(texts),
                epochs=epochs,
                seed=seed,
                progress=progress,
                checkpoints=checkpoints,
            )
    if as_json:
        print_json([done])
    else:
        print(f"Pre-trained on {done.texts - done.held_out} texts ({done.tokens} tokens).")
        print(f"The loss on {done.held_out} more went from {done.loss_before:.3f} to {done.loss_after:.3f}.")
        print(printable(f"Next: chartrisk train ... --encoder {out}"))


def _train_task(
    folder: Path | None,
    name: str,
    family: str | None,
    encoder: str | None,
    options: Mapping[str, str],
    seed: int,
    as_json: bool,
) -> None:
    from chartrisk.database import open_database
    from chartrisk.etl.training import gather_examples, train_task

    site = open_site(folder)
    task = site.definition(name).task
    model = overridden(site.model_of(task), family, encoder, options)
    with open_database(site) as database, progress_bars() as progress:
        found, left_out = gather_examples(site, database.engine, name, progress)
        say(f"Stays seen: {len(found) + left_out.total()}")
        for reason, count in left_out.most_common():
            say(f"  {count:>7} left out: {reason}")
        say(f"Labelled: {len(found)}, of {len({example.group for example in found})} patients")
        having = Counter(label for example in found for label in example.labels)
        for outcome in task.outcome.classes:
            say(f"  {having[outcome.key]:>7} {outcome.name}")
        if task.outcome.shape != "multiclass":
            say(f"  {sum(not example.labels for example in found):>7} without")
        bundle = train_task(
            site, database.engine, name, found, model=model, seed=seed, actor=actor(), progress=progress
        )
    promote = f"chartrisk models promote {bundle.version} --reason ..."
    next_step = f"It runs in shadow, so no result reaches a chart until: {promote}"
    _print_model(bundle, as_json, next_step, task.result)


def _print_model(bundle: "Bundle", as_json: bool, next_step: str, result: Presentation | None = None) -> None:
    from inference.selection.bands import rates_at, threshold, with_thresholds

    manifest = bundle.manifest
    for caution in manifest.cautions or ():
        say(f"Warning: {caution}")
    if as_json:
        print_json([{"version": bundle.version, **asdict(manifest)}])
        return
    if manifest.selection:
        _print_selection(manifest.selection, {part.family: part.share for part in manifest.parts})
    figures = ", ".join(f"{name} {value:.3f}" for name, value in manifest.validation.items())
    print(f"Trained model {bundle.version} ({manifest.family}) on {manifest.counts.examples} examples.")
    print(f"On {manifest.counts.held_out} held-out examples, which also tuned it: {figures}.")
    for band in with_thresholds(result, manifest.quantiles).bands if result else ():
        if start := threshold(band, manifest.quantiles):
            caught, flagged = rates_at(start, manifest.quantiles)
            rates = f"sensitivity {caught:.0%}, alert rate {flagged:.0%}"
            print(printable(f"The band {band.name} starts at {start:.3f}: {rates}."))
    print(printable(next_step))


def _print_selection(selection: "Selection", shares: Mapping[str, float]) -> None:
    fitted = [one for one in selection.candidates if not one.left_out]
    print_rows(
        [
            {"candidate": one.family, "held_out": one.held_out}
            | {
                name: f"{one.validation[name]:.3f}" if name in one.validation else ""
                for name in fitted[-1].validation
            }
            | {"share": f"{shares[one.family]:.0%}" if one.family in shares else ""}
            for one in fitted
        ]
    )
    for one in selection.candidates:
        if one.left_out:
            print(printable(f"{one.family} was left out: {one.left_out}."))
    print(selection.reason)
