"""The KTAS emergency visits (Moon et al., PLoS ONE 2019), from MLLP to an outside FHIR server."""

import csv
import random
from datetime import UTC, datetime, timedelta
from pathlib import Path

import hl7.client
import pytest
from sklearn.metrics import roc_auc_score

from db import models
from db.connection import connect
from db.server import embedded
from inference.bundle import Bundle
from inference.scoring import Scorer
from mappers.streams import LabValue, Passage, Streams
from tests.chartrisk.sites import SiteFolder
from tests.hospital import ARRIVAL, Child
from tests.peers import servers

VITALS = {
    "SBP": ("systolic_bp", "8480-6", "mm[Hg]"),
    "DBP": ("diastolic_bp", "8462-4", "mm[Hg]"),
    "HR": ("heart_rate", "8867-4", "/min"),
    "RR": ("respiratory_rate", "9279-1", "/min"),
    "BT": ("temperature", "8310-5", "Cel"),
    "Saturation": ("spo2", "59408-5", "%"),
    "NRS_pain": ("pain_score", "72514-3", "{score}"),
}
TRAINED_ON = 1000
ESCAPES = str.maketrans({"\\": "\\E\\", "|": "\\F\\", "^": "\\S\\", "&": "\\T\\", "~": "\\R\\"})


class Visit:
    def __init__(self, number, row, arrival):
        self.row, self.admitted = row, row["Disposition"] in ("2", "3", "7")
        self.age_days = round((int(row["Age"]) + 0.5) * 365.25)
        born = f"{arrival - timedelta(days=self.age_days):%Y%m%d}"
        self.person = Child(
            str(500000 + number), arrival=arrival, born=born, sex="F" if row["Sex"] == "1" else "M"
        )

    def triage(self):
        """The values go as the file has them, its marks for a missing one included."""
        vitals = [
            f"OBX|{n}|NM|{code}^{key}^LN||{self.row[column]}|{unit}|||||F"
            for n, (column, (key, code, unit)) in enumerate(VITALS.items(), 1)
        ]
        complaint = "PV2|||^" + self.row["Chief_complain"].translate(ESCAPES)
        return [self.person.adt("A04", 0, complaint, kind="E"), self.person.oru(5, *vitals)]

    def ending(self):
        person = self.person
        if self.admitted:
            return [person.adt("A06", 180), person.discharge(4000)]
        return [person.adt("A03", 180, kind="E", pv1={45: person.stamp(180)})]

    def streams(self, units):
        """Straight from the row, with none of the engine's mapping."""
        labs = {"age": self.age_days / 365.25, "sex": float(self.person.sex == "M")}
        for column, (key, _, _) in VITALS.items():
            if self.row[column].replace(".", "").isdigit():
                labs[key] = float(self.row[column])
        values = {key: LabValue(value=value, unit=units[key]) for key, value in labs.items()}
        return Streams(labs=values, passages=(Passage(text=self.row["Chief_complain"]),))


def load_bundle(site, version):
    with (
        embedded.running(site.folder / "state") as server,
        connect(server.url("engine")) as engine,
        engine.connect() as connection,
    ):
        return Bundle.from_files(models.load_files(connection, version))


@pytest.mark.timeout(600)
def test_real_visits_score_as_they_do_offline_and_reach_only_the_right_charts(shared, validators, tmp_path):
    with (shared / "datasets/ktas/data.csv").open(encoding="latin-1", newline="") as file:
        rows = list(csv.DictReader(file, delimiter=";"))
    random.Random(0).shuffle(rows)
    past = [
        Visit(number, row, ARRIVAL - timedelta(hours=number)) for number, row in enumerate(rows[:TRAINED_ON])
    ]
    site = SiteFolder.init(
        tmp_path / "site", tasks={"ktas": Path(__file__).with_name("ktas.toml").read_text()}
    )
    assert (
        site.load([message for visit in past for message in (*visit.triage(), *visit.ending())])["failed"]
        == 0
    )
    site.run("train", "ktas")
    site.run("models", "promote", "ktas", "--override", "--reason", "a test")

    arrival = datetime.now(UTC).replace(microsecond=0) - timedelta(minutes=10)
    visits = [Visit(number, row, arrival) for number, row in enumerate(rows[TRAINED_ON:], TRAINED_ON)]
    with servers.sekmet() as ehr:
        for visit in visits:
            ehr.add(visit.person.patient())
        decoy = ehr.add(visits[0].person.patient() | {"id": visits[0].person.number, "identifier": []})
        site.configure(f'[destinations.ehr]\nkind = "fhir"\nbase_url = "{ehr.base_url}"')
        with site.serving() as served, hl7.client.MLLPClient("127.0.0.1", served.ports["main"]) as client:
            for message in (message for visit in visits for message in visit.triage()):
                assert b"MSA|AA|" in client.send_message(message)
            served.settle(300)
        on_charts = ehr.search("RiskAssessment")

    logged = {
        row["patient_identifier"]: row for row in site.sql("SELECT * FROM audit.predictions WHERE is_latest")
    }
    assert len(logged) == len(visits)
    scored = [visit for visit in visits if logged[visit.person.number]["probability"] is not None]
    assert len(scored) > 0.95 * len(visits)
    live = [logged[visit.person.number]["probability"] for visit in scored]

    assert len(on_charts) == len(scored)
    percents = {one["subject"]["reference"]: one["prediction"][0]["probabilityDecimal"] for one in on_charts}
    assert f"Patient/{decoy['id']}" not in percents
    assert percents == {
        f"Patient/{visit.person.fhir_id}": pytest.approx(100 * probability, abs=0.011)
        for visit, probability in zip(scored, live, strict=True)
    }
    assert validators(on_charts) == []

    bundle = load_bundle(site, site.rows("models", "list")[0]["version"])
    scores = Scorer(bundle, "fp32").score([visit.streams(bundle.manifest.inputs) for visit in scored])
    truth = [visit.admitted for visit in scored]
    from_log, offline = (
        roc_auc_score(truth, live),
        roc_auc_score(truth, [one.probabilities["admitted"] for one in scores]),
    )
    print(f"AUROC of {len(scored)} visits: {from_log:.4f} from the log, {offline:.4f} offline")
    assert from_log == pytest.approx(offline, abs=0.005)
    assert from_log > 0.6
