"""Gaps between groups, with intervals that all hold at once."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize

from fair_mapie._typing import Floats, Ints
from fair_mapie.inspection._breakdown import Breakdown, index_of
from fair_mapie.inspection._intervals import ALPHA, Estimates
from fair_mapie.metrics._outcomes import NEED_TRUTH, Quantity

MIN_P_VALUE = 1e-16
# For each gap: its quantity, and whether it is taken within each true label.
GAPS: dict[str, tuple[Quantity, bool]] = {
    "set_size": ("mean_set_size", False),
    "coverage": ("coverage", False),
    "singleton_rate": ("singleton_rate", False),
    "label_coverage": ("coverage", True),
    "singleton_error": ("singleton_error", False),
    "label_set_size": ("mean_set_size", True),
}


@dataclass(frozen=True)
class Gap:
    """The largest difference between two groups of one attribute, within a stratum.

    Each pair of groups gets a Bonferroni share of alpha, so all the pairs' intervals
    hold at once, and the gap lies between their maxima. A pair's interval adds its
    groups' margins in quadrature (Newcombe's method). Pairs are positions of cells,
    the higher first.
    """

    name: str
    attribute: int
    breakdown: Breakdown
    n_comparisons: int

    @property
    def estimates(self) -> Estimates:
        return self.breakdown.estimate(GAPS[self.name][0])

    @cached_property
    def widest(self) -> tuple[float, tuple[int, int]]:
        """The difference that was seen, and its pair."""
        zeros = np.zeros_like(self.estimates.means)
        return self._best_pair(zeros, zeros, 1)

    @cached_property
    def clearest(self) -> tuple[float, tuple[int, int]]:
        """The largest lower bound on a pair's difference, and that pair."""
        return self._best_pair(*self._margins(ALPHA), -1)

    @cached_property
    def interval(self) -> tuple[float, float]:
        return self.interval_with(1)

    def interval_with(self, times_the_rows: float) -> tuple[float, float]:
        """Return the interval that more rows with the same means would give."""
        below, above = self._margins(ALPHA, times_the_rows)
        low, high = self._best_pair(below, above, -1), self._best_pair(above, below, 1)
        return max(low[0], 0.0), high[0]

    @cached_property
    def p_value(self) -> float:
        """The smallest alpha at which the interval leaves out 0."""

        def low(log_alpha: float) -> float:
            return self._best_pair(*self._margins(np.exp(log_alpha)), -1)[0]

        floor, ceiling = np.log(MIN_P_VALUE), -1e-9
        if low(ceiling) <= 0:
            return 1.0
        if low(floor) > 0:
            return MIN_P_VALUE
        return float(np.exp(optimize.brentq(low, floor, ceiling, xtol=1e-6)))

    def _margins(self, alpha: float, times: float = 1) -> tuple[Floats, Floats]:
        estimates = self.estimates
        if times != 1:
            estimates = replace(estimates, counts=times * estimates.counts)
        low, high = estimates.interval(alpha / self.n_comparisons)
        return np.abs(estimates.means - low), np.abs(high - estimates.means)

    def _best_pair(
        self, of_higher: Floats, of_lower: Floats, sign: int
    ) -> tuple[float, tuple[int, int]]:
        """Maximize a pair's difference plus `sign` times its joint margin."""
        means, strata = self.estimates.means, self.breakdown.cells.strata
        higher = _contenders(strata, means, sign * of_higher)
        lower = _contenders(strata, -means, sign * of_lower)
        first = np.searchsorted(strata[lower], strata[higher])
        n_partners = np.searchsorted(strata[lower], strata[higher], "right") - first
        offsets = np.repeat(first + n_partners - n_partners.cumsum(), n_partners)
        i, j = np.repeat(higher, n_partners), lower[np.arange(len(offsets)) + offsets]
        values = means[i] - means[j] + sign * np.hypot(of_higher[i], of_lower[j])
        best = np.where(i == j, -np.inf, values).argmax()
        return float(values[best]), (int(i[best]), int(j[best]))


