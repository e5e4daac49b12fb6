"""An attribute's groups within each stratum: their estimates, and their tables."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from fair_mapie._inputs import Groups, describe_key
from fair_mapie._typing import Data, Ints
from fair_mapie.inspection._intervals import (
    ALPHA,
    Estimates,
    Rates,
    Sizes,
    effective_counts,
)
from fair_mapie.inspection._rows import AuditRows
from fair_mapie.metrics._cells import Cells
from fair_mapie.metrics._outcomes import NEED_TRUTH, Quantity

MAX_GROUPS = 1_000
LABEL_LEVEL = "true_label"
_COLUMNS: dict[Quantity, bool] = {  # Whether each comes with an interval.
    "coverage": True,
    "mean_set_size": True,
    "singleton_rate": True,
    "empty_set_rate": False,
    "full_set_rate": False,
    "singleton_error": True,
}


class Breakdown:
    """The cells of some groups, within each control stratum and, if asked, true label.

    `group`, `control` and `label` say, for each cell, whose it is.
    """

    def __init__(self, rows: AuditRows, groups: Groups, by_label: bool = False) -> None:
        self.rows = rows
        y, labels = rows.outcomes.y, rows.outcomes.labels or []
        strata = None if rows.control is None else rows.control.codes
        width = len(labels) if by_label else 1
        if by_label and y is not None:
            strata = y if strata is None else strata.astype(np.int64) * width + y
        self.cells = cells = Cells.from_rows(groups.codes, strata)
        if not by_label and len(cells.counts) > MAX_GROUPS:
            raise ValueError(
                f"sensitive_features has {len(cells.counts):,} groups"
                f"{' within control_features' if rows.control else ''}; the limit is "
                f"{MAX_GROUPS:,}. For an ID or a fine column, pass a coarser one."
            )
        self.group = _named(replace(groups, codes=cells.groups), "group")
        self.control = rows.control and _named(
            replace(rows.control, codes=cells.strata // width), "control"
        )
        self.label = (
            Groups(cells.strata % width, labels, (LABEL_LEVEL,)) if by_label else None
        )
        self._estimates: dict[Quantity, Estimates] = {}

    @classmethod
    def of_attributes(cls, rows: AuditRows, by_label: bool = False) -> list[Breakdown]:
        """Return one for each of the rows' attributes."""
        return [cls(rows, groups, by_label) for groups in rows.attributes]

    @classmethod
    def of_everyone(cls, rows: AuditRows, by_label: bool = False) -> Breakdown:
        """Return the one whose only group holds all rows."""
        codes = np.zeros(len(rows.outcomes.mask), dtype=np.intp)
        return cls(
            replace(rows, control=None), Groups(codes, ["all"], (None,)), by_label
        )

    @property
    def levels(self) -> list[Groups]:
        """The levels of the table's index."""
        parts = [part for part in (self.control, self.label, self.group) if part]
        return [level for part in parts for level in part.apart()]

    @property
    def n_units(self) -> Ints:
        """The number of people in each cell, or of rows if people aren't named."""
        return (self._people[1] if self._people else self.cells).counts

    def estimate(self, quantity: Quantity) -> Estimates:
        """Return each cell's mean of a quantity, with what its interval needs."""
        if quantity not in self._estimates:
            self._estimates[quantity] = self._estimate(quantity)
        return self._estimates[quantity]

    def columns(self) -> dict[str, Data]:
        """Return the columns of the table."""
        columns: dict[str, Data] = {"count": self.cells.counts}
        if self._people:
            columns["people"] = self.n_units
        for name, has_interval in _COLUMNS.items():
            if name in NEED_TRUTH and self.rows.outcomes.y is None:
                continue
            columns[name] = self.estimate(name).means
            if has_interval:
                low, high = self.estimate(name).interval(ALPHA)
                columns |= {f"{name}_ci_low": low, f"{name}_ci_high": high}
        return columns

    def size_counts(self) -> Ints:
        """Return each cell's number of sets of each size."""
        outcomes = self.rows.outcomes
        pairs = Cells.from_rows(outcomes.sizes.astype(np.intp), self.cells.codes)
        counts = np.zeros((len(self.cells.counts), outcomes.n_labels + 1), dtype=int)
        counts[pairs.strata, pairs.groups] = pairs.counts
        return counts

    @cached_property
    def _people(self) -> tuple[Cells, Cells] | None:
        """Return what adds up each person's rows in a cell, and each cell's people."""
        if self.rows.people is None:
            return None
        people = Cells.from_rows(self.rows.people, self.cells.codes)
        return people, Cells.from_rows(people.strata)

    def _estimate(self, quantity: Quantity) -> Estimates:
        values, counted = self.rows.outcomes.measure(quantity)
        counts = self.cells.add_up(counted)
        with np.errstate(invalid="ignore"):
            means = self.cells.add_up(values) / counts
        estimates: Estimates = Rates(means, counts)
        if quantity == "mean_set_size":
            squares = self.cells.add_up(np.square(values, dtype=float)) / counts
            estimates = Sizes(
                means,
                counts,
                np.maximum(squares - means**2, 0),
                (int(values.min()), int(values.max())),
                self.rows.outcomes.n_labels,
            )
        if self._people is None:
            return estimates
        people, cells = self._people
        by_person = people.add_up(values), people.add_up(counted)
        return replace(estimates, counts=effective_counts(estimates, cells, *by_person))


