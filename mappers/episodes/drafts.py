"""Writes out a prediction: first all that is known before the model runs, then what the model said."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from uuid import UUID

from msgspec import Struct
from msgspec.structs import replace

from mappers.chart.census import subject_of
from mappers.chart.resolve import Stay
from mappers.episodes.builder import StreamBuilder
from mappers.episodes.window import Span, after
from mappers.prediction import Factor, Mode, Prediction, Risk, Standing
from mappers.streams import Streams
from mappers.task import Presentation


class Model(Struct, frozen=True, kw_only=True):
    """What deciding needs to know of a trained model."""

    version: str
    family: str
    synthetic: bool
    # The youngest and oldest, in years, that it may score.
    ages: tuple[float, float]
    builder: StreamBuilder
    presentation: Presentation


class Occasion(Struct, frozen=True, kw_only=True):
    model: Model
    span: Span
    moment: datetime
    is_open: bool


def draft(
    occasion: Occasion,
    stay: Stay,
    streams: Streams,
    *,
    assessment: UUID,
    revision: int,
    mode: Mode,
    known_at: datetime,
) -> Prediction:
    model, moment = occasion.model, occasion.moment
    task, definition = model.builder.task, model.builder.definition
    fresh_since = after(moment, -task.labs.stale_hours)
    return Prediction(
        assessment=assessment,
        revision=revision,
        action="scored",
        mode=mode,
        task=task.name,
        title=task.title,
        intended_use=task.intended_use,
        code=model.presentation.code,
        shape=task.outcome.shape,
        model_version=model.version,
        model_family=model.family,
        synthetic=model.synthetic,
        subject=subject_of(stay.person, stay),
        moment=moment,
        known_at=known_at,
        expires_at=after(moment, model.presentation.valid_hours),
        data_as_of=max((origin.observed_at for origin in streams.origins), default=None),
        streams=streams,
        missing=tuple(key for key in definition.inputs if key not in streams.labs),
        stale=tuple(
            key for key, lab in streams.labs.items() if lab.origin and lab.origin.observed_at < fresh_since
        ),
        names={key: item.name for key in definition.inputs if (item := definition.items.get(key))},
    )


def with_risks(
    standing: Standing,
    model: Model,
    probabilities: Mapping[str, float],
    precision: str,
    omitted_tokens: int,
    factors: Sequence[Factor] = (),
) -> Standing:
    risks = [
        Risk(
            key=outcome.key,
            name=outcome.name,
            codings=outcome.codings,
            probability=probabilities[outcome.key],
            band=model.presentation.band(probabilities[outcome.key]),
        )
        for outcome in model.builder.task.outcome.classes
        if outcome.key in probabilities
    ]
    scored = replace(
        standing.prediction,
        risks=tuple(sorted(risks, key=lambda risk: -risk.probability)),
        precision=precision,
        omitted_tokens=omitted_tokens,
        # A result is read by people who may not read a restricted note.
        factors=tuple(one for one in factors if one.item or not model.builder.task.text.restricted),
    )
    return replace(standing, prediction=scored)
