"""One column of labels or groups, in any container."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from fair_mapie._inputs.containers import (
    as_array,
    check_in_memory,
    is_column,
    is_lazy,
    native_codes,
)
from fair_mapie._typing import Data, Ints

# A longer list of Series holds rows, as from `iterrows`, or time series.
MAX_LISTED_COLUMNS = 32


def read_column(values: Data, name: str) -> np.ndarray[Any, Any]:
    """Return `values` with shape (n,)."""
    column = as_array(values, name)
    if column.ndim == 2 and column.shape[1] == 1:
        return column[:, 0]
    if column.ndim != 1:
        raise ValueError(
            f"{name} must be one column with a value for each row; got "
            f"{type(values).__name__} of shape {column.shape}."
        )
    return column


def factorize(values: Data, name: str) -> tuple[Ints, list[Any]]:
    """Return each row's code, and the sorted distinct values that the codes index."""
    if (coded := native_codes(values)) is not None:
        codes, uniques = coded
        order, uniques = _factorize_sorted(uniques, name)
        codes = np.append(order, -1)[codes]
    else:
        column = read_column(values, name)
        if column.dtype.kind == "i" and _is_compact(column):
            return _factorize_compact(column)
        codes, uniques = _factorize_sorted(column, name)
    if n_missing := np.count_nonzero(codes < 0):
        raise ValueError(
            f"{name} has {n_missing} missing value(s). Drop those rows, or fill them "
            "with a value of their own, such as 'unknown'."
        )
    return codes, to_list(uniques)


def to_list(values: Iterable[Any]) -> list[Any]:
    """Return values that compare and hash alike, whichever container they came from."""
    if isinstance(values, np.ndarray) and values.dtype.kind not in "OMm":
        return values.tolist()
    return [_to_python(v) if isinstance(v, np.generic) else v for v in values]


def _to_python(value: np.generic) -> Any:
    # `item` turns nanoseconds into an integer.
    if isinstance(value, np.datetime64) and value.dtype != "datetime64[D]":
        return pd.Timestamp(value)
    return pd.Timedelta(value) if isinstance(value, np.timedelta64) else value.item()


def _factorize_sorted(column: Data, name: str) -> tuple[Ints, Data]:
    with suppress(TypeError):  # Some values, such as enums, have no order.
        return pd.factorize(column, sort=True)
    try:
        return pd.factorize(column)
    except TypeError as error:
        raise ValueError(
            f"{name} must hold one value for each row, such as a number or a text, but "
            f"holds collections ({error}). Give each row a single value; multi-label "
            "data is not supported."
        ) from error


def _is_compact(column: Ints) -> bool:
    return bool(len(column) and column.min() >= 0 and column.max() < len(column))


def _factorize_compact(column: Ints) -> tuple[Ints, list[Any]]:
    """Factorize small non-negative integers by counting, which beats hashing."""
    present = np.bincount(column) > 0
    codes = column if present.all() else (np.cumsum(present) - 1)[column]
    return codes.astype(np.intp, copy=False), np.flatnonzero(present).tolist()


def check_aligned(**inputs: Data) -> None:
    """Refuse lazy inputs, and indexes with the same keys in different orders."""
    for (name_a, a), (name_b, b) in combinations(_indexes(inputs), 2):
        if (len(a), a.nlevels) != (len(b), b.nlevels) or a.equals(b):
            continue
        if a.isin(b).all() and b.isin(a).all():
            raise ValueError(
                f"The indexes of {name_a} and {name_b} hold the same keys in different "
                "orders, so matching rows by position would pair the wrong people. "
                "Reorder one with `.loc[other.index]`, or pass `.to_numpy()` if the "
                "positions are right."
            )


def _indexes(inputs: Mapping[str, Data]) -> Iterator[tuple[str, pd.Index]]:
    for name, value in inputs.items():
        if isinstance(value, pd.Series | pd.DataFrame):
            yield name, value.index
        elif isinstance(value, Mapping):
            yield from _indexes({f"{name}[{k!r}]": v for k, v in value.items()})
        elif is_list_of_columns(value):
            yield from _indexes({f"{name}[{i}]": v for i, v in enumerate(value)})
        elif value is not None:
            check_in_memory(value, name)


def is_list_of_columns(data: Data) -> bool:
    """Tell a list of Series from other lists, which hold rows."""
    is_list = isinstance(data, list | tuple) and 0 < len(data) <= MAX_LISTED_COLUMNS
    return is_list and all(is_column(item) or is_lazy(item) for item in data)


def describe_key(key: object) -> str:
    """Spell a label, group or intersection for a reader."""
    return ", ".join(map(describe_key, key)) if isinstance(key, tuple) else str(key)


def preview(values: Iterable[object], limit: int = 10) -> str:
    """List the first few values for a message."""
    items: Sequence[object] = list(values)
    shown = ", ".join(map(repr, to_list(items[:limit])))
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit} more"
