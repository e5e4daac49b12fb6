"""Partitions that pool labels, or groups, whose scores look alike."""

from abc import abstractmethod
from functools import cache
from numbers import Integral, Real
from typing import Any, Literal

import numpy as np
from sklearn.cluster import KMeans
from threadpoolctl import ThreadpoolController

from fair_mapie._compat import Interval, StrOptions, check_parameters
from fair_mapie._core.calibration import Calibration
from fair_mapie._core.ranks import rows_needed
from fair_mapie._core.table import ScoreTable
from fair_mapie._core.transform import Pooling, Transform
from fair_mapie._typing import Floats, Ints
from fair_mapie.partitions._base import BasePartition

_CONSTRAINTS: dict[str, list[Any]] = {
    "n_clusters": [Interval(Integral, 1, None, closed="left")],
    "clustering_size": [Interval(Real, 0, 1, closed="neither")],
    "min_samples": [Interval(Integral, 1, None, closed="left")],
    "rare": [StrOptions({"cell", "pooled"})],
}
# The quantiles of its scores that describe a key, beside the confidence levels.
_QUANTILES = (0.5, 0.6, 0.7, 0.8, 0.9)
# Finding the thread pools takes longer than the clustering.
_thread_pools = cache(ThreadpoolController)


class _Clustered(BasePartition):
    """Clusters keys (labels or groups) on some rows, and calibrates on the others."""

    def __init__(
        self,
        n_clusters: int = 3,
        *,
        clustering_size: float = 0.3,
        min_samples: int = 10,
        rare: Literal["cell", "pooled"] = "cell",
    ) -> None:
        self.n_clusters = n_clusters
        self.clustering_size = clustering_size
        self.min_samples = min_samples
        self.rare = rare

    @abstractmethod
    def _read_keys(self, calibration: Calibration) -> tuple[Ints, list[Any]]:
        """Return each row's key as a position, or -1 for none, and the keys."""

    @property
    def clusters_(self) -> dict[Any, str | None]:
        """The name of each label's or group's cell."""
        # Stored as pairs, since skops can't save tuples as keys.
        return dict(self._clusters)

    def check_settings(self, n_classes: int, n_groups: int) -> None:
        check_parameters(self, _CONSTRAINTS)

    def split_rows(self, calibration: Calibration) -> tuple[Ints, Ints]:
        return calibration.split(round(self.clustering_size * calibration.n_people))

    def learn(self, calibration: Calibration, rows: Ints) -> Transform | None:
        codes, keys = self._read_keys(calibration)
        scores = calibration.scores[rows]
        table = calibration.tabulate(rows, scores, codes[rows], len(keys))
        cells = self._cluster(table, calibration.rng)
        self.n_clusters_ = int(cells.max()) + 1
        names: list[str | None] = [f"cluster {i}" for i in range(self.n_clusters_)]

        absent = np.bincount(codes[codes >= 0], minlength=len(keys)) == 0
        rare = (cells < 0) & ~absent
        n_rare = int(table.counts[rare].sum())
        if self._rare_keys_join_a_cluster(calibration, len(rows), n_rare):
            cells[rare] = self.n_clusters_ - 1
        elif rare.any():
            cells[rare] = len(names)
            names.append("rare")

        # Nothing is known of an absent key, so each is an empty cell of its own. The
        # missing value gets one too, so that the clusters hold only those who answered.
        cells[absent] = len(names) + np.arange(absent.sum())
        for i in np.flatnonzero(absent):
            names.append(None if keys[i] is None else f"absent: {keys[i]}")

        self._has_all_rows = bool(codes.min() >= 0)
        self.cells_ = names
        self.key_cells_ = cells
        self._clusters = [(k, names[cell]) for k, cell in zip(keys, cells, strict=True)]
        if self.rare == "pooled" and "rare" in names:
            return Pooling(names.index("rare"))
        return None

    def get_cells(self) -> list[Any]:
        return self.cells_

    def describe_guarantee(self) -> str:
        if self.rare == "pooled":
            return "in each cluster, except for rare keys"
        # New labels, and rows without a group, are in no cluster.
        overall = ", so overall" if self._has_all_rows else ""
        return f"in each cluster{overall}"

    def _rare_keys_join_a_cluster(
        self, calibration: Calibration, n_clustering: int, n_rare: int
    ) -> bool:
        """Tell whether a cell of their own would be too small for a threshold."""
        if self.rare != "cell" or self.n_clusters_ == 0:
            return False
        n_setting = len(calibration.y)
        if calibration.folds is None:
            n_setting -= n_clustering
        # Judged from the clustering rows: the others must not shape their own cells.
        expected = n_rare * n_setting / n_clustering
        return expected < rows_needed(self.levels_.max())

    def _cluster(self, table: ScoreTable, rng: np.random.Generator) -> Ints:
        """Number the keys' clusters from easiest to hardest. Rare keys get -1."""
        clusters = np.full(len(table.counts), -1)
        common = np.flatnonzero(table.counts >= self.min_samples)
        if not len(common):
            return clusters

        # One clustering serves all levels, so that the sets nest.
        profiles = table.sample_quantiles(np.union1d(_QUANTILES, self.levels_), common)
        # A custom score may be infinite, which k-means can't take.
        ceiling = np.abs(profiles[np.isfinite(profiles)]).max(initial=1)
        profiles = profiles.clip(-ceiling, ceiling)
        # Distinct profiles in sorted order: the result can't depend on the keys' names.
        profiles, profile_of = np.unique(profiles.round(6), axis=0, return_inverse=True)
        profile_of = profile_of.ravel()
        # A quantile's precision grows with the square root of the count.
        weights = np.bincount(profile_of, np.sqrt(table.counts[common]))

        kmeans = KMeans(
            min(self.n_clusters, len(profiles)),
            n_init=10,
            random_state=int(rng.integers(2**31)),
        )
        # On so few points, threads only wait for each other.
        with _thread_pools().limit(limits=1):
            kmeans.fit(profiles, sample_weight=weights)
        easiest_first = np.lexsort(kmeans.cluster_centers_.T)
        new_numbers = np.argsort(easiest_first)
        clusters[common] = new_numbers[kmeans.labels_[profile_of]]
        return clusters


