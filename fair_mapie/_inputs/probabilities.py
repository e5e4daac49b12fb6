"""Probabilities, read in blocks of rows that fit the processor's cache."""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd

from fair_mapie._inputs.containers import as_array
from fair_mapie._typing import Data, Floats, Ints

BLOCK_VALUES = 2**16
# Without the methods' wrappers, which take as long as a row does.
_lowest, _highest = np.minimum.reduce, np.maximum.reduce


def read_probabilities(proba: Data, n_classes: int) -> Floats:
    """Check the shape. `row_blocks` checks the values as it hands them out."""
    array = as_array(proba, "The table of probabilities", mixed=False)
    if array.ndim != 2 or array.shape[1] != n_classes:
        raise ValueError(
            f"The probabilities must have one column for each of the {n_classes} "
            f"classes; got shape {array.shape}."
        )
    if array.dtype.kind in "fiub":
        return array
    try:
        return np.where(pd.isna(array), np.nan, array.astype(object)).astype(float)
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
    n_rows, n_classes = len(proba if subset is None else subset), proba.shape[1]
    step = max(1, scale * BLOCK_VALUES // n_classes)
    ones = np.ones(n_classes)
    # Half precision moves a sum by under 0.01; rounding to three decimals moves it
    # by at most 0.0005 for each class.
    slack = min(0.01 + 0.0005 * n_classes, 0.75)
    for first in range(0, n_rows, step):
        rows = slice(first, first + step)
        block: Floats = np.ascontiguousarray(
            proba[rows if subset is None else subset[rows]], dtype=np.float64
        )
        if checked or not _is_valid(block, ones, slack):
            block = _fill_rows_of_zeros(block)
            if not (checked or _is_valid(block, ones, slack)):
                numbers = np.arange(len(proba)) if subset is None else subset
                raise ValueError(_explain(block, start + numbers[rows], slack))
        yield rows, block


def _is_valid(block: Floats, ones: Floats, slack: float) -> bool:
    # Written so that NaN fails each comparison.
    if not _lowest(block, None) >= 0:
        return False
    sums = block.dot(ones)
    return 1 - slack <= _lowest(sums) and _highest(sums) <= 1 + slack


def _fill_rows_of_zeros(block: Floats) -> Floats:
    # The first column clears most blocks, without a pass over the others.
    if block[:, 0].all():
        return block
    empty = ~block.any(axis=1, keepdims=True)
    return np.where(empty, 1 / block.shape[1], block) if empty.any() else block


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


def _explain(block: Floats, numbers: Ints, slack: float) -> str:
    if (bad := ~np.isfinite(block).all(axis=1)).any():
        cause = (
            "holds NaN or infinity, or a missing value. Check the model's inputs; "
            "for OneVsRestClassifier, use scikit-learn 1.7 or later"
        )
    elif (bad := (block < 0).any(axis=1)).any():
        cause = "holds a negative value. If these are logits, apply a softmax"
    else:
        totals = block.sum(axis=1)
        bad = np.abs(totals - 1) >= min(slack, np.abs(totals - 1).max())
        cause = (
            f"sums to {totals[bad][0]:.4g}, not 1. If these are logits, apply a "
            "softmax; if they are percentages or scores, divide each row by its sum"
        )
    return f"The probabilities are not valid: row {numbers[bad.argmax()]} {cause}."
