"""The label that a Hugging Face model finds the most probable reply to a prompt."""

from copy import deepcopy
from typing import Any

import numpy as np

from fair_mapie._typing import Floats
from fair_mapie.substantive._decision_makers.model_files import (
    ONE_AT_A_TIME,
    ModelFiles,
    load_model,
)
from fair_mapie.substantive._decision_makers.tokens import Tokens


def choose_label(files: ModelFiles, dtype: str, device: str, tokens: Tokens) -> int:
    """Return the position of the most probable label."""
    import torch

    with ONE_AT_A_TIME, torch.inference_mode():
        scorer = _ReplyScorer(load_model(files, dtype, device), tokens)
        # No label is more probable than its first token, so few need to be finished:
        # go down those bounds until one is below the best label so far.
        first_tokens = [label[0] for label in tokens.labels]
        bounds = scorer.first_token_scores[first_tokens]
        scores = np.full(len(bounds), -np.inf)
        for position in np.argsort(-bounds, kind="stable"):
            if bounds[position] < scores.max():
                break
            scores[position] = scorer.log_probability(tokens.labels[position])
    if not np.isfinite(scores.max()):
        raise RuntimeError(
            f"The model {files.source!r} gave no finite probabilities with "
            f"dtype={dtype!r}. Use 'float32'."
        )
    return int(scores.argmax())


class _ReplyScorer:
    """A model that has read a prompt, and can score any reply to it.

    `first_token_scores` is each token's log-probability of opening the reply. The lead
    is what the decoder reads before the reply.
    """

    def __init__(self, model: Any, tokens: Tokens) -> None:
        self._model = model
        self._endings = _all_endings(model, tokens)
        if model.config.is_encoder_decoder:
            encoder = model.get_encoder()
            self._encoded_prompt = encoder(input_ids=self._as_batch(tokens.prompt))
            self._lead = [_decoder_start_token(model)]
        else:
            self._lead = tokens.prompt
        output = self._read(self._lead, n_scored=1, use_cache=True)
        self._cache_of_lead = _reusable_cache(output, len(self._lead))
        self.first_token_scores = _log_softmax(output.logits[0, -1])

    def log_probability(self, label: list[int]) -> float:
        """Return the log-probability that the reply is these tokens, and then ends."""
        if self._cache_of_lead is None:
            output = self._read(self._lead + label, len(label), use_cache=False)
        else:
            # The model adds what it reads to its cache, so each label gets a copy.
            cache = deepcopy(self._cache_of_lead)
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

    Recurrent layers, such as Mamba's, may forget their state when they are given
    several tokens at once. Other models keep their state elsewhere, or keep none.
    """
    from transformers.cache_utils import (
        DynamicCache,
        DynamicLayer,
        DynamicSlidingWindowLayer,
    )

    cache = getattr(output, "cache", None)
    # A sequence-to-sequence model wraps its decoder's cache.
    decoder_cache: Any = getattr(cache, "self_attention_cache", cache)
    # Exact types, since subclasses add state of their own.
    if type(decoder_cache) is not DynamicCache:
        return None
    for layer in decoder_cache.layers:
        if type(layer) not in (DynamicLayer, DynamicSlidingWindowLayer):
            return None
    return cache if decoder_cache.get_seq_length() == n_tokens else None


def _all_endings(model: Any, tokens: Tokens) -> list[int]:
    """Add the tokens at which the model stops generating: none, one, or a list."""
    endings = set(tokens.endings)
    stop_tokens = model.generation_config.eos_token_id
    if stop_tokens is not None:
        endings.update(np.ravel(stop_tokens).tolist())
    return sorted(endings)


def _log_softmax(logits: Any) -> Floats:
    # NumPy has no bfloat16, and can't read another device's memory.
    return logits.float().log_softmax(-1).cpu().numpy()
