"""What a container holds: its values, columns, rows and categories.

pandas is read directly, because narwhals refuses repeated column names. Every other
library's frames and columns are read through narwhals.
"""

import sys
from collections.abc import Hashable, Mapping
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import indexable

from fair_mapie._compat import safe_indexing
from fair_mapie._typing import Data, Ints

_READ_DIRECTLY = (np.ndarray, list, tuple, pd.DataFrame, pd.Series)
# A longer list of Series holds rows, as from `iterrows`, or time series.
MAX_LISTED_COLUMNS = 32


def _wrap(data: Data) -> Data:
    """Return another library's frame or column in narwhals, and all else as it is."""
    if isinstance(data, _READ_DIRECTLY):
        return data
    # narwhals knows only the chunked forms of Arrow's containers.
    arrow = nw.dependencies.get_pyarrow()
    if arrow is not None and isinstance(data, arrow.Array):
        data = arrow.chunked_array([data])
    if arrow is not None and isinstance(data, arrow.RecordBatch):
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
    # A masked array is a subclass of ndarray, and would lose its mask here.
    if type(data) is np.ndarray or isinstance(data, pd.DataFrame | pd.Series):
        return np.asarray(data)
    if isinstance(data, np.ma.MaskedArray) and np.ma.is_masked(data):
        return np.where(data.mask, np.array(None), data.data)
    # Nobody has a tensor without having imported torch, which is slow to import.
    tensor = getattr(sys.modules.get("torch"), "Tensor", ())
    if isinstance(data, list | tuple):
        if data and isinstance(data[0], tensor):
            return np.array([as_array(item, name) for item in data])
        return np.asarray(data, dtype=object if mixed else None)

    check_in_memory(data, name)
    data = _wrap(data)
    if isinstance(data, nw.DataFrame):
        return np.array([as_array(column, name) for column in data.iter_columns()]).T
    if isinstance(data, nw.Series):
        if data.null_count() == 0:
            return data.to_numpy()
        # Arrow's own conversion gives a null the value of some category.
        return np.where(data.is_null().to_numpy(), np.array(None), data.to_numpy())
    if isinstance(data, tensor):
        if "bfloat" in str(data.dtype):  # NumPy has no such type.
            data = data.float()
        return data.numpy(force=True)
    return data.toarray() if sparse.issparse(data) else np.asarray(data)


def only_column(data: Data) -> Data:
    """Return a column, or a frame's only one, in the form that shows its type."""
    data = _wrap(data)
    if isinstance(data, pd.DataFrame) and data.shape[1] == 1:
        data = data.iloc[:, 0]
    if isinstance(data, nw.DataFrame) and data.shape[1] == 1:
        data = data[:, 0]
    # Such a pandas column shows its categories and nulls only as an Arrow array.
    if isinstance(getattr(data, "dtype", None), pd.ArrowDtype):
        data = _wrap(nw.dependencies.get_pyarrow().array(data))
    return data


def text_as_categories(column: Data) -> Data:
    """Let polars or Arrow code its text, six times as fast as its objects are coded."""
    texts = column.drop_nulls().unique().to_list()
    # Arrow's categories can be of any type, and only text survives the cast below.
    if set(map(type, texts)) != {str}:
        return column
    column = column.cast(nw.String)
    codes = column.replace_strict(texts, list(range(len(texts))), return_dtype=nw.Int64)
    return pd.Categorical.from_codes(codes.fill_null(-1).to_numpy(), texts)


def list_values(column: Data) -> list[Any]:
    """Return a column's values as Python objects, which Arrow's scalars are not."""
    column = _wrap(column)
    return column.to_list() if isinstance(column, nw.Series) else list(column)


def is_column(data: Data) -> bool:
    """Tell whether `data` is a frame library's column."""
    return isinstance(_wrap(data), pd.Series | pd.Index | pd.Categorical | nw.Series)


def is_list_of_columns(data: Data) -> bool:
    """Tell a list of Series from other lists, which hold rows."""
    if not isinstance(data, list | tuple) or not 0 < len(data) <= MAX_LISTED_COLUMNS:
        return False
    return all(is_column(item) or is_lazy(item) for item in data)


