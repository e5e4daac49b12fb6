"""Metrics over all rows, then those that compare groups as MetricFrame would."""

from collections.abc import Callable
from functools import partial, update_wrapper
from typing import Any, Literal

import numpy as np

from fair_mapie._inputs.groups import Groups, check_answered, warn_of_missing
from fair_mapie._inputs.labels import check_classes
from fair_mapie._inputs.parameters import check_option
from fair_mapie._typing import Data, Floats
from fair_mapie.metrics._cells import Method, Totals
from fair_mapie.metrics._outcomes import Quantity
from fair_mapie.metrics._reading import Arguments, add_up


def coverage_score(
    y_true: Data, y_pred: Data, *, labels: Data = None, sample_weight: Data = None
) -> float:
    """Return the share of sets that hold the true label.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        The true labels.
    y_pred : array-like of shape (n_samples, n_classes)
        The sets: a boolean array or frame, MAPIE's (n_samples, n_classes, 1) array, or
        one Python set per row. With `labels`, also one list of labels per row. Dask
        collections are summed partition by partition.
    labels : array-like of shape (n_classes,), default=None
        The label of each column: the estimator's `classes_`. By default a frame's
        column names, or else the sorted labels of `y_true` if there is one for each
        column. Labels are never taken for column positions. A true label that has no
        column is a miss, with a :class:`~fair_mapie.exceptions.NewLabelWarning`.
    sample_weight : array-like of shape (n_samples,), default=None
        The rows' weights. A weight of 0 drops the row.

    Returns
    -------
    coverage : float
        From 0 to 1.

    Examples
    --------
    >>> from fair_mapie.metrics import coverage_score
    >>> sets = [{"a"}, {"a", "b"}, {"a"}, set()]
    >>> coverage_score(["a", "b", "b", "a"], sets)
    0.5
    """
    return _mean("coverage", y_true, y_pred, labels, sample_weight)


def coverage_label_min(
    y_true: Data, y_pred: Data, *, labels: Data = None, sample_weight: Data = None
) -> float:
    """Return the coverage of the worst-covered true label.

    Sets can reach their level overall, and never hold a rare label. A label without
    rows is left out. Every other label counts, however rare, and a new label has
    coverage 0. So where a label has only a few rows, the result is noisy and tends to
    be too low; :func:`~fair_mapie.inspection.audit` allows for that.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        The true labels.
    y_pred : array-like of shape (n_samples, n_classes)
        The sets, in any form that :func:`coverage_score` takes.
    labels : array-like of shape (n_classes,), default=None
        The label of each column, as in :func:`coverage_score`.
    sample_weight : array-like of shape (n_samples,), default=None
        The rows' weights. A weight of 0 drops the row.

    Returns
    -------
    coverage : float
        From 0 to 1.

    Examples
    --------
    >>> from fair_mapie.metrics import coverage_label_min
    >>> sets = [{"a"}, {"a"}, {"a", "b"}, {"a"}]
    >>> coverage_label_min(["a", "a", "b", "b"], sets)
    0.5
    """
    arguments = Arguments(y_true, y_pred, labels, sample_weight)
    totals = add_up("coverage", arguments, by_label=True)
    coverages, _, _ = totals.extremes("between_groups")
    return float(coverages.min())


def mean_set_size(
    y_true: Data, y_pred: Data, *, labels: Data = None, sample_weight: Data = None
) -> float:
    """Return the mean number of labels in a set.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        The true labels.
    y_pred : array-like of shape (n_samples, n_classes)
        The sets, in any form that :func:`coverage_score` takes.
    labels : array-like of shape (n_classes,), default=None
        The label of each column, as in :func:`coverage_score`.
    sample_weight : array-like of shape (n_samples,), default=None
        The rows' weights. A weight of 0 drops the row.

    Returns
    -------
    size : float
        From 0 to n_classes.

    Examples
    --------
    >>> from fair_mapie.metrics import mean_set_size
    >>> sets = [{"a"}, {"a", "b"}, {"a"}, set()]
    >>> mean_set_size(["a", "b", "b", "a"], sets)
    1.0
    """
    return _mean("mean_set_size", y_true, y_pred, labels, sample_weight)


