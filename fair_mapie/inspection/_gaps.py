"""Gaps between groups, with intervals that all hold at once."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from scipy import optimize

from fair_mapie._typing import Data, Floats, Ints
from fair_mapie.inspection._estimates import has_partner, select, stratum_of
from fair_mapie.inspection._means import ALPHA, is_absent, limits

MIN_P_VALUE = 1e-16
_PAIRS_AT_ONCE = 2**16
# The share of the rows that each error is taken among.
_RATE_OF = {"singleton_error": "singleton_rate", "decision_error": "decision_rate"}


class GapKind(NamedTuple):
    """The quantity that a gap compares, and whether it does so for each label."""

    quantity: str
    by_label: bool


GAP_KINDS = {
    "set_size": GapKind("mean_set_size", by_label=False),
    "coverage": GapKind("coverage", by_label=False),
    "singleton_rate": GapKind("singleton_rate", by_label=False),
    "label_coverage": GapKind("coverage", by_label=True),
    "singleton_error": GapKind("singleton_error", by_label=False),
    "label_set_size": GapKind("mean_set_size", by_label=True),
    "decision_rate": GapKind("decision_rate", by_label=True),
    "decision_error": GapKind("decision_error", by_label=True),
}
# All that a target can limit.
FIGURES = GAP_KINDS | {
    "miss_rate": GapKind("miss_rate", by_label=True),
    "coverage_change": GapKind("coverage_change", by_label=False),
}
WITHOUT_TRUTH = ["set_size", "singleton_rate", "decision_rate"]
# These gaps count labels. All others are differences of shares.
SIZES = ["set_size", "label_set_size"]
_HIGHER_IS_BETTER = ["coverage", "singleton_rate", "decision_rate"]


class Pair(NamedTuple):
    """The difference of two estimates or a limit on it, and their records."""

    difference: float
    higher: Data
    lower: Data

    def worse_and_better(self, name: str) -> tuple[Data, Data]:
        """Return the estimates, with the worse off first for this kind of gap."""
        if GAP_KINDS[name].quantity in _HIGHER_IS_BETTER:
            return self.lower, self.higher
        return self.higher, self.lower


@dataclass(frozen=True, eq=False)
class Gap:
    """The largest difference between two groups of one attribute, within a stratum.

    Each pair of groups gets a Bonferroni share of alpha, so all the pairs' intervals
    hold at once. The gap then lies between the largest of their lower limits and the
    largest of their upper limits.

    `cells` are the estimates that have a value, and a partner. For an error, `rates`
    says how often each complete cell is decided, including those that never are. For
    any other quantity, it is empty.
    """

    name: str
    attribute: int
    cells: Data
    rates: Data
    n_comparisons: int

    @cached_property
    def widest(self) -> Pair:
        """The pair whose values are furthest apart."""
        no_margin = np.zeros(len(self.cells))
        return _largest_limit(self.cells, no_margin, no_margin, sign=1)

    @cached_property
    def clearest(self) -> Pair:
        """The pair with the largest lower limit on its difference, and that limit."""
        return self.lower_limit(ALPHA)

    @cached_property
    def most_in_doubt(self) -> Pair:
        """The pair with the largest upper limit on its difference, and that limit."""
        return self.upper_limit()

    def lower_limit(self, alpha: float, times_the_rows: float = 1) -> Pair:
        """Return `clearest` at any level, or as more rows of the same kind would."""
        below, above = self._margins(alpha, times_the_rows)
        # A difference shrinks as the higher value falls and the lower one rises.
        return _largest_limit(self.cells, below, above, sign=-1)

    def upper_limit(self, times_the_rows: float = 1) -> Pair:
        """Return `most_in_doubt`, as more rows of the same kind would give it."""
        below, above = self._margins(ALPHA, times_the_rows)
        unknown = self.unknown_error(self.rates, times_the_rows)
        return unknown or _largest_limit(self.cells, above, below, sign=1)

    def unknown_error(self, rates: Data, times_the_rows: float) -> Pair | None:
        """Return a cell that has no decision, perhaps by chance, and so any error.

        Its value is NaN. Its partner is a cell of its stratum that may have an error.
        """
        rates = rates[~is_absent(rates, ALPHA / self.n_comparisons, times_the_rows)]
        unknown = np.flatnonzero(has_partner(rates) & (rates["value"] == 0))
        if len(unknown) == 0:
            return None
        strata = stratum_of(rates)
        is_partner = strata == strata[unknown[0]]
        is_partner[unknown[0]] = False
        cell = rates[unknown[0]].copy()
        cell["value"] = np.nan
        return Pair(1.0, higher=cell, lower=rates[is_partner.argmax()])

    @cached_property
    def p_value(self) -> float:
        """The smallest alpha at which the interval leaves out 0."""

        def limit(log_alpha: float) -> float:
            return self.lower_limit(np.exp(log_alpha)).difference

        # The search is on a log scale, so that small p-values are as precise as others.
        log_smallest = np.log(MIN_P_VALUE)
        log_nearly_one = -1e-9
        if limit(log_nearly_one) <= 0:
            return 1.0
        if limit(log_smallest) > 0:
            return MIN_P_VALUE
        root = optimize.brentq(limit, log_smallest, log_nearly_one, xtol=1e-6)
        return float(np.exp(root))

    def _margins(self, alpha: float, times_the_rows: float) -> tuple[Floats, Floats]:
        """Return how far each cell's interval reaches below its value, and above."""
        low, high = limits(self.cells, alpha / self.n_comparisons, times_the_rows)
        return self.cells["value"] - low, high - self.cells["value"]


