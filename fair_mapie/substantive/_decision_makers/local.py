"""A language model on this computer as the decision maker."""

import os
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import KW_ONLY, dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

from fair_mapie._typing import Floats
from fair_mapie.substantive._decision_makers import tokens
from fair_mapie.substantive._decision_makers.prompts import PromptSettings, write_prompt
from fair_mapie.substantive._decision_makers.protocol import Question

_CONTROL_TEMPLATE = """\
{item}
{task} Options: {labels}.
Answer:"""
_SET_TEMPLATE = """\
{item}
{task} Options: {labels}.
This shortlist holds the right option at least {coverage} of the time: {prediction_set}.
Answer:"""


@dataclass(frozen=True)
class LocalModelDecisionMaker(PromptSettings):
    """A Hugging Face language model that answers with its most probable label.

    It needs the ``local`` extra, and no server. A label's score is the log-probability
    that the model replies with all of it and then stops, so no reply is invalid. Long
    labels are less probable than short ones, so spell them at similar lengths.

    An item is a text or a table row. A prompt that is too long for the model, or has
    words that its tokenizer can't spell, is refused before the study starts. A symbol
    that it can't spell gives a warning. Recurrent models, such as Mamba, are slower:
    they read the prompt again for each label.

    Parameters
    ----------
    model : str or path
        The name or the folder of a causal or sequence-to-sequence model. A causal
        model's chat template is used, if it has one. Labels are scored where that
        template puts an answer, so a reasoning model answers without reasoning.
    task : str, default="Choose the label that best fits this item."
        What to decide.
    control_template, set_template : str, optional
        As in :class:`LLMDecisionMaker`. The defaults are shorter, and labels are
        listed with commas.
    shuffle : bool, default=True
        As in :class:`LLMDecisionMaker`.
    random_state : int, default=0
        As in :class:`LLMDecisionMaker`.
    device : str, default="cpu"
        Where the model runs, such as ``"cuda"`` or ``"mps"``.
    dtype : str, default="float32"
        The type of its weights. ``"bfloat16"`` takes half the memory.

    Examples
    --------
    >>> from fair_mapie.substantive import LocalModelDecisionMaker, Question
    >>> maker = LocalModelDecisionMaker("google/flan-t5-base", task="Which pet is it?")
    >>> question = Question("It barks.", ("cat", "dog"))
    >>> maker.answer(maker.prepare(question))  # doctest: +SKIP
    'dog'
    """

    model: str | os.PathLike[str]
    _: KW_ONLY
    control_template: str = field(default=_CONTROL_TEMPLATE, repr=False)
    set_template: str = field(default=_SET_TEMPLATE, repr=False)
    device: str = "cpu"
    dtype: str = "float32"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.model, str | os.PathLike):
            raise TypeError(
                "model must be the name or the folder of a Hugging Face model; got "
                f"{type(self.model).__name__}. Save a loaded model and its tokenizer "
                "with save_pretrained, and pass that folder."
            )

    def prepare(self, question: Question) -> dict[str, Any]:
        """Write the request for a question. This loads the tokenizer, not the model.

        Parameters
        ----------
        question : Question
            The decision to make.

        Returns
        -------
        request : dict
            The ``model``, its ``dtype``, the ``prompt`` and the ``labels``.
        """
        prompt, attachments, _ = write_prompt(self, question, separator=", ")
        if attachments:
            raise ValueError(
                "LocalModelDecisionMaker reads text only, and the item holds an image "
                "or a recording. Use LLMDecisionMaker with a server that takes those."
            )
        files = tokens.find_files(self.model)
        labels = [str(label) for label in question.labels]
        # Only to refuse what the model can't read, before anything is asked.
        tokens.encode(files, prompt, labels)
        tokens.check_readable(files, prompt)
        return {"model": files, "dtype": self.dtype, "prompt": prompt, "labels": labels}

    def answer(self, request: Mapping[str, Any]) -> str:
        """Find the most probable label.

        Parameters
        ----------
        request : dict
            What `prepare` returned.

        Returns
        -------
        reply : str
            The label, as text.
        """
        import torch

        files = tokens.ModelFiles(*request["model"])
        encoded = tokens.encode(files, request["prompt"], request["labels"])
        with tokens.MODEL_LOCK, torch.inference_mode():
            model = _load_model(files, request["dtype"], self.device)
            scores = _score_labels(model, encoded)
        if not np.isfinite(scores.max()):
            raise RuntimeError(
                f"The model {files.source!r} gave no finite probabilities with "
                f"dtype={request['dtype']!r}. Use 'float32'."
            )
        return request["labels"][scores.argmax()]


