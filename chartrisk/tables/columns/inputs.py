"""How a model's columns become streams. Training and prediction share it, and the bundle carries it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import median

from msgspec import Struct
from msgspec.structs import replace

from chartrisk.tables.reading.cells import folded, text_of, truth, values_of
from chartrisk.tables.reading.measures import Measures
from chartrisk.tables.reading.sheet import Sheet
from inference.bundle import Manifest
from mappers.errors import SettingsError
from mappers.labs.spelling import unit_spelling
from mappers.streams import LabValue, Passage, Streams

# Its name in the bundle.
LAYOUT = "table.json"
# So many cells that all fail, or all lie out of range, are no accident.
_PATTERN = 5

# A cell's inputs. None if it holds something that cannot be used.
Cell = dict[str, LabValue] | None


class Numbers(Struct, frozen=True, kw_only=True, tag="numbers"):
    """A column of yes and no is one of numbers from 0 to 1."""

    name: str
    unit: str = ""
    low: float = 0
    high: float = 1
    # Yes and no as training spelt them, which tells whether "-" is no or missing.
    answers: tuple[str, ...] = ()

    @property
    def inputs(self) -> list[str]:
        return [self.name]

    def read(self, sheet: Sheet, heading: str) -> list[Cell]:
        cells, measures = sheet.columns[heading], Measures(sheet, heading)
        unit = self.unit or self._unstated_unit(measures.unit, heading)
        numbers = {cell: number.value for cell, number in measures.numbers(unit).items()}
        if measures.unit not in ("", unit) and measures.with_number >= _PATTERN:
            raise SettingsError(
                f"{sheet.source.path}: the column {heading!r} is in {measures.unit}, and the model "
                f"learned it {f'in {unit}' if unit else 'as bare numbers'}. Write it as it was in training."
            )
        if (
            numbers
            and {self.unit, measures.unit} == {"", "%"}
            and (scale := self._percent_scale(numbers)) != 1
        ):
            numbers = {cell: float(f"{value * scale:.12g}") for cell, value in numbers.items()}
        if (self.low, self.high) == (0, 1):
            spelt = dict(zip(cells, values_of(cells, self.answers), strict=True))
            answers = {cell: truth(value) for cell, value in spelt.items() if value}
            numbers |= {cell: float(answer) for cell, answer in answers.items() if answer is not None}
        found: dict[str, Cell] = dict.fromkeys(measures.counts)
        found |= {cell: {self.name: LabValue(value=value)} for cell, value in numbers.items()}
        return [found.get(cell, {}) for cell in cells]

    def is_far(self, value: float) -> bool:
        """Beyond the range by more than its width, or under a fifth of its lowest value."""
        width = self.high - self.low
        return not self.low - width <= value <= self.high + width or 0 < 5 * value < self.low

    def _unstated_unit(self, unit: str, heading: str) -> str:
        """A unit that training's cells lacked is taken only if the heading has it, or it is a percentage."""
        stated = folded(unit_spelling(heading.replace("[", "(").replace("]", ")")))
        return unit if unit == "%" or f"({unit})" in stated else ""

    def _percent_scale(self, numbers: dict[str, float]) -> float:
        """A workbook holds 0.98 where its CSV has 98%."""
        if self.unit == "%":
            is_fraction = max(map(abs, numbers.values())) <= max(1, self.high / 50)
            return 100 if is_fraction and median(numbers.values()) < self.low else 1
        return 0.01 if self.high <= 1 else 1


class Categories(Struct, frozen=True, kw_only=True, tag="categories"):
    name: str
    values: tuple[str, ...]

    @property
    def inputs(self) -> list[str]:
        """One for each value, but of two the second says all."""
        return [f"{self.name}={value}" for value in self.values[len(self.values) == 2 :]]

    def read(self, sheet: Sheet, heading: str) -> list[Cell]:
        found: dict[str | None, Cell] = {None: {}}
        for value in self.values:
            found[value] = {
                item: LabValue(value=float(item == f"{self.name}={value}")) for item in self.inputs
            }
        return [found.get(value) for value in values_of(sheet.columns[heading], self.values)]


class Layout(Struct, frozen=True, kw_only=True):
    texts: tuple[str, ...] = ()
    columns: tuple[Numbers | Categories, ...] = ()
    # Copied to the predictions, so that each can be matched to its patient.
    identifiers: tuple[str, ...] = ()
    # A binary label's other value, which the model has no class for.
    negative: str | None = None

    @property
    def inputs(self) -> dict[str, str]:
        return {item: "" for column in self.columns for item in column.inputs}

    @property
    def names(self) -> list[str]:
        return [*self.texts, *(column.name for column in self.columns)]

    def read_by(self, manifest: Manifest) -> "Layout":
        """Less any stream that training found too sparse to learn from."""
        texts, columns = self.texts if manifest.options.text else (), self.columns if manifest.inputs else ()
        return replace(self, texts=texts, columns=columns)


class Rows(Struct, frozen=True):
    streams: list[Streams]
    # For each row, the columns whose cell is neither missing nor usable.
    unread: list[list[str]]

    def unread_counts(self) -> Counter[str]:
        return Counter(heading for row in self.unread for heading in row)


def read_rows(sheet: Sheet, layout: Layout) -> Rows:
    headings = dict(zip(layout.names, sheet.headings(layout.names), strict=True))
    labs: list[dict[str, LabValue]] = [{} for _ in sheet.lines]
    unread: list[list[str]] = [[] for _ in sheet.lines]
    for column in layout.columns:
        heading = headings[column.name]
        cells = column.read(sheet, heading)
        if cells.count(None) >= _PATTERN and not any(cells):
            wanted = "a number" if isinstance(column, Numbers) else "a value that the model learned"
            raise SettingsError(
                f"{sheet.source.path}: no cell of the column {heading!r} is {wanted}. "
                "Write it as it was in training, or leave its cells empty."
            )
        for row, cell in enumerate(cells):
            if cell is None:
                unread[row].append(heading)
            else:
                labs[row] |= cell
    texts = [sheet.columns[headings[name]] for name in layout.texts]
    streams = [
        Streams(
            labs=own, passages=tuple(Passage(text=text) for cells in texts if (text := text_of(cells[row])))
        )
        for row, own in enumerate(labs)
    ]
    return Rows(streams, unread)


def out_of_range(layout: Layout, streams: Sequence[Streams]) -> Iterator[str]:
    """The columns in which most numbers lie far from all that training saw, as they do in another unit."""
    for column in layout.columns:
        if isinstance(column, Numbers):
            values = [row.labs[column.name].value for row in streams if column.name in row.labs]
            outside = sum(map(column.is_far, values))
            if outside >= _PATTERN and 2 * outside > len(values):
                yield column.name
