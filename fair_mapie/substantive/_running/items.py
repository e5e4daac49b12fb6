"""What the decision maker sees, from the user's container to a list."""

from collections.abc import Mapping
from collections.abc import Set as AbstractSet
from typing import Any

import numpy as np
import pandas as pd

from fair_mapie._inputs import check_classes, frame_columns, list_values
from fair_mapie._typing import Data


def read_items(items: Data) -> list[Any]:
    """Return one item for each row. The rows of a table become dicts."""
    if isinstance(items, Mapping):
        items = _as_frame(items)
    else:
        _check_has_rows(items)

    # A MultiIndex would pass for a table, but its tuples are the items.
    columns = None if isinstance(items, pd.Index) else frame_columns(items)
    if columns is not None:
        return _rows_as_dicts(columns)

    listed = list_values(items)
    n_missing = sum(is_missing(item) for item in listed)
    if n_missing:
        raise ValueError(f"items has {n_missing} missing value(s). Drop those rows.")
    return listed


def is_missing(value: Any) -> bool:
    """Tell whether this is one missing value. A list that holds some is not."""
    return pd.api.types.is_scalar(value) and pd.isna(value)


def _as_frame(columns: Mapping[Any, Data]) -> pd.DataFrame:
    for column in columns.values():
        _check_has_rows(column)
    return pd.DataFrame({name: list_values(column) for name, column in columns.items()})


def _check_has_rows(values: Data) -> None:
    # These can be iterated over, but give characters, keys, or rows in no order.
    misleading = isinstance(values, str | bytes | Mapping | AbstractSet)
    if misleading or not np.iterable(values):
        raise TypeError(
            "items must be a table, a dict of columns, or a list with one item for "
            f"each row; got {type(values).__name__} in place of a column."
        )


def _rows_as_dicts(columns: list[tuple[Any, Data]]) -> list[dict[Any, Any]]:
    headings = pd.Series([name for name, _ in columns], dtype=object)
    # Like labels, the names must differ, or a dict would drop a column.
    names = check_classes(headings, "The columns of items")
    values = [list_values(column) for _, column in columns]
    rows = zip(*values, strict=True)
    return [dict(zip(names, row, strict=True)) for row in rows]
