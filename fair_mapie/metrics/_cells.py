"""Sums by group. Every metric is a function of them, and they add up across parts."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal, Self, TypeAlias

import numpy as np
import pandas as pd

from fair_mapie._inputs.encoding import encode_groups
from fair_mapie._inputs.groups import Groups
from fair_mapie._inputs.parameters import check_option
from fair_mapie._typing import Data, Floats, Ints

Method: TypeAlias = Literal["between_groups", "to_overall"]
_MAX_DENSE_BINS = 2**20


@dataclass(frozen=True)
class Cells:
    """The pairs of a stratum and a group that have rows, in that order.

    Groups are compared only within a stratum, such as a true label. `strata`, `groups`
    and `counts` have an entry for each cell. Rows are added up with `np.bincount`, in
    bins of which some may be empty: the cells are the others.
    """

    strata: Ints
    groups: Ints
    counts: Ints
    _bin_of_row: Ints
    _bin_of_cell: Ints

    @classmethod
    def from_rows(cls, groups: Ints, strata: Ints | None = None) -> Self:
        """Find the cells from each row's codes. No strata means a single one."""
        n_groups = int(groups.max(initial=0)) + 1
        pairs = groups
        if strata is not None:
            pairs = strata.astype(np.int64) * n_groups + groups
        n_pairs = int(pairs.max(initial=0)) + 1
        if n_pairs <= _MAX_DENSE_BINS:
            # A bin for every possible pair spares sorting the rows.
            pair_of_bin, bin_of_row = np.arange(n_pairs), pairs
        else:
            # That would take too much memory, so only the pairs that occur get a bin.
            pair_of_bin, bin_of_row = np.unique(pairs, return_inverse=True)
        counts = np.bincount(bin_of_row)
        bins = np.flatnonzero(counts)
        cell_strata, cell_groups = np.divmod(pair_of_bin[bins], n_groups)
        return cls(cell_strata, cell_groups, counts[bins], bin_of_row, bins)

    @property
    def codes(self) -> Ints:
        """Each row's cell."""
        n_bins = self._bin_of_cell.max(initial=0) + 1
        cell_of_bin = np.zeros(n_bins, dtype=np.intp)
        cell_of_bin[self._bin_of_cell] = np.arange(len(self.counts))
        return cell_of_bin[self._bin_of_row]

    def add_up(self, values: Data) -> Floats:
        """Sum the rows' values in each cell. None counts the rows."""
        if values is None:
            return self.counts.astype(float)
        bin_sums = np.bincount(self._bin_of_row, weights=values)
        return bin_sums[self._bin_of_cell].astype(float)


@dataclass(frozen=True)
class Totals:
    """A quantity's weighted sum, the weight and the rows in each cell of `Cells`."""

    groups: Groups
    strata: Ints
    sums: Floats
    weights: Floats
    counts: Floats

    @classmethod
    def from_rows(
        cls,
        groups: Groups,
        strata: Ints | None,
        sums: Data,
        weights: Data,
        counts: Data = None,
    ) -> Totals:
        """Add up rows, or the cells of finer totals."""
        cells = Cells.from_rows(groups.codes, strata)
        return cls(
            groups=replace(groups, codes=cells.groups),
            strata=cells.strata,
            sums=cells.add_up(sums),
            weights=cells.add_up(weights),
            counts=cells.add_up(counts),
        )

    @classmethod
    def merge(cls, parts: list[Totals]) -> Totals:
        """Add up the parts' cells by their keys, since each has codes of its own."""
        if len(parts) == 1:
            return parts[0]
        keys = []
        for part in parts:
            key_tuples = part.groups.key_tuples
            keys += [key_tuples[code] for code in part.groups.codes]
        # As categories: each part has already checked that its values are discrete.
        attributes = pd.DataFrame(keys, dtype=object).astype("category")
        groups = encode_groups(attributes, len(keys), allow_missing=True)
        texts = dict.fromkeys(t for part in parts for t in part.groups.missing_texts)
        names = parts[0].groups.names
        return cls.from_rows(
            groups=replace(groups, names=names, missing_texts=tuple(texts)),
            strata=np.concatenate([part.strata for part in parts]),
            sums=np.concatenate([part.sums for part in parts]),
            weights=np.concatenate([part.weights for part in parts]),
            counts=np.concatenate([part.counts for part in parts]),
        )

    @property
    def overall(self) -> float:
        """The mean of all rows; NaN if none counts."""
        weight = self.weights.sum()
        return float(self.sums.sum() / weight) if weight > 0 else np.nan

    def apart(self) -> list[Totals]:
        """Return the totals of each attribute's own groups."""
        return [
            Totals.from_rows(groups, self.strata, self.sums, self.weights, self.counts)
            for groups in self.groups.apart()
        ]

    def extremes(self, method: Method) -> tuple[Floats, Floats, Floats]:
        """Return each stratum's lowest and highest mean, and what both are held to.

        As in Fairlearn, a cell in which no row counts is left out. So are the rows
        that are in no group, also from the overall mean.
        """
        check_option(method, "method", ["between_groups", "to_overall"])
        is_group = self.groups.is_complete[self.groups.codes]
        counted = is_group & (self.weights > 0)
        sums = self.sums[counted]
        weights = self.weights[counted]
        means = sums / weights

        # The cells are in the order of strata, so each stratum is one run of them.
        _, starts = np.unique(self.strata[counted], return_index=True)
        lowest = np.minimum.reduceat(means, starts)
        highest = np.maximum.reduceat(means, starts)
        if method == "between_groups":
            return lowest, highest, highest
        overall = np.add.reduceat(sums, starts) / np.add.reduceat(weights, starts)
        return lowest, highest, overall