def tabulate(attributes: Sequence[Breakdown]) -> pd.DataFrame:
    """Return a row for each cell of each attribute."""
    tables = [pd.DataFrame(breakdown.columns()) for breakdown in attributes]
    return pd.concat(tables).set_axis(index_of(attributes))


def tabulate_sizes(attributes: Sequence[Breakdown]) -> pd.DataFrame:
    """Return the number of sets of each size, in each cell of each attribute."""
    counts = np.concatenate([breakdown.size_counts() for breakdown in attributes])
    return pd.DataFrame(counts, index_of(attributes)).rename_axis(columns="size")


def index_of(attributes: Sequence[Breakdown]) -> pd.Index:
    """Return the cells' keys. Levels keep their order, so that lookups stay fast."""
    levels = attributes[0].levels
    if len(attributes) > 1:
        n_cells = [len(breakdown.cells.counts) for breakdown in attributes]
        names = [breakdown.group.names[0] for breakdown in attributes]
        stacked = zip(*(breakdown.levels for breakdown in attributes), strict=True)
        *strata, groups = map(_stack, stacked)
        levels = [
            Groups(np.repeat(np.arange(len(names)), n_cells), names, ("attribute",)),
            *strata,
            replace(groups, names=("group",)),
        ]
    if len(levels) == 1:
        return levels[0].index[levels[0].codes]
    return pd.MultiIndex(
        [level.index for level in levels],
        [level.codes for level in levels],
        names=[level.names[0] for level in levels],
    )


def _stack(parts: Sequence[Groups]) -> Groups:
    """Put one attribute's cells after another's, under common keys."""
    keys: list[Any] = [key for part in parts for key in part.keys]
    # An index can't tell one attribute's True from another's 1.
    if len(set(keys)) < len({(type(key), key) for key in keys}):
        keys = [describe_key(key) for key in keys]
    position = {key: i for i, key in enumerate(dict.fromkeys(keys))}
    lookup = np.array([position[key] for key in keys])
    starts = np.cumsum([0, *(len(part.keys) for part in parts[:-1])])
    codes = [part.codes + start for part, start in zip(parts, starts, strict=True)]
    return Groups(lookup[np.concatenate(codes)], list(position), parts[0].names)


def _named(groups: Groups, default: str) -> Groups:
    return replace(groups, names=(default,)) if groups.names == (None,) else groups
