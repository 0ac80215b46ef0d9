"""A model's newest stays, each seen as training would see it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from itertools import islice

from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import Connection

from chartrisk.monitoring.prospective import CHARTS_AT_ONCE, names_of
from db import facts
from db.monitoring import Assessed
from mappers.chart.resolve import Stay, resolve
from mappers.episodes.builder import Definition, StreamBuilder
from mappers.episodes.examples import examples
from mappers.episodes.window import Span, after, spans
from mappers.facts import AnyFact, Lab
from mappers.labs.catalogue import Catalogue
from mappers.streams import Streams
from mappers.task import Outcome

_CLOSED_STAYS = 500


class Sent(Struct, frozen=True, order=True):
    """How a feed sent a result that the catalogue cannot read."""

    source: str
    code: str
    system: str
    display: str
    unit: str


class Sampled(Struct, frozen=True, kw_only=True):
    chart: int
    # While a window is open, a lab that is missing may only be on its way.
    closed: bool
    # None if no moment gave a number.
    streams: Streams | None
    # The items that have a usable coded result, and the results with an unmapped code, each with
    # the last message that brought one.
    usable: dict[str, int] = {}
    unmapped: dict[Sent, int] = {}
    # The items whose results were all lost, to their unit or to the plausibility limits.
    unconverted: dict[str, Sent] = {}
    implausible: set[str] = set()


def sample(
    connection: Connection,
    definition: Definition,
    catalogue: Catalogue,
    assessed: Sequence[Assessed],
    now: datetime,
) -> list[Sampled]:
    """Newest first, and far enough back to hold the open windows and 500 closed ones."""
    # An outcome that is known from the start, so that training's choice of a moment is made for every stay.
    rules = tuple(replace(rule, diagnoses=(), culture=None) for rule in definition.task.outcome.classes)
    at_once = Outcome(shape="multilabel", classes=rules, horizon_hours=0, settle_hours=0)
    builder = StreamBuilder(replace(definition, task=replace(definition.task, outcome=at_once)))
    places: dict[int, dict[str, int]] = defaultdict(dict)
    for place, one in enumerate(assessed):
        places[one.chart][one.visit] = place
    found: dict[int, Sampled] = {}
    charts = iter(places)
    while sum(one.closed for one in found.values()) < _CLOSED_STAYS and (
        batch := list(islice(charts, CHARTS_AT_ONCE))
    ):
        for chart, own in facts.load_charts(connection, batch).items():
            found.update(_stays(builder, catalogue, chart, own, places[chart], now))
    # A patient's earlier stays come with the chart, but are no fair sample of their time.
    end = next((min(places[chart].values()) for chart in charts), len(assessed))
    return [found[place] for place in sorted(found) if place < end]


def _stays(
    builder: StreamBuilder,
    catalogue: Catalogue,
    chart: int,
    own: Sequence[AnyFact],
    places: Mapping[str, int],
    now: datetime,
) -> Iterator[tuple[int, Sampled]]:
    for stay, example in zip(resolve(own, now).stays, examples(builder, own, now), strict=True):
        place = next((places[name] for name in names_of(stay) if name in places), None)
        if place is not None and (windows := spans(builder.task, stay)):
            streams = None if isinstance(example, str) else example.streams
            one = Sampled(chart=chart, closed=windows[0].closes_at <= now, streams=streams)
            _note_results(one, _results(builder, stay, windows[0]), builder.definition, catalogue)
            yield place, one


def _results(builder: StreamBuilder, stay: Stay, span: Span) -> list[Lab]:
    earliest = after(span.anchor, -builder.task.labs.lookback_hours)
    inside = (lab for lab in stay.labs if earliest <= lab.observed_at <= span.closes_at)
    return sorted(inside, key=lambda lab: lab.message_id)


def _note_results(one: Sampled, labs: Sequence[Lab], definition: Definition, catalogue: Catalogue) -> None:
    for lab in labs:
        if lab.value is not None:
            if item := definition.items.get(lab.item or ""):
                if item.low <= lab.value <= item.high:
                    one.usable[item.key] = lab.message_id
                else:
                    one.implausible.add(item.key)
        elif lab.sent_value and lab.codes:
            # By today's code maps, so that a finding ends when the site has mapped the code or the unit.
            reading = catalogue.read(lab.codes, "1", lab.sent_unit, decimal_mark=None, source=lab.source)
            code = lab.codes[0]
            sent = Sent(lab.source, code.code, code.system, code.display, lab.sent_unit)
            if reading.unmapped == "code":
                one.unmapped[sent] = lab.message_id
            elif reading.unmapped and reading.item:
                one.unconverted[reading.item] = sent
    for key in one.usable:
        one.unconverted.pop(key, None)
        one.implausible.discard(key)
