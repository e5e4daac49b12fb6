"""A language model as the decision maker."""

from __future__ import annotations

import json
import re
import time
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from http import HTTPStatus
from typing import TYPE_CHECKING, Any, Self

from fair_mapie._inputs.columns import preview
from fair_mapie.substantive._decision_makers.prompts import PromptSettings, write_prompt
from fair_mapie.substantive._decision_makers.protocol import (
    CUT_OFF,
    NOT_KEPT,
    REFUSED,
    Question,
    to_plain,
)

if TYPE_CHECKING:
    from openai import OpenAI

# Headers and query parameters that prove who asks, or describe the client's software.
# Any other may choose the deployment.
_IRRELEVANT_TO_ANSWER = re.compile(
    r"accept|content-type|user-agent|x-stainless-.*|key"
    r"|.*(auth|authorization|(api|access|subscription)[-_]?key|token|secret|cookie)"
)
# Seconds to wait before a retry. The pause doubles from one to the next.
_FIRST_PAUSE = 0.5
_LONGEST_PAUSE = 8

# The values of `finish_reason`, as various servers spell them.
_FINISHED = {"stop", "stop_sequence", "end_turn", "eos", "eos_token"}
# The server failed, and not the model.
_FAULTS = {"", "error", "abort", "aborted", "cancelled", "insufficient_system_resource"}
_CUT_SHORT = {"length", "max_tokens", "model_length", "repetition", "tool_calls"}
_FILTERED = {"content_filter", "refusal", "safety", "sensitive"}
# How an error says that a filter stopped the prompt.
_FILTER_CODES = {
    "content_filter",
    "content_policy_violation",
    "data_inspection_failed",
    "moderation_blocked",
}
_FILTER_MESSAGE = re.compile(
    r"(content( management)?|usage) ?policy|for safety reasons", re.IGNORECASE
)


