"""What a chat server's response says: a reply, a refusal, or a fault."""

import re
from collections.abc import Mapping
from typing import Any

from fair_mapie.substantive._decision_makers.protocol import CUT_OFF, NOT_KEPT, REFUSED

_FINISHED = {"stop", "stop_sequence", "end_turn", "eos", "eos_token"}
# The server failed, and not the model.
_FAULTS = {"", "error", "abort", "aborted", "cancelled", "insufficient_system_resource"}
_CUT_SHORT = {"length", "max_tokens", "model_length", "repetition", "tool_calls"}
_FILTERED = {"content_filter", "refusal", "safety", "sensitive"}
_FILTER_CODES = {
    "content_filter",
    "content_policy_violation",
    "data_inspection_failed",
    "moderation_blocked",
}
_FILTER_MESSAGE = re.compile(
    r"(content( management)?|usage) ?policy|for safety reasons", re.IGNORECASE
)
# OpenAI's filter of this name stops harmless prompts, and passes them on another try.
_ERRATIC_FILTER = re.compile(r"invalid[_ ]prompt", re.IGNORECASE)


def read_reply(completion: Any) -> str | None:
    """Return the reply in a response of status 200, or None if the server failed."""
    choices = _get(completion, "choices")
    choice = choices[0] if choices else None
    error = _get(completion, "error") or _get(choice, "error")
    if error:
        return read_filtered(error)

    message = _get(choice, "message")
    finish_reason = str(_get(choice, "finish_reason") or "").lower()
    finished = finish_reason in _FINISHED
    if finish_reason in _FAULTS or (finished and message is None):
        return None

    refusal = _read_refusal(message)
    if refusal:
        return f"{refusal}{REFUSED}"
    text = _read_text(message)
    if finished:
        return text
    if finish_reason in _CUT_SHORT:
        return text + CUT_OFF
    if finish_reason in _FILTERED:
        return text + REFUSED
    # A reason that we don't know may be a passing one.
    return text + NOT_KEPT


def read_filtered(error: Any) -> str | None:
    """Return a refusal if the error says that a filter stopped this prompt.

    Other errors, such as a wrong key, have the same statuses but must stop the study.
    The server's own words aren't kept, as they may quote the item.
    """
    code = str(_get(error, "code"))
    message = str(_get(error, "message"))
    has_filter_code = code in _FILTER_CODES
    metadata = _get(error, "metadata")
    has_flagged_input = _get(metadata, "flagged_input") is not None
    mentions_filter = _FILTER_MESSAGE.search(message)
    if not (has_filter_code or has_flagged_input or mentions_filter):
        return None
    # A proxy replaces the code, but passes the message on.
    may_pass = _ERRATIC_FILTER.search(f"{code} {message}")
    ending = NOT_KEPT if may_pass else REFUSED
    return f"The server filtered the prompt.{ending}"


def _read_refusal(message: Any) -> str | None:
    """Return the model's refusal, which is a part of the content or beside it."""
    content = _get(message, "content")
    if isinstance(content, list):
        refusal = _join_parts(content, "refusal")
        if refusal:
            return refusal
    return _get(message, "refusal")


def _read_text(message: Any) -> str:
    content = _get(message, "content")
    if isinstance(content, list):
        text = _join_parts(content, "text")
    else:
        text = str(content or "")
    if text:
        return text
    # A server that waits in vain for "</think>" files the whole reply as reasoning.
    return _get(message, "reasoning_content") or _get(message, "reasoning") or ""


def _join_parts(parts: list[Any], kind: str) -> str:
    """Join the parts of one type. Each holds its words under the name of that type."""
    texts = []
    for part in parts:
        if _get(part, "type") == kind:
            texts.append(_get(part, kind) or "")
    return "".join(texts)


def _get(part: Any, name: str) -> Any:
    """Return a field, or None if it or the part itself is absent.

    The client doesn't validate responses, and leaves what it doesn't know as dicts.
    """
    if isinstance(part, Mapping):
        return part.get(name)
    return getattr(part, name, None)
