"""Sums by group. Every metric is a function of them, and they add up across parts."""

from dataclasses import dataclass
from functools import partial
from typing import Literal, TypeAlias

import numpy as np

from fair_mapie._dask import compute_partitions, is_lazy
from fair_mapie._inputs import (
    Groups,
    check_aligned,
    count_labels,
    encode_groups,
    preview,
    read_column,
    read_sets,
    read_truth_and_sets,
)
from fair_mapie._typing import Bools, Data, Floats, Ints

Quantity: TypeAlias = Literal["covered", "size", "singleton", "empty"]


@dataclass(frozen=True)
class Totals:
    """The weighted sum of a quantity, and the weight, for each of `groups.keys`."""

    groups: Groups
    sums: Floats
    weights: Floats

    @property
    def overall(self) -> float:
        return float(self.sums.sum() / self.weights.sum())

    @property
    def by_group(self) -> Floats:
        return self.sums / self.weights


def add_up(
    quantity: Quantity,
    y_true: Data,
    y_pred: Data,
    labels: Data,
    sample_weight: Data,
    sensitive_features: Data = None,
) -> Totals:
    """Sum a quantity in each group, or over all rows if there are no groups."""
    inputs = {
        "y_true": y_true,
        "y_pred": y_pred,
        "sample_weight": sample_weight,
        "sensitive_features": sensitive_features,
    }
    if is_lazy(y_pred):
        if labels is None and quantity == "covered":
            raise ValueError(
                "With Dask, pass labels=estimator.classes_: a partition may lack a "
                "class."
            )
        parts = compute_partitions(partial(_add_up_part, quantity, labels), **inputs)
        totals = _merge([part for part in parts if part is not None])
    else:
        totals = _add_up_part(quantity, labels, **inputs)
    if totals is None:
        raise ValueError("y_pred has no rows, so the metric is undefined.")
    if not totals.weights.all():
        weightless = (
            totals.groups.keys[i] for i in np.flatnonzero(totals.weights == 0)
        )
        raise ValueError(
            f"sample_weight is 0 throughout the group(s) {preview(weightless)}, whose "
            "mean is then undefined. Drop those rows."
        )
    return totals


def _add_up_part(
    quantity: Quantity,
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
    values = _row_values(quantity, y_true, y_pred, labels)
    if not (n_rows := len(values)):
        return None
    if sensitive_features is None:
        groups = Groups(np.zeros(n_rows, dtype=np.intp), ["all"], (None,))
    else:
        groups = encode_groups(sensitive_features, n_rows)
    weights = None if sample_weight is None else _read_weights(sample_weight, n_rows)
    return _sum_by_group(
        groups, values if weights is None else values * weights, weights
    )


def _sum_by_group(groups: Groups, sums: Data, weights: Floats | None) -> Totals:
    return Totals(
        groups.take(slice(0)),
        np.bincount(groups.codes, sums).astype(float),
        np.bincount(groups.codes, weights).astype(float),
    )


def _merge(parts: list[Totals]) -> Totals | None:
    if not parts:
        return None
    keys = [key for part in parts for key in part.groups.keys]
    return _sum_by_group(
        encode_groups(keys, len(keys)),
        np.concatenate([part.sums for part in parts]),
        np.concatenate([part.weights for part in parts]),
    )


def _row_values(
    quantity: Quantity, y_true: Data, y_pred: Data, labels: Data
) -> Ints | Bools:
    if quantity == "covered":
        y, mask, _ = read_truth_and_sets(y_true, y_pred, labels)
        return mask[np.arange(len(y)), y]
    sizes = count_labels(read_sets(y_pred, labels)[0])
    if y_true is not None and len(y_true) != len(sizes):
        raise ValueError(f"y_true has {len(y_true)} rows, but y_pred has {len(sizes)}.")
    return sizes if quantity == "size" else sizes == int(quantity == "singleton")


def _read_weights(sample_weight: Data, n_rows: int) -> Floats:
    weights = read_column(sample_weight, "sample_weight").astype(np.float64)
    if len(weights) != n_rows or not np.all(np.isfinite(weights) & (weights >= 0)):
        raise ValueError(
            f"sample_weight must hold a finite number of at least 0 for each of the "
            f"{n_rows} rows; got {len(weights)} values: {preview(weights)}."
        )
    return weights
