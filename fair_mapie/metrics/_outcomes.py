"""What each row's set did: the quantities that the metrics and the audit average."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np

from fair_mapie._inputs.sets import count_labels, read_sets
from fair_mapie._typing import Bools, Data, Floats, Ints

Quantity: TypeAlias = Literal[
    "coverage",
    "mean_set_size",
    "log_set_size",
    "singleton_rate",
    "singleton_error",
    "empty_set_rate",
    "full_set_rate",
]
NEED_TRUTH = ("coverage", "singleton_error")


@dataclass(frozen=True)
class Outcomes:
    """The sets, their columns' labels and each true label's column, where known.

    The codes of `new_labels` follow on from the columns: no set holds them.
    """

    y: Ints | None
    mask: Bools
    labels: list[Any] | None
    new_labels: list[Any] = field(default_factory=list)

    @classmethod
    def of_sets(cls, y_pred: Data, labels: Data, rows: Ints | None) -> Outcomes:
        """Read sets without their true labels. `rows`, if given, are those to keep."""
        mask, known = read_sets(y_pred, labels)
        return cls(None, mask if rows is None else mask[rows], known)

    @property
    def n_labels(self) -> int:
        """The size of a full set. Python sets may name fewer than the two there are."""
        return max(self.mask.shape[1], 2)

    @cached_property
    def sizes(self) -> Ints:
        return count_labels(self.mask)

    @cached_property
    def covered(self) -> Bools:
        rows = np.arange(len(self.mask))
        if not self.new_labels:
            return self.mask[rows, self.y]
        y: Data = self.y
        # A new label has no column, so it looks up the first, and is then left out.
        return self.mask[rows, np.where(self.is_new, 0, y)] & ~self.is_new

    @cached_property
    def is_new(self) -> Bools:
        """Which rows have a new true label."""
        return np.asarray(self.y) >= self.mask.shape[1]

    def share_of_new(self, weights: Floats | None) -> float:
        """Return the weighted share of the rows that have a new true label."""
        if not self.new_labels:
            return 0.0
        return float(np.average(self.is_new, weights=weights))

    def measure(self, quantity: Quantity) -> tuple[Data, Bools | None]:
        """Return each row's value, and which rows count if not all do.

        The value of a row that doesn't count is 0.
        """
        match quantity:
            case "coverage":
                return self.covered, None
            case "mean_set_size":
                return self.sizes, None
            case "log_set_size":
                # Looked up by size. An empty set helps no more than a full one.
                logs = np.log([self.n_labels, *range(1, self.n_labels + 1)])
                return logs[self.sizes], None
            case "singleton_rate":
                return self.sizes == 1, None
            case "singleton_error":
                is_singleton = self.sizes == 1
                return is_singleton & ~self.covered, is_singleton
            case "empty_set_rate":
                return self.sizes == 0, None
            case "full_set_rate":
                return self.sizes == self.n_labels, None

    def weigh(self, quantity: Quantity, weights: Floats | None) -> tuple[Data, Data]:
        """Return each row's weighted value, and its weight unless all have 1."""
        values, counted = self.measure(quantity)
        if weights is None:
            return values, counted
        if counted is not None:
            weights = np.where(counted, weights, 0)
        return values * weights, weights
