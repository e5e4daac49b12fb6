"""Sums by group. Every metric is a function of them, and they add up across parts."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, TypeAlias

import numpy as np
import pandas as pd

from fair_mapie._inputs import (
    Groups,
    check_aligned,
    check_option,
    encode_groups,
    preview,
    read_column,
)
from fair_mapie._inputs.dask import compute_partitions, is_lazy
from fair_mapie._typing import Bools, Data, Floats, Ints
from fair_mapie.metrics._cells import Cells
from fair_mapie.metrics._outcomes import NEED_LABELS, Outcomes, Quantity

Method: TypeAlias = Literal["between_groups", "to_overall"]


@dataclass(frozen=True)
class Totals:
    """The weighted sum of a quantity, and the weight, in each cell of `Cells`."""

    groups: Groups
    strata: Ints
    sums: Floats
    weights: Floats

    @classmethod
    def from_rows(
        cls, groups: Groups, strata: Ints | None, sums: Data, weights: Data
    ) -> Totals:
        """Add up rows, or the cells of finer totals."""
        cells = Cells.from_rows(groups.codes, strata)
        return cls(
            replace(groups, codes=cells.groups),
            cells.strata,
            cells.add_up(sums),
            cells.add_up(weights),
        )

    @property
    def overall(self) -> float:
        """The mean of all rows; NaN if none counts."""
        weight = self.weights.sum()
        return float(self.sums.sum() / weight) if weight else np.nan

    def apart(self) -> list[Totals]:
        """Return the totals of each attribute's own groups."""
        return [
            Totals.from_rows(groups, self.strata, self.sums, self.weights)
            for groups in self.groups.apart()
        ]

    def extremes(self, method: Method) -> tuple[Floats, Floats, Floats]:
        """Return each stratum's lowest and highest mean, and what they are held to.

        As in Fairlearn, a cell in which no row counts is left out.
        """
        check_option(method, "method", ["between_groups", "to_overall"])
        counted = self.weights > 0
        sums, weights = self.sums[counted], self.weights[counted]
        starts = np.flatnonzero(np.diff(self.strata[counted], prepend=-1))
        lowest = np.minimum.reduceat(sums / weights, starts)
        highest = np.maximum.reduceat(sums / weights, starts)
        if method == "between_groups":
            return lowest, highest, highest
        overall = np.add.reduceat(sums, starts) / np.add.reduceat(weights, starts)
        return lowest, highest, overall


def add_up(
    quantity: Quantity,
    y_true: Data,
    y_pred: Data,
    labels: Data,
    sample_weight: Data,
    sensitive_features: Data = None,
    by_label: bool = False,
) -> Totals:
    """Sum a quantity in each group, or over all rows if there are no groups."""
    inputs = {
        "y_true": y_true,
        "y_pred": y_pred,
        "sample_weight": sample_weight,
        "sensitive_features": sensitive_features,
    }
    add_up_part = partial(_add_up_part, quantity, by_label, labels)
    if not is_lazy(y_pred):
        parts = [add_up_part(**inputs)]
    elif labels is None and quantity in NEED_LABELS:
        raise ValueError(
            "With Dask, pass labels=estimator.classes_: a partition may lack a class."
        )
    else:
        parts = compute_partitions(add_up_part, **inputs)
    if not (filled := [part for part in parts if part is not None]):
        raise ValueError("y_pred has no rows, so the metric is undefined.")
    totals = filled[0] if len(filled) == 1 else _merge(filled)
    # A group without one-label sets has no weight either, and that is no mistake.
    if sample_weight is not None and quantity != "singleton_error":
        _check_weighted(totals)
    return totals


def _add_up_part(
    quantity: Quantity,
    by_label: bool,
    labels: Data,
    y_pred: Data,
    y_true: Data = None,
    sample_weight: Data = None,
    sensitive_features: Data = None,
) -> Totals | None:
    check_aligned(
        y_true=y_true,
        y_pred=y_pred,
        sample_weight=sample_weight,
        sensitive_features=sensitive_features,
    )
    outcomes = Outcomes.read_for(quantity, y_true, y_pred, labels)
    if not (n_rows := len(outcomes.mask)):
        return None
    if sensitive_features is None:
        groups = Groups(np.zeros(n_rows, dtype=np.intp), ["all"], (None,))
    else:
        groups = encode_groups(sensitive_features, n_rows)
    values, counted = outcomes.measure(quantity)
    weights: Floats | Bools | None = counted
    if sample_weight is not None:
        given = _read_weights(sample_weight, n_rows)
        weights = given if counted is None else given * counted
        values = values * given
    return Totals.from_rows(groups, outcomes.y if by_label else None, values, weights)


def _merge(parts: list[Totals]) -> Totals:
    keys = [part.groups.keys[code] for part in parts for code in part.groups.codes]
    columns = zip(*keys, strict=True) if len(parts[0].groups.names) > 1 else [keys]
    # As categories: each part has already checked that its values are discrete.
    attributes = [pd.Series(c, dtype=object).astype("category") for c in columns]
    return Totals.from_rows(
        encode_groups(dict(enumerate(attributes)), len(keys)),
        np.concatenate([part.strata for part in parts]),
        np.concatenate([part.sums for part in parts]),
        np.concatenate([part.weights for part in parts]),
    )


def _check_weighted(totals: Totals) -> None:
    codes = totals.groups.codes
    if len(weightless := np.setdiff1d(codes, codes[totals.weights > 0])):
        keys = (totals.groups.keys[code] for code in weightless)
        raise ValueError(
            f"sample_weight is 0 throughout the group(s) {preview(keys)}, whose mean "
            "is then undefined. Drop those rows."
        )


def _read_weights(sample_weight: Data, n_rows: int) -> Floats:
    weights = read_column(sample_weight, "sample_weight").astype(np.float64)
    if len(weights) != n_rows or not np.all(np.isfinite(weights) & (weights >= 0)):
        raise ValueError(
            f"sample_weight must hold a finite number of at least 0 for each of the "
            f"{n_rows} rows; got {len(weights)} values: {preview(weights)}."
        )
    return weights
