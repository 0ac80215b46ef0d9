from uuid import uuid4

import pytest

from mappers.episodes.decisions import Lane, decide
from mappers.episodes.drafts import Model, with_risks
from mappers.episodes.window import next_change
from mappers.task import Presentation
from tests.hospital import Child
from tests.mappers.charts import builder_of, chart_of, numbers, stay_of

A, B = Child("1001"), Child("1002")


class Ward:
    """Gives messages to `decide` over time, keeping its standings as the scorer does."""

    def __init__(self, ages=(0, 19), **tables):
        self.models = {
            version: Model(
                version=version,
                family="test",
                synthetic=False,
                ages=ages,
                builder=builder_of(**tables),
                presentation=Presentation(),
            )
            for version in ("v1", "v2")
        }
        self.version, self.outage, self.recalled = "v1", None, frozenset()
        self.messages, self.standings = [], {}

    def hears(self, minute, *messages):
        self.messages += messages
        model = self.models.get(self.version)
        lane = Lane(
            mode="live",
            model=model,
            model_by_version=self.models.get,
            outage=self.outage,
            recalled=self.recalled,
            new_id=uuid4,
        )
        changes = list(
            decide(chart_of(*self.messages, known_at=A.at(minute)), lane, list(self.standings.values()))
        )
        for change in changes:
            scored = (
                with_risks(change, self.models["v1"], {"sick": 0.5}, "fp32", 0)
                if change.has_number
                else change
            )
            self.standings[change.prediction.assessment] = scored
        return [change.prediction for change in changes]

    def actions(self, minute, *messages):
        return [prediction.action for prediction in self.hears(minute, *messages)]


@pytest.fixture
def ward():
    ward = Ward(cohort={"classes": ["inpatient"], "excluded_locations": ["ICU*"]})
    assert ward.actions(10, A.admit(), A.labs(10, crp=50)) == ["scored"]
    return ward


def test_unchanged_inputs_make_no_new_prediction(ward):
    assert (
        ward.actions(500, A.adt("A08", 20), A.labs(30, crp=50, observed=10), A.patient(), A.encounter()) == []
    )


def test_a_new_result_is_the_next_revision_of_the_same_assessment(ward):
    (prediction,) = ward.hears(20, A.labs(20, crp=60))
    assert (prediction.action, prediction.revision, len(ward.standings)) == ("scored", 2, 1)
    assert (prediction.data_as_of, prediction.expires_at) == (A.at(20), A.at(20 + 24 * 60))


def test_a_correction_amends(ward):
    (prediction,) = ward.hears(20, A.labs(20, crp=5, status="C", observed=10))
    assert (prediction.action, numbers(prediction.streams)) == ("amended", {"crp": 5})


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        (A.labs(20, crp="", status="W", observed=10), "no usable lab"),
        (A.adt("A11", 20), "cancelled"),
        (A.adt("A02", 20, location="icu 2"), "location"),
        (Child(born="19500101").adt("A08", 20), "outside the ages that the model was trained on"),
        (A.message("ADT^A29", 20), "cancelled"),
    ],
)
def test_a_number_that_no_longer_holds_is_withdrawn_once(ward, message, reason):
    (prediction,) = ward.hears(20, message)
    assert (prediction.action, prediction.risks) == ("withdrawn", ())
    assert reason in prediction.reason
    assert ward.actions(30) == []


def test_a_merge_withdraws_the_old_result_and_writes_a_new_one_for_the_survivor(ward):
    new, old = ward.hears(20, B.absorb(A, 20))
    assert (old.action, old.subject.identifiers[0].value) == ("withdrawn", "1001")
    assert (new.action, new.subject.identifiers[0].value) == ("scored", "1002")
    assert new.assessment != old.assessment


def test_a_held_identity_leaves_no_number_standing(ward):
    ward.hears(30, B.absorb(A, 20), A.absorb(B, 30))
    assert not any(standing.has_number for standing in ward.standings.values())


def test_a_closed_window_gets_no_new_result():
    assert Ward().actions(25 * 60, A.admit(), A.labs(10, crp=50)) == []
    assert Ward().actions(700, A.admit(), A.labs(10, crp=50), A.discharge(600)) == []


def test_after_the_window_a_new_result_changes_nothing_but_a_correction_amends_by_the_same_model(ward):
    ward.version = "v2"
    assert ward.actions(2000, A.labs(1900, crp=90), A.labs(1950, wbc=9, observed=5)) == []
    (prediction,) = ward.hears(2100, A.labs(2050, crp=5, status="C", observed=10))
    assert (prediction.action, prediction.model_version, prediction.moment) == ("amended", "v1", A.at(10))
    assert (prediction.known_at, numbers(prediction.streams)) == (A.at(2100), {"crp": 5})