def _contenders(strata: Ints, a: Floats, b: Floats) -> Ints:
    """Return the cells that can be one side of a best pair, in the order of strata.

    A cell is out if two others of its stratum are at least as high in both a and b:
    one of them is not its partner, and would do as well. This spares trying all pairs.
    """
    order = np.lexsort((-b, -a, strata))
    order = order[~np.isnan(a[order])]
    ranks = np.unique(b[order], return_inverse=True)[1]
    heights = strata[order].astype(np.int64) * len(order) + ranks
    kept = np.zeros(len(order), dtype=bool)
    for _ in range(2):
        records = np.maximum.accumulate(np.where(kept, -1, heights))
        kept |= np.diff(records, prepend=-1) > 0
    return order[kept]


def find_gaps(
    by_group: Sequence[Breakdown], by_label: Sequence[Breakdown]
) -> dict[str, list[Gap]]:
    """Return each kind of gap that the inputs allow, for each attribute that has one.

    The kinds share alpha equally, and each divides its share among all its pairs.
    """
    names = [
        name
        for name, (quantity, within_labels) in GAPS.items()
        if by_label or not (within_labels or quantity in NEED_TRUTH)
    ]
    gaps = {}
    for name in names:
        quantity, within_labels = GAPS[name]
        breakdowns = by_label if within_labels else by_group
        n_pairs = [_count_pairs(breakdown, quantity) for breakdown in breakdowns]
        gaps[name] = [
            Gap(name, i, breakdown, len(names) * sum(n_pairs))
            for i, breakdown in enumerate(breakdowns)
            if n_pairs[i]
        ]
    return gaps


def _count_pairs(breakdown: Breakdown, quantity: Quantity) -> int:
    defined = ~np.isnan(breakdown.estimate(quantity).means)
    n_groups = np.unique(breakdown.cells.strata[defined], return_counts=True)[1]
    return int(n_groups @ (n_groups - 1)) // 2


class GapTables:
    """Gaps as tables, whose groups are keys of the tables by group and by label."""

    def __init__(
        self, by_group: Sequence[Breakdown], by_label: Sequence[Breakdown]
    ) -> None:
        self._keys: dict[Breakdown, pd.Index] = {}
        for breakdowns in filter(None, (by_group, by_label)):
            index, start = index_of(breakdowns), 0
            for breakdown in breakdowns:
                stop = start + len(breakdown.cells.counts)
                self._keys[breakdown], start = index[start:stop], stop

    def overall(self, gaps: dict[str, list[Gap]]) -> pd.DataFrame:
        """Return a row for each kind of gap: the largest of the attributes' gaps."""
        return pd.DataFrame([self._row(own) for own in gaps.values()], list(gaps))

    def by_attribute(self, gaps: dict[str, list[Gap]]) -> pd.DataFrame:
        """Return a row for each attribute and kind of gap."""
        found = [gap for own in gaps.values() for gap in own]
        found.sort(key=lambda gap: gap.attribute)
        index = pd.MultiIndex.from_tuples(
            [(gap.breakdown.group.names[0], gap.name) for gap in found],
            names=["attribute", "gap"],
        )
        return pd.DataFrame([self._row([gap]) for gap in found], index)

    def _row(self, gaps: list[Gap]) -> dict[str, Any]:
        if not gaps:
            return {}
        widest = max(gaps, key=lambda gap: gap.widest[0])
        clearest = max(gaps, key=lambda gap: gap.clearest[0])
        highest, lowest = self._keys[widest.breakdown][list(widest.widest[1])].tolist()
        pair = self._keys[clearest.breakdown][list(clearest.clearest[1])].tolist()
        return {
            "difference": widest.widest[0],
            "ci_low": clearest.interval[0],
            "ci_high": max(gap.interval[1] for gap in gaps),
            "p_value": min(gap.p_value for gap in gaps),
            "lowest_group": lowest,
            "highest_group": highest,
            "clearest_pair": tuple(pair),
        }
