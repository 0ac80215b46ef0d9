"""Scheduled retraining. It only ever yields a shadow model, which a person must promote."""

import subprocess
import sys
import threading
from datetime import timedelta

import structlog
from sqlalchemy import Connection, Engine

from chartrisk.site.folder import Site
from db import models
from db.connection import clock

log = structlog.get_logger()

_LOOK_SECONDS = 0.2


def retrain(site: Site, engine: Engine, stop: threading.Event) -> None:
    """One task at a time, each in a process of its own, so that the steward stays small."""
    for task in site.tasks:
        with engine.connect() as connection:
            reason = why_not(connection, site, task)
        if reason:
            log.debug("retraining_not_due", task=task, reason=reason)
        elif not stop.is_set():
            _train_in_child(site, task, stop)


def why_not(connection: Connection, site: Site, task: str) -> str | None:
    """Why the task is not to be trained now, if it is not."""
    own = [model for model in models.list_models(connection) if model.task == task]
    in_use = {model.mode: model.version for model in own}
    days = site.settings.monitoring.retrain_days
    if days is None or "live" not in in_use:
        return "it has no live model" if days else "retraining is off"
    if task in models.paused_tasks(connection):
        return "it is paused"
    if (clock(connection) - own[-1].created_at) / timedelta(days=1) < days:
        return "its newest model is too young"
    if "shadow" in in_use:
        # Counted as the gate counts it, so that a model is not replaced before it could be promoted.
        served = models.time_scoring(connection, in_use["shadow"]) or timedelta(0)
        if served / timedelta(days=1) < site.tasks[task].gates.min_shadow_days:
            return "its shadow model has not yet had its time in shadow"
    return None


def _train_in_child(site: Site, task: str, stop: threading.Event) -> None:
    command = [sys.executable, "-P", "-m", "chartrisk.monitoring.candidate", str(site.folder), task]
    # The child ends when its standard input closes, which also happens if this process is killed.
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, process_group=0
    ) as child:
        while child.poll() is None:
            if stop.wait(_LOOK_SECONDS):
                log.info("retraining_stopped", task=task)
                return
    if child.returncode:
        log.error("retraining_failed", task=task, status=child.returncode)
