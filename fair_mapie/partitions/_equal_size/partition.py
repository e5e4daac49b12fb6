"""The partition that gives every group the same mean set size."""

from dataclasses import replace
from numbers import Real
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from fair_mapie._compat import Interval, StrOptions, check_parameters
from fair_mapie._core.calibration import Calibration, count_by_group, groups_to_cover
from fair_mapie._core.ranks import (
    rows_for_steady_threshold,
    rows_needed,
    sort_into_spans,
)
from fair_mapie._core.scorer import CellScorer
from fair_mapie._core.table import ScoreTable
from fair_mapie._core.targets import Quantiles, Target
from fair_mapie._inputs.blocks import row_blocks
from fair_mapie._inputs.people import take
from fair_mapie._typing import Floats, Ints
from fair_mapie.partitions._base import BasePartition, show_thresholds
from fair_mapie.partitions._budget import BUDGET_REFUSALS, MEAN_SIZE, Budget
from fair_mapie.partitions._equal_size.curves import SizeCurves, SizeScale
from fair_mapie.partitions._equal_size.offsets import LabelShifts, SizeOffsets
from fair_mapie.partitions._equal_size.remaining_gap import check_remaining_gap
from fair_mapie.partitions._equal_size.solver import Constraint
from fair_mapie.partitions._messages import AT_THE_BOUND
from fair_mapie.partitions._sampling import sample_at_random

_CONSTRAINTS: dict[str, list[Any]] = {
    "guarantee": [StrOptions({"per_group", "marginal"})],
    "blind": ["boolean"],
    "intersect": ["boolean"],
    "max_gap": [Interval(Real, 0, np.inf, closed="both"), StrOptions({"auto"})],
    "mean_size": MEAN_SIZE,
}
# On this many rows, coverage at level 0.9 varies by a point between fits.
_ENOUGH_FOR_ONE_QUANTILE = 1000


