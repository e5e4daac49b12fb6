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
from sklearn.utils.validation import check_memory

from fair_mapie._models.cache_keys import digest, hash_settings
from fair_mapie._models.fitted import Models
from fair_mapie._models.splitting import Splits
from fair_mapie._models.training import train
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


def recall(memory: Any, compute: Callable[[], T], *key: object) -> T:
    """Return the value that is cached under this key, or compute and cache it."""
    if memory is None:
        return compute()
    name = digest(sys.modules["fair_mapie"].__version__, *key)
    return check_memory(memory).cache(_entry, ignore=["compute"])(name, compute)


def _entry(name: str, compute: Callable[[], T]) -> T:
    return compute()


def train_or_recall(
    memory: Any,
    model: Any,
    X: Data,
    y: Data,
    fit_params: dict[str, Any],
    splits: Splits,
    n_jobs: int | None,
) -> tuple[Models, Floats]:
    """Return what `train` does, from the cache as far as it is there."""
    run = partial(train, model, X, y, fit_params, splits, n_jobs)
    if memory is None:
        return run()
    settings = hash_settings(model, fit_params)
    if settings is None:
        return run(fit=partial(_fit_recalling_last_step, memory))

    def run_and_pickle() -> tuple[list[bytes], str, Data, Floats]:
        models, proba = run()
        pickled = [pickle.dumps(member, protocol=5) for member in models.members]
        return pickled, digest(*pickled), models.classes, proba

    key = settings, X, y, fit_params, splits
    pickled, name, classes, proba = recall(memory, run_and_pickle, *key)
    return PickledModels(pickled, name, classes, memory), proba


class PickledModels(Models):
    """Models that stay pickled until someone needs more than cached predictions."""

    def __init__(
        self, pickled: list[bytes], name: str, classes: Data, memory: Any
    ) -> None:
        self.classes = classes
        self.predict_params = {}
        self._pickled = pickled
        self._name = name
        self._memory = memory

    @cached_property
    def members(self) -> list[Any]:  # type: ignore[override]
        return list(map(pickle.loads, self._pickled))

    @property
    def n_members(self) -> int:
        return len(self._pickled)

    def predict_each(self, X: Data) -> list[Floats]:
        predict = partial(super().predict_each, X)
        # Once unpickled, a model may have been handed out and changed.
        if not _scoring.get() or "members" in vars(self):
            return predict()
        return recall(self._memory, predict, self._name, X, get_config())

    def __reduce__(self) -> tuple[Any, ...]:
        # A saved estimator must not need the cache.
        seen = self.feature_names, self.fingerprint
        return Models, (self.members, self.classes, {}, *seen)


def _fit_recalling_last_step(
    memory: Any, model: Any, X: Data, y: Data, params: dict[str, Any]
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
    recalled = _RecalledStep(last_step, memory)
    pipeline.steps[-1] = (name, recalled)
    try:
        model.fit(X, y, **params)
    finally:
        pipeline.steps[-1] = (name, recalled.estimator)


def _is_plain_pipeline(model: Any) -> bool:
    """Tell a library's Pipeline from a subclass, which may need its real last step."""
    return type(model).__module__ in ("sklearn.pipeline", "imblearn.pipeline")


class _RecalledStep(BaseEstimator):
    """Stands in for a Pipeline's last step during `fit`, and then holds it fitted."""

    def __init__(self, estimator: Any, memory: Any) -> None:
        self.estimator = estimator
        self.memory = memory

    def fit(self, X: Data, y: Data, **params: Any) -> Self:
        fit = partial(self.estimator.fit, X, y, **params)
        settings = hash_settings(self.estimator, params)
        if settings is None:
            fit()
            return self
        key = settings, X, y, params
        # As bytes, since joblib is slow to load a model made of many small arrays.
        pickled = recall(self.memory, lambda: pickle.dumps(fit(), protocol=5), *key)
        self.estimator = pickle.loads(pickled)
        return self

    def get_metadata_routing(self) -> Any:
        return get_routing_for_object(self.estimator)
