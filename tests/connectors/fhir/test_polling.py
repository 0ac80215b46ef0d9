from datetime import UTC, datetime, timedelta

import pytest

from connectors.fhir.incoming.census import CensusPatient, poll_census
from connectors.fhir.incoming.polling import poll
from tests.connectors.fhir.charts import AUTHORITIES, BORN, Child, ref
from tests.peers.ehr import outcome
from tests.peers.web import Response

ONLY_LABS = {"resources": ("Observation",)}
BUSY = Response(429, headers={"Retry-After": 600})


def page(*resources, following=None, **elements):
    links = [{"relation": "next", "url": following}] if following else []
    entries = [{"resource": each} for each in resources]
    return Response(body={"resourceType": "Bundle", "entry": entries, "link": links} | elements)


def script(ehr, *pages):
    for each in pages:
        ehr.fail(each, "GET", "Observation")


def moved(inbox):
    return datetime.fromisoformat(inbox.state["Observation"]) > datetime.now(UTC) - timedelta(hours=1)


def ids(resources):
    return sorted(each["id"] for each in resources)


def test_a_poll_stores_each_version_once_however_much_it_overlaps(chart, source, inbox, mapped):
    child, ours = Child(chart), source(chart)
    lab, note = child.lab(), child.note()
    for _ in range(2):
        assert poll(ours, *inbox.stateful).problems == []
    chart.add(lab | {"status": "entered-in-error"})
    poll(ours, *inbox.stateful)
    assert inbox.ids("DocumentReference").count(note["id"]) == 1
    versions = [mapped(each).facts[0] for each in inbox.messages.values() if each.control_id == lab["id"]]
    assert [each.status for each in versions] == ["final", "entered-in-error"]


def test_an_outside_servers_pages_are_all_read(sekmet, source, inbox):
    child = Child(sekmet)
    labs = [child.lab() for _ in range(120)]
    assert poll(source(sekmet, **ONLY_LABS), *inbox.stateful).problems == []
    assert set(ids(labs)) <= set(inbox.ids("Observation"))
    assert len(inbox.batches) > 1


def test_the_cursor_is_on_the_servers_clock_and_the_overlap_catches_a_slow_commit(ehr, source, inbox):
    child, ours = Child(ehr), source(ehr)
    ehr.clock_offset = timedelta(hours=-2)
    poll(ours, *inbox.stateful)
    ehr.clock_offset -= timedelta(minutes=2)
    late = child.lab()
    poll(ours, *inbox.stateful)
    assert inbox.ids("Observation") == [late["id"]]


@pytest.mark.parametrize("fault", [BUSY, Response(500), "drop"], ids=["429", "500", "drop"])
def test_the_cursor_stays_until_the_last_page_is_stored(ehr, source, inbox, fault):
    child, ours, ehr.page_size = Child(ehr), source(ehr, **ONLY_LABS), 2
    labs = [child.lab() for _ in range(5)]
    ehr.fail(fault, "GET", "Observation", after=2)
    polled = poll(ours, *inbox.stateful)
    assert (len(polled.problems), polled.stored, moved(inbox)) == (1, 4, False)
    assert polled.retry_after == (600 if fault is BUSY else None)
    poll(ours, *inbox.stateful)
    assert (inbox.ids("Observation"), moved(inbox)) == (ids(labs), True)


def test_the_cursor_stays_when_the_store_fails(ehr, source, inbox):
    def store(batch):
        raise ConnectionError

    Child(ehr).lab()
    with pytest.raises(ConnectionError):
        poll(source(ehr, **ONLY_LABS), store, {}, inbox.save)
    assert not moved(inbox)


def test_a_short_retry_after_is_waited_out_in_the_middle_of_a_search(ehr, source, inbox):
    child, ehr.page_size = Child(ehr), 1
    labs = [child.lab() for _ in range(3)]
    ehr.fail(Response(429, headers={"Retry-After": 0}), "GET", "Observation", after=1, times=2)
    polled = poll(source(ehr, **ONLY_LABS), *inbox.stateful)
    assert (polled.problems, polled.stored, inbox.ids("Observation")) == ([], 3, ids(labs))


def test_a_poll_after_an_outage_catches_up(ehr, source, inbox):
    ours = source(ehr)
    ehr.stop()
    assert poll(ours, *inbox.stateful).problems
    lab = Child(ehr).lab()
    ehr.start()
    assert not poll(ours, *inbox.stateful).problems
    assert inbox.ids("Observation") == [lab["id"]]


def test_one_forbidden_type_does_not_cost_the_others(ehr, source, inbox):
    lab = Child(ehr).lab()
    ehr.fail(Response(403), "GET", "Encounter")
    assert poll(source(ehr), *inbox.stateful).problems == ["the server answered 403 to a search of Encounter"]
    assert inbox.ids("Observation") == [lab["id"]]


A, B = ({"resourceType": "Observation", "id": name} for name in "ab")
NEXT = "Observation?page=2"
PAGINGS = {
    "an empty last page": ([page(A, following=NEXT), page(B, following="?page=3"), page()], True),
    "an empty page on the way": ([page(A, following=NEXT), page(following="?page=3"), page(B)], True),
    "one link that scrolls": (
        [page(following=NEXT), page(A, following=NEXT), page(B, following=NEXT), page()],
        True,
    ),
    "an empty page that repeats": ([page(A, B, following=NEXT), *[page(following=NEXT)] * 2], True),
    "a loop after the total": ([page(A, following=NEXT, total=2), *[page(B, following=NEXT)] * 2], True),
    "a loop before the total": ([page(A, following=NEXT, total=3), *[page(B, following=NEXT)] * 2], False),
    "a loop with no total": ([page(A, B, following=NEXT)] * 3, False),
    "new links without end": ([page(A, B, following=f"?page={number}") for number in range(200)], False),
    "a warning among the results": ([page(A, outcome("processing", "warning"), B)], True),
    "an error among the results": ([page(A, outcome("exception"), B)], False),
    "results cut short": ([page(A, B, outcome("incomplete", "warning"))], False),
    "a match that went": ([page(A, following=NEXT, total=3), page(B, total=2)], False),
    "a match that moved": ([page(A, following=NEXT), page(B, A | {"meta": {"versionId": "2"}})], False),
}