class EqualSetSize(BasePartition):
    """Thresholds that give all groups one mean set size. Alias: ``"equal_set_size"``.

    It takes the smallest common size that covers enough, and easy cases keep smaller
    sets than hard ones. By default it stops short of that where the group with the
    largest sets would pay. Sizes are equal up to the sampling error of the smallest
    group, and heavily tied probabilities limit how equal they can get.
    :doc:`/equal_set_size` shows it at work, and :doc:`/benchmarks` has its costs.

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
        With two classes, the rule is one threshold on each label's probability,
        whatever the score, so that it keeps the order of risk.
    intersect : bool, default=True
        If False, several attributes are taken apart: sizes are equal by sex, by race,
        and so on, and not in each of their combinations.
    max_gap : "auto" or float, default="auto"
        ``"auto"`` goes towards parity as far as the largest group's mean size, plus a
        quarter of the gap, falls. :meth:`to_frame` says where it stopped. A number
        forces the gap, whoever pays: the groups' mean sizes may differ by that many
        labels. A large one leaves sets much like those of :class:`ByGroup`, or of
        :class:`Marginal`.
    mean_size : float, default=None
        With ``"marginal"``, spend this many labels on average in each group, as in
        :class:`Marginal`.
    min_group_size : int, default=0
        If `blind`, a group with fewer calibration rows, or people, sets no threshold,
        counts in no gap and gets no promise. `guarantee_` names it.

    Attributes
    ----------
    target_size_ : ndarray of shape (n_levels,)
        The common mean size; tied scores can add to it.
    needed_sizes_ : ndarray of shape (n_groups, n_levels)
        The mean size that each group needs for its own coverage; infinite where it
        has too few rows to tell.
    expected_gap_ : ndarray of shape (n_levels,)
        The gap in mean size to expect in a new batch as large as the calibration,
        sampling error included. If most of the gap stays, if covering a group widens
        it, or if no group gains, :class:`~fair_mapie.exceptions.SizeGapWarning` is
        raised, but not for a gap that ``"auto"`` chose to leave. With folds it is
        rougher: no row is new to all the models, so it can't show how they disagree.
    coverage_bound_ : float
        With `mean_size`, a 95% lower bound on the coverage, as in :class:`Marginal`.
    thresholds_ : ndarray of shape (n_groups, n_levels)
        Each group's threshold, or the median where rows have their own; if `blind`,
        that of all rows. A blind rule for two classes has one for each label, on
        ``1 - p``. :class:`BasePartition` lists the rest.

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

    def __init__(
        self,
        guarantee: Literal["per_group", "marginal"] = "per_group",
        *,
        blind: bool = False,
        intersect: bool = True,
        max_gap: float | Literal["auto"] = "auto",
        mean_size: float | None = None,
        min_group_size: int = 0,
    ) -> None:
        self.guarantee = guarantee
        self.blind = blind
        self.intersect = intersect
        self.max_gap = max_gap
        self.mean_size = mean_size
        self.min_group_size = min_group_size

    def check_settings(self, n_classes: int, n_groups: int) -> None:
        check_parameters(self, _CONSTRAINTS)
        if self.mean_size is not None and self._per_group:
            raise ValueError(
                "mean_size fixes the size, so it can't also cover each group. Use "
                f"EqualSetSize('marginal', mean_size={self.mean_size!r})."
            )

    def get_cells(self) -> list[Any]:
        return self.groups_ if self._per_group else ["all"]

    def assign_cells(self, proba: Floats, groups: Ints) -> Ints:
        return groups[:, None] if self._per_group else np.zeros((1, 1), dtype=np.intp)

    def split_rows(self, calibration: Calibration) -> tuple[Ints, Ints] | None:
        if self._uses_curves(calibration):
            # No threshold is below ByGroup's, whatever the curves are learned from.
            return None
        n_people = calibration.n_people
        if self._per_group:
            learning, setting = calibration.split(n_people // 2)
            _, tiny_rows = find_tiny_groups(calibration, learning)
            return learning, np.sort(np.append(setting, tiny_rows))
        # One pooled quantile needs fewer rows than the offsets of small groups do.
        to_spare = min(3 * n_people // 4, n_people - _ENOUGH_FOR_ONE_QUANTILE)
        return calibration.split(max(n_people // 2, to_spare))

    def learn(self, calibration: Calibration, rows: Ints) -> SizeScale:
        """Learn z, on which one threshold gives all groups one mean size."""
        if self._uses_curves(calibration):
            self._scale: SizeScale = SizeCurves(calibration, rows)
            return self._scale
        learning = without_tiny_groups(calibration, rows) if self._per_group else rows
        self._scale = self._learn_offsets(self._unnamed(calibration), learning)
        # With folds, all rows set the thresholds anyway.
        if self._per_group and calibration.folds is None:
            self._scale.tiny_groups = find_tiny_groups(calibration, rows)
        return self._scale

    def set_thresholds(
        self, table: ScoreTable, calibration: Calibration, rows: Ints
    ) -> Target:
        """Give everyone the largest size that any cell needs for its coverage."""
        levels = calibration.levels
        by_group = table if self._per_group else self._by_group(calibration, rows)
        self.needed_sizes_ = self._mean_sizes(by_group.thresholds(levels))
        self._group_counts = by_group.counts
        if self.mean_size is not None:
            self.target_size_ = np.full(len(levels), float(self.mean_size))
            return Budget(self.mean_size, self, calibration, rows)

        shared = self._cells_that_set_the_size(calibration, table.effective_counts)
        common_size = self._mean_sizes(table.thresholds(levels)[shared].max(axis=0))
        self.target_size_ = np.minimum(common_size, len(self.classes_))
        # On curves z is a size, so `max_gap` applies here. Offsets have allowed for it.
        slack = 0.0
        if self._uses_curves(calibration) and self.max_gap != "auto":
            slack = min(self.max_gap, len(self.classes_))
        own = self._per_group and not self.blind
        return Quantiles(table, levels, own=own, shared=shared, slack=slack)

    def describe_guarantee(self) -> str:
        if self.mean_size is not None:
            return AT_THE_BOUND
        return "in each group" if self._per_group else "overall"

    def fit(self, calibration: Calibration) -> Self:
        super().fit(calibration)
        # The rule's thresholds are on z. Users get them as scores.
        show_thresholds(self, self._thresholds_as_scores(calibration))
        if isinstance(self._scale, LabelShifts):
            self.cells_ = calibration.classes
            self.counts_ = np.bincount(calibration.y, minlength=2)
        else:
            self.cells_ = calibration.group_keys
            self.counts_ = self._group_counts
        if isinstance(self.rule_.target, Budget):
            self.coverage_bound_ = self.rule_.target.report(self)
        _, of_level = np.unique(self.levels_, return_inverse=True)
        stops = self._scale.stops
        stops = [stops[min(i, len(stops) - 1)] for i in of_level]
        self._stops = stops if self.max_gap == "auto" else []
        self.expected_gap_ = check_remaining_gap(
            self, self._unnamed(calibration), self._scale.optimism, stops
        )
        return self

    def to_frame(self) -> pd.DataFrame:
        """Show the groups, their counts and thresholds, and where ``"auto"`` stopped.

        Returns
        -------
        table : DataFrame of shape (n_cells * n_levels, 4 or 6)
            Columns ``cell``, ``confidence_level``, ``count`` and ``threshold``. With
            ``max_gap="auto"``, ``stopped_at`` is the share of the way from plain sets
            (0) to those of ``max_gap=0`` (1), and ``reason`` says why, with figures
            from the learning rows. With folds these are a summary, since each fold has
            a stop of its own.
        """
        table = super().to_frame()
        if self._stops:
            stops = self._stops * len(self.cells_)
            table["stopped_at"] = [stop.share for stop in stops]
            table["reason"] = [stop.reason for stop in stops]
        return table

    @property
    def _per_group(self) -> bool:
        return self.guarantee == "per_group"

    @property
    def _has_fixed_cells(self) -> bool:  # type: ignore[override]
        # Only curves give sets that contain ByGroup's.
        return isinstance(self._scale, SizeCurves)

    def _uses_curves(self, calibration: Calibration) -> bool:
        """Tell whether each group can have a threshold of its own that covers it."""
        return self._per_group and not self.blind and calibration.groups.ndim == 1

    def _unnamed(self, calibration: Calibration) -> Calibration:
        """Let the groups under `min_group_size` count in no gap, as missing ones do."""
        if not self.min_group_size:
            return calibration
        keys = list(calibration.group_keys)
        are_apart = calibration.groups.ndim == 2
        for group in self.small_groups_:
            keys[group] = (keys[group][0], None) if are_apart else None
        return replace(calibration, group_keys=keys)

    def _learn_offsets(self, calibration: Calibration, rows: Ints) -> SizeScale:
        if len(rows) < 2:
            calibration, rows = _made_up_rows(calibration)
        rows = sample_at_random(calibration, rows)
        constraints = self._constraints(calibration, rows)
        if self.blind and len(calibration.classes) == 2:
            return LabelShifts(calibration, rows, constraints, self.max_gap)
        return SizeOffsets(
            calibration, rows, constraints, blind=self.blind, max_gap=self.max_gap
        )

    def _constraints(self, calibration: Calibration, rows: Ints) -> list[Constraint]:
        """Return one for each distinct level, in rising order. A budget has one."""
        members = _members(calibration, rows) if self._per_group else {}
        exempt = self.small_groups_ if self.blind else calibration.missing_value_groups
        for group in exempt:
            members.pop(group, None)
        levels = np.unique(calibration.levels)
        if self.mean_size is not None:
            levels = levels[:1]
        weights = take(calibration.weights, rows)
        return [Constraint(level, members, self.mean_size, weights) for level in levels]

    def _thresholds_as_scores(self, calibration: Calibration) -> Floats:
        """Return each group's thresholds, or the median of those of its rows."""
        z = self._thresholds_by_group()
        if isinstance(self._scale, LabelShifts):
            return self._scale.to_scores(z.max(axis=0, keepdims=True))
        if isinstance(self._scale, SizeCurves):
            groups: Ints = np.arange(len(z))
            by_level = self._scale.invert(z.T[:, :, None], calibration.proba, groups)
            return by_level[:, :, 0].T

        assert isinstance(self._scale, SizeOffsets)
        by_row = np.empty((len(calibration.y), len(self.levels_)))
        for rows, proba in row_blocks(calibration.proba, checked=True):
            groups = calibration.groups[rows]
            own = self.rule_.thresholds_for(proba, groups).max(axis=2, keepdims=True)
            scores = self._scale.invert(own, proba, groups)
            assert scores is not None
            by_row[rows] = scores[:, :, 0].T
        if self.blind:
            return np.tile(_median(by_row), (len(z), 1))
        # A group without rows has no median, unless its sets are full anyway.
        medians = np.where(np.isposinf(z), np.inf, np.nan)
        for group, members in _members(calibration, np.arange(len(by_row))).items():
            medians[group] = _median(by_row[members])
        return medians

    def _thresholds_by_group(self) -> Floats:
        """Return each group's thresholds on z, of shape (n_groups, n_levels)."""
        n_groups, n_classes = len(self.groups_), len(self.classes_)
        # These cells don't depend on the probabilities, so any will do.
        proba = np.broadcast_to(1 / n_classes, (n_groups, n_classes))
        z = self.rule_.thresholds_for(proba, np.arange(n_groups)).max(axis=2)
        return np.broadcast_to(z.T, (n_groups, len(self.levels_)))

    def _cells_that_set_the_size(self, calibration: Calibration, counts: Ints) -> Ints:
        """Return the cells whose needs set the common size, the same at all levels."""
        cells: Ints = np.arange(len(counts))
        # A subclass's cells may not be the groups.
        are_groups = self.get_cells() == self.groups_
        if self.blind:
            # No cell can get a size of its own, so even a tiny one sets everyone's.
            if not are_groups:
                return cells
            rate = 1 - self.levels_.max()
            return cells[groups_to_cover(calibration, counts, rate, self.small_groups_)]
        if are_groups:
            # Rows without an attribute get their own size if that is larger.
            cells = np.delete(cells, calibration.missing_value_groups)
        enough = _rows_to_set_the_size(counts[cells].max(), self.levels_.max())
        return cells[counts[cells] >= enough]

    def _by_group(self, calibration: Calibration, rows: Ints) -> ScoreTable:
        """Tabulate the z of the true labels of `rows`, in their groups."""
        n_groups, name = len(self.groups_), type(self).__name__
        score, blind = calibration.score, self.blind
        scorer = CellScorer(score, self._scale, _own_group, n_groups, blind, name)
        return scorer.tabulate(calibration, rows)

    def _mean_sizes(self, thresholds: Floats) -> Floats:
        return np.where(thresholds < np.inf, self._scale.mean_sizes(thresholds), np.inf)

    def _refusals(self) -> dict[str, str]:
        return {} if self.mean_size is None else BUDGET_REFUSALS


