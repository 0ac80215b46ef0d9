"""Renders an evaluation as one HTML page that needs nothing else."""

from collections import Counter
from statistics import fmean, stdev

from jinja2 import Environment, PackageLoader, StrictUndefined
from markdown_it import MarkdownIt
from markupsafe import Markup

from chartrisk.reports import plots, wording
from inference.evaluation.evidence import Evaluation

# A wider matrix does not fit a printed page.
_MATRIX_CLASSES = 12
_LISTED_MISTAKES = 15


def render(evaluation: Evaluation) -> str:
    templates = Environment(
        loader=PackageLoader("chartrisk.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"figure": _figure, "markdown": _markdown}
    mistakes = Counter(
        {
            (truth, named): count
            for truth, row in evaluation.confusion.items()
            for named, count in row.items()
            if named != truth
        }
    )
    return templates.get_template("report.html").render(
        evaluation=evaluation,
        subject=evaluation.subject,
        performance=evaluation.performance,
        plots=plots,
        wording=wording,
        spreads=_spreads(evaluation),
        families=Counter(split.family for split in evaluation.splits),
        has_matrix=0 < len(evaluation.confusion) <= _MATRIX_CLASSES,
        mistakes=mistakes.most_common(_LISTED_MISTAKES),
    )


def _spreads(evaluation: Evaluation) -> dict[str, tuple[float, float]]:
    """Each metric's mean and standard deviation over the splits."""
    return {
        name: (fmean(values), stdev(values))
        for name in evaluation.performance.metrics
        if len(values := [value for one in evaluation.splits if (value := one.metrics[name]) is not None]) > 1
    }


def _figure(value: float, form: str = ".3f") -> str:
    return format(value, form.replace(".", "z.")).replace("-", "−")


def _markdown(text: str) -> Markup:
    """A bundle may come from elsewhere, so its card gets no markup of its own, no image and no link."""
    reader = MarkdownIt("js-default").disable(["image", "link", "autolink", "reference"])
    tokens = reader.parse(text)
    for token in tokens:
        if token.type.startswith("heading_"):
            token.tag = f"h{min(6, int(token.tag[1]) + 2)}"
    return Markup(reader.renderer.render(tokens, reader.options, {}))
