"""Finds a BERT-like encoder: on the Hugging Face hub, in a folder, or made on the spot."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import transformers

from inference.design import SCRATCH
from inference.models.vocabulary import Vocabulary
from mappers.errors import SettingsError

_BY_LANGUAGE = {"en": "google-bert/bert-base-uncased", "zh": "google-bert/bert-base-chinese"}


def default_encoder(language: str) -> str:
    primary = language.lower().replace("_", "-").partition("-")[0]
    return _BY_LANGUAGE.get(primary, "google-bert/bert-base-multilingual-cased")


def open_encoder(name: str, texts: Sequence[str], kind: Any) -> tuple[Any, Vocabulary]:
    """`kind` is a transformers Auto class. Only an encoder made on the spot looks at `texts`."""
    if name == SCRATCH:
        vocabulary = Vocabulary.learn(texts)
        config = transformers.AutoConfig.for_model(
            "bert",
            vocab_size=vocabulary.size,
            hidden_size=64,
            num_hidden_layers=2,
            num_attention_heads=2,
            intermediate_size=128,
            max_position_embeddings=128,
            attention_probs_dropout_prob=0.0,
        )
        return kind.from_config(config), vocabulary
    source = Path(name).expanduser() if name.startswith("~") else name
    try:
        tokenizer: Any = transformers.AutoTokenizer.from_pretrained(source, trust_remote_code=False)
        model = kind.from_pretrained(source, trust_remote_code=False, dtype=torch.float32)
        vocabulary = Vocabulary(tokenizer.backend_tokenizer.to_str().encode())
    except (OSError, ValueError, AttributeError) as error:
        raise SettingsError(
            f"Cannot load the encoder {name!r}: {str(error).strip().splitlines()[0]} "
            f"Give a BERT-like model's name on the Hugging Face hub, its folder, or {SCRATCH!r}."
        ) from None
    if model.config.is_encoder_decoder or type(model.config) not in transformers.MODEL_FOR_MASKED_LM_MAPPING:
        raise SettingsError(
            f"The encoder {name!r} is a {model.config.model_type} model, not a BERT-like one."
        )
    return model, vocabulary


def save_encoder(folder: Path, model: Any, vocabulary: Vocabulary) -> None:
    model.save_pretrained(folder)
    tokenizer: Any = transformers.PreTrainedTokenizerFast
    tokenizer(tokenizer_object=vocabulary.tokenizer).save_pretrained(folder)
