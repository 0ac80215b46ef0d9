"""Where a network's text encoder starts from, and how fast each of its layers learns."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from inference.design import SCRATCH, Design
from inference.models.parts import TextEncoder
from inference.models.vocabulary import Vocabulary, check_readable
from inference.models.words import word_encoder
from inference.pretraining.folder import load_words
from inference.pretraining.objectives import SkipGram
from inference.pretraining.teaching import hold_out, teach
from inference.training.loop import Layer
from inference.training.run import Run

_SWAPS = 5
# From ULMFiT: each layer down learns this much more slowly.
_RATE_STEP = 2.6


def start_encoder(
    texts: Sequence[str], design: Design, name: str | None, run: Run
) -> tuple[TextEncoder, list[Layer]]:
    """The encoder, and those of its layers that learn otherwise than the head. `texts` are training rows."""
    start = _transformer if design.text == "transformer" else _words
    encoder, layers = start(texts, design, name or SCRATCH, run)
    check_readable([encoder.vocabulary.read(text) for text in texts[:: len(texts) // 2000 + 1]])
    return encoder, layers


def _transformer(
    texts: Sequence[str], design: Design, name: str, run: Run
) -> tuple[TextEncoder, list[Layer]]:
    from transformers import AutoModel

    from inference.models.hub import open_encoder
    from inference.models.transformer import Transformer

    body, vocabulary = open_encoder(name, texts, AutoModel)
    encoder = Transformer(body, vocabulary, design)
    if name == SCRATCH:
        return encoder, [Layer(list(body.parameters()), design.learning_rate / 2)]
    body.requires_grad_(design.fine_tune)
    # A site's notes hold few of the vocabulary's words, and moving those would part them from the rest.
    body.get_input_embeddings().requires_grad_(False)
    # 3e-5 for bert-base at the default rate, and more for a narrower encoder.
    rate = design.learning_rate * 12 / encoder.channels
    return encoder, [Layer([weight for weight in body.parameters() if weight.requires_grad], rate)]


def _words(texts: Sequence[str], design: Design, name: str, run: Run) -> tuple[TextEncoder, list[Layer]]:
    if name == SCRATCH:
        encoder = word_encoder(Vocabulary.learn(texts), design)
        if design.pretrain and (vectors := _word2vec(texts, encoder.vocabulary, run)) is not None:
            encoder.embedding.weight.data.copy_(vectors)
        return encoder, []
    recurrent = design.text == "awd_lstm"
    vocabulary, weights = load_words(Path(name).expanduser(), "recurrent" if recurrent else "word2vec")
    encoder = word_encoder(vocabulary, design)
    (encoder if recurrent else encoder.embedding).load_state_dict(weights)
    return encoder, [
        Layer(list(stage.parameters()), design.learning_rate / _RATE_STEP**depth, from_epoch=depth + 1)
        for depth, stage in enumerate(encoder.stages())
    ]


def _word2vec(texts: Sequence[str], vocabulary: Vocabulary, run: Run) -> Tensor | None:
    """Word vectors from the training rows themselves. None if they hold too few phrases."""
    parts = [[vocabulary.read(text).ids for text in part] for part in hold_out(texts, run.seed)]
    if not all(any(len(ids) > 1 for ids in part) for part in parts):
        return None
    model = SkipGram(vocabulary, parts[0])
    teach(model, parts[0], parts[1], 5, run.part("word2vec"))
    vectors: Tensor = model.kept.weight.detach()
    return vectors


@torch.no_grad()
def augmented(texts: Sequence[list[int]], vectors: Tensor) -> list[list[int]]:
    """Each text with its five words of highest TF-IDF swapped for their nearest neighbours.

    At most a tenth of a text's words go, or a short one would lose its meaning.
    """
    spread = Counter(token for text in texts for token in set(text))
    known = torch.tensor(sorted(spread))
    unit = torch.nn.functional.normalize(vectors[known])
    nearest = torch.cat(
        [(part @ unit.T).topk(min(2, len(known))).indices[:, -1] for part in torch.split(unit, 1024)]
    )
    neighbour = dict(zip(known.tolist(), known[nearest].tolist(), strict=True))
    copies = []
    for text in texts:
        weights = {
            token: count * np.log(len(texts) / spread[token]) for token, count in Counter(text).items()
        }
        swapped = sorted(weights, key=weights.__getitem__, reverse=True)[: min(_SWAPS, len(weights) // 10)]
        copies.append([neighbour[token] if token in swapped else token for token in text])
    return copies
