"""`chartrisk send` and `chartrisk import`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from chartrisk.cli.options import JsonOption, SiteOption, open_site
from chartrisk.cli.output import note, print_json, printable, progress_bars
from mappers.errors import ChartriskError, SettingsError

if TYPE_CHECKING:
    from connectors.mllp.client import Client

commands = typer.Typer()

Files = Annotated[list[Path], typer.Argument(metavar="FILE...", help="Files, or folders of them.")]


@commands.command()
def send(
    files: Files,
    to: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="By default, the site's first feed.")
    ] = None,
    timeout: Annotated[float, typer.Option(min=0.1, max=3600, help="Seconds to wait for each ACK.")] = 30,
    tls: Annotated[bool, typer.Option("--tls", help="Connect with TLS.")] = False,
    ca: Annotated[
        str | None, typer.Option(metavar="PEM", help="Who issued the receiver's certificate.")
    ] = None,
    certificate: Annotated[str | None, typer.Option(metavar="PEM", help="Ours, with its key.")] = None,
    as_json: JsonOption = False,
    folder: SiteOption = None,
) -> None:
    """Send HL7 files over MLLP and print the ACKs. Fails if any is negative."""
    from connectors.files import MessageFile, list_files
    from connectors.mllp.client import Client
    from connectors.mllp.tls import ClientTls

    paths, accepted = list_files(files), True
    secured = ClientTls(ca=ca, certificate=certificate) if tls or ca or certificate else None
    with Client(*_address(to, folder), timeout, secured) as client:
        for path in paths:
            count = 0
            for format, raw in MessageFile(path, max_hl7_bytes=2**30):
                if format != "hl7":
                    raise SettingsError(f"{path} is JSON, and MLLP carries HL7 v2. Use `chartrisk import`.")
                accepted &= _send_one(client, path, raw, as_json)
                count += 1
            if not count:
                note(f"{path} holds no message.")
                accepted = False
    raise typer.Exit(int(not accepted))


def _address(to: str | None, folder: Path | None) -> tuple[str, int]:
    from chartrisk.site.folder import is_site
    from chartrisk.site.settings import default_port

    if to:
        host, _, port = to.rpartition(":")
        if not (port.isascii() and port.isdigit() and 0 < int(port) < 65536):
            raise SettingsError("--to takes HOST:PORT, such as 127.0.0.1:2575.")
        return host.strip("[]") or "127.0.0.1", int(port)
    if folder or is_site(Path.cwd()):
        for feed in open_site(folder).settings.feeds.values():
            if feed.port:
                return {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(feed.host, feed.host), feed.port
    return "127.0.0.1", default_port("MLLP")


def _send_one(client: "Client", path: Path, raw: bytes, as_json: bool) -> bool:
    from mappers.hl7.ack import read_ack

    reply = client.send(raw)
    ack = read_ack(reply) if reply else None
    if as_json:
        fields = {name: getattr(ack, name, None) for name in ("code", "control_id", "text")}
        print_json([{"source": printable(path), **fields}])
    elif reply:
        print(printable(reply.decode(errors="replace").strip().replace("\r", "\n")))
    else:
        print(printable(f"{path}: sent. The message asks for no ACK."))
    return ack is None or ack.accepted


@commands.command("import")
def import_files(
    files: Files,
    feed: Annotated[str | None, typer.Option(help="The feed whose settings HL7 files are read with.")] = None,
    source: Annotated[str | None, typer.Option(help="The FHIR source that FHIR files came from.")] = None,
    as_json: JsonOption = False,
    folder: SiteOption = None,
) -> None:
    """Load history: HL7 files and batches, FHIR JSON, Bundles and NDJSON, gzip, and folders."""
    from chartrisk.database import open_database
    from chartrisk.etl.importing import Importer, map_pending
    from connectors.files import list_files
    from db import inbox

    site, paths = open_site(folder), list_files(files)
    with open_database(site) as database, progress_bars() as progress:
        with database.engine.connect() as connection:
            before = inbox.last_id(connection)
        importer = Importer(site, database.engine, feed, source)
        importer.read(paths, progress)
        map_pending(site, database.engine, progress)
        with database.engine.connect() as connection:
            statuses = inbox.count_imported(connection, after=before)
    read, new = importer.counts["read"], importer.counts["new"]
    counts = {"read": read, "known": read - new} | {
        s: statuses.get(s, 0) for s in ("mapped", "skipped", "failed")
    }
    if as_json:
        print_json([counts])
    else:
        print(
            f"{read} messages read: {counts['mapped']} mapped, {counts['skipped']} skipped, "
            f"{counts['failed']} failed, {counts['known']} known already."
        )
        if counts["skipped"]:
            print("`chartrisk messages --status skipped` gives the reasons.")
    if counts["failed"]:
        importer.problems.append(
            "Messages that failed are kept. `chartrisk messages --status failed` gives the reasons."
        )
    if importer.problems:
        raise ChartriskError("\n".join(importer.problems))
