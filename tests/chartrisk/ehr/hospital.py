"""A site beside an EHR, with its jobs and its HTTP app in this process."""

import json
import socket
import threading
from contextlib import contextmanager

import uvicorn

from chartrisk.etl.mapping import Mapper
from chartrisk.etl.sources import store
from chartrisk.site.folder import Site
from connectors.mllp.admission import to_inbound
from mappers.messages import Inbound
from tests.chartrisk.console.visitors import Console
from tests.hospital import MRN_SYSTEM

PUBLIC_URL = "https://chartrisk.test"
# Only ever compared and quoted: no test calls it.
FHIR_URL = "https://ehr.test/fhir"


class Hospital:
    def __init__(self, ward):
        self.ward, self.engine, self.version = ward, ward.engine, ward.version
        self._path = ward.site.etc / "settings.toml"
        self._settings = (
            self._path.read_text()
            .replace("[authorities]\n", f'[authorities]\nHOSP = "{MRN_SYSTEM}"\nREGION = "urn:oid:1.2.3"\n')
            .replace("[sources.fhir]\n", f'[sources.fhir]\nbase_url = "{FHIR_URL}"\n')
        )
        ward.site = self.site("")

    def site(self, tables):
        self._path.write_text(f"{self._settings}\n{tables}")
        return Site(self.ward.site.folder)

    def console(self, tables="", public_url=PUBLIC_URL):
        return Console(self.site(f'[ehr]\npublic_url = "{public_url}"\n{tables}'), self.engine)

    def child(self, crp=80, *, on_fhir=True, also=None):
        """Admitted and scored. `on_fhir` says that the FHIR source has sent the Patient and the Encounter."""
        child = self.ward.child()
        child.identifiers += f"~{also}^^^REGION" if also else ""
        if on_fhir:
            self.push(child.patient(), child.encounter())
        self.ward.hear(child.admit(), child.labs(30, crp=crp))
        return child

    def push(self, *resources):
        store(
            self.engine,
            [Inbound(source="fhir", format="fhir", raw=json.dumps(one).encode()) for one in resources],
        )

    def map_only(self, *messages):
        """As when the scorer is behind."""
        feed = self.ward.site.settings.feeds["main"]
        store(self.engine, [to_inbound("main", feed, raw) for raw in messages])
        while Mapper(self.ward.site, self.engine).map_batch():
            pass

    @contextmanager
    def model_as(self, mode):
        self.ward.alter(f"UPDATE engine.models SET mode = '{mode}' WHERE version = '{self.version}'")
        try:
            yield
        finally:
            self.ward.alter(f"UPDATE engine.models SET mode = 'live' WHERE version = '{self.version}'")


def latest(console, child):
    query = "SELECT * FROM audit.predictions WHERE patient_identifier = :number ORDER BY prediction_id DESC"
    return console.sql(query, number=child.number)[0]


@contextmanager
def served(hospital, tables_for):
    """The app on a socket, and its URL. To a browser, localhost is another site than 127.0.0.1."""
    with socket.create_server(("127.0.0.1", 0)) as bound:
        url = f"http://localhost:{bound.getsockname()[1]}"
        console = hospital.console(tables_for(url), url)
        server = uvicorn.Server(uvicorn.Config(console.app, log_config=None, timeout_graceful_shutdown=1))
        thread = threading.Thread(target=server.run, args=[[bound]])
        thread.start()
        try:
            yield console, url
        finally:
            server.should_exit = True
            thread.join()
