"""An attribute's groups within each stratum, and the estimates of their means."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fair_mapie._inputs import Groups
from fair_mapie._typing import Bools, Floats, Ints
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


class BaseBreakdown(ABC):
    """Cells, in the order of their strata, and the estimates of their means.

    `group`, `control` and `label` say whose each cell is: they have a code for each
    cell, not for each row. The last two are None if they don't divide the rows. Cells
    are compared only if they agree in those two, and so in `strata`.
    """

    group: Groups
    strata: Ints
    counts: Ints

    def __init__(self, rows: AuditRows) -> None:
        self.rows = rows
        self.label: Groups | None = None
        self.control: Groups | None = None
        self._estimates: dict[Quantity, Estimates] = {}

    @property
    def n_cells(self) -> int:
        return len(self.counts)

    @property
    def attribute_name(self) -> object:
        """The name of the groups' column, where attributes are taken apart."""
        return self.group.names[0]

    def estimate(self, quantity: Quantity) -> Estimates:
        """Return each cell's mean of a quantity, with what its interval needs."""
        if quantity not in self._estimates:
            self._estimates[quantity] = self._estimate(quantity)
        return self._estimates[quantity]

    def has_label(self, labels: Sequence[int]) -> Bools:
        """Tell which cells are of these labels. A cell that has all labels is."""
        if self.label is None:
            return np.ones(self.n_cells, dtype=bool)
        return np.isin(self.label.codes, labels)

    @abstractmethod
    def _estimate(self, quantity: Quantity) -> Estimates: ...


class Cell(NamedTuple):
    """One cell of a breakdown."""

    breakdown: BaseBreakdown
    position: int

    @property
    def label(self) -> Any:
        """The cell's true or decided label, or None if it has all."""
        labels = self.breakdown.label
        if labels is None:
            return None
        return labels.keys[labels.codes[self.position]]

    @property
    def is_everyone(self) -> bool:
        """Whether the cell's group holds all rows."""
        breakdown = self.breakdown
        return len(breakdown.group.keys) == 1 and breakdown.control is None

    def mean(self, quantity: Quantity) -> float:
        return float(self.breakdown.estimate(quantity).means[self.position])


class Breakdown(BaseBreakdown):
    """Some groups, within each control stratum and, if asked, each true label."""

    def __init__(self, rows: AuditRows, groups: Groups, by_label: bool = False) -> None:
        super().__init__(rows)
        if by_label:
            true_labels = rows.true_labels()
            n_labels = len(true_labels.keys)
            self.cells = Cells.from_rows(groups.codes, _label_strata(rows, true_labels))
            control_codes, label_codes = np.divmod(self.cells.strata, n_labels)
            self.label = replace(true_labels, codes=label_codes)
        else:
            strata = None if rows.control is None else rows.control.codes
            self.cells = Cells.from_rows(groups.codes, strata)
            self._check_number_of_groups(len(self.cells.counts))
            control_codes = self.cells.strata

        self.strata = self.cells.strata
        self.counts = self.cells.counts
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
    def n_units(self) -> Ints:
        """The number of people in each cell, or of rows if people aren't named."""
        if self.people is None:
            return self.cells.counts
        return self.people.by_cell.counts

    def size_counts(self) -> Ints:
        """Return each cell's number of sets of each size."""
        outcomes = self.rows.outcomes
        sizes = outcomes.sizes.astype(np.intp)
        pairs = Cells.from_rows(groups=sizes, strata=self.cells.codes)
        counts = np.zeros((self.n_cells, outcomes.n_labels + 1), dtype=int)
        counts[pairs.strata, pairs.groups] = pairs.counts
        return counts

    def _check_number_of_groups(self, n_groups: int) -> None:
        if n_groups > MAX_GROUPS:
            where = "" if self.rows.control is None else " within control_features"
            raise ValueError(
                f"sensitive_features has {n_groups:,} groups{where}; the limit is "
                f"{MAX_GROUPS:,}. For an ID or a fine column, pass a coarser one."
            )

    @cached_property
    def people(self) -> PeopleInCells | None:
        if self.rows.people is None:
            return None
        by_person = Cells.from_rows(groups=self.rows.people, strata=self.cells.codes)
        return PeopleInCells(by_person, by_cell=Cells.from_rows(by_person.strata))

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

        if self.people is None:
            return estimates
        person_sums = self.people.by_person.add_up(values)
        person_counts = self.people.by_person.add_up(counted)
        return self.people.discount(estimates, person_sums, person_counts)


@dataclass(frozen=True)
class PeopleInCells:
    """Two steps of adding up: each person's rows in a cell, then the cell's people."""

    by_person: Cells
    by_cell: Cells

    def discount(
        self, estimates: Estimates, person_sums: Floats, person_counts: Floats
    ) -> Estimates:
        """Return the estimates with as many rows as their people are worth."""
        residuals = person_sums - person_counts * estimates.means[self.by_cell.codes]
        counts = effective_counts(
            estimates,
            squared_residuals=self.by_cell.add_up(residuals**2),
            squared_counts=self.by_cell.add_up(person_counts**2),
        )
        return replace(estimates, counts=counts)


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
