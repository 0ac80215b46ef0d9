"""Plots as SVG text. They need no script, style or font, so any content security policy admits them.

Lines differ by their dashes as well as their colour. Axes and text take the page's colour.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from markupsafe import Markup
from msgspec import Struct

if TYPE_CHECKING:
    from inference.evaluation.curves import Bin

Points = Sequence[tuple[float, float]]

_WIDTH, _LEFT, _RIGHT, _TOP, _BOTTOM = 330, 58, 312, 12, 242
_LEGEND_TOP, _LEGEND_LINE = 300, 17
# Okabe and Ito's colours, which stay apart for colour-blind readers.
_PENS = (("#0072b2", "none"), ("#d55e00", "7 3"), ("#009e73", "2 2.5"), ("#cc79a7", "8 3 2 3"))
_GUIDE_PENS = (("#767676", "4 4"), ("#767676", "none"))


class Series(Struct, frozen=True):
    name: str
    points: Points
    # A line to compare with, drawn thin and grey.
    is_guide: bool = False
    # The low and high of each point, which is then marked.
    ranges: Points = ()


class Axis(Struct, frozen=True):
    """Its ends are widened to round numbers."""

    label: str
    low: float = 0
    high: float = 1
    unit: str = "%"
    # What a value is multiplied by to label it.
    factor: float = 100

    @property
    def ticks(self) -> list[float]:
        rough = (self.high - self.low or 1) / 5
        power = 10 ** math.floor(math.log10(rough))
        step = next(size * power for size in (1, 2, 5, 10) if size * power >= rough * 0.999)
        first, last = math.floor(self.low / step + 1e-9), math.ceil(self.high / step - 1e-9)
        return [index * step for index in range(first, max(last, first + 1) + 1)]


def roc_plot(curves: Mapping[str, Points]) -> Markup:
    series = [*(Series(*one) for one in curves.items()), Series("Chance", [(0, 0), (1, 1)], is_guide=True)]
    return line_plot("ROC curve", series, Axis("False alerts (1 − specificity)"), Axis("Sensitivity"))


def precision_recall_plot(points: Points, prevalence: float) -> Markup:
    series = [Series("Model", points), Series("Chance", [(0, prevalence), (1, prevalence)], is_guide=True)]
    return line_plot("Precision-recall curve", series, Axis("Sensitivity (recall)"), Axis("PPV (precision)"))


def reliability_plot(bins: Sequence["Bin"]) -> Markup:
    points = [(one.predicted, one.observed.value) for one in bins]
    ranges = [(one.observed.low or 0, one.observed.high or 0) for one in bins]
    top = max(value for pair in (*points, *ranges) for value in pair)
    series = [
        Series("Model, with 95% intervals", points, ranges=ranges),
        Series("Perfect", [(0, 0), (1, 1)], is_guide=True),
    ]
    return line_plot("Reliability curve", series, Axis("Predicted risk", 0, top), Axis("Observed", 0, top))


def decision_plot(points: Points, prevalence: float) -> Markup:
    everyone = [(threshold, (prevalence - threshold) / (1 - threshold)) for threshold, _ in points]
    series = [
        Series("Model", points),
        Series("Act on everyone", everyone, is_guide=True),
        Series("Act on no one", [(0, 0), (1, 0)], is_guide=True),
    ]
    benefit = Axis("Net benefit per 100 patients", -prevalence / 10, prevalence, unit="")
    return line_plot("Decision curve", series, Axis("Threshold", 0, points[-1][0]), benefit)


def line_plot(title: str, series: Sequence[Series], x: Axis, y: Axis) -> Markup:
    """Every name and label is escaped. What lies outside the axes is cut off."""
    across, up = x.ticks, y.ticks

    def place(left: float, height: float) -> tuple[float, float]:
        return (
            round(_LEFT + (left - across[0]) / (across[-1] - across[0]) * (_RIGHT - _LEFT), 1),
            round(_BOTTOM - (height - up[0]) / (up[-1] - up[0]) * (_BOTTOM - _TOP), 1),
        )

    frame, lines, legend = [], [], []
    for tick in across:
        at = place(tick, 0)[0]
        frame += [_grid(f"M{at} {_TOP}V{_BOTTOM}"), _text(at, _BOTTOM + 17, f"{tick * x.factor:g}{x.unit}")]
    for tick in up:
        at = place(0, tick)[1]
        label = f"{tick * y.factor:g}{y.unit}".replace("-", "−")
        frame += [_grid(f"M{_LEFT} {at}H{_RIGHT}"), _text(_LEFT - 6, at + 4, label, "end")]
    frame.append(_text((_LEFT + _RIGHT) / 2, _BOTTOM + 36, x.label))
    frame.append(f'<g transform="rotate(-90)">{_text(-(_TOP + _BOTTOM) / 2, 13, y.label)}</g>')
    for row, (one, colour, pen) in enumerate(_with_pens(series)):
        placed = [place(*point) for point in one.points]
        marks = "".join(
            f'<path d="M{left} {place(0, low)[1]}V{place(0, high)[1]}" stroke="{colour}"/>'
            f'<circle cx="{left}" cy="{height}" r="3" fill="{colour}"/>'
            for (left, height), (low, high) in zip(placed, one.ranges, strict=False)
        )
        lines.append(f'<polyline points="{" ".join(f"{a},{b}" for a, b in placed)}" {pen}/>{marks}')
        at = _LEGEND_TOP + row * _LEGEND_LINE
        legend += [f'<path d="M{_LEFT} {at - 4}h28" {pen}/>', _text(_LEFT + 35, at, one.name, "start")]
    # An inner svg clips with no id, which two plots on a page would share.
    box = (_LEFT - 3, _TOP - 3, _RIGHT - _LEFT + 6, _BOTTOM - _TOP + 6)
    clip = '<svg x="{0}" y="{1}" width="{2}" height="{3}" viewBox="{0} {1} {2} {3}">'.format(*box)
    height = _LEGEND_TOP + len(series) * _LEGEND_LINE - 10
    return Markup(
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {height}" role="img" font-size="13">'
        f"<title>{Markup.escape(title)}</title>{''.join(frame)}{clip}{''.join(reversed(lines))}</svg>"
        f"{''.join(legend)}</svg>"
    )


def _with_pens(series: Sequence[Series]) -> Iterator[tuple[Series, str, str]]:
    for index, one in enumerate(series):
        pens = _GUIDE_PENS if one.is_guide else _PENS
        colour, dashes = pens[sum(other.is_guide == one.is_guide for other in series[:index]) % len(pens)]
        stroke = f'stroke="{colour}" stroke-width="{1 if one.is_guide else 2}" stroke-dasharray="{dashes}"'
        yield one, colour, f'fill="none" stroke-linejoin="round" {stroke}'


def _grid(path: str) -> str:
    return f'<path d="{path}" stroke="currentColor" stroke-opacity="0.12"/>'


def _text(x: float, y: float, text: str, anchor: str = "middle") -> str:
    return (
        f'<text x="{x:g}" y="{y:g}" text-anchor="{anchor}" fill="currentColor">{Markup.escape(text)}</text>'
    )
