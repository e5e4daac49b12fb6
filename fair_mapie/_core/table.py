"""Calibration scores in their cells, from which all quantiles and p-values come."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy.stats import binom

from fair_mapie._core import ranks
from fair_mapie._core.weightings import (
    Weighting,
    effective_counts,
    weigh_people,
    weigh_rows,
)
from fair_mapie._typing import Floats, Ints

# Sums of weights are compared at this many decimals, so that 3 * (1 / 3) is 1.
_DECIMALS = 7


class ScoreTable:
    """Calibration scores, sorted within cells. It takes every conformal quantile.

    Parameters
    ----------
    scores : ndarray of shape (n_samples,)
        The scores of the true labels.
    cells : ndarray of shape (n_samples,)
        The cell of each score.
    n_cells : int
        The number of cells.
    people : ndarray of shape (n_samples,), default=None
        The person behind each score. A person's scores in a cell count as one.
    rows_of_person : ndarray of shape (n_samples,), default=None
        How many rows that person has in all. By default, as many as scores.
    weightings : list of ndarray of shape (n_samples,) or None, default=(None,)
        Positive weights for the scores, or None for equal ones. With several entries,
        a threshold is the largest that any of them gives.

    Attributes
    ----------
    counts : ndarray of shape (n_cells,)
        The number of people in each cell.
    sizes : ndarray of shape (n_cells,)
        The number of rows in each cell.
    effective_counts : ndarray of shape (n_cells,)
        The n of each cell's rank rule. Unequal weights put it below `counts`.
    even_counts : ndarray of shape (n_cells,)
        How many people with equal numbers of rows each cell is worth.

    Examples
    --------
    >>> import numpy as np
    >>> from fair_mapie.partitions import ScoreTable
    >>> table = ScoreTable(np.arange(1.0, 20), np.zeros(19, int), 1)
    >>> table.thresholds(np.array([0.9, 0.99]))
    array([[18., inf]])
    """

    def __init__(
        self,
        scores: Floats,
        cells: Ints,
        n_cells: int,
        people: Ints | None = None,
        rows_of_person: Ints | None = None,
        weightings: Sequence[Floats | None] = (None,),
    ) -> None:
        by_score = np.argsort(scores)
        order = by_score[ranks.sort_by_cell(cells[by_score], n_cells)]
        # Cell after cell, rising within each. The order of the rows isn't kept.
        self._scores = scores[order]
        self.sizes = np.bincount(cells, minlength=n_cells)
        self._starts = self.sizes.cumsum() - self.sizes
        self.counts: Ints = self.sizes
        self.even_counts: Floats = self.sizes.astype(np.float64)

        weights = [None if own is None else own[order] for own in weightings]
        # Empty if all scores count the same.
        self._weightings: list[Weighting] = []
        if people is not None:
            if rows_of_person is None:
                rows_of_person = np.bincount(people)[people]
            self._weightings, self.counts, self.even_counts = weigh_people(
                weights, cells[order], n_cells, people[order], rows_of_person[order]
            )
        elif any(own is not None for own in weights):
            self._weightings = weigh_rows(weights, cells[order], n_cells)

        self.effective_counts = self.counts
        for own in self._weightings:
            counts = effective_counts(own.sums, own.squares).astype(np.intp)
            self.effective_counts = np.minimum(self.effective_counts, counts)

    def thresholds(self, levels: Floats, certainty: float | None = None) -> Floats:
        """Return each cell's ceil((n + 1) * level)-th smallest score.

        Parameters
        ----------
        levels : ndarray of shape (n_levels,)
            The confidence levels.
        certainty : float, default=None
            If given, take the lowest rank that covers the level with this chance. That
            needs independent rows of equal weight.

        Returns
        -------
        thresholds : ndarray of shape (n_cells, n_levels)
            Infinite past n: the largest score in its place would cover too little.
        """
        thresholds = np.full((len(self.sizes), len(levels)), np.inf)
        for column, level in enumerate(levels):
            if certainty is not None:
                rank = binom.ppf(certainty, self.sizes, level).astype(np.intp) + 1
            elif self._weightings:
                each = [self._weighted_ranks(own, level) for own in self._weightings]
                rank = np.max(each, axis=0)
            else:
                rank = np.ceil(ranks.required_rank(self.sizes, level)).astype(np.intp)
            finite = (rank <= self.sizes) & (self.sizes > 0)
            places = self._starts + rank - 1
            thresholds[finite, column] = self._scores[places[finite]]
        return thresholds

    def sample_quantiles(self, shares: Floats, cells: Ints) -> Floats:
        """Describe cells by plain quantiles, which carry no guarantee.

        Parameters
        ----------
        shares : ndarray of shape (n_shares,)
            From 0 to 1.
        cells : ndarray of shape (n_described,)
            Cells that hold scores.

        Returns
        -------
        quantiles : ndarray of shape (n_described, n_shares)
            The nearest scores.
        """
        last = self.sizes[cells, None] - 1
        n_lower = np.rint(shares * last).astype(np.intp)
        return self._scores[self._starts[cells, None] + n_lower]

    def __getstate__(self) -> dict[str, Any]:
        # What is cached takes several times the room of the scores.
        return {k: v for k, v in vars(self).items() if k not in ("_pooled", "_keys")}

    def _weighted_ranks(self, weighting: Weighting, level: float) -> Ints:
        """Count each cell's scores whose own p-value is above 1 - level."""
        cells = np.repeat(np.arange(len(self.sizes)), self.sizes)
        counts = effective_counts(weighting.sums, weighting.squares)
        p = _weighted_p_value(
            weighting.tails[:-1], weighting.totals[cells], counts[cells]
        )
        n_inside = np.bincount(cells[p > 1 - level], minlength=len(counts))
        # If a score above all others is inside too, the threshold is past the end.
        unbounded = ranks.p_value(np.zeros(len(counts)), counts) > 1 - level
        return np.where(unbounded, self.sizes + 1, n_inside)

    def _count_lower(self, scores: Floats, cells: Ints) -> Ints:
        """Count the calibration scores below each new one, in that one's cell."""
        if cells.size == 1:
            start = self._starts[cells.item()]
            stop = start + self.sizes[cells.item()]
            return ranks.count_below(self._scores[start:stop], scores)
        keys = self._to_keys(scores, cells)
        return ranks.count_below(self._keys, keys) - self._starts[cells]

    def _to_keys(self, scores: Floats, cells: Ints) -> Ints:
        """Join cell and score in one integer, so that one search serves all cells."""
        pooled_ranks = ranks.count_below(self._pooled, scores)
        return cells.astype(np.int64) * len(self._pooled) + pooled_ranks

    @cached_property
    def _pooled(self) -> Floats:
        return np.sort(self._scores)

    @cached_property
    def _keys(self) -> Ints:
        cells = np.repeat(np.arange(len(self.sizes)), self.sizes)
        return self._to_keys(self._scores, cells)


