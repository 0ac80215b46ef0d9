"""History by Bulk Data `$export`, streamed, and taken up again where it stopped."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from hashlib import sha256
from itertools import islice
from typing import get_args
from urllib.parse import quote, urljoin

from msgspec import Struct

from connectors.fhir.incoming.source import Save, Source, State, Store, inbound_bytes
from connectors.fhir.rest.client import query
from connectors.fhir.rest.replies import FhirError, issue_types, retry_after
from connectors.fhir.rest.resources import Json, instant, parse, parts, text
from connectors.fhir.settings import ResourceType
from mappers.errors import UnreadableError
from mappers.messages import Inbound

BATCH_RESOURCES = 500
_BATCH_BYTES = 4 << 20
_LONGEST_PAUSE = 60
_ORDER = {kind: position for position, kind in enumerate(get_args(ResourceType))}


class Exported(Struct, frozen=True, kw_only=True):
    # Resources handed to `store` by this call.
    stored: int
    # The issues that the server reported, counted by severity and type.
    issues: dict[str, int]
    # False when it reported errors, and then the next export covers the same time again.
    complete: bool


def export(
    source: Source, store: Store, state: State, save: Save, progress: Callable[[int], None] = lambda _: None
) -> Exported:
    """Blocks until the export is stored, and tells `progress` the size of each batch.

    After a FhirError or a crash, a call with the saved state carries on.
    """
    run = _Export(source, store, state, save, progress)
    if "job" in run.state:
        try:
            return run.finish()
        except FhirError:
            if "job" in run.state:
                raise
    run.kick_off()
    return run.finish()


class _Export:
    def __init__(
        self, source: Source, store: Store, state: State, save: Save, progress: Callable[[int], None]
    ) -> None:
        self._source = source
        self._client = source.client
        self._store = store
        self._save = save
        self._progress = progress
        self._stored = 0
        group = source.settings.export_group
        self._path = f"Group/{quote(group, safe='')}/$export" if group else "Patient/$export"
        # An earlier export of other patients or types says nothing of how far this one has come.
        scope = f"{self._client.base_url}/{self._path} {' '.join(sorted(source.settings.resources))}"
        self.state: State = state if state.get("scope") == scope else {"scope": scope}

    def kick_off(self) -> None:
        capabilities = self._client.capabilities()
        wanted = self._source.settings.resources
        terms = {"_type": ",".join([kind for kind in wanted if kind in capabilities.resources] or wanted)}
        if "since" in self.state:
            terms["_since"] = self.state["since"]
        what = "the request for an export"
        reply = self._client.request("GET", f"{self._path}?{query(terms)}", what, {"Prefer": "respond-async"})
        if reply.status != 202 or "Content-Location" not in reply.headers:
            raise FhirError("permanent", f"the server started no export: it answered {reply.status}")
        self._keep(job=urljoin(f"{self._client.base_url}/", reply.headers["Content-Location"]), lines={})

    def finish(self) -> Exported:
        job = self.state["job"]
        try:
            manifest = self._await_manifest(job)
            signed = manifest.get("requiresAccessToken") is True
            outputs = sorted(parts(manifest, "output"), key=lambda file: _ORDER.get(text(file, "type"), 99))
            for file in (*outputs, *parts(manifest, "deleted")):
                self._load(file, signed)
            issues = self._issues([*parts(manifest, "error"), *parts(manifest, "outcome")], signed)
        except FhirError as error:
            if error.status in (404, 410):
                self._keep(job=None, lines=None)
            raise
        complete = not any(name.startswith("error") for name in issues)
        until = text(manifest, "transactionTime")
        self._keep(
            job=None, lines=None, since=until if complete and instant(until) else self.state.get("since")
        )
        with suppress(FhirError):
            self._client.request("DELETE", job, "the clean-up of an export")
        return Exported(stored=self._stored, issues=dict(issues), complete=complete)

    def _await_manifest(self, job: str) -> Json:
        what = "the request for the export's status"
        pause = 1.0
        while True:
            try:
                reply = self._client.request("GET", job, what, {"Accept": "application/json"})
            except FhirError as error:
                # By the guide, a failure that is not marked as transient is the end of the export.
                ended = error.status == 500 and "transient" not in str(error)
                if ended or (error.status and error.failure == "permanent"):
                    self._keep(job=None, lines=None)
                raise
            if reply.status != 202:
                manifest = reply.json(what)
                if "transactionTime" not in manifest:
                    raise FhirError("transient", f"the reply to {what} is not a manifest")
                return manifest
            asked = retry_after(reply)
            self._client.pause(pause if asked is None else max(asked, 0.1))
            pause = min(pause * 2, _LONGEST_PAUSE)

    def _load(self, file: Json, signed: bool) -> None:
        # A URL can hold a signature, which is not for keeping.
        key = sha256(text(file, "url").encode()).hexdigest()[:32]
        done = self.state["lines"].get(key, 0)
        if done is True:
            return
        for batch in self._batches(islice(self._lines(file, signed), done, None)):
            self._store(batch)
            done += len(batch)
            self._stored += len(batch)
            self._keep(lines=self.state["lines"] | {key: done})
            self._progress(len(batch))
        if isinstance(count := file.get("count"), int) and done < count:
            self._keep(job=None, lines=None)
            raise FhirError("transient", f"an export file holds {done} resources of the {count} promised")
        self._keep(lines=self.state["lines"] | {key: True})

    def _batches(self, lines: Iterator[bytes]) -> Iterator[list[Inbound]]:
        batch: list[Inbound] = []
        size = 0
        for line in lines:
            batch.append(inbound_bytes(self._source.name, line))
            size += len(line)
            if len(batch) >= BATCH_RESOURCES or size >= _BATCH_BYTES:
                yield batch
                batch, size = [], 0
        if batch:
            yield batch

    def _lines(self, file: Json, signed: bool) -> Iterator[bytes]:
        """Split on newlines alone: JSON strings may hold Unicode's other line separators."""
        settings = self._source.settings
        what, headers = "the download of an export file", {"Accept": "application/fhir+ndjson"}
        with self._client.stream(
            "GET", text(file, "url"), what, headers, signed=signed, other_hosts=settings.export_hosts
        ) as response:
            pending = bytearray()
            for chunk in response.iter_bytes():
                *ends, rest = chunk.split(b"\n")
                for end in ends:
                    line, pending = bytes(pending + end), bytearray()
                    if line.strip():
                        yield line
                pending += rest
                if len(pending) > settings.max_bytes:
                    limit = settings.max_megabytes
                    raise FhirError("permanent", f"a line of an export file is over max_megabytes ({limit})")
            if pending.strip():
                yield bytes(pending)

    def _issues(self, files: list[Json], signed: bool) -> Counter[str]:
        counts: Counter[str] = Counter()
        for line in (line for file in files for line in self._lines(file, signed)):
            try:
                issues = parts(parse(line), "issue")
            except UnreadableError:
                issues = [{}]
            for issue in issues:
                mild = issue.get("severity") in ("warning", "information")
                counts[f"{issue['severity'] if mild else 'error'} {issue_types([issue])}".strip()] += 1
        return counts

    def _keep(self, **changes: object) -> None:
        self.state = {name: value for name, value in (self.state | changes).items() if value is not None}
        self._save(self.state)
