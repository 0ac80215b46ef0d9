"""A trained site whose jobs the tests step by hand."""

import json
import subprocess
import time
from contextlib import closing

from chartrisk.etl.delivery import Courier, make_sender
from chartrisk.etl.mapping import Mapper
from chartrisk.etl.scoring import ChartScorer
from chartrisk.etl.sources import store
from chartrisk.site.folder import Site
from connectors.fhir.incoming.source import inbound_bytes
from connectors.mllp.admission import to_inbound
from db.server.programs import installed_bin


class Ward:
    def __init__(self, folder, database):
        self.folder, self.engine, self.urls = folder, database.engine, database.urls
        self.site, self.sql, self.run = Site(folder.folder), folder.sql, folder.run
        self.scorer = ChartScorer(self.site, self.engine)

    def hear(self, *messages, deliver=True):
        """HL7 as bytes, and FHIR as dicts."""
        feed = self.site.settings.feeds["main"]
        for one in messages:
            is_hl7 = isinstance(one, bytes)
            store(
                self.engine,
                [
                    to_inbound("main", feed, one)
                    if is_hl7
                    else inbound_bytes("fhir", json.dumps(one).encode())
                ],
            )
        while Mapper(self.site, self.engine).map_batch():
            pass
        while (wait := self.scorer.run()) is not None and wait < 0.2:
            time.sleep(wait)
        for name, destination in self.site.settings.destinations.items() if deliver else ():
            with closing(make_sender(destination, self.site.authorities)) as sender:
                courier = Courier(name, destination, sender, self.engine)
                while courier.run() == 0:
                    pass

    def tamper(self, *statements):
        self.sql("; ".join(["SET session_replication_role = replica", *statements]), role="superuser")


def program(name, *arguments, **options):
    return subprocess.run(
        [installed_bin() / name, *arguments], capture_output=True, text=True, check=False, **options
    )
