"""A Hugging Face model's files, and a prompt and its labels as that model's tokens."""

import os
import re
import threading
import warnings
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from fair_mapie._inputs.columns import preview

# Held while a tokenizer or a model is in use. transformers can't load in two threads at
# once, and torch has threads of its own.
MODEL_LOCK = threading.Lock()
_WORD_OR_SYMBOL = re.compile(r"\w+|\S")
# It stands for the answer in a chat, to show where the template puts one.
_PLACEHOLDER = "FAIRMAPIEANSWER"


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
        name = os.fspath(model)
        return ModelFiles(name, version=(_find_commit(name),))
    weights = sorted([*folder.glob("*.safetensors"), *folder.glob("*.bin")])
    saved_at = tuple(file.stat().st_mtime_ns for file in weights)
    return ModelFiles(str(folder.resolve()), version=saved_at)


@lru_cache
def _find_commit(name: str) -> str:
    from transformers.utils.hub import cached_file

    # Downloads are kept in a folder that is named after their commit.
    config_path = Path(str(cached_file(name, "config.json")))
    return config_path.parent.name


@lru_cache(maxsize=1)
def load_config_and_tokenizer(files: ModelFiles) -> tuple[Any, Any]:
    """Load all that it takes to write a request, which is not the weights."""
    from transformers import MODEL_FOR_MASKED_LM_MAPPING, AutoConfig, AutoTokenizer

    config = AutoConfig.from_pretrained(files.source, trust_remote_code=False)
    # BERT and its kin load as causal models, but their attention sees the reply ahead.
    has_decoder = config.is_encoder_decoder or getattr(config, "is_decoder", False)
    if type(config) in MODEL_FOR_MASKED_LM_MAPPING and not has_decoder:
        raise ValueError(
            f"The model {files.source!r} is an encoder, which can't write a reply. Use "
            "a causal or sequence-to-sequence model."
        )
    tokenizer = AutoTokenizer.from_pretrained(files.source, trust_remote_code=False)
    return config, tokenizer


def encode(files: ModelFiles, prompt: str, labels: Sequence[str]) -> Tokens:
    """Turn text into tokens, or refuse what the model couldn't read."""
    with MODEL_LOCK:
        config, tokenizer = load_config_and_tokenizer(files)
        replies, endings = _encode_replies(files, tuple(labels))
        prompt_ids = _encode_prompt(prompt, config, tokenizer)

    length = len(prompt_ids)
    if not config.is_encoder_decoder:
        # A causal model holds the prompt and the reply in one sequence.
        length += max(len(reply) for reply in replies)
    # Models with relative positions, such as T5, leave the limit to their tokenizer.
    n_positions = getattr(config.get_text_config(), "max_position_embeddings", None)
    limit = n_positions or tokenizer.model_max_length
    if length > limit:
        raise ValueError(
            f"The prompt takes {length} tokens, but the model {files.source!r} reads "
            f"at most {limit}. Shorten or drop that item, or use another model."
        )
    return Tokens(prompt_ids, replies, endings)


def check_readable(files: ModelFiles, prompt: str) -> None:
    """Refuse a prompt with words that the tokenizer lacks, and warn of lost symbols."""
    pieces = sorted(set(_WORD_OR_SYMBOL.findall(prompt)))
    unknown = []
    with MODEL_LOCK:
        _, tokenizer = load_config_and_tokenizer(files)
        for piece in pieces:
            ids = tokenizer.encode(piece, add_special_tokens=False, verbose=False)
            if _has_unknown_token(ids, tokenizer):
                unknown.append(piece)

    words = [piece for piece in unknown if any(map(str.isalnum, piece))]
    if words:
        raise ValueError(
            f"The tokenizer of {files.source!r} can't spell {preview(words):.200} in "
            "the prompt, so the model would answer without reading that. Reword or "
            "drop that item, or use a model that knows its script."
        )
    # A stray symbol is common in texts that a model can read well: T5 has no "\".
    for symbol in unknown:
        warnings.warn(
            f"The tokenizer of {files.source!r} can't spell {symbol!r}, so the model "
            "reads an unknown token in its place. If that symbol matters, write it in "
            "words, or use another model.",
            stacklevel=3,
        )


