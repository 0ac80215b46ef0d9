"""`chartrisk monitor`."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from chartrisk.cli.options import JsonOption, SiteOption, open_site
from chartrisk.cli.output import note, print_json, print_rows, printable

if TYPE_CHECKING:
    from chartrisk.monitoring.accuracy import Accuracy
    from chartrisk.monitoring.inputs.changes import Series
    from chartrisk.monitoring.reception import Reception
    from chartrisk.monitoring.report import Report
    from chartrisk.monitoring.volume import Volume

commands = typer.Typer()

_HIDDEN = "-"
_COLUMNS = {
    "auroc": "auroc",
    "auprc": "auprc",
    "ece": "calibration_error",
    "observed_expected": "observed/expected",
}


@commands.command()
def monitor(
    task: Annotated[str | None, typer.Argument(metavar="[TASK]", help="By default, every task.")] = None,
    as_json: JsonOption = False,
    folder: SiteOption = None,
) -> None:
    """Report on the live and shadow models: accuracy as outcomes mature, alert volume and drift."""
    from chartrisk.database import open_database
    from chartrisk.monitoring.report import report
    from chartrisk.site.toml_files import require_known
    from db import models
    from db.connection import clock

    site = open_site(folder)
    with open_database(site) as database, database.engine.connect() as connection:
        in_use = models.versions_in_use(connection)
        if task is not None:
            require_known("task", [task], {*site.tasks, *(name for name, _ in in_use)})
        now = clock(connection)
        made = [
            report(connection, site, version, mode, now)
            for (name, mode), version in sorted(in_use.items())
            if task in (None, name)
        ]
    if not made:
        note("There is no live or shadow model to report on. `chartrisk train TASK` makes one.")
    elif as_json:
        print_json(made)
    else:
        for one in made:
            print_report(one)
        print(f"{_HIDDEN} marks a figure that has too few patients behind it.")


def print_report(report: "Report") -> None:
    print(printable(f"{report.task}: {report.mode} model {report.model_version}\n"))
    for finding in report.findings:
        print(printable(f"! {finding.text}"))
    if not report.findings:
        print("No findings.")
    _print_accuracy(report.accuracy)
    _print_volume(report.volume)
    _print_cards(report.cards)
    _print_drift(report.drift)
    print()


def _print_accuracy(found: "Accuracy") -> None:
    from chartrisk.monitoring.accuracy import in_words

    print(f"\nStays scored: {found.scored}. Outcome known: {found.matured}. Waiting: {found.waiting}.")
    if not found.groups:
        print("Too few outcomes are known to measure the model.")
        return
    columns = {name: heading for name, heading in _COLUMNS.items() if name in found.groups[0].metrics}
    _table(
        [
            {"group": one.group, "stays": one.stays}
            | {
                heading: in_words(one.metrics[name]) if name in one.metrics else None
                for name, heading in columns.items()
            }
            for one in found.groups
        ]
    )
    _table(
        [
            {
                "outcome": one.key,
                "stays": row.stays,
                "predicted": f"{row.predicted:.2f}",
                "observed": in_words(row.observed),
            }
            for one in found.classes
            for row in one.reliability
        ]
    )


def _print_volume(found: "Volume") -> None:
    print(f"\nPatients assessed: {found.patients}. Days: {found.days:.3g}.")
    _table(
        [
            {
                "band": one.band or "none",
                "results": one.results,
                "per_day": one.results_per_day and round(one.results_per_day, 1),
                "patients": one.patients,
                "per_100_patients": one.per_100_patients and round(one.per_100_patients, 1),
            }
            for one in found.bands
        ]
    )
    _table(
        [
            {
                "no_number": one.action,
                "patients": one.patients,
                "still": one.patients_still,
                "reason": one.reason,
            }
            for one in found.abstentions
        ]
    )


def _print_cards(found: "Reception") -> None:
    if found.given:
        _table([{"cards": found.given, "accepted": found.accepted, "overridden": found.overridden}])
        _table([{"overridden_as": reason, "cards": count} for reason, count in found.reasons.items()])


def _print_drift(found: Sequence["Series"]) -> None:
    def percent(share: float | None) -> str | None:
        return None if share is None else f"{share:.0%}"

    _table(
        [
            {
                "series": one.item,
                "unit": one.unit,
                "median_before": one.reference.median,
                "median_now": one.recent.median,
                "missing_before": percent(one.reference.missing),
                "missing_now": percent(one.recent.missing),
            }
            for one in found
        ]
    )


def _table(rows: Sequence[Mapping[str, object]]) -> None:
    if rows:
        print()
        print_rows(
            [{name: _HIDDEN if value is None else value for name, value in row.items()} for row in rows]
        )
