"""How commands print: tables for people, JSON for programs, and progress bars for long work."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime

import msgspec

# Text from a message must not move the cursor or recolour the terminal.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, datetime):
        return value.isoformat(" ", "seconds")
    if isinstance(value, float):
        return f"{value:.6g}"
    if isinstance(value, list | tuple):
        return "; ".join(map(printable, value))
    return _CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", str(value))


def print_json(rows: Iterable[object]) -> None:
    sys.stdout.flush()
    for row in rows:
        sys.stdout.buffer.write(msgspec.json.encode(row) + b"\n")


def print_rows(
    rows: Sequence[Mapping[str, object]], as_json: bool = False, empty: str = "Nothing found."
) -> None:
    if as_json:
        print_json(rows)
    elif not rows:
        print(empty)
    else:
        from rich.cells import cell_len

        lines = [[name.replace("_", " ").upper() for name in rows[0]]]
        lines += [[" ".join(printable(value).split()) for value in row.values()] for row in rows]
        widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
        for line in lines:
            cells = (cell + " " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True))
            print("  ".join(cells).rstrip())


def note(text: str) -> None:
    """On standard error, so that what a command prints can be piped."""
    print(text, file=sys.stderr)


@contextmanager
def progress_bars() -> Iterator[Callable[[str, int, int], None]]:
    """Gives a function of (stage, done, total). Away from a terminal, each stage is named once."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bars:
        bar, stages = bars.add_task("", visible=False), set()

        def report(stage: str, done: int, total: int) -> None:
            if stage not in stages:
                stages.add(stage)
                bars.reset(bar)
                if not console.is_terminal:
                    note(f"{stage}...")
            bars.update(bar, description=stage, completed=done, total=total or None, visible=True)

        yield report
