"""The circumstances of one piece of training: its seed, where it reports and where it can resume."""

import hashlib
from collections.abc import Callable
from pathlib import Path

import msgspec
from msgspec import Struct

# Called with a stage's name, the steps done and the most that there can be.
Progress = Callable[[str, int, int], None]


class Run(Struct, frozen=True, kw_only=True):
    stage: str
    seed: int
    progress: Progress | None = None
    checkpoints: Path | None = None
    # Stands for the data and settings, so that only the same work is ever resumed.
    identity: str = ""

    def report(self, done: int, total: int) -> None:
        if self.progress:
            self.progress(self.stage, done, total)

    def part(self, name: str) -> "Run":
        return msgspec.structs.replace(self, stage=f"{self.stage}: {name}")

    def checkpoint(self, start: bytes) -> Path | None:
        """`start` stands for the weights that training starts from."""
        name = hashlib.sha256(f"{self.identity} {self.stage} {self.seed}".encode() + start).hexdigest()[:16]
        return self.checkpoints / f"{name}.checkpoint" if self.checkpoints else None