class LabelClustered(_Clustered):
    """A threshold for each cluster of labels. Alias: ``"label_clustered"``.

    Coverage holds in each cluster, so overall. Some calibration rows describe each
    label by quantiles of its scores, k-means clusters the labels, and the other rows
    set the thresholds (Ding et al. 2023, arXiv 2306.09335).

    Parameters
    ----------
    n_clusters : int, default=3
        The number of clusters, capped at the number of distinct labels to cluster.
    clustering_size : float, default=0.3
        The share of the calibration rows that is spent on clustering. With several
        folds none is: each fold's clusters come from the other folds.
    min_samples : int, default=10
        A label with fewer clustering rows is rare, and is not clustered.
    rare : {"cell", "pooled"}, default="cell"
        With ``"cell"``, rare labels share a cell, or join the hardest cluster if that
        cell would be too small. ``"pooled"`` gives them the threshold of all rows, as
        the papers do; that loses the guarantee, and is for reproducing them.

    Attributes
    ----------
    clusters_ : dict of length n_classes
        The name of each label's cell. Clusters are numbered from easiest to hardest.
    n_clusters_ : int
        The number of clusters found. :class:`BasePartition` lists the rest.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from fair_mapie import FairConformalClassifier
    >>> from fair_mapie.partitions import LabelClustered
    >>> partition = LabelClustered(2, min_samples=5)
    >>> clf = FairConformalClassifier(GaussianNB(), partition, random_state=0)
    >>> clf.fit(*load_digits(return_X_y=True)).partition_.cells_
    ['cluster 0', 'cluster 1']
    """

    def assign_cells(self, proba: Floats, groups: Ints) -> Ints:
        return self.key_cells_[None, :]

    def _read_keys(self, calibration: Calibration) -> tuple[Ints, list[Any]]:
        if calibration.is_new is None:
            return calibration.y, calibration.classes
        return np.where(calibration.is_new, -1, calibration.y), calibration.classes


class GroupClustered(_Clustered):
    """A threshold for each cluster of groups. Alias: ``"group_clustered"``.

    Coverage holds in each cluster, so overall. It is :class:`LabelClustered` with
    groups in the place of labels, and needs the groups at prediction too.

    Parameters
    ----------
    n_clusters : int, default=2
        The number of clusters, capped at the number of distinct groups to cluster.
    clustering_size : float, default=0.3
        The share of the calibration rows that is spent on clustering.
    min_samples : int, default=10
        A group with fewer clustering rows is rare, and is not clustered.
    rare : {"cell", "pooled"}, default="cell"
        As in :class:`LabelClustered`.

    Attributes
    ----------
    clusters_ : dict of length n_groups
        The name of each group's cell. Clusters are numbered from easiest to hardest.
    n_clusters_ : int
        The number of clusters found. :class:`BasePartition` lists the rest.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from fair_mapie import FairConformalClassifier
    >>> from fair_mapie.partitions import GroupClustered
    >>> X, y = load_digits(return_X_y=True)
    >>> clf = FairConformalClassifier(GaussianNB(), GroupClustered(), random_state=0)
    >>> clf = clf.fit(X, y, sensitive_features=["a", "b", "c"] * 599)
    >>> list(clf.partition_.clusters_)
    ['a', 'b', 'c']
    """

    uses_groups = True

    def __init__(
        self,
        n_clusters: int = 2,
        *,
        clustering_size: float = 0.3,
        min_samples: int = 10,
        rare: Literal["cell", "pooled"] = "cell",
    ) -> None:
        self.n_clusters = n_clusters
        self.clustering_size = clustering_size
        self.min_samples = min_samples
        self.rare = rare

    def assign_cells(self, proba: Floats, groups: Ints) -> Ints:
        return self.key_cells_[groups][:, None]

    def _read_keys(self, calibration: Calibration) -> tuple[Ints, list[Any]]:
        lacks_group = np.isin(calibration.groups, calibration.missing_value_groups)
        return np.where(lacks_group, -1, calibration.groups), calibration.group_keys
