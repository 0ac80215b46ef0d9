"""Which order or document each OBX belongs to, and which result each NTE."""

from datetime import datetime

from mappers.facts import Status
from mappers.hl7.er7 import MISSING, Segment
from mappers.hl7.incoming.filing import Filing, code_name, codes, key_of, number
from mappers.hl7.times import Time, best

# HL7 table 0085, and the words that some senders write instead.
_RESULT_STATUSES: dict[str, Status] = {
    **dict.fromkeys(("F", "B", "V", "U", "FINAL"), "final"),
    **dict.fromkeys(("P", "R", "S", "PRELIMINARY"), "preliminary"),
    **dict.fromkeys(("C", "CORRECTED"), "corrected"),
    **dict.fromkeys(("A", "AMENDED"), "amended"),
    **dict.fromkeys(("D", "W"), "entered-in-error"),
    **dict.fromkeys(("X", "CANCELLED", "CANCELED"), "cancelled"),
    **dict.fromkeys(("I", "N", "O", "PENDING"), "registered"),
}
# OBR-25 is from table 0123, where some of the same letters mean something else.
_ORDER_STATUSES: dict[str, Status] = {
    **_RESULT_STATUSES,
    "S": "registered",
    "A": "preliminary",
    "M": "corrected",
}


class Result:
    """An OBX, with what is needed to decide which kind of fact it is."""

    __slots__ = ("codes", "comments", "name", "obx", "status", "type")

    def __init__(self, obx: Segment, order_status: Status) -> None:
        self.obx = obx
        self.type = obx.get(2).upper()
        self.codes = codes(obx, 3)
        self.name = code_name(self.codes)
        self.comments: list[str] = []
        status = obx.get(11)
        # None for a status that the standard lacks, which might mean that the value is wrong.
        self.status = _RESULT_STATUSES.get(status.upper()) if status else order_status

    @property
    def comment(self) -> str | None:
        return "\n".join(self.comments).strip() or None if self.comments else None

    @property
    def keeps_value(self) -> bool:
        return not self.obx.raw(5).strip() and self.obx.get(11).upper() == "U"


class Group:
    """An order or a document with its results. The OBX of an ADT message make a group that has neither."""

    def __init__(self, filing: Filing, spm: Segment = MISSING) -> None:
        self.filing = filing
        self.orc = self.obr = self.tq1 = self.txa = MISSING
        self.spm = spm
        self.status: Status = "final"
        self.results: list[Result] = []
        self.comments: list[str] = []

    def close(self) -> None:
        """Works out what its results share, once all of its segments are known."""
        filing, obr, orc = self.filing, self.obr, self.orc
        read = filing.times.read
        self.codes = codes(obr, 4)
        self.placer = number(obr, 2) or number(orc, 2)
        self.number = number(obr, 3) or number(orc, 3) or self.placer
        self.collected = best(read(obr, 7), read(self.spm, 17), read(obr, 8), read(obr, 14))
        reported = read(obr, 22)
        self.reported = filing.times.surely_past(reported) if reported else None
        unnumbered = f"@{self.collected.start.timestamp():.0f}" if self.collected else "@"
        parts = [self.number or unnumbered, code_name(self.codes)]
        # With no OBR the key ends at the number, so that an ORC alone cancels every test of that number.
        self.key = f"{filing.message.sender}|{key_of(*(parts if obr.name else parts[:1]))}"

    def observed(self, result: Result | None = None) -> datetime | None:
        """When the specimen was taken or the patient observed, and failing that, when it was reported."""
        obx = result.obx if result else MISSING
        time: Time | None = self.filing.times.read(obx, 14)
        if time is None or not time.precise:
            time = best(time, self.collected)
        if time:
            return time.start
        # A time that we cannot read may be days before the report.
        if obx.get(14).strip("0") or self.obr.get(7).strip("0"):
            return None
        sent = self.filing.message.sent
        return self.reported or (sent.start if sent else None)


def groups(filing: Filing) -> list[Group]:
    # OUL alone puts the specimen before its orders, and each ORC after its OBR.
    by_specimen = filing.message.kind == "OUL"
    group = Group(filing)
    found = [group]
    # Where the next NTE goes. Segments that we do not read leave this as it is.
    comments: list[str] | None = None
    for segment in filing.part.segments:
        name = segment.name
        if name == "OBX":
            result = Result(segment, group.status)
            group.results.append(result)
            comments = result.comments
        elif name == "NTE":
            if comments is None:
                filing.skip(segment, "the comment is on no order or result")
            else:
                comments.append(segment.text(3))
        elif name in ("ORC", "OBR", "TXA", "SPM"):
            if _opens_group(name, group, by_specimen):
                group = Group(filing, group.spm if by_specimen and name != "SPM" else MISSING)
                found.append(group)
            if name == "OBR":
                group.obr = segment
                group.status = _ORDER_STATUSES.get(segment.get(25).upper(), "final")
            elif name == "ORC":
                group.orc = segment
            elif name == "TXA":
                group.txa = segment
            elif group.spm is MISSING:
                group.spm = segment
            comments = group.comments
        elif name == "TQ1" and group.tq1 is MISSING:
            group.tq1 = segment
    # The comments on a document's orders are restricted and cancelled with the document.
    if document := next((group for group in found if group.txa.name), None):
        orders = found[: found.index(document)]
        document.comments[:0] = [comment for order in orders for comment in order.comments]
        for order in orders:
            order.comments = []
    found = [g for g in found if g.results or g.comments or g.obr.name or g.orc.name or g.txa.name]
    for group in found:
        group.close()
    return found


def _opens_group(name: str, group: Group, by_specimen: bool) -> bool:
    if name == "SPM":
        return by_specimen
    if name == "ORC":
        return not by_specimen
    return name == "TXA" or bool(group.obr.name or group.results)
