"""Finding a Hugging Face model's files, and loading them once."""

import os
import threading
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

# Held while a tokenizer or a model is in use. transformers can't load in two threads at
# once, and torch has threads of its own.
ONE_AT_A_TIME = threading.Lock()


class ModelFiles(NamedTuple):
    """A model's name or folder. Weights that are saved anew make it another model."""

    source: str
    version: tuple[int | str, ...]


def find_files(model: str | os.PathLike[str]) -> ModelFiles:
    """Tell a folder's version by when it was saved, and a name's by its commit."""
    folder = Path(model).expanduser()
    if not folder.is_dir():
        name = os.fspath(model)
        return ModelFiles(name, version=(_find_commit(name),))
    weights = sorted([*folder.glob("*.safetensors"), *folder.glob("*.bin")])
    saved_at = tuple(file.stat().st_mtime_ns for file in weights)
    return ModelFiles(str(folder.resolve()), version=saved_at)


@lru_cache(maxsize=1)
def load_config_and_tokenizer(files: ModelFiles) -> tuple[Any, Any]:
    """Load all that it takes to write a request, which is not the weights."""
    from transformers import AutoConfig, AutoTokenizer

    config = AutoConfig.from_pretrained(files.source, trust_remote_code=False)
    _check_writes_text(config, files)
    tokenizer = AutoTokenizer.from_pretrained(files.source, trust_remote_code=False)
    return config, tokenizer


@lru_cache(maxsize=1)
def load_model(files: ModelFiles, dtype: str, device: str) -> Any:
    """Load the weights, and keep them apart from the decision maker.

    A search copies the decision maker for every candidate.
    """
    from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM

    config, _ = load_config_and_tokenizer(files)
    kind = AutoModelForSeq2SeqLM if config.is_encoder_decoder else AutoModelForCausalLM
    model = kind.from_pretrained(files.source, dtype=dtype, trust_remote_code=False)
    return model.to(device)


def _check_writes_text(config: Any, files: ModelFiles) -> None:
    """Refuse BERT and its kin, which load as causal models, but see the reply ahead."""
    from transformers import MODEL_FOR_MASKED_LM_MAPPING

    has_decoder = config.is_encoder_decoder or getattr(config, "is_decoder", False)
    if type(config) in MODEL_FOR_MASKED_LM_MAPPING and not has_decoder:
        raise ValueError(
            f"The model {files.source!r} is an encoder, which can't write a reply. Use "
            "a causal or sequence-to-sequence model."
        )


@lru_cache
def _find_commit(name: str) -> str:
    from transformers.utils.hub import cached_file

    # Downloads are kept in a folder that is named after their commit.
    config_path = Path(str(cached_file(name, "config.json")))
    return config_path.parent.name
