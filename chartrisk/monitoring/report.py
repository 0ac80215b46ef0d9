"""One model's monitoring report. It holds no patient data."""

from datetime import datetime

import msgspec
from msgspec import Struct
from sqlalchemy import Connection

from chartrisk.monitoring.accuracy import Accuracy, accuracy, accuracy_findings
from chartrisk.monitoring.findings import Finding
from chartrisk.monitoring.inputs.changes import Series, changes
from chartrisk.monitoring.prospective import observed
from chartrisk.monitoring.reception import Reception, reception
from chartrisk.monitoring.volume import Volume, volume
from chartrisk.site.folder import Site
from db import models
from mappers.episodes.builder import Definition
from mappers.prediction import Mode


class Report(Struct, frozen=True, kw_only=True):
    task: str
    model_version: str
    mode: Mode
    made_at: datetime
    findings: list[Finding]
    accuracy: Accuracy
    volume: Volume
    drift: list[Series]
    cards: Reception


def report(connection: Connection, site: Site, version: str, mode: Mode, now: datetime) -> Report:
    definition = msgspec.json.decode(models.load_description(connection, version)[1], type=Definition)
    # The gates are the site's policy, so they follow the task file as it is today.
    gates = site.tasks.get(definition.task.name, definition.task).gates
    measured = accuracy(observed(connection, version, now))
    series, findings = changes(connection, version, definition, site.catalogue, now)
    return Report(
        task=definition.task.name,
        model_version=version,
        mode=mode,
        made_at=now,
        findings=[*findings, *accuracy_findings(measured, gates)],
        accuracy=measured,
        volume=volume(connection, version, now),
        drift=series,
        cards=reception(connection, version, now),
    )
