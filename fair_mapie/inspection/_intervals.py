"""Confidence intervals for the groups' means, and for the gap between them."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy import optimize, special

from fair_mapie._typing import Floats, Ints

ALPHA = 0.05
MIN_P_VALUE = 1e-16
# How many rows' worth of weight the pooled variance has in a group's own.
_POOLED_ROWS = 30


class Estimates(Protocol):
    """One mean for each group."""

    @property
    def means(self) -> Floats: ...

    def interval(self, alpha: float) -> tuple[Floats, Floats]: ...


@dataclass(frozen=True)
class Rates:
    """Shares, with exact (Clopper-Pearson) intervals."""

    hits: Ints
    counts: Ints

    @property
    def means(self) -> Floats:
        return self.hits / self.counts

    def interval(self, alpha: float) -> tuple[Floats, Floats]:
        def lower(hits: Ints) -> Floats:
            bound = special.betaincinv(hits, self.counts - hits + 1, alpha / 2)
            return np.where(hits > 0, bound, 0)

        return lower(self.hits), 1 - lower(self.counts - self.hits)


class Sizes:
    """Mean set sizes, with t intervals, from each group's count of each size."""

    def __init__(self, size_counts: Ints) -> None:
        sizes = np.arange(size_counts.shape[1])
        self.max_size, self.counts = sizes[-1], size_counts.sum(axis=1)
        self.means: Floats = size_counts @ sizes / self.counts
        squares = (size_counts * (sizes - self.means[:, None]) ** 2).sum(axis=1)
        self.freedom = np.maximum(self.counts - 1, 1)
        pooled = squares.sum() / self.freedom.sum()
        # Sizes are skewed: a small group often lacks its rare large sets, and then both
        # its mean and its variance are too low. So its variance is raised towards the
        # pooled one, and is at least what one differing row would give.
        raised = (squares + _POOLED_ROWS * pooled) / (self.freedom + _POOLED_ROWS)
        variances = np.max([squares / self.freedom, raised, 1 / self.counts], axis=0)
        self.errors = np.where(
            self.counts > 1, np.sqrt(variances / self.counts), np.inf
        )

    def interval(self, alpha: float) -> tuple[Floats, Floats]:
        margins = -special.stdtrit(self.freedom, alpha / 2) * self.errors
        return (
            np.maximum(self.means - margins, 0),
            np.minimum(self.means + margins, self.max_size),
        )


def gap_interval(estimates: Estimates) -> tuple[float, float]:
    """Return an interval for the largest true mean minus the smallest."""
    low, high = _bounds_on_gap(estimates, ALPHA)
    return max(low, 0.0), high


def gap_p_value(estimates: Estimates) -> float:
    """Return the smallest alpha at which the gap's interval leaves out 0."""

    def low(log_alpha: float) -> float:
        return _bounds_on_gap(estimates, np.exp(log_alpha))[0]

    floor, ceiling = np.log(MIN_P_VALUE), -1e-9
    if low(floor) > 0:
        return MIN_P_VALUE
    if low(ceiling) <= 0:
        return 1.0
    return float(np.exp(optimize.brentq(low, floor, ceiling, xtol=1e-6)))


def _bounds_on_gap(estimates: Estimates, alpha: float) -> tuple[float, float]:
    """Return the largest lower and upper bounds on a difference between two groups.

    Each pair gets a Bonferroni share of alpha, so all the pairs' intervals hold at
    once, and the gap, the largest difference, lies between these two. A pair's interval
    adds its groups' margins in quadrature (Newcombe's method).
    """
    means = estimates.means
    low, high = estimates.interval(alpha / special.comb(len(means), 2))
    below, above = (means - low) ** 2, (high - means) ** 2
    differences = means[:, None] - means
    np.fill_diagonal(differences, -np.inf)
    return (
        float((differences - np.sqrt(below[:, None] + above)).max()),
        float((differences + np.sqrt(above[:, None] + below)).max()),
    )
