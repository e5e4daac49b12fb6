"""What `memory` caches: trained models, their recalibrations and their predictions.

Only the work of libraries is cached. The user's own code runs in every fit, since it
may have been edited.
"""

import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property, partial
from typing import Any, Self, TypeVar

from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.utils.metadata_routing import get_routing_for_object

from fair_mapie._compat import count_rows
from fair_mapie._models.cache import Cache, digest, seal, unseal
from fair_mapie._models.fingerprint import MIN_ROWS_TO_SAVE
from fair_mapie._models.fitted import Models
from fair_mapie._models.settings import hash_settings
from fair_mapie._models.splitting import Splits
from fair_mapie._models.training import Trained, train
from fair_mapie._typing import Data, Floats

T = TypeVar("T")

_scoring = ContextVar("scoring", default=False)


@contextmanager
def reusing_predictions() -> Iterator[None]:
    """Let cached models cache their predictions. Serving never writes to the disk."""
    token = _scoring.set(True)
    try:
        yield
    finally:
        _scoring.reset(token)


def train_or_recall(
    memory: Any,
    model: Any,
    X: Data,
    y: Data,
    groups: Data,
    fit_params: dict[str, Any],
    splits: Splits,
    n_jobs: int | None,
) -> Trained:
    """Return what `train` does, from the cache as far as it is there."""
    run = partial(train, model, X, y, groups, fit_params, splits, n_jobs)
    if memory is None or count_rows(y) < MIN_ROWS_TO_SAVE:
        return run()
    cache = Cache(memory)
    settings = hash_settings(model, fit_params)
    if settings is None:
        return run(fit=partial(_fit_recalling_last_step, cache))

    key = digest(settings, X, y, groups, fit_params, splits)
    pickled_models, sealed = cache.recall(key, lambda: _pack(run(), key))
    models_digest, classes, proba, fingerprint, hashes = unseal(sealed, key)
    fingerprint.hashes = hashes
    n_members = len(splits.training)
    models = PackedModels(pickled_models, models_digest, n_members, classes, cache)
    return Trained(models, proba, fingerprint)


def call_or_recall(memory: Any, function: Callable[..., T], *arrays: Any) -> T:
    """Call a function of ours on some rows, unless the cache has the result."""
    call = partial(function, *arrays)
    if memory is None or len(arrays[0]) < MIN_ROWS_TO_SAVE:
        return call()
    key = digest(sys.modules["fair_mapie"].__version__, function, arrays)
    return Cache(memory).recall(key, call)


def _pack(trained: Trained, key: bytes) -> tuple[bytes, bytes]:
    """Return the pickled models, and the rest under seal."""
    pickled_models = pickle.dumps(trained.models.members, protocol=5)
    rest = (
        digest(pickled_models),
        trained.models.classes,
        trained.proba,
        trained.fingerprint,
        # A fingerprint's own pickle leaves these out.
        trained.fingerprint.hashes,
    )
    return pickled_models, seal(rest, key)


class PackedModels(Models):
    """Models that stay pickled until someone needs more than cached predictions."""

    def __init__(
        self,
        pickled: bytes,
        models_digest: bytes,
        n_members: int,
        classes: Data,
        cache: Cache,
    ) -> None:
        self.classes = classes
        self.predict_params = {}
        self._pickled = pickled
        self._models_digest = models_digest
        self._n_members = n_members
        self._cache = cache

    @property
    def n_members(self) -> int:
        return self._n_members

    @cached_property
    def members(self) -> list[Any]:  # type: ignore[override]
        return pickle.loads(self._pickled)

    def predict_each(self, X: Data) -> list[Floats]:
        predict = partial(super().predict_each, X)
        # Once unpacked, a model may have been handed out and changed.
        is_unpacked = "members" in vars(self)
        if not _scoring.get() or is_unpacked or count_rows(X) < MIN_ROWS_TO_SAVE:
            return predict()
        key = digest(self._models_digest, X, get_config())
        sealed = self._cache.recall(key, lambda: seal(predict(), key))
        return unseal(sealed, key)

    def __reduce__(self) -> tuple[Any, ...]:
        # A saved estimator must not need the cache.
        return Models, (self.members, self.classes)


def _fit_recalling_last_step(
    cache: Cache, model: Any, X: Data, y: Data, params: dict[str, Any]
) -> None:
    """Fit a model that holds the user's code, and recall a Pipeline's last step.

    That step is known by the data that the earlier steps hand it. So an edit to them,
    or to anything that they use, trains it again exactly if it makes a difference.
    """
    if not _is_plain_pipeline(model):
        model.fit(X, y, **params)
        return
    pipeline = model
    while _is_plain_pipeline(pipeline[-1]):
        pipeline = pipeline[-1]
    name, last_step = pipeline.steps[-1]
    stand_in = _RecalledStep(last_step, cache)
    pipeline.steps[-1] = (name, stand_in)
    try:
        model.fit(X, y, **params)
    finally:
        pipeline.steps[-1] = (name, stand_in.estimator)


def _is_plain_pipeline(model: Any) -> bool:
    """Tell a library's Pipeline from a subclass, which may need its real last step."""
    return type(model).__module__ in ("sklearn.pipeline", "imblearn.pipeline")


class _RecalledStep(BaseEstimator):
    """Stands in for a Pipeline's last step during `fit`, and then holds it fitted."""

    def __init__(self, estimator: Any, cache: Cache) -> None:
        self.estimator = estimator
        self.cache = cache

    def fit(self, X: Data, y: Data, **params: Any) -> Self:
        fit = partial(self.estimator.fit, X, y, **params)
        settings = hash_settings(self.estimator, params)
        if settings is None or count_rows(y) < MIN_ROWS_TO_SAVE:
            fit()
            return self
        key = digest(settings, X, y, params)
        # As bytes, since joblib is slow to load a model made of many small arrays.
        pickled = self.cache.recall(key, lambda: pickle.dumps(fit(), protocol=5))
        self.estimator = pickle.loads(pickled)
        return self

    def get_metadata_routing(self) -> Any:
        return get_routing_for_object(self.estimator)
