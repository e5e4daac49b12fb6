"""A prompt and its labels as the tokens of a Hugging Face model."""

import re
import warnings
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from fair_mapie._inputs import preview
from fair_mapie.substantive._decision_makers.model_files import (
    ONE_AT_A_TIME,
    ModelFiles,
    load_config_and_tokenizer,
)

_WORD_OR_SYMBOL = re.compile(r"\w+|\S")
# It stands for the answer in a chat, to show where the template puts one.
_PLACEHOLDER = "FAIRMAPIEANSWER"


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


def check_readable(files: ModelFiles, prompt: str) -> None:
    """Refuse a prompt with words that the tokenizer lacks, and warn of lost symbols."""
    pieces = sorted(set(_WORD_OR_SYMBOL.findall(prompt)))
    unknown = []
    with ONE_AT_A_TIME:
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
    unreadable = []
    for label, ids in zip(labels, replies, strict=True):
        misspelled = _has_unknown_token(ids, tokenizer)
        ambiguous = replies.count(ids) > 1
        if not ids or misspelled or ambiguous:
            unreadable.append(label)
    return unreadable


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