def column_names(data: Data) -> list[Any] | None:
    """Return the names of a frame's columns, or None if it is no frame or has none."""
    data = _wrap(data)
    if not isinstance(data, pd.DataFrame | nw.DataFrame):
        return None
    names = data.columns
    if isinstance(names, pd.RangeIndex) and names.start == 0 and names.step == 1:
        return None  # pandas numbers the columns that have no names.
    return list(names)


def frame_columns(data: Data) -> list[tuple[Hashable, Data]] | None:
    """Return the name and the values of each column, or None if it is no frame."""
    data = _wrap(data)
    if isinstance(data, pd.MultiIndex):
        data = data.to_frame(index=False, allow_duplicates=True)
    if isinstance(data, nw.DataFrame):
        return [(column.name, column.to_native()) for column in data.iter_columns()]
    return list(data.items()) if isinstance(data, pd.DataFrame) else None


def take_columns(frame: Data, positions: list[int]) -> Data:
    """Return a frame with the columns at these positions, in this order."""
    frame = _wrap(frame)
    if isinstance(frame, nw.DataFrame):
        return frame[:, positions].to_native()
    return frame.iloc[:, positions]


def take_rows(X: Data, rows: Ints) -> Data:
    """Return the rows at these positions, in the same kind of container."""
    if isinstance(X, pd.Index):
        # scikit-learn would index it as `X[rows, ...]`, which one of text refuses.
        return X[rows]
    wrapped = _wrap(X)
    if isinstance(wrapped, nw.DataFrame | nw.Series):
        # A splitter may give a mask or negative positions, which not all frames take.
        positions = np.arange(len(wrapped))[rows]
        return wrapped[positions].to_native()
    # This converts the sparse formats that can't be indexed.
    (X,) = indexable(X)
    return safe_indexing(X, rows)


def is_categorical(values: Data) -> bool:
    """Tell whether a column's type lists its possible values."""
    dtype = getattr(only_column(values), "dtype", None)
    return isinstance(dtype, pd.CategoricalDtype | nw.Categorical | nw.Enum)


def category_order(values: Data) -> list[Any] | None:
    """Return the categories of an ordered categorical column, used or not."""
    column = only_column(values)
    dtype = getattr(column, "dtype", None)
    if isinstance(dtype, pd.CategoricalDtype):
        return dtype.categories.tolist() if dtype.ordered else None
    if isinstance(dtype, nw.Enum):
        return list(dtype.categories)
    # The order of a polars Categorical is only that in which its values turned up.
    if not isinstance(dtype, nw.Categorical) or column.implementation.is_polars():
        return None
    is_ordered = nw.is_ordered_categorical(column)
    return column.cat.get_categories().to_list() if is_ordered else None


def first_value(data: Data) -> Any:
    """Return the first value of a list or of one column. For all else, None."""
    if isinstance(data, np.ndarray):
        return data[0] if data.ndim == 1 and len(data) > 0 else None
    column = only_column(data)
    if isinstance(column, pd.Series | nw.Series):
        column = list_values(column.head(1))
    return column[0] if isinstance(column, list | tuple) and column else None


def is_record(value: object) -> bool:
    """Tell whether a row is a dict, as from JSON, or a row of `iterrows`."""
    if isinstance(value, pd.Series):
        return value.index.inferred_type == "string"
    return isinstance(value, Mapping)


def read_records(data: Data, name: str) -> pd.DataFrame:
    """Return a column for each key. Where a record lacks the key, it is missing."""
    records = []
    for row, record in enumerate(list_values(only_column(data))):
        if not is_record(record):
            raise ValueError(
                f"{name} holds a dict in row 0, but {record!r} in row {row}. Give "
                "each row a dict."
            )
        records.append(dict(record))
    keys = list(dict.fromkeys(key for record in records for key in record))
    frame = pd.DataFrame([[record.get(key) for key in keys] for record in records])
    # As objects, the keys 0, 1 and 2 aren't taken for the numbers of unnamed columns.
    frame.columns = pd.Index(keys, dtype=object, tupleize_cols=False)
    return frame
