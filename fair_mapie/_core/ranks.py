"""The rank rule, on which every guarantee rests."""

from fractions import Fraction
from functools import lru_cache
from itertools import pairwise
from math import ceil, log

import numpy as np
import pandas as pd

from fair_mapie._typing import Floats, Ints

# A level is read as a fraction with at most this denominator.
_FINEST = 10**9


@lru_cache
def _exact(level: float) -> Fraction:
    """Recover the fraction that a float such as 0.82, or 1 - 0.18, stands for."""
    fraction = Fraction(level).limit_denominator(_FINEST)
    lowest = Fraction(1, _FINEST)
    return min(max(fraction, lowest), 1 - lowest)


def required_rank(counts: Ints, level: float) -> Floats:
    """Return (n + 1) * level for each count n. Where that is whole, it is exact."""
    fraction = _exact(level)
    numerators = (counts.astype(np.int64) + 1) * fraction.numerator
    whole, rest = np.divmod(numerators, fraction.denominator)
    return whole + rest / fraction.denominator


def rows_needed(level: float, certainty: float | None = None) -> int:
    """Return the smallest count with a finite threshold."""
    if certainty is not None:
        # The largest of n scores covers the level with chance 1 - level**n.
        return ceil(log(1 - certainty) / log(level))
    fraction = _exact(level)
    return ceil(fraction / (1 - fraction))


def rows_for_steady_threshold(level: float) -> int:
    """Return the smallest count whose threshold is not its very largest score."""
    return 2 * rows_needed(level) + 1


def p_value(at_least: Floats | Ints, count: Floats | Ints) -> Floats:
    """Return the p-value of a score that `at_least` of `count` others reach."""
    p = (1 + at_least) / (1 + count)
    # In floats, 0.1 > 1 - 0.9. This keeps `p > 1 - level` false where they are equal.
    return np.where(p < 1, p - 2 * np.finfo(np.float64).eps, 1)


def count_below(ordered: Floats | Ints, values: Floats | Ints) -> Ints:
    """Return `searchsorted`'s result, twice as fast by searching in rising order."""
    order = np.argsort(values, axis=None)
    counts = np.empty(values.size, dtype=np.intp)
    counts[order] = ordered.searchsorted(values.ravel()[order])
    return counts.reshape(values.shape)


def sort_by_cell(cells: Ints, n_cells: int) -> Ints:
    """Return the order that sorts `cells`, and keeps the order within each."""
    # A stable sort of small integers is a radix sort, which takes linear time.
    return np.argsort(cells.astype(np.min_scalar_type(n_cells)), kind="stable")


def sort_into_spans(cells: Ints, n_cells: int) -> tuple[Ints, list[slice]]:
    """Return the order that sorts `cells`, and each cell's span in that order."""
    ends = np.bincount(cells, minlength=n_cells).cumsum().tolist()
    spans = [slice(start, stop) for start, stop in pairwise([0, *ends])]
    return sort_by_cell(cells, n_cells), spans


def distinct_rows(cells: Ints) -> tuple[Ints, Ints]:
    """Return ``np.unique(cells, axis=0, return_inverse=True)``, ten times faster."""
    codes = np.zeros(len(cells), dtype=np.int64)
    base = int(cells.max()) + 1
    for column in cells.T:
        # Each column adds a digit, so with very many the codes must be renumbered.
        if int(codes.max() + 1) * base >= 2**63:
            codes, _ = pd.factorize(codes, sort=True)
        codes = codes * base + column
    codes, _ = pd.factorize(codes, sort=True)
    distinct = np.empty((codes.max() + 1, cells.shape[1]), dtype=np.intp)
    distinct[codes] = cells
    return distinct, codes
