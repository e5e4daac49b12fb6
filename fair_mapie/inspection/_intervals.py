"""Confidence intervals for the mean of each cell."""

from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
from scipy import special

from fair_mapie._typing import Data, Floats
from fair_mapie.metrics._cells import Cells

ALPHA = 0.05
# How far beyond the sizes seen, in labels, an unseen set is allowed for.
_REACH = 10


@dataclass(frozen=True)
class Rates:
    """Shares, with exact (Clopper-Pearson) intervals. Without rows, they are NaN."""

    means: Floats
    counts: Floats
    extremes = (0, 1)

    @property
    def variances(self) -> Floats:
        return self.means * (1 - self.means)

    def interval(self, alpha: float) -> tuple[Floats, Floats]:
        # The beta quantile is slow, and small cells mostly repeat each other.
        distinct, inverse = self._distinct
        means, counts = distinct.real, distinct.imag

        def lower(shares: Floats) -> Floats:
            hits = shares * counts
            bound = special.betaincinv(hits, counts - hits + 1, alpha / 2)
            return np.where(hits == 0, 0, bound)[inverse]

        return lower(means), 1 - lower(1 - means)

    @cached_property
    def _distinct(self) -> tuple[Data, Data]:
        return np.unique(self.means + 1j * self.counts, return_inverse=True)


@dataclass(frozen=True)
class Sizes:
    """Mean set sizes, with t intervals."""

    means: Floats
    counts: Floats
    variances: Floats
    seen: tuple[int, int]
    n_labels: int

    @property
    def extremes(self) -> tuple[int, int]:
        """The smallest and the largest size that is allowed for."""
        return max(self.seen[0] - _REACH, 0), min(self.seen[1] + _REACH, self.n_labels)

    def interval(self, alpha: float) -> tuple[Floats, Floats]:
        """Compute each bound as if the cell had one more row, of an extreme size.

        Sizes are skewed. A small cell often lacks its rare large sets, and then both
        its mean and its variance are too low for a plain t interval.
        """
        distinct, inverse = np.unique(self.counts, return_inverse=True)
        t = -special.stdtrit(distinct, alpha / 2)[inverse]
        share = 1 / (self.counts + 1)

        def bound(sign: int, extreme: int) -> Floats:
            step = extreme - self.means
            variances = (1 - share) * (self.variances + share * step**2)
            margin = t * np.sqrt(variances / self.counts)
            return np.clip(self.means + share * step + sign * margin, 0, self.n_labels)

        return bound(-1, self.extremes[0]), bound(1, self.extremes[1])


Estimates: TypeAlias = Rates | Sizes


def effective_counts(
    estimates: Estimates, cells: Cells, sums: Floats, counts: Floats
) -> Floats:
    """Return how many independent rows each cell is worth, given repeated people.

    `sums` and `counts` are those of each person within a cell, and `cells` adds them
    up. The rows are divided by the design effect: the variance that people's totals
    show, over that of independent rows. Both variances allow for one more person, all
    of whose rows are extreme. So rows count for more than their people only as far as
    the data show them to be independent.
    """
    means, (low, high) = estimates.means, estimates.extremes
    residuals = sums - counts * means[cells.codes]
    with np.errstate(invalid="ignore"):
        rows_per_person = cells.add_up(counts**2) / estimates.counts
        extra = rows_per_person * np.maximum(means - low, high - means) ** 2
        effect = (cells.add_up(residuals**2) + rows_per_person * extra) / (
            estimates.counts * estimates.variances + extra
        )
    return estimates.counts / np.fmax(effect, 1)
