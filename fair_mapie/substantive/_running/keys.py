"""The key under which a reply is kept: a digest, in place of the request.

Saved studies resume only while these keys stay the same, byte for byte.
"""

import hashlib
import json
from collections.abc import Iterator
from typing import Any

from fair_mapie.substantive._decision_makers.llm import LLMDecisionMaker
from fair_mapie.substantive._decision_makers.protocol import DecisionMaker, to_plain


def request_key(maker: DecisionMaker, request: Any, repeat: int) -> str:
    """Return the key that new replies to this request get."""
    if isinstance(maker, LLMDecisionMaker):
        request = maker.identify(request)
    return _digest(maker, request, repeat)


def former_keys(maker: DecisionMaker, request: Any, repeat: int) -> Iterator[str]:
    """Yield the other keys under which the first release may have kept the reply.

    It took the digest of the whole request, which differs for an LLM only.
    """
    if not isinstance(maker, LLMDecisionMaker):
        return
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
