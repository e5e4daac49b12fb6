"""Steps that void the guarantee if they have seen the calibration rows."""

import dis
from collections.abc import Iterator
from inspect import Parameter, signature, unwrap
from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags


def check_no_leakage(steps: list[Any]) -> None:
    """Refuse steps that learn from the labels or resample."""
    for part in _parts(steps):
        if hasattr(part, "fit_resample"):
            fault = "resamples"
        elif _learns_from_labels(part):
            fault = "learns from the labels of"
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
    if hasattr(step, "__sklearn_tags__") and get_tags(step).target_tags.required:
        return True
    fit = unwrap(type(step).fit)
    later = list(signature(fit).parameters.values())[2:]
    if not later or isinstance(step, Pipeline):
        return False
    if fit.__module__.startswith("sklearn."):
        # Univariate selectors such as SelectKBest don't declare that they need y.
        return later[0].default is Parameter.empty or hasattr(step, "score_func")
    # Users' steps declare nothing, and write y=None either way: see if fit touches it.
    return any(
        later[0].name in np.atleast_1d(operation.argval)
        for operation in dis.get_instructions(fit)
        if operation.opcode in dis.haslocal + dis.hasfree
    )
