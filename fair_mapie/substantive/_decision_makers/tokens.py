"""A prompt and its labels as the tokens of a Hugging Face model."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from fair_mapie._inputs import preview
from fair_mapie.substantive._decision_makers.model_files import (
    ONE_AT_A_TIME,
    ModelFiles,
    load_config_and_tokenizer,
)


class Tokens(NamedTuple):
    """A prompt, each label as the reply to it, and the tokens that end a reply."""

    prompt: list[int]
    labels: list[list[int]]
    endings: list[int]


def encode(files: ModelFiles, prompt: str, labels: Sequence[str]) -> Tokens:
    """Turn text into tokens, or refuse what the model couldn't read."""
    with ONE_AT_A_TIME:
        config, tokenizer = load_config_and_tokenizer(files)
        replies, endings = _encode_replies(files, tuple(labels))
        prompt_ids = _encode_prompt(prompt, config, tokenizer)

    length = len(prompt_ids)
    if not config.is_encoder_decoder:
        # A causal model holds the prompt and the reply in one sequence.
        length += max(len(reply) for reply in replies)
    limit = _max_length(config, tokenizer)
    if length > limit:
        raise ValueError(
            f"The prompt takes {length} tokens, but the model {files.source!r} reads "
            f"at most {limit}. Shorten or drop that item, or use another model."
        )
    return Tokens(prompt_ids, replies, endings)


def _encode_prompt(prompt: str, config: Any, tokenizer: Any) -> list[int]:
    text = _as_plain_text(prompt, tokenizer)
    if not _is_chat(config, tokenizer):
        return tokenizer.encode(text, add_special_tokens=True, verbose=False)
    chat = tokenizer.apply_chat_template(
        [{"role": "user", "content": text}],
        add_generation_prompt=True,
        tokenize=False,
        enable_thinking=False,
    )
    # The template has written the special tokens already.
    return tokenizer.encode(chat, add_special_tokens=False, verbose=False)


def _max_length(config: Any, tokenizer: Any) -> int:
    # Models with relative positions, such as T5, leave the limit to their tokenizer.
    n_positions = getattr(config.get_text_config(), "max_position_embeddings", None)
    return n_positions or tokenizer.model_max_length


@lru_cache(maxsize=4)
def _encode_replies(
    files: ModelFiles, labels: tuple[str, ...]
) -> tuple[list[list[int]], list[int]]:
    """Return the tokens of each label as a reply, and the tokens that can end one."""
    config, tokenizer = load_config_and_tokenizer(files)
    texts = [_as_plain_text(label, tokenizer) for label in labels]
    endings = [tokenizer.eos_token_id]
    if config.is_encoder_decoder:
        replies = _encode_as_targets(texts, tokenizer)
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

    unreadable = _find_unreadable(labels, replies, tokenizer)
    if unreadable:
        raise ValueError(
            f"The tokenizer of {files.source!r} can't spell, or can't tell apart, the "
            f"labels {preview(unreadable)}. Rename them, or use another model."
        )
    return replies, [token for token in endings if token is not None]


def _encode_as_targets(texts: list[str], tokenizer: Any) -> list[list[int]]:
    """Encode a sequence-to-sequence model's replies, without their ending."""
    replies = []
    # Some models open every reply with a special token, so those stay.
    for ids in tokenizer(text_target=texts).input_ids:
        has_ending = ids[-1] == tokenizer.eos_token_id
        replies.append(ids[:-1] if has_ending else ids)
    return replies


def _encode_after(lead: str, text: str, tokenizer: Any) -> list[int]:
    """Encode `text` as it is encoded after `lead`, which can differ from alone."""
    encoded = tokenizer([lead, lead + text], add_special_tokens=False)
    lead_ids, all_ids = encoded.input_ids
    return all_ids[len(lead_ids) :]


def _find_unreadable(
    labels: Sequence[str], replies: list[list[int]], tokenizer: Any
) -> list[str]:
    """Return the labels with no token, an unknown token, or another label's tokens."""
    unknown_token = tokenizer.unk_token_id
    # Some tokenizers, such as GPT-2's, have none, and name their ending in its place.
    has_unknown_token = unknown_token != tokenizer.eos_token_id
    unreadable = []
    for label, ids in zip(labels, replies, strict=True):
        misspelled = has_unknown_token and unknown_token in ids
        ambiguous = replies.count(ids) > 1
        if not ids or misspelled or ambiguous:
            unreadable.append(label)
    return unreadable


def _is_chat(config: Any, tokenizer: Any) -> bool:
    return bool(tokenizer.chat_template) and not config.is_encoder_decoder


def _as_plain_text(text: str, tokenizer: Any) -> str:
    """Break up what the tokenizer would take for a control token, such as "</s>"."""
    for token in tokenizer.added_tokens_decoder.values():
        if token.special:
            with_space = f"{token.content[0]} {token.content[1:]}"
            text = text.replace(token.content, with_space)
    return text
