import io
import os
import time
import tracemalloc

import pytest
from structlog.testing import capture_logs

from connectors.folder import BATCH_MESSAGES, CHUNK_BYTES, read_messages, sweep
from connectors.mllp.feed import Feed
from mappers.errors import SettingsError
from tests.connectors.mllp.rig import framed, message


def take(folder, store=lambda batch: None, **settings):
    """Sweeps once and returns what was stored."""
    stored = []

    def keep(batch):
        store(batch)
        stored.extend(batch)

    assert sweep("drop", Feed(folder=str(folder), **{"settle_seconds": 0, **settings}), keep) == len(stored)
    return stored


def ids(stored):
    return [inbound.control_id for inbound in stored]


def archived(folder):
    return sorted(path.read_bytes() for path in (folder / "done").rglob("*.hl7"))


def test_files_are_stored_oldest_first_and_then_moved(tmp_path):
    (tmp_path / "a.hl7").write_bytes(framed(message("3")))
    (tmp_path / "b.hl7").write_bytes(b"BHS|^~\\&\r" + message("1") + message("2") + b"BTS|2\r")
    os.utime(tmp_path / "b.hl7", (1, 1))
    stored = take(tmp_path)
    assert [(each.source, each.raw, each.refusal) for each in stored] == [
        ("drop", message(n), None) for n in "123"
    ]
    assert len(archived(tmp_path)) == 2
    assert take(tmp_path) == []


def test_a_file_waits_until_it_has_settled_even_with_an_old_mtime(tmp_path):
    (tmp_path / "a.hl7").write_bytes(message("1"))
    os.utime(tmp_path / "a.hl7", (1, 1))
    assert take(tmp_path, settle_seconds=600) == []
    time.sleep(0.1)
    assert ids(take(tmp_path, settle_seconds=0.05)) == ["1"]


def test_temporary_and_empty_files_are_left(tmp_path):
    for name in (".a.hl7", "a.hl7.TMP", "a.part", "a.hl7.filepart", "a.hl7~", "~$a.hl7"):
        (tmp_path / name).write_bytes(message("1"))
    (tmp_path / "empty.hl7").touch()
    assert take(tmp_path) == archived(tmp_path) == []


def test_a_file_stays_if_the_store_fails(tmp_path):
    def fail(batch):
        raise ConnectionError

    (tmp_path / "a.hl7").write_bytes(message("1"))
    with pytest.raises(ConnectionError):
        take(tmp_path, fail)
    assert ids(take(tmp_path)) == ["1"]


def test_a_file_that_grows_while_it_is_read_gives_no_half_message(tmp_path):
    path, last = tmp_path / "a.hl7", message("last", "125")
    path.write_bytes(message("1") * (BATCH_MESSAGES + 5) + last[:-10])

    def grow(batch):
        with path.open("ab") as file:
            file.write(last[-10:])

    assert "last" not in ids(take(tmp_path, grow))
    assert take(tmp_path)[-1].raw == last


def test_a_file_replaced_while_it_is_stored_is_not_lost(tmp_path):
    (tmp_path / "a.hl7").write_bytes(message("1"))
    (tmp_path / "a.tmp").write_bytes(message("2"))
    assert ids(take(tmp_path, lambda _: (tmp_path / "a.tmp").rename(tmp_path / "a.hl7"))) == ["1"]
    assert ids(take(tmp_path)) == ["2"]


def test_a_reused_name_overwrites_nothing(tmp_path):
    for number in "123":
        (tmp_path / "a.hl7").write_bytes(message(number))
        take(tmp_path)
    assert archived(tmp_path) == [message(number) for number in "123"]


def test_a_second_sweep_at_the_same_time_takes_nothing(tmp_path):
    (tmp_path / "a.hl7").write_bytes(message("1"))
    second = []
    assert ids(take(tmp_path, lambda _: second.append(take(tmp_path)))) == ["1"]
    assert second == [[]]


def test_a_file_that_cannot_be_read_blocks_no_other_and_is_reported_once_without_its_name(tmp_path):
    (tmp_path / ".elsewhere").write_bytes(message("0"))
    (tmp_path / "TEST_CHILD.hl7").symlink_to(tmp_path / ".elsewhere")
    (tmp_path / "x.hl7").write_bytes(b"not HL7")
    (tmp_path / "y.hl7").write_bytes(message("1"))
    with capture_logs() as logs:
        junk, good = take(tmp_path) + take(tmp_path)
    assert ("MSH" in junk.refusal, good.refusal) == (True, None)
    assert [entry["event"] for entry in logs] == ["folder_file_left"]
    assert "CHILD" not in str(logs)


@pytest.mark.parametrize("filler", [b"x", b"\0"])
def test_an_oversize_message_is_refused_in_bounded_memory_and_costs_no_neighbour(tmp_path, filler):
    (tmp_path / "a.hl7").write_bytes(message("1") + message("2") + filler * 20 * 2**20 + b"\r" + message("3"))
    tracemalloc.start()
    stored = take(tmp_path, max_message_bytes=100_000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert [(each.control_id, "100000 bytes" in str(each.refusal)) for each in stored] == [
        ("1", False),
        ("2", True),
        ("3", False),
    ]
    assert peak < 5 * 2**20


@pytest.mark.parametrize("chunks", [2, 3, 4])
def test_the_message_after_an_oversize_one_is_whole_wherever_it_starts(chunks):
    for offset in range(-12, 3):
        data = message("1").ljust(chunks * CHUNK_BYTES + offset - 1, b"x") + b"\r" + message("2")
        assert list(read_messages(io.BytesIO(data), limit=1000))[1:] == [message("2")]


def test_a_long_file_is_stored_in_bounded_batches(tmp_path):
    (tmp_path / "a.hl7").write_bytes(b"".join(message(number) for number in range(5000)))
    sizes = []
    stored = take(tmp_path, lambda batch: sizes.append(len(batch)), max_message_bytes=1000)
    assert [inbound.raw for inbound in stored] == [message(number) for number in range(5000)]
    assert max(sizes) == BATCH_MESSAGES


def test_a_missing_folder_names_the_feed(tmp_path):
    with pytest.raises(SettingsError, match='feed "drop" cannot use the folder'):
        take(tmp_path / "unmounted")
