"""How a training procedure is put to the test, on a table and on a site's history alike."""

from collections.abc import Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from inference.bundle import Bundle
from inference.evaluation.evidence import Evaluation, Subject, assess
from inference.evaluation.leaks import Caution, find_leaks
from inference.evaluation.splits import by_patient, by_time
from inference.evaluation.trials import Procedure, Reading, Serving, Trial, only, run_trials
from inference.families import design_of
from inference.inputs import Floats
from inference.training.run import Progress
from mappers.streams import Example

CARD = "card.md"


class Plan(Struct, frozen=True, kw_only=True):
    """With neither folds nor repeats, dated examples are split by time."""

    folds: int | None = None
    repeats: int | None = None
    # Also train on text alone and on labs alone.
    each_stream: bool = True


class Cohort(Struct, frozen=True, kw_only=True):
    """Examples, each with its patient's age in years and sex."""

    examples: Sequence[Example]
    ages: Sequence[float | None]
    sexes: Sequence[str | None]
    cautions: Sequence[Caution] = ()


def evaluate_procedure(
    subject: Subject,
    cohort: Cohort,
    procedure: Procedure,
    plan: Plan,
    progress: Progress,
    serving: Serving | None = None,
) -> Evaluation:
    examples = cohort.examples
    if plan.folds or plan.repeats or not any(example.moment for example in examples):
        splits = by_patient(examples, plan.folds or 5, plan.repeats or 1, procedure.seed)
    else:
        splits = [split := by_time(examples)]
        lines = [f"Trained on: {len(split.train)}, the earlier", f"Tested on: {len(split.test)}, the later"]
        if returns := len(examples) - len(split.train) - len(split.test):
            lines.append(f"Neither, being later rows of patients who were trained on: {returns}")
        subject = replace(subject, flow=(*subject.flow, *lines))
    trials = run_trials(
        examples, procedure, splits, each_stream=plan.each_stream, serving=serving, progress=progress
    )
    design = design_of(procedure.model)
    return _conclude(
        subject,
        cohort,
        dict(trials),
        procedure.inputs if design.labs else {},
        bool(design.text),
        procedure.seed,
    )


def _conclude(
    subject: Subject,
    cohort: Cohort,
    trials: Mapping[Reading, Trial],
    inputs: Mapping[str, str],
    reads_text: bool,
    seed: int,
) -> Evaluation:
    """Looks for leaks in what the model reads, and works out the figures."""
    read = [
        replace(one, streams=only(one.streams, "both" if reads_text else "labs")) for one in cohort.examples
    ]
    leaks = find_leaks(read, subject.shape, list(subject.classes), inputs, list(subject.classes.values()))
    return assess(
        subject,
        cohort.examples,
        trials,
        cautions=[*cohort.cautions, *leaks],
        ages=cohort.ages,
        sexes=cohort.sexes,
        seed=seed,
    )


def evaluate_fixed(subject: Subject, cohort: Cohort, bundle: Bundle, risks: Floats, seed: int) -> Evaluation:
    """`risks` are the bundle's, for every example."""
    manifest, card = bundle.manifest, bundle.files.get(CARD)
    subject = replace(
        subject,
        version=bundle.version,
        synthetic=subject.synthetic or manifest.synthetic,
        card=card.decode(errors="replace") if card else None,
    )
    trial = Trial(rows=list(range(len(risks))), risks=risks[None])
    return _conclude(subject, cohort, {"both": trial}, manifest.inputs, bool(manifest.options.text), seed)
