"""Probabilities, read in blocks of rows that fit the processor's cache."""

from collections.abc import Iterator

import numpy as np

from fair_mapie._typing import Data, Floats

BLOCK_VALUES = 2**15


def read_probabilities(proba: Data, n_classes: int) -> Floats:
    """Check the shape. `row_blocks` checks the values as it hands them out."""
    array = np.asarray(proba)
    if array.ndim != 2 or array.shape[1] != n_classes:
        raise ValueError(
            f"The probabilities must have one column for each of the {n_classes} "
            f"classes; got shape {array.shape}."
        )
    return array


def row_blocks(proba: Floats) -> Iterator[tuple[slice, Floats]]:
    """Yield the rows' positions and their validated float64 values, block by block."""
    n_rows, n_classes = proba.shape
    step = max(1, BLOCK_VALUES // n_classes)
    ones = np.ones(n_classes)
    # Half precision moves a sum by under 0.01; rounding to three decimals moves it
    # by at most 0.0005 for each class.
    slack = min(0.01 + 0.0005 * n_classes, 0.75)
    for start in range(0, n_rows, step):
        rows = slice(start, start + step)
        block = np.ascontiguousarray(proba[rows], dtype=np.float64)
        # Written so that NaN fails each comparison.
        if not (block.min() >= 0 and np.abs(block @ ones - 1).max() <= slack):
            raise ValueError(_explain(block, start, slack))
        yield rows, block


def _explain(block: Floats, start: int, slack: float) -> str:
    if (bad := ~np.isfinite(block).all(axis=1)).any():
        cause = "holds NaN or infinity. Check the model's inputs"
    elif (bad := (block < 0).any(axis=1)).any():
        cause = "holds a negative value. If these are logits, apply a softmax"
    else:
        totals = block.sum(axis=1)
        bad = np.abs(totals - 1) >= min(slack, np.abs(totals - 1).max())
        cause = (
            f"sums to {totals[bad][0]:.4g}, not 1. If these are logits, apply a "
            "softmax; if they are percentages or scores, divide each row by its sum"
        )
    return f"The probabilities are not valid: row {start + bad.argmax()} {cause}."
