"""Reads the public data sets that docs/models.md names, from a folder outside the project."""

import csv
import json
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from connectors.tables import read_table
from mappers.streams import Example, LabValue, Passage, Streams
from mappers.task import Shape

Row = Mapping[str, str]


class DataSet(Struct, frozen=True, kw_only=True):
    examples: list[Example]
    shape: Shape
    classes: list[str]
    inputs: dict[str, str]
    language: str
    # If the set comes divided, how many of the last rows are for testing.
    test_rows: int = 0


def _table(path: Path, encoding: str = "utf-8", delimiter: str = ",") -> list[Row]:
    with path.open(encoding=encoding, newline="") as file:
        return list(csv.DictReader(file, delimiter=delimiter))


def _lines(path: Path) -> list[Row]:
    with path.open(encoding="utf-8") as file:
        return [json.loads(line) for line in file]


def _streams(text: str, row: Row, items: Iterable[str]) -> Streams:
    labs = {}
    for item in items:
        try:
            labs[item] = LabValue(value=float(row[item].lstrip("<>").replace(",", ".")))
        except ValueError:
            # Each file has its own marks for a missing value.
            continue
    return Streams(labs=labs, passages=(Passage(text=text),) if text else ())


def _binary(rows: list[Row], text: str, items: list[str], happened: Callable[[Row], bool]) -> DataSet:
    examples = [
        Example(
            streams=_streams(row.get(text, ""), row, items),
            labels=("event",) * happened(row),
            group=str(number),
        )
        for number, row in enumerate(rows)
    ]
    return DataSet(
        examples=examples, shape="binary", classes=["event"], inputs=dict.fromkeys(items, ""), language="en"
    )


def _diagnoses(rows: list[Row], text: str, label: str, language: str) -> DataSet:
    """The text is the group, so a report that appears twice stays on one side of a split."""
    examples = [
        Example(streams=_streams(row[text], row, ()), labels=(row[label],), group=row[text]) for row in rows
    ]
    classes = sorted({row[label] for row in rows})
    return DataSet(examples=examples, shape="multiclass", classes=classes, inputs={}, language=language)


def _ktas(happened: Callable[[Row], bool], folder: Path) -> DataSet:
    """The columns that are left out were filled in after triage."""
    items = ["Age", "Sex", "Arrival mode", "Injury", "Mental", "Pain", "NRS_pain"]
    items += ["SBP", "DBP", "HR", "RR", "BT", "Saturation"]
    return _binary(_table(folder / "ktas/data.csv", "latin-1", ";"), "Chief_complain", items, happened)


def _vienna(folder: Path) -> DataSet:
    rows = _table(folder / "vienna/bacteremia.csv")
    items = [column for column in rows[0] if column not in ("ID", "BloodCulture")]
    return _binary(rows, "", items, lambda row: row["BloodCulture"] == "yes")


def _tongji(folder: Path) -> DataSet:
    """Each patient's first values in the 24 hours from admission. Later ones give the outcome away."""
    items = ["age", "creatinine", "High sensitivity C-reactive protein", "hemoglobin", "Platelet count"]
    table = read_table(folder / "tongji/time_series_375.xlsx")
    patients: list[dict[str, str]] = []
    for cells in table.rows:
        row = dict(zip(table.header, cells, strict=True))
        # Only a patient's first row has the id.
        if row["PATIENT_ID"]:
            patients.append(dict.fromkeys(items, "") | {"age": row["age"], "outcome": row["outcome"]})
        if row["RE_DATE"]:
            since = datetime.fromisoformat(row["RE_DATE"]) - datetime.fromisoformat(row["Admission time"])
            if since <= timedelta(hours=24):
                patients[-1] |= {item: patients[-1][item] or row[item] for item in items}
    return _binary([*patients], "", items, lambda row: row["outcome"] == "1")


def _ictcf(folder: Path) -> DataSet:
    rows = [row for row in _table(folder / "ictcf/clinical.csv") if row["mortalità"] in ("Cured", "Deceased")]
    items = ["eta", "Creatinine", "C-reactive protein", "Hemoglobin", "Platelet count"]
    return _binary(rows, "malattie pregresse", items, lambda row: row["mortalità"] == "Deceased")


def _dxy(folder: Path) -> DataSet:
    return _diagnoses(_lines(folder / "dxy/self_reports.jsonl"), "text", "diagnosis", "zh")


def _imcs21(folder: Path) -> DataSet:
    rows: list[Row] = [
        {**row, "text": " ".join([*row["self_report_symptoms"], row["patient_text_before_diagnosis"]])}
        for row in _lines(folder / "imcs21/dialogues.jsonl")
    ]
    return _diagnoses(rows, "text", "diagnosis", "zh")


def _rumedtop3(folder: Path) -> DataSet:
    training, development = (_lines(folder / f"rumedtop3/{part}_v1.jsonl") for part in ("train", "dev"))
    return replace(_diagnoses(training + development, "symptoms", "code", "ru"), test_rows=len(development))


DATA_SETS: dict[str, Callable[[Path], DataSet]] = {
    "ktas-admission": partial(_ktas, lambda row: row["Disposition"] in ("2", "3", "7")),
    "ktas-urgency": partial(_ktas, lambda row: int(row["KTAS_expert"]) <= 3),
    "vienna": _vienna,
    "tongji": _tongji,
    "ictcf": _ictcf,
    "dxy": _dxy,
    "imcs21": _imcs21,
    "rumedtop3": _rumedtop3,
}


def chinese_medical_text(folder: Path) -> list[str]:
    """Questions and answers that share no row with any labelled set."""
    rows = _table(folder / "zh-medical-qa/sample_internal.csv", "gb18030")
    return [f"{row['ask']}\n{row['answer']}" for row in rows]
