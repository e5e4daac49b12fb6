"""Where a gap in set size between two groups comes from."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from fair_mapie._inputs.columns import factorize, preview
from fair_mapie._typing import Data, Floats, Ints
from fair_mapie.inspection._rows import AuditRows
from fair_mapie.partitions import LabelClustered


@dataclass(frozen=True)
class GapDecomposition:
    """The result of :func:`decompose_set_size_gap`, for groups a and b.

    Below, r(y, a) is the mean set size of group a's rows with true label y.

    Attributes
    ----------
    groups : tuple of length 2
        The groups a and b.
    gap : float
        The mean size in a minus that in b. It equals ``label_mix + same_label``.
    label_mix : float
        The part that comes from the groups' having different labels.
    same_label : float
        The part that remains between people with the same label.
    within_clusters : float
        The widest range of r(y, a) inside a cluster of labels.
    across_clusters : float
        The range of the clusters' mean sizes in a.
    missing_labels : list
        The labels that b has and a lacks, for which r(y, a) was filled in.

    Examples
    --------
    >>> from fair_mapie.inspection import decompose_set_size_gap
    >>> parts = decompose_set_size_gap(
    ...     [0, 1, 0, 1], [{0, 1}, {1}, {0}, {1}], sensitive_features=list("FFMM")
    ... )
    >>> parts.groups, parts.gap, parts.bound
    (('F', 'M'), 0.5, 1.5)
    """

    groups: tuple[Any, Any]
    gap: float
    label_mix: float
    same_label: float
    within_clusters: float
    across_clusters: float
    missing_labels: list[Any]

    @property
    def bound(self) -> float:
        """The sum of the three terms, which is at least ``abs(gap)``."""
        return self.within_clusters + self.across_clusters + abs(self.same_label)


def decompose_set_size_gap(
    y_true: Data,
    y_pred: Data,
    *,
    sensitive_features: Data,
    groups: tuple[Any, Any] | None = None,
    clustering: LabelClustered | Mapping[Any, Any] | None = None,
    labels: Data = None,
    sample_weight: Data = None,
) -> GapDecomposition:
    """Split the gap in mean set size between two groups, and bound it.

    If the first group lacks a label that the second has, its mean size for that label
    is unknown. It is filled in with the first group's mean in the label's cluster, or
    overall if it lacks the whole cluster. The split stays exact and the bound holds,
    but the two parts then rest on that choice. A label that the second group lacks has
    no weight, and needs nothing.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        The true labels.
    y_pred : array-like of shape (n_samples, n_classes)
        The sets, as for :func:`audit`.
    sensitive_features : array-like of shape (n_samples,) or (n_samples, n_columns)
        The groups; several columns give their intersection, keyed by tuple. A row
        with a missing value is in none.
    groups : tuple of length 2, default=None
        The pair to compare. None takes those with the largest and the smallest sets.
    clustering : LabelClustered or dict, default=None
        A fitted partition, such as ``clf.partition_``, or each label's cluster. None
        puts all labels in one cluster. New true labels that it lacks share one more.
    labels : array-like of shape (n_classes,), default=None
        The label of each column: the estimator's `classes_`.
    sample_weight : array-like of shape (n_samples,), default=None
        The rows' survey weights, as for :func:`audit`.

    Returns
    -------
    decomposition : GapDecomposition
        The exact split, and the terms of the bound.

    Examples
    --------
    >>> from fair_mapie.inspection import decompose_set_size_gap
    >>> y = ["easy", "hard", "hard", "hard", "easy", "easy", "easy", "hard"]
    >>> sets = [{"easy"} if label == "easy" else {"easy", "hard"} for label in y]
    >>> parts = decompose_set_size_gap(y, sets, sensitive_features=list("FFFFMMMM"))
    >>> parts.gap, parts.label_mix, parts.same_label
    (0.5, 0.5, 0.0)
    """
    rows = AuditRows.read(
        y_true, y_pred, sensitive_features, labels, sample_weight=sample_weight
    )
    return decompose(rows, groups, clustering)


def decompose(
    rows: AuditRows, groups: tuple[Any, Any] | None, clustering: Any
) -> GapDecomposition:
    """Do the work of `decompose_set_size_gap`, on rows that are already read."""
    classes = rows.all_labels
    (attribute,) = rows.attributes

    sizes, weights = rows.outcomes.weigh("mean_set_size", rows.weights)
    group_weights = np.bincount(attribute.codes, weights)
    mean_sizes = np.bincount(attribute.codes, sizes) / group_weights

    def by_label(values: Data, group: int) -> Floats:
        """Return each label's sum of a group's values, over the group's weight."""
        in_group = attribute.codes == group
        own = None if values is None else values[in_group]
        return np.bincount(rows.y[in_group], own, len(classes)) / group_weights[group]

    # The rows that are in no group have the last key.
    n_groups = np.count_nonzero(attribute.is_complete)
    a, b = _choose_pair(groups, attribute.keys[:n_groups], mean_sizes[:n_groups])
    clusters = _read_clusters(clustering, rows.labels, rows.outcomes.new_labels)
    # P(y | group) for each label y, and its product with r(y, group).
    shares_a, weighted_sizes_a = by_label(weights, a), by_label(sizes, a)
    shares_b, weighted_sizes_b = by_label(weights, b), by_label(sizes, b)

    # The mean size in a of each cluster, and then r(y, a). Where a has no rows, each
    # is filled in from the coarser mean.
    cluster_sizes_a = _divide(
        np.bincount(clusters, weights=weighted_sizes_a),
        np.bincount(clusters, weights=shares_a),
        fill=mean_sizes[a],
    )
    sizes_a = _divide(weighted_sizes_a, shares_a, fill=cluster_sizes_a[clusters])

    by_cluster = pd.Series(sizes_a).groupby(clusters)
    cluster_ranges = by_cluster.max() - by_cluster.min()
    only_in_b = np.flatnonzero((shares_a == 0) & (shares_b > 0))
    # The gap is split at what b's mean would be with a's size for each label.
    return GapDecomposition(
        groups=(attribute.keys[a], attribute.keys[b]),
        gap=float(mean_sizes[a] - mean_sizes[b]),
        label_mix=float((shares_a - shares_b) @ sizes_a),
        same_label=float(shares_b @ sizes_a - weighted_sizes_b.sum()),
        within_clusters=float(cluster_ranges.max()),
        across_clusters=float(np.ptp(cluster_sizes_a)),
        missing_labels=[classes[label] for label in only_in_b],
    )


