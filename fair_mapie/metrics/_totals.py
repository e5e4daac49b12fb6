"""Sums by group. Every metric is a function of them, and they add up across parts."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from fair_mapie._inputs import (
    Groups,
    check_aligned,
    check_option,
    encode_groups,
    is_lazy,
    preview,
    read_column,
)
from fair_mapie._inputs.dask import compute_partitions
from fair_mapie._typing import Data, Floats, Ints
from fair_mapie.metrics._cells import Cells
from fair_mapie.metrics._outcomes import NEED_LABELS, Outcomes, Quantity

Method: TypeAlias = Literal["between_groups", "to_overall"]


class Extremes(NamedTuple):
    """Each stratum's lowest and highest mean, and the mean that both are held to."""

    lowest: Floats
    highest: Floats
    reference: Floats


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
            groups=replace(groups, codes=cells.groups),
            strata=cells.strata,
            sums=cells.add_up(sums),
            weights=cells.add_up(weights),
        )

    @property
    def overall(self) -> float:
        """The mean of all rows; NaN if none counts."""
        weight = self.weights.sum()
        if weight == 0:
            return np.nan
        return float(self.sums.sum() / weight)

    def apart(self) -> list[Totals]:
        """Return the totals of each attribute's own groups."""
        return [
            Totals.from_rows(groups, self.strata, self.sums, self.weights)
            for groups in self.groups.apart()
        ]

    def extremes(self, method: Method) -> Extremes:
        """Return the extremes of the groups' means in each stratum.

        As in Fairlearn, a cell in which no row counts is left out.
        """
        check_option(method, "method", ["between_groups", "to_overall"])
        counted = self.weights > 0
        sums = self.sums[counted]
        weights = self.weights[counted]
        means = sums / weights

        # The cells are in the order of strata, so each stratum is one run of them.
        _, starts = np.unique(self.strata[counted], return_index=True)
        lowest = np.minimum.reduceat(means, starts)
        highest = np.maximum.reduceat(means, starts)
        if method == "between_groups":
            return Extremes(lowest, highest, reference=highest)
        overall = np.add.reduceat(sums, starts) / np.add.reduceat(weights, starts)
        return Extremes(lowest, highest, reference=overall)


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
    if is_lazy(y_pred):
        if labels is None and quantity in NEED_LABELS:
            raise ValueError(
                "With Dask, pass labels=estimator.classes_: a partition may lack a "
                "class."
            )
        results = compute_partitions(add_up_part, **inputs)
    else:
        results = [add_up_part(**inputs)]

    parts = [part for part in results if part is not None]
    if not parts:
        raise ValueError("y_pred has no rows, so the metric is undefined.")
    totals = parts[0] if len(parts) == 1 else _merge(parts)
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
    """Return the totals of rows that are in memory, or None if there are none."""
    check_aligned(
        y_true=y_true,
        y_pred=y_pred,
        sample_weight=sample_weight,
        sensitive_features=sensitive_features,
    )
    outcomes = Outcomes.read_for(quantity, y_true, y_pred, labels)
    n_rows = len(outcomes.mask)
    if n_rows == 0:
        return None
    if sensitive_features is None:
        groups = Groups.of_everyone(n_rows)
    else:
        groups = encode_groups(sensitive_features, n_rows)
    strata = outcomes.y if by_label else None

    values, counted = outcomes.measure(quantity)
    if sample_weight is None:
        return Totals.from_rows(groups, strata, sums=values, weights=counted)
    weights = _read_weights(sample_weight, n_rows)
    if counted is not None:
        weights = np.where(counted, weights, 0)
    return Totals.from_rows(groups, strata, sums=values * weights, weights=weights)


def _merge(parts: list[Totals]) -> Totals:
    """Add up the parts' cells by their keys, since each part has codes of its own."""
    keys = [part.groups.keys[code] for part in parts for code in part.groups.codes]
    is_intersection = len(parts[0].groups.names) > 1
    columns = zip(*keys, strict=True) if is_intersection else [keys]
    # As categories: each part has already checked that its values are discrete.
    attributes = {
        position: pd.Series(column, dtype=object).astype("category")
        for position, column in enumerate(columns)
    }
    return Totals.from_rows(
        groups=encode_groups(attributes, len(keys)),
        strata=np.concatenate([part.strata for part in parts]),
        sums=np.concatenate([part.sums for part in parts]),
        weights=np.concatenate([part.weights for part in parts]),
    )


def _check_weighted(totals: Totals) -> None:
    """Refuse a group that has no weight in any stratum."""
    codes = totals.groups.codes
    weightless = np.setdiff1d(codes, codes[totals.weights > 0])
    if len(weightless) > 0:
        keys = [totals.groups.keys[code] for code in weightless]
        raise ValueError(
            f"sample_weight is 0 throughout the group(s) {preview(keys)}, whose mean "
            "is then undefined. Drop those rows."
        )


def _read_weights(sample_weight: Data, n_rows: int) -> Floats:
    weights = read_column(sample_weight, "sample_weight").astype(np.float64)
    is_valid = np.isfinite(weights) & (weights >= 0)
    if len(weights) != n_rows or not is_valid.all():
        raise ValueError(
            "sample_weight must hold a finite number of at least 0 for each of the "
            f"{n_rows} rows; got {len(weights)} values: {preview(weights)}."
        )
    return weights
