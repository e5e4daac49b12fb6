"""Steps that void the guarantee if they have seen the calibration rows."""

from collections.abc import Iterator
from inspect import Parameter, signature
from typing import Any

from sklearn.frozen import FrozenEstimator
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
    y = signature(step.fit).parameters.get("y")
    return (
        (y is not None and y.default is Parameter.empty)
        # Univariate selectors such as SelectKBest don't declare that they need y.
        or hasattr(step, "score_func")
        or (hasattr(step, "__sklearn_tags__") and get_tags(step).target_tags.required)
    )