@lru_cache(maxsize=1)
def _load_model(files: tokens.ModelFiles, dtype: str, device: str) -> Any:
    """Load the weights, and keep them apart from the decision maker.

    A search copies the decision maker for every candidate.
    """
    from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM

    config, _ = tokens.load_config_and_tokenizer(files)
    kind = AutoModelForSeq2SeqLM if config.is_encoder_decoder else AutoModelForCausalLM
    model = kind.from_pretrained(files.source, dtype=dtype, trust_remote_code=False)
    return model.to(device)


def _score_labels(model: Any, encoded: tokens.Tokens) -> Floats:
    """Return each label's log-probability, or -inf where it can't be the highest."""
    scorer = _ReplyScorer(model, encoded)
    # No label is more probable than its first token, so few need to be finished: go
    # down those bounds until one is below the best label so far.
    bounds = scorer.first_token_scores[[label[0] for label in encoded.labels]]
    scores = np.full(len(bounds), -np.inf)
    for position in np.argsort(-bounds, kind="stable"):
        if bounds[position] < scores.max():
            break
        scores[position] = scorer.log_probability(encoded.labels[position])
    return scores


class _ReplyScorer:
    """A model that has read a prompt, and can score any reply to it.

    `first_token_scores` is each token's log-probability of opening the reply. The
    prefix is what the decoder reads before the reply.
    """

    def __init__(self, model: Any, encoded: tokens.Tokens) -> None:
        self._model = model
        # The model stops generating at no token, at one, or at any of a list.
        stop_tokens = np.ravel(model.generation_config.eos_token_id).tolist()
        self._endings = sorted({*encoded.endings, *stop_tokens} - {None})
        if model.config.is_encoder_decoder:
            encoder = model.get_encoder()
            self._encoded_prompt = encoder(input_ids=self._as_batch(encoded.prompt))
            self._prefix = [_decoder_start_token(model)]
        else:
            self._prefix = encoded.prompt
        output = self._read(self._prefix, n_scored=1, use_cache=True)
        self._prefix_cache = _reusable_cache(output, len(self._prefix))
        self.first_token_scores = _log_softmax(output.logits[0, -1])

    def log_probability(self, label: list[int]) -> float:
        """Return the log-probability that the reply is these tokens, and then ends."""
        if self._prefix_cache is None:
            output = self._read(self._prefix + label, len(label), use_cache=False)
        else:
            # The model adds what it reads to its cache, so each label gets a copy.
            cache = deepcopy(self._prefix_cache)
            output = self._read(label, len(label), use_cache=True, cache=cache)
        # Row i scores the token that follows the label's token i.
        next_token_scores = _log_softmax(output.logits[0, -len(label) :])
        first = self.first_token_scores[label[0]]
        rest = next_token_scores[np.arange(len(label) - 1), label[1:]].sum()
        # Without the ending, "1" would always be more probable than "10".
        ending = np.logaddexp.reduce(next_token_scores[-1, self._endings])
        return first + rest + ending

    def _read(self, ids: list[int], n_scored: int, **options: Any) -> Any:
        """Run the model, for the scores after at least the last `n_scored` tokens."""
        if self._model.config.is_encoder_decoder:
            options["decoder_input_ids"] = self._as_batch(ids)
            options["encoder_outputs"] = self._encoded_prompt
        else:
            options["input_ids"] = self._as_batch(ids)
            options["logits_to_keep"] = n_scored
        return self._model(**options)

    def _as_batch(self, ids: list[int]) -> Any:
        import torch

        return torch.tensor([ids], device=self._model.device)


def _decoder_start_token(model: Any) -> int:
    """Return the token that a decoder reads first, as `generate` chooses it."""
    config = model.generation_config
    for token in (config.decoder_start_token_id, config.bos_token_id):
        if token is not None:
            return token
    raise ValueError(
        f"The model {model.name_or_path!r} has no token to start a reply with. Set "
        "decoder_start_token_id or bos_token_id in its generation_config.json."
    )


def _reusable_cache(output: Any, n_tokens: int) -> Any:
    """Return the cache if it holds attention's keys and values alone, or else None.

    With it, a causal model reads the prompt once, and not once more for each label.
    Recurrent layers, such as Mamba's, may forget their state when they are given
    several tokens at once. Other models keep their state elsewhere, or keep none.
    """
    from transformers import cache_utils

    cache = getattr(output, "cache", None)
    # A sequence-to-sequence model wraps its decoder's cache.
    decoder_cache: Any = getattr(cache, "self_attention_cache", cache)
    # Exact types, since subclasses add state of their own.
    if type(decoder_cache) is not cache_utils.DynamicCache:
        return None
    attention = (cache_utils.DynamicLayer, cache_utils.DynamicSlidingWindowLayer)
    if any(type(layer) not in attention for layer in decoder_cache.layers):
        return None
    return cache if decoder_cache.get_seq_length() == n_tokens else None


def _log_softmax(logits: Any) -> Floats:
    # NumPy has no bfloat16, and can't read another device's memory.
    return logits.float().log_softmax(-1).cpu().numpy()
