"""Loads the task files, and checks them against the catalogue, the text rules and each other."""

from collections.abc import Collection, Mapping
from pathlib import Path

from chartrisk.site.toml_files import convert, read_toml, require_known
from inference.families import design_of
from mappers.errors import SettingsError
from mappers.labs.catalogue import Catalogue
from mappers.task import Task
from mappers.text.rules import TextRules


def load_tasks(etc: Path, catalogue: Catalogue, rules: TextRules, feeds: Collection[str]) -> dict[str, Task]:
    paths = {path.stem: path for path in sorted((etc / "tasks").glob("[!.]*.toml"))}
    tasks = {name: convert({**read_toml(path), "name": name}, Task, path) for name, path in paths.items()}
    for name, task in tasks.items():
        try:
            _check(task, tasks, catalogue, feeds)
            rules.check_policy(task.text)
            design_of(task.model)
        except SettingsError as error:
            raise SettingsError(f"{paths[name]}: {error}") from None
    return tasks


def _check(task: Task, tasks: Mapping[str, Task], catalogue: Catalogue, feeds: Collection[str]) -> None:
    procedures = catalogue.procedures
    require_known("labs.items", task.labs.items, catalogue.items)
    require_known("labs.pick_by_item", task.labs.pick_by_item, task.labs.items)
    require_known("window.anchor", [task.window.anchor], ["arrival", *procedures])
    require_known("minimum.feeds", task.minimum.feeds, feeds)
    for outcome in task.outcome.classes:
        require_known("outcome.classes.ordered", outcome.ordered, procedures)
        require_known("outcome.classes.culture", filter(None, [outcome.culture]), procedures)
    if task.follows:
        require_known("follows", [task.follows], [name for name, other in tasks.items() if not other.follows])
    if task.outcome.shape != "multiclass" and any(outcome.otherwise for outcome in task.outcome.classes):
        raise SettingsError("outcome.classes.otherwise is only for a multiclass outcome")
    if task.minimum.labs > len(task.labs.items):
        raise SettingsError("minimum.labs is more than the number of labs.items")
