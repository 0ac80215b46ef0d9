"""Times CDS Hooks cards on the site of the console's benchmark, which holds a million predictions.

python -m benchmarks.cards [DIR]
"""

import argparse
import json
import os
import queue
import random
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

import httpx
from joserfc import jwt
from joserfc.jwk import ECKey
from msgspec.structs import replace
from sqlalchemy import Engine, text

from benchmarks.console import CURRENT, EACH, FIRST, STAYS, filled_site
from chartrisk import logs
from chartrisk.database import open_database
from chartrisk.ehr.settings import CdsCaller, Ehr
from chartrisk.serving.web import serve_http
from chartrisk.site.folder import Site
from connectors.fhir.settings import FhirSource
from db.log.events import read_prediction
from mappers.prediction import Subject

CALLS = 300
LONG_STAY_MESSAGES = 1000
_KEY = ECKey.generate_key("P-384", {"kid": "benchmark"})
_PUBLIC_URL, _SERVICE = "https://chartrisk.test", "/cds-services/chartrisk"
_FIRST_CURRENT = STAYS - CURRENT
# The first current stay gets its last result message many times over.
_LENGTHEN = f"""
INSERT INTO engine.facts SELECT {FIRST} + n, 1, identifier_id, body
FROM engine.facts, generate_series(1, {LONG_STAY_MESSAGES - EACH}) n
WHERE message_id = {FIRST + (_FIRST_CURRENT + 1) * EACH - 1} ON CONFLICT DO NOTHING
"""


@contextmanager
def serving(site: Site, engine: Engine, scratch: Path) -> Iterator[httpx.Client]:
    """The HTTP port with one EHR allowed, which is not written into the site's settings."""
    keys = scratch / "keys.json"
    keys.write_text(json.dumps({"keys": [_KEY.as_dict(private=False)]}))
    ehr = Ehr(public_url=_PUBLIC_URL, cds_hooks={"ehr": CdsCaller(issuer="ehr", jwks_file=str(keys))})
    site.settings = replace(site.settings, ehr=ehr, sources={"ehr": FhirSource()})
    stop, address = threading.Event(), queue.Queue[str]()
    server = threading.Thread(target=serve_http, args=[site, engine, stop, address.put])
    server.start()
    try:
        with httpx.Client(
            base_url=f"http://{address.get(timeout=120)}", trust_env=False, timeout=60
        ) as client:
            yield client
    finally:
        stop.set()
        server.join()


def milliseconds(client: httpx.Client, site: Site, subject: Subject, cards: int) -> float:
    """Of one call with a new token, from the request to the end of the answer."""
    number, now = subject.identifiers[0], int(time.time())
    claims = {"iss": "ehr", "aud": _PUBLIC_URL + _SERVICE, "iat": now, "exp": now + 300, "jti": str(uuid4())}
    token = jwt.encode({"alg": "ES384", "kid": _KEY.kid}, claims, _KEY, algorithms=["ES384"])
    system = site.authorities.system(number.authority) or number.authority
    patient = {
        "resourceType": "Patient",
        "id": "1",
        "identifier": [{"system": system, "value": number.value}],
        "birthDate": str(subject.birth_date),
    }
    call = {
        "hook": "patient-view",
        "hookInstance": str(uuid4()),
        "context": {"userId": "Practitioner/benchmark", "patientId": "1"},
        "prefetch": {"patient": patient},
    }
    answer = client.post(_SERVICE, json=call, headers={"Authorization": f"Bearer {token}"}).raise_for_status()
    if len(answer.json()["cards"]) != cards:
        sys.exit("A call did not give the expected cards. If the site's results have expired, use a new one.")
    return 1000 * answer.elapsed.total_seconds()


def print_row(name: str, times: Sequence[float]) -> None:
    p95 = statistics.quantiles(times, n=20)[-1]
    print(f"{name:<36}{len(times):>6}{statistics.median(times):>12.1f}{p95:>10.1f}", flush=True)


def measure(site: Site, scratch: Path) -> None:
    with open_database(site) as database, serving(site, database.engine, scratch) as client:
        with database.engine.begin() as connection:
            connection.execute(text(_LENGTHEN))
            stored = connection.scalar(text("SELECT count(*) FROM log.entries WHERE kind = 'prediction'"))
            stays = [_FIRST_CURRENT, *random.Random(0).sample(range(_FIRST_CURRENT + 1, STAYS), CALLS)]
            long, *usual = (read_prediction(connection, FIRST + stay * EACH).subject for stay in stays)
        unknown = replace(long, identifiers=(replace(long.identifiers[0], value="nobody"),))
        print(
            f"{stored:,} predictions stored. Load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores."
        )
        print(f"{'Patient':<36}{'calls':>6}{'median, ms':>12}{'95%, ms':>10}")
        for name, subjects, cards in (
            (f"A stay of {EACH} messages", usual, 1),
            (f"A stay of {LONG_STAY_MESSAGES:,} messages", [long] * (CALLS // 10), 1),
            ("Not known", [unknown] * (CALLS // 10), 0),
        ):
            print_row(name, [milliseconds(client, site, subject, cards) for subject in subjects])


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path)
    logs.configure()
    with filled_site(parser.parse_args(arguments).folder) as site, tempfile.TemporaryDirectory() as scratch:
        measure(site, Path(scratch))


if __name__ == "__main__":
    main()
