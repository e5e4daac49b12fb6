"""The lowest ratio of two groups' shares in a stratum, as in the four-fifths rule."""

from typing import NamedTuple

import numpy as np

from fair_mapie._typing import Floats, Ints
from fair_mapie.inspection._statistics.intervals import Rates


class Ratio(NamedTuple):
    """A ratio or a bound on it, and the positions of the cells above and below."""

    value: float
    numerator: int
    denominator: int


class LowestRatio(NamedTuple):
    """The lowest ratio and its bounds, each with the pair that sets it."""

    seen: Ratio
    low: Ratio
    high: Ratio


def comparable_cells(rates: Rates, strata: Ints) -> Ints:
    """Return the cells that have a share, in a stratum where another has one too."""
    cells = np.flatnonzero(~np.isnan(rates.means))
    _, stratum, n_cells = np.unique(
        strata[cells], return_inverse=True, return_counts=True
    )
    return cells[n_cells[stratum] > 1]


def lowest_ratio(rates: Rates, strata: Ints, alpha: float) -> LowestRatio:
    """Bound the lowest ratio among comparable cells, each with an interval at `alpha`.

    If all those intervals hold, each ratio lies between the ratios of their ends.
    """
    low, high = rates.interval(alpha)
    # Two shares that are both absent are equal, though 0 / 0 can never be bounded.
    is_present = ~rates.is_absent(alpha)
    in_absent_stratum = ~np.isin(strata, strata[is_present])
    low = np.where(in_absent_stratum, 1, low)
    high = np.where(in_absent_stratum, 1, high)
    return LowestRatio(
        seen=_lowest(rates.means, rates.means, strata),
        low=_lowest(low, high, strata),
        high=_lowest(high, low, strata),
    )


def _lowest(numerators: Floats, denominators: Floats, strata: Ints) -> Ratio:
    """Return the lowest of a cell's numerator over another cell's denominator."""
    partners = _highest_other(denominators, strata)
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = numerators / denominators[partners]
    # The lowest share over the highest is at most 1. fmin also turns 0 / 0 into 1.
    ratios = np.fmin(ratios, 1)
    cell = int(ratios.argmin())
    return Ratio(float(ratios[cell]), cell, int(partners[cell]))


def _highest_other(values: Floats, strata: Ints) -> Ints:
    """Return, for each cell, the other cell of its stratum with the highest value."""
    cells = np.lexsort((-values, strata))
    start_of_stratum = np.searchsorted(strata[cells], strata)
    highest = cells[start_of_stratum]
    second_highest = cells[start_of_stratum + 1]
    is_highest = highest == np.arange(len(values))
    return np.where(is_highest, second_highest, highest)