def typical_set_size(
    y_true: Data, y_pred: Data, *, labels: Data = None, sample_weight: Data = None
) -> float:
    """Return the geometric mean of the sets' sizes.

    Going from one label to two takes more help away than going from ten to eleven, and
    the mean size can't see that. An empty set counts as a full one: neither helps.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        The true labels.
    y_pred : array-like of shape (n_samples, n_classes)
        The sets, in any form that :func:`coverage_score` takes.
    labels : array-like of shape (n_classes,), default=None
        The label of each column, as in :func:`full_set_rate`.
    sample_weight : array-like of shape (n_samples,), default=None
        The rows' weights. A weight of 0 drops the row.

    Returns
    -------
    size : float
        From 1 to n_classes.

    Examples
    --------
    >>> from fair_mapie.metrics import typical_set_size
    >>> round(typical_set_size(["a", "b"], [{"a"}, {"a", "b", "c", "d"}]), 2)
    2.0
    """
    return _mean("log_set_size", y_true, y_pred, labels, sample_weight)


def singleton_rate(
    y_true: Data, y_pred: Data, *, labels: Data = None, sample_weight: Data = None
) -> float:
    """Return the share of sets with exactly one label.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        The true labels.
    y_pred : array-like of shape (n_samples, n_classes)
        The sets, in any form that :func:`coverage_score` takes.
    labels : array-like of shape (n_classes,), default=None
        The label of each column, as in :func:`coverage_score`.
    sample_weight : array-like of shape (n_samples,), default=None
        The rows' weights. A weight of 0 drops the row.

    Returns
    -------
    rate : float
        From 0 to 1.

    Examples
    --------
    >>> from fair_mapie.metrics import singleton_rate
    >>> sets = [{"a"}, {"a", "b"}, {"a"}, set()]
    >>> singleton_rate(["a", "b", "b", "a"], sets)
    0.5
    """
    return _mean("singleton_rate", y_true, y_pred, labels, sample_weight)


def singleton_error(
    y_true: Data, y_pred: Data, *, labels: Data = None, sample_weight: Data = None
) -> float:
    """Return the share of one-label sets that are wrong.

    Where a one-label set is acted on without review, this is the error rate of the
    automatic decisions. The confidence level doesn't bound it.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        The true labels.
    y_pred : array-like of shape (n_samples, n_classes)
        The sets, in any form that :func:`coverage_score` takes.
    labels : array-like of shape (n_classes,), default=None
        The label of each column, as in :func:`coverage_score`.
    sample_weight : array-like of shape (n_samples,), default=None
        The rows' weights. A weight of 0 drops the row.

    Returns
    -------
    error : float
        From 0 to 1; NaN if no set has exactly one label.

    Examples
    --------
    >>> from fair_mapie.metrics import singleton_error
    >>> sets = [{"a"}, {"a", "b"}, {"a"}, set()]
    >>> singleton_error(["a", "b", "b", "a"], sets)
    0.5
    """
    return _mean("singleton_error", y_true, y_pred, labels, sample_weight)


def empty_set_rate(
    y_true: Data, y_pred: Data, *, labels: Data = None, sample_weight: Data = None
) -> float:
    """Return the share of sets without a label.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        The true labels.
    y_pred : array-like of shape (n_samples, n_classes)
        The sets, in any form that :func:`coverage_score` takes.
    labels : array-like of shape (n_classes,), default=None
        The label of each column, as in :func:`coverage_score`.
    sample_weight : array-like of shape (n_samples,), default=None
        The rows' weights. A weight of 0 drops the row.

    Returns
    -------
    rate : float
        From 0 to 1.

    Examples
    --------
    >>> from fair_mapie.metrics import empty_set_rate
    >>> sets = [{"a"}, {"a", "b"}, {"a"}, set()]
    >>> empty_set_rate(["a", "b", "b", "a"], sets)
    0.25
    """
    return _mean("empty_set_rate", y_true, y_pred, labels, sample_weight)


def full_set_rate(
    y_true: Data, y_pred: Data, *, labels: Data = None, sample_weight: Data = None
) -> float:
    """Return the share of sets with every label.

    Such a set always covers, and says nothing.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        The true labels.
    y_pred : array-like of shape (n_samples, n_classes)
        The sets, in any form that :func:`coverage_score` takes.
    labels : array-like of shape (n_classes,), default=None
        The label of each column, as in :func:`coverage_score`. For Python sets the
        default is every label in the sets or in `y_true`.
    sample_weight : array-like of shape (n_samples,), default=None
        The rows' weights. A weight of 0 drops the row.

    Returns
    -------
    rate : float
        From 0 to 1.

    Examples
    --------
    >>> from fair_mapie.metrics import full_set_rate
    >>> sets = [{"a"}, {"a", "b"}, {"a"}, set()]
    >>> full_set_rate(["a", "b", "b", "a"], sets)
    0.25
    """
    return _mean("full_set_rate", y_true, y_pred, labels, sample_weight)