def p_values(
    tables: Sequence[ScoreTable], scores: Iterable[Floats], cells: Iterable[Ints]
) -> Floats:
    """Rank new scores among the calibration scores of their cells.

    Each fold has a table, its own model's new scores, and their cells in that table.
    The folds' counts are added up, which with one fold is the plain rank rule.
    """
    folds = [
        (table, table._count_lower(own_scores, own_cells), own_cells)
        for table, own_scores, own_cells in zip(tables, scores, cells, strict=True)
    ]
    if not tables[0]._weightings:
        n_rows: Any = sum(table.sizes[own] for table, _, own in folds)
        n_lower: Any = sum(lower for _, lower, _ in folds)
        return ranks.p_value(n_rows - n_lower, n_rows)

    by_weighting = []
    for i in range(len(tables[0]._weightings)):
        tails = totals = sums = squares = np.zeros(1)
        for table, n_lower, own in folds:
            weighting = table._weightings[i]
            tail = weighting.tails[table._starts[own] + n_lower]
            tails = tails + np.where(n_lower < table.sizes[own], tail, 0)
            totals = totals + weighting.totals[own]
            sums = sums + weighting.sums[own]
            squares = squares + weighting.squares[own]
        counts = effective_counts(sums, squares)
        by_weighting.append(_weighted_p_value(tails, totals, counts))
    return np.max(by_weighting, axis=0)


def pooled_thresholds(
    tables: Sequence[ScoreTable], cells: Ints, levels: Floats
) -> Floats:
    """Return the highest score that is in the set, if all folds' models give it.

    `cells` has shape (n_folds, n_cases), and the result (n_levels, n_cases).
    """
    candidates = np.sort(np.concatenate([[np.inf], *(own._scores for own in tables)]))
    # A bisection for all cases at once. The lowest candidate always has a p-value of 1.
    inside = np.zeros((len(levels), cells.shape[1]), dtype=np.intp)
    outside = np.full(inside.shape, len(candidates))
    while (outside - inside > 1).any():
        middle = (inside + outside) // 2
        p = p_values(tables, [candidates[middle]] * len(tables), list(cells))
        passes = p > 1 - levels[:, None]
        inside = np.where(passes, middle, inside)
        outside = np.where(passes, outside, middle)
    return candidates[inside]


def _weighted_p_value(tails: Floats, totals: Floats, counts: Floats) -> Floats:
    """Apply the rank rule to weights, scaled so that a cell's add up to its count."""
    scale = np.divide(counts, totals, out=np.zeros(totals.shape), where=totals > 0)
    return ranks.p_value((tails * scale).round(_DECIMALS), counts)
