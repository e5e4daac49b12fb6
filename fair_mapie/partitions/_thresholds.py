"""The conformal quantile, on which every guarantee rests."""

from fractions import Fraction
from math import ceil

import numpy as np

from fair_mapie._typing import Floats, Ints

_FINEST = 10**9


def _exact(level: float) -> Fraction:
    """Recover the fraction that a float such as 0.82, or 1 - 0.18, stands for."""
    fraction = Fraction(level).limit_denominator(_FINEST)
    return min(max(fraction, Fraction(1, _FINEST)), Fraction(_FINEST - 1, _FINEST))


def conformal_ranks(counts: Ints, level: float) -> Ints:
    """Return ceil((n + 1) * level) for each count n, in integer arithmetic."""
    fraction = _exact(level)
    return -(
        -(counts.astype(np.int64) + 1) * fraction.numerator // fraction.denominator
    )


def rows_needed(level: float) -> int:
    """Return the smallest count with a finite threshold."""
    fraction = _exact(level)
    return ceil(fraction / (1 - fraction))


def sort_by_cell(
    scores: Floats, cells: Ints, n_cells: int
) -> tuple[Floats, Ints, Ints]:
    """Return the scores sorted by cell and value, and each cell's start and count."""
    counts = np.bincount(cells, minlength=n_cells)
    order = np.argsort(scores)
    # A stable sort of small integers is a radix sort.
    narrow = cells[order].astype(np.min_scalar_type(n_cells))
    order = order[np.argsort(narrow, kind="stable")]
    return scores[order], counts.cumsum() - counts, counts


def conformal_thresholds(
    scores: Floats, cells: Ints, n_cells: int, levels: Floats
) -> tuple[Floats, Ints]:
    """Return the thresholds, of shape (n_cells, n_levels), and the cells' counts.

    A cell's threshold is its ceil((n + 1) * level)-th smallest score. Past n it is
    infinite: the largest score in its place would cover too little.
    """
    ordered, starts, counts = sort_by_cell(scores, cells, n_cells)
    ranks = np.column_stack([conformal_ranks(counts, level) for level in levels])
    finite = ranks <= counts[:, None]
    thresholds = np.full(ranks.shape, np.inf)
    thresholds[finite] = ordered[(starts[:, None] + ranks - 1)[finite]]
    return thresholds, counts
