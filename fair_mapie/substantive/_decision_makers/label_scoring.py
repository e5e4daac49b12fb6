"""The label that a Hugging Face model finds the most probable reply to a prompt."""

import math
import os
import threading
from collections.abc import Sequence
from copy import deepcopy
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fair_mapie._inputs import preview

# transformers can't load in two threads at once, and torch has threads of its own.
_ONE_AT_A_TIME = threading.Lock()


class ModelFiles(NamedTuple):
    """A model's name or folder. Weights that are saved anew make it another model."""

    source: str
    version: tuple[int | str, ...]


class Tokens(NamedTuple):
    """A prompt, each label as the reply to it, and the tokens that end a reply."""

    prompt: list[int]
    labels: list[list[int]]
    endings: list[int]


def find_files(model: str | os.PathLike[str]) -> ModelFiles:
    """Tell a folder's version by when it was saved, and a name's by its commit."""
    folder = Path(model).expanduser()
    if not folder.is_dir():
        return ModelFiles(os.fspath(model), (_find_commit(os.fspath(model)),))
    weights = sorted([*folder.glob("*.safetensors"), *folder.glob("*.bin")])
    saved_at = tuple(file.stat().st_mtime_ns for file in weights)
    return ModelFiles(str(folder.resolve()), saved_at)


@lru_cache
def _find_commit(name: str) -> str:
    from transformers.utils.hub import cached_file

    # Downloads are kept in a folder that is named after their commit.
    return Path(str(cached_file(name, "config.json"))).parent.name


def encode(files: ModelFiles, prompt: str, labels: Sequence[str]) -> Tokens:
    """Turn text into tokens, or refuse what the model couldn't read."""
    with _ONE_AT_A_TIME:
        config, tokenizer = _load_tokenizer(files)
        replies, endings = _encode_replies(files, tuple(labels))
        text = _as_plain_text(prompt, tokenizer)
        chat = _is_chat(config, tokenizer)
        if chat:
            text = tokenizer.apply_chat_template(
                [{"role": "user", "content": text}],
                add_generation_prompt=True,
                tokenize=False,
                enable_thinking=False,
            )
        ids = tokenizer.encode(text, add_special_tokens=not chat, verbose=False)
    length = len(ids) + (0 if config.is_encoder_decoder else max(map(len, replies)))
    positions = getattr(config.get_text_config(), "max_position_embeddings", None)
    if length > (limit := positions or tokenizer.model_max_length):
        raise ValueError(
            f"The prompt takes {length} tokens, but the model {files.source!r} reads "
            f"at most {limit}. Shorten or drop that item, or use another model."
        )
    return Tokens(ids, replies, endings)


def choose_label(files: ModelFiles, dtype: str, device: str, tokens: Tokens) -> int:
    """Return the position of the most probable label. The prompt is read only once."""
    import torch

    with _ONE_AT_A_TIME, torch.inference_mode():
        reply = _Reply(_load_model(files, dtype, device), tokens)
        # No label is more probable than its first token, so few need to be finished.
        bounds = reply.first[[label[0] for label in tokens.labels]]
        scores = np.full(len(bounds), -math.inf)
        for position in np.argsort(-bounds, kind="stable"):
            if bounds[position] < scores.max():
                break
            scores[position] = reply.log_probability(tokens.labels[position])
    if not np.isfinite(scores.max()):
        raise RuntimeError(
            f"The model {files.source!r} gave no finite probabilities with "
            f"dtype={dtype!r}. Use 'float32'."
        )
    return int(scores.argmax())


