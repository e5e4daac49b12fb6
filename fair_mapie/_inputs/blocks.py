"""Probabilities, validated in blocks of rows that fit the processor's cache."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
from joblib import effective_n_jobs

from fair_mapie._typing import Floats, Ints

BLOCK_VALUES = 2**16
# With fewer probabilities than this, starting a thread costs more than it saves.
MIN_VALUES_PER_THREAD = 2**19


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
    row_numbers = range(start, start + len(proba)) if subset is None else subset
    n_classes = proba.shape[1]
    rows_per_block = max(1, scale * BLOCK_VALUES // n_classes)
    # Half precision moves a sum by under 0.01; rounding to three decimals moves it
    # by at most 0.0005 for each class.
    tolerance = min(0.01 + 0.0005 * n_classes, 0.75)
    ones = np.ones(n_classes)

    for first in range(0, len(row_numbers), rows_per_block):
        rows = slice(first, first + rows_per_block)
        values = proba[rows] if subset is None else proba[subset[rows]]
        block: Floats = np.ascontiguousarray(values, dtype=np.float64)
        # Most blocks are cleared at a glance. NaN and a row of zeros fail these tests.
        if checked:
            is_clear = block[:, 0].all()
        elif is_clear := block.min() >= 0:
            # With ten classes, this product is six times as fast as `sum(axis=1)`.
            sums = block.dot(ones)
            is_clear = sums.min() >= 1 - tolerance and sums.max() <= 1 + tolerance
        if not is_clear:
            is_all_zeros = ~block.any(axis=1, keepdims=True)
            if is_all_zeros.any():
                block = np.where(is_all_zeros, 1 / n_classes, block)
            if not checked:
                _check_rows(block, row_numbers[rows], tolerance)
        yield rows, block


def _check_rows(block: Floats, row_numbers: Ints | range, tolerance: float) -> None:
    """Refuse the first row with the gravest kind of fault, if there is one."""
    if (is_invalid := ~np.isfinite(block).all(axis=1)).any():
        cause = (
            "holds NaN or infinity, or a missing value. Check the model's inputs; "
            "for OneVsRestClassifier, use scikit-learn 1.7 or later"
        )
    elif (is_invalid := (block < 0).any(axis=1)).any():
        cause = "holds a negative value. If these are logits, apply a softmax"
    else:
        sums = block.sum(axis=1)
        # Two decimals move each value by at most 0.005, and none up to a 0.
        has_two_decimals = np.abs(block - block.round(2)).max(axis=1) < 1e-6
        n_moved = np.where(sums > 1, np.count_nonzero(block, axis=1), block.shape[1])
        rounding = has_two_decimals * (0.005 * n_moved + 1e-6)
        is_invalid = np.abs(sums - 1) > np.maximum(tolerance, rounding)
        cause = (
            f"sums to {sums[is_invalid.argmax()]:.4g}, not 1, which rounding to two "
            "decimals doesn't explain. If these are logits, apply a softmax; if they "
            "are percentages, scores or rounded further, divide each row by its sum"
        )
    if is_invalid.any():
        row = row_numbers[is_invalid.argmax()]
        raise ValueError(f"The probabilities are not valid: row {row} {cause}.")


def for_each_block(
    function: Callable[[slice, Sequence[Floats]], None],
    probas: Sequence[Floats],
    n_jobs: int | None,
    scale: int = 1,
    start: int = 0,
) -> None:
    """Call `function` with each block's rows, and their values in each of `probas`.

    The blocks are spread over threads, since NumPy releases the interpreter's lock.
    `scale` and `start` are those of `row_blocks`.
    """
    n_threads = probas[0].size // MIN_VALUES_PER_THREAD
    if n_threads > 1:
        n_threads = min(n_threads, effective_n_jobs(n_jobs))
    if n_threads <= 1:
        readers = [row_blocks(proba, start=start, scale=scale) for proba in probas]
        for pairs in zip(*readers, strict=True):
            blocks = [block for _, block in pairs]
            function(slice(start, start + len(blocks[0])), blocks)
            start += len(blocks[0])
        return

    def run(rows: tuple[int, int]) -> None:
        parts = [proba[slice(*rows)] for proba in probas]
        # Threads wait for the lock after each operation, so they take larger blocks.
        for_each_block(function, parts, 1, max(scale, 2), start=rows[0])

    edges = [len(probas[0]) * i // n_threads for i in range(n_threads + 1)]
    # joblib polls for its results, which would take as long as the work itself.
    with ThreadPoolExecutor(n_threads) as pool:
        list(pool.map(run, pairwise(edges)))


def row_slices(n_rows: int, width: int, at_least: int = 1) -> list[slice]:
    """Cut rows of `width` values each into blocks that fit the processor's cache."""
    step = max(at_least, BLOCK_VALUES // width)
    return [slice(start, start + step) for start in range(0, n_rows, step)]


def read_rows(proba: Floats, rows: Ints | None = None) -> Floats:
    """Return all or some rows' validated values in one piece."""
    n_rows = len(proba) if rows is None else len(rows)
    values = np.empty((n_rows, proba.shape[1]))
    for part, block in row_blocks(proba, rows):
        values[part] = block
    return values


def average(probas: Sequence[Floats]) -> Floats:
    """Return the mean of several models' probabilities."""
    if len(probas) == 1:
        return probas[0]
    total = np.zeros(probas[0].shape)
    for proba in probas:
        for rows, block in row_blocks(proba):
            total[rows] += block
    return total / len(probas)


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
