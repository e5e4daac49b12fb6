"""Groups that are too small to spare any row for learning."""

from dataclasses import dataclass

import numpy as np

from fair_mapie._core.calibration import Calibration
from fair_mapie._core.ranks import rows_for_steady_threshold
from fair_mapie._typing import Bools, Ints


@dataclass(frozen=True)
class TinyGroups:
    """Nothing is learned from their rows, so that all of those can set a threshold."""

    # For each group, whether it is tiny.
    is_tiny: Bools
    # Their rows among those that were meant for learning, kept for their thresholds.
    kept_rows: Ints

    @classmethod
    def among(cls, calibration: Calibration, learning: Ints) -> "TinyGroups":
        """Find the groups that have too few of the `learning` rows."""
        is_tiny = _find_tiny(calibration, learning)
        in_tiny = is_tiny[calibration.group_columns[learning]].any(axis=1)
        return cls(is_tiny, learning[in_tiny])

    def count_in(self, rows: Ints, cells: Ints) -> Ints:
        """Count kept rows in their tiny groups alone: they'd bias any other."""
        kept = np.isin(rows, self.kept_rows)[:, None]
        in_tiny = np.isin(cells, np.flatnonzero(self.is_tiny))
        return np.where(kept & ~in_tiny, -1, cells)


def without_tiny_groups(calibration: Calibration, rows: Ints) -> Ints:
    """Drop the rows of tiny groups, until none of the groups that are left is tiny.

    Without the repeats, which other groups count as tiny would depend on the rows that
    were dropped first, and so would all that is learned.
    """
    while True:
        dropped = TinyGroups.among(calibration, rows).kept_rows
        if not len(dropped):
            return rows
        if calibration.people is not None:
            # A person's other rows resemble those, so they go too.
            people = calibration.people
            dropped = rows[np.isin(people[rows], people[dropped])]
        rows = np.setdiff1d(rows, dropped, assume_unique=True)


def _find_tiny(calibration: Calibration, rows: Ints) -> Bools:
    counts = calibration.count_by_group(rows)
    return counts < rows_for_steady_threshold(calibration.levels.max())
