"""Which identifiers are one patient. Where the feeds contradict each other, the patient is held."""

from collections import defaultdict
from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import combinations

from msgspec import Struct

from mappers.chart.groups import Groups
from mappers.chart.versions import latest
from mappers.facts import AnyFact, Identifier, Merge, Patient
from mappers.identifiers import is_resource_identifier


class Identity(Struct, frozen=True, kw_only=True):
    # The record number comes first.
    identifiers: tuple[Identifier, ...]
    retired: tuple[Identifier, ...] = ()
    merges: tuple[Merge, ...] = ()
    # Why no number may be given until an operator or the source settles who this is.
    held: str | None = None


def identities(facts: Sequence[AnyFact]) -> list[Identity]:
    """One identity for each patient in the facts, which come oldest version first."""
    patients = [fact for fact in facts if isinstance(fact, Patient)]
    merges = [
        merge
        for merge in latest(fact for fact in facts if isinstance(fact, Merge))
        if merge.scope == "patient" and not merge.undone
    ]
    links = _links(patients)
    retirements = [
        (prior, merge.subject)
        for merge in merges
        for prior in merge.prior
        # MRG-1 often repeats a national number that the survivor keeps.
        if prior != merge.subject
        and (prior.authority == merge.subject.authority or (merge.subject, prior) not in links)
    ]
    records: Groups[Identifier] = Groups()
    people: Groups[Identifier] = Groups()
    for subject in {fact.subject for fact in facts}:
        people.root(subject)
    for one, other in links:
        records.join(one, other)
    for one, other in [*links, *retirements]:
        people.join(one, other)

    retired = {prior for prior, _ in retirements}
    absorbed = {records.root(old) for old, new in retirements if records.root(old) != records.root(new)}
    found = []
    for root, members in people.members().items():
        own_patients = [fact for fact in patients if people.root(fact.subject) == root]
        own_retirements = [pair for pair in retirements if people.root(pair[0]) == root]
        unretired = [name for name in members if name not in retired]
        current = [name for name in unretired if records.root(name) not in absorbed]
        merged_authorities = {new.authority for _, new in own_retirements}
        rivals = [name for name in unretired if name in current or name.authority in merged_authorities]
        found.append(
            Identity(
                identifiers=_record_number_first(current or members, own_patients),
                retired=tuple(sorted(set(members) - set(current or members))),
                merges=tuple(merge for merge in merges if people.root(merge.subject) == root),
                held=_merge_cycle(own_retirements, current)
                or _rival_numbers(rivals, own_patients)
                or _rival_birth_dates([fact for fact in own_patients if fact.subject in current]),
            )
        )
    return sorted(found, key=lambda identity: identity.identifiers)


def _links(patients: Sequence[Patient]) -> set[tuple[Identifier, Identifier]]:
    """What each subject is also known as. A newer number under the same authority corrects the older."""
    newest: dict[tuple[Identifier, str], Patient] = {}
    for patient in sorted(patients, key=lambda patient: patient.registered):
        for other in patient.identifiers:
            newest[patient.subject, other.authority] = patient
    return {
        (subject, other)
        for (subject, authority), patient in newest.items()
        for other in patient.identifiers
        if other.authority == authority
    }


def _record_number_first(names: Sequence[Identifier], patients: Sequence[Patient]) -> tuple[Identifier, ...]:
    newest_first = patients[::-1]
    preferred = sorted(newest_first, key=lambda fact: (not fact.registered, fact.reference is not None))
    wanted = set(names)
    listed = [
        name for patient in preferred for name in (patient.subject, *patient.identifiers) if name in wanted
    ]
    return tuple(sorted(dict.fromkeys([*listed, *sorted(names)]), key=is_resource_identifier))


def _merge_cycle(
    retirements: Sequence[tuple[Identifier, Identifier]], current: Sequence[Identifier]
) -> str | None:
    sorter: TopologicalSorter[Identifier] = TopologicalSorter()
    for old, new in retirements:
        sorter.add(new, old)
    try:
        sorter.prepare()
    except CycleError:
        current = ()
    return None if current else "the patient's merges form a cycle"


def _rival_numbers(names: Sequence[Identifier], patients: Sequence[Patient]) -> str | None:
    by_authority = defaultdict(list)
    for name in names:
        if not is_resource_identifier(name):
            by_authority[name.authority].append(name)
    together = {frozenset((patient.subject, *patient.identifiers)) for patient in patients}
    for numbers in by_authority.values():
        if len(numbers) > 1 and not any(listed.issuperset(numbers) for listed in together):
            return "two record numbers of one authority are linked, with no merge between them"
    return None


def _rival_birth_dates(patients: Sequence[Patient]) -> str | None:
    ever_given = defaultdict(set)
    for patient in patients:
        if patient.registered and patient.birth_date:
            ever_given[patient.subject].add(patient.birth_date)
    distinct = {frozenset(dates) for dates in ever_given.values()}
    if any(one.isdisjoint(other) for one, other in combinations(distinct, 2)):
        return "linked records give different birth dates"
    return None