def set_metrics(labels: Data) -> dict[str, Callable[..., float]]:
    """Return the metrics to pass as ``MetricFrame(metrics=...)``.

    ``MetricFrame`` hands a metric each group's rows without column names, and a class
    may be absent from them, so these metrics carry the labels. For the same reason,
    give it a frame of sets as ``frame[labels]``, with the columns in that order.

    A group whose weights are all 0 gets NaN. Each group that holds a new true label
    warns of it. ``MetricFrame`` refuses missing attributes, which
    :func:`~fair_mapie.inspection.audit` and this module's gaps take.

    Parameters
    ----------
    labels : array-like of shape (n_classes,)
        The label of each column of the sets: the estimator's `classes_`.

    Returns
    -------
    metrics : dict of str to callable
        ``coverage``, ``mean_set_size``, ``singleton_rate``, ``empty_set_rate``,
        ``full_set_rate``, ``singleton_error`` and ``typical_set_size``.

    Examples
    --------
    >>> from fairlearn.metrics import MetricFrame
    >>> from fair_mapie.metrics import set_metrics
    >>> MetricFrame(
    ...     metrics=set_metrics(["a", "b"]),
    ...     y_true=["a", "b", "b", "b"],
    ...     y_pred=[[True, False], [True, True], [True, False], [False, True]],
    ...     sensitive_features={"sex": ["F", "F", "M", "M"]},
    ... ).by_group.T
    sex                      F    M
    coverage          1.000000  0.5
    mean_set_size     1.500000  1.0
    singleton_rate    0.500000  1.0
    empty_set_rate    0.000000  0.0
    full_set_rate     0.500000  0.0
    singleton_error   0.000000  0.5
    typical_set_size  1.414214  1.0
    """
    labels = check_classes(labels, "labels")
    metrics: dict[str, tuple[Callable[..., float], Quantity]] = {
        "coverage": (coverage_score, "coverage"),
        "mean_set_size": (mean_set_size, "mean_set_size"),
        "singleton_rate": (singleton_rate, "singleton_rate"),
        "empty_set_rate": (empty_set_rate, "empty_set_rate"),
        "full_set_rate": (full_set_rate, "full_set_rate"),
        "singleton_error": (singleton_error, "singleton_error"),
        "typical_set_size": (typical_set_size, "log_set_size"),
    }
    with_labels: dict[str, Callable[..., float]] = {}
    for name, (metric, quantity) in metrics.items():
        of_group = partial(_mean, quantity, labels=labels, is_group=True)
        # MetricFrame reads a metric's `__name__`, which a partial lacks.
        with_labels[name] = update_wrapper(of_group, metric, assigned=["__name__"])
    return with_labels


