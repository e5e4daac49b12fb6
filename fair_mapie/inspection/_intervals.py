"""Confidence intervals for the groups' means, and for the gap between them."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy import optimize, special

from fair_mapie._typing import Floats, Ints

ALPHA = 0.05
MIN_P_VALUE = 1e-16
# How far beyond the sizes seen, in labels, an unseen set is allowed for.
_REACH = 10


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


@dataclass(frozen=True)
class Sizes:
    """Mean set sizes, with t intervals, from each group's count of each size."""

    size_counts: Ints

    @property
    def means(self) -> Floats:
        return self._moment(1) / self._moment(0)

    def interval(self, alpha: float) -> tuple[Floats, Floats]:
        """Compute each bound as if the group had one more row, of an extreme size.

        Sizes are skewed. A small group often lacks its rare large sets, and then both
        its mean and its variance are too low for a plain t interval.
        """
        counts, full = self._moment(0), self.size_counts.shape[1] - 1
        seen = np.flatnonzero(self.size_counts.any(axis=0))
        t = -special.stdtrit(counts, alpha / 2)

        def bound(sign: int, extreme: int) -> Floats:
            extra = np.clip(extreme + sign * _REACH, 0, full)
            mean = (self._moment(1) + extra) / (counts + 1)
            spread = np.maximum(
                (self._moment(2) + extra**2) / (counts + 1) - mean**2, 0
            )
            return np.clip(mean + sign * t * np.sqrt(spread / counts), 0, full)

        return bound(-1, seen[0]), bound(1, seen[-1])

    def _moment(self, power: int) -> Floats:
        sizes: Floats = np.arange(self.size_counts.shape[1], dtype=float)
        return np.dot(self.size_counts, sizes**power)


def gap_interval(estimates: Estimates) -> tuple[float, float, tuple[int, int]]:
    """Bound the largest true mean minus the smallest.

    Also return the higher and the lower group of the pair that gives the lower bound.
    """
    low, high = _bounds_on_pairs(estimates, ALPHA)
    pair = divmod(int(low.argmax()), len(low))
    return max(float(low[pair]), 0.0), float(high.max()), pair


def gap_p_value(estimates: Estimates) -> float:
    """Return the smallest alpha at which the gap's interval leaves out 0."""

    def low(log_alpha: float) -> float:
        return _bounds_on_pairs(estimates, np.exp(log_alpha))[0].max()

    floor, ceiling = np.log(MIN_P_VALUE), -1e-9
    if low(floor) > 0:
        return MIN_P_VALUE
    if low(ceiling) <= 0:
        return 1.0
    return float(np.exp(optimize.brentq(low, floor, ceiling, xtol=1e-6)))


def _bounds_on_pairs(estimates: Estimates, alpha: float) -> tuple[Floats, Floats]:
    """Return bounds on each group's mean minus each other's.

    Each pair gets a Bonferroni share of alpha, so all the pairs' intervals hold at
    once, and the gap, the largest difference, lies between their maxima. A pair's
    interval adds its groups' margins in quadrature (Newcombe's method).
    """
    means = estimates.means
    low, high = estimates.interval(alpha / special.comb(len(means), 2))
    below, above = (means - low) ** 2, (high - means) ** 2
    differences = means[:, None] - means
    np.fill_diagonal(differences, -np.inf)
    return (
        differences - np.sqrt(below[:, None] + above),
        differences + np.sqrt(above[:, None] + below),
    )
