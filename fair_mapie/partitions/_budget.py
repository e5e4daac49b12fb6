"""A mean set size that the user fixed, in place of a level of coverage."""

from numbers import Real
from typing import Any

import numpy as np

from fair_mapie._compat import Interval
from fair_mapie._core.bounds import lower_bound, one_row_per_person
from fair_mapie._core.calibration import Calibration
from fair_mapie._core.targets import Target
from fair_mapie._core.transform import ROUNDING, Transform
from fair_mapie._inputs.blocks import read_rows
from fair_mapie._typing import Ints
from fair_mapie.partitions._base import BasePartition
from fair_mapie.partitions._sampling import sample_at_random
from fair_mapie.partitions._wording import warn_if_short

MEAN_SIZE: list[Any] = [Interval(Real, 0, None, closed="neither"), None]


def spend(
    mean_size: float, transform: Transform, calibration: Calibration, rows: Ints
) -> float:
    """Return a threshold on z that gives `rows` as many labels as the budget allows."""
    rows = sample_at_random(calibration, rows)
    if not len(rows):
        raise ValueError("mean_size needs calibration rows of at least two people.")
    proba = read_rows(calibration.proba, rows)
    scores = calibration.score.checked_scores(proba)
    z = np.array(transform.apply(scores, proba, calibration.groups[rows]))
    if not calibration.allow_empty:
        z[np.arange(len(rows)), z.argmin(axis=1)] = -np.inf

    n_allowed = int(mean_size * len(rows))
    if n_allowed >= z.size:
        return np.inf
    first_out = np.partition(z, n_allowed, axis=None)[n_allowed]
    # Labels that tie with it stay out too, even with the benefit of rounding.
    return float(first_out - 2 * ROUNDING)


class Budget(Target):
    """One threshold for all cells and levels, and the coverage that it reaches.

    `rows` played no part in choosing the threshold, so their bound is exact.
    """

    def __init__(
        self,
        threshold: float,
        n_cells: int,
        transform: Transform,
        calibration: Calibration,
        rows: Ints,
    ) -> None:
        super().__init__(np.full((n_cells, len(calibration.levels)), threshold))
        z = transform.apply_to_true_labels(calibration, rows, calibration.groups[rows])
        # A top label that fills an empty set would only add to these.
        hits = z <= threshold
        self.coverage = float(hits.mean())
        self.bound = float(lower_bound(hits[one_row_per_person(calibration, rows)]))


def report_budget(partition: BasePartition, mean_size: float) -> float:
    """Make a fitted partition claim its budget's bound, and return that bound."""
    budget = partition.rule_.target
    assert isinstance(budget, Budget)
    partition.coverage_ = np.full(len(partition.levels_), budget.bound)
    warn_if_short(f"mean_size={mean_size!r}", budget.coverage, partition.levels_)
    return budget.bound
