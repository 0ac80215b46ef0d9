import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from datetime import timedelta
from uuid import UUID

import pytest
from msgspec.structs import replace

from connectors.delivery import DeliveryError
from connectors.ndjson import FileDestination, NdjsonSender
from mappers.facts import Identifier
from mappers.identifiers import Authorities
from mappers.prediction import Subject
from tests.mappers.fhir.predictions import PREDICTIONS, SCORED

OTHER = Subject(identifiers=(Identifier("UNMAPPED", "2"),), visits=("V2", "Encounter/9"))


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "results"


def sender(folder):
    return NdjsonSender(FileDestination(folder=str(folder)), Authorities({"TEST": "urn:test:mrn"}))


def lines(folder):
    return [json.loads(line) for path in sorted(folder.iterdir()) for line in path.read_bytes().splitlines()]


def versions(folder):
    return [each["meta"]["versionId"] for each in lines(folder)]


def test_a_result_is_one_private_line_that_names_the_patient_by_identifier(folder):
    receipt = sender(folder).send(SCORED, {})
    assert receipt.location == "RiskAssessment-2024-03-01.ndjson"
    assert lines(folder) == [json.loads(receipt.payload)]
    assert lines(folder)[0]["subject"]["identifier"] == {"system": "urn:test:mrn", "value": "1"}
    assert [path.stat().st_mode & 0o777 for path in (folder, folder / receipt.location)] == [0o700, 0o600]


def test_every_shape_of_line_passes_the_outside_validators(folder, validators):
    for number, prediction in enumerate([*PREDICTIONS.values(), replace(SCORED, subject=OTHER)]):
        sender(folder).send(replace(prediction, assessment=UUID(int=number), revision=2), {})
    assert len(lines(folder)) == len(PREDICTIONS) + 1
    assert validators(lines(folder)) == []


def test_a_repeat_after_a_crash_adds_no_line(folder):
    tomorrow = replace(SCORED, revision=2, known_at=SCORED.known_at + timedelta(days=1))
    for prediction in (SCORED, tomorrow, SCORED, tomorrow):
        sender(folder).send(prediction, {})
    assert versions(folder) == ["1", "2"]
    assert len(list(folder.iterdir())) == 2


@pytest.mark.parametrize("lost", [1, 2, 900])
def test_a_torn_last_line_spoils_nothing(folder, lost):
    living = sender(folder)
    path = folder / living.send(SCORED, {}).location
    sender(folder).send(replace(SCORED, revision=2), {})
    path.write_bytes(path.read_bytes()[:-lost])
    for revision in (2, 3):
        living.send(replace(SCORED, revision=revision), {})
    assert versions(folder) == ["1", "2", "3"]


def test_a_file_that_was_taken_away_is_begun_again(folder):
    living = sender(folder)
    for revision in (1, 2):
        path = folder / living.send(replace(SCORED, revision=revision), {}).location
    path.unlink()
    for each, revision in ((sender(folder), 30), (sender(folder), 40), (living, 30), (living, 50)):
        each.send(replace(SCORED, revision=revision), {})
    assert versions(folder) == ["30", "40", "50"]


def test_after_a_merge_the_old_resource_is_withdrawn_and_a_new_one_begins(folder):
    placement = sender(folder).send(SCORED, {}).placement
    for _ in range(2):
        sender(folder).send(replace(SCORED, revision=2, subject=OTHER), placement)
    first, withdrawn, new = lines(folder)
    assert (withdrawn["id"], withdrawn["subject"]) == (first["id"], first["subject"])
    assert (withdrawn["status"], new["status"]) == ("entered-in-error", "final")
    assert new["id"] != first["id"]
    assert new["encounter"]["identifier"] == {"value": "V2"}


def test_an_older_revision_and_a_first_abstention_write_nothing(folder):
    placement = sender(folder).send(replace(SCORED, revision=2), {}).placement
    assert not sender(folder).send(SCORED, placement).written
    assert not sender(folder).send(PREDICTIONS["abstained"], {}).written
    assert versions(folder) == ["2"]


def send_all(folder):
    send = sender(folder).send
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda number: send(replace(SCORED, assessment=UUID(int=number)), {}), range(40)))


def test_threads_and_processes_that_send_the_same_results_write_each_once(folder):
    with ProcessPoolExecutor(3, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(send_all, [folder] * 3))
    assert len({each["id"] for each in lines(folder)}) == len(lines(folder)) == 40


def test_a_folder_that_cannot_be_written_is_worth_another_try(folder):
    folder.write_text("")
    with pytest.raises(DeliveryError) as caught:
        sender(folder).send(SCORED, {})
    assert caught.value.failure == "transient"
