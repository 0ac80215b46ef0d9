"""Evaluates on a table: the procedure that `train --table` follows, or a model that it saved."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from chartrisk.reports.dates import read_dates
from chartrisk.reports.plan import Cohort, Plan, evaluate_fixed, evaluate_procedure
from chartrisk.tables.columns.inputs import Layout, out_of_range, read_rows
from chartrisk.tables.columns.labels import read_labels
from chartrisk.tables.corpus import language_of
from chartrisk.tables.dataset import Roles, groups_of, load_dataset
from chartrisk.tables.prediction import layout_of, score_rows
from chartrisk.tables.reading.cells import truth, usual_spelling, value_of, values_of
from chartrisk.tables.reading.measures import Measures
from chartrisk.tables.reading.sheet import Sheet, Source
from inference.bundle import Bundle, Manifest
from inference.evaluation.evidence import Evaluation, Subject
from inference.evaluation.leaks import Caution
from inference.evaluation.trials import Procedure
from inference.families import design_of
from inference.training.run import Progress
from mappers.errors import ChartriskError, SettingsError
from mappers.streams import Example
from mappers.task import ModelChoice

_AGE_HEADINGS = ("age", "age (years)", "age years", "年龄")
_SEX_HEADINGS = ("sex", "gender", "性别")
_YEARS = ("", "a", "y", "yr", "yrs", "year", "years", "岁")
_MOST_SEXES = 6
_OTHER = "(not one of the model's)"


class Described(Struct, frozen=True, kw_only=True):
    """What the user says of a table for the report's sake, and not the model's."""

    time: str | None = None
    age: str | None = None
    sex: str | None = None
    synthetic: bool = False


def evaluate_table(
    source: Source,
    roles: Roles,
    described: Described,
    *,
    model: ModelChoice,
    language: str | None,
    plan: Plan,
    seed: int,
    say: Callable[[str], None],
    progress: Progress,
) -> Evaluation:
    roles = replace(roles, dropped=[*roles.dropped, *filter(None, [described.time])])
    dataset = load_dataset(source, roles, design_of(model))
    labels, layout, flow = dataset.labels, dataset.layout, list(dataset.account)
    if not layout.names:
        raise SettingsError(f"No column is left that the family {model.family} can learn from.")
    sheet = Sheet(source, [*roles.labels, *roles.texts])
    inputs = read_rows(sheet, layout).streams
    used = [
        row for row, own in enumerate(inputs) if labels.rows[row] is not None and (own.labs or own.passages)
    ]
    examples = dict(zip(used, dataset.examples, strict=True))
    if described.time:
        dates = read_dates(sheet, sheet.headings([described.time])[0])
        examples = {row: replace(one, moment=dates[row]) for row, one in examples.items() if dates[row]}
        if len(examples) < len(used):
            flow.append(f"Left out with no date: {len(used) - len(examples)}")
    for line in flow:
        say(line)
    headings = sheet.headings(roles.labels)
    subject = Subject(
        title=", ".join(headings),
        table=source.path.name,
        family=model.family,
        shape=labels.shape,
        classes=_names(labels.classes, headings, layout),
        synthetic=described.synthetic,
        flow=tuple(flow),
    )
    procedure = Procedure(
        shape=labels.shape,
        classes=labels.classes,
        inputs=layout.inputs,
        model=model,
        language=language or language_of([example.streams.text for example in dataset.examples]),
        seed=seed,
    )
    cohort = _cohort(sheet, examples, described, () if roles.group else layout.identifiers)
    return evaluate_procedure(subject, cohort, procedure, plan, progress)


def evaluate_saved(
    model: Path, source: Source, roles: Roles, described: Described, *, seed: int, progress: Progress
) -> Evaluation:
    """Of `roles`, only the labels and the group count: the bundle says how to read the rest."""
    bundle = Bundle.load(model)
    manifest, layout = bundle.manifest, layout_of(bundle, model)
    wanted = roles.labels or (manifest.classes if manifest.shape == "multilabel" else ())
    if not wanted:
        raise SettingsError("Name the column of true outcomes with --label COL.")
    sheet = Sheet(source, [*wanted, *layout.names])
    headings = sheet.headings(wanted)
    labels = _known_labels(sheet, headings, manifest, layout)
    rows = read_rows(sheet, layout)
    if shifted := list(out_of_range(layout, rows.streams)):
        raise SettingsError(
            f"{source.path}: most numbers of {', '.join(map(repr, shifted))} lie far outside the model's "
            "range. Check the unit and the decimal mark."
        )
    scores, _ = score_rows(bundle, rows.streams, progress)
    groups = groups_of(sheet, sheet.headings(filter(None, [roles.group])))
    examples, risks = {}, []
    for row, (own, score) in enumerate(zip(labels, scores, strict=True)):
        if own is not None and score:
            examples[row] = Example(streams=rows.streams[row], labels=own, group=groups[row])
            risks.append([score.probabilities[key] for key in manifest.classes])
    if not examples:
        raise ChartriskError(f"No row of {source.path} has both a label and an input.")
    # A class that the model never learned counts against it, as one given no chance.
    others = [_OTHER] * any(_OTHER in example.labels for example in examples.values())
    flow = {
        "Rows read": len(labels),
        "Left out with no label": labels.count(None),
        "Left out with no usable input": len(labels) - labels.count(None) - len(examples),
        "Tested on": len(examples),
        **{f"Cells of {name} read as missing": count for name, count in rows.unread_counts().items()},
    }
    subject = Subject(
        title=", ".join(headings),
        table=source.path.name,
        family=manifest.family,
        shape=manifest.shape,
        classes=_names([*manifest.classes, *others], headings, layout),
        synthetic=described.synthetic,
        notes=(
            "A model keeps no list of its patients, so whoever chose the table vouches that these are new.",
        ),
        flow=(*sheet.remarks, *(f"{title}: {count}" for title, count in flow.items() if count)),
    )
    cohort = _cohort(sheet, examples, described, () if roles.group else layout.identifiers)
    counts = {key: sum(key in one.labels for one in examples.values()) for key in manifest.classes}
    if (len(examples), counts) == (manifest.counts.examples, manifest.counts.classes):
        message = (
            "The table has exactly as many rows of each class as the model was trained on. If they are the "
            "same rows, these figures show only what it remembers."
        )
        cohort = replace(cohort, cautions=[Caution(kind="overlap", message=message), *cohort.cautions])
    return evaluate_fixed(subject, cohort, bundle, np.pad(risks, [(0, 0), (0, len(others))]), seed)


def _names(classes: Sequence[str], headings: Sequence[str], layout: Layout) -> dict[str, str]:
    """A binary class such as "yes" or "2" means nothing without its column."""
    if layout.negative is None:
        return {key: key for key in classes}
    return {key: headings[0] if truth(value_of(key)) else f"{headings[0]} = {key}" for key in classes}


def _known_labels(
    sheet: Sheet, headings: Sequence[str], manifest: Manifest, layout: Layout
) -> list[tuple[str, ...] | None]:
    """Each row's classes by the model's keys, whichever is the rarer in this table."""
    if len(headings) != (len(manifest.classes) if manifest.shape == "multilabel" else 1):
        raise SettingsError(f"The model is {manifest.shape}, and --label names {len(headings)} columns.")
    if manifest.shape == "multilabel":
        keys = dict(zip(sheet.headings(manifest.classes), manifest.classes, strict=True))
        if keys.keys() != set(headings):
            raise SettingsError(f"The model's labels are the columns {', '.join(manifest.classes)}.")
        return [own and tuple(keys[name] for name in own) for own in read_labels(sheet, headings).rows]

    def meaning(value: str) -> bool | str:
        answer = truth(value) if manifest.shape == "binary" else None
        return value if answer is None else answer

    known: dict[bool | str, tuple[str, ...]] = {meaning(value_of(key)): (key,) for key in manifest.classes}
    if layout.negative is not None:
        known[meaning(value_of(layout.negative))] = ()
    values = values_of(sheet.columns[headings[0]], [value_of(key) for key in manifest.classes])
    unknown = [
        line for line, value in zip(sheet.lines, values, strict=True) if value and meaning(value) not in known
    ]
    if unknown and (manifest.shape == "binary" or 2 * len(unknown) > len(values) - values.count(None)):
        raise SettingsError(
            f"{sheet.source.path}: the label {headings[0]!r} is none of the model's classes in "
            f"{len(unknown)} rows, first on line {unknown[0]}. Write it as it was in training."
        )
    return [known.get(meaning(value), (_OTHER,)) if value else None for value in values]


def _cohort(
    sheet: Sheet, examples: dict[int, Example], described: Described, identifiers: Sequence[str]
) -> Cohort:
    """`examples` are by their rows. `identifiers` are the columns of ids that no split honours."""
    ages, sexes = _ages(sheet, described.age), _sexes(sheet, described.sex)
    cautions = []
    for heading in filter(None, map(sheet.heading, identifiers)):
        ids = list(filter(None, values_of(sheet.columns[heading])))
        if len(set(ids)) < len(ids):
            message = (
                f"Rows share a value of “{heading}”, and were treated as different patients. If they are "
                "one patient's, the figures are too good: evaluate again with that column as --group."
            )
            cautions.append(Caution(kind="overlap", subjects=(heading,), message=message))
    return Cohort(
        examples=list(examples.values()),
        ages=[ages[row] for row in examples],
        sexes=[sexes[row] for row in examples],
        cautions=cautions,
    )


def _column(sheet: Sheet, named: str | None, usual: Sequence[str]) -> str | None:
    return sheet.headings([named])[0] if named else next(filter(None, map(sheet.heading, usual)), None)


def _ages(sheet: Sheet, named: str | None) -> Sequence[float | None]:
    if heading := _column(sheet, named, _AGE_HEADINGS):
        measures = Measures(sheet, heading)
        years = {cell: number.value for cell, number in measures.numbers(measures.unit).items()}
        if years and measures.unit.lower() in _YEARS:
            return [years.get(cell) for cell in sheet.columns[heading]]
        if named:
            raise SettingsError(f"{sheet.source.path}: the column {heading!r} is not of ages in years.")
    return [None] * len(sheet.lines)


def _sexes(sheet: Sheet, named: str | None) -> Sequence[str | None]:
    if heading := _column(sheet, named, _SEX_HEADINGS):
        values = values_of(sheet.columns[heading])
        spellings: dict[str | None, list[str]] = {}
        for value, cell in zip(values, sheet.columns[heading], strict=True):
            spellings.setdefault(value, []).append(cell)
        # More values are something else, such as names, which the report must not show.
        if len(spellings) <= _MOST_SEXES:
            names = {value: usual_spelling(cells) for value, cells in spellings.items()}
            return [value and names[value] for value in values]
        if named:
            raise SettingsError(f"{sheet.source.path}: the column {heading!r} has too many values for sex.")
    return [None] * len(sheet.lines)
