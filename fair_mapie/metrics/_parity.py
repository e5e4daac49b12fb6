"""Metrics that compare groups. Each equals what Fairlearn's MetricFrame gives."""

from typing import Literal, TypeAlias

import numpy as np

from fair_mapie._inputs import check_groups_given, check_option
from fair_mapie._typing import Data
from fair_mapie.metrics._totals import Quantity, Totals, add_up

Method: TypeAlias = Literal["between_groups", "to_overall"]


def coverage_difference(
    y_true: Data,
    y_pred: Data,
    *,
    sensitive_features: Data,
    method: Method = "between_groups",
    labels: Data = None,
    sample_weight: Data = None,
) -> float:
    """Return the largest gap in coverage between groups.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        The true labels.
    y_pred : array-like of shape (n_samples, n_classes)
        The sets, in any form that :func:`coverage_score` takes.
    sensitive_features : array-like of shape (n_samples,) or (n_samples, n_columns)
        The groups; several columns give their intersection.
    method : {"between_groups", "to_overall"}, default="between_groups"
        Compare the groups with each other, or each with all rows, as in Fairlearn.
    labels : array-like of shape (n_classes,), default=None
        The label of each column, as in :func:`coverage_score`.
    sample_weight : array-like of shape (n_samples,), default=None
        The rows' weights.

    Returns
    -------
    difference : float
        0 at parity.

    Examples
    --------
    >>> from fair_mapie.metrics import coverage_difference
    >>> y, sets = ["a", "b", "b", "a"], [{"a"}, {"a", "b"}, {"a"}, {"a"}]
    >>> coverage_difference(y, sets, sensitive_features=["F", "F", "M", "M"])
    0.5
    """
    totals = _by_group(
        "covered", y_true, y_pred, labels, sample_weight, sensitive_features
    )
    return _difference(totals, method)


def coverage_ratio(
    y_true: Data,
    y_pred: Data,
    *,
    sensitive_features: Data,
    method: Method = "between_groups",
    labels: Data = None,
    sample_weight: Data = None,
) -> float:
    """Return the lowest coverage of a group over the highest.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        The true labels.
    y_pred : array-like of shape (n_samples, n_classes)
        The sets, in any form that :func:`coverage_score` takes.
    sensitive_features : array-like of shape (n_samples,) or (n_samples, n_columns)
        The groups; several columns give their intersection.
    method : {"between_groups", "to_overall"}, default="between_groups"
        Compare the groups with each other, or each with all rows, as in Fairlearn.
    labels : array-like of shape (n_classes,), default=None
        The label of each column, as in :func:`coverage_score`.
    sample_weight : array-like of shape (n_samples,), default=None
        The rows' weights.

    Returns
    -------
    ratio : float
        1 at parity; NaN if every group's value is 0.

    Examples
    --------
    >>> from fair_mapie.metrics import coverage_ratio
    >>> y, sets = ["a", "b", "b", "a"], [{"a"}, {"a", "b"}, {"a"}, {"a"}]
    >>> coverage_ratio(y, sets, sensitive_features=["F", "F", "M", "M"])
    0.5
    """
    totals = _by_group(
        "covered", y_true, y_pred, labels, sample_weight, sensitive_features
    )
    return _ratio(totals, method)


def coverage_group_min(
    y_true: Data,
    y_pred: Data,
    *,
    sensitive_features: Data,
    labels: Data = None,
    sample_weight: Data = None,
) -> float:
    """Return the coverage of the worst-covered group.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        The true labels.
    y_pred : array-like of shape (n_samples, n_classes)
        The sets, in any form that :func:`coverage_score` takes.
    sensitive_features : array-like of shape (n_samples,) or (n_samples, n_columns)
        The groups; several columns give their intersection.
    labels : array-like of shape (n_classes,), default=None
        The label of each column, as in :func:`coverage_score`.
    sample_weight : array-like of shape (n_samples,), default=None
        The rows' weights.

    Returns
    -------
    coverage : float
        From 0 to 1.

    Examples
    --------
    >>> from fair_mapie.metrics import coverage_group_min
    >>> y, sets = ["a", "b", "b", "a"], [{"a"}, {"a", "b"}, {"a"}, {"a"}]
    >>> coverage_group_min(y, sets, sensitive_features=["F", "F", "M", "M"])
    0.5
    """
    totals = _by_group(
        "covered", y_true, y_pred, labels, sample_weight, sensitive_features
    )
    return float(totals.by_group.min())


