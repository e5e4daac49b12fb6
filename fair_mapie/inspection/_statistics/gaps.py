"""Gaps between groups, with intervals that all hold at once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import optimize

from fair_mapie._typing import Bools, Floats, Ints
from fair_mapie.inspection._statistics.breakdown import BaseBreakdown, Cell
from fair_mapie.inspection._statistics.intervals import ALPHA, Estimates, Rates
from fair_mapie.inspection._statistics.pairs import Pair, best_pair
from fair_mapie.inspection._statistics.rows import DECISION_LEVEL, LABEL_LEVEL
from fair_mapie.metrics._outcomes import NEED_TRUTH, Quantity

MIN_P_VALUE = 1e-16
_HIGHER_IS_BETTER = ("coverage", "singleton_rate")
# Each attribute's breakdown, under what it is within: see `GapKind`.
Breakdowns: TypeAlias = Mapping[str | None, Sequence[BaseBreakdown]]


class GapKind(NamedTuple):
    """The quantity that a gap compares, and within which kind of label, if any."""

    quantity: Quantity
    within: str | None = None

    @property
    def is_size(self) -> bool:
        """Whether the gap counts labels. All others are differences of shares."""
        return self.quantity == "mean_set_size"

    @property
    def needs_truth(self) -> bool:
        return self.within == LABEL_LEVEL or self.quantity in NEED_TRUTH


GAP_KINDS = {
    "set_size": GapKind("mean_set_size"),
    "coverage": GapKind("coverage"),
    "singleton_rate": GapKind("singleton_rate"),
    "label_coverage": GapKind("coverage", within=LABEL_LEVEL),
    "singleton_error": GapKind("singleton_error"),
    "label_set_size": GapKind("mean_set_size", within=LABEL_LEVEL),
    "decision_rate": GapKind("singleton_rate", within=DECISION_LEVEL),
    "decision_error": GapKind("singleton_error", within=DECISION_LEVEL),
}


@dataclass(frozen=True)
class Gap:
    """The largest difference between two groups of one attribute, within a stratum.

    Each pair of groups gets a Bonferroni share of alpha, so all the pairs' intervals
    hold at once. The gap then lies between the largest of their lower bounds and the
    largest of their upper bounds. `attribute` is a position among the attributes.
    """

    name: str
    attribute: int
    breakdown: BaseBreakdown
    n_comparisons: int

    @property
    def kind(self) -> GapKind:
        return GAP_KINDS[self.name]

    @property
    def estimates(self) -> Estimates:
        return self.breakdown.estimate(self.kind.quantity)

    @cached_property
    def widest(self) -> Pair:
        """The pair whose means are furthest apart."""
        means = self.estimates.means
        no_margin = np.zeros_like(means)
        return best_pair(means, self._strata, no_margin, no_margin, sign=1)

    @cached_property
    def clearest(self) -> Pair:
        """The pair with the largest lower bound on its difference, and that bound."""
        below, above = self._margins(ALPHA)
        return self._largest_lower_bound(below, above)

    @cached_property
    def most_in_doubt(self) -> Pair:
        """The pair with the largest upper bound on its difference, and that bound."""
        return self._largest_upper_bound(times_the_rows=1)

    @cached_property
    def clearest_at_most(self) -> float:
        """The upper bound on the difference of the clearest pair."""
        _, higher, lower = self.clearest
        means = self.estimates.means
        below, above = self._margins(ALPHA)
        joint_margin = np.hypot(above[higher], below[lower])
        return float(means[higher] - means[lower] + joint_margin)

    @property
    def interval(self) -> tuple[float, float]:
        return max(self.clearest.difference, 0.0), self.most_in_doubt.difference

    @property
    def ci_low(self) -> float:
        return self.interval[0]

    @property
    def ci_high(self) -> float:
        return self.interval[1]

    @property
    def is_proven(self) -> bool:
        """Whether chance can't explain the gap."""
        return self.ci_low > 0

    def worse_and_better(self, pair: Pair) -> tuple[Cell, Cell]:
        """Return a pair's cells, with the one that is worse off first."""
        higher = Cell(self.breakdown, pair.higher)
        lower = Cell(self.breakdown, pair.lower)
        if self.kind.quantity in _HIGHER_IS_BETTER:
            return lower, higher
        return higher, lower

    def unknown_errors(self, times_the_rows: float) -> Bools:
        """Tell which cells have no decision, perhaps by chance, and so any error.

        Only those count that share a stratum with a cell that may have an error too.
        """
        if self.kind.quantity != "singleton_error":
            return np.zeros(self.breakdown.n_cells, dtype=bool)
        may_decide = self._may_decide(times_the_rows)
        _, stratum = np.unique(self._strata, return_inverse=True)
        has_partner = np.bincount(stratum, weights=may_decide)[stratum] > 1
        return np.isnan(self.estimates.means) & may_decide & has_partner

    def interval_with(self, times_the_rows: float) -> tuple[float, float]:
        """Return the interval that more rows with the same means would give."""
        below, above = self._margins(ALPHA, times_the_rows)
        low = self._largest_lower_bound(below, above).difference
        high = self._largest_upper_bound(times_the_rows).difference
        # The highest mean minus the lowest can't be negative.
        return max(low, 0.0), high

    @cached_property
    def p_value(self) -> float:
        """The smallest alpha at which the interval leaves out 0."""

        def lower_bound(log_alpha: float) -> float:
            below, above = self._margins(np.exp(log_alpha))
            return self._largest_lower_bound(below, above).difference

        # The search is on a log scale, so that small p-values are as precise as others.
        log_smallest = np.log(MIN_P_VALUE)
        log_nearly_one = -1e-9
        if lower_bound(log_nearly_one) <= 0:
            return 1.0
        if lower_bound(log_smallest) > 0:
            return MIN_P_VALUE
        root = optimize.brentq(lower_bound, log_smallest, log_nearly_one, xtol=1e-6)
        return float(np.exp(root))

    @property
    def _strata(self) -> Ints:
        return self.breakdown.strata

    def _margins(
        self, alpha: float, times_the_rows: float = 1
    ) -> tuple[Floats, Floats]:
        """Return how far each cell's interval reaches below its mean, and above."""
        estimates = self.estimates
        # A copy would lose what the estimates have cached.
        if times_the_rows != 1:
            estimates = replace(estimates, counts=times_the_rows * estimates.counts)
        low, high = estimates.interval(alpha / self.n_comparisons)
        return np.abs(estimates.means - low), np.abs(high - estimates.means)

    def _largest_lower_bound(self, below: Floats, above: Floats) -> Pair:
        # A difference shrinks as the higher mean falls and the lower one rises.
        return best_pair(self.estimates.means, self._strata, below, above, sign=-1)

    def _largest_upper_bound(self, times_the_rows: float) -> Pair:
        unknown = np.flatnonzero(self.unknown_errors(times_the_rows))
        if len(unknown) == 0:
            below, above = self._margins(ALPHA, times_the_rows)
            return best_pair(self.estimates.means, self._strata, above, below, sign=1)

        cell = int(unknown[0])
        in_stratum = self._strata == self._strata[cell]
        is_partner = in_stratum & self._may_decide(times_the_rows)
        is_partner[cell] = False
        return Pair(1.0, higher=cell, lower=int(is_partner.argmax()))

    def _may_decide(self, times_the_rows: float) -> Bools:
        """Tell which cells' decisions are not shown to be absent."""
        shares = self.breakdown.estimate("singleton_rate")
        rates = Rates(shares.means, times_the_rows * shares.counts)
        return ~rates.is_absent(ALPHA / self.n_comparisons)