def find_tiny_groups(calibration: Calibration, rows: Ints) -> tuple[Ints, Ints]:
    """Return the groups that have too few of the learning `rows`, and those rows.

    Nothing is learned from them, so that all of a tiny group's rows set its threshold.
    """
    enough = rows_for_steady_threshold(calibration.levels.max())
    is_tiny = count_by_group(calibration, rows) < enough
    in_tiny = is_tiny[calibration.group_columns[rows]].any(axis=1)
    return np.flatnonzero(is_tiny), rows[in_tiny]


def without_tiny_groups(calibration: Calibration, rows: Ints) -> Ints:
    """Drop the rows of tiny groups, until none of the groups that are left is tiny.

    Without the repeats, which other groups count as tiny would depend on the rows that
    were dropped first, and so would all that is learned.
    """
    while True:
        _, dropped = find_tiny_groups(calibration, rows)
        if not len(dropped):
            return rows
        if calibration.people is not None:
            # A person's other rows resemble those, so they go too.
            people = calibration.people
            dropped = rows[np.isin(people[rows], people[dropped])]
        rows = np.setdiff1d(rows, dropped, assume_unique=True)


def _members(calibration: Calibration, rows: Ints) -> dict[int, Ints]:
    """Return the positions in `rows` of each group that has any of them."""
    groups = calibration.group_columns[rows]
    order, spans = sort_into_spans(groups.ravel(), len(calibration.group_keys))
    by_group = [order[span] // groups.shape[1] for span in spans]
    return {group: own for group, own in enumerate(by_group) if len(own)}


def _own_group(proba: Floats, groups: Ints) -> Ints:
    return groups[:, None]


def _median(thresholds: Floats) -> Floats:
    # One of the values, since the mean of -inf and inf is NaN.
    return np.quantile(thresholds, 0.5, axis=0, method="higher")


def _made_up_rows(calibration: Calibration) -> tuple[Calibration, Ints]:
    """Return random rows of one group, where there is no real one to learn from.

    They teach no offsets, and give a scale that is as valid as any other.
    """
    n_rows, n_classes = 64, len(calibration.classes)
    proba = calibration.rng.dirichlet(np.ones(n_classes), n_rows)
    y = calibration.rng.integers(n_classes, size=n_rows)
    groups = calibration.groups[:1].repeat(n_rows, axis=0)
    made_up = replace(
        calibration,
        proba=proba,
        y=y,
        groups=groups,
        people=None,
        weights=None,
        is_new=None,
    )
    return made_up, np.arange(n_rows)


def _rows_to_set_the_size(largest_count: int, level: float) -> float:
    """Return how many rows a group needs in order to raise the others' size."""
    # In a smaller group, one outlier would set everyone's size.
    if largest_count >= rows_for_steady_threshold(level):
        return rows_for_steady_threshold(level)
    # All groups are that small, so take those with a finite threshold.
    if largest_count >= rows_needed(level):
        return rows_needed(level)
    # None has one. Take those with at least half as many rows as the largest.
    return largest_count / 2