def set_size_difference(
    y_true: Data,
    y_pred: Data,
    *,
    sensitive_features: Data,
    method: Method = "between_groups",
    labels: Data = None,
    sample_weight: Data = None,
) -> float:
    """Return the largest gap in mean set size between groups.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        The true labels.
    y_pred : array-like of shape (n_samples, n_classes)
        The sets, in any form that :func:`coverage_score` takes.
    sensitive_features : array-like of shape (n_samples,) or (n_samples, n_columns)
        The groups; several columns give their intersection.
    method : {"between_groups", "to_overall"}, default="between_groups"
        Compare the groups with each other, or each with all rows, as in Fairlearn.
    labels : array-like of shape (n_classes,), default=None
        The label of each column, as in :func:`coverage_score`.
    sample_weight : array-like of shape (n_samples,), default=None
        The rows' weights.

    Returns
    -------
    difference : float
        0 at parity.

    Examples
    --------
    >>> from fair_mapie.metrics import set_size_difference
    >>> y, sets = ["a", "b", "b", "a"], [{"a"}, {"a", "b"}, {"a"}, {"a"}]
    >>> set_size_difference(y, sets, sensitive_features=["F", "F", "M", "M"])
    0.5
    """
    totals = _by_group(
        "size", y_true, y_pred, labels, sample_weight, sensitive_features
    )
    return _difference(totals, method)


def set_size_ratio(
    y_true: Data,
    y_pred: Data,
    *,
    sensitive_features: Data,
    method: Method = "between_groups",
    labels: Data = None,
    sample_weight: Data = None,
) -> float:
    """Return the smallest mean set size of a group over the largest.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        The true labels.
    y_pred : array-like of shape (n_samples, n_classes)
        The sets, in any form that :func:`coverage_score` takes.
    sensitive_features : array-like of shape (n_samples,) or (n_samples, n_columns)
        The groups; several columns give their intersection.
    method : {"between_groups", "to_overall"}, default="between_groups"
        Compare the groups with each other, or each with all rows, as in Fairlearn.
    labels : array-like of shape (n_classes,), default=None
        The label of each column, as in :func:`coverage_score`.
    sample_weight : array-like of shape (n_samples,), default=None
        The rows' weights.

    Returns
    -------
    ratio : float
        1 at parity; NaN if every group's value is 0.

    Examples
    --------
    >>> from fair_mapie.metrics import set_size_ratio
    >>> y, sets = ["a", "b", "b", "a"], [{"a"}, {"a", "b"}, {"a"}, {"a"}]
    >>> set_size_ratio(y, sets, sensitive_features=["F", "F", "M", "M"])
    0.666...
    """
    totals = _by_group(
        "size", y_true, y_pred, labels, sample_weight, sensitive_features
    )
    return _ratio(totals, method)


def singleton_rate_difference(
    y_true: Data,
    y_pred: Data,
    *,
    sensitive_features: Data,
    method: Method = "between_groups",
    labels: Data = None,
    sample_weight: Data = None,
) -> float:
    """Return the largest gap between groups in the share of one-label sets.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        The true labels.
    y_pred : array-like of shape (n_samples, n_classes)
        The sets, in any form that :func:`coverage_score` takes.
    sensitive_features : array-like of shape (n_samples,) or (n_samples, n_columns)
        The groups; several columns give their intersection.
    method : {"between_groups", "to_overall"}, default="between_groups"
        Compare the groups with each other, or each with all rows, as in Fairlearn.
    labels : array-like of shape (n_classes,), default=None
        The label of each column, as in :func:`coverage_score`.
    sample_weight : array-like of shape (n_samples,), default=None
        The rows' weights.

    Returns
    -------
    difference : float
        0 at parity.

    Examples
    --------
    >>> from fair_mapie.metrics import singleton_rate_difference
    >>> y, sets = ["a", "b", "b", "a"], [{"a"}, {"a", "b"}, {"a"}, {"a"}]
    >>> singleton_rate_difference(y, sets, sensitive_features=["F", "F", "M", "M"])
    0.5
    """
    totals = _by_group(
        "singleton", y_true, y_pred, labels, sample_weight, sensitive_features
    )
    return _difference(totals, method)


def _by_group(
    quantity: Quantity,
    y_true: Data,
    y_pred: Data,
    labels: Data,
    sample_weight: Data,
    sensitive_features: Data,
) -> Totals:
    check_groups_given(sensitive_features)
    return add_up(quantity, y_true, y_pred, labels, sample_weight, sensitive_features)


def _difference(totals: Totals, method: Method) -> float:
    means = totals.by_group
    return float(np.abs(means - _reference(totals, method)).max())


def _ratio(totals: Totals, method: Method) -> float:
    means, reference = totals.by_group, _reference(totals, method)
    if reference == 0:
        return np.nan
    return float((np.minimum(means, reference) / np.maximum(means, reference)).min())


def _reference(totals: Totals, method: Method) -> float:
    check_option(method, "method", ["between_groups", "to_overall"])
    return totals.overall if method == "to_overall" else float(totals.by_group.max())
