"""What a chat server's response says: a reply, a refusal, or a fault."""

import re
from collections.abc import Mapping
from typing import Any

from fair_mapie.substantive._decision_makers.protocol import CUT_OFF, REFUSED

_FINISHED = {"stop", "stop_sequence", "end_turn", "eos", "eos_token"}
# Asking again can mend these. Any other reason, known or not, cut the reply short.
_FAULTS = {"", "error", "abort", "aborted", "cancelled"}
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
    # The client doesn't validate responses, so any part may be absent.
    choice = (_get(completion, "choices") or [None])[0]
    if error := _get(completion, "error") or _get(choice, "error"):
        return read_filtered(error)
    message = _get(choice, "message")
    reason = str(_get(choice, "finish_reason") or "").lower()
    if reason in _FAULTS or (reason in _FINISHED and message is None):
        return None
    content = _get(message, "content")
    text = _join(content, "text") if isinstance(content, list) else str(content or "")
    refusal = _join(content, "refusal") if isinstance(content, list) else ""
    if refusal := refusal or _get(message, "refusal"):
        return f"{refusal}{REFUSED}"
    # A server that waits in vain for "</think>" files the whole reply as reasoning.
    text = (
        text or _get(message, "reasoning_content") or _get(message, "reasoning") or ""
    )
    return text if reason in _FINISHED else text + CUT_OFF


def read_filtered(error: Any) -> str | None:
    """Return a refusal if the error says that a filter stopped this prompt.

    Other errors, such as a wrong key, have the same statuses but must stop the study.
    The server's own words aren't kept, as they may quote the item.
    """
    filtered = (
        str(_get(error, "code")) in _FILTER_CODES
        or _get(_get(error, "metadata"), "flagged_input") is not None
        or _FILTER_MESSAGE.search(str(_get(error, "message")))
    )
    return f"The server filtered the prompt.{REFUSED}" if filtered else None


def _join(parts: list[Any], kind: str) -> str:
    return "".join(_get(p, kind) or "" for p in parts if _get(p, "type") == kind)


def _get(part: Any, name: str) -> Any:
    return part.get(name) if isinstance(part, Mapping) else getattr(part, name, None)
