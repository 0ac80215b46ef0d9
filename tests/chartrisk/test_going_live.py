"""Runs docs/going-live.md on the Tongji patients (Yan et al., Nature Machine Intelligence 2, 283, 2020)."""

import json
import os
import random
import re
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import openpyxl
import pytest

from tests.chartrisk.sites import SiteFolder, eventually
from tests.hospital import MRN_SYSTEM, Child
from tests.peers import servers

PAGE = (Path(__file__).parents[2] / "docs/going-live.md").read_text()
COLUMNS = {
    "creatinine": "creatinine",
    "High sensitivity C-reactive protein": "crp",
    "hemoglobin": "hemoglobin",
    "Platelet count": "platelets",
}
# LightGBM on the same five inputs from the first 24 hours. On each patient's last labs it gives 0.997.
BASELINE = 0.921
DAY = 24 * 60


class Stay:
    def __init__(self, first):
        self.number, self.died = str(int(first["PATIENT_ID"])), bool(first["outcome"])
        self.admitted, self.age = first["Admission time"], first["age"]
        self.sex = "M" if first["gender"] == 1 else "F"
        self.length = (first["Discharge time"] - self.admitted) / timedelta(minutes=1)
        self.results = []

    def arrive(self, time):
        born = f"{time - timedelta(days=(self.age + 0.5) * 365.25):%Y%m%d}"
        self.person = Child(self.number, arrival=time, born=born, sex=self.sex)

    def messages(self, until):
        labs = [self.person.labs(minute, **values) for minute, values in self.results if minute < until]
        return [self.person.admit(), *labs]

    def ending(self, minute):
        death = {29: self.person.stamp(minute), 30: "Y"} if self.died else {}
        return self.person.adt("A03", minute, pv1={45: self.person.stamp(minute)}, pid=death)


def read_stays(path):
    workbook = openpyxl.load_workbook(path, read_only=True)
    header, *rows = workbook.active.values
    workbook.close()
    stays = []
    for row in (dict(zip(header, cells, strict=False)) for cells in rows):
        if row["PATIENT_ID"]:
            stays.append(Stay(row))
        if values := {key: row[name] for name, key in COLUMNS.items() if row.get(name) is not None}:
            stays[-1].results.append(((row["RE_DATE"] - stays[-1].admitted) / timedelta(minutes=1), values))
    random.Random(0).shuffle(stays)
    return stays


@pytest.mark.timeout(600)
def test_the_how_to_leads_from_an_empty_site_to_a_live_model_and_back(shared, validators, tmp_path):
    stays = read_stays(shared / "datasets/tongji/time_series_375.xlsx")
    history, shadowed, later = stays[:225], stays[225:360], stays[360:]
    blocks = iter(re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = {"PATH": path}

    def write(name, messages):
        (tmp_path / name).write_bytes(b"\n".join(messages))

    def next_block():
        block = next(blocks)
        done = subprocess.run(
            ["bash", "-ec", block],
            cwd=tmp_path,
            env=os.environ | env,
            capture_output=True,
            text=True,
            check=False,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        print(block, "" if "send" in block else done.stderr + done.stdout, sep="")

    def arrivals(group):
        """A day's results can be replayed at once only for patients who came almost a day ago."""
        time = datetime.now(UTC).replace(microsecond=0) - timedelta(minutes=DAY - 15)
        for stay in group:
            stay.arrive(time)
        return [message for stay in group for message in stay.messages(until=min(DAY - 15, stay.length))]

    next_block()
    env["CHARTRISK_SITE"] = "site"
    site = SiteFolder(tmp_path / "site")
    (site.folder / "etc/tasks/death.toml").write_text(re.search(r"```toml\n(.*?)```", PAGE, re.DOTALL)[1])

    for stay in history:
        stay.arrive(stay.admitted.replace(tzinfo=UTC))
    write(
        "history.hl7",
        [one for stay in history for one in (*stay.messages(until=1e9), stay.ending(stay.length))],
    )
    next_block()
    (trained,) = site.rows("models", "list")
    assert trained["validation"]["auroc"] == pytest.approx(BASELINE, abs=0.055)
    assert json.loads((tmp_path / "death.json").read_text())

    with servers.sekmet() as ehr:
        site.edit("[authorities]\n", f'[authorities]\nHOSP = "{MRN_SYSTEM}"\n')
        site.configure(f'[destinations.ehr]\nkind = "fhir"\nbase_url = "{ehr.base_url}"')
        with site.serving() as served:
            env["CHARTRISK_MLLP_PORT"] = str(served.ports["main"])
            write("arrivals.hl7", arrivals(shadowed))
            next_block()
            served.settle()
            assert {row["mode"] for row in site.sql("SELECT mode FROM audit.predictions")} == {"shadow"}
            assert "events" in site.run("models", "promote", "death", status=1).stderr

            minute = (datetime.now(UTC) - shadowed[0].person.arrival) / timedelta(minutes=1) + 1 / 60
            write("discharges.hl7", [stay.ending(minute) for stay in shadowed])
            eventually(lambda: datetime.now(UTC) > shadowed[0].person.at(minute))
            next_block()
            served.settle()
            next_block()
            (report,) = site.rows("monitor", "death")
            assert report["accuracy"]["groups"][0]["metrics"]["auroc"]["value"] == pytest.approx(
                BASELINE, abs=0.055
            )
            assert ehr.search("RiskAssessment") == []

            write("more-arrivals.hl7", arrivals(later))
            for stay in later:
                ehr.add(stay.person.patient())
            next_block()
            served.settle()
            results = ehr.search("RiskAssessment")
            assert {one["subject"]["reference"] for one in results} <= {
                f"Patient/{stay.person.fhir_id}" for stay in later
            }
            assert len(results) >= 10
            assert all("most by" in one["prediction"][0]["rationale"] for one in results)
            assert validators(results) == []

            next_block()
            served.settle()
            assert [one["status"] for one in ehr.search("RiskAssessment")] == ["entered-in-error"] * len(
                results
            )
    assert next(blocks, None) is None
    assert [row["event"] for row in site.sql("SELECT event FROM audit.model_events ORDER BY event_id")] == [
        "trained",
        "promoted",
        "rolled_back",
    ]
