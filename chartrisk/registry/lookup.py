"""Finds the model that a user names."""

import msgspec
from sqlalchemy import Connection

from db import models
from inference.bundle import Manifest
from mappers.episodes.builder import Definition
from mappers.errors import ChartriskError

_SHORTEST_PREFIX = 4


def find_model(connection: Connection, name: str) -> models.Registered:
    """By its version or the start of it, or by a task, which means its shadow model and else its live one."""
    registered = models.list_models(connection)
    for mode in ("shadow", "live"):
        for model in registered:
            if (model.task, model.mode) == (name, mode):
                return model
    named = [
        one for one in registered if len(name) >= _SHORTEST_PREFIX and one.version.startswith(name.lower())
    ]
    if len(named) != 1:
        raise ChartriskError(
            f"{name!r} names no one model, and no task that has one. See `chartrisk models list`."
        )
    return named[0]


def manifest_of(model: models.Registered) -> Manifest:
    return msgspec.json.decode(model.manifest, type=Manifest)


def definition_of(connection: Connection, model: models.Registered) -> Definition:
    return msgspec.json.decode(models.load_description(connection, model.version)[1], type=Definition)
