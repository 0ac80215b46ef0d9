"""A search, page by page. What it returns may not match it, so callers check each resource."""

import time
from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta

from connectors.fhir.rest.client import FhirClient, query
from connectors.fhir.rest.replies import FhirError, Reply, http_date, issue_types
from connectors.fhir.rest.resources import Json, instant, part, parts, reference_to, text

PAGE_SIZE = 100
# Servers that filter after paging send empty pages on the way, but not without end.
_MOST_IDLE_PAGES = 100
_MOST_MATCHES = 5000
_WITHHELD = ("suppressed", "forbidden", "security")
_CUT_SHORT = ("incomplete", "too-costly", "timeout", "throttled")


class Search:
    """Its attributes are known once `pages` has ended, which it does only after the last page."""

    def __init__(
        self, client: FhirClient, kind: str, parameters: Mapping[str, str], *, strict: bool = False
    ) -> None:
        self._client = client
        self._kind = kind
        self._first = f"{kind}?{query({**parameters, '_count': str(PAGE_SIZE)})}"
        self._headers = {"Prefer": "handling=strict"} if strict else {}
        self._what = f"a search of {kind}"
        # The server's clock at the start.
        self.began_at: datetime | None = None
        # The server has more than it shows to this client.
        self.withheld = False
        # The matches changed between pages, so paging by offset may have stepped over one.
        self.shifted = False

    def all(self) -> list[Json]:
        """For a search that should match little."""
        found: dict[str, Json] = {}
        for page in self.pages():
            found |= {reference_to(resource): resource for resource in page}
            if len(found) > _MOST_MATCHES:
                reason = f"{self._what} gave over {_MOST_MATCHES} results; the server may ignore its terms"
                raise FhirError("permanent", reason)
        return [resource for reference, resource in found.items() if reference]

    def pages(self) -> Iterator[list[Json]]:
        link = self._first
        visited: set[str] = set()
        seen: dict[str, str] = {}
        total: int | None = None
        idle = 0
        while link:
            asked_at = time.monotonic()
            reply = self._client.request("GET", link, self._what, self._headers)
            bundle = reply.json(self._what)
            if bundle.get("resourceType") != "Bundle":
                raise FhirError("transient", f"the reply to {self._what} is not a Bundle")
            if not visited:
                self.began_at = _clock(bundle, reply, time.monotonic() - asked_at)
            if isinstance(stated := bundle.get("total"), int):
                self.shifted |= total is not None and stated < total and bool(bundle.get("entry"))
                total = max(stated, total or 0)
            resources = [part(entry, "resource") for entry in parts(bundle, "entry")]
            matches = [each for each in resources if each.get("resourceType") == self._kind]
            fresh = self._unseen(matches, seen)
            if fresh:
                yield fresh
            self._heed([each for each in resources if each.get("resourceType") == "OperationOutcome"])
            # A link that repeats is a loop only when it brings nothing new: some servers scroll on one URL.
            idle = 0 if any(map(reference_to, fresh)) else idle + 1
            following = _next(bundle, link)
            if following and ((idle and link in visited) or idle >= _MOST_IDLE_PAGES):
                if len(seen) >= total if total is not None else not matches and link in visited:
                    return
                raise FhirError("permanent", f"the pages of {self._what} run in a loop before the last")
            visited.add(link)
            link = following

    def _unseen(self, matches: list[Json], seen: dict[str, str]) -> list[Json]:
        fresh = []
        for resource in matches:
            meta = part(resource, "meta")
            reference, version = reference_to(resource), text(meta, "versionId") + text(meta, "lastUpdated")
            if seen.get(reference) != version:
                self.shifted |= reference in seen
                fresh.append(resource)
            if reference:
                seen[reference] = version
        return fresh

    def _heed(self, outcomes: list[Json]) -> None:
        for issue in (issue for outcome in outcomes for issue in parts(outcome, "issue")):
            code = issue.get("code")
            if code in _WITHHELD:
                self.withheld = True
            elif code in _CUT_SHORT or (issue.get("severity") in ("error", "fatal") and code != "not-found"):
                reason = f"the server cut {self._what} short ({issue_types([issue]) or 'error'})"
                lasting = code in ("too-costly", "not-supported")
                raise FhirError("permanent" if lasting else "transient", reason, status=200)


def _next(bundle: Json, current: str) -> str:
    link = next((text(each, "url") for each in parts(bundle, "link") if each.get("relation") == "next"), "")
    return current.partition("?")[0] + link if link.startswith("?") else link


def _clock(bundle: Json, reply: Reply, elapsed: float) -> datetime | None:
    """The earlier of the server's and its gateway's clock, less the time that the search took."""
    readings = instant(text(part(bundle, "meta"), "lastUpdated")), http_date(reply.headers.get("Date", ""))
    earliest = min(filter(None, readings), default=None)
    return earliest and earliest - timedelta(seconds=elapsed)
