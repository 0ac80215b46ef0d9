"""Anchors: the chain's head, noted outside Postgres, where whoever could rewrite the chain cannot reach."""

import fcntl
import os
from datetime import datetime
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct
from sqlalchemy import Connection

from db.connection import clock
from db.log import chain
from mappers.errors import ChartriskError

FILE = "chain.ndjson"


class Anchor(Struct, frozen=True, kw_only=True, omit_defaults=True):
    anchored_at: datetime
    entry: Annotated[int, Meta(ge=0, le=2**62)]
    hash: str
    # Set where an operator had it written over a contradiction: what was wrong, who did it, and why.
    despite: str | None = None


class Verdict(Struct, frozen=True, kw_only=True):
    entries: int
    purged: int
    head: str
    problem: str | None
    anchors: int
    # A change after this entry would show only if whoever made it left the hashes wrong.
    anchored_to: int
    breaks: tuple[Anchor, ...]


def verify(connection: Connection, folder: Path, whole: bool = True) -> Verdict:
    """Checks the anchors since the last accepted break, and all links or else those past the last anchor."""
    # Read first, so that an anchor written meanwhile is not ahead of the chain that we see.
    path = folder / FILE
    lines = path.read_bytes().splitlines() if path.exists() else []
    standing: list[Anchor] = []
    breaks, damage = [], None
    for number, line in enumerate(lines, 1):
        try:
            anchor = msgspec.json.decode(line, type=Anchor)
        except (msgspec.DecodeError, UnicodeDecodeError):
            damage = f"line {number} of {path} is not an anchor" if line.strip() else damage
            continue
        if anchor.despite:
            standing, damage = [], None
            breaks.append(anchor)
        standing.append(anchor)
    anchored_to = max((anchor.entry for anchor in standing), default=0)
    checked = chain.verify(connection, after=0 if whole else anchored_to)
    problems = filter(None, [checked.problem, _contradiction(connection, standing), damage])
    return Verdict(
        entries=checked.entries,
        purged=checked.purged,
        head=checked.head,
        problem="; ".join(problems) or None,
        anchors=len(standing),
        anchored_to=anchored_to,
        breaks=tuple(breaks),
    )


def _contradiction(connection: Connection, anchors: list[Anchor]) -> str | None:
    found = chain.hashes_at(connection, [anchor.entry for anchor in anchors])
    agreed = 0
    for anchor in filter(lambda one: one.entry, anchors):
        when = anchor.anchored_at.isoformat(" ", "seconds")
        if anchor.entry not in found:
            return f"entry {anchor.entry}, anchored at {when}, has been removed"
        if found[anchor.entry].hex() != anchor.hash:
            return f"the chain was rewritten after entry {agreed}, since it differs from the anchor of {when}"
        agreed = anchor.entry
    return None


def anchor_head(connection: Connection, folder: Path, despite: str | None = None) -> Anchor | None:
    """None if the head is anchored already. Over a contradiction it needs `despite`, the operator's word."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with (folder / FILE).open("a+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            found = verify(connection, folder, whole=False)
            if found.problem and not despite:
                raise ChartriskError(
                    f"The chain was not anchored: {found.problem}. If that has a known cause, such as a "
                    "restored backup, `chartrisk audit anchor --despite REASON` records it and goes on."
                )
            if found.entries == found.anchored_to and not found.problem:
                return None
            entry, link = (
                chain.head(connection) if found.problem else (found.entries, bytes.fromhex(found.head))
            )
            anchor = Anchor(
                anchored_at=clock(connection),
                entry=entry,
                hash=link.hex(),
                despite=found.problem and f"{found.problem} ({despite})",
            )
            file.seek(max(os.fstat(file.fileno()).st_size - 1, 0))
            is_torn = file.read(1) not in (b"", b"\n")
            file.write(b"\n" * is_torn + msgspec.json.encode(anchor) + b"\n")
            file.flush()
            os.fsync(file.fileno())
            return anchor
    except OSError as error:
        raise ChartriskError(f"Cannot write an anchor in {folder}: {error.strerror}.") from None
