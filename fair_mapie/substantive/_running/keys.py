"""The key under which a reply is kept: a digest, in place of the request.

Saved studies resume only while these keys stay the same, byte for byte.
"""

import hashlib
import json
from collections.abc import Iterator
from typing import Any

from fair_mapie.substantive._decision_makers.llm import (
    LLMDecisionMaker,
    format_for_one_label,
)
from fair_mapie.substantive._decision_makers.prompts import write_prompt
from fair_mapie.substantive._decision_makers.protocol import (
    DecisionMaker,
    Question,
    to_plain,
)


def request_key(maker: DecisionMaker, request: Any, repeat: int) -> str:
    """Return the key that new replies to this request get."""
    if isinstance(maker, LLMDecisionMaker):
        request = maker.identify(request)
    return _digest(maker, request, repeat)


def former_keys(
    maker: DecisionMaker, question: Question, request: Any
) -> Iterator[str]:
    """Yield the other keys under which an earlier release may have kept the reply."""
    if not isinstance(maker, LLMDecisionMaker):
        return
    if maker.constrain and maker.shuffle:
        yield _key_with_shuffled_schema(maker, question, request)
    yield from _keys_of_whole_request(maker, request, question.repeat)


def _key_with_shuffled_schema(
    maker: LLMDecisionMaker, question: Question, request: Any
) -> str:
    """Return the key of 0.2.0, whose schema listed the labels as the prompt does."""
    labels = write_prompt(maker, question, separator="\n").labels
    options = {**request["options"], "response_format": format_for_one_label(labels)}
    return request_key(maker, {**request, "options": options}, question.repeat)


def _keys_of_whole_request(
    maker: LLMDecisionMaker, request: Any, repeat: int
) -> Iterator[str]:
    """Yield the keys of 0.1.0, which took the digest of the whole request."""
    forms = [request]
    # A study that stopped at a time-out is often resumed with one of its own.
    if "timeout" in request["options"]:
        options = dict(request["options"])
        del options["timeout"]
        forms.append({**request, "options": options})
    for form in forms:
        try:
            key = _digest(maker, form, repeat)
        except TypeError:
            # That release refused what JSON can't hold, so it kept no such reply.
            continue
        yield key


def _digest(maker: DecisionMaker, request: Any, repeat: int) -> str:
    # The class's bare name, so that moving it to another module changes no key.
    text = json.dumps([type(maker).__name__, repeat, request], default=to_plain)
    return hashlib.sha256(text.encode()).hexdigest()