@dataclass(frozen=True)
class LLMDecisionMaker(PromptSettings):
    """A language model behind any server that speaks OpenAI's chat API.

    It needs the ``llm`` extra. An item is a text, a table row, or an image or
    recording given as a :class:`pathlib.Path`, bytes or a PIL image. A row's values
    may be images and recordings too. Files are sent without their names.

    Parameters
    ----------
    client : openai.OpenAI, or a function that returns one
        It decides where the items go, and sets the retries and time-outs. A client
        can't be pickled, so a search with `n_jobs` needs the function.
    model : str
        The model's name on that server.
    task : str, default="Choose the label that best fits this item."
        What to decide. Labels are shown as they are spelled, so explain any codes.
    control_template : str, optional
        The prompt without a set, with the field ``{item}`` and, if wanted,
        ``{task}`` and ``{labels}``.
    set_template : str, optional
        The prompt with a set. It also has ``{prediction_set}`` and, if wanted,
        ``{coverage}``, a percentage that is rounded down.
    shuffle : bool, default=True
        Whether to list the labels in a random order, drawn for each item and repeat
        and shared by the arms. Models favour some positions, so a fixed order favours
        some labels, and the groups in which they are common.
    random_state : int, default=0
        The seed of that order. It is fixed so that a study can resume.
    constrain : bool, default=False
        Whether to have the server reply only ``{"label": ...}``, with one of the
        labels. The server must support JSON schemas as ``response_format``. All
        items share one schema, so `shuffle` acts on the prompt only.
    request_options : dict, optional
        More arguments of ``client.chat.completions.create``, such as ``temperature``.
        A reply that a token limit cuts off is invalid.

    Notes
    -----
    Images may be PNG, JPEG, GIF or WebP, and recordings WAV or MP3. A PIL image in mode
    ``I`` or ``F`` must hold whole numbers that run from 0 to 255.

    What comes back is handled in one of four ways:

    - A label alone, or alone after a prefix such as "Answer:", is the answer. Case,
      quotes, bold type, a full stop and reasoning up to ``</think>`` don't matter.
    - Any other text, a refusal, a prompt that the server's filter stops, or a reply
      that was cut off, is invalid and counts as wrong.
    - A filter that names itself only in an error's message, as OpenAI's
      ``invalid_prompt`` does, or an unknown finish reason, is invalid too, but may pass
      later. It is marked ``[not kept]``, and asked again when the study resumes.
    - An HTTP error, a time-out, an empty reply, or a response that is no JSON, holds an
      error or didn't finish, is retried as far as the client allows. Then the study
      stops, and nothing is recorded for that request. A 403 may be a blocked account,
      and so stops the study unless it names the flagged input.

    If many replies are invalid, read the trials' ``reply`` column. Then give
    :func:`run_study` a `parser`, which needs no new request, or set `constrain`, which
    some servers ignore (``transformers serve`` does). Small models seldom keep to a
    format, so use :class:`LocalModelDecisionMaker` for them. Audio and `constrain` are
    tested only against a mock server.

    Examples
    --------
    >>> from openai import OpenAI
    >>> from fair_mapie.substantive import LLMDecisionMaker, Question
    >>> client = OpenAI(base_url="http://127.0.0.1:8000/v1", api_key="unused")
    >>> maker = LLMDecisionMaker(client, "my-model", task="Which pet is this?")
    >>> question = Question("It purrs.", ("cat", "dog"), ("cat",), coverage=0.9)
    >>> print(maker.prepare(question)["messages"][0]["content"])  # Sends nothing.
    Which pet is this?
    <BLANKLINE>
    It purrs.
    ...at least 90% of the time...
    >>> client.close()
    """

    # The client and the options are kept out of the repr, as they can hold a key.
    client: OpenAI | Callable[[], OpenAI] = field(repr=False)
    model: str
    _: KW_ONLY
    constrain: bool = False
    request_options: Mapping[str, Any] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        from openai import OpenAI

        super().__post_init__()
        if not isinstance(self._client, OpenAI):
            raise TypeError(
                "client must be an openai.OpenAI, or a function that returns one; got "
                f"{type(self._client).__name__}. For parallel requests, pass "
                "max_concurrency to run_study."
            )
        reserved = {"messages", "model", "n", "stream"}
        if self.constrain:
            reserved.add("response_format")
        if clashes := sorted(reserved.intersection(self.request_options)):
            raise ValueError(
                f"request_options can't set {preview(clashes)}, which a study with "
                f"constrain={self.constrain} sets itself. Leave that out."
            )

    def prepare(self, question: Question) -> dict[str, Any]:
        """Write the request for a question, without sending it.

        Parameters
        ----------
        question : Question
            The decision to make.

        Returns
        -------
        request : dict
            The ``server``, ``model``, ``messages`` and ``options``.
        """
        text, attachments, labels = write_prompt(self, question, separator="\n")
        content: str | list[Any] = text
        if attachments:
            content = [*attachments, {"type": "text", "text": text}]
        options = dict(sorted(self.request_options.items()))
        if self.constrain:
            # Servers compile each new schema, so all items share one order.
            labels = sorted(labels) if self.shuffle else labels
            options["response_format"] = label_schema(labels)
        return {
            "server": str(self._client.base_url),
            "model": self.model,
            "messages": [{"role": "user", "content": content}],
            "options": options,
        }

    def identify(self, request: Mapping[str, Any]) -> dict[str, Any]:
        """Reduce a request to what can affect its answer, from which its key is made.

        Parameters
        ----------
        request : dict
            What `prepare` returned.

        Returns
        -------
        identity : dict
            The request without its time-out, its credentials and the order of its
            options, and with the client's other headers and query parameters.
        """
        options = dict(request["options"])
        options.pop("timeout", None)
        extra_headers = options.pop("extra_headers", None)
        extra_query = options.pop("extra_query", None)
        headers = _routing_fields(self._client.default_headers, extra_headers)
        query = _routing_fields(self._client.default_query, extra_query)
        # Keys that mix text and numbers can't be sorted. JSON turns them all into text.
        options = json.loads(json.dumps(options, default=to_plain))
        settings = json.dumps([options, headers, query], sort_keys=True)
        return {**request, "options": settings}

    def answer(self, request: Mapping[str, Any]) -> str:
        """Send a request to the server.

        Parameters
        ----------
        request : dict
            What `prepare` returned.

        Returns
        -------
        reply : str
            The model's words. They end in ``[cut off]`` if it couldn't finish, and in
            ``[refused]`` if it or the server's filter refused. They end in
            ``[not kept]`` if they are no answer, but another try may give one.
        """
        from openai import BadRequestError, PermissionDeniedError

        # The client retries by status, and so misses a fault inside a 200 response.
        completion: object
        for attempt in range(1 + self._client.max_retries):
            if attempt > 0:
                pause = _FIRST_PAUSE * 2 ** (attempt - 1)
                time.sleep(min(pause, _LONGEST_PAUSE))
            try:
                completion = self._client.chat.completions.create(
                    model=request["model"],
                    messages=request["messages"],
                    **request["options"],
                )
            except (BadRequestError, PermissionDeniedError) as error:
                refusal = _read_filtered(error.body, error.status_code)
                if refusal is None:
                    raise
                return refusal
            except json.JSONDecodeError as error:
                completion = error.doc
            reply = _read_reply(completion)
            if reply is not None:
                return reply
        raise RuntimeError(
            f"The server sent no finished reply: {completion!r:.500}. Run the study "
            "again to resume it. If only this item keeps failing, reword or drop it."
        )

    @cached_property
    def _client(self) -> OpenAI:
        return self.client() if callable(self.client) else self.client

    def __deepcopy__(self, memo: object) -> Self:
        # scikit-learn's `clone` copies deeply, but a client's connections can't be.
        return self

    def __getstate__(self) -> dict[str, Any]:
        # Rebuilding the client would drop its proxy, and write its key into pickles.
        if not callable(self.client):
            raise TypeError(
                "An OpenAI client can't be pickled, as saving or a search with n_jobs "
                "needs. Give LLMDecisionMaker a function that makes one, such as "
                "client=functools.partial(OpenAI, base_url=...)."
            )
        return {name: value for name, value in vars(self).items() if name != "_client"}


def _routing_fields(
    defaults: Mapping[str, Any], extra: Mapping[str, Any] | None
) -> dict[str, str]:
    """Merge headers, or query parameters, and keep those that may choose a model."""
    from openai import Omit

    fields = [*defaults.items(), *(extra or {}).items()]
    merged = {name.lower(): value for name, value in fields}
    # `Omit` marks a field that the client doesn't send.
    return {
        name: str(value)
        for name, value in merged.items()
        if not isinstance(value, Omit) and not _IRRELEVANT_TO_ANSWER.fullmatch(name)
    }


def label_schema(labels: list[str]) -> dict[str, Any]:
    """Return the `response_format` that allows only ``{"label": <one of labels>}``."""
    schema = {
        "type": "object",
        "properties": {"label": {"type": "string", "enum": labels}},
        "required": ["label"],
        "additionalProperties": False,
    }
    return {
        "type": "json_schema",
        "json_schema": {"name": "answer", "strict": True, "schema": schema},
    }


def _read_reply(completion: Any) -> str | None:
    """Return the reply in a response of status 200, or None if the server failed."""
    choices = _get(completion, "choices")
    choice = choices[0] if choices else None
    error = _get(completion, "error") or _get(choice, "error")
    if error:
        return _read_filtered(error, status=200)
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


def _read_filtered(error: Any, status: int) -> str | None:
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