def _largest_limit(cells: Data, if_higher: Floats, if_lower: Floats, sign: int) -> Pair:
    """Try all pairs for the largest difference plus `sign` times its joint margin.

    The joint margin adds those of the two cells in quadrature (Newcombe's method). A
    cell's interval is not symmetric, so its margin depends on its side of the pair.
    """
    values = cells["value"]
    best = []
    for block in _blocks(stratum_of(cells)):
        higher, lower = block[:, :, None], block[:, None, :]
        margins = np.sqrt(if_higher[higher] ** 2 + if_lower[lower] ** 2)
        bounds = values[higher] - values[lower] + sign * margins
        bounds[higher == lower] = -np.inf
        stratum, i, j = np.unravel_index(bounds.argmax(), bounds.shape)
        best.append((bounds[stratum, i, j], block[stratum, i], block[stratum, j]))
    # Of equal pairs, the first in the tables is named.
    difference, high, low = max(best, key=lambda pair: (pair[0], -pair[1]))
    return Pair(float(difference), cells[high], cells[low])


def _blocks(strata: Ints) -> Iterator[Ints]:
    """Yield the cells' positions, as matrices with a row for each of some strata."""
    sizes = np.bincount(strata)
    for size in np.unique(sizes):
        positions = np.flatnonzero(sizes[strata] == size).reshape(-1, size)
        step = max(_PAIRS_AT_ONCE // size**2, 1)
        yield from np.split(positions, range(step, len(positions), step))


def find_gaps(estimates: Data) -> dict[str, list[Gap]]:
    """Return each kind of gap that the rows allow, for each attribute that has one."""
    gaps: dict[str, list[Gap]] = {}
    known = {name: select(estimates, *kind) for name, kind in GAP_KINDS.items()}
    names = [name for name in known if len(known[name]) > 0]
    for name in names:
        quantity, by_label = GAP_KINDS[name]
        cells = known[name]
        cells = cells[cells["is_complete"] & ~np.isnan(cells["value"])]
        cells = cells[has_partner(cells)]
        n_groups = np.bincount(stratum_of(cells))
        # The kinds share alpha equally, and each divides its share among its pairs.
        n_comparisons = len(names) * int(np.sum(n_groups * (n_groups - 1) // 2))

        rates = cells[:0]
        if quantity in _RATE_OF:
            rates = select(estimates, _RATE_OF[quantity], by_label)
        gaps[name] = []
        for attribute in np.unique(cells["attribute"]).tolist():
            own = cells[cells["attribute"] == attribute]
            own_rates = rates[rates["is_complete"] & (rates["attribute"] == attribute)]
            gaps[name].append(Gap(name, attribute, own, own_rates, n_comparisons))
    return gaps


def extremes(gaps: list[Gap]) -> tuple[Pair, Pair, Pair]:
    """Return the widest pair of all attributes, the clearest and the most in doubt."""
    difference = attrgetter("difference")
    widest = max((gap.widest for gap in gaps), key=difference)
    clearest = max((gap.clearest for gap in gaps), key=difference)
    return widest, clearest, max((gap.most_in_doubt for gap in gaps), key=difference)
