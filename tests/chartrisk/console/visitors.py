"""A site's HTTP app in this process, and people who use it."""

import itertools
from contextlib import closing, contextmanager

import lxml.html
from sqlalchemy import text
from starlette.responses import Response
from starlette.testclient import TestClient

from chartrisk.console.access import accounts
from chartrisk.console.access.sessions import open_session
from chartrisk.console.access.viewer import Viewer
from chartrisk.database import open_database
from chartrisk.etl.delivery import Courier, make_sender
from chartrisk.etl.mapping import Mapper
from chartrisk.etl.scoring import ChartScorer
from chartrisk.serving.web import make_app
from chartrisk.site.folder import Site
from db import inbox
from mappers.messages import Inbound

PASSWORD = "test words only 42"
_NUMBERS = itertools.count()


def words(response):
    """What a reader sees of a page."""
    return " ".join(" ".join(lxml.html.fromstring(response.text).find("body/main").itertext()).split())


def links(response, start):
    return [
        one for one in lxml.html.fromstring(response.text).xpath("//main//a/@href") if one.startswith(start)
    ]


class Visitor(TestClient):
    def submit(self, path, **fields):
        """Posts a form with the session's own guard against forgery."""
        [csrf, *_] = lxml.html.fromstring(self.get("/login/password").text).xpath(
            "//input[@name='csrf']/@value"
        )
        return self.post(path, data={"csrf": csrf, **fields})

    def sign_in(self, name, password=PASSWORD, **fields):
        return self.post(
            "/login", data={"name": name, "password": password, **fields}, follow_redirects=False
        )

    def welcome(self, link, password=PASSWORD, **fields):
        return self.post(link, data={"password": password, "again": password, **fields})

    @property
    def is_signed_in(self):
        return self.get("/login/password", follow_redirects=False).status_code == 200


class Console:
    def __init__(self, site, engine):
        self.site, self.engine, self.app = site, engine, make_app(site, engine)

    @classmethod
    @contextmanager
    def of(cls, folder):
        site = Site(folder)
        with open_database(site) as database:
            yield cls(site, database.engine)

    def stranger(self, **options):
        return Visitor(self.app, **options)

    def visitor(self, *roles, **limits):
        """Signed in without a password, as through another way in."""
        viewer, response = Viewer(name=f"test-{next(_NUMBERS)}", roles=frozenset(roles), **limits), Response()
        with self.engine.begin() as connection:
            open_session(connection, self.site.settings.http, viewer, response, "a test")
        visitor = self.stranger(cookies=dict([response.headers["set-cookie"].partition(";")[0].split("=")]))
        visitor.name = viewer.name
        return visitor

    def account(self, *roles):
        """A new account's name, and the link that sets its password."""
        name = f"test-{next(_NUMBERS)}"
        with self.engine.begin() as connection:
            accounts.add_account(connection, name, roles, "a test")
            return name, accounts.password_link(connection, name, "a test")

    def script(self, *roles):
        name, _ = self.account(*roles)
        with self.engine.begin() as connection:
            token = accounts.add_token(connection, name, "", 1, "a test")
        return self.stranger(headers={"Authorization": f"Bearer {token}"})

    def sql(self, query, **parameters):
        with self.engine.begin() as connection:
            result = connection.execute(text(query), parameters)
            return result.all() if result.returns_rows else None

    def seen_by(self, visitor):
        query = "SELECT action, target FROM audit.access WHERE actor = :name AND action <> 'sign in'"
        return [tuple(row) for row in self.sql(query, name=visitor.name)]

    def work(self):
        """Maps, scores and delivers all that is queued."""
        site = self.site.reloaded()
        mapper, scorer = Mapper(site, self.engine), ChartScorer(site, self.engine)
        while mapper.map_batch():
            pass
        self.sql("UPDATE engine.rescores SET due_at = now() WHERE due_at < now() + interval '1 s'")
        while scorer.run() == 0:
            pass
        for name, destination in site.settings.destinations.items():
            with closing(make_sender(destination, site.authorities)) as sender:
                courier = Courier(name, destination, sender, self.engine)
                while courier.run() == 0:
                    pass

    def hears(self, *messages):
        """Returns the last one's id."""
        headers = [message.decode("latin-1").split("|") + [""] * 9 for message in messages]
        batch = [
            Inbound(source="main", format="hl7", raw=raw, type=header[8], control_id=header[9])
            for raw, header in zip(messages, headers, strict=True)
        ]
        with self.engine.begin() as connection:
            inbox.store(connection, batch)
            last = inbox.last_id(connection)
        self.work()
        return last
