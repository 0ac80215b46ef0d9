"""Times bert-base fusion through our Scorer beside plain transformers, in one run.

python -m benchmarks.scoring [--encoder NAME] [--notes N]
"""

import argparse
import random
import time
from collections.abc import Callable
from functools import partial

import torch
from msgspec import Struct

from inference.bundle import Bundle
from inference.models.hub import default_encoder
from inference.scoring import Scorer
from inference.training import train
from mappers.streams import Example, LabValue, Passage, Streams
from mappers.task import ModelChoice

ENCODER = default_encoder("en")
INPUTS = {f"lab_{number}": "mg/L" for number in range(75)}
# Each is one token in BERT's vocabulary.
WORDS = [
    "child",
    "with",
    "cough",
    "for",
    "three",
    "days",
    "no",
    "chest",
    "pain",
    "lungs",
    "clear",
    "and",
    "well",
]


class Rates(Struct, frozen=True, kw_only=True):
    """Notes or rescorings a second."""

    precision: str
    baseline: float
    new_notes: float
    rescoring: float
    # The largest difference of a probability from our own fp32.
    drift: float


def _streams(draw: random.Random, tokens: int, marked: bool) -> Streams:
    words = ["fever" if marked else "calm", *draw.choices(WORDS, k=tokens - 3)]
    labs = {item: LabValue(value=draw.gauss(marked * 0.2, 1), unit=unit) for item, unit in INPUTS.items()}
    return Streams(labs=labs, passages=(Passage(text=" ".join(words)),))


def _bundle(encoder: str, draw: random.Random) -> Bundle:
    """Trained briefly on synthetic rows, since speed does not depend on the weights."""
    outcomes = [number % 2 == 0 for number in range(200)]
    examples = [
        Example(streams=_streams(draw, 6, marked), labels=("event",) * marked, group=str(number))
        for number, marked in enumerate(outcomes)
    ]
    model = ModelChoice(family="attentive_fusion", encoder=encoder, options={"epochs": 1, "fine_tune": False})
    return train(
        examples, shape="binary", classes=["event"], inputs=INPUTS, model=model, language="en", synthetic=True
    )


def _seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def measure(encoder: str = ENCODER, notes: int = 40) -> Rates:
    """The two sides take turns, note by note, so that a busy moment costs both alike. Ours also explains."""
    # Imported after inference, which turns the hub's telemetry off.
    import transformers

    draw = random.Random(0)
    bundle = _bundle(encoder, draw)
    scorer = Scorer(bundle)
    tokenizer = transformers.AutoTokenizer.from_pretrained(encoder)
    plain = transformers.AutoModel.from_pretrained(encoder, dtype=torch.float32).eval()

    @torch.inference_mode()
    def encode_plainly(streams: Streams) -> None:
        plain(**tokenizer(streams.text, return_tensors="pt"))

    warm_up = _streams(draw, 220, False)
    encode_plainly(warm_up)
    scorer.explain(warm_up)

    rows = [_streams(draw, 40 + 360 * number // (notes - 1), number % 2 == 0) for number in range(notes)]
    draw.shuffle(rows)
    baseline = ours = 0.0
    for row in rows:
        baseline += _seconds(partial(encode_plainly, row))
        ours += _seconds(partial(scorer.explain, row))

    changed = [Streams(labs=_streams(draw, 3, False).labs, passages=row.passages) for row in rows * 10]
    rescoring = sum(_seconds(partial(scorer.explain, row)) for row in changed)
    pairs = zip(map(scorer.explain, rows), Scorer(bundle, "fp32").score(rows), strict=True)
    return Rates(
        precision=scorer.precision,
        baseline=notes / baseline,
        new_notes=notes / ours,
        rescoring=len(changed) / rescoring,
        drift=max(abs(fast.probabilities["event"] - exact.probabilities["event"]) for fast, exact in pairs),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description="Time scoring beside plain transformers.")
    parser.add_argument("--encoder", default=ENCODER)
    parser.add_argument("--notes", type=int, default=40)
    arguments = parser.parse_args()
    if arguments.notes < 2:
        parser.error("--notes must be at least 2")
    rates = measure(arguments.encoder, arguments.notes)
    print(f"{arguments.encoder}, notes of 40 to 400 tokens, {torch.get_num_threads()} threads")
    for name, rate in (
        ("transformers, fp32, unpadded", rates.baseline),
        (f"chartrisk, new notes, {rates.precision}", rates.new_notes),
        ("chartrisk, new labs on a known note", rates.rescoring),
    ):
        print(f"{name:<38}{rate:>9.1f}/s{rate / rates.baseline:>9.1f}x")
    print(f"Largest difference of a probability from fp32: {rates.drift:.4f}")


if __name__ == "__main__":
    main()
