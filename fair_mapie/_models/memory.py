"""What `memory` caches: trained models, and their predictions for a search's scorer."""

import hashlib
import io
import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import cached_property, partial
from types import BuiltinFunctionType, FunctionType, SimpleNamespace
from typing import Any, TypeVar

import joblib
import numpy as np
from sklearn import get_config
from sklearn.base import clone
from sklearn.utils.validation import check_memory

from fair_mapie._inputs import take_rows
from fair_mapie._models.fitted import Models
from fair_mapie._models.splitting import Splits
from fair_mapie._models.training import Trained, train
from fair_mapie._typing import Data, Floats

T = TypeVar("T")

# Code that changes only with its version. Any other may have been edited.
LIBRARIES = {"builtins", "numpy", "scipy", "pandas", "sklearn"}
LIBRARIES |= {"catboost", "lightgbm", "xgboost"}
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
    """Return what `train` does, from the cache if it is there."""
    run = partial(train, model, X, y, groups, fit_params, splits, n_jobs)
    if memory is None:
        return run()
    try:
        settings = joblib.hash([clone(model), get_config()])
    except pickle.PicklingError as error:
        raise ValueError(
            "memory needs an estimator that pickle can save, but this one holds a "
            "lambda, or a function or class defined inside another. Define it at the "
            f"top of a module, or set memory=None. ({error.args[0][-200:]})"
        ) from error
    recall = check_memory(memory).cache(_recall, ignore=["compute"])
    key = (settings, _digest(X, y, groups, fit_params, splits))

    if not _reads_files(model) and (versions := _library_versions(model, fit_params)):
        blob, name, trained = recall((*key, versions), lambda: _pack(run()))
        packed = PackedModels(blob, name, trained.models.classes, recall)
        return replace(trained, models=packed)
    trained = recall(key, run)
    # The cache knows a function by its name, so it can't tell that one was edited.
    return trained if _still_gives(trained, X, splits) else recall.call(key, run)[0]


def _recall(key: object, compute: Callable[[], T]) -> T:
    return compute()


def _pack(trained: Trained) -> tuple[bytes, str, Trained]:
    blob = pickle.dumps(trained.models.members, protocol=5)
    emptied = replace(trained, models=replace(trained.models, members=[]))
    return blob, _digest(blob), emptied


class PackedModels(Models):
    """Models that stay pickled until someone needs more than cached predictions."""

    def __init__(
        self, blob: bytes, name: str, classes: Data, recall: Callable[..., Any]
    ) -> None:
        self.classes, self.predict_params = classes, {}
        self._blob, self._name, self._recall = blob, name, recall

    @cached_property
    def members(self) -> list[Any]:  # type: ignore[override]
        return pickle.loads(self._blob)

    def predict_each(self, X: Data) -> list[Floats]:
        compute = partial(super().predict_each, X)
        # Once unpacked, a model may have been handed out and changed.
        if not _scoring.get() or "members" in vars(self):
            return compute()
        return self._recall((self._name, _digest(X, get_config())), compute)

    def __reduce__(self) -> tuple[Any, ...]:
        return Models, (self.members, self.classes)


def _digest(*data: object) -> str:
    """Hash the pickle. On columns of text, this is far faster than `joblib.hash`."""
    digest = hashlib.sha256()
    pickle.dump(data, SimpleNamespace(write=digest.update), protocol=4)
    return digest.hexdigest()


def _reads_files(model: Any) -> bool:
    """Tell whether a vectorizer takes X for the names of files, which may change."""
    params = model.get_params().items()
    return any(name.endswith("__input") and v != "content" for name, v in params)


def _library_versions(*objects: object) -> dict[str, str] | None:
    """Return the versions of the code in `objects`, or None if some is the user's."""
    packages = set()

    class Reader(pickle.Pickler):
        def persistent_id(self, value: object) -> str | None:
            if not isinstance(value, type | FunctionType | BuiltinFunctionType):
                return None
            packages.add(str(value.__module__).partition(".")[0])
            return "code"

    Reader(io.BytesIO()).dump(objects)
    if not packages <= LIBRARIES:
        return None
    return {p: getattr(sys.modules[p], "__version__", sys.version) for p in packages}


def _still_gives(trained: Trained, X: Data, splits: Splits) -> bool:
    """Check the first model's cached probabilities on a few hundred of their rows."""
    rows = splits.held_out[0]
    sample = np.arange(0, len(rows), 1 + len(rows) // 256)
    fresh = trained.models.predict_one(0, take_rows(X, rows[sample]))
    return np.allclose(fresh, trained.proba[sample], atol=1e-5)
