"""Assembles a network from its parts and trains it."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from inference.design import MIN_EPOCH_STEPS, Design
from inference.inputs import Floats, Integers
from inference.models.forest import Forests
from inference.models.labs import Leaves, value_encoder
from inference.models.network import Network
from inference.models.parts import LabEncoder, TextEncoder
from inference.models.scaling import Scaling
from inference.models.words import WordEncoder
from inference.probability import log_loss, prior_logits
from inference.training.cases import Cases
from inference.training.loop import Layer, Lesson, fit, shuffled
from inference.training.run import Run
from inference.training.text import augmented, start_encoder
from inference.training.validation import best_mcc, calibrate
from mappers.task import Shape

# The share of training rows whose text is hidden, so that a row without any is nothing new in service.
_TEXT_DROPOUT = 0.1


def fit_network(
    cases: Cases, held_out: Cases, design: Design, encoder: str | None, run: Run
) -> tuple[Network, Floats]:
    """Returns the network and its logits for the held-out rows."""
    torch.manual_seed(run.seed)
    text, layers = start_encoder(cases.texts, design, encoder, run) if design.text else (None, [])
    texts, held_out_texts = (_token_ids(text, part, design) for part in (cases, held_out))
    # Pre-training on the way draws random numbers, unless it was resumed.
    torch.manual_seed(run.seed + 1)
    variants = [texts]
    if design.augment and isinstance(text, WordEncoder):
        variants.append(augmented(texts, text.embedding.weight))
    labs, prepared = _lab_encoder(cases, design, run)
    held_out_prepared = labs.prepare(held_out.labs) if labs else torch.zeros(len(held_out_texts), 0)
    rows = _sampler(cases, design)
    prior = prior_logits(cases.targets[rows(np.random.default_rng(run.seed))], cases.shape)
    network = Network(text, labs, design, prior)
    targets = torch.from_numpy(cases.targets).float()

    def batches(random: np.random.Generator) -> list[Integers]:
        epoch: list[Integers] = []
        while len(epoch) < MIN_EPOCH_STEPS:
            epoch += shuffled(rows(random), design.batch_size, random)
        return epoch

    def loss(batch: Integers, random: np.random.Generator) -> Tensor:
        device = network.prior.device
        hidden = random.random(len(batch)) < _TEXT_DROPOUT
        ids = [
            [] if hide else variants[random.integers(len(variants))][row]
            for row, hide in zip(batch, hidden, strict=True)
        ]
        logits, penalty = network(network.text_vectors(ids), prepared[batch].to(device))
        total: Tensor = (
            focal_loss(logits, targets[batch].to(device), cases.shape, design.focal_gamma) + penalty
        )
        return total

    @torch.no_grad()
    def held_out_logits() -> Floats:
        parts = []
        for start in range(0, len(held_out_texts), design.batch_size):
            batch = slice(start, start + design.batch_size)
            vectors = network.text_vectors(held_out_texts[batch])
            parts.append(network(vectors, held_out_prepared[batch].to(vectors.device))[0])
        return torch.cat(parts).cpu().double().numpy()

    def error() -> float:
        logits = held_out_logits()
        if not np.isfinite(logits).all():
            return np.nan
        if design.select == "mcc":
            return -best_mcc(logits, held_out.targets, cases.shape)
        # The loss after calibration, because that is how the model will be used.
        scale = calibrate(logits, held_out.targets, cases.shape, cases.targets)
        return log_loss(logits * scale.slope + np.array(scale.intercepts), held_out.targets, cases.shape)

    placed = {id(parameter) for layer in layers for parameter in layer.parameters}
    rest = [weight for weight in network.parameters() if weight.requires_grad and id(weight) not in placed]
    lesson = Lesson(
        layers=[Layer(rest, design.learning_rate), *layers],
        batches=batches,
        loss=loss,
        error=error,
        epochs=design.epochs,
        patience=design.patience,
    )
    fit(network, lesson, run)
    network.round_body()
    return network, held_out_logits()


def focal_loss(logits: Tensor, targets: Tensor, shape: Shape, gamma: float) -> Tensor:
    """Cross-entropy, with easy cases weighted down by (1 - p) to the power gamma."""
    if shape == "multiclass":
        losses = nn.functional.cross_entropy(logits, targets, reduction="none")
    else:
        losses = nn.functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    # The floor keeps the gradient finite for a gamma below 1.
    return (losses * (1 - (-losses).exp()).clamp(min=1e-6) ** gamma).mean()


def _sampler(cases: Cases, design: Design) -> Callable[[np.random.Generator], Integers]:
    """Draws the rows of an epoch. Undersampling draws afresh each time, so no row goes unused."""
    if not design.undersample or cases.shape != "binary":
        return lambda _: np.arange(len(cases.texts))
    rare, common = sorted((np.flatnonzero(cases.targets[:, 0] == side) for side in (0, 1)), key=len)
    return lambda random: np.concatenate([rare, random.choice(common, len(rare), replace=False)])


def _token_ids(encoder: TextEncoder | None, cases: Cases, design: Design) -> list[list[int]]:
    if encoder is None:
        return [[] for _ in cases.texts]
    return [encoder.vocabulary.read(text, design.max_tokens).ids for text in cases.texts]


def _lab_encoder(cases: Cases, design: Design, run: Run) -> tuple[LabEncoder | None, Tensor]:
    """The encoder, and the training rows as it takes them."""
    if design.labs is None:
        return None, torch.zeros(len(cases.texts), 0)
    scaling = Scaling.fit(cases.labs)
    if design.labs != "leaves":
        values = value_encoder(scaling, design)
        return values, values.prepare(cases.labs)
    folds = cases.folds(run.seed)
    leaves = Leaves(
        scaling, Forests.fit(scaling.filled(cases.labs), cases.targets, folds, cases.shape, run.seed)
    )
    return leaves, leaves.prepare(cases.labs, folds)
