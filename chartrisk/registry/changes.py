"""Changes to which model reaches charts. Each is logged with who made it and why."""

from collections.abc import Sequence

from sqlalchemy import Connection

from chartrisk.registry.gates import Gate
from chartrisk.registry.lookup import definition_of, find_model, manifest_of
from chartrisk.site.folder import Site
from chartrisk.site.toml_files import require_known
from db import models
from db.connection import Lock, lock
from db.models import Change, Registered
from mappers.errors import ChartriskError, SettingsError


def check_promotable(connection: Connection, site: Site, model: Registered) -> None:
    """What no override can set aside."""
    if model.mode == "recalled":
        raise ChartriskError(f"Model {model.version} was recalled, and cannot go live again.")
    if manifest_of(model).synthetic and site.settings.kind != "demo":
        raise ChartriskError("A model trained on synthetic data can go live only in a demo site.")
    leader = definition_of(connection, model).task.follows
    if leader and (leader, "live") not in models.versions_in_use(connection):
        raise ChartriskError(f"{model.task} follows {leader}, which has no live model. Promote one first.")


def promote(
    connection: Connection, site: Site, version: str, gates: Sequence[Gate], change: Change, override: bool
) -> None:
    lock(connection, Lock.MODELS)
    model = find_model(connection, version)
    check_promotable(connection, site, model)
    failed = [gate.name for gate in gates if not gate.met]
    if failed and not override:
        raise ChartriskError(
            f"Model {model.version} has not met these gates: {', '.join(failed)}. "
            "Let it run in shadow, or give --override with a --reason, which is logged."
        )
    if failed:
        _require_reason(change)
    if model.mode != "live":
        change = Change(change.actor, change.reason.strip() or "it met its gates")
        event = "promoted_by_override" if failed else "promoted"
        models.put_in_use(connection, model.task, model.version, "live", event, change, gates)


def roll_back(connection: Connection, task: str, change: Change) -> str | None:
    """Takes back the task's last promotion. Returns the version that is live again, if one was before."""
    lock(connection, Lock.MODELS)
    own = {model.version: model for model in models.list_models(connection) if model.task == task}
    # Each version that is live or could be again, the newest last.
    promoted: list[str] = []
    for event in models.events_of(connection, task):
        version = event["model_version"]
        if event["event"].startswith("promoted"):
            promoted = [*(one for one in promoted if one != version), version]
        elif event["event"] == "rolled_back":
            promoted.remove(version)
    live = next((model for model in own.values() if model.mode == "live"), None)
    earlier = [version for version in promoted if own[version].mode in ("retired", "shadow")]
    if live is None and not earlier:
        raise ChartriskError(f"{task} has no live model and no earlier one. See `chartrisk models list`.")
    if live:
        models.take_out_of_use(connection, live, "rolled_back", change)
    if earlier:
        models.put_in_use(connection, task, earlier[-1], "live", "restored", change)
    return earlier[-1] if earlier else None


def recall(connection: Connection, version: str, change: Change) -> Registered:
    _require_reason(change)
    lock(connection, Lock.MODELS)
    model = find_model(connection, version)
    if not model.version.startswith(version.lower()):
        raise SettingsError("A recall cannot be undone, so it takes a version and not a task's name.")
    if model.mode != "recalled":
        models.take_out_of_use(connection, model, "recalled", change)
    return model


def set_paused(connection: Connection, site: Site, task: str, paused: bool, change: Change) -> None:
    lock(connection, Lock.MODELS)
    require_known("task", [task], {*site.tasks, *(model.task for model in models.list_models(connection))})
    if (task in models.paused_tasks(connection)) != paused:
        models.set_paused(connection, task, paused, change)


def _require_reason(change: Change) -> None:
    if not change.reason.strip():
        raise SettingsError("Say why with --reason. It is logged with your name.")
