"""Moves a model between sites as one file."""

from pathlib import Path

import msgspec
from sqlalchemy import Connection

from chartrisk.etl.training import DEFINITION
from chartrisk.site.folder import Site
from chartrisk.tables.destination import check_destination
from db import models
from db.log.events import log_access
from inference.bundle import Bundle
from mappers.episodes.builder import Definition, StreamBuilder
from mappers.errors import ChartriskError


def export_model(connection: Connection, version: str, out: Path, actor: str) -> None:
    check_destination(out)
    log_access(connection, actor, "models export", f"model {version}")
    Bundle.from_files(models.load_files(connection, version)).save(out)


def import_model(connection: Connection, site: Site, path: Path, actor: str) -> str:
    """Registers it in shadow, having shown that it loads and that this site can give it its inputs."""
    from inference.scoring import Scorer

    bundle = Bundle.load(path)
    if DEFINITION not in bundle.files:
        raise ChartriskError(
            f"{path} was trained on a table, so it does not say how to build its inputs from a feed."
        )
    try:
        definition = msgspec.json.decode(bundle.files[DEFINITION], type=Definition)
    except msgspec.DecodeError as error:
        raise ChartriskError(f"The stream definition in {path} cannot be read: {error}.") from None
    for key in definition.task.labs.items:
        pinned, here = definition.items[key].unit, site.catalogue.items.get(key)
        if here is None or here.unit != pinned:
            found = f"has it in {here.unit}" if here else "lacks it"
            raise ChartriskError(f"The model takes {key} in {pinned}, and this site's catalogue {found}.")
    StreamBuilder(definition)
    Scorer(bundle)
    models.register(
        connection,
        version=bundle.version,
        task=definition.task.name,
        manifest=bundle.manifest,
        definition=bundle.files[DEFINITION],
        files=bundle.files,
        actor=actor,
        event="imported",
    )
    return bundle.version
