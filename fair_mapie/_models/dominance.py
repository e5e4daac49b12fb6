"""How far single rows set the spread of the columns."""

import numpy as np
from scipy import sparse
from sklearn.utils import gen_batches

from fair_mapie._inputs import as_array, frame_columns
from fair_mapie._typing import Data, Ints


def share_of_dominant_rows(X: Data) -> float:
    """Return the share of rows that hold most of the variance of some column."""
    if sparse.issparse(X):
        squares = sparse.coo_array(X, dtype=np.float64).power(2)
        totals = np.bincount(squares.col, squares.data)
        dominant = squares.row[squares.data > totals[squares.col] / 2]
        return len(np.unique(dominant)) / X.shape[0]
    # No transformer of scikit-learn gives lists or dicts.
    tables = (
        [X] if isinstance(X, np.ndarray) else [c for _, c in frame_columns(X) or ()]
    )
    rows = {row for table in tables for row in _dominant_rows(as_array(table, "X"))}
    return len(rows) / len(X) if rows else 0


def _dominant_rows(table: Data) -> list[Ints]:
    table = table.reshape(len(table), -1)
    if table.dtype.kind not in "iuf":
        return []
    rows: list[Ints] = []
    for columns in gen_batches(table.shape[1], 1 + 2**22 // len(table)):
        values = np.ma.masked_invalid(table[:, columns].astype(np.float64))
        squares = (values.anom(axis=0) ** 2).filled(0)
        rows.extend(np.nonzero(squares > squares.sum(axis=0) / 2)[0])
    return rows