@pytest.mark.parametrize("case", PAGINGS)
def test_paging_ends_and_the_cursor_moves_only_if_nothing_can_be_missing(ehr, source, inbox, case):
    pages, whole = PAGINGS[case]
    script(ehr, *pages)
    polled = poll(source(ehr, **ONLY_LABS), *inbox.stateful)
    assert {each.control_id for each in inbox.messages.values()} == {"a", "b"}
    assert (moved(inbox), not polled.problems) == (whole, whole)


def test_a_withheld_result_is_not_an_empty_one(ehr, source, inbox):
    script(ehr, page(outcome("suppressed", "warning")))
    assert poll(source(ehr), *inbox.stateful).withheld == {"Observation"}


def test_results_are_checked_against_the_query(ehr, source, inbox):
    child, ehr.ignored, ehr.clock_offset = Child(ehr), {"_lastUpdated"}, timedelta(days=-30)
    child.lab()
    ehr.clock_offset = timedelta()
    fresh = child.lab()
    assert poll(source(ehr, **ONLY_LABS), *inbox.stateful).strays == 1
    assert inbox.ids("Observation") == [fresh["id"]]


def test_a_decimal_is_stored_as_it_was_written_and_a_long_id_is_read(ehr, source, inbox):
    lab = b'{"resourceType": "Observation", "valueQuantity": {"value": 1.50}, "id": "%s"}' % (b"e" * 90)
    script(ehr, Response(body=b'{"resourceType": "Bundle", "entry": [{"resource": %s}]}' % lab))
    poll(source(ehr, **ONLY_LABS), *inbox.stateful)
    (message,) = inbox.messages.values()
    assert (message.control_id, b'"value":1.50' in message.raw) == ("e" * 90, True)


def census(ours, inbox, *children):
    since = datetime.now(UTC) - timedelta(hours=1)
    patients = [
        CensusPatient(identifiers=each.subject.identifiers, birth_date=BORN, since=since) for each in children
    ]
    return poll_census(ours, patients, AUTHORITIES, *inbox.stateful)


@pytest.mark.parametrize("name", ["epic", "sekmet", "medplum"])
def test_a_census_poll_reads_the_stays_of_the_listed_patients_only(request, name, source, inbox):
    chart = request.getfixturevalue(name)
    child, other, ours = Child(chart), Child(chart), source(chart)
    labs, note = [child.lab(), child.lab(category=[{"coding": [{"code": "vital-signs"}]}])], child.note()
    child.lab(effectiveDateTime="2020-03-01T00:00:00Z")
    other.lab()
    for _ in range(2):
        assert census(ours, inbox, child).problems == []
    assert (inbox.ids("Observation"), inbox.ids("DocumentReference")) == (ids(labs), [note["id"]])
    assert inbox.ids("Patient") == [child.patient["id"]]


def test_a_census_poll_drops_what_a_careless_server_adds(epic, source, inbox):
    epic.ignored = {"identifier", "subject", "date"}
    other, child = Child(epic), Child(epic)
    lab = child.lab()
    child.lab(effectiveDateTime="2020-03-01T00:00:00Z")
    other.lab()
    assert census(source(epic), inbox, child).strays == 3
    assert (inbox.ids("Observation"), inbox.ids("Encounter")) == ([lab["id"]], [child.encounter["id"]])


def test_a_census_poll_notices_a_result_that_searches_no_longer_show(epic, source, inbox, mapped):
    child, ours = Child(epic), source(epic)
    wrong, deleted, _ = (child.lab() for _ in range(3))
    census(ours, inbox, child)
    before = len(inbox.messages)
    epic.add(wrong | {"status": "entered-in-error"})
    epic.delete(ref(deleted))
    for _ in range(2):
        census(ours, inbox, child)
    facts = [mapped(each).facts[0] for each in list(inbox.messages.values())[before:]]
    assert sorted((each.reference, each.status) for each in facts) == [
        (ref(each), "entered-in-error") for each in (wrong, deleted)
    ]
    census(ours, inbox)
    assert inbox.state == {"seen": {}}


def test_a_census_poll_skips_an_uncertain_patient_and_says_why(epic, source, inbox):
    wrong, child = Child(epic, birthDate="2011-01-01"), Child(epic)
    wrong.lab()
    lab = child.lab()
    polled = census(source(epic), inbox, wrong, child)
    assert polled.unmatched == {"the Patient with this identifier has another birth date": 1}
    assert inbox.ids("Observation") == [lab["id"]]


def test_a_rate_limit_starves_no_patient_of_the_census(epic, source, inbox):
    children, ours = [Child(epic) for _ in range(3)], source(epic)
    labs = [child.lab() for child in children]
    for _ in children:
        epic.fail(BUSY, "GET", "Patient", after=1)
        assert census(ours, inbox, *children).retry_after == 600
    assert inbox.ids("Observation") == ids(labs)
