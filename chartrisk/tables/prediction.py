"""Scores a table with a model that was trained on one, and writes the probabilities as CSV."""

import csv
import io
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from chartrisk.tables.columns.inputs import LAYOUT, Layout, out_of_range, read_rows
from chartrisk.tables.destination import check_destination, write_whole
from chartrisk.tables.reading.records import JSON_LINES, PARQUET
from chartrisk.tables.reading.sheet import Sheet, Source
from connectors.tables import WORKBOOKS
from inference.bundle import Bundle
from mappers.errors import ChartriskError, SettingsError
from mappers.streams import Streams

if TYPE_CHECKING:
    from inference.scoring import Score

Progress = Callable[[str, int, int], None]

_ROWS_AT_ONCE = 256
# With more of its tokens unknown than this, a text is in a script that the model never saw.
_UNREADABLE = 0.5
_FORMULA = re.compile(r"[=+\-@＝＋－＠](?![0-9.]*$)")


class Predicted(Struct, frozen=True):
    rows: int
    scored: int


def predict_table(
    model: Path,
    source: Source,
    out: Path,
    *,
    keep: Sequence[str],
    say: Callable[[str], None],
    progress: Progress,
) -> Predicted:
    check_destination(out, source.path, model)
    if out.suffix.lower() in (*WORKBOOKS, *PARQUET, *JSON_LINES):
        raise SettingsError(f"The predictions are written as CSV, so --out cannot end in {out.suffix}.")
    bundle = Bundle.load(model)
    layout = layout_of(bundle, model)
    sheet = Sheet(source, layout.names)
    copied = dict.fromkeys([*filter(None, map(sheet.heading, layout.identifiers)), *sheet.headings(keep)])
    rows = read_rows(sheet, layout)
    for remark in sheet.remarks:
        say(remark)
    for heading, count in rows.unread_counts().items():
        say(f"Read as missing, being unreadable, in another unit or new to the model: {count} of {heading}")
    if shifted := list(out_of_range(layout, rows.streams)):
        raise SettingsError(
            f"{source.path}: most numbers of {', '.join(map(repr, shifted))} lie far outside the range "
            "that the model was trained on. Check the unit and the decimal mark, or leave the cells empty."
        )

    scores, unreadable = score_rows(bundle, rows.streams, progress)
    classes = [*filter(None, [layout.negative]), *bundle.manifest.classes]
    by_line = {
        line: [
            *(sheet.columns[heading][row] for heading in copied),
            *(_risks(score, layout) if score else [""] * len(classes)),
            _note(score, rows.unread[row], row in unreadable),
        ]
        for row, (line, score) in enumerate(zip(sheet.lines, scores, strict=True))
    }
    if not copied:
        # Only its position then tells whose a number is, so an empty row must keep its place.
        by_line |= {line: [*[""] * len(classes), _note(None, [], False)] for line in sheet.gaps}
    # Only a probability's heading starts with p_.
    headings = [
        f"input_{name}" if name in ("row", "note") or name.startswith("p_") else name for name in copied
    ]
    header = ["row", *headings, *(f"p_{name}" for name in classes), "note"]
    write_whole(
        out, _csv([header, *([str(row), *by_line[line]] for row, line in enumerate(sorted(by_line), 1))])
    )
    done = Predicted(len(by_line), len(scores) - scores.count(None))
    if done.scored < done.rows:
        say(f"Rows with no usable input, and so no probability: {done.rows - done.scored}")
    return done


def layout_of(bundle: Bundle, path: Path) -> Layout:
    if LAYOUT not in bundle.files:
        raise SettingsError(
            f"{path} was not trained on a table. `chartrisk train --table` makes one that is."
        )
    try:
        return msgspec.json.decode(bundle.files[LAYOUT], type=Layout).read_by(bundle.manifest)
    except msgspec.DecodeError:
        raise ChartriskError(f"{path} is from another version of chartrisk. Train it again.") from None


def score_rows(
    bundle: Bundle, rows: Sequence[Streams], progress: Progress
) -> tuple[list["Score | None"], set[int]]:
    """Each row's score, and the rows whose text the model cannot read, which are scored without it."""
    from inference.scoring import Scorer

    # Not bf16, so that the numbers are the same on every machine.
    scorer = Scorer(bundle, "fp32")

    def score(some: dict[int, Streams]) -> dict[int, "Score"]:
        usable = [row for row, streams in some.items() if streams.labs or streams.passages]
        found: list[Score] = []
        for start in range(0, len(usable), _ROWS_AT_ONCE):
            found += scorer.score([some[row] for row in usable[start : start + _ROWS_AT_ONCE]])
            progress("Scoring", len(found), len(usable))
        return dict(zip(usable, found, strict=True))

    scores = score(dict(enumerate(rows)))
    unreadable = {row for row, found in scores.items() if found.unknown_share > _UNREADABLE}
    if 2 * len(unreadable) > sum(bool(streams.passages) for streams in rows):
        raise ChartriskError(
            f"The model cannot read the text of {len(unreadable)} rows, since its tokenizer does not know "
            "most of it. Check the language and --encoding."
        )
    scores = {row: found for row, found in scores.items() if row not in unreadable}
    scores |= score({row: replace(rows[row], passages=()) for row in unreadable})
    return [scores.get(row) for row in range(len(rows))], unreadable


def _risks(score: "Score", layout: Layout) -> list[str]:
    risks = list(score.probabilities.values())
    return [f"{risk:.8g}" for risk in ([1 - risks[0], *risks] if layout.negative else risks)]


def _note(score: "Score | None", unread: Sequence[str], is_unreadable: bool) -> str:
    notes = [] if score else ["no usable input"]
    if unread:
        notes.append(f"read as missing: {', '.join(unread)}")
    if is_unreadable:
        notes.append("the model cannot read the text")
    if score and score.omitted_tokens:
        notes.append(f"the last {score.omitted_tokens} tokens of the text were not read")
    return "; ".join(notes)


def _csv(table: Sequence[Sequence[str]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(
        [f"'{cell}" if _FORMULA.match(cell) else cell for cell in row] for row in table
    )
    content = text.getvalue()
    # Excel reads UTF-8 only after a byte-order mark.
    return content.encode("ascii" if content.isascii() else "utf-8-sig")
