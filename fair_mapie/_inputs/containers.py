"""What a container holds: its values, columns, rows and categories.

pandas is read directly, because narwhals refuses repeated column names. Every other
library's frames and columns are read through narwhals.
"""

import sys
from collections.abc import Hashable
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import indexable

from fair_mapie._compat import safe_indexing
from fair_mapie._typing import Data, Ints

_READ_DIRECTLY = (np.ndarray, list, tuple, pd.DataFrame, pd.Series)


def _wrap(data: Data) -> Data:
    """Return another library's frame or column in narwhals, and all else as it is."""
    if isinstance(data, _READ_DIRECTLY):
        return data
    # narwhals knows only the chunked forms of Arrow's containers.
    arrow = nw.dependencies.get_pyarrow()
    if arrow is not None:
        if isinstance(data, arrow.Array):
            data = arrow.chunked_array([data])
        elif isinstance(data, arrow.RecordBatch):
            data = arrow.table(data)
    return nw.from_native(data, allow_series=True, pass_through=True)


def is_lazy(data: Data) -> bool:
    """Tell whether `data` is a Dask collection."""
    return hasattr(data, "__dask_graph__")


def check_in_memory(data: Data, name: str) -> None:
    """Refuse lazy data: computed apart, two columns may not list the same rows."""
    if is_lazy(data):
        raise TypeError(
            f"{name} is a Dask collection, but this call needs all its inputs in "
            "memory. Call `.compute()` once, on the whole frame, and take every input "
            "from the result. Only predict_mask and the metrics take Dask, and then "
            "for every input."
        )
    if isinstance(_wrap(data), nw.LazyFrame):
        raise TypeError(
            f"{name} is a lazy {type(data).__name__}. Collect the whole frame once, "
            "and take every input from the result."
        )


def as_array(data: Data, name: str, *, mixed: bool = True) -> np.ndarray[Any, Any]:
    """Convert to an array in which missing values stay missing.

    With `mixed`, a list's items keep their types: NumPy would turn NaN beside text
    into text.
    """
    # Not `isinstance`: a masked array and a matrix are subclasses that need converting.
    if type(data) is np.ndarray:
        return data
    if isinstance(data, np.ma.MaskedArray) and np.ma.is_masked(data):
        return _with_none(data.data, is_missing=data.mask)
    if isinstance(data, list | tuple):
        if data and _is_tensor(data[0]):
            return np.array([as_array(item, name) for item in data])
        return np.asarray(data, dtype=object if mixed else None)

    check_in_memory(data, name)
    data = _wrap(data)
    if isinstance(data, nw.DataFrame):
        columns = [as_array(column, name) for column in data.iter_columns()]
        return np.array(columns).T
    if isinstance(data, nw.Series):
        values = data.to_numpy()
        if data.null_count() == 0:
            return values
        # Arrow's own conversion gives a null the value of some category.
        return _with_none(values, is_missing=data.is_null().to_numpy())
    if _is_tensor(data):
        if "bfloat" in str(data.dtype):  # NumPy has no such type.
            data = data.float()
        return data.numpy(force=True)
    if sparse.issparse(data):
        return data.toarray()
    return np.asarray(data)


def _with_none(values: Data, is_missing: Data) -> np.ndarray[Any, Any]:
    """Return the values as objects, with None for those that are missing."""
    return np.where(is_missing, np.array(None), values)


def list_values(column: Data) -> list[Any]:
    """Return a column's values as Python objects, which Arrow's scalars are not."""
    column = _wrap(column)
    return column.to_list() if isinstance(column, nw.Series) else list(column)


def _is_tensor(data: Data) -> bool:
    # Nobody has a tensor without having imported torch, which is slow to import.
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(data, torch.Tensor)


def is_column(data: Data) -> bool:
    """Tell whether `data` is a frame library's column."""
    return isinstance(_wrap(data), pd.Series | pd.Index | pd.Categorical | nw.Series)


def column_name(data: Data) -> Hashable:
    """Return the name of a frame library's column, or None."""
    data = _wrap(data)
    if isinstance(data, nw.Series):
        return data.name or None  # polars names an unnamed column "".
    return data.name if isinstance(data, pd.Series | pd.Index) else None


def column_names(data: Data) -> list[Any] | None:
    """Return the names of a frame's columns, or None if it is no frame or has none."""
    data = _wrap(data)
    if not isinstance(data, pd.DataFrame | nw.DataFrame) or _is_unnamed(data.columns):
        return None
    return list(data.columns)


