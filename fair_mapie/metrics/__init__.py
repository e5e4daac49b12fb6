"""Metrics of prediction sets, overall and between groups."""

from fair_mapie.metrics._decisions import decisions_to_sets
from fair_mapie.metrics._metrics import (
    coverage_difference,
    coverage_group_min,
    coverage_label_min,
    coverage_ratio,
    coverage_score,
    empty_set_rate,
    full_set_rate,
    label_coverage_difference,
    mean_set_size,
    set_metrics,
    set_size_difference,
    set_size_ratio,
    singleton_error,
    singleton_error_difference,
    singleton_rate,
    singleton_rate_difference,
    typical_set_size,
)

__all__ = [
    "coverage_difference",
    "coverage_group_min",
    "coverage_label_min",
    "coverage_ratio",
    "coverage_score",
    "decisions_to_sets",
    "empty_set_rate",
    "full_set_rate",
    "label_coverage_difference",
    "mean_set_size",
    "set_metrics",
    "set_size_difference",
    "set_size_ratio",
    "singleton_error",
    "singleton_error_difference",
    "singleton_rate",
    "singleton_rate_difference",
    "typical_set_size",
]
