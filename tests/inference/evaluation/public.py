"""The public data sets, read as `train --table` reads a user's file."""

import csv
from datetime import datetime, timedelta

from chartrisk.tables.dataset import Roles, load_dataset
from chartrisk.tables.reading.sheet import Source
from connectors.tables import read_table
from inference.design import Design

AFTER_TRIAGE = ["KTAS_RN", "Diagnosis in ED", "Disposition", "KTAS_expert", "Error_group", "mistriage"]
AFTER_TRIAGE += ["Length of stay_min", "KTAS duration_min"]
PAPERS_FIVE = ["age", "creatinine", "High sensitivity C-reactive protein", "hemoglobin", "Platelet count"]


def load(path, label, texts=()):
    """The arguments of `find_leaks`."""
    found = load_dataset(Source(path), Roles(labels=[label], texts=texts), Design(text="tfidf", labs="raw"))
    return found.examples, found.labels.shape, found.labels.classes, found.layout.inputs


def records(path, encoding=None):
    table = read_table(path, encoding=encoding)
    return [dict(zip(table.header, row, strict=True)) for row in table.rows]


def saved(folder, rows):
    with (folder / "table.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return folder / "table.csv"


def ktas(shared, folder, task, leaking=()):
    rows = [
        {name: cell for name, cell in row.items() if name in leaking or name not in AFTER_TRIAGE}
        | {"y": row["Disposition"] in "237" if task == "admission" else row["KTAS_expert"] in "123"}
        for row in records(shared / "datasets/ktas/data.csv", "latin-1")
    ]
    return load(saved(folder, rows), "y", ["Chief_complain"])


def tongji(shared, folder, hours=None, items=None):
    """Each patient's first values in so many hours, or else their last values."""
    patients = []
    for row in records(shared / "datasets/tongji/time_series_375.xlsx"):
        names = items or list(row)[2:4] + list(row)[7:]
        if row["PATIENT_ID"]:
            patients.append(dict.fromkeys(names, "") | {"y": row["outcome"]})
        if row["RE_DATE"]:
            since = datetime.fromisoformat(row["RE_DATE"]) - datetime.fromisoformat(row["Admission time"])
            if hours is None or since <= timedelta(hours=hours):
                own = patients[-1]
                own |= {name: row[name] for name in names if row[name] and not (hours and own[name])}
    return load(saved(folder, patients), "y")


def ictcf(shared, folder):
    rows = [
        row
        for row in records(shared / "datasets/ictcf/clinical.csv")
        if row["mortalità"] in ("Cured", "Deceased")
    ]
    return load(saved(folder, rows), "mortalità", ["malattie pregresse"])
