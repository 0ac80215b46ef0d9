"""The outside servers, each on a free loopback port for the length of a `with` block."""

import json
import socket
import subprocess
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path

import httpx

from tests.peers.programs import HERE, PEERS, node_command

# The sekmet server admits this token beside SMART, so that a test can set up and read its chart.
TOKEN = "test-token"


class Chart:
    """A test's own way into a FHIR server, apart from the client under test."""

    def __init__(self, base_url, token=None):
        self.base_url = base_url
        headers = {"Content-Type": "application/fhir+json"}
        if token:
            headers["Authorization"] = f"Bearer {token}"
        self.http = httpx.Client(base_url=base_url, headers=headers, timeout=30, trust_env=False)

    def add(self, resource):
        """Creates the resource, or replaces the one with its id, and returns it as stored."""
        kind = resource["resourceType"]
        if "id" in resource:
            return self.http.put(f"{kind}/{resource['id']}", json=resource).raise_for_status().json()
        return self.http.post(kind, json=resource).raise_for_status().json()

    def read(self, reference):
        return self.http.get(reference).raise_for_status().json()

    def search(self, kind, **parameters):
        found = []
        page = self.http.get(kind, params={"_count": 1000, **parameters}).raise_for_status().json()
        while True:
            found += [e["resource"] for e in page.get("entry", []) if e["resource"]["resourceType"] == kind]
            following = [link["url"] for link in page.get("link", []) if link["relation"] == "next"]
            if not following:
                return found
            page = self.read(following[0])

    def close(self):
        self.http.close()


@contextmanager
def sekmet(smart_clients=None, **settings):
    """sekmet-fhir, as a Chart. `smart_clients` maps client ids to JWK sets, and makes a token necessary."""
    with tempfile.TemporaryDirectory(prefix="sekmet-") as folder:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        base_url = f"http://127.0.0.1:{port}/fhir"
        if smart_clients:
            clients = [{"client_id": name, "jwks": keys} for name, keys in smart_clients.items()]
            settings["server_auth"] = {
                "types": ["smart", "bearer"],
                "tokens": [TOKEN],
                "smart_clients": clients,
            }
        settings |= {
            "host": "127.0.0.1",
            "port": port,
            "base_url": base_url,
            "simulator": {"enabled": False, "delay_seconds": 0.1},
            "data_dir": folder,
            "log_inbound": False,
        }
        Path(folder, "settings.yaml").write_text(json.dumps(settings))
        command = [PEERS / "python/bin/sekmet", "serve", "--config", "settings.yaml"]
        log = Path(folder, "log")
        with log.open("wb") as output, _process(command, cwd=folder, stdout=output, stderr=output) as process:
            _await_port(port, process, log)
            with closing(Chart(base_url, TOKEN if smart_clients else None)) as chart:
                yield chart


@contextmanager
def medplum():
    """Medplum's router, as a Chart. It has conditional writes, but no next links or Subscriptions."""
    command, environment = node_command((HERE / "medplum.cjs").read_text())
    with _process(command, env=environment, stdout=subprocess.PIPE) as process:
        port = int(process.stdout.readline())
        with closing(Chart(f"http://127.0.0.1:{port}/fhir")) as chart:
            yield chart


@contextmanager
def openid_provider(clients, users):
    """oidc-provider, as its issuer URL. `users` maps each name to its claims."""
    command, environment = node_command(
        (HERE / "provider.cjs").read_text(), json.dumps({"clients": clients, "users": users})
    )
    with _process(command, env=environment, stdout=subprocess.PIPE) as process:
        yield f"http://127.0.0.1:{int(process.stdout.readline())}"


@contextmanager
def _process(command, **options):
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def _await_port(port, process, log):
    deadline = time.monotonic() + 120
    while process.poll() is None and time.monotonic() < deadline:
        try:
            socket.create_connection(("127.0.0.1", port), timeout=1).close()
        except OSError:
            time.sleep(0.05)
        else:
            return
    raise RuntimeError(f"sekmet did not start:\n{log.read_text()}")
