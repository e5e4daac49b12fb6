"""The rank rule, on which every guarantee rests."""

from collections.abc import Iterable, Sequence
from fractions import Fraction
from functools import cached_property, lru_cache, reduce
from math import ceil

import numpy as np

from fair_mapie._typing import Floats, Ints
from fair_mapie.conformity_scores._base import TOLERANCE

_FINEST = 10**9


@lru_cache
def _exact(level: float) -> Fraction:
    """Recover the fraction that a float such as 0.82, or 1 - 0.18, stands for."""
    fraction = Fraction(level).limit_denominator(_FINEST)
    return min(max(fraction, Fraction(1, _FINEST)), Fraction(_FINEST - 1, _FINEST))


def required_rank(counts: Ints, level: float) -> Floats:
    """Return (n + 1) * level for each count n. Where that is whole, it is exact."""
    fraction = _exact(level)
    whole, rest = np.divmod(
        (counts.astype(np.int64) + 1) * fraction.numerator, fraction.denominator
    )
    return whole + rest / fraction.denominator


def rows_needed(level: float) -> int:
    """Return the smallest count with a finite threshold."""
    fraction = _exact(level)
    return ceil(fraction / (1 - fraction))


def rows_for_steady_threshold(level: float) -> int:
    """Return the smallest count whose threshold is not its very largest score."""
    return 2 * rows_needed(level) + 1


def p_values(
    tables: Sequence["ScoreTable"], comparisons: Iterable[tuple[Floats, Ints]]
) -> Floats:
    """Return (1 + the scores that are at least as large) / (their count + 1).

    Each fold has a table, and new scores with their cells in it. People count once.
    The tail is the larger of those with equal weight for each person and for each row,
    since those with many rows may be the hardest to cover, or the easiest.
    """
    parts = [
        (*table.count_at_least(scores, cells), table.counts[cells], table.sizes[cells])
        for table, (scores, cells) in zip(tables, comparisons, strict=True)
    ]
    people, rows, n_people, n_rows = (
        reduce(np.add, p) for p in zip(*parts, strict=True)
    )
    tail = np.maximum(people, rows * (n_people / np.maximum(n_rows, 1))).round(7)
    p = (1 + tail) / (1 + n_people)
    # In floats, 0.1 > 1 - 0.9. This keeps `p > 1 - level` false where they are equal.
    return np.where(p < 1, p - 2 * np.finfo(np.float64).eps, 1)


def count_below(ordered: Floats | Ints, values: Floats | Ints) -> Ints:
    """Return `searchsorted`'s result, twice as fast by searching in rising order."""
    order, counts = np.argsort(values, axis=None), np.empty(values.shape, np.intp)
    counts.ravel()[order] = ordered.searchsorted(values.ravel()[order])
    return counts


def person_weights(cells: Ints, n_cells: int, people: Ints) -> tuple[Ints, Floats]:
    """Return the people in each cell, and each row's share of its person there."""
    _, first, pair, n_own = np.unique(
        people.astype(np.int64) * n_cells + cells,
        return_index=True,
        return_inverse=True,
        return_counts=True,
    )
    return np.bincount(cells[first], minlength=n_cells), 1 / n_own[pair]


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

    Attributes
    ----------
    counts : ndarray of shape (n_cells,)
        The number of people in each cell.
    sizes : ndarray of shape (n_cells,)
        The number of rows in each cell.

    Examples
    --------
    >>> import numpy as np
    >>> from fair_mapie.partitions import ScoreTable
    >>> table = ScoreTable(np.arange(1.0, 20), np.zeros(19, int), 1)
    >>> table.thresholds(np.array([0.9, 0.99]))
    array([[18., inf]])
    """

    def __init__(
        self, scores: Floats, cells: Ints, n_cells: int, people: Ints | None = None
    ) -> None:
        order = np.argsort(scores)
        self._pooled = scores[order]
        # A stable sort of small integers is a radix sort.
        narrow = cells[order].astype(np.min_scalar_type(n_cells))
        self._places = np.argsort(narrow, kind="stable")
        self.sizes = np.bincount(cells, minlength=n_cells)
        self.counts: Ints = self.sizes
        self._starts = self.sizes.cumsum() - self.sizes
        # For each score in the order of the cells, the weight before it in its cell.
        self._before: Floats | None = None
        if people is not None:
            self.counts, weights = person_weights(cells, n_cells, people)
            weights = weights[order[self._places]]
            sums = weights.cumsum(dtype=np.longdouble) - weights
            sums -= sums[np.repeat(self._starts, self.sizes)]
            self._before = sums.astype(np.float64).round(8)

    def thresholds(self, levels: Floats) -> Floats:
        """Return each cell's ceil((n + 1) * level)-th smallest score.

        Parameters
        ----------
        levels : ndarray of shape (n_levels,)
            The confidence levels.

        Returns
        -------
        thresholds : ndarray of shape (n_cells, n_levels)
            Infinite past n: the largest score in its place would cover too little.
        """
        thresholds = np.full((len(self.counts), len(levels)), np.inf)
        for column, level in zip(thresholds.T, levels, strict=True):
            required = required_rank(self.counts, level)
            ranks = np.ceil(required).astype(np.intp)
            if self._before is not None:
                within = self._cells[self._before < required[self._cells]]
                by_row = required * self.sizes / np.maximum(self.counts, 1)
                ranks = np.maximum(
                    np.bincount(within, minlength=len(ranks)),
                    np.ceil(by_row.round(7)).astype(np.intp),
                )
            finite = (required <= self.counts) & (self.counts > 0)
            places = self._places[(self._starts + ranks - 1)[finite]]
            column[finite] = self._pooled[places]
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
        places = np.rint(shares * (self.sizes[cells, None] - 1)).astype(np.intp)
        return self._pooled[self._places[self._starts[cells, None] + places]]

    def count_at_least(self, scores: Floats, cells: Ints) -> tuple[Floats | Ints, Ints]:
        """Count the calibration scores that are at least as large as new ones.

        Parameters
        ----------
        scores : ndarray of shape (n_samples, n_classes)
            The new scores.
        cells : ndarray of shape (n_samples or 1, n_classes or 1)
            The cell in which to count for each.

        Returns
        -------
        people : ndarray of shape (n_samples, n_classes)
            The count in people, which need not be whole.
        rows : ndarray of shape (n_samples, n_classes)
            The count in rows.
        """
        lowest, starts = scores - TOLERANCE, self._starts[cells]
        if cells.size == 1:
            own = self._places[starts.item() :][: self.sizes[cells].item()]
            n_lower = count_below(self._pooled[own], lowest)
        else:
            keys = cells.astype(np.int64) * len(self._pooled)
            n_lower = count_below(self._keys, keys + count_below(self._pooled, lowest))
            n_lower -= starts
        rows = self.sizes[cells] - n_lower
        if self._before is None:
            return rows, rows
        before = np.append(self._before, 0)[starts + n_lower]
        return np.where(rows > 0, self.counts[cells] - before, 0), rows

    @cached_property
    def _cells(self) -> Ints:
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    @cached_property
    def _keys(self) -> Ints:
        """Cell and place in one rising integer, so that one search serves all cells."""
        return self._cells * len(self._pooled) + self._places
