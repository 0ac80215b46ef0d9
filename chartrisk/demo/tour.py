"""`chartrisk demo`: the whole path once, through the same parts that a hospital's site runs."""

import os
import shlex
import shutil
import sys
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import msgspec
from msgspec.structs import replace
from sqlalchemy import Engine, text

from chartrisk import logs
from chartrisk.cli.options import actor
from chartrisk.cli.output import print_rows, progress_bars
from chartrisk.database import Database, open_database
from chartrisk.demo.cohort import Cohort
from chartrisk.etl.importing import Importer, map_pending
from chartrisk.etl.training import gather_examples, train_task
from chartrisk.registry.changes import promote
from chartrisk.registry.gates import gates_of
from chartrisk.registry.lookup import find_model
from chartrisk.serving.roles import roles_needed
from chartrisk.serving.supervisor import supervised
from chartrisk.site.folder import Site, create_site
from connectors.mllp.client import Client
from db import backlog
from db.connection import make_engine
from db.models import Change
from inference.design import SCRATCH
from inference.families import FAMILIES
from mappers.errors import ChartriskError, SettingsError
from mappers.hl7.ack import read_ack
from mappers.task import ModelChoice

_MARK = "SYNTHETIC.txt"
_WARNING = "Every patient here is synthetic. The numbers show the plumbing, and say nothing about accuracy."
_PATIENCE_SECONDS = 180

_RISKS = """SELECT patient_identifier, task, outcome, round(probability::numeric, 2) AS probability, band
FROM audit.predictions WHERE is_latest AND mode = 'live' AND probability IS NOT NULL
ORDER BY patient_identifier, task"""
_INPUTS = """SELECT p.patient_identifier, p.model_version, i.item,
    round(i.value::numeric, 1) AS value, i.unit, d.destination
FROM audit.predictions p
JOIN audit.prediction_inputs i USING (prediction_id)
JOIN audit.deliveries d USING (prediction_id)
WHERE p.patient_identifier = '{patient}' AND p.is_latest AND i.kind = 'coded' AND d.outcome = 'delivered'"""


def run_demo(folder: Path, seed: int) -> None:
    if os.environ.get("CHARTRISK_DATABASE_URL"):
        raise SettingsError(
            "The demo keeps its synthetic patients in its own database. Unset CHARTRISK_DATABASE_URL."
        )
    logs.configure()
    # Any free ports, so that the demo runs beside a site that is serving.
    os.environ.update(CHARTRISK_MLLP_PORT="0", CHARTRISK_HTTP_PORT="0")
    print(_WARNING)
    site = _new_site(folder)
    cohort = Cohort(site.catalogue, seed, datetime.now(UTC).replace(microsecond=0))
    with open_database(site) as database:
        _step("Importing a synthetic history")
        _import_history(site, database.engine, cohort)
        _step("Training a small model for each task, with no download")
        _train_all(site, database.engine, seed)
        _step("Replaying a feed over MLLP")
        _replay(site, database.engine, cohort)
        _show(site, database)
    _step("Keep this site running, to take messages on port 2575")
    program = sys.argv[0] if Path(sys.argv[0]).name == "chartrisk" else "chartrisk"
    print(
        shlex.join(
            ["chartrisk" if shutil.which("chartrisk") == program else program, "serve", "--site", str(folder)]
        )
    )


def _step(title: str) -> None:
    print(f"\n== {title}", flush=True)


def _new_site(folder: Path) -> Site:
    if (folder / _MARK).is_file():
        from db.server import embedded

        if not embedded.stop_lingering(folder.resolve() / "state"):
            raise SettingsError(
                f"The demo site in {folder} is being served. Stop it first, or name another folder."
            )
        shutil.rmtree(folder)
    create_site(folder, "demo")
    (folder / _MARK).write_text(f"{_WARNING}\n`chartrisk demo` replaces this folder.\n")
    return Site(folder)


def _import_history(site: Site, engine: Engine, cohort: Cohort) -> None:
    path = site.folder / "history.hl7"
    path.write_bytes(b"\n".join(cohort.history()))
    importer = Importer(site, engine, feed=None, source=None)
    with progress_bars() as progress:
        importer.read([path], progress)
        map_pending(site, engine, progress)
    print(f"{importer.counts['new']} messages")


def _train_all(site: Site, engine: Engine, seed: int) -> None:
    for task in sorted(site.tasks.values(), key=lambda task: task.follows is not None):
        with progress_bars() as progress:
            found, _ = gather_examples(site, engine, task.name, progress)
            bundle = train_task(
                site,
                engine,
                task.name,
                found,
                model=_small(task.model),
                seed=seed,
                actor=actor(),
                progress=progress,
            )
        with engine.begin() as connection:
            gates = gates_of(connection, site, find_model(connection, bundle.version))
            promote(connection, site, bundle.version, gates, Change(actor(), "the demo"), override=True)
        print(
            f"{task.name}: {bundle.manifest.family} on {len(found)} stays, live as {bundle.version}",
            flush=True,
        )


def _small(model: ModelChoice) -> ModelChoice:
    """The task's own family alone, with no download."""
    encoder = SCRATCH if FAMILIES[model.named].design.text == "transformer" else None
    options = {**model.options, "members": 1, "epochs": 10}
    return replace(model, family=model.named, encoder=encoder, options=options)


def _replay(site: Site, engine: Engine, cohort: Cohort) -> None:
    feed = list(cohort.live())
    (site.folder / "feed.hl7").write_bytes(b"\n".join(feed))
    with supervised(site.folder, roles_needed(site)) as addresses:
        host, _, port = addresses["feed main"].rpartition(":")
        with Client(host, int(port)) as client:
            accepted = sum(read_ack(client.send(message) or b"").accepted for message in feed)
        print(f"{accepted} of {len(feed)} messages acknowledged on {host}:{port}")
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while True:
            with engine.connect() as connection:
                if not any(backlog.depths(connection, within=timedelta(seconds=5)).values()):
                    return
            if time.monotonic() > deadline:
                raise ChartriskError("The engine did not finish the feed. The log lines above may say why.")
            time.sleep(0.2)


def _show(site: Site, database: Database) -> None:
    auditor = make_engine(database.urls["auditor"])
    with auditor.connect() as connection:
        risks = [row._asdict() for row in connection.execute(text(_RISKS))]
        if not risks:
            raise ChartriskError("The engine gave no result. The log lines above may say why.")
        patient = risks[0]["patient_identifier"]
        query = _INPUTS.format(patient=patient)
        inputs = [row._asdict() for row in connection.execute(text(query))]
    auditor.dispose()
    _step("Risks of synthetic patients")
    print_rows(risks)
    _step(f"One RiskAssessment, from {site.folder / 'results'}, less its narrative and basis")
    lines = [
        line
        for path in sorted((site.folder / "results").glob("*.ndjson"))
        for line in path.read_bytes().splitlines()
    ]
    resource = [
        one for one in map(msgspec.json.decode, lines) if one["subject"]["identifier"]["value"] == patient
    ][-1]
    for name, value in resource.items():
        if name not in ("text", "basis", "contained"):
            print(f"{name}: {msgspec.json.encode(value).decode()}")
    _step("An auditor's query: which values was that from, and where did it go?")
    print(query + ";\n")
    print_rows(inputs)
