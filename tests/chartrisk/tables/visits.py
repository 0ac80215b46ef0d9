"""A small synthetic table, and the ways of saving it."""

import csv
import json
import random

import openpyxl
from arro3 import io
from arro3.core import Array, DataType, Table

QUICK = ("--family", "logistic", "--option", "members=1")


def visits(count=90):
    draw = random.Random(1)
    rows = []
    for number in range(count):
        ill = number % 3 == 0
        rows.append(
            {
                "Patient ID": f"TEST{number}",
                "Seen": f"2026-03-{number % 28 + 1:02}",
                "Sex": draw.choice(["Male", "Female"]),
                "Heart rate": draw.randint(60, 110) + 30 * ill,
                "CRP": None if number % 11 == 5 else round(draw.uniform(1, 40) + 30 * ill, 2),
                "Smoker": draw.random() < 0.5,
                "Note": draw.choice(
                    ["fever, chills", "très fébrile"] if ill else ["mild rash", "sore ankle"]
                ),
                "Outcome": "yes" if ill else "no",
            }
        )
    return rows


def save(path, rows, separator=",", encoding="utf-8", above=""):
    if path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    elif path.suffix == ".xlsx":
        book = openpyxl.Workbook()
        for row in [rows[0], *(row.values() for row in rows)]:
            book.active.append(list(row))
        book.save(path)
    elif path.suffix == ".parquet":
        types = {
            str: DataType.string(),
            int: DataType.int64(),
            float: DataType.float32(),
            bool: DataType.bool(),
        }
        columns = {name: Array([row[name] for row in rows], types[type(rows[0][name])]) for name in rows[0]}
        io.write_parquet(Table.from_pydict(columns), path)
    else:
        with path.open("w", newline="", encoding=encoding) as file:
            file.write(above)
            csv.writer(file, delimiter=separator).writerows([rows[0], *(row.values() for row in rows)])
    return path


def changed(rows, column, change):
    return [row | {column: None if row[column] is None else change(row[column])} for row in rows]


def without(rows, *columns):
    return [{name: cell for name, cell in row.items() if name not in columns} for row in rows]


def read(path):
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))
