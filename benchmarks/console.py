"""Times each page of the console on a demo site that holds a million messages and a million predictions.

python -m benchmarks.console [DIR]

A site that is named is kept, and is filled only once.
"""

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx
import psycopg
from starlette.responses import Response

from chartrisk.console.access.sessions import open_session
from chartrisk.console.access.viewer import ROLES, Viewer
from chartrisk.database import open_database
from chartrisk.serving.supervisor import supervised
from chartrisk.site.folder import Site, is_site
from db.server import embedded

STAYS = 100_000
EACH = 10
CURRENT = 1000
ROUNDS = 7
TASK = "mycoplasma"
# Ids start above the demo's own.
FIRST = 100_000

# Every stay is a copy of one from the demo, over the last 100 days. Only the current stays keep their facts
# and inputs, which pages read by key. The hashes are not a valid chain.
_FILL = f"""
SET session_replication_role = replica;
SET synchronous_commit = off;
CREATE TEMP TABLE original AS
SELECT d.patient_identifier AS number, d.body #>> '{{subject,identifiers,0,0}}' AS authority,
    d.body::text AS detail, d.body ->> 'expires_at' AS expires, e.summary, e.model_version,
    a.id::text AS assessment, a.identifier_id, a.standing::text
FROM log.entries e JOIN log.details d USING (seq) JOIN engine.assessments a ON a.id = e.assessment
WHERE e.task = '{TASK}' AND e.action = 'scored' ORDER BY seq DESC LIMIT 1;
CREATE TEMP TABLE sent AS
SELECT DISTINCT ON (left(type, 3)) type, raw, body::text FROM original JOIN engine.facts USING (identifier_id)
JOIN engine.messages ON id = message_id WHERE type ~ '^(ADT|ORU)' ORDER BY left(type, 3), id;
CREATE TEMP VIEW stays AS
SELECT {FIRST} + n AS id, 'B' || n AS number, lpad(to_hex(n), 32, '0')::uuid AS assessment,
    n >= {STAYS - CURRENT} AS is_current
FROM generate_series(0, {STAYS - 1}) n;
CREATE TEMP VIEW events AS
SELECT {FIRST} + n AS id, {FIRST} + n / {EACH} AS patient, 'B' || n / {EACH} AS number,
    n % {EACH} = 0 AS is_first, n / {EACH} >= {STAYS - CURRENT} AS is_current,
    lpad(to_hex(n / {EACH}), 32, '0')::uuid AS assessment,
    now() - ({STAYS * EACH} - n) * interval '8.64 s' AS at
FROM generate_series(0, {STAYS * EACH - 1}) n;
ANALYZE original, sent;

INSERT INTO engine.identifiers SELECT s.id, authority, s.number, s.id FROM stays s, original;
INSERT INTO engine.messages (id, received_at, source, format, imported, control_id, type, digest, status,
    mapping, skips, raw) OVERRIDING SYSTEM VALUE
SELECT id, at, 'main', 'hl7', false, 'C' || id,
    CASE WHEN is_first THEN adt.type ELSE oru.type END, int8send(id),
    CASE WHEN id % 5000 = 1 THEN 'failed' ELSE 'mapped' END, 1,
    CASE WHEN id % 10 = 3 THEN format(
        '[{{"where":"OBX[1]","reason":"unmapped","code":["X%1$s","L","Local test %1$s"],"unit":"mg/L"}}]',
        id % 601
    )::json END,
    CASE WHEN is_first THEN adt.raw ELSE oru.raw END
FROM events, (SELECT * FROM sent WHERE type ~ '^ADT' LIMIT 1) adt,
    (SELECT * FROM sent WHERE type ~ '^ORU' LIMIT 1) oru;
INSERT INTO engine.facts
SELECT id, 1, patient, CASE WHEN NOT is_current THEN '[]' ELSE (
    SELECT replace(replace(body, o.number, e.number), '"location":"', '"location":"W' || patient % 30 || ' ')
    FROM sent, original o WHERE (type ~ '^ADT') = is_first
) END::json FROM events e;
INSERT INTO log.entries
SELECT id, at, 'prediction', 'scored', '{TASK}', model_version, e.assessment, NULL, summary,
    '\\x00', '\\x00'
FROM events e, original;
INSERT INTO log.details (seq, salt, body)
SELECT id, '\\x00', CASE WHEN is_current THEN replace(detail, o.number, e.number)
    ELSE '{{"subject":{{"identifiers":[["' || authority || '","' || e.number || '"]]}}}}' END::json
FROM events e, original o;
INSERT INTO engine.assessments
SELECT s.assessment, id, replace(
    replace(replace(standing, o.number, s.number), o.assessment, s.assessment::text),
    expires, CASE WHEN is_current THEN expires ELSE '2020-01-01T00:00:00Z' END
)::json FROM stays s, original o;
INSERT INTO engine.patients
SELECT id, format('{{"identifiers":[["%s","%s"]]}}', authority, s.number)::json, NULL, NULL,
    CASE WHEN id % 200 = 0 THEN ARRAY['held: for the benchmark'] ELSE '{{}}' END
FROM stays s, original;
INSERT INTO engine.outbox (destination, assessment, prediction, state, due_at, attempts, reason)
SELECT 'results', assessment, id, 'dead', NULL, 1, 'refused' FROM events WHERE id % 2000 = 0;
INSERT INTO log.access (accessed_at, actor, action, target)
SELECT at, 'user-' || id % 50, 'console result', 'prediction ' || id || ', patient ' || patient FROM events;
"""


