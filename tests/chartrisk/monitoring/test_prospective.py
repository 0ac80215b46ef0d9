"""Which logged number is judged against which outcome."""

import pytest
from sqlalchemy import text

from chartrisk.monitoring.prospective import observed, performance
from tests.chartrisk.monitoring.ward import days_on, open_ward


@pytest.fixture(scope="module")
def ward(tmp_path_factory):
    with open_ward(tmp_path_factory.mktemp("ward") / "site", history=60) as ward:
        ward.promote(ward.version)
        yield ward


def seen(ward, days=8, version=None):
    return ward.ask(observed, version or ward.version, days_on(days))


def rows_of(ward, *children, **options):
    numbers = {child.number for child in children}
    return [row for row in seen(ward, **options).rows if row.group.partition("|")[2] in numbers]


def logged(ward, child):
    query = text("SELECT * FROM audit.predictions WHERE patient_identifier = :number ORDER BY prediction_id")
    return ward.ask(lambda connection: connection.execute(query, {"number": child.number}).all())


def test_a_stay_is_judged_by_its_first_number(ward):
    child = ward.child()
    ward.hear(child.admit())
    ward.hear(child.labs(10, crp=2))
    ward.hear(child.labs(20, crp=90))
    ward.hear(child.discharge(55, "J15.7"))
    abstained, first, second = logged(ward, child)
    (row,) = rows_of(ward, child)
    assert abstained.probability is None
    assert (row.probabilities, row.labels, row.predicted_at) == (
        {"sick": first.probability},
        ("sick",),
        first.moment,
    )
    assert first.probability < second.probability
    assert row.sex == {"F": "female", "M": "male"}[child.sex]
    assert row.age == pytest.approx(child.arrival.year - int(child.born[:4]), abs=1)


def test_an_outcome_not_yet_knowable_waits_and_is_never_negative(ward):
    here, uncoded, coded = ward.child(), ward.child(), ward.child()
    before = seen(ward)
    ward.hear(*ward.arrival(here), *ward.arrival(uncoded), *ward.arrival(coded))
    ward.hear(uncoded.discharge(55), coded.discharge(55, "J13"))
    after = seen(ward)
    assert rows_of(ward, here, uncoded, coded, days=6) == []
    assert performance(seen(ward, days=6)) is None
    assert [row.labels for row in rows_of(ward, here, uncoded, coded)] == [()]
    assert (after.scored, after.matured, after.waiting) == (
        before.scored + 3,
        before.matured + 1,
        before.waiting + 2,
    )


def test_a_number_withdrawn_because_the_patient_got_worse_still_counts(ward):
    child = ward.child()
    ward.hear(*ward.arrival(child))
    ward.hear(child.adt("A02", 45, location="ICU"))
    ward.hear(child.discharge(55, "J15.7"))
    assert logged(ward, child)[-1].action == "withdrawn"
    assert len(rows_of(ward, child)) == 1


def test_a_cancelled_visit_is_left_out_and_starts_afresh_if_it_comes_after_all(ward):
    child, before = ward.child(), seen(ward).scored
    ward.hear(child.admit(), child.labs(10, crp=2))
    ward.hear(child.adt("A11", 15))
    assert seen(ward).scored == before
    ward.hear(child.admit(20), child.labs(30, crp=90))
    ward.hear(child.discharge(55, "J13"))
    cancelled, _, afresh = logged(ward, child)
    assert [row.probabilities["sick"] for row in rows_of(ward, child)] == [afresh.probability]
    assert afresh.probability != cancelled.probability


def test_a_merged_stay_counts_once_and_under_the_survivor(ward):
    unknown, survivor, before = ward.child(), ward.child(), seen(ward).scored
    survivor.visit, survivor.born, survivor.sex = unknown.visit, unknown.born, unknown.sex
    ward.hear(*ward.arrival(unknown))
    ward.hear(survivor.absorb(unknown, 45))
    ward.hear(survivor.discharge(55, "J13"))
    assert [row.group.partition("|")[2] for row in rows_of(ward, unknown, survivor)] == [survivor.number]
    assert seen(ward).scored == before + 1


def test_a_stay_that_training_could_learn_from_is_left_out(ward):
    child = ward.child()
    ward.hear(*ward.arrival(child))
    ward.hear(ward.leaving(child))
    assert len(rows_of(ward, child)) == 1
    ward.alter("UPDATE engine.models SET created_at = created_at + interval '180 hours'")
    rows = rows_of(ward, child)
    ward.alter("UPDATE engine.models SET created_at = created_at - interval '180 hours'")
    assert rows == []


def test_two_models_name_a_stay_alike_and_a_promotion_does_not_count_it_twice(ward):
    rival, children = ward.train(seed=1), [ward.child() for _ in range(40)]
    ward.hear(*(message for child in children for message in ward.arrival(child)))
    ward.promote(rival)
    ward.hear(*(child.labs(50, wbc=9) for child in children))
    ward.hear(*map(ward.leaving, children))
    ward.promote(ward.version)
    assert {row.mode for row in logged(ward, children[0]) if row.model_version == rival} == {"shadow", "live"}
    ours, theirs = (rows_of(ward, *children, version=version) for version in (ward.version, rival))
    assert len(theirs) == 40
    assert {row.stay for row in ours} == {row.stay for row in theirs}
    measured = performance(seen(ward, version=rival))
    assert measured.events == {"sick": sum(child.sick for child in children)}
    assert measured.metrics["auroc"].low > 0.5
