"""What the sets must reach on the learning rows, which tells at what size to equalize.

These plain quantiles carry no guarantee. Other rows set the real thresholds.
"""

from dataclasses import dataclass

import numpy as np

from fair_mapie._core.calibration import Calibration
from fair_mapie._core.ranks import sort_into_spans
from fair_mapie._typing import Floats, Ints

# Overlapping groups take turns to reach their own quantile, this many times.
_N_ROUNDS = 6


@dataclass(frozen=True)
class Aim:
    """A level of coverage, or a mean size."""

    level: float
    # The positions, among the learning rows, of each group that must be covered. The
    # key None stands for all rows together.
    covered: dict[int | None, Ints]
    mean_size: float | None

    def intercept(self, true: Floats, everything: Floats) -> float:
        """Return the lowest threshold that reaches the aim.

        `true` holds the true labels' values, and `everything` those of all labels, with
        shape (n_classes, n_rows).
        """
        if self.mean_size is not None:
            share = self.mean_size / len(everything)
            return plain_quantile(everything.ravel(), share)
        groups = self.covered.values()
        return max(plain_quantile(true[rows], self.level) for rows in groups)

    def equal_coverage(self, true: Floats) -> dict[int, float]:
        """Return an offset for each group that must be covered, to cover all alike."""
        groups = [group for group in self.covered if group is not None]
        offsets = dict.fromkeys(groups, 0.0)
        remaining = true.copy()
        for _ in range(_N_ROUNDS):
            for group in groups:
                rows = self.covered[group]
                shift = plain_quantile(remaining[rows], self.level)
                offsets[group] += shift
                remaining[rows] -= shift
        return offsets


def make_aims(
    calibration: Calibration, rows: Ints, per_group: bool, mean_size: float | None
) -> list[Aim]:
    """Return an aim for each distinct level, in rising order. A budget has one."""
    covered: dict[int | None, Ints] = {None: np.arange(len(rows))}
    if per_group:
        groups = calibration.group_columns[rows]
        order, spans = sort_into_spans(groups.ravel(), len(calibration.group_keys))
        by_group = [order[span] // groups.shape[1] for span in spans]
        covered = {group: own for group, own in enumerate(by_group) if len(own)}
    levels = np.unique(calibration.levels)
    if mean_size is not None:
        levels = levels[:1]
    return [Aim(level, covered, mean_size) for level in levels]


def plain_quantile(values: Floats, share: float) -> float:
    """Return a finite order statistic. `np.quantile` takes several times as long."""
    place = min(int(share * len(values)), len(values) - 1)
    value = np.partition(values, place)[place]
    # Below the labels that are always in the set, there is nothing to find.
    return float(value) if np.isfinite(value) else 0.0
