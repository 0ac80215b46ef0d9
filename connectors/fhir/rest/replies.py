"""A server's reply, and its failures in words that hold no URL, no diagnostics and so no patient data."""

import re
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

from msgspec import Struct

from connectors.delivery import DeliveryError, Failure
from connectors.fhir.rest.resources import Json, parse, parts, text
from mappers.errors import UnreadableError

_LONGEST_WAIT = 24 * 3600
# R4's IssueType. All else in an OperationOutcome is free text.
_ISSUE_TYPE = re.compile(
    "invalid|structure|required|value|invariant|security|login|unknown|expired|forbidden|suppressed"
    "|processing|not-supported|duplicate|multiple-matches|not-found|deleted|too-long|code-invalid|extension"
    "|too-costly|business-rule|conflict|transient|lock-error|no-store|exception|timeout|incomplete|throttled"
)


class Reply(Struct, frozen=True):
    status: int
    # Names match in any case.
    headers: Mapping[str, str]
    body: bytes

    def json(self, what: str) -> Json:
        try:
            return parse(self.body)
        except UnreadableError:
            # Most often a gateway's maintenance or sign-in page.
            raise FhirError("transient", f"the reply to {what} is not JSON") from None


class FhirError(DeliveryError):
    def __init__(
        self, failure: Failure, reason: str, retry_after: float | None = None, status: int | None = None
    ) -> None:
        super().__init__(failure, reason, retry_after)
        self.status = status


def refusal(reply: Reply, what: str, *, writing: bool) -> FhirError:
    """The error for a reply that is not a success."""
    status = reply.status
    failure: Failure
    # Credentials that are refused will be mended, and a version conflict passes with a fresh read.
    if status in (401, 408, 409, 412, 423, 425, 429):
        failure = "transient"
    elif status >= 500 and status != 501:
        # A gateway may give up on a write that the server behind it completes.
        failure = "unknown" if writing else "transient"
    else:
        failure = "permanent"
    try:
        codes = issue_types(parts(parse(reply.body), "issue"))
    except UnreadableError:
        codes = ""
    reason = f"the server answered {status} to {what}" + (f" ({codes})" if codes else "")
    return FhirError(failure, reason, retry_after(reply), status)


def issue_types(issues: Iterable[Json]) -> str:
    return ", ".join(sorted({code for each in issues if _ISSUE_TYPE.fullmatch(code := text(each, "code"))}))


def retry_after(reply: Reply) -> float | None:
    """Retry-After in seconds. A date is measured on the server's own clock."""
    value = reply.headers.get("Retry-After", "").strip()
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", value):
        return min(float(value), _LONGEST_WAIT)
    if until := http_date(value):
        now = http_date(reply.headers.get("Date", "")) or datetime.now(UTC)
        return min(max((until - now).total_seconds(), 0), _LONGEST_WAIT)
    return None


def http_date(value: str) -> datetime | None:
    try:
        moment = parsedate_to_datetime(value)
    except (ValueError, OverflowError):
        return None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
