"""The `chartrisk` command. Commands import what they need when they run, so that all start quickly."""

import os
import sys
import traceback
from typing import Annotated

import typer

from chartrisk.cli import (
    audit,
    database,
    evaluate,
    fhir,
    files,
    inspect,
    messages,
    models,
    monitor,
    outcomes,
    patients,
    site,
    training,
    users,
)
from chartrisk.cli.options import SiteOption, choose_site
from mappers.errors import ChartriskError, SettingsError

app = typer.Typer(
    help="Scores notes and labs from HL7 v2 and FHIR feeds, and writes RiskAssessments back.",
    no_args_is_help=True,
    add_completion=False,
    # Rich's tracebacks print local variables, which would be patient data.
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for module in (
    site,
    files,
    inspect,
    training,
    evaluate,
    outcomes,
    models,
    monitor,
    messages,
    patients,
    users,
    fhir,
    database,
    audit,
):
    app.add_typer(module.commands)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"chartrisk {version('chartrisk')}")
        raise typer.Exit


@app.callback()
def _before_command(
    folder: SiteOption = None,
    _version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    choose_site(folder)


def main() -> None:
    # Whatever a command writes may hold patient data.
    os.umask(0o077)
    # By default torch's threads spin for milliseconds between steps, which is ruinous on a busy host.
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    try:
        app(prog_name="chartrisk")
    except ChartriskError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, SettingsError) else 1)
    except OSError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)
    except Exception as error:
        # The text of an unforeseen error can quote a message, and `serve`'s output goes into logs.
        traceback.print_tb(error.__traceback__)
        print(
            f"Error: a fault in chartrisk ({type(error).__name__}). Please report the lines above.",
            file=sys.stderr,
        )
        sys.exit(1)
