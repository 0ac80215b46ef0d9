"""A trained model as named files under one content hash. It holds no pickle and needs no download."""

import hashlib
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Self

import msgspec
from msgspec import Struct

from inference.design import Design
from mappers.errors import ChartriskError
from mappers.task import Shape

FORMAT = 1
MANIFEST = "manifest.json"
CHECKSUMS = "checksums.json"
CARD = "card.md"


class Counts(Struct, frozen=True, kw_only=True):
    examples: int
    groups: int
    with_text: int
    with_labs: int
    # The rows that the calibration and the validation metrics come from.
    held_out: int
    classes: dict[str, int]


class Calibration(Struct, frozen=True, kw_only=True):
    """Applied to the weighted mean of the members' logits."""

    slope: float
    intercepts: tuple[float, ...]


class Part(Struct, frozen=True, kw_only=True):
    """One family within a model. Its members share its weight equally."""

    family: str
    # What its logits are multiplied by, and how much of a blend's spread that gives it. Each sums to 1.
    weight: float = 1.0
    share: float = 1.0
    encoder: str | None
    design: Design


class Candidate(Struct, frozen=True, kw_only=True):
    """A family that was considered: how it validated alone, or why it was not fitted."""

    family: str
    held_out: int = 0
    validation: dict[str, float] = {}
    left_out: str | None = None


class Selection(Struct, frozen=True, kw_only=True):
    candidates: tuple[Candidate, ...]
    reason: str


class Quantiles(Struct, frozen=True, kw_only=True):
    """Of the held-out probabilities, at even steps from the least to the greatest."""

    everyone: tuple[float, ...]
    events: tuple[float, ...]


class Manifest(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    family: str
    shape: Shape
    classes: tuple[str, ...]
    # Each item with its pinned unit, in the model's order. Empty if the model reads no labs.
    inputs: dict[str, str]
    # The youngest and the oldest age trained on, in years. None if no example had one.
    ages: tuple[float, float] | None
    synthetic: bool
    language: str
    seed: int
    counts: Counts
    # From held-out rows that also chose the epoch and the calibration, so a little optimistic.
    validation: dict[str, float]
    # The weightiest first. Members are numbered through them in this order.
    parts: tuple[Part, ...]
    # None if the family was forced.
    selection: Selection | None
    # Warnings of inputs that may give the outcome away. None if none were looked for.
    cautions: tuple[str, ...] | None
    calibration: Calibration
    quantiles: Quantiles
    # The most that bf16 can move a held-out text's probability. None if the model has no bf16 path.
    bf16_drift: float | None = None

    @property
    def options(self) -> Design:
        """The weightiest part's design, with any stream that only another part reads."""
        designs = [part.design for part in self.parts]
        text = next((design.text for design in designs if design.text), None)
        labs = next((design.labs for design in designs if design.labs), None)
        return msgspec.structs.replace(designs[0], text=text, labs=labs)

    @property
    def member_weights(self) -> list[float]:
        return [part.weight / part.design.members for part in self.parts for _ in range(part.design.members)]


class Bundle(Struct, frozen=True, kw_only=True):
    files: dict[str, bytes]
    version: str
    manifest: Manifest

    def __repr__(self) -> str:
        # A vocabulary can hold patient text, and the weights are large.
        return f"Bundle({self.manifest.family}, {self.version})"

    @classmethod
    def build(cls, manifest: Manifest, files: Mapping[str, bytes]) -> Self:
        content = {**files, MANIFEST: msgspec.json.format(msgspec.json.encode(manifest))}
        checksums = _checksums(content)
        return cls(files={**content, CHECKSUMS: checksums}, version=_version(checksums), manifest=manifest)

    @classmethod
    def from_files(cls, files: Mapping[str, bytes]) -> Self:
        """Checks every file against the checksums, from which the version derives."""
        try:
            expected = msgspec.json.decode(files[CHECKSUMS], type=dict[str, str])
            checksums = _checksums(files)
            found = msgspec.json.decode(checksums, type=dict[str, str])
            if wrong := sorted(name for name in expected | found if expected.get(name) != found.get(name)):
                raise _damaged(f"{wrong[0]!r} is missing, altered or not part of it")
            stated = msgspec.json.decode(files[MANIFEST], type=dict[str, object]).get("format")
            if stated != FORMAT:
                raise ChartriskError(
                    f"The model has format {stated!r} and this chartrisk reads format {FORMAT}. "
                    "Use the version of chartrisk that trained it, or train it again."
                )
            manifest = msgspec.json.decode(files[MANIFEST], type=Manifest)
        except KeyError as error:
            raise _damaged(f"{error} is missing") from None
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise _damaged(f"its manifest or checksums cannot be read ({error})") from None
        return cls(files=dict(files), version=_version(checksums), manifest=manifest)

    def save(self, path: Path) -> None:
        """Writes one uncompressed zip file. A failure leaves an earlier file at `path` as it was."""
        partial = path.parent / f"{path.name}.partial"
        try:
            with zipfile.ZipFile(partial, "w") as archive:
                for name, content in sorted(self.files.items()):
                    # ZipInfo's date is fixed, so the same model gives the same bytes.
                    archive.writestr(zipfile.ZipInfo(name), content)
            partial.replace(path)
        except OSError as error:
            if partial.is_file():
                partial.unlink()
            raise ChartriskError(f"Cannot write the model to {path}: {error.strerror}.") from None

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            with zipfile.ZipFile(path) as archive:
                entries = archive.infolist()
                # We never compress, so nothing of ours unpacks to more than the file's size.
                if sum(entry.file_size for entry in entries) > path.stat().st_size:
                    raise zipfile.BadZipFile
                files = {entry.filename: archive.read(entry) for entry in entries}
        except OSError as error:
            raise ChartriskError(f"Cannot read the model {path}: {error.strerror}.") from None
        except (zipfile.BadZipFile, EOFError, RuntimeError, ValueError):
            raise ChartriskError(f"{path} is not a model that chartrisk saved, or is damaged.") from None
        return cls.from_files(files)


def _checksums(files: Mapping[str, bytes]) -> bytes:
    names = sorted(files.keys() - {CHECKSUMS})
    return msgspec.json.encode({name: hashlib.sha256(files[name]).hexdigest() for name in names})


def _version(checksums: bytes) -> str:
    return hashlib.sha256(checksums).hexdigest()[:16]


def _damaged(cause: str) -> ChartriskError:
    return ChartriskError(f"The model is damaged: {cause}. Restore it from a copy, or train it again.")
