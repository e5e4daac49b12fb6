"""Probabilities, read in blocks of rows that fit the processor's cache."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from fair_mapie._inputs.columns import preview, to_list
from fair_mapie._inputs.containers import as_array, column_names, take_columns
from fair_mapie._inputs.headers import match_columns
from fair_mapie._inputs.nested import (
    holds_lists,
    holds_records,
    read_lists,
    read_records,
)
from fair_mapie._typing import Data, Floats, Ints

BLOCK_VALUES = 2**16


def read_class_probabilities(proba: Data, classes: Data, name: str) -> Floats:
    """Read probabilities in the order of `classes`: by name, if they have names."""
    # The usual case skips the other checks, which would slow a one-row prediction.
    if type(proba) is np.ndarray and proba.ndim == 2:
        return read_probabilities(proba, len(classes))
    labels = to_list(classes)
    if holds_records(proba):
        proba = _from_records(proba, labels, name)
    elif holds_lists(proba):
        proba = _from_vectors(proba, len(labels), name)
    else:
        proba = _in_class_order(proba, labels, name)
    return read_probabilities(proba, len(labels))


def _in_class_order(proba: Data, labels: list[Any], name: str) -> Data:
    header = column_names(proba)
    if header is None:
        return proba
    positions = match_columns(header, labels, name)
    return proba if positions is None else take_columns(proba, positions)


def _from_records(proba: Data, labels: list[Any], name: str) -> Data:
    frame = read_records(proba, name)
    keys = list(frame.columns)
    positions = match_columns(keys, labels, name)
    # The order of a dict's keys means nothing, so there is no position to go by.
    if positions is None:
        raise ValueError(
            f"The rows of {name} have the keys {preview(keys)}, but the labels are "
            f"{preview(labels)}. Give each row a dict from label to probability, or a "
            "list of probabilities."
        )
    return take_columns(frame, positions)


def _from_vectors(proba: Data, n_classes: int, name: str) -> Data:
    if isinstance(proba, list | tuple):  # NumPy reads these itself, and faster.
        return proba
    vectors = read_lists(proba, name)
    for row, vector in enumerate(vectors):
        if len(vector) != n_classes:
            raise ValueError(
                f"Row {row} of {name} has {len(vector)} probabilities, but needs one "
                f"for each of the {n_classes} classes."
            )
    return vectors


def read_probabilities(proba: Data, n_classes: int) -> Floats:
    """Check the shape. `row_blocks` checks the values as it hands them out."""
    array = as_array(proba, "The table of probabilities", mixed=False)
    if array.ndim != 2 or array.shape[1] != n_classes:
        raise ValueError(
            f"The probabilities must have one column for each of the {n_classes} "
            f"classes; got shape {array.shape}."
        )
    if array.dtype.kind in "fiub":  # Floats, integers or Booleans.
        return array
    try:
        # pandas.NA is no float. As NaN, it gets the error that names its row.
        values = np.where(pd.isna(array), np.nan, array.astype(object))
        return values.astype(float)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"The probabilities must be numbers ({error}). Pass only the classes' "
            "columns."
        ) from error


def row_blocks(
    proba: Floats,
    subset: Ints | None = None,
    *,
    checked: bool = False,
    start: int = 0,
    scale: int = 1,
) -> Iterator[tuple[slice, Floats]]:
    """Yield positions and validated float64 values, block by block.

    A row of zeros, which one-vs-rest trees give, prefers no label: it becomes uniform.
    With `subset`, only those rows are read, and the positions are within it.
    `checked` says that an earlier pass has validated them. If `proba` is a slice of
    the user's rows, `start` is the number of its first row, for the error. `scale`
    makes the blocks that many times larger.
    """
    n_rows = len(proba) if subset is None else len(subset)
    n_classes = proba.shape[1]
    rows_per_block = max(1, scale * BLOCK_VALUES // n_classes)
    # Half precision moves a sum by under 0.01; rounding to three decimals moves it
    # by at most 0.0005 for each class.
    tolerance = min(0.01 + 0.0005 * n_classes, 0.75)
    ones = np.ones(n_classes)

    for first in range(0, n_rows, rows_per_block):
        rows = slice(first, first + rows_per_block)
        values = proba[rows] if subset is None else proba[subset[rows]]
        block: Floats = np.ascontiguousarray(values, dtype=np.float64)
        if checked:
            block = _fill_rows_of_zeros(block)
        elif not _is_valid(block, ones, tolerance):
            # A row of zeros fails the check too, so only now is one looked for.
            block = _fill_rows_of_zeros(block)
            if not _is_valid(block, ones, tolerance):
                row_numbers = np.arange(len(proba)) if subset is None else subset
                raise ValueError(_explain(block, start + row_numbers[rows], tolerance))
        yield rows, block


def _is_valid(block: Floats, ones: Floats, tolerance: float) -> bool:
    """Tell whether no value is negative and each row sums to 1. NaN fails both."""
    # The methods `min` and `max` wrap these calls, and add 3% to a one-row prediction.
    if not np.minimum.reduce(block, axis=None) >= 0:
        return False
    # With ten classes, this product is six times as fast as `sum(axis=1)`.
    sums = block.dot(ones)
    lowest_sum = np.minimum.reduce(sums)
    highest_sum = np.maximum.reduce(sums)
    return 1 - tolerance <= lowest_sum and highest_sum <= 1 + tolerance


def _fill_rows_of_zeros(block: Floats) -> Floats:
    # The first column clears most blocks, without a pass over the others.
    if block[:, 0].all():
        return block
    is_all_zeros = ~block.any(axis=1, keepdims=True)
    if not is_all_zeros.any():
        return block
    return np.where(is_all_zeros, 1 / block.shape[1], block)


def top_columns(proba: Floats) -> Ints:
    """Return the column of each row's largest probability."""
    top = np.empty(len(proba), dtype=np.intp)
    for rows, block in row_blocks(proba):
        top[rows] = block.argmax(axis=1)
    return top


