"""What the facts of any resource have in common: whose they are, their key, and their clocks."""

from datetime import UTC, datetime
from hashlib import sha256
from typing import TypedDict

import msgspec

from mappers.errors import UnreadableError
from mappers.facts import ALWAYS, AnyFact, Code, Identifier, Status
from mappers.fhir.incoming.entries import Entry, usable_id
from mappers.fhir.incoming.references import References, bounded
from mappers.fhir.incoming.resources import Clinical, Meta
from mappers.fhir.incoming.times import span
from mappers.messages import Context, Skip

# The version of a retraction that does not say when it was made. It follows whatever it retracts.
LAST = datetime(9999, 1, 1, tzinfo=UTC).timestamp()

# An unknown status is not known to be final.
_STATUSES: dict[str, Status] = {
    "": "preliminary",
    "unknown": "preliminary",
    "registered": "registered",
    "partial": "preliminary",
    "preliminary": "preliminary",
    "final": "final",
    "amended": "amended",
    "appended": "amended",
    "corrected": "corrected",
    "cancelled": "cancelled",
    "entered-in-error": "entered-in-error",
}
REVISED: frozenset[Status] = frozenset({"amended", "corrected", "cancelled", "entered-in-error"})
# Restricted and very restricted, and the sensitivity labels of HL7's ActCode system.
_RESTRICTED = frozenset(
    {"R", "V", "BH", "ETH", "ETHUD", "GDIS", "HIV", "MH", "OPIOIDUD", "PSY", "PSYTHPN", "SCA", "SDV"}
    | {"SEX", "STD", "SUD", "TBOO", "VIO"}
)
_LONGEST_VERSION_ID = 15


class Filing(TypedDict):
    """The fields that all facts of one resource share."""

    subject: Identifier
    visit: str | None
    reference: str | None
    version: tuple[float, ...]
    released_at: datetime


class Outcome:
    """What has come of one message so far."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self.references = References(context)
        self.facts: list[AnyFact] = []
        self.skips: list[Skip] = []

    def skip(self, where: str, reason: str, code: Code | None = None, unit: str | None = None) -> None:
        self.skips.append(Skip(where, reason, code, unit))

    def start(self, text: str, element: str) -> datetime | None:
        return span(text, self.context.zone, element)[0]

    def end(self, text: str, element: str) -> datetime | None:
        """What was released on some day is surely known only once that day is over."""
        return span(text, self.context.zone, element)[1]

    def updated(self, entry: Entry) -> datetime | None:
        text = (entry.container or entry).resource.meta.last_updated
        return span(text, self.context.zone, "meta.lastUpdated")[1]

    def key(self, entry: Entry) -> str:
        if not entry.key:
            entry.key = self._key(entry)
        return entry.key

    def _key(self, entry: Entry) -> str:
        if entry.container:
            return f"{self.key(entry.container)}|{bounded(entry.url)}"
        found = entry.resource
        source = bounded(entry.server) or self.context.source
        if entry.id:
            return f"{source}|{entry.kind}/{usable_id(entry)}"
        if found.identifier and (first := found.identifier[0]).value != "":
            # The results of one order often share its number.
            codes = found.code.codes() if isinstance(found, Clinical) else ()
            name = f"{first.system}|{first.value}" + (f"|{codes[0].code}" if codes else "")
            return f"{source}|{entry.kind}?{bounded(name)}"
        return f"{source}|{entry.kind}#{sha256(msgspec.json.encode(found)).hexdigest()[:32]}"

    def filing(
        self,
        entry: Entry,
        subject: Identifier,
        visit: str | None,
        *,
        issued: datetime | None = None,
        clinical: datetime | None = None,
        status: Status = "final",
    ) -> Filing:
        """`issued` is the resource's own release time. A revision often leaves it as it was."""
        outer = entry.container or entry
        updated = self.updated(entry)
        released = issued or updated or clinical or ALWAYS
        if updated and status in REVISED:
            released = max(released, updated)
        # A clinical time says nothing of the order of versions, so without another clock arrival decides.
        stamp = clock.timestamp() if (clock := updated or issued) else 0.0
        if not updated and (status == "entered-in-error" or (status == "cancelled" and not issued)):
            stamp = LAST
        return {
            "subject": subject,
            "visit": visit,
            "reference": f"{outer.kind}/{outer.id}" if outer.id and not outer.server else None,
            "version": (stamp, version_number(outer.resource.meta)),
            "released_at": released,
        }


def version_number(meta: Meta) -> float:
    text = str(meta.version_id)
    return float(text) if text.isdecimal() and len(text) <= _LONGEST_VERSION_ID else 0.0


def result_status(text: str) -> Status:
    if status := _STATUSES.get(text) or _STATUSES.get(text.strip().lower()):
        return status
    raise UnreadableError("the status is not one that FHIR defines")


def is_restricted(labels: frozenset[str]) -> bool:
    return not _RESTRICTED.isdisjoint(labels)
