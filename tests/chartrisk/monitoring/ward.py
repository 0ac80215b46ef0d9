"""A site whose jobs are stepped in this process, with a model trained on patients like those who come."""

import itertools
import random
import re
import time
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import psycopg

from chartrisk.database import open_database
from chartrisk.etl.mapping import Mapper
from chartrisk.etl.scoring import ChartScorer
from chartrisk.etl.sources import store
from chartrisk.etl.training import gather_examples, train_task
from chartrisk.site.folder import Site, create_site
from connectors.mllp.admission import to_inbound
from db import models
from tests.chartrisk.sites import FEVER
from tests.hospital import Child

# With more labs, a location that ends the cohort, and the default gates.
TASK = (
    re.sub(r"\[gates\][^[]*", "", FEVER)
    .replace("[cohort]", '[cohort]\nexcluded_locations = ["ICU"]')
    .replace('"temperature"]', '"temperature", "hemoglobin", "creatinine"]')
)


def days_on(days):
    return datetime.now(UTC) + timedelta(days=days)


class Ward:
    def __init__(self, site, database):
        self.site, self.engine, self.urls = site, database.engine, database.urls
        self.chance, self._numbers = random.Random(0), itertools.count(700001)
        self._scorer = ChartScorer(site, self.engine)

    def child(self, days_ago=0):
        child = Child.here_now(str(next(self._numbers)), sex=self.chance.choice("FM"))
        child.arrival -= timedelta(days=days_ago)
        child.born = f"{child.arrival - timedelta(days=self.chance.randint(400, 3600)):%Y%m%d}"
        child.sick = self.chance.random() < 0.5
        return child

    def arrival(self, child):
        """Vital signs come first and labs later, so a stay's first number has fewer inputs than its last."""
        gauss = self.chance.gauss
        return [
            child.admit(),
            child.labs(5, temperature=round(gauss(37.5 + child.sick, 0.6), 1)),
            child.labs(20, wbc=round(gauss(10, 2), 1), hemoglobin=round(gauss(120, 10))),
            child.labs(
                30, crp=round(10 ** gauss(0.8 + 0.6 * child.sick, 0.3), 1), creatinine=round(gauss(40, 6))
            ),
            child.note(40, "Dry cough. " * self.chance.randint(2, 9)),
        ]

    def leaving(self, child):
        return child.discharge(55, "J15.7" if child.sick else "J13")

    def hear(self, *messages):
        feed = self.site.settings.feeds["main"]
        store(self.engine, [to_inbound("main", feed, raw) for raw in messages])
        while Mapper(self.site, self.engine).map_batch():
            pass
        while (wait := self._scorer.run()) is not None and wait < 0.2:
            time.sleep(wait)

    def add_history(self, count, spoil=bytes):
        children = [self.child(days_ago=10 + number) for number in range(count)]
        self.hear(*(spoil(one) for child in children for one in (*self.arrival(child), self.leaving(child))))

    def train(self, seed=0):
        found, _ = gather_examples(self.site, self.engine, "fever", lambda *_: None)
        choice = self.site.tasks["fever"].model
        options = {"model": choice, "seed": seed, "actor": "test", "progress": lambda *_: None}
        return train_task(self.site, self.engine, "fever", found, **options).version

    def promote(self, version):
        with self.engine.begin() as connection:
            models.put_in_use(connection, "fever", version, "live", "promoted", models.Change("test"))

    def alter(self, statement):
        with psycopg.connect(self.urls["owner"]) as connection:
            connection.execute(statement)

    def ask(self, question, *arguments):
        with self.engine.connect() as connection:
            return question(connection, *arguments)


@contextmanager
def open_ward(folder, history, spoil=bytes):
    create_site(folder, "production")
    for shipped in (folder / "etc/tasks").iterdir():
        shipped.unlink()
    (folder / "etc/tasks/fever.toml").write_text(TASK)
    site = Site(folder)
    with open_database(site) as database:
        ward = Ward(site, database)
        ward.add_history(history, spoil)
        ward.version = ward.train()
        yield ward
