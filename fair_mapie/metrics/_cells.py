"""The one place where rows are added up by group."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fair_mapie._typing import Data, Floats, Ints

_MAX_DENSE_BINS = 2**20


@dataclass(frozen=True)
class Cells:
    """The pairs of a stratum and a group that have rows, in that order.

    Groups are compared only within a stratum, such as a true label. `strata`, `groups`
    and `counts` have an entry for each cell.
    """

    strata: Ints
    groups: Ints
    counts: Ints
    _bin_of_row: Ints
    _bin_of_cell: Ints

    @classmethod
    def from_rows(cls, groups: Ints, strata: Ints | None = None) -> Self:
        """Find the cells from each row's codes. No strata means a single one."""
        width = int(groups.max(initial=0)) + 1
        bins = groups if strata is None else strata.astype(np.int64) * width + groups
        pairs = None
        if bins.max(initial=0) > _MAX_DENSE_BINS:
            pairs, bins = np.unique(bins, return_inverse=True)
        counts = np.bincount(bins)
        used = np.flatnonzero(counts)
        pairs = used if pairs is None else pairs
        return cls(pairs // width, pairs % width, counts[used], bins, used)

    @property
    def codes(self) -> Ints:
        """Each row's cell."""
        lookup = np.zeros(self._bin_of_cell.max(initial=0) + 1, dtype=np.intp)
        lookup[self._bin_of_cell] = np.arange(len(self.counts))
        return lookup[self._bin_of_row]

    def add_up(self, values: Data) -> Floats:
        """Sum the rows' values in each cell. None counts the rows."""
        if values is None:
            return self.counts.astype(float)
        return np.bincount(self._bin_of_row, values)[self._bin_of_cell].astype(float)
