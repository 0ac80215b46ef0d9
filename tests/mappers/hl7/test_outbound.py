from datetime import date
from uuid import UUID
from zoneinfo import ZoneInfo

import hl7
import pytest
from msgspec.structs import replace

from mappers.errors import ChartriskError
from mappers.facts import Identifier, Patient
from mappers.hl7.outbound import render_oru
from mappers.hl7.strict import validate
from mappers.identifiers import Authorities, resource_identifier
from mappers.prediction import Prediction, Risk, Subject
from mappers.task import Coding
from tests.mappers.hl7.samples import at, mapped

SYSTEMS = {"MAIN": "urn:oid:1.2.3"}
SUBJECT = Subject(
    identifiers=(
        Identifier("MAIN", "1001"),
        Identifier("urn:oid:2.5", "7"),
        Identifier("https://example.org/identifiers/record", "8"),
        resource_identifier("ehr", "internal"),
    ),
    name="TEST, CHILD",
    birth_date=date(2020, 1, 2),
    sex="female",
    visits=("Encounter/internal", "V1"),
)
SCORED = Prediction(
    assessment=UUID(int=1),
    revision=1,
    action="scored",
    mode="live",
    task="fever",
    title="Fever risk",
    model_version="abc123",
    model_family="fusion",
    synthetic=True,
    subject=SUBJECT,
    moment=at(10),
    known_at=at(11),
    expires_at=at(22),
    data_as_of=at(9),
    risks=(Risk(key="fever", name="Fever", probability=0.1234, band="high"),),
)
WITHDRAWN = replace(SCORED, action="withdrawn", risks=(), reason="a result was retracted")
RANKED = replace(
    SCORED,
    shape="multiclass",
    risks=(Risk(key="a", name="肺炎", probability=0.7), Risk(key="b", name="B", probability=0.3)),
)
AWKWARD = "a|b^c~d\\e&f\rOBX|9|\x1c\x0b"


def render(prediction, scale="percent", now=None):
    return render_oru(
        prediction,
        control_id="C1",
        now=now or at(12),
        sending_facility="HERE",
        receiving_application="EHR",
        receiving_facility="GENERAL^1.2.3^ISO",
        scale=scale,
        authorities=Authorities(SYSTEMS),
    )


def rows(raw):
    return [(str(obx[3][0][0]), str(obx[5]), str(obx[11])) for obx in hl7.parse(raw.decode()).segments("OBX")]


@pytest.mark.parametrize(
    "prediction",
    [
        SCORED,
        WITHDRAWN,
        RANKED,
        replace(RANKED, action="abstained", risks=()),
        replace(SCORED, subject=Subject(identifiers=SUBJECT.identifiers[:1])),
        replace(
            SCORED, title=AWKWARD * 20, code=Coding(system="https://example.org/flowsheet/rows", code="1")
        ),
    ],
)
def test_every_kind_of_result_is_strictly_valid(prediction):
    assert validate(render(prediction), "utf-8") is None


def test_a_correction_and_a_retraction_name_the_same_rows():
    assert rows(render(SCORED)) == [("fever", "12.34", "F"), ("fever.band", "high", "F")]
    assert rows(render(replace(SCORED, action="amended"), "fraction"))[0] == ("fever", "0.1234", "C")
    assert rows(render(WITHDRAWN)) == [("fever", "", "D"), ("fever.band", '""', "D")]


def test_a_ranking_is_one_row_of_text():
    assert rows(render(RANKED)) == [("fever", "1. 肺炎: 70.0%~2. B: 30.0%", "F")]


def test_the_comment_gives_data_time_expiry_model_and_training():
    comment = str(
        hl7.parse(render(SCORED, now=at(12).astimezone(ZoneInfo("America/New_York"))).decode())["NTE.F3"]
    )
    for words in ("2024-03-01 04:00 EST", "Expires 2024-03-01 17:00 EST", "abc123", "synthetic", "12.3%"):
        assert words in comment


def test_text_cannot_add_a_field_or_a_segment():
    raw = render(replace(SCORED, title=AWKWARD, intended_use=AWKWARD, subject=replace(SUBJECT, name=AWKWARD)))
    assert (raw.count(b"\r"), raw.count(b"|")) == (render(SCORED).count(b"\r"), render(SCORED).count(b"|"))
    assert not {0x1C, 0x0B} & set(raw)
    assert hl7.parse(raw.decode())["OBR.F4.R1.C2"] == "a|b^c~d\\e&f OBX|9|"


def test_only_names_that_the_hospital_gave_are_sent():
    assert b"internal" not in render(SCORED)
    assert hl7.parse(render(SCORED).decode())["PV1.F19"] == "V1"
    assert b"PV1" not in render(replace(SCORED, subject=replace(SUBJECT, visits=("account:7",))))
    with pytest.raises(ChartriskError, match="no record number"):
        render(replace(SCORED, subject=Subject(identifiers=SUBJECT.identifiers[3:])))


def test_a_result_that_the_ehr_sends_back_names_the_same_patient_and_is_no_input(catalogue):
    echoed = render(RANKED).replace(b"|CHARTRISK|HERE|", b"|EHR|GENERAL|")
    (patient,) = mapped(catalogue, echoed, authorities=SYSTEMS).facts
    assert isinstance(patient, Patient)
    assert (patient.subject, *patient.identifiers) == SUBJECT.identifiers[:3]
