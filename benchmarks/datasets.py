"""Reads the public data sets that docs/models.md names, from a folder outside the project."""

import csv
import json
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path

from msgspec import Struct

from mappers.streams import Example, LabValue, Passage, Streams
from mappers.task import Shape

Row = Mapping[str, str]


class DataSet(Struct, frozen=True, kw_only=True):
    examples: list[Example]
    shape: Shape
    classes: list[str]
    inputs: dict[str, str]
    language: str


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


def _ictcf(happened: Callable[[Row], bool], folder: Path) -> DataSet:
    rows = [row for row in _table(folder / "ictcf/clinical.csv") if row["mortalità"] in ("Cured", "Deceased")]
    items = ["eta", "Creatinine", "C-reactive protein", "Hemoglobin", "Platelet count"]
    return _binary(rows, "malattie pregresse", items, happened)


def _dxy(folder: Path) -> DataSet:
    return _diagnoses(_lines(folder / "dxy/self_reports.jsonl"), "text", "diagnosis", "zh")


def _imcs21(folder: Path) -> DataSet:
    rows: list[Row] = [
        {**row, "text": " ".join([*row["self_report_symptoms"], row["patient_text_before_diagnosis"]])}
        for row in _lines(folder / "imcs21/dialogues.jsonl")
    ]
    return _diagnoses(rows, "text", "diagnosis", "zh")


def _rumed_common(folder: Path) -> DataSet:
    """The training split's rows with one of its six commonest codes."""
    rows = _lines(folder / "rumedtop3/train_v1.jsonl")
    common = dict(Counter(row["code"] for row in rows).most_common(6))
    return _diagnoses([row for row in rows if row["code"] in common], "symptoms", "code", "ru")


DATA_SETS: dict[str, Callable[[Path], DataSet]] = {
    "ktas-admission": partial(_ktas, lambda row: row["Disposition"] in ("2", "3", "7")),
    "ktas-urgency": partial(_ktas, lambda row: int(row["KTAS_expert"]) <= 3),
    "vienna": _vienna,
    "dxy": _dxy,
    # For developing defaults, so that the sets above stay unseen.
    "ictcf-death": partial(_ictcf, lambda row: row["mortalità"] == "Deceased"),
    "ictcf-severity": partial(_ictcf, lambda row: row["morbodità"] in ("Severe", "Critically ill")),
    "imcs21": _imcs21,
    "rumed-common": _rumed_common,
}


def chinese_medical_text(folder: Path) -> list[str]:
    """Questions and answers that share no row with any labelled set."""
    rows = _table(folder / "zh-medical-qa/sample_internal.csv", "gb18030")
    return [f"{row['ask']}\n{row['answer']}" for row in rows]
