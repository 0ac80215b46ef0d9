import pytest

from chartrisk.audit.anchors import FILE, anchor_head, verify
from chartrisk.audit.jobs import audit_jobs
from chartrisk.site.folder import Site
from db.log.events import log_model_event
from mappers.errors import ChartriskError


def log_events(ward, count=2):
    for _ in range(count):
        with ward.engine.begin() as connection:
            log_model_event(connection, "paused", "fever", "", "tester", "a test")


def remove_tail(ward, first):
    ward.tamper(*(f"DELETE FROM log.{table} WHERE seq >= {first}" for table in ("details", "entries")))


def run(ward, function, folder, *arguments):
    with ward.engine.connect() as connection:
        return function(connection, folder, *arguments)


def test_a_removed_tail_and_a_rewritten_chain_are_found_and_not_anchored_over(ward, tmp_path):
    first = run(ward, anchor_head, tmp_path)
    assert run(ward, anchor_head, tmp_path) is None
    log_events(ward)
    last = run(ward, anchor_head, tmp_path)
    assert (run(ward, verify, tmp_path).problem, last.entry) == (None, first.entry + 2)

    remove_tail(ward, last.entry)
    assert f"entry {last.entry}, anchored at" in run(ward, verify, tmp_path).problem
    log_events(ward)
    assert run(ward, verify, tmp_path / "none").problem is None
    assert (
        f"rewritten after entry {first.entry}"
        in ward.run("audit", "verify", "--anchors", tmp_path, status=1).stderr
    )
    written = (tmp_path / FILE).read_bytes()
    with pytest.raises(ChartriskError, match="not anchored: the chain was rewritten"):
        run(ward, anchor_head, tmp_path)
    assert (tmp_path / FILE).read_bytes() == written

    accepted = run(ward, anchor_head, tmp_path, "tester: restored a backup")
    assert (tmp_path / FILE).read_bytes().startswith(written)
    said = ward.run("audit", "verify", "--anchors", tmp_path).stderr
    assert "rewritten" in said
    assert "restored a backup" in said
    remove_tail(ward, accepted.entry)
    assert "has been removed" in run(ward, verify, tmp_path).problem


def test_a_torn_anchor_is_reported_and_spoils_no_later_one(ward, tmp_path):
    (tmp_path / FILE).write_text('{"anchored_at": "20')
    assert "line 1" in run(ward, verify, tmp_path).problem
    run(ward, anchor_head, tmp_path, "tester: the disk was full")
    found = run(ward, verify, tmp_path)
    assert (found.problem, found.anchors) == (None, 1)


def test_by_default_the_steward_anchors_and_purges_nothing(ward, trained_template):
    assert [job.name for job in audit_jobs(Site(trained_template), ward.engine)] == ["anchor"]


def test_a_row_altered_since_the_last_anchor_is_not_anchored(ward):
    assert "Anchored entry" in ward.run("audit", "anchor").stdout
    log_events(ward)
    ward.tamper("UPDATE log.entries SET task = 'other' WHERE seq = (SELECT max(seq) - 1 FROM log.entries)")
    with pytest.raises(ChartriskError, match="was altered"):
        audit_jobs(ward.site, ward.engine)[0].step()
