"""An operator's undoing of a merge. It is stored as a message, so that a replay keeps it."""

import msgspec
from msgspec.structs import replace
from sqlalchemy import Connection

from db import facts, inbox
from db.connection import clock
from mappers.chart.resolve import merges_in_force
from mappers.chart.versions import known_facts
from mappers.errors import ChartriskError, SettingsError
from mappers.facts import Merge
from mappers.messages import Inbound, Instruction


def standing_merges(connection: Connection, number: str) -> list[Merge]:
    charts = facts.load_charts(connection, facts.charts_numbered(connection, number))
    if not charts:
        raise ChartriskError("No message has named that record number.")
    now = clock(connection)
    return [merge for own in charts.values() for merge in merges_in_force(known_facts(own, now))]


def undo_merge(connection: Connection, number: str, message_id: int | None, actor: str, reason: str) -> Merge:
    if not reason.strip():
        raise SettingsError("--reason must say why.")
    merges = [
        merge for merge in standing_merges(connection, number) if message_id in (None, merge.message_id)
    ]
    retiring = [merge for merge in merges if any(number in (old.value, str(old)) for old in merge.prior)]
    chosen = retiring or (merges if message_id else [])
    if not chosen:
        raise ChartriskError("No such merge stands. `chartrisk patients merges` lists those that do.")
    if len(chosen) > 1:
        raise SettingsError(
            "Several merges fit. Give the retired number and --message, from `patients merges`."
        )
    now = clock(connection)
    # Newer than the merge even if the source's clock runs ahead of ours.
    version = (max(now.timestamp(), *(part + 1 for part in chosen[0].version[:1] or (0,))),)
    undoing = replace(chosen[0], undone=True, released_at=now, version=version, reference=None)
    raw = msgspec.json.encode(Instruction(actor=actor, reason=reason, facts=(undoing,)))
    inbox.store(connection, [Inbound(source="operator", format="operator", type="unmerge", raw=raw)])
    return chosen[0]