def check_row_by_row(
    function: Callable[[slice], Floats | Ints], n_rows: int, name: str
) -> None:
    """Refuse a user's function whose result for a row depends on the other rows.

    `function` is given slices of the first rows, and returns a result per row.
    """
    n_rows = min(n_rows, 8)
    together = function(slice(0, n_rows))
    alone = np.concatenate([function(slice(i, i + 1)) for i in range(n_rows)])
    if not np.allclose(together, alone, rtol=1e-9, atol=1e-12):
        raise ValueError(
            f"{name} gives a row one result alone and another in a batch, which voids "
            "the coverage guarantee. Make it a function of that row only, without "
            "random draws or statistics of the batch."
        )


def _explain(block: Floats, row_numbers: Ints, tolerance: float) -> str:
    row, cause = _first_fault(block, tolerance)
    return f"The probabilities are not valid: row {row_numbers[row]} {cause}."


def _first_fault(block: Floats, tolerance: float) -> tuple[np.intp, str]:
    """Return the first row with the gravest kind of fault, and its description."""
    is_not_finite = ~np.isfinite(block).all(axis=1)
    if is_not_finite.any():
        return is_not_finite.argmax(), (
            "holds NaN or infinity, or a missing value. Check the model's inputs; "
            "for OneVsRestClassifier, use scikit-learn 1.7 or later"
        )

    is_negative = (block < 0).any(axis=1)
    if is_negative.any():
        cause = "holds a negative value. If these are logits, apply a softmax"
        return is_negative.argmax(), cause

    sums = block.sum(axis=1)
    errors = np.abs(sums - 1)
    # `_is_valid` rounds otherwise, so the worst row counts even if just within bounds.
    is_off = errors >= min(tolerance, errors.max())
    row = is_off.argmax()
    return row, (
        f"sums to {sums[row]:.4g}, not 1. If these are logits, apply a softmax; if "
        "they are percentages or scores, divide each row by its sum"
    )
