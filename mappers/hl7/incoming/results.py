"""Sorts the OBX of each group into labs, cultures and notes, and files the order that they answer."""

from typing import Literal

from mappers.facts import Code, Order
from mappers.hl7.incoming.cultures import file_cultures
from mappers.hl7.incoming.documents import file_document
from mappers.hl7.incoming.filing import NO_TIME, Filing, code_name, key_of
from mappers.hl7.incoming.groups import Group
from mappers.hl7.incoming.labs import file_labs
from mappers.hl7.incoming.notes import file_comments, file_reports, split_text
from mappers.hl7.times import best
from mappers.prediction import APPLICATION, NAMESPACE

_RESULT_TYPES = ("ORU", "OUL")
_ORDER_TYPES = ("OMG", "OML", "ORM")
# HL7 table 0119: cancelled, refused by the filler, or replaced by another order.
_CANCELLING = frozenset({"CA", "CR", "OC", "UA", "RP", "RQ", "RU"})
# Each document of a message carries the codes of its orders.
_MOST_ORDER_CODES = 50
_OURS = "it is one of our own results"


def file_groups(filing: Filing, groups: list[Group]) -> None:
    kind = filing.message.kind
    ordered = [code for group in groups for code in group.codes][:_MOST_ORDER_CODES]
    for group in groups:
        if _is_ours(group.codes) or group.obr.get(3, 2).upper() == APPLICATION:
            for segment in (group.obr, *(result.obx for result in group.results)):
                filing.skip(segment, _OURS)
            continue
        results = []
        for result in group.results:
            if _is_ours(result.codes):
                filing.skip(result.obx, _OURS)
            else:
                results.append(result)
        if kind in _RESULT_TYPES + _ORDER_TYPES and (group.obr.name or group.orc.name):
            _file_order(group)
        if kind in _RESULT_TYPES:
            results = file_cultures(group, results)
        lines, measurements = split_text(group, results)
        file_labs(group, measurements)
        if group.txa.name:
            file_document(group, lines, ordered)
        else:
            file_reports(group, lines)
            file_comments(group)
    if kind == "MDM" and "TXA" not in filing.part.first:
        filing.skip(filing.part["PID"], "it has no TXA segment, so no document is named")


def _is_ours(codes: tuple[Code, ...]) -> bool:
    for code in codes:  # noqa: SIM110 (this runs for every OBX)
        if code.system == APPLICATION or code.system.startswith(NAMESPACE):
            return True
    return False


def _file_order(group: Group) -> None:
    """An order has two names, since it is placed before the lab numbers it and may be resulted by that alone.

    The placer's number follows it from system to system and carries the procedure. The lab's key starts the
    keys of its results, so cancelling that one voids them.
    """
    filing, obr, orc = group.filing, group.obr, group.orc
    read = filing.times.read
    time = group.collected or best(
        read(group.tq1, 7), read(orc, 7, 4), read(obr, 27, 4), read(obr, 6), read(orc, 15), read(orc, 9)
    )
    observed = time.start if time else group.observed(group.results[0] if group.results else None)
    status = _order_status(group)
    cancelled = status == "cancelled"
    # A cancellation must not be lost for want of a time that only its order needs.
    observed = observed or (filing.message.sent.start if cancelled and filing.message.sent else None)
    if observed is None or not (group.codes or (cancelled and group.number)):
        filing.skip(obr if obr.name else orc, "no OBR-4 names what is ordered" if observed else NO_TIME)
        return
    procedure = filing.context.catalogue.procedure(group.codes, filing.context.source)
    item = procedure.key if procedure else None
    resulted = filing.message.kind in _RESULT_TYPES
    items: dict[str, str | None] = {}
    if group.placer and (item or cancelled or not resulted):
        items[key_of("placer", group.placer, item or code_name(group.codes)).removesuffix("|")] = item
    if resulted or cancelled or not items:
        items[group.key] = None if items else item
    stamp = filing.stamp(group.reported if resulted and not cancelled else None, otherwise=observed)
    for key, item in items.items():
        filing.add(Order(**stamp, key=key, codes=group.codes, status=status, observed_at=observed, item=item))


def _order_status(group: Group) -> Literal["active", "completed", "cancelled"]:
    control, state = group.orc.get(1).upper(), group.orc.get(5).upper()
    if control in _CANCELLING or state == "CA" or group.status == "cancelled":
        return "cancelled"
    # A discontinued order keeps the results that it already has.
    if control in ("DC", "DR", "OD") or state in ("CM", "DC"):
        return "completed"
    return "completed" if group.obr.get(25) and group.status in ("final", "corrected") else "active"
