"""One column that has a record or a list in each row, as JSON and Parquet give."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from fair_mapie._inputs.columns import to_list
from fair_mapie._inputs.containers import (
    as_array,
    first_value,
    list_values,
    only_column,
)
from fair_mapie._typing import Data


def holds_records(data: Data) -> bool:
    """Tell whether the rows are dicts, going by the first."""
    return _is_record(first_value(data))


def _is_record(value: object) -> bool:
    # A row of a frame, as `iterrows` gives it, has the header as its index.
    if isinstance(value, pd.Series):
        return value.index.inferred_type == "string"
    return isinstance(value, Mapping)


def holds_lists(data: Data) -> bool:
    """Tell whether the rows are lists or vectors, going by the first."""
    return np.ndim(first_value(data)) == 1


def read_records(data: Data, name: str) -> pd.DataFrame:
    """Return a column for each key. Where a record lacks the key, it is missing."""
    records = list_values(only_column(data))
    for row, record in enumerate(records):
        if not _is_record(record):
            raise ValueError(
                f"{name} holds a dict in row 0, but {record!r} in row {row}. Give "
                "each row a dict."
            )
    records = [dict(record) for record in records]
    keys = list(dict.fromkeys(key for record in records for key in record))
    frame = pd.DataFrame([[record.get(key) for key in keys] for record in records])
    # As objects, the keys 0, 1 and 2 aren't taken for the numbers of unnamed columns.
    frame.columns = pd.Index(keys, dtype=object, tupleize_cols=False)
    return frame


def read_lists(data: Data, name: str) -> list[list[Any]]:
    """Return each row as a list of Python values."""
    lists = []
    for row, value in enumerate(list_values(only_column(data))):
        array = as_array(value, name)
        if array.ndim != 1:
            raise ValueError(
                f"{name} holds a list in row 0, but {value!r} in row {row}. Give each "
                "row a list."
            )
        lists.append(to_list(array))
    return lists