def coverage_difference(
    y_true: Data,
    y_pred: Data,
    *,
    sensitive_features: Data,
    method: Method = "between_groups",
    intersect: bool = True,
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
        The groups. A row with a missing value is in no group of that column.
    method : {"between_groups", "to_overall"}, default="between_groups"
        Compare the groups with each other, or each with all rows that are in a group.
    intersect : bool, default=True
        Whether several columns mean their intersection. If False, each column is
        judged apart, and the worst result is returned.
    labels : array-like of shape (n_classes,), default=None
        The label of each column, as in :func:`coverage_score`.
    sample_weight : array-like of shape (n_samples,), default=None
        The rows' weights. A weight of 0 drops the row.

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
    arguments = Arguments(y_true, y_pred, labels, sample_weight, sensitive_features)
    return _difference(_by_group("coverage", arguments, intersect), method)


def coverage_ratio(
    y_true: Data,
    y_pred: Data,
    *,
    sensitive_features: Data,
    method: Method = "between_groups",
    intersect: bool = True,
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
        The groups. A row with a missing value is in no group of that column.
    method : {"between_groups", "to_overall"}, default="between_groups"
        Compare the groups with each other, or each with all rows that are in a group.
    intersect : bool, default=True
        Whether several columns mean their intersection. If False, each column is
        judged apart, and the worst result is returned.
    labels : array-like of shape (n_classes,), default=None
        The label of each column, as in :func:`coverage_score`.
    sample_weight : array-like of shape (n_samples,), default=None
        The rows' weights. A weight of 0 drops the row.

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
    arguments = Arguments(y_true, y_pred, labels, sample_weight, sensitive_features)
    return _ratio(_by_group("coverage", arguments, intersect), method)


def coverage_group_min(
    y_true: Data,
    y_pred: Data,
    *,
    sensitive_features: Data,
    intersect: bool = True,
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
        The groups. A row with a missing value is in no group of that column.
    intersect : bool, default=True
        Whether several columns mean their intersection. If False, each column is
        judged apart, and the worst result is returned.
    labels : array-like of shape (n_classes,), default=None
        The label of each column, as in :func:`coverage_score`.
    sample_weight : array-like of shape (n_samples,), default=None
        The rows' weights. A weight of 0 drops the row.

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
    arguments = Arguments(y_true, y_pred, labels, sample_weight, sensitive_features)
    attributes = _by_group("coverage", arguments, intersect)
    lowest = [totals.extremes("between_groups")[0] for totals in attributes]
    return float(np.min(lowest))


def label_coverage_difference(
    y_true: Data,
    y_pred: Data,
    *,
    sensitive_features: Data,
    method: Method = "between_groups",
    agg: Literal["worst_case", "mean"] = "worst_case",
    intersect: bool = True,
    labels: Data = None,
    sample_weight: Data = None,
) -> float:
    """Return the gap in coverage between groups, among rows with the same true label.

    Groups can be covered equally overall while one of them bears the misses of a
    label. This is to sets what Fairlearn's ``equalized_odds_difference`` is to labels.
    For each label, it compares the groups that have rows with that label.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        The true labels.
    y_pred : array-like of shape (n_samples, n_classes)
        The sets, in any form that :func:`coverage_score` takes.
    sensitive_features : array-like of shape (n_samples,) or (n_samples, n_columns)
        The groups. A row with a missing value is in no group of that column.
    method : {"between_groups", "to_overall"}, default="between_groups"
        Compare the groups with each other, or each with all the label's rows that are
        in a group.
    agg : {"worst_case", "mean"}, default="worst_case"
        Take the largest of the labels' gaps, or their mean. If a group has only a few
        rows with some label, the largest is mostly noise;
        :func:`~fair_mapie.inspection.audit` allows for that.
    intersect : bool, default=True
        Whether several columns mean their intersection. If False, each column is
        judged apart, and the worst result is returned.
    labels : array-like of shape (n_classes,), default=None
        The label of each column, as in :func:`coverage_score`.
    sample_weight : array-like of shape (n_samples,), default=None
        The rows' weights. A weight of 0 drops the row.

    Returns
    -------
    difference : float
        0 at parity.

    Examples
    --------
    >>> from fair_mapie.metrics import label_coverage_difference
    >>> y, sets = ["a", "b", "b", "a"], [{"a"}, {"a"}, {"b"}, {"b"}]
    >>> label_coverage_difference(y, sets, sensitive_features=["F", "F", "M", "M"])
    1.0
    """
    check_option(agg, "agg", ["worst_case", "mean"])
    arguments = Arguments(y_true, y_pred, labels, sample_weight, sensitive_features)
    totals = _by_group("coverage", arguments, intersect, by_label=True)
    over_labels = np.mean if agg == "mean" else np.max
    return _difference(totals, method, over_strata=over_labels)


def set_size_difference(
    y_true: Data,
    y_pred: Data,
    *,
    sensitive_features: Data,
    method: Method = "between_groups",
    intersect: bool = True,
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
        The groups. A row with a missing value is in no group of that column.
    method : {"between_groups", "to_overall"}, default="between_groups"
        Compare the groups with each other, or each with all rows that are in a group.
    intersect : bool, default=True
        Whether several columns mean their intersection. If False, each column is
        judged apart, and the worst result is returned.
    labels : array-like of shape (n_classes,), default=None
        The label of each column, as in :func:`coverage_score`.
    sample_weight : array-like of shape (n_samples,), default=None
        The rows' weights. A weight of 0 drops the row.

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
    arguments = Arguments(y_true, y_pred, labels, sample_weight, sensitive_features)
    return _difference(_by_group("mean_set_size", arguments, intersect), method)


def set_size_ratio(
    y_true: Data,
    y_pred: Data,
    *,
    sensitive_features: Data,
    method: Method = "between_groups",
    intersect: bool = True,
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
        The groups. A row with a missing value is in no group of that column.
    method : {"between_groups", "to_overall"}, default="between_groups"
        Compare the groups with each other, or each with all rows that are in a group.
    intersect : bool, default=True
        Whether several columns mean their intersection. If False, each column is
        judged apart, and the worst result is returned.
    labels : array-like of shape (n_classes,), default=None
        The label of each column, as in :func:`coverage_score`.
    sample_weight : array-like of shape (n_samples,), default=None
        The rows' weights. A weight of 0 drops the row.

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
    arguments = Arguments(y_true, y_pred, labels, sample_weight, sensitive_features)
    return _ratio(_by_group("mean_set_size", arguments, intersect), method)


def singleton_rate_difference(
    y_true: Data,
    y_pred: Data,
    *,
    sensitive_features: Data,
    method: Method = "between_groups",
    intersect: bool = True,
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
        The groups. A row with a missing value is in no group of that column.
    method : {"between_groups", "to_overall"}, default="between_groups"
        Compare the groups with each other, or each with all rows that are in a group.
    intersect : bool, default=True
        Whether several columns mean their intersection. If False, each column is
        judged apart, and the worst result is returned.
    labels : array-like of shape (n_classes,), default=None
        The label of each column, as in :func:`coverage_score`.
    sample_weight : array-like of shape (n_samples,), default=None
        The rows' weights. A weight of 0 drops the row.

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
    arguments = Arguments(y_true, y_pred, labels, sample_weight, sensitive_features)
    return _difference(_by_group("singleton_rate", arguments, intersect), method)


def singleton_error_difference(
    y_true: Data,
    y_pred: Data,
    *,
    sensitive_features: Data,
    method: Method = "between_groups",
    intersect: bool = True,
    labels: Data = None,
    sample_weight: Data = None,
) -> float:
    """Return the largest gap between groups in the error of one-label sets.

    See :func:`singleton_error`. A group without one-label sets is left out.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        The true labels.
    y_pred : array-like of shape (n_samples, n_classes)
        The sets, in any form that :func:`coverage_score` takes.
    sensitive_features : array-like of shape (n_samples,) or (n_samples, n_columns)
        The groups. A row with a missing value is in no group of that column.
    method : {"between_groups", "to_overall"}, default="between_groups"
        Compare the groups with each other, or each with all rows that are in a group.
    intersect : bool, default=True
        Whether several columns mean their intersection. If False, each column is
        judged apart, and the worst result is returned.
    labels : array-like of shape (n_classes,), default=None
        The label of each column, as in :func:`coverage_score`.
    sample_weight : array-like of shape (n_samples,), default=None
        The rows' weights. A weight of 0 drops the row.

    Returns
    -------
    difference : float
        0 at parity; NaN if no set has exactly one label.

    Examples
    --------
    >>> from fair_mapie.metrics import singleton_error_difference
    >>> y, sets = ["a", "b", "b", "a"], [{"a"}, {"a", "b"}, {"a"}, {"a"}]
    >>> singleton_error_difference(y, sets, sensitive_features=["F", "F", "M", "M"])
    0.5
    """
    arguments = Arguments(y_true, y_pred, labels, sample_weight, sensitive_features)
    return _difference(_by_group("singleton_error", arguments, intersect), method)


def _mean(
    quantity: Quantity,
    y_true: Data,
    y_pred: Data,
    labels: Data,
    sample_weight: Data = None,
    is_group: bool = False,
) -> float:
    """Return the mean of all rows. `is_group` is as in `add_up`."""
    arguments = Arguments(y_true, y_pred, labels, sample_weight)
    mean = add_up(quantity, arguments, is_group=is_group).overall
    return float(np.exp(mean)) if quantity == "log_set_size" else mean


def _by_group(
    quantity: Quantity, arguments: Arguments, intersect: bool, by_label: bool = False
) -> list[Totals]:
    """Return the totals of the intersection, or those of each attribute."""
    if arguments.sensitive_features is None:
        raise ValueError("sensitive_features must hold each row's group; got None.")
    check_option(intersect, "intersect", [True, False])
    totals = add_up(quantity, arguments, by_label=by_label)
    check_answered(totals.groups, intersect)
    # Code that has read the groups for many metrics gives the one warning itself.
    if not isinstance(arguments.sensitive_features, Groups):
        warn_of_missing(totals.groups, intersect, totals.counts)
    return [totals] if intersect else totals.apart()


def _difference(
    attributes: list[Totals],
    method: Method,
    over_strata: Callable[[Floats], Any] = np.max,
) -> float:
    """Return the largest of the attributes' gaps."""
    gaps = []
    for totals in attributes:
        lowest, highest, reference = totals.extremes(method)
        if len(lowest) == 0:  # No row counts, as when no set has one label.
            return np.nan
        stratum_gaps = np.maximum(reference - lowest, highest - reference)
        gaps.append(over_strata(stratum_gaps))
    return float(max(gaps))


def _ratio(attributes: list[Totals], method: Method) -> float:
    """Return the smallest of the attributes' ratios, each taken to be at most 1."""
    ratios = []
    for totals in attributes:
        # No ratio is taken by label, so there is a single stratum.
        lowest, highest, reference = [means.item() for means in totals.extremes(method)]
        if reference == 0:
            return np.nan
        ratios += [lowest / reference, reference / highest]
    return float(min(ratios))
