"""Which model may go live."""

import msgspec
from sqlalchemy import Connection

from chartrisk.site import Site
from db import models
from inference.bundle import Manifest
from mappers.episodes.builder import Definition
from mappers.errors import ChartriskError

_SHORTEST_PREFIX = 4


def promote_model(
    connection: Connection, site: Site, name: str, actor: str, reason: str
) -> models.Registered:
    registered = models.list_models(connection)
    named = [model for model in registered if (model.task, model.mode) == (name, "shadow")] or [
        model for model in registered if len(name) >= _SHORTEST_PREFIX and model.version.startswith(name)
    ]
    if len(named) != 1:
        raise ChartriskError(f"{name!r} names no one version or shadow model. See `chartrisk models list`.")
    model = named[0]
    manifest, definition = models.load_description(connection, model.version)
    if msgspec.json.decode(manifest, type=Manifest).synthetic and site.settings.kind != "demo":
        raise ChartriskError("A model trained on synthetic data can go live only in a demo site.")
    leader = msgspec.json.decode(definition, type=Definition).task.follows
    if leader and (leader, "live") not in models.versions_in_use(connection):
        raise ChartriskError(f"{model.task} follows {leader}, which has no live model. Promote one first.")
    if model.mode != "live":
        models.promote(connection, model, actor, reason)
    return model
