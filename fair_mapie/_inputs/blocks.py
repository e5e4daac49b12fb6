"""Blocks of rows, spread over threads. NumPy releases the interpreter's lock."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
from joblib import effective_n_jobs

from fair_mapie._inputs import row_blocks
from fair_mapie._typing import Floats, Ints

# With fewer probabilities than this, starting a thread costs more than it saves.
MIN_VALUES_PER_THREAD = 2**19
# Threads wait for that lock after each operation, so they take larger blocks.
_THREAD_SCALE = 2


def for_each_block(
    function: Callable[[slice, Sequence[Floats]], None],
    probas: Sequence[Floats],
    n_jobs: int | None,
) -> None:
    """Call `function` with each block's rows, and their values in each of `probas`."""

    def run(start: int, stop: int, scale: int = 1) -> None:
        first, *others = [
            row_blocks(p[start:stop], start=start, scale=scale) for p in probas
        ]
        for _, block in first:
            rows = slice(start, start := start + len(block))
            function(rows, [block, *[next(other)[1] for other in others]])

    n_rows, most = len(probas[0]), probas[0].size // MIN_VALUES_PER_THREAD
    if most < 2 or (n_threads := min(most, effective_n_jobs(n_jobs))) == 1:
        return run(0, n_rows)
    edges = [n_rows * i // n_threads for i in range(n_threads + 1)]
    # joblib polls for its results, which would take as long as the work itself.
    with ThreadPoolExecutor(n_threads) as pool:
        for task in [
            pool.submit(run, *span, _THREAD_SCALE) for span in pairwise(edges)
        ]:
            task.result()


def read_rows(proba: Floats, rows: Ints | None = None) -> Floats:
    """Return all or some rows' validated values in one piece."""
    blocks = [block for _, block in row_blocks(proba, rows)]
    return np.concatenate([np.empty((0, proba.shape[1])), *blocks])


def average(probas: Sequence[Floats]) -> Floats:
    """Return the mean of several models' probabilities."""
    if len(probas) == 1:
        return probas[0]
    total = np.zeros(probas[0].shape)
    for proba in probas:
        for rows, block in row_blocks(proba):
            total[rows] += block
    return total / len(probas)
