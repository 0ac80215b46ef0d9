"""The options that the commands for training and evaluation share."""

from collections.abc import Mapping
from typing import Annotated, Literal

import typer
from msgspec.structs import replace

from chartrisk.cli.output import note, printable
from mappers.errors import SettingsError
from mappers.task import AUTO, ModelChoice

TABLE = typer.Option(metavar="FILE", help="A table: CSV, TSV, a workbook, Parquet or JSON Lines.")
TextOption = Annotated[list[str] | None, typer.Option(metavar="COL", help="A column of text. Repeatable.")]
EncodingOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="Of a file that is not UTF-8, such as cp1252 or gb18030.")
]
DecimalOption = Annotated[
    Literal[".", ","] | None, typer.Option(help="The decimal mark, where 1,234 or 1.234 could be either.")
]
EncoderOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="A name on the Hugging Face hub, a folder, or 'scratch'.")
]
LanguageOption = Annotated[
    str | None, typer.Option(metavar="CODE", help="The text's language, which picks the default encoder.")
]
SeedOption = Annotated[int, typer.Option(min=0, max=2**31 - 1, help="The same seed gives the same model.")]
Columns = list[str] | None


def overridden(
    model: ModelChoice, family: str | None, encoder: str | None, options: Mapping[str, str]
) -> ModelChoice:
    """The choice with the command line's changes, checked before any data is read."""
    from inference.families import design_of

    if family in (AUTO, model.named):
        model = replace(model, family=family, own_family=model.named)
    elif family:
        chosen = ModelChoice(family=family)
        # An encoder suits only the kind of text model that it was made for.
        model = (
            replace(chosen, encoder=model.encoder)
            if design_of(chosen).text == design_of(model).text
            else chosen
        )
    model = replace(model, encoder=encoder or model.encoder, options={**model.options, **options})
    design_of(model)
    return model


def parse_options(pairs: list[str]) -> dict[str, str]:
    parts = [pair.partition("=") for pair in pairs]
    if not all(name and value for name, _, value in parts):
        raise SettingsError("--option takes NAME=VALUE, such as epochs=10.")
    return {name.strip().replace("-", "_"): value.strip() for name, _, value in parts}


def refuse(chosen: str, **options: object) -> None:
    if given := [name for name, value in options.items() if value]:
        raise SettingsError(f"--{given[0].replace('_', '-')} does not go with {chosen}.")


def say(line: str) -> None:
    note(printable(line))
