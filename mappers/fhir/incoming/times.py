"""FHIR's date, dateTime and instant. The host's time zone is never consulted."""

import re
from datetime import datetime, timedelta, timezone, tzinfo
from functools import lru_cache

from mappers.errors import UnreadableError

_TIME = re.compile(
    r"\d{4}(-\d\d(-\d\d([T ]\d\d:\d\d[0-9:.]{0,16} ?(Z|[+-](0\d|1[0-4])(:?\d\d)?)?)?)?)?", re.ASCII
)
_LEAP_SECOND = re.compile(r"(?<=:\d\d:)60")
# Years such as 0001 and 9999 are placeholders. De-identified data is shifted as far as the 2200s.
_YEARS = range(1850, 2400)
_DAYS_TO_NEXT = {len("YYYY"): 366, len("YYYY-MM"): 31}


@lru_cache(maxsize=4096)
def span(text: str, zone: tzinfo, element: str) -> tuple[datetime, datetime] | tuple[None, None]:
    """The first and last instants that the text can mean. Raises UnreadableError if it is no time."""
    if not (text := text.strip().upper()):
        return None, None
    try:
        if not (found := _TIME.fullmatch(text)):
            raise ValueError
        if int(text[:4]) not in _YEARS:
            return None, None
        first = datetime.fromisoformat(_LEAP_SECOND.sub("59", text) if found[3] else (text + "-01-01")[:10])
    except ValueError:
        raise UnreadableError(f"{element} is not a FHIR date or time, such as 2024-03-01T14:05:00Z") from None
    if found[3]:
        last = first
    elif days := _DAYS_TO_NEXT.get(len(text)):
        last = (first + timedelta(days)).replace(day=1) - timedelta(seconds=1)
    else:
        last = first + timedelta(days=1, seconds=-1)
    return _zoned(first, zone), _zoned(last, zone)


def _zoned(time: datetime, zone: tzinfo) -> datetime:
    """A fixed offset, because two times in one named zone are compared by their wall clocks."""
    return time if time.tzinfo else time.replace(tzinfo=timezone(zone.utcoffset(time) or timedelta()))
