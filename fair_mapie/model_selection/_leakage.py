"""Steps that void the guarantee if they have seen the calibration rows."""

import dis
from collections.abc import Iterator
from inspect import Parameter, signature, unwrap
from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

_FORWARDING_NAMES = {"super", "fit", "fit_transform", "transform"}


def check_no_leakage(steps: list[Any]) -> None:
    """Refuse steps that learn from the labels or resample."""
    for part in _parts(steps):
        if hasattr(part, "fit_resample"):
            fault = "resamples"
        elif _learns_from_labels(part):
            fault = "may learn from the labels of"
        else:
            continue
        name = type(part).__name__
        raise ValueError(
            f"The Pipeline's {name} {fault} all rows given to fit, the calibration "
            "rows too, so the sets may cover far less than they claim. Put the "
            "Pipeline inside the estimator: "
            f"FairConformalClassifier(make_pipeline({name}(...), model)). Or call "
            "fair_mapie.conformalize(pipeline, X_new, y_new) on rows that it hasn't "
            "seen."
        )


def _parts(value: Any) -> Iterator[Any]:
    """Yield the estimators in `value`, and those nested in their parameters."""
    if isinstance(value, list | tuple):
        for item in value:
            yield from _parts(item)
    elif hasattr(value, "fit") and not isinstance(value, type | FrozenEstimator):
        yield value
        # An imputer's inner regressor predicts features, never the labels.
        is_imputer = type(value).__module__.startswith("sklearn.impute")
        if hasattr(value, "get_params") and not is_imputer:
            yield from _parts(list(value.get_params(deep=False).values()))


def _learns_from_labels(step: Any) -> bool:
    if isinstance(step, Pipeline):
        return False
    # Univariate selectors such as SelectKBest don't declare that they need y.
    if hasattr(step, "score_func") or (
        hasattr(step, "__sklearn_tags__") and get_tags(step).target_tags.required
    ):
        return True
    methods = (m for name in ("fit", "fit_transform") for m in _versions(step, name))
    return any(map(_uses_labels, methods))


def _versions(step: Any, name: str) -> Iterator[Any]:
    """Yield a method and those that it overrides, down to scikit-learn's own."""
    for cls in type(step).__mro__:
        if name in vars(cls):
            yield unwrap(getattr(cls, name))
            if cls.__module__.startswith("sklearn."):
                return


def _uses_labels(method: Any) -> bool:
    parameters = list(signature(method).parameters.values())
    positional = [p for p in parameters if p.kind <= Parameter.VAR_POSITIONAL]
    # The labels are the third argument, or are among *args.
    y = positional[:3][-1]
    if len(positional) < 3 and y.kind != Parameter.VAR_POSITIONAL:
        return False
    if method.__module__.startswith("sklearn."):
        return y.default is Parameter.empty and y.kind != Parameter.VAR_POSITIONAL
    # Other steps declare nothing, and write y=None either way, so read their code.
    only_forwards = set(method.__code__.co_names) <= _FORWARDING_NAMES
    return not only_forwards and any(
        y.name in np.atleast_1d(operation.argval) and "DELETE" not in operation.opname
        for operation in dis.get_instructions(method)
        if operation.opcode in dis.haslocal + dis.hasfree
    )
