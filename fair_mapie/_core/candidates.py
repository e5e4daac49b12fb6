"""The groups that a row could be in, if it lacks an attribute."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from fair_mapie._typing import Ints

# Marks the labels for which a candidate is ignored.
IGNORED = -1


@dataclass(frozen=True)
class Candidates:
    """Lists of candidate groups. Rows that gave the same answers share a list.

    A candidate is a group, or one group for each attribute. An empty list, as for a
    group that calibration never saw, gives a full set.
    """

    # Each row's list, or -1 if its group is known.
    list_of: Ints
    # Where each list starts in `groups`, and where the last one ends.
    bounds: Ints
    groups: Ints

    def take(self, rows: Ints | slice) -> Self:
        """Keep some rows."""
        return replace(self, list_of=self.list_of[rows])

    def widen(
        self, results: np.ndarray[Any, Any], evaluate: Callable[[Ints, Ints], Any]
    ) -> None:
        """Give each row the largest set, or p-values, of its candidates, in place.

        `evaluate` takes some rows' positions and a candidate for each. Rows are on the
        first axis. Where all candidates are ignored, the result is True, or 1.
        """
        rows = np.flatnonzero(self.list_of >= 0)
        starts = self.bounds[self.list_of[rows]]
        counts = self.bounds[self.list_of[rows] + 1] - starts
        dtype = np.promote_types(results.dtype, np.int8)
        best = np.full((len(rows), *results.shape[1:]), IGNORED, dtype=dtype)
        for i in range(counts.max(initial=0)):
            left = np.flatnonzero(counts > i)
            found = evaluate(rows[left], self.groups[starts[left] + i])
            best[left] = np.maximum(best[left], found)
        results[rows] = np.where(best == IGNORED, 1, best)
