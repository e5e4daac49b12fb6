"""The partition that gives every group the same mean set size."""

from collections.abc import Iterator
from numbers import Real
from typing import Any, ClassVar, Literal, Self

import numpy as np

from fair_mapie._compat import Interval, StrOptions
from fair_mapie._core.calibration import Calibration
from fair_mapie._core.ranks import (
    ScoreTable,
    rows_for_steady_threshold,
    rows_needed,
)
from fair_mapie._inputs import row_blocks
from fair_mapie._typing import Bools, Floats, Ints
from fair_mapie.conformity_scores import BaseScore
from fair_mapie.partitions._base import BasePartition
from fair_mapie.partitions._remaining_gap import check_remaining_gap
from fair_mapie.partitions._size_curves import SizeCurves
from fair_mapie.partitions._size_offsets import SizeOffsets


class EqualSetSize(BasePartition):
    """Thresholds that give all groups one mean set size. Alias: ``"equal_set_size"``.

    It takes the smallest common size that covers enough. Sizes are equal up to the
    sampling error of the smallest group, and heavily tied probabilities limit how
    equal they can get. :doc:`/equal_set_size` has the method and its costs.

    Parameters
    ----------
    guarantee : {"per_group", "marginal"}, default="per_group"
        ``"per_group"`` covers each group, and so gives everyone the size that the
        hardest group needs. A tiny group (under 19 rows at level 0.9) gets its own
        size if that is larger, and raises nobody else's unless `blind`.
        ``"marginal"`` covers overall with smaller sets, but can leave a hard group
        well below the level.
    blind : bool, default=False
        If True, the groups are read at calibration only. A set then depends on the
        probabilities alone, and is adjusted for what they reveal about the groups.
    intersect : bool, default=True
        If False, several attributes are taken apart: sizes are equal by sex, by race,
        and so on, and not in each of their combinations.
    max_gap : float, default=0
        The number of labels by which the groups' mean sizes may differ. A large value
        leaves sets much like those of :class:`ByGroup`, or of :class:`Marginal`.

    Attributes
    ----------
    target_size_ : ndarray of shape (n_levels,)
        The common mean size; tied scores can add to it.
    needed_sizes_ : ndarray of shape (n_groups, n_levels)
        The mean size that each group needs for its own coverage; infinite where it
        has too few rows to tell.
    expected_gap_ : ndarray of shape (n_levels,)
        The gap in mean size to expect on new rows, sampling error included. If most of
        the gap stays, :class:`~fair_mapie.exceptions.SizeGapWarning` is raised.
    thresholds_ : ndarray of shape (n_groups, n_levels)
        Each group's threshold, or the median where rows have their own; if `blind`,
        that of all rows.
        :class:`BasePartition` lists the rest.

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from fair_mapie import FairConformalClassifier
    >>> from fair_mapie.metrics import set_size_difference
    >>> from fair_mapie.partitions import EqualSetSize
    >>> X, y = make_classification(20_000, n_classes=5, n_informative=6, random_state=0)
    >>> group = X[:, 0] > 0
    >>> clf = FairConformalClassifier(GaussianNB(), EqualSetSize(), random_state=0)
    >>> clf = clf.fit(X, y, sensitive_features=group)
    >>> mask = clf.predict_mask(X, sensitive_features=group)
    >>> set_size_difference(y, mask, sensitive_features=group) < 0.1
    True
    """

    uses_groups = True
    parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "guarantee": [StrOptions({"per_group", "marginal"})],
        "blind": ["boolean"],
        "intersect": ["boolean"],
        "max_gap": [Interval(Real, 0, np.inf, closed="both")],
    }

    def __init__(
        self,
        guarantee: Literal["per_group", "marginal"] = "per_group",
        *,
        blind: bool = False,
        intersect: bool = True,
        max_gap: float = 0,
    ) -> None:
        self.guarantee = guarantee
        self.blind = blind
        self.intersect = intersect
        self.max_gap = max_gap

    @property
    def proved_across_folds(self) -> bool:
        return self._per_group and isinstance(self._scale, SizeCurves)

    def describe_guarantee(self) -> str:
        return "in each group" if self._per_group else "overall"

    def get_cells(self) -> list[Any]:
        return self.groups_

    def assign_cells(self, proba: Floats, groups: Ints) -> Ints:
        return groups if groups.ndim == 2 else groups[:, None]

    def fit(self, calibration: Calibration) -> Self:
        super().fit(calibration)
        self.expected_gap_ = check_remaining_gap(self, calibration, self.max_gap)
        return self

    def split_rows(self, calibration: Calibration) -> tuple[Ints, Ints] | None:
        n = calibration.n_people
        if self._has_curves(calibration):
            # Per group, no threshold is below ByGroup's, whatever the curves are.
            return None if self._per_group else calibration.split(n // 2)
        # One pooled quantile needs fewer rows than the offsets of small groups do.
        spare = 0 if self._per_group else min(3 * n // 4, n - 1000)
        return calibration.split(max(n // 2, spare))

    def learn(self, calibration: Calibration, rows: Ints) -> None:
        self._scale: SizeCurves | SizeOffsets
        self._spared = rows[:0], np.zeros(len(self.groups_), dtype=bool)
        if self._has_curves(calibration):
            self._scale = SizeCurves(calibration, rows)
            return
        if self._per_group:
            rows = self._spare_tiny_groups(calibration, rows)
        self._scale = SizeOffsets(
            calibration,
            rows,
            blind=self.blind,
            per_group=self._per_group,
            max_gap=self.max_gap,
        )

    def tabulate_scores(self, calibration: Calibration, rows: Ints) -> ScoreTable:
        """Tabulate the sizes that rows need, in each group and in one pooled cell."""
        cells = self.assign_cells(calibration.proba, calibration.groups[rows])
        if not self._per_group:
            cells = np.column_stack([cells, np.full(len(rows), len(self.groups_))])
        elif calibration.folds is None:
            spared, tiny = self._spared
            own = self.assign_cells(calibration.proba, calibration.groups[spared])
            cells = np.vstack([cells, np.where(tiny[own], own, -1)])
            rows = np.append(rows, spared)
        scores, groups = calibration.scores[rows, None], calibration.groups[rows]
        if isinstance(self._scale, SizeCurves):
            sizes = self._scale.to_sizes(scores, groups)
        else:
            sizes = np.empty(scores.shape)
            for part, block in row_blocks(calibration.proba, rows, checked=True):
                sizes[part] = self._scale.to_sizes(scores[part], block, groups[part])
        return calibration.tabulate(rows, sizes[:, 0], cells, len(self.groups_) + 1)

    def set_thresholds(self, table: ScoreTable, calibration: Calibration) -> None:
        needs = table.thresholds(self.levels_)
        self.needed_sizes_ = needs[:-1]
        self._leaders = self._choose_leaders(table.counts)
        common = needs[self._leaders].max(axis=0)
        self.target_size_ = np.minimum(common, len(self.classes_))
        self._sizes = np.tile(common, (len(self.groups_), 1))
        if self._own_sizes:
            self._sizes = np.maximum(self.needed_sizes_, common - self._slack)
        self.counts_ = table.counts[:-1]

        if isinstance(self._scale, SizeCurves):
            self.thresholds_ = self._scale.to_thresholds(self._sizes)
        else:
            self.thresholds_ = self._median_thresholds(calibration)

    def select_labels(
        self, proba: Floats, groups: Ints, score: BaseScore, out: Bools
    ) -> None:
        score.select(proba, self._row_thresholds(proba, groups).T[..., None], out)

    def compare_scores(
        self, proba: Floats, groups: Ints, score: BaseScore
    ) -> Iterator[tuple[Floats, Ints]]:
        scores = score.checked_scores(proba)
        if isinstance(self._scale, SizeCurves):
            sizes = self._scale.to_sizes(scores, groups)
        else:
            sizes = self._scale.to_sizes(scores, proba, groups, new=True)
        for own in self.assign_cells(proba, groups).T if self._own_sizes else ():
            yield sizes, own[:, None]
        for leader in self._leaders:
            yield sizes + self._slack, np.array([[leader]])

    @property
    def _per_group(self) -> bool:
        return self.guarantee == "per_group"

    @property
    def _own_sizes(self) -> bool:
        """Whether a group's size may follow its own need."""
        return self._per_group and not self.blind

    @property
    def _slack(self) -> float:
        """How far below the common size a group may stay. Offsets need no slack."""
        has_slack = self._per_group and isinstance(self._scale, SizeCurves)
        return min(self.max_gap, 2 * len(self.classes_)) if has_slack else 0

    @property
    def _enough(self) -> int:
        # With fewer rows, one outlier would set everyone's size.
        return rows_for_steady_threshold(self.levels_.max())

    def _has_curves(self, calibration: Calibration) -> bool:
        """Tell whether one threshold for each group can do the job."""
        known_and_disjoint = not self.blind and calibration.groups.ndim == 1
        return known_and_disjoint and (self._per_group or self.max_gap == 0)

    def _spare_tiny_groups(self, calibration: Calibration, rows: Ints) -> Ints:
        """Learn nothing from tiny groups, so that all their rows can calibrate."""
        cells = self.assign_cells(calibration.proba, calibration.groups)

        def find_tiny(rows: Ints) -> Bools:
            scores, n_groups = calibration.scores[rows], len(self.groups_)
            table = calibration.tabulate(rows, scores, cells[rows], n_groups)
            return table.counts < self._enough

        self._spared = rows, find_tiny(rows)
        # Repeated, or which other groups count as tiny would depend on those rows.
        while (dropped := find_tiny(rows)[cells[rows]].any(axis=1)).any():
            rows = rows[~dropped]
        return rows

    def _choose_leaders(self, counts: Ints) -> Ints:
        """Return the cells whose needs set the common size, the same at all levels."""
        if not self._per_group:
            return np.array([len(self.groups_)])
        counts = counts[:-1]
        if self.blind:
            return np.arange(len(counts))
        bars = self._enough, rows_needed(self.levels_.max()), counts.max() / 2
        return np.flatnonzero(counts >= next(b for b in bars if b <= counts.max()))

    def _row_thresholds(self, proba: Floats, groups: Ints) -> Floats:
        """Return thresholds of shape (n_samples, n_levels)."""
        if isinstance(self._scale, SizeCurves):
            return self.thresholds_.take(groups, axis=0)
        sizes = self._sizes[:1]
        if self._own_sizes:
            sizes = self._sizes[self.assign_cells(proba, groups)].max(axis=1)
        return self._scale.to_thresholds(sizes, proba, groups)

    def _median_thresholds(self, calibration: Calibration) -> Floats:
        by_row = np.empty((len(calibration.y), len(self.levels_)))
        for rows, block in row_blocks(calibration.proba, checked=True):
            by_row[rows] = self._row_thresholds(block, calibration.groups[rows])
        cells = self.assign_cells(calibration.proba, calibration.groups)
        medians = np.where(np.isinf(self._sizes), np.inf, np.nan)
        for group in np.unique(cells):
            own = by_row[(cells == group).any(axis=1) | self.blind]
            medians[group] = np.quantile(own, 0.5, axis=0, method="higher")
        return medians
