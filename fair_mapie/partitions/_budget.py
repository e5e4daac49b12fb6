"""A mean set size that the user fixed, in place of a level of coverage."""

from collections.abc import Iterator
from numbers import Real
from typing import Any

import numpy as np

from fair_mapie._compat import Interval
from fair_mapie._core.bounds import measure_coverage
from fair_mapie._core.calibration import Calibration, no_groups
from fair_mapie._core.placement import Placement
from fair_mapie._core.possibilities import take_possibilities
from fair_mapie._core.rule import Rule
from fair_mapie._core.targets import Target
from fair_mapie._core.transform import apply_to_new
from fair_mapie._core.weightings import take_readings
from fair_mapie._inputs import count_labels, row_blocks
from fair_mapie._typing import Bools, Floats, Ints
from fair_mapie.partitions._base import BasePartition, is_blind
from fair_mapie.partitions._sampling import sample_at_random
from fair_mapie.partitions._wording import warn_if_short

MEAN_SIZE: list[Any] = [Interval(Real, 0, None, closed="neither"), None]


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
        others = np.delete(np.arange(len(calibration.y)), rows)
        if not len(others):
            raise ValueError("mean_size needs calibration rows of at least two people.")
        trial = _Trial(partition, calibration)
        threshold = trial.spend(mean_size, sample_at_random(calibration, others))
        shape = len(partition.get_cells()), len(calibration.levels)
        super().__init__(np.full(shape, threshold))

        hits = trial.hits(threshold, rows)
        self.coverage, self.bound = measure_coverage(calibration, rows, hits)


class _Trial:
    """Gives calibration rows the very sets that prediction would, ties included."""

    def __init__(self, partition: BasePartition, calibration: Calibration) -> None:
        self._placement = Placement(
            partition.transform_, _one_cell, 1, is_blind(partition), "mean_size"
        )
        self._calibration = calibration
        self._groups = calibration.groups
        if is_blind(partition):
            self._groups = no_groups(len(calibration.y))

    def spend(self, mean_size: float, rows: Ints) -> float:
        """Return the highest threshold whose sets keep within the budget."""
        values = self._sorted_z(rows)
        readings = take_readings(self._calibration.readings, rows)
        # Each row's size at the two ends of the bisection. Sets nest, so it is settled
        # once they are equal, and most steps try few rows.
        smallest = np.zeros(len(rows), dtype=np.intp)
        largest = np.full(len(rows), len(self._calibration.classes))
        best = -np.inf
        low, high = 0, len(values)
        while low < high:
            middle = (low + high) // 2
            threshold = _threshold_above(values[middle], values)
            unsettled = np.flatnonzero(smallest < largest)
            sizes = smallest.copy()
            for part, mask in self._sets(threshold, rows[unsettled]):
                sizes[unsettled[part]] = count_labels(mask)
            if max(np.average(sizes, weights=own) for own in readings) <= mean_size:
                best, low, smallest = threshold, middle + 1, sizes
            else:
                high, largest = middle, sizes
        return best

    def hits(self, threshold: float, rows: Ints) -> Bools:
        """Tell whether each row's set holds its true label."""
        y = self._calibration.y[rows]
        hits = np.empty(len(rows), dtype=bool)
        for part, mask in self._sets(threshold, rows):
            hits[part] = mask[np.arange(len(mask)), y[part]]
        return hits

    def _sorted_z(self, rows: Ints) -> Floats:
        """Return the finite z of all the rows' labels, in rising order."""
        calibration, transform = self._calibration, self._placement.transform
        z = np.empty((len(rows), len(calibration.classes)))
        for part, proba in row_blocks(calibration.proba, rows, checked=True):
            groups = self._groups[rows[part]]
            z[part] = apply_to_new(transform, proba, groups, calibration.score)
        values = z.ravel()
        values.sort()
        start = values.searchsorted(-np.inf, side="right")
        return values[start : values.searchsorted(np.inf)]

    def _sets(self, threshold: float, rows: Ints) -> Iterator[tuple[slice, Bools]]:
        calibration = self._calibration
        rule = Rule(
            self._placement,
            Target([[threshold]]),
            calibration.levels[:1],
            calibration.allow_empty,
            rankings=(),
            has_folds=False,
        )
        groups = self._groups[rows]
        for part, proba in row_blocks(calibration.proba, rows, checked=True):
            masks = np.empty((1, *proba.shape), dtype=bool)
            possible = take_possibilities(calibration.possibilities, rows[part])
            rule.write_sets([proba], groups[part], possible, calibration.score, masks)
            yield part, masks[0]


def _threshold_above(value: float, values: Floats) -> float:
    """Go halfway to the next value, where no rounding moves a label in or out."""
    place = values.searchsorted(value, side="right")
    return float(value + values[place]) / 2 if place < len(values) else np.inf


def _one_cell(proba: Floats, groups: Ints) -> Ints:
    return np.zeros((1, 1), dtype=np.intp)


def check_no_folds(mean_size: float | None, has_folds: bool) -> None:
    """Refuse a budget for several models."""
    if mean_size is not None and has_folds:
        raise ValueError(
            "mean_size can't be used with several folds: no row is new to all the "
            "models, so none can tell how large their joint sets are. Leave cv out."
        )


def report_budget(partition: BasePartition, mean_size: float) -> float:
    """Make a fitted partition claim its budget's bound, and return that bound."""
    budget = partition.rule_.target
    assert isinstance(budget, Budget)
    partition.coverage_ = np.full(len(partition.levels_), budget.bound)
    warn_if_short(f"mean_size={mean_size!r}", budget.coverage, partition.levels_)
    return budget.bound
