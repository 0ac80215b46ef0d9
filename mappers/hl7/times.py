"""HL7 timestamps. The host's time zone is never consulted."""

import re
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo

from msgspec import Struct

from mappers.hl7.er7 import Segment

# HL7's own form, and ISO 8601 with its separators, which cannot be mistaken for anything else.
_TIME = re.compile(
    r"(?P<year>\d{4})(?:([-/]?)(?P<month>\d\d)(?:\2(?P<day>\d\d)"
    r"(?:[T ]?(\d\d)(?::?(\d\d)(?::?(\d\d)(?:\.?(\d{1,9}))?)?)?)?)?)?"
    r" ?(?:(?P<utc>Z)|(?P<sign>[+-])(\d\d):?([0-5]\d)?)?",
    re.ASCII,
)
# Databases write an empty time as the year 0000, 1899, 1900 or 9999, or as the first day of 1970.
_YEARS = range(1901, 2201)
_EPOCH = ("1970", "01", "01")
_SECOND = timedelta(seconds=1)
_DAY = timedelta(days=1)


class Time(Struct, frozen=True):
    """A timestamp stands for a period, as long as its last digit."""

    start: datetime
    # The last second of a year, month, day or hour. A minute is precise enough to end where it starts.
    end: datetime

    @property
    def precise(self) -> bool:
        return self.start == self.end


class Times:
    """Reads one message's timestamps: by their own offset, else MSH-7's, else in the feed's zone."""

    def __init__(self, header: Segment, zone: tzinfo) -> None:
        self._zone = zone
        self._known: dict[str, Time | None] = {"": None}
        # The fields that held something other than a time, such as "OBX[2]-14".
        self.unreadable: list[str] = []
        self.sent = self.read(header, 7)
        match = _TIME.fullmatch(header.get(7))
        if self.sent and match and (match["utc"] or match["sign"]):
            self._zone = self.sent.start.tzinfo or zone

    def read(self, segment: Segment, field: int, component: int = 1) -> Time | None:
        """None if the field is empty or is no time."""
        text = segment.get(field, component)
        if text not in self._known:
            self._known[text] = self.parse(text)
            if self._known[text] is None:
                self.unreadable.append(f"{segment.where}-{field}")
        return self._known[text]

    def surely_past(self, time: Time) -> datetime:
        """The earliest moment by which it had surely happened: its period's end, or MSH-7 if sooner."""
        sent = self.sent
        return min(time.end, sent.end) if sent and sent.end >= time.start else time.end

    def parse(self, text: str) -> Time | None:
        match = _TIME.fullmatch(text)
        if match is None or int(match["year"]) not in _YEARS or match.group("year", "month", "day") == _EPOCH:
            return None
        year, _, month, day, hour, minute, second, fraction, utc, sign, hours, minutes = match.groups()
        try:
            zone = UTC if utc else self._zone
            if sign:
                zone = timezone(timedelta(hours=int(sign + hours), minutes=int(sign + (minutes or "0"))))
            start = datetime(int(year), int(month or 1), int(day or 1), tzinfo=zone)
            if hour:
                # Some systems write midnight as 2400.
                start = start + _DAY if hour == "24" else start.replace(hour=int(hour))
                microsecond = int((fraction or "").ljust(6, "0")[:6])
                start = start.replace(
                    minute=int(minute or 0), second=int(second or 0), microsecond=microsecond
                )
        except ValueError:
            return None
        if minute:
            start = _fixed(start)
            return Time(start, start)
        if hour or day:
            following = start + (timedelta(hours=1) if hour else _DAY)
        else:
            following = (start + _DAY * (31 if month else 366)).replace(day=1)
        return Time(_fixed(start), _fixed(following - _SECOND))


def best(*times: Time | None) -> Time | None:
    """The first of the times. If that is only a day, say, a later one that falls within it is better."""
    found = None
    for time in times:
        if time and (found is None or (time.precise and found.start <= time.start <= found.end)):
            found = time
            if time.precise:
                break
    return found


def _fixed(local: datetime) -> datetime:
    """With a fixed offset, since Python compares times of one named zone by their wall clocks.

    The repeated autumn hour reads as its first pass, so that every message gives one time the same meaning.
    """
    if isinstance(local.tzinfo, timezone):
        return local
    return local.replace(tzinfo=timezone(local.utcoffset() or timedelta()))


def read_date(text: str) -> date | None:
    """A calendar date as it was written, which no time zone may move. It must name the day."""
    match = _TIME.fullmatch(text)
    if match is None or not match["day"] or int(match["year"]) not in _YEARS:
        return None
    try:
        return date(int(match["year"]), int(match["month"]), int(match["day"]))
    except ValueError:
        return None


def format_time(moment: datetime) -> str:
    return moment.strftime("%Y%m%d%H%M%S%z")
