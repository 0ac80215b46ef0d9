"""Turns a table into examples to train on, and gives an account of every column and row."""

from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec import Struct

from chartrisk.tables.columns.inputs import Categories, Layout, Numbers, Rows, read_rows
from chartrisk.tables.columns.labels import Labels, read_labels
from chartrisk.tables.columns.survey import FREE_TEXT, IDS, as_categories, as_numbers, survey
from chartrisk.tables.reading.cells import values_of
from chartrisk.tables.reading.sheet import Sheet, Source, name_key
from inference.design import FOLDS, Design
from mappers.errors import SettingsError
from mappers.streams import Example

_ROLES = ("label", "text", "drop", "number", "category", "group")
_UNREAD = "not read by this family"
_LISTED_CLASSES = 12
_REMEDIES = {
    IDS: " (--number reads them as numbers)",
    FREE_TEXT: " (--text or --category reads them)",
}


class Roles(Struct, frozen=True, kw_only=True):
    """The columns that the user named."""

    labels: Sequence[str]
    texts: Sequence[str] = ()
    dropped: Sequence[str] = ()
    numbers: Sequence[str] = ()
    categories: Sequence[str] = ()
    group: str | None = None


class Dataset(Struct, frozen=True, kw_only=True):
    examples: list[Example]
    labels: Labels
    layout: Layout
    # Lines for the user: what became of each column and of the rows.
    account: list[str]


def load_dataset(source: Source, roles: Roles, design: Design) -> Dataset:
    """Only the streams that `design` reads are taken."""
    sheet = Sheet(source, [*roles.labels, *roles.texts])
    named = _named(sheet, roles)
    by_role = {role: [heading for heading in named if named[heading] == role] for role in _ROLES}
    labels = read_labels(sheet, by_role["label"])

    columns: list[Numbers | Categories] = []
    left_out: dict[str, list[str]] = {"dropped": by_role["drop"]}
    for heading in sheet.columns:
        role = named.get(heading)
        if role in (None, "number", "category"):
            read = as_numbers if role == "number" else as_categories if role else survey
            found = read(sheet, heading)
            if isinstance(found, str) or not design.labs:
                left_out.setdefault(found if isinstance(found, str) else _UNREAD, []).append(heading)
            else:
                columns.append(found)
    if not design.text:
        left_out[_UNREAD] = by_role["text"]
    layout = Layout(
        texts=tuple(by_role["text"]) if design.text else (),
        # Sorted, so that the order of a table's columns does not change its model.
        columns=tuple(sorted(columns, key=lambda column: (name_key(column.name), column.name))),
        identifiers=(*by_role["group"], *left_out.get(IDS, ())),
        negative=labels.negative,
    )
    rows = read_rows(sheet, layout)
    groups = groups_of(sheet, by_role["group"])
    examples = [
        Example(streams=streams, labels=classes, group=group)
        for streams, classes, group in zip(rows.streams, labels.rows, groups, strict=True)
        if classes is not None and (streams.labs or streams.passages)
    ]
    account = [
        *_column_account(by_role, columns, layout, rows, left_out),
        *sheet.remarks,
        *_row_account(labels, examples),
        *_repeat_account(sheet, by_role["group"], left_out.get(IDS, ())),
    ]
    return Dataset(examples=examples, labels=labels, layout=layout, account=account)


def _named(sheet: Sheet, roles: Roles) -> dict[str, str]:
    """The role of each heading that the user named, in their order."""
    group = [roles.group] if roles.group else []
    names = (roles.labels, roles.texts, roles.dropped, roles.numbers, roles.categories, group)
    sheet.headings([name for some in names for name in some])
    named: dict[str, str] = {}
    for role, some in zip(_ROLES, names, strict=True):
        for heading in sheet.headings(some):
            # A group is never an input, so dropping it too is no contradiction.
            if named.get(heading, role) != role and (named[heading], role) != ("drop", "group"):
                raise SettingsError(
                    f"The column {heading!r} is given as both --{named[heading]} and --{role}."
                )
            named[heading] = role
    return named


def groups_of(sheet: Sheet, headings: Sequence[str]) -> list[str]:
    ids = values_of(sheet.columns[headings[0]]) if headings else [None] * len(sheet.lines)
    # No id twice, yet rows with none: each stands on its patient's first row only, as merged cells do.
    on_first_rows = ids[0] is not None and len(set(ids) - {None}) == len(ids) - ids.count(None)
    groups: list[str] = []
    for row, own in enumerate(ids):
        groups.append(f"id {own}" if own else groups[-1] if on_first_rows else f"row {row}")
    return groups


def _column_account(
    by_role: dict[str, list[str]],
    columns: Sequence[Numbers | Categories],
    layout: Layout,
    rows: Rows,
    left_out: dict[str, list[str]],
) -> Iterator[str]:
    numbers = [
        f"{one.name} ({one.unit})" if one.unit else one.name for one in columns if isinstance(one, Numbers)
    ]
    categories = [f"{one.name} ({len(one.values)})" for one in columns if isinstance(one, Categories)]
    present = Counter(item for streams in rows.streams for item in streams.labs)
    gaps = {one.name: len(rows.streams) - present[one.inputs[0]] for one in columns if one.inputs}
    unread = rows.unread_counts()
    parts = {
        "Label": by_role["label"],
        "Patient": by_role["group"],
        "Text": list(layout.texts),
        "Numbers": numbers,
        "Categories": categories,
        **{f"Left out, {why}{_REMEDIES.get(why, '')}": headings for why, headings in left_out.items()},
        "Cells read as missing": [f"{name} {count}" for name, count in gaps.items() if count],
        "Of those, not readable or in another unit": [f"{name} {count}" for name, count in unread.items()],
    }
    return (f"{title}: {', '.join(items)}" for title, items in parts.items() if items)


def _row_account(labels: Labels, examples: Sequence[Example]) -> Iterator[str]:
    unlabelled = labels.rows.count(None)
    empty = len(labels.rows) - unlabelled - len(examples)
    patients = len({example.group for example in examples})
    parts = [f"{len(labels.rows)} read", f"{len(examples)} used"]
    parts += [f"from {patients} patients"] * (patients < len(examples))
    parts += [f"{unlabelled} left out with no label"] * bool(unlabelled)
    parts += [f"{empty} left out with no input"] * bool(empty)
    yield f"Rows: {', '.join(parts)}"
    counts = Counter(
        name for example in examples for name in example.labels or filter(None, [labels.negative])
    )
    listed = [f"{name} {count}" for name, count in counts.most_common(_LISTED_CLASSES)]
    more = f" and {len(counts) - len(listed)} more" if len(counts) > len(listed) else ""
    yield f"Classes ({labels.shape}): {', '.join(listed)}{more}"
    if rare := [name for name in labels.classes if counts[name] < FOLDS]:
        yield f"Classes with fewer than {FOLDS} rows, too few to learn or validate: {', '.join(rare)}"


def _repeat_account(sheet: Sheet, group: Sequence[str], identifiers: Sequence[str]) -> Iterator[str]:
    for heading in () if group else identifiers:
        if len(set(sheet.columns[heading])) < len(sheet.lines):
            yield (
                f"Rows share a value of {heading}. If that is a patient, give it as --group, "
                "or the validation figures will be too good."
            )