def fill(site: Site) -> None:
    with (
        embedded.running(site.state) as server,
        psycopg.connect(server.superuser_url, autocommit=True) as connection,
    ):
        if not connection.execute("SELECT 1 FROM engine.messages WHERE id = %s", [FIRST]).fetchone():
            started = time.monotonic()
            connection.execute(_FILL)
            connection.execute("VACUUM ANALYZE")
            print(f"Filled in {time.monotonic() - started:.0f} s")


def addresses(client: httpx.Client) -> Iterator[str]:
    patient, last = FIRST + STAYS - 1, FIRST + STAYS * EACH - 1
    day = (datetime.now(UTC) - timedelta(days=50)).date()
    period, ward = f"since={day}&until={day}", f"/ward?task={TASK}"
    yield from (ward, f"{ward}&page=15", f"{ward}&place=W17", f"/ward/patient/{patient}")
    yield re.findall(r"/ward/result/[\w-]+", client.get(f"/ward/patient/{patient}").text)[0]
    yield from ("/status", "/deliveries", "/codes", "/identities", f"/identities/{patient}")
    yield from ("/messages", f"/messages/{last}", f"/messages?patient={FIRST}", f"/messages?like={FIRST}")
    yield from (f"/messages?{query}" for query in (period, "status=failed", "status=skipped", "type=none"))
    yield from ("/predictions", f"/predictions/{last}", f"/predictions?patient={FIRST}")
    yield from (f"/predictions?{query}" for query in (period, "mode=shadow", "action=withdrawn", "task=none"))
    yield from ("/access", f"/access?patient={FIRST}", "/access?actor=none", f"/access?{period}")
    yield from ("/chain", "/export", "/accounts", "/models")
    yield re.findall(r"/models/\w+", client.get("/models").text)[-1]


def measure(site: Site) -> None:
    with open_database(site) as database, supervised(site.folder, ["web"]) as listening:
        signed_in = Response()
        with database.engine.begin() as connection:
            viewer = Viewer(name="benchmark", roles=frozenset(ROLES))
            open_session(connection, site.settings.http, viewer, signed_in, "the benchmark")
        cookie = {"Cookie": signed_in.headers["set-cookie"].partition(";")[0]}
        with httpx.Client(
            base_url=f"http://{listening['http']}", headers=cookie, trust_env=False, timeout=60
        ) as client:
            print(f"{'Page':<56}{'first, ms':>10}{f'median of {ROUNDS}':>14}")
            for address in addresses(client):
                first, *rest = (
                    1000 * client.get(address).raise_for_status().elapsed.total_seconds()
                    for _ in range(ROUNDS + 1)
                )
                print(f"{address:<56}{first:>10.0f}{statistics.median(rest):>14.0f}", flush=True)


@contextmanager
def filled_site(named: Path | None) -> Iterator[Site]:
    os.environ["CHARTRISK_HTTP_PORT"] = "0"
    with tempfile.TemporaryDirectory() as scratch:
        folder = named or Path(scratch, "site")
        if not is_site(folder):
            subprocess.run(
                [sys.executable, "-m", "chartrisk", "demo", folder], check=True, capture_output=True
            )
        site = Site(folder)
        if site.settings.kind != "demo":
            sys.exit("The benchmark writes made-up rows into the log, so it runs only on a demo site.")
        fill(site)
        yield site


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path)
    with filled_site(parser.parse_args(arguments).folder) as site:
        measure(site)


if __name__ == "__main__":
    main()
