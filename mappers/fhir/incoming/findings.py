"""The patient, visit and times of an Observation or a report. A result may leave them to its report."""

from collections.abc import Iterator
from datetime import datetime

from mappers.errors import UnreadableError
from mappers.facts import VOID, Status
from mappers.fhir.addresses import Address
from mappers.fhir.incoming.entries import Entry
from mappers.fhir.incoming.filing import Filing, Outcome, result_status
from mappers.fhir.incoming.references import located
from mappers.fhir.incoming.resources import Finding, Observation
from mappers.fhir.incoming.times import span

# A report, a panel and a panel within it. The limit also ends a cycle.
_GENERATIONS = 3


def adopt_members(entry: Entry, outcome: Outcome) -> list[Entry]:
    """Ties a report or panel to the results that it lists. Returns those that it contains."""
    inner = []
    groups = [entry]
    for group in groups:
        found = group.resource
        for reference in (*found.result, *found.has_member) if isinstance(found, Finding) else ():
            member = located(group, reference.reference)
            if isinstance(member, Address):
                if member.type == "Observation":
                    outcome.references.want(member)
            elif member is None:
                outcome.skip(group.where, "a listed result is not an address or a resource in the message")
            elif member.parent is None and member is not entry:
                member.parent = group
                if member.container:
                    inner.append(member)
                    groups.append(member)
    return inner


def ancestors(entry: Entry) -> Iterator[tuple[Entry, Finding]]:
    parent = entry.parent
    for _ in range(_GENERATIONS):
        if parent is None or not isinstance(parent.resource, Finding):
            return
        yield parent, parent.resource
        parent = parent.parent


def file_finding(entry: Entry, found: Finding, outcome: Outcome) -> tuple[Filing, Status, datetime]:
    """Its filing, its status and when it was observed."""
    if isinstance(found, Observation) and found.focus and any(each != found.subject for each in found.focus):
        raise UnreadableError("the Observation has a focus, so it is not a finding about its subject")
    status = version_status = result_status(found.status)
    subject = visit = observed = clinical = issued = None
    for holder, finding in ((entry, found), *ancestors(entry)) if entry.parent else ((entry, found),):
        if finding.subject:
            named = outcome.references.patient(holder, finding.subject)
            if subject and named != subject:
                if entry.container:
                    raise UnreadableError(
                        "the result and the resource that contains it have different subjects"
                    )
                break
            subject = named
        visit = visit or outcome.references.visit(holder, finding.encounter)
        if observed is None:
            observed, clinical = _effective(finding, outcome)
        # A contained result is a part of its container's version, and is released and retracted with it.
        if holder is entry.container:
            version_status = result_status(finding.status)
        if finding.issued and issued is None and not holder.container:
            issued = outcome.end(finding.issued, "issued")
    if subject is None:
        raise UnreadableError("the resource has no subject")
    status = version_status if version_status in VOID else status
    filing = outcome.filing(entry, subject, visit, issued=issued, clinical=clinical, status=version_status)
    # meta.lastUpdated will not do: it would make an old result look new.
    observed = observed or issued or (filing["released_at"] if status in VOID else None)
    if observed is None:
        raise UnreadableError("the resource has neither an effective time nor an issued time")
    return filing, status, observed


def _effective(found: Finding, outcome: Outcome) -> tuple[datetime | None, datetime | None]:
    period = found.effective_period
    first = found.effective_date_time or found.effective_instant or period.start or period.end
    if not first and found.effective_timing.event:
        first = found.effective_timing.event[0]
    start, end = span(first, outcome.context.zone, "effective[x]")
    return start, outcome.end(period.end, "effective[x]") if period.end else end
