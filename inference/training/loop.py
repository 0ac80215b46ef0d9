"""The one training loop: AdamW with warm-up, averaged weights, early stopping and resuming."""

import hashlib
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from msgspec import Struct
from torch import Tensor, nn

from inference.inputs import Integers
from inference.training.run import Run
from mappers.errors import ChartriskError

_WARM_UP_STEPS = 20
_MIN_GAIN = 1e-3


class Layer(Struct, frozen=True):
    """Parameters that learn at one rate, and are frozen before `from_epoch`."""

    parameters: list[nn.Parameter]
    rate: float
    from_epoch: int = 0


class Lesson(Struct, frozen=True, kw_only=True):
    layers: Sequence[Layer]
    # The batches of one epoch, as numbers of rows. Every epoch has as many.
    batches: Callable[[np.random.Generator], Sequence[Integers]]
    loss: Callable[[Integers, np.random.Generator], Tensor]
    # Of held-out rows. Lower is better.
    error: Callable[[], float]
    epochs: int
    patience: int


def shuffled(rows: Integers, size: int, random: np.random.Generator) -> list[Integers]:
    """Batches of nearly equal size, so that batch norm never gets a single row."""
    return np.array_split(random.permutation(rows), max(1, len(rows) // size))


def fit(module: nn.Module, lesson: Lesson, run: Run) -> None:
    """Leaves the module on the best device, in evaluation mode, with the weights of its best epoch."""
    path = run.checkpoint(_digest(module)) if run.checkpoints else None
    accelerator = Accelerator()
    module.to(accelerator.device).requires_grad_(False)
    layers = [layer for layer in lesson.layers if layer.parameters]
    optimizer = torch.optim.AdamW([{"params": layer.parameters} for layer in layers], fused=True)
    trained = [parameter for layer in layers for parameter in layer.parameters]
    # Batch norm's statistics change too, and belong with the weights that they were taken from.
    live = [*trained, *(buffer for name, buffer in module.named_buffers() if "running_" in name)]
    state: dict[str, Any] = {"errors": [], "live": _copy(live), "average": _copy(live), "best": _copy(live)}
    if path and path.exists():
        state = _read(path, accelerator.device)
        optimizer.load_state_dict(state["optimizer"])

    errors = state["errors"]
    total = 1
    while len(errors) < lesson.epochs and not _stalled(errors, lesson):
        epoch = len(errors)
        # Each epoch has its own seed, so a resumed run needs no random state.
        random = np.random.default_rng([run.seed, epoch])
        torch.manual_seed(int(random.integers(2**31)))
        _assign(live, state["live"])
        module.train()
        for layer in layers:
            for parameter in layer.parameters:
                parameter.requires_grad_(epoch >= layer.from_epoch)
        batches = lesson.batches(random)
        total = lesson.epochs * len(batches)
        for step, batch in enumerate(batches, epoch * len(batches) + 1):
            for group, layer in zip(optimizer.param_groups, layers, strict=True):
                group["lr"] = layer.rate * min(1, step / _WARM_UP_STEPS)
            optimizer.zero_grad()
            accelerator.backward(lesson.loss(batch, random))
            accelerator.clip_grad_norm_(trained, 1.0)
            optimizer.step()
            # An average over about an epoch has the calm of a decayed rate, with no end fixed beforehand.
            for average, tensor in zip(state["average"], live, strict=True):
                average.lerp_(tensor.detach(), 1 / min(len(batches), 1 + step / 4))
            run.report(step, total)

        _assign(state["live"], live)
        _assign(live, state["average"])
        module.eval()
        with torch.no_grad():
            errors.append(lesson.error())
        if not math.isfinite(errors[-1]):
            raise ChartriskError("Training diverged. Lower the option learning_rate.")
        if errors[-1] == min(errors):
            _assign(state["best"], live)
        if path:
            _write(path, state | {"optimizer": optimizer.state_dict()})

    _assign(live, state["best"])
    for name, buffer in module.named_buffers():
        # Nothing reads this count, and it would tell a resumed run from an unbroken one.
        if name.endswith("num_batches_tracked"):
            buffer.zero_()
    module.eval().zero_grad()
    run.report(total, total)


def _stalled(errors: Sequence[float], lesson: Lesson) -> bool:
    """Patience starts once every layer is learning."""
    thawed = max(layer.from_epoch for layer in lesson.layers)
    if len(errors) <= thawed + lesson.patience:
        return False
    return min(errors[-lesson.patience :]) > min(errors[: -lesson.patience]) - _MIN_GAIN


def _copy(tensors: Sequence[Tensor]) -> list[Tensor]:
    return [tensor.detach().clone() for tensor in tensors]


def _assign(targets: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
    for target, source in zip(targets, sources, strict=True):
        target.detach().copy_(source.detach())


def _digest(module: nn.Module) -> bytes:
    digest = hashlib.sha256()
    for parameter in module.parameters():
        digest.update(parameter.detach().cpu().numpy().tobytes())
    return digest.digest()


def _read(path: Path, device: torch.device) -> dict[str, Any]:
    try:
        state: dict[str, Any] = torch.load(path, device, weights_only=True)
    # torch raises whatever its zip reader and unpickler meet.
    except Exception:
        raise ChartriskError(f"The checkpoint {path} is damaged. Delete it to start afresh.") from None
    return state


def _write(path: Path, state: dict[str, Any]) -> None:
    partial = path.with_suffix(".partial")
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        torch.save(state, partial)
        partial.replace(path)
    except (OSError, RuntimeError) as error:
        raise ChartriskError(f"Cannot write a checkpoint to {path.parent}: {error}") from None
