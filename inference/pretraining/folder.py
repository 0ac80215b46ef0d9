"""The folder in which pre-trained word vectors or a recurrent language model are kept."""

from pathlib import Path

import safetensors.torch
from torch import Tensor, nn

from inference.models.vocabulary import Vocabulary
from mappers.errors import SettingsError


def save_words(folder: Path, kind: str, vocabulary: Vocabulary, module: nn.Module) -> None:
    (folder / "tokenizer.json").write_bytes(vocabulary.definition)
    weights = {name: tensor.cpu().contiguous() for name, tensor in module.state_dict().items()}
    safetensors.torch.save_file(weights, folder / f"{kind}.safetensors")


def load_words(folder: Path, kind: str) -> tuple[Vocabulary, dict[str, Tensor]]:
    try:
        weights = safetensors.torch.load_file(folder / f"{kind}.safetensors")
        return Vocabulary((folder / "tokenizer.json").read_bytes()), weights
    except (OSError, ValueError, safetensors.SafetensorError):
        raise SettingsError(
            f"This family's encoder must be a folder that pre-training of the kind {kind!r} wrote, "
            f"and {str(folder)!r} is none, or is damaged. Leave the encoder out to do without."
        ) from None
