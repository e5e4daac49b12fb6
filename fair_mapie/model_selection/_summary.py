"""The figures by which methods are compared, and their table."""

from collections.abc import Callable, Mapping
from inspect import signature

import numpy as np
import pandas as pd

from fair_mapie import metrics
from fair_mapie._typing import Data, Floats

METRICS: dict[str, Callable[..., float]] = {
    "coverage": metrics.coverage_score,
    "coverage_group_min": metrics.coverage_group_min,
    "mean_set_size": metrics.mean_set_size,
    "set_size_difference": metrics.set_size_difference,
    "coverage_difference": metrics.coverage_difference,
    "singleton_rate": metrics.singleton_rate,
    "full_set_rate": metrics.full_set_rate,
    "label_coverage_difference": metrics.label_coverage_difference,
    "singleton_error": metrics.singleton_error,
    "singleton_error_difference": metrics.singleton_error_difference,
    "typical_set_size": metrics.typical_set_size,
    "coverage_label_min": metrics.coverage_label_min,
}
# scikit-learn maximizes scores, so the other metrics are negated and named so.
_GAINS = ("coverage", "coverage_group_min", "coverage_label_min", "singleton_rate")
SCORE_NAMES = {name: name if name in _GAINS else f"neg_{name}" for name in METRICS}
# A search may have its own scorers, and no plot needs these.
_OPTIONAL = ("typical_set_size", "coverage_label_min")


def call_metric(
    metric: Callable[..., float], y_true: Data, mask: Data, **offered: Data
) -> float:
    """Call a metric with those of the offered arguments that it names."""
    named = signature(metric).parameters
    arguments = {name: value for name, value in offered.items() if name in named}
    return float(metric(y_true, mask, **arguments))


def read_score(cv_results: Mapping[str, Data], key: str) -> Floats:
    """Return a column of a search's results."""
    if key not in cv_results:
        raise ValueError(
            f"The search has no {key!r}. Pass scoring=fairness_scorers(), and "
            "error_score='raise' to see why scoring failed, if it did."
        )
    return np.asarray(cv_results[key], dtype=float)


def tabulate(names: list[str], values: Mapping[str, Floats]) -> pd.DataFrame:
    """Summarize values of shape (n_methods, n_splits) by mean and standard error."""
    table = pd.DataFrame({"method": names})
    for metric, by_split in values.items():
        table[metric] = by_split.mean(axis=1)
        table[f"{metric}_se"] = pd.DataFrame(by_split).sem(axis=1, skipna=False)
    return table


def tabulate_search(cv_results: Mapping[str, Data]) -> pd.DataFrame:
    """Return a search's results in the form that `compare_partitions` gives."""
    n_splits = sum(
        key.startswith("split") and key.endswith("_test_coverage") for key in cv_results
    )
    # Without any, reading the first raises the error that says what is missing.
    splits = range(max(n_splits, 1))
    values = {}
    for metric, score in SCORE_NAMES.items():
        if metric in _OPTIONAL and f"split0_test_{score}" not in cv_results:
            continue
        by_split = [read_score(cv_results, f"split{i}_test_{score}") for i in splits]
        # No metric is negative, so this undoes the negation of a score.
        values[metric] = np.abs(by_split).T
    names = [_describe(params) for params in cv_results["params"]]
    return tabulate(names, values)


def _describe(params: Mapping[str, object]) -> str:
    """Name a candidate by its settings, without their prefixes unless two clash."""
    shortened = {key.rpartition("__")[2]: value for key, value in params.items()}
    if len(shortened) == len(params):
        params = shortened
    return ", ".join(
        str(value) if key == "partition" else f"{key}={value}"
        for key, value in params.items()
    )
