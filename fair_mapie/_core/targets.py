"""Targets: the thresholds that a partition sets on z."""

from collections.abc import Sequence
from functools import reduce
from typing import Any, TypeGuard

import numpy as np

from fair_mapie._core.table import ScoreTable
from fair_mapie._typing import Bools, Data, Floats, Ints


class Target:
    """Thresholds that a partition found in its own way.

    Such sets have no p-values. With several folds, a label is in the set if at least
    half of the models put it there.

    Parameters
    ----------
    thresholds : array-like of shape (n_cells, n_levels)
        A label is in the set if its z is within the threshold of one of its cells.

    Attributes
    ----------
    thresholds : ndarray of shape (n_cells, n_levels)
        The thresholds, to be read only.
    reads_weights : bool, default=False
        Set it to True if the thresholds allow for survey weights, as those of a
        :class:`ScoreTable` do. Otherwise `sample_weight` is refused.

    Examples
    --------
    >>> from fair_mapie.partitions import Target
    >>> Target([[0.8], [0.95]]).thresholds.shape
    (2, 1)
    """

    # The names and counts to show, for thresholds that aren't by the partition's cells.
    cells: list[Any] | None = None
    counts: Ints | None = None
    # For thresholds by combination of groups: the groups that have enough rows.
    large_groups: Bools | None = None
    # If not, warnings of what stands in the way of coverage don't apply.
    aims_at_coverage = True
    reads_weights = False

    def __init__(self, thresholds: Data) -> None:
        self.thresholds: Floats = np.array(thresholds, dtype=np.float64)
        self.thresholds.flags.writeable = False

    def for_rows(self, proba: Floats, groups: Ints, cells: Sequence[Ints]) -> Floats:
        """Give each label of some new rows its thresholds.

        Parameters
        ----------
        proba : ndarray of shape (n_samples, n_classes)
            Class probabilities.
        groups : ndarray of shape (n_samples,) or (n_samples, n_attributes)
            As in :class:`Calibration`; all 0 if the partition is blind.
        cells : list of ndarrays of shape (n_samples or 1, n_classes or 1)
            The labels' cells, by each attribute.

        Returns
        -------
        thresholds : ndarray of shape (n_levels, n_samples or 1, n_classes or 1)
            The largest of each label's cells, so that it is covered in all of them.
        """
        by_attribute = [self.thresholds.T.take(own, axis=1) for own in cells]
        return reduce(np.maximum, by_attribute)


class Quantiles(Target):
    """Conformal quantiles: each cell's own, or the largest of several.

    The sets then follow from ranks, so they have p-values, and with several folds they
    are cross-conformal. With another table, other levels or a subclass, they count as
    any other :class:`Target`.

    Parameters
    ----------
    table : ScoreTable
        The table that :meth:`BasePartition.set_thresholds` got.
    levels : ndarray of shape (n_levels,)
        The confidence levels.
    own : bool, default=True
        Whether each cell gets at least its own quantile.
    shared : array-like of int, default=()
        Every cell gets at least the quantiles of these cells, less `slack`.
    slack : float, default=0
        See `shared`.
    certainty : float, default=None
        As in :meth:`ScoreTable.thresholds`. Such sets have no p-values.

    Examples
    --------
    >>> import numpy as np
    >>> from fair_mapie.partitions import Quantiles, ScoreTable
    >>> table = ScoreTable(np.arange(18.0), np.repeat([0, 1], 9), 2)
    >>> Quantiles(table, np.array([0.9])).thresholds.tolist()
    [[8.0], [17.0]]
    >>> Quantiles(table, np.array([0.9]), shared=[1], slack=2).thresholds.tolist()
    [[15.0], [17.0]]
    """

    reads_weights = True

    def __init__(
        self,
        table: ScoreTable,
        levels: Floats,
        *,
        own: bool = True,
        shared: Data = (),
        slack: float = 0,
        certainty: float | None = None,
    ) -> None:
        self._source = (table, levels) if certainty is None else None
        self._own = own
        self._shared = np.array(shared, dtype=np.intp)
        self._slack = slack
        if not own and not len(self._shared):
            raise ValueError("With own=False, Quantiles needs some shared cells.")
        quantiles = table.thresholds(levels, certainty)
        thresholds = np.full(quantiles.shape, -np.inf)
        for cells, allowance in comparisons(self, [np.arange(len(quantiles))]):
            thresholds = np.maximum(thresholds, quantiles[cells.ravel()] - allowance)
        super().__init__(thresholds)

    def for_rows(self, proba: Floats, groups: Ints, cells: Sequence[Ints]) -> Floats:
        if self._own:
            return super().for_rows(proba, groups, cells)
        # All cells have the same thresholds, so rows need none of their own.
        return self.thresholds[0][:, None, None]

    def __getstate__(self) -> dict[str, Any]:
        # With folds, the table would double the size of a pickle.
        return vars(self) | {"_source": None}


def comparisons(target: Quantiles, cells: Sequence[Ints]) -> list[tuple[Ints, float]]:
    """State the rule, from which both thresholds and p-values follow.

    `cells` are the labels' own, by each attribute. A label is in the set if, for any
    returned pair, its z plus the slack is within the quantile of those cells.
    """
    own = [(column, 0.0) for column in cells if target._own]
    return own + [(np.array([[cell]]), target._slack) for cell in target._shared]


def follows_ranks(
    target: Target, table: ScoreTable, levels: Floats
) -> TypeGuard[Quantiles]:
    """Tell whether the ranks in `table` give the same sets as the target does."""
    # A subclass may give rows other thresholds than its ranks imply.
    if type(target) is not Quantiles or target._source is None:
        return False
    own_table, own_levels = target._source
    return own_table is table and np.array_equal(own_levels, levels)