def widest_of(gaps: Sequence[Gap]) -> Gap:
    """Return the attributes' gap with the largest difference."""
    return max(gaps, key=lambda gap: gap.widest.difference)


def clearest_of(gaps: Sequence[Gap]) -> Gap:
    """Return the attributes' gap with the strongest evidence."""
    return max(gaps, key=lambda gap: gap.clearest.difference)


def find_gaps(breakdowns: Breakdowns, has_truth: bool) -> dict[str, list[Gap]]:
    """Return each kind of gap that the rows allow, for each attribute that has one."""
    kinds = {
        name: kind
        for name, kind in GAP_KINDS.items()
        if has_truth or not kind.needs_truth
    }
    gaps = {}
    for name, kind in kinds.items():
        attributes = breakdowns[kind.within]
        n_pairs = [_count_pairs(breakdown, kind.quantity) for breakdown in attributes]
        # The kinds share alpha equally, and each divides its share among its pairs.
        n_comparisons = len(kinds) * sum(n_pairs)
        gaps[name] = [
            Gap(name, attribute, breakdown, n_comparisons)
            for attribute, breakdown in enumerate(attributes)
            if n_pairs[attribute] > 0
        ]
    return gaps


def _count_pairs(breakdown: BaseBreakdown, quantity: Quantity) -> int:
    """Count the pairs of cells that share a stratum, and both have a mean."""
    has_mean = ~np.isnan(breakdown.estimate(quantity).means)
    _, n_groups = np.unique(breakdown.strata[has_mean], return_counts=True)
    pairs_in_stratum = n_groups * (n_groups - 1) // 2
    return int(pairs_in_stratum.sum())
