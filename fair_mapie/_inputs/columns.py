"""One column of labels or groups, in any container."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from fair_mapie._typing import Data, Ints


def as_array(values: Data) -> np.ndarray[Any, Any]:
    """Convert to an array without turning a list's NaN or numbers into text."""
    if isinstance(values, list | tuple):
        return np.asarray(values, dtype=object)
    return np.asarray(values)


def read_column(values: Data, name: str) -> np.ndarray[Any, Any]:
    """Return `values` with shape (n,)."""
    column = as_array(values)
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
    if isinstance(values, pd.Series | pd.Categorical) and not isinstance(
        values.dtype, np.dtype
    ):
        # Categoricals and Arrow strings factorize far faster than their objects.
        codes, uniques = pd.factorize(values)
        order, uniques = _factorize_sorted(np.asarray(uniques, dtype=object))
        codes = np.append(order, -1)[codes]
    else:
        column = read_column(values, name)
        if column.dtype.kind == "i" and _is_compact(column):
            return _factorize_compact(column)
        codes, uniques = _factorize_sorted(column)
    if n_missing := np.count_nonzero(codes < 0):
        raise ValueError(
            f"{name} has {n_missing} missing value(s). Drop those rows, or fill them "
            "with a value of their own, such as 'unknown'."
        )
    return codes, [
        v.item() if isinstance(v, np.number | np.bool_ | np.str_) else v
        for v in uniques
    ]


def _factorize_sorted(column: Data) -> tuple[Ints, Data]:
    try:
        return pd.factorize(column, sort=True)
    except TypeError:  # Values without an order, such as enums.
        return pd.factorize(column)


def _is_compact(column: Ints) -> bool:
    return bool(len(column) and column.min() >= 0 and column.max() < len(column))


def _factorize_compact(column: Ints) -> tuple[Ints, list[Any]]:
    """Factorize small non-negative integers by counting, which beats hashing."""
    present = np.bincount(column) > 0
    codes = column if present.all() else (np.cumsum(present) - 1)[column]
    return codes.astype(np.intp, copy=False), np.flatnonzero(present).tolist()


def check_aligned(**inputs: Data) -> None:
    """Refuse pandas inputs whose indexes hold the same keys in different orders."""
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


def describe_key(key: object) -> str:
    """Spell a label, group or intersection for a reader."""
    return ", ".join(map(describe_key, key)) if isinstance(key, tuple) else str(key)


def preview(values: Iterable[object], limit: int = 10) -> str:
    """List the first few values for a message."""
    items: Sequence[object] = list(values)
    shown = ", ".join(
        repr(v.item() if isinstance(v, np.generic) else v) for v in items[:limit]
    )
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit} more"
