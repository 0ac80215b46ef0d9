"""The models that a worker has loaded. It follows the registry, so a promotion needs no restart."""

import math
import time
from collections.abc import Collection
from typing import TYPE_CHECKING

import msgspec
from cachetools import LRUCache
from sqlalchemy import Connection, Engine

from chartrisk.site.folder import Site
from db import models
from db.log.chain import last_purge
from inference.bundle import Bundle, Manifest
from inference.selection.bands import with_thresholds
from mappers.episodes.builder import Definition, StreamBuilder
from mappers.episodes.drafts import Model
from mappers.errors import ChartriskError

if TYPE_CHECKING:
    from inference.scoring import Scorer

# Retention purges in batches, and loading the models again after each would stall scoring.
_SECONDS_BETWEEN_FORGETTING = 60


class Registry:
    def __init__(self, site: Site, engine: Engine) -> None:
        self._site = site
        self._engine = engine
        self._models: LRUCache[str, Model] = LRUCache(64)
        self._scorers: dict[str, Scorer] = {}
        self._forgot_at = -math.inf
        with engine.connect() as connection:
            self._purge = last_purge(connection)

    def forget_purged(self, connection: Connection) -> None:
        """After a purge, drops the models along with all that they have cached of patients' notes."""
        purge, now = last_purge(connection), time.monotonic()
        if purge != self._purge and now > self._forgot_at + _SECONDS_BETWEEN_FORGETTING:
            self._purge, self._forgot_at = purge, now
            self._models.clear()
            self._scorers.clear()

    def model(self, version: str) -> Model:
        if version not in self._models:
            with self._engine.connect() as connection:
                manifest_json, definition_json = models.load_description(connection, version)
            manifest = msgspec.json.decode(manifest_json, type=Manifest)
            definition = msgspec.json.decode(definition_json, type=Definition)
            youngest, oldest = manifest.ages or (0, math.inf)
            self._models[version] = Model(
                version=version,
                family=manifest.family,
                synthetic=manifest.synthetic,
                # In whole years, so a model that saw children of 2.4 to 17.6 scores those of 2 to 17.
                ages=(math.floor(youngest), oldest if math.isinf(oldest) else math.floor(oldest) + 1),
                builder=StreamBuilder(definition),
                # Bands and validity change no input, so they follow the task file as it is today.
                presentation=with_thresholds(
                    self._site.tasks.get(definition.task.name, definition.task).result, manifest.quantiles
                ),
            )
        return self._models[version]

    def scorer(self, version: str) -> "Scorer":
        if version not in self._scorers:
            from inference.scoring import Scorer

            with self._engine.connect() as connection:
                bundle = Bundle.from_files(models.load_files(connection, version))
            if bundle.version != version:
                raise ChartriskError(f"The stored files of model {version} are not that model's.")
            self._scorers[version] = Scorer(bundle)
        return self._scorers[version]

    def keep_only(self, versions: Collection[str]) -> None:
        """Frees retired models, but for the last one used, which may have more results to amend."""
        for version in [one for one in self._scorers if one not in versions][:-1]:
            del self._scorers[version]