def test_a_merge_after_the_window_only_withdraws(ward):
    assert ward.actions(2000, B.absorb(A, 1900)) == ["withdrawn"]


def test_a_new_model_scores_open_windows_again(ward):
    ward.version = "v2"
    assert [prediction.model_version for prediction in ward.hears(20)] == ["v2"]


@pytest.mark.parametrize("minute", [20, 2000])
def test_a_recalled_model_has_its_results_withdrawn_even_after_the_window(ward, minute):
    ward.version, ward.recalled = None, frozenset({"v1"})
    assert [(one.action, one.reason) for one in ward.hears(minute)] == [
        ("withdrawn", "the model was recalled")
    ]


def test_a_recall_amends_a_later_models_result_once_so_that_a_flowsheet_loses_the_earlier_rows(ward):
    ward.version = "v2"
    assert ward.actions(20) == ["scored"]
    ward.recalled = frozenset({"v1"})
    assert (ward.actions(30), ward.actions(40)) == (["amended"], [])


def test_with_no_model_left_an_open_windows_result_is_withdrawn_and_a_closed_ones_stays(ward):
    ward.version = None
    assert ward.actions(2000) == []
    assert ward.actions(20) == ["withdrawn"]


def test_a_prediction_says_which_inputs_are_missing_or_stale():
    ward = Ward(labs={"items": ["crp", "wbc", "temperature"], "stale_hours": 1})
    (prediction,) = ward.hears(100, A.admit(), A.labs(10, crp=50), A.labs(90, wbc=9))
    assert (prediction.missing, prediction.stale) == (("temperature",), ("crp",))


def test_too_little_input_is_logged_as_one_abstention_until_there_is_enough():
    ward = Ward(minimum={"labs": 2})
    (abstention,) = ward.hears(0, A.admit())
    assert (abstention.action, abstention.reason) == (
        "abstained",
        "fewer than 2 of the task's labs have a usable value",
    )
    assert ward.actions(10, A.labs(10, crp=50)) == []
    assert ward.actions(20, A.labs(20, wbc=9)) == ["scored"]


def test_an_unknown_birth_date_gives_no_number():
    undated = Child(born="")
    assert Ward().actions(10, undated.admit(), undated.labs(10, crp=50)) == ["abstained"]


def test_a_quiet_feed_withdraws_the_number_until_it_is_back(ward):
    ward.outage = "the feed lab has gone quiet"
    assert ward.actions(20) == ["withdrawn"]
    ward.outage = None
    assert ward.actions(30) == ["scored"]


@pytest.mark.parametrize(
    "cohort",
    [
        {"classes": ["emergency"]},
        {"max_age_years": 5},
        {"min_age_days": 3000},
        {"diagnoses": ["J18"]},
        {"complaints": ["cough"]},
    ],
)
def test_a_stay_outside_the_cohort_is_not_logged_at_all(cohort):
    assert Ward(cohort=cohort).actions(10, A.admit(), A.labs(10, crp=50)) == []


def test_the_cohort_takes_a_complaint_and_a_diagnosis_with_or_without_its_dot():
    ward = Ward(cohort={"diagnoses": ["J18.9"], "complaints": ["cough"], "max_age_years": 6})
    assert ward.actions(10, A.admit(0, "PV2|||^Night COUGH", "DG1|1||J189^^I10|||A")) == ["scored"]


def test_an_order_opens_the_window_and_its_cancellation_withdraws_the_result():
    ward = Ward(window={"anchor": "blood_culture", "closes_hours": 4})
    assert ward.actions(10, A.admit(), A.labs(10, crp=50)) == []
    assert ward.actions(20, A.order(20)) == ["scored"]
    assert ward.actions(25, A.order(25, name="B2")) == []
    cancellations = A.order(30, control="CA", observed=20), A.order(30, name="B2", control="CA", observed=25)
    assert ward.actions(30, *cancellations) == ["withdrawn"]


def test_a_window_that_opens_later_asks_to_be_woken_then():
    task = builder_of(window={"opens_hours": 2}).task
    assert next_change(task, stay_of(A.admit()), A.at(10)) == A.at(120)
    assert next_change(task, stay_of(A.admit()), A.at(130)) is None


def test_no_number_stands_once_the_outcome_has_happened():
    ward = Ward(outcome={"classes": [{"key": "sick", "name": "Sick", "locations": ["ICU"]}]})
    assert ward.actions(10, A.admit(), A.labs(10, crp=50)) == ["scored"]
    (prediction,) = ward.hears(20, A.adt("A02", 20, location="ICU"))
    assert (prediction.action, prediction.reason) == ("withdrawn", "the outcome has already happened")
    assert ward.actions(30, A.labs(30, crp=200)) == []
