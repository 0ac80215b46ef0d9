"""What clinicians made of a model's cards in the EHR."""

from datetime import datetime

from msgspec import Struct
from sqlalchemy import Connection

from chartrisk.monitoring.cells import shown_parts
from chartrisk.monitoring.volume import PERIOD
from db.ehr.cards import Tally, tallies


class Reception(Struct, frozen=True, kw_only=True):
    """Counts of cards. A count is None where too few stays are behind it."""

    given: int = 0
    accepted: int | None = 0
    overridden: int | None = 0
    # The overrides by the code of their reason, commonest first.
    reasons: dict[str, int | None] = {}


def reception(connection: Connection, version: str, now: datetime) -> Reception:
    by_outcome, by_reason = (tallies(connection, version, now - PERIOD, by) for by in ("outcome", "reason"))
    outcomes = _shown(by_outcome)
    return Reception(
        given=sum(one.cards for one in by_outcome),
        accepted=outcomes.get("accepted", 0),
        overridden=outcomes.get("overridden", 0),
        reasons=_shown(by_reason),
    )


def _shown(parts: list[Tally]) -> dict[str, int | None]:
    visible = shown_parts({one.name: one.stays for one in parts if one.name})
    return {one.name: one.cards if one.name in visible else None for one in parts if one.name}
