"""Predictions of every shape and action, for the tests of what we write."""

from datetime import UTC, datetime, timedelta
from uuid import UUID

from msgspec.structs import replace

from mappers.facts import Identifier
from mappers.prediction import Prediction, Risk, Subject
from mappers.streams import LabValue, Origin, Passage, Streams
from mappers.task import Coding

MOMENT = datetime(2024, 3, 1, 14, 5, tzinfo=UTC)
DRAWN = MOMENT - timedelta(minutes=50)


def origin(source, reference):
    return Origin(key=f"{source}|{reference}", observed_at=DRAWN, source=source, reference=reference)


STREAMS = Streams(
    labs={
        "age": LabValue(value=3, unit="a", kind="demographic"),
        "systolic": LabValue(value=90, unit="mm[Hg]", origin=origin("ehr", "Observation/bp")),
        "diastolic": LabValue(value=55, unit="mm[Hg]", origin=origin("ehr", "Observation/bp")),
        "crp": LabValue(value=5, unit="mg/L", comparator="<", origin=origin("other", "Observation/crp")),
    },
    passages=(
        Passage(text="Cough for two days.", origin=origin("ehr", "DocumentReference/triage")),
        Passage(text="Clear lungs.", origin=origin("ehr", "DiagnosticReport/film")),
    ),
)
EVENT = Risk(
    key="event",
    name="Test event",
    codings=(Coding(system="http://snomed.info/sct", code="32485007", display="Hospital admission"),),
    probability=0.1234,
    band="high",
)
RANKING = (Risk(key="a", name="First", probability=0.7), Risk(key="b", name="Second", probability=0.3))
SCORED = Prediction(
    assessment=UUID(int=7),
    revision=1,
    action="scored",
    mode="live",
    task="test_task",
    title="Test task",
    intended_use="For tests.",
    model_version="abc",
    model_family="attentive_fusion",
    subject=Subject(identifiers=(Identifier("TEST", "1"),)),
    moment=MOMENT,
    known_at=MOMENT + timedelta(seconds=1, microseconds=5),
    expires_at=MOMENT + timedelta(hours=24),
    data_as_of=DRAWN,
    risks=(EVENT,),
    streams=STREAMS,
    missing=("wbc",),
)
MARKUP = '<script>alert("x")</script> &amp; \x00\x1b 发热 </div>'
PREDICTIONS = {
    "scored": SCORED,
    "amended": replace(SCORED, action="amended", revision=2, synthetic=True),
    "withdrawn": replace(SCORED, action="withdrawn", revision=3, risks=(), reason="the model was recalled"),
    "abstained": replace(SCORED, action="abstained", risks=(), reason="too few results"),
    "multiclass": replace(SCORED, shape="multiclass", risks=RANKING),
    "multilabel": replace(SCORED, shape="multilabel", risks=RANKING),
    "bare": replace(SCORED, streams=Streams(), missing=(), data_as_of=None, intended_use=""),
    "markup": replace(
        SCORED, title=MARKUP, intended_use=MARKUP, risks=(replace(EVENT, name=MARKUP, band=MARKUP),)
    ),
}
