"""A site for tests, driven as its users drive it: by the command line, sockets and SQL."""

import json
import os
import random
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from datetime import timedelta

import httpx
import psycopg
from psycopg.rows import dict_row

from connectors.mllp.client import Client
from db.server import embedded
from mappers.hl7.ack import read_ack
from tests.hospital import ARRIVAL, MRN_SYSTEM, Child

FEVER = """
title = "Test task"
[cohort]
classes = ["inpatient"]
[labs]
items = ["crp", "wbc", "temperature"]
[minimum]
labs = 1
[[outcome.classes]]
key = "sick"
name = "Test outcome"
diagnoses = ["J15.7"]
[model]
family = "logistic"
options = { members = 1 }
[gates]
min_events = 0
min_auroc = 0
max_calibration_error = 1
min_shadow_days = 0
[result]
bands = [{ name = "low", from_probability = 0 }, { name = "raised", from_probability = 0.5 }]
"""


def history(count=120):
    """Stays in which a high CRP goes with the outcome."""
    chance = random.Random(0)
    for number in range(count):
        child = Child(
            f"H{number}", arrival=ARRIVAL - timedelta(days=number), born=f"{2012 + number % 12}0115"
        )
        sick = number % 2
        yield child.admit()
        yield child.labs(10, crp=round(max(1, chance.gauss(30 + 60 * sick, 22))), wbc=chance.randint(5, 14))
        yield child.note(20, chance.choice(["Dry cough.", "Wet cough.", "Wheeze."]))
        yield child.discharge(3000, "J15.7" if sick else "J13")


def eventually(probe, seconds=60):
    """The first true value that `probe` gives."""
    deadline = time.monotonic() + seconds
    while not (value := probe()):
        assert time.monotonic() < deadline, f"still {value!r} after {seconds} s"
        time.sleep(0.05)
    return value


def chartrisk(*arguments, status=0, env=None, **options):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("CHARTRISK_")}
    done = subprocess.run(
        [sys.executable, "-P", "-m", "chartrisk", *map(str, arguments)],
        env=environment | (env or {}),
        capture_output=True,
        text=True,
        check=False,
        **options,
    )
    assert done.returncode == status, done.stdout + done.stderr
    assert "a fault in chartrisk" not in done.stderr
    return done


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


class SiteFolder:
    def __init__(self, folder):
        self.folder = folder
        self.env = {"CHARTRISK_SITE": str(folder), "CHARTRISK_MLLP_PORT": "0", "CHARTRISK_HTTP_PORT": "0"}

    @classmethod
    def init(cls, folder, *options, tasks=None):
        chartrisk("init", folder, *options)
        site = cls(folder)
        site.edit("[authorities]\n", f'[authorities]\nHOSP = "{MRN_SYSTEM}"\n')
        for name, text in (tasks or {}).items():
            (folder / "etc/tasks" / f"{name}.toml").write_text(text)
        return site

    def edit(self, old, new, file="settings.toml"):
        path = self.folder / "etc" / file
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new, 1))

    def configure(self, tables):
        with (self.folder / "etc/settings.toml").open("a") as settings:
            settings.write("\n" + tables)

    def run(self, *arguments, status=0):
        return chartrisk(*arguments, status=status, env=self.env)

    def rows(self, *arguments, status=0):
        return json_lines(self.run(*arguments, "--json", status=status).stdout)

    def load(self, messages, *options, status=0):
        path = self.folder / "history.hl7"
        path.write_bytes(b"\n".join(messages))
        return self.rows("import", path, *options, status=status)[0]

    def sql(self, query, *parameters, role="auditor"):
        with embedded.running(self.folder / "state") as server:
            url = server.superuser_url if role == "superuser" else server.url(role)
            with psycopg.connect(url, row_factory=dict_row) as connection:
                cursor = connection.execute(query, parameters or None)
                return cursor.fetchall() if cursor.description is not None else None

    def predictions(self, child):
        query = "SELECT * FROM audit.predictions WHERE patient_identifier = %s ORDER BY prediction_id"
        return self.sql(query, child.number)

    def results(self):
        files = sorted((self.folder / "results").glob("*.ndjson"))
        return [row for path in files for row in json_lines(path.read_text())]

    @contextmanager
    def serving(self, *options):
        """`chartrisk serve`, which must stop cleanly and log no fault."""
        log = self.folder / "serve.log"
        command = [sys.executable, "-P", "-m", "chartrisk", "serve", *options]
        with (
            log.open("a") as errors,
            subprocess.Popen(
                command, env=os.environ | self.env, stdout=subprocess.PIPE, stderr=errors, text=True
            ) as process,
        ):
            try:
                ports = {}
                while not (line := process.stdout.readline()).startswith("Ready"):
                    assert line, log.read_text()
                    name, port = re.fullmatch(r"Listening: (?:feed )?(\S+) on .*:(\d+)\n", line).groups()
                    ports[name] = int(port)
                yield Serving(self, process, ports)
            finally:
                killed = process.poll() is not None
                process.terminate()
        assert killed or process.returncode == 0, log.read_text()
        assert not re.search(
            'Traceback|_failed".*"at"|"at".*(mapping|scoring|sender)_failed', log.read_text()
        ), log.read_text()


class Serving:
    def __init__(self, site, process, ports):
        self.site, self.process, self.ports = site, process, ports

    def send(self, *messages, feed="main"):
        with Client("127.0.0.1", self.ports[feed]) as client:
            return [reply and read_ack(reply) for reply in map(client.send, messages)]

    def http(self, method, path, **options):
        return httpx.request(
            method, f"http://127.0.0.1:{self.ports['http']}{path}", trust_env=False, **options
        )

    def push(self, resource, source="fhir"):
        secret = (self.site.folder / "secrets/hook").read_text().strip()
        path = f"/fhir-hook/{source}/{resource['resourceType']}/{resource['id']}"
        return self.http("PUT", path, json=resource, headers={"Authorization": f"Bearer {secret}"})

    def settle(self, seconds=120):
        """Waits until every message is mapped, scored and, unless it is failing, delivered."""
        query = """SELECT NOT EXISTS (SELECT FROM engine.messages WHERE status = 'pending')
            AND NOT EXISTS (SELECT FROM engine.rescores WHERE due_at < now() + interval '1 s')
            AND NOT EXISTS (SELECT FROM engine.outbox WHERE attempts = 0 AND due_at < now() + interval '1 s')
            AS idle"""
        eventually(lambda: self.site.sql(query, role="engine")[0]["idle"], seconds)

    def hears(self, *messages, feed="main"):
        assert all(ack.accepted for ack in self.send(*messages, feed=feed))
        self.settle()
