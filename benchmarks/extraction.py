"""Precision and recall of the numbers found in model-labelled notes: python benchmarks/extraction.py"""

import argparse
import math
import re
import tomllib
from collections import Counter, defaultdict
from datetime import UTC, datetime
from pathlib import Path
from time import process_time

from chartrisk.site.knowledge import load_catalogue
from chartrisk.site.text_rules import load_text_rules
from mappers.facts import Identifier, Note
from mappers.task import TextPolicy
from mappers.text.stream import TextReader

HERE = Path(__file__).parent
WRITTEN = datetime(2024, 3, 12, 9, tzinfo=UTC)
# Labels in converted units are rounded to three or four digits.
TOLERANCE = 0.005

Result = tuple[str, str, float]


def note(text: str) -> Note:
    subject = Identifier("TEST", "1")
    return Note(subject=subject, key="1", status="final", released_at=WRITTEN, observed_at=WRITTEN, text=text)


def compare(found: list[Result], labels: str) -> dict[str, list[Result]]:
    """A result is right if its item, comparator and value all are. Each label is used once."""
    missed = [(item, sign, float(value)) for item, sign, value in re.findall(r"(\w+)([<>=]+)(\S+)", labels)]
    right, wrong = [], []
    for result in found:
        same = [m for m in missed if m[:2] == result[:2] and math.isclose(m[2], result[2], rel_tol=TOLERANCE)]
        if same:
            missed.remove(same[0])
        (right if same else wrong).append(result)
    return {"right": right, "wrong": wrong, "missed": missed}


def report_accuracy(reader: TextReader, entries: list[dict[str, str]], *, errors: bool) -> None:
    totals: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for number, entry in enumerate(entries, 1):
        found = [(e.item, e.comparator or "=", e.value) for e in reader.read([note(entry["text"])]).extracted]
        outcome = compare(found, entry["values"])
        for group in (entry["language"], "all"):
            totals[group].update({kind: len(results) for kind, results in outcome.items()}, notes=1)
        if errors and (outcome["wrong"] or outcome["missed"]):
            print(f"note {number}: wrong {outcome['wrong']}, missed {outcome['missed']}")
    for group, count in sorted(totals.items()):
        right = count["right"]
        extracted, labelled = right + count["wrong"], right + count["missed"]
        precision = f"{right}/{extracted} = {right / max(extracted, 1):.3f}"
        recall = f"{right}/{labelled} = {right / max(labelled, 1):.3f}"
        print(f"{group}: {count['notes']} notes, precision {precision}, recall {recall}")


def report_speed(reader: TextReader, entries: list[dict[str, str]]) -> None:
    sample = "\n\n".join(entry["text"] for entry in entries)
    for size in (10_000, 100_000, 1_000_000):
        notes = [note((sample * (size // len(sample) + 1))[:size])]
        milliseconds = []
        for _ in ("first", "again"):
            start = process_time()
            reader.read(notes)
            milliseconds.append((process_time() - start) * 1e3)
        print(f"{size:>9} characters: {milliseconds[0]:.0f} ms, again {milliseconds[1]:.2f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("notes", nargs="?", type=Path, default=HERE / "extraction_notes.toml")
    parser.add_argument("--etc", type=Path, default=HERE.parent / "etc", help="a site's etc folder")
    parser.add_argument("--errors", action="store_true", help="list each wrong and missed value")
    arguments = parser.parse_args()
    entries = tomllib.loads(arguments.notes.read_text(encoding="utf-8-sig"))["note"]
    reader = TextReader(load_text_rules(arguments.etc), load_catalogue(arguments.etc).items, TextPolicy())
    report_accuracy(reader, entries, errors=arguments.errors)
    report_speed(reader, entries)


if __name__ == "__main__":
    main()
