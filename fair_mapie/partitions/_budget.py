"""A mean set size that the user fixed, in place of a level of coverage."""

from numbers import Real
from typing import Any

import numpy as np

from fair_mapie._compat import Interval
from fair_mapie._core.bounds import measure_coverage
from fair_mapie._core.calibration import Calibration
from fair_mapie._core.rule import Rule
from fair_mapie._core.scorer import CellScorer
from fair_mapie._core.targets import Target
from fair_mapie._inputs.blocks import row_blocks
from fair_mapie._inputs.people import take
from fair_mapie._inputs.sets import count_labels
from fair_mapie._typing import Bools, Floats, Ints
from fair_mapie.partitions._base import BasePartition
from fair_mapie.partitions._messages import warn_if_short
from fair_mapie.partitions._sampling import sample_at_random

MEAN_SIZE: list[Any] = [Interval(Real, 0, None, closed="neither"), None]
BUDGET_REFUSALS = {
    "cv": (
        "mean_size can't be used with several folds: no row is new to all the models, "
        "so none can tell how large their joint sets are. Leave cv out."
    ),
    "min_label_coverage": (
        "mean_size fixes the size, so it can't also promise min_label_coverage. Leave "
        "one of them out."
    ),
}


class Budget(Target):
    """One threshold for all cells and levels, and the coverage that it reaches.

    The other rows choose the threshold, so `rows` are new to the rule.
    """

    reads_weights = True

    def __init__(
        self,
        mean_size: float,
        partition: BasePartition,
        calibration: Calibration,
        rows: Ints,
    ) -> None:
        if mean_size < 1 and not calibration.allow_empty:
            raise ValueError(
                f"mean_size={mean_size!r} needs some empty sets, but allow_empty is "
                "False. Raise it to at least 1."
            )
        others: Ints = np.delete(np.arange(len(calibration.y)), rows)
        if not len(others):
            raise ValueError("mean_size needs calibration rows of at least two people.")
        transform, blind = partition.transform_, partition.blind
        scorer = CellScorer(
            calibration.score, transform, _one_cell, 1, blind, "mean_size"
        )
        others = sample_at_random(calibration, others)
        threshold = _spend(mean_size, scorer, calibration, others)
        shape = len(partition.get_cells()), len(calibration.levels)
        super().__init__(np.full(shape, threshold))

        sets = _sets(threshold, scorer, calibration, rows)
        hits = sets[np.arange(len(rows)), calibration.y[rows]]
        self.coverage, self.bound = measure_coverage(calibration, rows, hits)
        self._setting = f"mean_size={mean_size!r}"

    def report(self, partition: BasePartition) -> float:
        """Make the fitted partition claim this budget's bound, and return it."""
        partition.coverage_ = np.full(len(partition.levels_), self.bound)
        warn_if_short(self._setting, self.coverage, partition.levels_)
        return self.bound


def _spend(
    mean_size: float, scorer: CellScorer, calibration: Calibration, rows: Ints
) -> float:
    """Return the highest threshold whose sets keep within the budget."""
    groups = np.zeros_like(rows) if scorer.blind else calibration.groups[rows]
    blocks = row_blocks(calibration.proba, rows, checked=True)
    z = np.concatenate([scorer.z(proba, groups[part]) for part, proba in blocks])
    z = np.sort(z[np.isfinite(z)])
    weightings = [take(weights, rows) for weights in calibration.weightings]

    # Each row's size at the two ends of a bisection. Sets nest, so it is settled once
    # they are equal, and most steps try few rows.
    smallest = np.zeros(len(rows), dtype=np.intp)
    largest = np.full(len(rows), len(calibration.classes))
    best = -np.inf
    low, high = 0, len(z)
    while low < high:
        middle = (low + high) // 2
        # Halfway to the next value, no rounding moves a label in or out.
        above = z.searchsorted(z[middle], side="right")
        threshold = float(z[middle] + z[above]) / 2 if above < len(z) else np.inf
        unsettled = smallest < largest
        sizes = smallest.copy()
        sets = _sets(threshold, scorer, calibration, rows[unsettled])
        sizes[unsettled] = count_labels(sets)
        if max(np.average(sizes, weights=own) for own in weightings) <= mean_size:
            best, low, smallest = threshold, middle + 1, sizes
        else:
            high, largest = middle, sizes
    return best


def _sets(
    threshold: float, scorer: CellScorer, calibration: Calibration, rows: Ints
) -> Bools:
    """Give calibration rows the very sets that prediction would, ties included."""
    target = Target([[threshold]])
    levels, missing = calibration.levels[:1], calibration.missing_value_groups
    rule = Rule(scorer, target, levels, calibration.allow_empty, missing)
    candidates = calibration.candidates and calibration.candidates.take(rows)
    proba = calibration.proba[rows]
    return rule.predict_masks([proba], calibration.groups[rows], candidates)[:, :, 0]


def _one_cell(proba: Floats, groups: Ints) -> Ints:
    return np.zeros((1, 1), dtype=np.intp)
