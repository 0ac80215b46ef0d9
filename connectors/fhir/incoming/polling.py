"""Asks a server for what changed since the last time. This is also the catch-up after a gap in its pushes."""

from datetime import UTC, datetime, timedelta

from msgspec import Struct

from connectors.fhir.incoming.source import Save, Source, State, Store, inbound, stamp
from connectors.fhir.rest.replies import FhirError
from connectors.fhir.rest.resources import instant, part, text
from connectors.fhir.rest.search import Search


class Polled(Struct, kw_only=True):
    """What one round did. It fills in as the round goes."""

    # Resources handed to `store`, repeats included.
    stored: int = 0
    # Results that did not match the query, and were dropped.
    strays: int = 0
    # Types of which the server has more than it shows to this client.
    withheld: set[str] = set()
    # Patients of the census who were not found for certain, counted by reason.
    unmatched: dict[str, int] = {}
    # Empty when the round left nothing behind. The next round asks again for whatever it did leave.
    problems: list[str] = []
    retry_after: float | None = None

    def note(self, error: FhirError) -> bool:
        """Records a failure, and says whether the rest of the round is worth trying."""
        if str(error) not in self.problems:
            self.problems.append(str(error))
        self.retry_after = error.retry_after or self.retry_after
        # A 500 or a search cut short may be about one query. The others mean that the server is away.
        return error.failure == "permanent" or error.status in (200, 500)


def poll(source: Source, store: Store, state: State, save: Save) -> Polled:
    """Searches each type by _lastUpdated. The state holds a cursor for each, on the server's clock."""
    polled = Polled()
    settings = source.settings
    # Saved before the server is asked, or an outage at the start would move the start.
    start = stamp(datetime.now(UTC) - timedelta(hours=settings.lookback_hours))
    if any(kind not in state for kind in settings.resources):
        state = dict.fromkeys(settings.resources, start) | state
        save(state)
    try:
        kinds = source.offered()
    except FhirError as error:
        polled.note(error)
        return polled
    if not kinds:
        polled.problems.append("the server lists a search for none of this source's resources")
    for kind in kinds:
        try:
            if cursor := _poll_type(source, kind, datetime.fromisoformat(state[kind]), store, polled):
                state = state | {kind: stamp(cursor)}
                save(state)
        except FhirError as error:
            if not polled.note(error):
                break
    return polled


def _poll_type(source: Source, kind: str, cursor: datetime, store: Store, polled: Polled) -> datetime | None:
    since = cursor - timedelta(seconds=source.settings.overlap_seconds)
    search = Search(source.client, kind, {"_lastUpdated": f"ge{stamp(since)}"}, strict=True)
    since, newest = since.replace(microsecond=0), cursor
    for page in search.pages():
        times = [instant(text(part(resource, "meta"), "lastUpdated")) for resource in page]
        changed = [each for each, time in zip(page, times, strict=True) if time is None or time >= since]
        if changed:
            store([inbound(source.name, resource) for resource in changed])
        polled.stored += len(changed)
        polled.strays += len(page) - len(changed)
        newest = max([newest, *filter(None, times)])
    if search.withheld:
        polled.withheld.add(kind)
    if search.shifted:
        polled.problems.append(f"the {kind} results changed between pages, so they will be read again")
        return None
    return search.began_at or min(newest, datetime.now(UTC))
