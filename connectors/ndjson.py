"""Results as daily NDJSON files, for a site with no EHR to write to."""

import fcntl
import os
import threading
from datetime import UTC
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO, Literal
from uuid import uuid5

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from connectors.delivery import DeliveryError, Receipt
from mappers.errors import ChartriskError
from mappers.facts import Identifier
from mappers.fhir.outgoing import Placing, risk_assessment, validated
from mappers.identifiers import Authorities
from mappers.prediction import Prediction
from mappers.task import Section


class FileDestination(Section, frozen=True, kw_only=True, tag_field="kind", tag="file"):
    folder: str = "results"
    scale: Literal["percent", "fraction"] = "percent"


class _Meta(Struct, frozen=True, rename="camel"):
    version_id: str


class _Version(Struct, frozen=True):
    """What tells one line from every other."""

    id: str
    meta: _Meta


_VERSION = msgspec.json.Decoder(_Version)


class NdjsonSender:
    """Each line is one version of a RiskAssessment. Of those with one id, the highest versionId counts."""

    def __init__(self, destination: FileDestination, authorities: Authorities) -> None:
        self._destination = destination
        self._authorities = authorities
        self._lock = threading.Lock()
        self._file = lru_cache(maxsize=3)(_DayFile)

    def send(self, prediction: Prediction, placement: dict[str, str]) -> Receipt:
        scale = self._destination.scale
        nothing_to_withdraw = not prediction.risks and prediction.revision == 1
        if nothing_to_withdraw or prediction.revision < int(placement.get("revision", 0)):
            return Receipt(written=False, scale=scale, placement=placement)
        if not prediction.subject.identifiers:
            raise DeliveryError("held", "the patient has no identifier")
        patient = prediction.subject.identifiers[0]
        earlier = Identifier(placement["authority"], placement["value"]) if "value" in placement else patient
        lines = [self._line(prediction, patient if prediction.risks else earlier)]
        if earlier != patient:
            reason = "the patient's record was merged or corrected"
            notice = replace(prediction, action="withdrawn", risks=(), reason=reason)
            # An attempt whose receipt was lost may have written under the new name already.
            lines.insert(0, self._line(*((notice, earlier) if prediction.risks else (prediction, patient))))
        # The prediction's own clock picks the file, so that a repeat after midnight finds its first line.
        name = f"RiskAssessment-{prediction.known_at.astimezone(UTC):%Y-%m-%d}.ndjson"
        try:
            with self._lock:
                self._file(Path(self._destination.folder, name)).append(lines)
        except OSError as error:
            raise DeliveryError("transient", f"{name} cannot be written: {error.strerror}") from None
        placement = {
            "authority": patient.authority,
            "value": patient.value,
            "revision": str(prediction.revision),
        }
        return Receipt(location=name, payload=lines[-1].decode().rstrip(), scale=scale, placement=placement)

    def close(self) -> None:
        self._file.cache_clear()

    def _line(self, prediction: Prediction, patient: Identifier) -> bytes:
        resource = risk_assessment(prediction, Placing(patient="", scale=self._destination.scale))
        system = self._authorities.system(patient.authority)
        issuer: dict[str, Any] = (
            {"system": system} if system else {"assigner": {"display": patient.authority}}
        )
        resource["id"] = str(uuid5(prediction.assessment, str(patient)))
        resource["meta"]["versionId"] = str(prediction.revision)
        resource["subject"] = {"type": "Patient", "identifier": issuer | {"value": patient.value}}
        if numbers := [name for name in prediction.subject.visits if not name.startswith("Encounter/")]:
            resource["encounter"] = {"type": "Encounter", "identifier": {"value": numbers[0]}}
        try:
            return msgspec.json.encode(validated(resource)) + b"\n"
        except ChartriskError as error:
            raise DeliveryError("permanent", str(error)) from None


class _DayFile:
    """Remembers the lines that it has read, so that an append reads only what other processes added."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._versions: set[_Version] = set()
        self._end = 0
        self._last_line = b""

    def append(self, lines: list[bytes]) -> None:
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with open(self._path, "a+b", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            self._catch_up(file)
            if not self._end:
                _sync_folder(self._path.parent)
            file.writelines(line for line in lines if _VERSION.decode(line) not in self._versions)
            file.flush()
            os.fsync(file.fileno())

    def _catch_up(self, file: BinaryIO) -> None:
        file.seek(self._end - len(self._last_line))
        if file.read(len(self._last_line)) != self._last_line:
            # Someone took the file away, and this is a new one.
            self._versions, self._end, self._last_line = set(), 0, b""
            file.seek(0)
        for line in file:
            try:
                version = _VERSION.decode(line)
            except (msgspec.DecodeError, UnicodeDecodeError):
                version = None
            if not line.endswith(b"\n"):
                if version is None:
                    # Torn by a crash. It got no receipt, so it will be sent again.
                    file.truncate(self._end)
                    return
                file.write(b"\n")
                line += b"\n"
            if version:
                self._versions.add(version)
            self._end, self._last_line = self._end + len(line), line


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