class _Reply:
    """A model that has read a prompt, and can score any reply to it."""

    def __init__(self, model: Any, tokens: Tokens) -> None:
        self._model = model
        self._context: dict[str, Any] = {}
        stops = model.generation_config.eos_token_id
        self._endings = sorted(
            {*tokens.endings, *np.ravel([] if stops is None else stops)}
        )
        if model.config.is_encoder_decoder:
            encoded = model.get_encoder()(input_ids=self._batch(tokens.prompt))
            self._context = {"encoder_outputs": encoded}
            output = self._read([model.generation_config.decoder_start_token_id])
        else:
            output = self._read(tokens.prompt, logits_to_keep=1)
        self._memory = output.cache
        self.first = _log_softmax(output.logits[0, -1])

    def log_probability(self, label: list[int]) -> float:
        output = self._read(label, cache=deepcopy(self._memory))
        following = _log_softmax(output.logits[0])
        rest = following[np.arange(len(label) - 1), label[1:]].sum()
        # Without the ending, "1" would always be more probable than "10".
        ending = np.logaddexp.reduce(following[-1, self._endings])
        return self.first[label[0]] + rest + ending

    def _read(self, ids: list[int], **options: Any) -> Any:
        options["decoder_input_ids" if self._context else "input_ids"] = self._batch(
            ids
        )
        return self._model(**options, **self._context, use_cache=True)

    def _batch(self, ids: list[int]) -> Any:
        import torch

        return torch.tensor([ids], device=self._model.device)


def _log_softmax(logits: Any) -> Any:
    return logits.float().log_softmax(-1).cpu().numpy()


@lru_cache(maxsize=4)
def _encode_replies(
    files: ModelFiles, labels: tuple[str, ...]
) -> tuple[list[list[int]], list[int]]:
    config, tokenizer = _load_tokenizer(files)

    def after(lead: str, text: str) -> list[int]:
        """Encode `text` as it is encoded after `lead`, which can differ from alone."""
        before, both = tokenizer(
            [lead, lead + text], add_special_tokens=False
        ).input_ids
        return both[len(before) :]

    names = [_as_plain_text(label, tokenizer) for label in labels]
    endings = [tokenizer.eos_token_id]
    if config.is_encoder_decoder:
        # Some models open every reply with a special token, so those stay.
        encoded = tokenizer(text_target=names).input_ids
        replies = [ids[:-1] if ids[-1] in endings else ids for ids in encoded]
    elif _is_chat(config, tokenizer):
        replies = [after("", name) for name in names]
    else:
        # A model without a chat template goes on with the prompt's last line.
        replies = [after(":", " " + name) for name in names]
        endings += after(":", "\n")[:1] + after("a", ".")[:1]
    unknown = {tokenizer.unk_token_id} - {tokenizer.eos_token_id}
    if unreadable := [
        label
        for label, ids in zip(labels, replies, strict=True)
        if not ids or not unknown.isdisjoint(ids) or replies.count(ids) > 1
    ]:
        raise ValueError(
            f"The tokenizer of {files.source!r} can't spell, or can't tell apart, the "
            f"labels {preview(unreadable)}. Rename them, or use another model."
        )
    return replies, [token for token in endings if token is not None]


def _is_chat(config: Any, tokenizer: Any) -> bool:
    return bool(tokenizer.chat_template) and not config.is_encoder_decoder


def _as_plain_text(text: str, tokenizer: Any) -> str:
    """Break up what the tokenizer would take for a control token, such as "</s>"."""
    for token in tokenizer.added_tokens_decoder.values():
        if token.special:
            text = text.replace(
                token.content, f"{token.content[0]} {token.content[1:]}"
            )
    return text


@lru_cache(maxsize=1)
def _load_tokenizer(files: ModelFiles) -> tuple[Any, Any]:
    from transformers import AutoConfig, AutoTokenizer

    return (
        AutoConfig.from_pretrained(files.source, trust_remote_code=False),
        AutoTokenizer.from_pretrained(files.source, trust_remote_code=False),
    )


# Kept apart from the decision maker, which a search copies for every candidate.
@lru_cache(maxsize=1)
def _load_model(files: ModelFiles, dtype: str, device: str) -> Any:
    from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM

    config = _load_tokenizer(files)[0]
    kind = AutoModelForSeq2SeqLM if config.is_encoder_decoder else AutoModelForCausalLM
    model = kind.from_pretrained(files.source, dtype=dtype, trust_remote_code=False)
    return model.to(device)
