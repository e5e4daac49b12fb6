"""An attribute's groups within each stratum, and the estimates of their means."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fair_mapie._inputs import Groups
from fair_mapie._typing import Ints
from fair_mapie.inspection._statistics.intervals import (
    Estimates,
    Rates,
    Sizes,
    effective_counts,
)
from fair_mapie.inspection._statistics.rows import AuditRows
from fair_mapie.metrics._cells import Cells
from fair_mapie.metrics._outcomes import Quantity

MAX_GROUPS = 1_000


class Breakdown:
    """The cells of some groups, within each control stratum and, if asked, true label.

    `group`, `control` and `label` say whose each cell is: they have a code for each
    cell, not for each row. The last two are None if they don't divide the rows.
    """

    def __init__(self, rows: AuditRows, groups: Groups, by_label: bool = False) -> None:
        self.rows = rows
        self._estimates: dict[Quantity, Estimates] = {}
        self.label: Groups | None = None
        self.control: Groups | None = None

        if by_label:
            true_labels = rows.true_labels()
            n_labels = len(true_labels.keys)
            self.cells = Cells.from_rows(groups.codes, _label_strata(rows, true_labels))
            control_codes, label_codes = np.divmod(self.cells.strata, n_labels)
            self.label = replace(true_labels, codes=label_codes)
        else:
            strata = None if rows.control is None else rows.control.codes
            self.cells = Cells.from_rows(groups.codes, strata)
            self._check_number_of_groups()
            control_codes = self.cells.strata

        self.group = _of_cells(groups, self.cells.groups, default_name="group")
        if rows.control is not None:
            self.control = _of_cells(
                rows.control, control_codes, default_name="control"
            )

    @classmethod
    def of_attributes(cls, rows: AuditRows, by_label: bool = False) -> list[Breakdown]:
        """Return one for each of the rows' attributes."""
        return [cls(rows, groups, by_label) for groups in rows.attributes]

    @classmethod
    def of_everyone(cls, rows: AuditRows, by_label: bool = False) -> Breakdown:
        """Return the one whose only group holds all rows."""
        return cls(rows.without_control(), Groups.of_everyone(rows.n_rows), by_label)

    @property
    def n_cells(self) -> int:
        return len(self.cells.counts)

    @property
    def attribute_name(self) -> object:
        """The name of the groups' column, where attributes are taken apart."""
        return self.group.names[0]

    @property
    def n_units(self) -> Ints:
        """The number of people in each cell, or of rows if people aren't named."""
        if self._people is None:
            return self.cells.counts
        return self._people.by_cell.counts

    def estimate(self, quantity: Quantity) -> Estimates:
        """Return each cell's mean of a quantity, with what its interval needs."""
        if quantity not in self._estimates:
            self._estimates[quantity] = self._estimate(quantity)
        return self._estimates[quantity]

    def size_counts(self) -> Ints:
        """Return each cell's number of sets of each size."""
        outcomes = self.rows.outcomes
        sizes = outcomes.sizes.astype(np.intp)
        pairs = Cells.from_rows(groups=sizes, strata=self.cells.codes)
        counts = np.zeros((self.n_cells, outcomes.n_labels + 1), dtype=int)
        counts[pairs.strata, pairs.groups] = pairs.counts
        return counts

    def _check_number_of_groups(self) -> None:
        if self.n_cells > MAX_GROUPS:
            where = "" if self.rows.control is None else " within control_features"
            raise ValueError(
                f"sensitive_features has {self.n_cells:,} groups{where}; the limit is "
                f"{MAX_GROUPS:,}. For an ID or a fine column, pass a coarser one."
            )

    @cached_property
    def _people(self) -> _PeopleInCells | None:
        if self.rows.people is None:
            return None
        by_person = Cells.from_rows(groups=self.rows.people, strata=self.cells.codes)
        return _PeopleInCells(by_person, by_cell=Cells.from_rows(by_person.strata))

    def _estimate(self, quantity: Quantity) -> Estimates:
        values, counted = self.rows.outcomes.measure(quantity)
        counts = self.cells.add_up(counted)
        # A cell without one-label sets has no error rate: its mean is NaN.
        with np.errstate(invalid="ignore"):
            means = self.cells.add_up(values) / counts

        estimates: Estimates
        if quantity == "mean_set_size":
            # As floats, because the sizes' narrow type can't hold their squares.
            mean_squares = self.cells.add_up(np.square(values, dtype=float)) / counts
            estimates = Sizes(
                means,
                counts,
                # Rounding can leave the variance of equal sizes just below 0.
                variances=np.maximum(mean_squares - means**2, 0),
                smallest_seen=int(values.min()),
                largest_seen=int(values.max()),
                n_labels=self.rows.outcomes.n_labels,
            )
        else:
            estimates = Rates(means, counts)

        if self._people is None:
            return estimates
        independent_counts = effective_counts(
            estimates,
            self._people.by_cell,
            person_sums=self._people.by_person.add_up(values),
            person_counts=self._people.by_person.add_up(counted),
        )
        return replace(estimates, counts=independent_counts)


@dataclass(frozen=True)
class _PeopleInCells:
    """Two steps of adding up: each person's rows in a cell, then the cell's people."""

    by_person: Cells
    by_cell: Cells


def _label_strata(rows: AuditRows, true_labels: Groups) -> Ints:
    """Number each row's pair of a control value and a true label."""
    if rows.control is None:
        return true_labels.codes
    n_labels = len(true_labels.keys)
    return rows.control.codes.astype(np.int64) * n_labels + true_labels.codes


def _of_cells(groups: Groups, codes: Ints, default_name: str) -> Groups:
    """Return the same keys with a code for each cell, and a name if they lack one."""
    names = (default_name,) if groups.names == (None,) else groups.names
    return replace(groups, codes=codes, names=names)