def _is_unnamed(columns: Data) -> bool:
    """Tell whether these are the numbers that pandas gives to unnamed columns."""
    is_range = isinstance(columns, pd.RangeIndex)
    return is_range and columns.start == 0 and columns.step == 1


def frame_columns(data: Data) -> list[tuple[Hashable, Data]] | None:
    """Return the name and the values of each column, or None if it is no frame."""
    data = _wrap(data)
    if isinstance(data, pd.MultiIndex):
        data = data.to_frame(index=False, allow_duplicates=True)
    if isinstance(data, nw.DataFrame):
        return [(column.name, column.to_native()) for column in data.iter_columns()]
    if isinstance(data, pd.DataFrame):
        return list(data.items())
    return None


def take_columns(frame: Data, positions: list[int]) -> Data:
    """Return a frame with the columns at these positions, in this order."""
    frame = _wrap(frame)
    if isinstance(frame, nw.DataFrame):
        return frame[:, positions].to_native()
    return frame.iloc[:, positions]


def only_column(data: Data) -> Data:
    """Return the column of a frame that has just one, and all else as it is."""
    frame = _wrap(data)
    if isinstance(frame, pd.DataFrame) and frame.shape[1] == 1:
        return frame.iloc[:, 0]
    if isinstance(frame, nw.DataFrame) and frame.shape[1] == 1:
        return frame[:, 0].to_native()
    return data


def first_value(data: Data) -> Any:
    """Return the first value of a list or of one column. For all else, None."""
    if isinstance(data, np.ndarray):
        return data[0] if data.ndim == 1 and len(data) > 0 else None
    column = _wrap(only_column(data))
    if not isinstance(column, list | tuple | pd.Series | nw.Series) or len(column) == 0:
        return None
    if isinstance(column, nw.Series):
        return column.head(1).to_list()[0]
    return column.iloc[0] if isinstance(column, pd.Series) else column[0]


def take_rows(X: Data, rows: Ints) -> Data:
    """Return the rows at these positions, in the same kind of container."""
    wrapped = _wrap(X)
    if isinstance(wrapped, nw.DataFrame | nw.Series):
        # A splitter may give a mask or negative positions, which not all frames take.
        positions = np.arange(len(wrapped))[rows]
        return wrapped[positions].to_native()
    # This converts the sparse formats that can't be indexed.
    (X,) = indexable(X)
    return safe_indexing(X, rows)


def native_codes(values: Data) -> tuple[Ints, np.ndarray[Any, Any]] | None:
    """Let a library code its own text or categories, far faster than their objects.

    Return each row's position among the values that occur, or -1 if it is missing,
    and those values. Return None for any other column.
    """
    column = _typed_column(values)
    dtype = getattr(column, "dtype", None)
    if isinstance(dtype, pd.CategoricalDtype | pd.StringDtype):
        codes, uniques = pd.factorize(column)
        return codes, np.asarray(uniques, dtype=object)
    if not isinstance(dtype, nw.String | nw.Categorical | nw.Enum):
        return None

    uniques = column.drop_nulls().unique().to_list()
    # Arrow's categories can be of any type, and only text survives the cast below.
    if not uniques or not all(isinstance(value, str) for value in uniques):
        return None
    positions = list(range(len(uniques)))
    texts = column.cast(nw.String)
    codes = texts.replace_strict(uniques, positions, return_dtype=nw.Int64)
    return codes.fill_null(-1).to_numpy(), np.array(uniques, dtype=object)


def is_categorical(values: Data) -> bool:
    """Tell whether a column's type lists its possible values."""
    dtype = getattr(_typed_column(values), "dtype", None)
    return isinstance(dtype, pd.CategoricalDtype | nw.Categorical | nw.Enum)


def category_order(values: Data) -> list[Any] | None:
    """Return the categories of an ordered categorical column, used or not."""
    column = _typed_column(values)
    dtype = getattr(column, "dtype", None)
    if isinstance(dtype, pd.CategoricalDtype):
        return dtype.categories.tolist() if dtype.ordered else None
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


def _typed_column(values: Data) -> Data:
    """Return the column, or a frame's only one, in the form that shows its type."""
    if isinstance(values, np.ndarray):
        return values
    columns = frame_columns(values)
    if columns is not None and len(columns) == 1:
        _, values = columns[0]
    # Such a pandas column shows its text or categories only as an Arrow array.
    if isinstance(getattr(values, "dtype", None), pd.ArrowDtype):
        values = nw.dependencies.get_pyarrow().array(values)
    return _wrap(values)
