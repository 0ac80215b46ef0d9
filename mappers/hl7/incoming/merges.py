"""MRG: patients, accounts and visits that are merged, renumbered or moved."""

from typing import Literal

from mappers.facts import Identifier, Merge
from mappers.hl7.incoming.filing import Filing, key_of, number
from mappers.hl7.incoming.patients import identifier_field, identify

_PATIENT_EVENTS = frozenset({"A18", "A30", "A34", "A36", "A39", "A40", "A43", "A46", "A47"})
_ACCOUNT_EVENTS = frozenset({"A18", "A35", "A36", "A40", "A41", "A44", "A49"})
_VISIT_EVENTS = frozenset({"A42", "A45", "A50"})
# A change of class may come with a new account or visit number.
_CLASS_EVENTS = frozenset({"A06", "A07"})
_EVENTS = _PATIENT_EVENTS | _ACCOUNT_EVENTS | _VISIT_EVENTS | _CLASS_EVENTS


def file_merges(filing: Filing) -> bool:
    """False if the message's event is not one that merges."""
    event, mrg = filing.message.event, filing.part["MRG"]
    if event not in _EVENTS:
        return False
    # MRG-4 is to PID-2 what MRG-1 is to PID-3.
    field = 4 if not mrg.get(1) and mrg.get(4) and identifier_field(filing.part["PID"]) == 2 else 1
    listed = identify(filing.message, mrg, field)
    merges = _merges(filing, [] if isinstance(listed, str) else listed)
    for merge in merges:
        filing.add(merge)
    if not merges and event not in _CLASS_EVENTS:
        if not mrg.name:
            filing.skip(filing.part["PID"], f"event {event} has no MRG segment")
        elif isinstance(listed, str) and event in _PATIENT_EVENTS:
            filing.skip(mrg, listed)
        else:
            filing.skip(mrg, f"MRG lacks the prior number that {event} needs, or repeats the surviving one")
    return True


def _merges(filing: Filing, listed: list[Identifier]) -> list[Merge]:
    event, mrg, subject = filing.message.event, filing.part["MRG"], filing.subject
    # MRG-1 often repeats a national number that the survivor keeps.
    kept = {subject, *(name for name in filing.other_identifiers if name.authority != subject.authority)}
    prior = tuple(sorted(set(listed) - kept))
    visit = number(mrg, 5) if event in _VISIT_EVENTS | _CLASS_EVENTS else None
    account = number(mrg, 3) if event in _ACCOUNT_EVENTS | _CLASS_EVENTS else None
    merges = []
    if prior and event in _PATIENT_EVENTS:
        merges.append(_merge(filing, "patient", prior=prior))
    elif prior and subject not in listed and event not in _CLASS_EVENTS:
        # What is only moved keeps its number, so the sender may give that once, in PV1 or PID.
        moved_visit = visit or (filing.visit if event == "A45" else None)
        moved_account = account or (filing.account if event == "A44" else None)
        if moved_visit or moved_account:
            merges.append(_merge(filing, "move", prior, moved_visit, moved_account))
    if visit and filing.visit and visit != filing.visit:
        merges.append(_merge(filing, "visit", visit=visit))
    if account and filing.account and account != filing.account:
        merges.append(_merge(filing, "account", account=account))
    return merges


def _merge(
    filing: Filing,
    scope: Literal["patient", "visit", "account", "move"],
    prior: tuple[Identifier, ...] = (),
    visit: str | None = None,
    account: str | None = None,
) -> Merge:
    stamp = filing.stamp()
    if scope == "patient":
        stamp["visit"] = stamp["account"] = None
    names = " ".join(key_of(name.authority, name.value) for name in prior)
    survivor = {"visit": filing.visit, "account": filing.account}.get(scope) or ""
    key = key_of(
        scope, names, visit or account or "", filing.subject.authority, filing.subject.value, survivor
    )
    return Merge(**stamp, key=key, scope=scope, prior=prior, prior_visit=visit, prior_account=account)
