"""A language model as the decision maker."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any

from fair_mapie._inputs import preview
from fair_mapie.substantive._matching import CUT_OFF
from fair_mapie.substantive._prompts import Prompter, write_prompt
from fair_mapie.substantive._protocol import Question

if TYPE_CHECKING:
    from openai import OpenAI


@dataclass(frozen=True)
class LLMDecisionMaker(Prompter):
    """A language model behind any server that speaks OpenAI's chat API.

    It needs the ``llm`` extra. An item is a text, a table row, or an image or
    recording given as a :class:`pathlib.Path`, bytes or a PIL image. A row's values
    may be images and recordings too. Files are sent without their names.

    Parameters
    ----------
    client : openai.OpenAI
        It decides where the items go, and owns retries and time-outs.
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
    request_options : dict, optional
        More arguments of ``client.chat.completions.create``, such as ``temperature``.
        A reply that a token limit cuts off is invalid.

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

    client: OpenAI
    model: str
    _: KW_ONLY
    # Kept out of the repr, as `extra_headers` can hold a key.
    request_options: Mapping[str, Any] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        from openai import OpenAI

        if not isinstance(self.client, OpenAI):
            raise TypeError(
                f"client must be an openai.OpenAI; got {type(self.client).__name__}. "
                "For parallel requests, pass max_concurrency to run_study."
            )
        super().__post_init__()
        if taken := {"messages", "model", "n", "stream"} & set(self.request_options):
            raise ValueError(
                f"request_options can't set {preview(sorted(taken))}: a study asks "
                "`model` for one whole reply to each prompt. Leave that out."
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
        text, attachments = write_prompt(self, question, "\n")
        parts = [*attachments, {"type": "text", "text": text}]
        return {
            "server": str(self.client.base_url),
            "model": self.model,
            "messages": [{"role": "user", "content": parts if attachments else text}],
            "options": dict(sorted(self.request_options.items())),
        }

    def answer(self, request: Mapping[str, Any]) -> str:
        """Send a request to the server.

        Parameters
        ----------
        request : dict
            What `prepare` returned.

        Returns
        -------
        reply : str
            The model's words. They end in ``[cut off]`` if it couldn't finish.
        """
        completion = self.client.chat.completions.create(
            model=request["model"], messages=request["messages"], **request["options"]
        )
        return _read_reply(completion)


def _read_reply(completion: Any) -> str:
    """Tell a model that said nothing from a server that failed with status 200."""
    # The client doesn't validate responses, so any part may be absent.
    choice = (getattr(completion, "choices", None) or [None])[0]
    message = getattr(choice, "message", None)
    reason = getattr(choice, "finish_reason", None)
    text = getattr(message, "content", None) or ""
    if reason in ("length", "content_filter"):
        return text + CUT_OFF
    finished = message is not None and reason == "stop"
    if reason in ("error", "abort") or not (text or finished):
        raise RuntimeError(f"The server sent no finished reply: {completion!r:.500}")
    return text
