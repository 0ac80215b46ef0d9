"""Times durable ACKs from a whole `chartrisk serve` beside python-hl7's server with a commit each.

python -m benchmarks.intake [--seconds S] [--rounds N]
"""

import argparse
import asyncio
import itertools
import multiprocessing
import os
import selectors
import socket
import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from multiprocessing.connection import Connection
from pathlib import Path

import hl7.mllp
import psycopg

from chartrisk.database import Database, open_database
from chartrisk.serving.roles import roles_needed
from chartrisk.serving.supervisor import supervised
from chartrisk.site.folder import Site, create_site
from connectors.mllp.framing import frame

CONNECTIONS = (1, 8, 32)
PATIENTS = 5000
_NUMBERS = itertools.count()


def template(site: Site) -> bytes:
    """An ORU with 20 results, to be filled with a control id, a patient, a visit and an order."""
    now = f"{datetime.now(UTC):%Y%m%d%H%M%S%z}"
    items = [item for item in site.catalogue.items.values() if item.loinc and not item.scale][:20]
    segments = [
        f"MSH|^~\\&|LAB|HOSP|ENGINE|HOSP|{now}||ORU^R01^ORU_R01|%d|P|2.5.1",
        "PID|1||%d^^^HOSP^MR||TEST^CHILD||20200115|F",
        f"PV1|1|I|WARD{'|' * 16}V%d{'|' * 25}{now}",
        f"OBR|1||O%d|PANEL^Panel^L|||{now}{'|' * 15}{now}|||F",
        *(
            f"OBX|{n}|NM|{item.loinc[0]}^{item.name}^LN||{(item.low + item.high) / 2:g}|{item.unit}|"
            f"{item.low:g}-{item.high:g}|N|||F|||{now}|LAB^Main laboratory".replace("%", "%%")
            for n, item in enumerate(items, 1)
        ),
    ]
    return frame("\r".join([*segments, ""]).encode())


def drive(port: int, connections: int, seconds: float, message: bytes) -> int:
    """Send-and-wait clients. Returns how many messages were acknowledged."""

    def send(client: socket.socket) -> None:
        number = next(_NUMBERS)
        client.sendall(message % (number, number % PATIENTS + 1, number % PATIENTS, number))

    acknowledged, deadline = 0, time.perf_counter() + seconds
    with selectors.DefaultSelector() as waiting:
        for _ in range(connections):
            client = socket.create_connection(("127.0.0.1", port))
            waiting.register(client, selectors.EVENT_READ, (client, bytearray()))
            send(client)
        while waiting.get_map():
            for key, _ in waiting.select():
                client, reply = key.data
                reply += client.recv(4096) or b"closed\x1c\r"
                if not reply.endswith(b"\x1c\r"):
                    continue
                if b"MSA|AA" not in reply:
                    raise SystemExit(f"A message was refused: {reply!r}")
                reply.clear()
                acknowledged += 1
                if time.perf_counter() < deadline:
                    send(client)
                else:
                    waiting.unregister(client)
                    client.close()
    return acknowledged


def _serve_peer(url: str, ports: Connection) -> None:
    """Each connection has its own to Postgres, so their commits can overlap."""

    async def answer(reader: hl7.mllp.HL7StreamReader, writer: hl7.mllp.HL7StreamWriter) -> None:
        async with await psycopg.AsyncConnection.connect(url, autocommit=True) as database:
            try:
                while True:
                    raw = await reader.readblock()
                    ack = hl7.parse(raw.decode()).create_ack()
                    await database.execute("INSERT INTO peer_messages (raw) VALUES (%b)", (raw,))
                    writer.writemessage(ack)
                    await writer.drain()
            except asyncio.IncompleteReadError:
                writer.close()

    async def serve() -> None:
        async with await hl7.mllp.start_hl7_server(answer, "127.0.0.1", 0, encoding="utf-8") as server:
            ports.send(server.sockets[0].getsockname()[1])
            await server.serve_forever()

    asyncio.run(serve())


@contextmanager
def peer(database: Database) -> Iterator[int]:
    with psycopg.connect(database.urls["owner"]) as owner:
        owner.execute("CREATE TABLE peer_messages (id bigserial PRIMARY KEY, raw bytea)")
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(
        target=_serve_peer, args=(database.urls["owner"], theirs)
    )
    process.start()
    try:
        yield ours.recv()
    finally:
        process.terminate()
        process.join()


def wait_until_none(database: Database, rows: str) -> None:
    with psycopg.connect(database.urls["engine"], autocommit=True, prepare_threshold=None) as connection:
        while connection.execute(f"SELECT FROM {rows} LIMIT 1").rowcount:
            time.sleep(0.1)


def measure(
    database: Database, ports: tuple[int, int], connections: int, seconds: float, message: bytes
) -> list[float]:
    """The peer's ACKs a second, ours, and ours counted until the last of them has become facts."""
    rates = []
    for port in ports:
        start = time.perf_counter()
        count = drive(port, connections, seconds, message)
        rates.append(count / (time.perf_counter() - start))
    wait_until_none(database, "engine.messages WHERE status = 'pending' ORDER BY imported, id")
    rates.append(count / (time.perf_counter() - start))
    # So that our scorer takes nothing from the peer's next turn.
    wait_until_none(database, "engine.rescores WHERE due_at < now() + interval '1 s'")
    return rates


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Time intake beside python-hl7.")
    parser.add_argument("--seconds", type=float, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args(arguments)
    os.environ.pop("CHARTRISK_DATABASE_URL", None)
    os.environ.update(CHARTRISK_MLLP_PORT="0", CHARTRISK_HTTP_PORT="0")
    with tempfile.TemporaryDirectory() as folder:
        create_site(Path(folder), "production")
        site = Site(Path(folder))
        message = template(site)
        with (
            open_database(site) as database,
            peer(database) as peer_port,
            supervised(site.folder, roles_needed(site)) as addresses,
        ):
            ports = peer_port, int(addresses["feed main"].rpartition(":")[2])
            print(f"ORUs of {len(message)} bytes with 20 results a second, medians of {options.rounds} turns")
            print(" connections  python-hl7   chartrisk   ratio    to facts   ratio")
            for connections in CONNECTIONS:
                turns = [
                    measure(database, ports, connections, options.seconds, message)
                    for _ in range(options.rounds)
                ]
                theirs, ours, mapped = map(statistics.median, zip(*turns, strict=True))
                print(
                    f"{connections:>12}{theirs:>12.0f}{ours:>12.0f}{ours / theirs:>7.1f}x"
                    f"{mapped:>12.0f}{mapped / theirs:>7.1f}x",
                    flush=True,
                )


if __name__ == "__main__":
    main()
