"""What a chat server's response says: a reply, a refusal, or a fault."""

import re
from collections.abc import Mapping
from http import HTTPStatus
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


def read_reply(completion: Any) -> str | None:
    """Return the reply in a response of status 200, or None if the server failed."""
    choices = _get(completion, "choices")
    choice = choices[0] if choices else None
    error = _get(completion, "error") or _get(choice, "error")
    if error:
        return read_filtered(error, status=200)
    finish_reason = str(_get(choice, "finish_reason") or "").lower()
    if finish_reason in _FAULTS:
        return None

    message = _get(choice, "message")
    refusal = _read_content(message, "refusal") or _get(message, "refusal")
    if refusal:
        return f"{refusal}{REFUSED}"
    # A server that waits in vain for "</think>" files the whole reply as reasoning.
    reasoning = _get(message, "reasoning_content") or _get(message, "reasoning")
    text = _read_content(message, "text") or reasoning or ""
    if finish_reason in _FINISHED:
        # An overloaded server can report success, and send nothing.
        return text if text.strip() else None
    if finish_reason in _CUT_SHORT:
        return text + CUT_OFF
    if finish_reason in _FILTERED:
        return text + REFUSED
    # A reason that we don't know may be a temporary one.
    return text + NOT_KEPT


def read_filtered(error: Any, status: int) -> str | None:
    """Return a refusal if the error says that a filter stopped this one prompt.

    A blocked account is told of the content policy too, but must stop the study. So an
    error's words never make a refusal that is cached, and a 403 must name the flagged
    input. The server's own words aren't kept, as they may quote the item.
    """
    refusal = "The server filtered the prompt."
    if _get(_get(error, "metadata"), "flagged_input") is not None:
        return refusal + REFUSED
    if status == HTTPStatus.FORBIDDEN:
        return None
    code = str(_get(error, "code"))
    if code in _FILTER_CODES:
        return refusal + REFUSED
    # A proxy replaces the code, and OpenAI's `invalid_prompt` may pass on another try.
    blames_request = status == HTTPStatus.BAD_REQUEST or code == "invalid_prompt"
    if blames_request and _FILTER_MESSAGE.search(str(_get(error, "message"))):
        return refusal + NOT_KEPT
    return None


def _read_content(message: Any, kind: str) -> str:
    """Join the parts of one type. Each holds its words under the name of that type."""
    parts = _get(message, "content")
    if not isinstance(parts, list):
        parts = [{"type": "text", "text": parts}]
    texts = [_get(part, kind) for part in parts if _get(part, "type") == kind]
    return "".join(str(text) for text in texts if text)


def _get(part: Any, name: str) -> Any:
    """Return a field, or None if it or the part itself is absent.

    The client doesn't validate responses, and leaves what it doesn't know as dicts.
    """
    if isinstance(part, Mapping):
        return part.get(name)
    return getattr(part, name, None)
