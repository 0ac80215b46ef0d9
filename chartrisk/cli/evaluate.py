"""`chartrisk evaluate`."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer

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
from chartrisk.cli.options import JsonOption, SiteOption, open_site
from chartrisk.cli.output import print_json, printable, progress_bars
from mappers.errors import SettingsError
from mappers.task import ModelChoice

if TYPE_CHECKING:
    from chartrisk.reports.plan import Plan
    from inference.evaluation.evidence import Evaluation

commands = typer.Typer()


def _column(meaning: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(metavar="COL", help=meaning)
    return option


@commands.command()
def evaluate(
    name: Annotated[
        str | None,
        typer.Argument(
            metavar="[TASK|VERSION|MODEL]",
            help="A task or a registered model of the site or, with --table, a model's file.",
        ),
    ] = None,
    table: Annotated[Path | None, TABLE] = None,
    label: Annotated[Columns, _column("The outcome. Several yes/no columns are multi-label.")] = None,
    text: TextOption = None,
    drop: Annotated[Columns, _column("A column to leave out. Repeatable.")] = None,
    number: Annotated[Columns, _column("A column to read as numbers.")] = None,
    category: Annotated[Columns, _column("A column to read as categories.")] = None,
    group: Annotated[str | None, _column("The patient's id, if a patient has several rows.")] = None,
    time: Annotated[str | None, _column("Dates: train on the earlier rows and test on the later.")] = None,
    age: Annotated[str | None, _column("Age in years, if its heading is not 'age'.")] = None,
    sex: Annotated[str | None, _column("Sex, if its heading is not 'sex' or 'gender'.")] = None,
    synthetic: Annotated[bool, typer.Option("--synthetic", help="Say that the table is made up.")] = False,
    encoding: EncodingOption = None,
    decimal: DecimalOption = None,
    language: LanguageOption = None,
    family: Annotated[str | None, typer.Option(metavar="NAME", help="As for `train`.")] = None,
    encoder: EncoderOption = None,
    option: Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE", help="As for `train`.")] = None,
    folds: Annotated[
        int | None, typer.Option(min=2, max=20, help="Split into folds and not by time. 5 if undated.")
    ] = None,
    repeats: Annotated[int | None, typer.Option(min=1, max=20, help="Deal the folds so many times.")] = None,
    no_streams: Annotated[
        bool, typer.Option("--no-streams", help="Do not also train on text alone and on labs alone.")
    ] = False,
    out: Annotated[
        Path, typer.Option(metavar="FILE.html", help="The report. Its figures go beside it, as FILE.json.")
    ] = Path("evaluation.html"),
    seed: SeedOption = 0,
    as_json: JsonOption = False,
    folder: SiteOption = None,
) -> None:
    """Test on patients that a model has not seen, and write a report.

    A TASK or a --table tests the whole training procedure. A VERSION or a MODEL tests that one model.
    """
    from chartrisk.tables.destination import check_destination

    if name is None and (table is None or not label):
        raise SettingsError("Give a TASK, a VERSION, --table FILE with --label COL, or a MODEL with both.")
    if out.suffix.lower() not in (".html", ".htm"):
        raise SettingsError(f"The report is a web page, so --out must end in .html, which {out} does not.")
    for path in (out, out.with_suffix(".json")):
        check_destination(path, *(Path(one) for one in (table, name) if one))
    if time:
        refuse("--time", folds=folds, repeats=repeats)

    from chartrisk.reports.plan import Plan
    from chartrisk.reports.tables import Described, evaluate_saved, evaluate_table
    from chartrisk.tables.dataset import Roles
    from chartrisk.tables.reading.sheet import Source

    def choose(model: ModelChoice | None) -> ModelChoice | None:
        """None stands for a model that is already trained."""
        if model is None:
            refuse("a trained model", family=family, encoder=encoder, option=option)
            refuse("a trained model", folds=folds, repeats=repeats, no_streams=no_streams)
        return model and overridden(model, family, encoder, parse_options(option or []))

    plan = Plan(folds=folds, repeats=repeats, each_stream=not no_streams)
    roles = Roles(
        labels=label or [],
        texts=text or [],
        dropped=drop or [],
        numbers=number or [],
        categories=category or [],
        group=group,
    )
    described = Described(time=time, age=age, sex=sex, synthetic=synthetic)
    if name:
        reading = {"text": text, "drop": drop, "number": number, "category": category, "language": language}
        refuse("a task or a trained model", time=time, **reading)
    with progress_bars() as progress:
        if table is None:
            refuse("a site", label=label, group=group, age=age, sex=sex, synthetic=synthetic)
            refuse("a site", encoding=encoding, decimal=decimal)
            found = _on_site(folder, str(name), choose, plan, seed, progress)
        elif model := choose(None if name else ModelChoice()):
            found = evaluate_table(
                Source(table, encoding, decimal),
                roles,
                described,
                model=model,
                language=language,
                plan=plan,
                seed=seed,
                say=say,
                progress=progress,
            )
        else:
            source = Source(table, encoding, decimal)
            found = evaluate_saved(Path(str(name)), source, roles, described, seed=seed, progress=progress)
    _write(found, out, as_json)


def _on_site(
    folder: Path | None,
    name: str,
    choose: Callable[[ModelChoice | None], ModelChoice | None],
    plan: "Plan",
    seed: int,
    progress: Callable[[str, int, int], None],
) -> "Evaluation":
    from chartrisk.database import open_database
    from chartrisk.reports.history import evaluate_site
    from db.reports import save_report

    site = open_site(folder)
    model = choose(site.model_of(site.tasks[name]) if name in site.tasks else None)
    with open_database(site) as database:
        found = evaluate_site(
            site, database.engine, name, model=model, plan=plan, seed=seed, progress=progress
        )
        with database.engine.begin() as connection:
            save_report(connection, "evaluation", found.subject.task or name, found.subject.version, found)
    return found


def _write(evaluation: "Evaluation", out: Path, as_json: bool) -> None:
    from chartrisk.reports.page import render
    from chartrisk.reports.wording import summary
    from chartrisk.tables.destination import write_whole

    figures = out.with_suffix(".json")
    write_whole(figures, msgspec.json.encode(evaluation))
    write_whole(out, render(evaluation).encode())
    if as_json:
        print_json([evaluation])
        return
    lines = [
        "The data is synthetic, so the figures say nothing of real patients."
    ] * evaluation.subject.synthetic
    lines += summary(evaluation)
    lines += [f"Warning: {caution.message}" for caution in evaluation.cautions]
    for line in (*lines, f"The report is in {out}, and its figures in {figures}."):
        print(printable(line))