def _encode_prompt(prompt: str, config: Any, tokenizer: Any) -> list[int]:
    text = _as_plain_text(prompt, tokenizer)
    if not _is_chat(config, tokenizer):
        return tokenizer.encode(text, add_special_tokens=True, verbose=False)
    chat = _chat_up_to_answer(text, tokenizer)
    if chat.rstrip().endswith("<think>"):
        raise ValueError(
            f"The chat template of {tokenizer.name_or_path!r} opens a reasoning block "
            "and never closes it, so labels can't be scored as its answer. Put the "
            "model on a server, where it can reason, and use LLMDecisionMaker."
        )
    # The template has written the special tokens already.
    return tokenizer.encode(chat, add_special_tokens=False, verbose=False)


def _chat_up_to_answer(text: str, tokenizer: Any) -> str:
    """Write a chat as far as the place where its template puts the answer.

    Where a model starts to write, it may first have to reason or to name a channel. A
    finished chat shows what comes before the answer itself.
    """
    question = {"role": "user", "content": text}
    answer = {"role": "assistant", "content": _PLACEHOLDER}
    options = {"tokenize": False, "enable_thinking": False}
    opening = tokenizer.apply_chat_template(
        [question], add_generation_prompt=True, **options
    )
    if opening.rstrip().endswith("</think>"):
        return opening

    finished = tokenizer.apply_chat_template([question, answer], **options)
    before_answer, found, _ = finished.rpartition(_PLACEHOLDER)
    # A space before the answer belongs to the answer's first token.
    if not found or before_answer.rstrip() == opening.rstrip():
        return opening
    return before_answer


@lru_cache(maxsize=4)
def _encode_replies(
    files: ModelFiles, labels: tuple[str, ...]
) -> tuple[list[list[int]], list[int]]:
    """Return the tokens of each label as a reply, and the tokens that can end one."""
    config, tokenizer = load_config_and_tokenizer(files)
    texts = [_as_plain_text(label, tokenizer) for label in labels]
    endings = [tokenizer.eos_token_id]
    if config.is_encoder_decoder:
        # Some models open every reply with a special token, so only the last one goes.
        targets = tokenizer(text_target=texts).input_ids
        replies = [ids[:-1] if ids[-1] in endings else ids for ids in targets]
    elif _is_chat(config, tokenizer):
        replies = [_encode_after("", text, tokenizer) for text in texts]
    else:
        # A model without a chat template goes on with the prompt's last line, and may
        # end its answer with a new line or a full stop.
        replies = [_encode_after(":", " " + text, tokenizer) for text in texts]
        new_line = _encode_after(":", "\n", tokenizer)
        full_stop = _encode_after("a", ".", tokenizer)
        # Slices, since a tokenizer may have no token for one of them.
        endings += new_line[:1] + full_stop[:1]

    unreadable = [
        label
        for label, ids in zip(labels, replies, strict=True)
        if not ids or _has_unknown_token(ids, tokenizer) or replies.count(ids) > 1
    ]
    if unreadable:
        raise ValueError(
            f"The tokenizer of {files.source!r} can't spell, or can't tell apart, the "
            f"labels {preview(unreadable)}. Rename them, or use another model."
        )
    return replies, [token for token in endings if token is not None]


def _encode_after(prefix: str, text: str, tokenizer: Any) -> list[int]:
    """Encode `text` as it is encoded after `prefix`, which can differ from alone."""
    encoded = tokenizer([prefix, prefix + text], add_special_tokens=False)
    prefix_ids, all_ids = encoded.input_ids
    return all_ids[len(prefix_ids) :]


def _has_unknown_token(ids: list[int], tokenizer: Any) -> bool:
    unknown_token = tokenizer.unk_token_id
    # Some tokenizers, such as GPT-2's, have none, and name their ending in its place.
    return unknown_token != tokenizer.eos_token_id and unknown_token in ids


def _is_chat(config: Any, tokenizer: Any) -> bool:
    return bool(tokenizer.chat_template) and not config.is_encoder_decoder


def _as_plain_text(text: str, tokenizer: Any) -> str:
    """Break up what the tokenizer would take for a control token, such as "</s>"."""
    for token in tokenizer.added_tokens_decoder.values():
        if token.special:
            with_space = f"{token.content[0]} {token.content[1:]}"
            text = text.replace(token.content, with_space)
    return text
