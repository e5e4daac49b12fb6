"""What a container holds: its values, columns, rows and categories.

pandas is read directly, because narwhals refuses repeated column names and knows no
index. Every other library's frames and columns are read through narwhals.
"""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from sklearn.utils import indexable

from fair_mapie._compat import safe_indexing
from fair_mapie._typing import Data, Ints

_READ_DIRECTLY = (np.ndarray, list, tuple, pd.DataFrame, pd.Series)


def _wrap(data: Data) -> Data:
    """Return another library's frame or column in narwhals, and all else as it is."""
    if isinstance(data, _READ_DIRECTLY):
        return data
    # narwhals knows only the chunked forms of Arrow's containers.
    if arrow := nw.dependencies.get_pyarrow():
        if isinstance(data, arrow.Array):
            data = arrow.chunked_array([data])
        elif isinstance(data, arrow.RecordBatch):
            data = arrow.table(data)
    return nw.from_native(data, allow_series=True, pass_through=True)


def take_rows(X: Data, rows: Ints) -> Data:
    """Return the rows at these positions, in the same kind of container."""
    wrapped = _wrap(X)
    if isinstance(wrapped, nw.DataFrame | nw.Series):
        return wrapped[np.arange(len(wrapped))[rows]].to_native()
    return safe_indexing(indexable(X)[0], rows)


def category_order(values: Data) -> list[Any] | None:
    """Return the categories of an ordered categorical column, used or not."""
    column = _wrap(values)
    if isinstance(column, pd.DataFrame | nw.DataFrame) and column.shape[1] == 1:
        column = column[:, 0] if isinstance(column, nw.DataFrame) else column.iloc[:, 0]
    dtype = getattr(column, "dtype", None)
    if isinstance(dtype, pd.CategoricalDtype):
        return dtype.categories.tolist() if dtype.ordered else None
    if isinstance(dtype, pd.ArrowDtype):
        return category_order(nw.dependencies.get_pyarrow().array(column))
    if isinstance(dtype, nw.Enum):
        return list(dtype.categories)
    # The order of a polars Categorical is only that in which its values turned up.
    if (
        isinstance(dtype, nw.Categorical)
        and not column.implementation.is_polars()
        and nw.is_ordered_categorical(column)
    ):
        return column.cat.get_categories().to_list()
    return None