def _divide(totals: Data, weights: Data, fill: Data) -> Floats:
    """Return the means, and `fill` for those without weight."""
    means = np.full(len(totals), fill)
    return np.divide(totals, weights, out=means, where=weights > 0)


def _choose_pair(
    pair: tuple[Any, Any] | None, keys: list[Any], mean_sizes: Floats
) -> tuple[int, int]:
    """Return the positions in `keys` of the two groups to compare."""
    if len(keys) < 2:
        raise ValueError(
            f"sensitive_features has only {preview(keys)}; a gap needs two."
        )
    if pair is None:
        # If all means are equal, argmax and argmin would give the same group.
        largest_first = np.argsort(-mean_sizes, kind="stable")
        return largest_first[0], largest_first[-1]
    is_pair = not isinstance(pair, str) and len(pair) == 2
    if not is_pair or any(key not in keys for key in pair):
        raise ValueError(f"groups must be two of {preview(keys)}; got {pair!r}.")
    return keys.index(pair[0]), keys.index(pair[1])


def _read_clusters(clustering: Any, classes: list[Any], new: list[Any]) -> Ints:
    """Number each label's cluster from 0."""
    if clustering is None:
        return np.zeros(len(classes) + len(new), dtype=np.intp)
    if isinstance(clustering, LabelClustered) and hasattr(clustering, "clusters_"):
        clustering = clustering.clusters_
    if not isinstance(clustering, Mapping | pd.Series):
        raise TypeError(
            "clustering must be a fitted LabelClustered, such as clf.partition_, or a "
            f"dict from label to cluster; got {clustering!r}."
        )
    lacking = [label for label in classes if label not in clustering]
    if lacking:
        raise ValueError(f"clustering has no cluster for {preview(lacking)}.")
    labels = [*classes, *new]
    is_named = np.array([label in clustering for label in labels])
    named = [clustering[label] for label in compress(labels, is_named)]
    named_codes, clusters = factorize(named, "clustering")
    # No partition has a cluster for a label that the model never saw.
    codes = np.full(len(labels), len(clusters))
    codes[is_named] = named_codes
    return codes
