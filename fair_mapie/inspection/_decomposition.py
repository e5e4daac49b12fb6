"""Where a gap in set size between two groups comes from."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fair_mapie._inputs import (
    factorize,
    preview,
)
from fair_mapie._typing import Data, Floats, Ints
from fair_mapie.inspection._rows import AuditRows
from fair_mapie.metrics._cells import Cells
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
        The groups; several columns give their intersection, keyed by tuple.
    groups : tuple of length 2, default=None
        The pair to compare. None takes those with the largest and the smallest sets.
    clustering : LabelClustered or dict, default=None
        A fitted partition, such as ``clf.partition_``, or each label's cluster. None
        puts all labels in one cluster.
    labels : array-like of shape (n_classes,), default=None
        The label of each column: the estimator's `classes_`.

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
    rows = AuditRows.read(y_true, y_pred, sensitive_features, labels)
    outcomes, (encoded,) = rows.outcomes, rows.attributes
    if outcomes.y is None or (classes := outcomes.labels) is None:
        raise ValueError("A decomposition by true label needs y_true; got None.")
    cells = Cells.from_rows(encoded.codes, outcomes.y)
    totals = cells.add_up(outcomes.sizes)
    whole = Cells.from_rows(cells.groups)
    n_rows = whole.add_up(cells.counts)
    means = whole.add_up(totals) / n_rows
    a, b = _choose_pair(groups, encoded.keys, means)
    clusters = _read_clusters(clustering, classes)

    def by_label(group: int) -> tuple[Floats, Floats]:
        """Return P(y | group), and its product with r(y, group)."""
        own = cells.groups == group
        share, mass = np.zeros((2, len(classes)))
        share[cells.strata[own]] = cells.counts[own] / n_rows[group]
        mass[cells.strata[own]] = totals[own] / n_rows[group]
        return share, mass

    (share_a, mass_a), (share_b, mass_b) = by_label(a), by_label(b)
    cluster_share = np.bincount(clusters, share_a)
    cluster_size = _divide(np.bincount(clusters, mass_a), cluster_share, means[a])
    size_a = _divide(mass_a, share_a, cluster_size[clusters])
    by_cluster = pd.Series(size_a).groupby(clusters)
    return GapDecomposition(
        groups=(encoded.keys[a], encoded.keys[b]),
        gap=float(means[a] - means[b]),
        label_mix=float((share_a - share_b) @ size_a),
        same_label=float(share_b @ size_a - mass_b.sum()),
        within_clusters=float((by_cluster.max() - by_cluster.min()).max()),
        across_clusters=float(np.ptp(cluster_size)),
        missing_labels=[
            classes[i] for i in np.flatnonzero((share_a == 0) & (share_b > 0))
        ],
    )


def _divide(totals: Data, weights: Data, fill: Data) -> Floats:
    return np.divide(
        totals, weights, out=np.zeros(len(totals)) + fill, where=weights > 0
    )


def _choose_pair(
    pair: tuple[Any, Any] | None, keys: list[Any], means: Floats
) -> tuple[int, int]:
    if len(keys) < 2:
        raise ValueError(
            f"sensitive_features has only {preview(keys)}; a gap needs two."
        )
    if pair is None:
        order = np.argsort(-means, kind="stable")
        return order[0], order[-1]
    if isinstance(pair, str) or len(pair) != 2 or any(key not in keys for key in pair):
        raise ValueError(f"groups must be two of {preview(keys)}; got {pair!r}.")
    return keys.index(pair[0]), keys.index(pair[1])


def _read_clusters(clustering: Any, classes: list[Any]) -> Ints:
    if clustering is None:
        return np.zeros(len(classes), dtype=np.intp)
    if isinstance(clustering, LabelClustered) and hasattr(clustering, "clusters_"):
        clustering = clustering.clusters_
    if not isinstance(clustering, Mapping | pd.Series):
        raise TypeError(
            "clustering must be a fitted LabelClustered, such as clf.partition_, or a "
            f"dict from label to cluster; got {clustering!r}."
        )
    if lacking := [label for label in classes if label not in clustering]:
        raise ValueError(f"clustering has no cluster for {preview(lacking)}.")
    return factorize([clustering[label] for label in classes], "clustering")[0]
