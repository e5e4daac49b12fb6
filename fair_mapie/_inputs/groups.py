"""Sensitive features to group codes."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from fair_mapie._compat import count_rows, safe_indexing
from fair_mapie._inputs.columns import (
    check_aligned,
    factorize,
    is_list_of_columns,
    preview,
    to_list,
)
from fair_mapie._inputs.containers import (
    as_array,
    category_order,
    check_in_memory,
    column_name,
    column_names,
    frame_columns,
    is_categorical,
    is_column,
    take_columns,
)
from fair_mapie._inputs.spelling import check_spellings
from fair_mapie._typing import Data, Ints

MAX_FLOAT_CODES = 20
MAX_SPARSE_GROUPS = 1_000


@dataclass(frozen=True)
class Groups:
    """Each row's group, as a position in `keys`. Intersections have tuple keys.

    Keys are sorted, but those of an ordered categorical follow its categories, which
    `orders` holds under the attribute's name.
    """

    codes: Ints
    keys: list[Any]
    names: tuple[Hashable, ...]
    orders: Mapping[Hashable, list[Any]] = field(default_factory=dict)

    @classmethod
    def of_everyone(cls, n_rows: int) -> Groups:
        """Return the one group that holds all rows."""
        return cls(np.zeros(n_rows, dtype=np.intp), ["all"], (None,))

    @property
    def index(self) -> pd.Index:
        """The keys as the index of a table."""
        if len(self.names) > 1:
            return pd.MultiIndex.from_tuples(self.keys, names=self.names)
        name = "group" if self.names[0] is None else self.names[0]
        return pd.Index(self.keys, name=name, tupleize_cols=False)

    def take(self, rows: Ints | slice) -> Groups:
        """Keep some rows, and all the keys."""
        return replace(self, codes=self.codes[rows].copy())

    def apart(self, like: Groups | None = None) -> list[Groups]:
        """Return each attribute's own groups, in the order of `like`'s columns."""
        keys = self.keys if like is None else self._keys_ordered_like(like)
        if len(self.names) == 1:
            return [self]
        attributes = []
        for i, name in enumerate((like or self).names):
            column = pd.Series([key[i] for key in keys], dtype=object)
            order = (like or self).orders.get(name)
            codes, values = _in_order(*factorize(column, "sensitive_features"), order)
            attributes.append(Groups(codes[self.codes], values, (name,)))
        return attributes

    def codes_in(self, known: Groups) -> Ints:
        """Return each row's position in `known.keys`, or -1 for another group."""
        keys = self._keys_ordered_like(known)
        position = {key: i for i, key in enumerate(known.keys)}
        lookup = np.array([position.get(key, -1) for key in keys], dtype=np.intp)
        if (lookup < 0).any():
            both = [*known.keys, *keys]
            for values in zip(*both, strict=True) if len(self.names) > 1 else [both]:
                distinct = dict.fromkeys(values)
                check_spellings(distinct, "sensitive_features", fold_case=True)
        return lookup[self.codes]

    def including(self, other: Groups) -> Groups:
        """Add the keys of `other`, as groups without rows."""
        if len(other.names) != len(self.names) or _differ(self.names, other.names):
            return self
        keys = dict.fromkeys([*self.keys, *other._keys_ordered_like(self)])
        merged = replace(self, keys=list(keys))
        other.codes_in(self)  # Refuses a second spelling of a known group.
        return merged

    def check_not_identifier(self) -> None:
        """Refuse groups that are nearly as many as the rows."""
        if len(self.keys) > max(MAX_SPARSE_GROUPS, len(self.codes) / 2):
            raise ValueError(
                f"sensitive_features has {len(self.keys):,} groups in "
                f"{len(self.codes):,} rows, which looks like an ID column. The limit "
                f"is {MAX_SPARSE_GROUPS:,} groups, or half the rows if that is more. "
                "Pass a coarser column."
            )

    def _keys_ordered_like(self, known: Groups) -> list[Any]:
        if len(self.names) != len(known.names) or _differ(self.names, known.names):
            raise ValueError(
                f"sensitive_features has the {len(self.names)} column(s) "
                f"{preview(self.names)}, but calibration used the {len(known.names)} "
                f"column(s) {preview(known.names)}. Pass the same columns. If they "
                "were only renamed, pass `.to_numpy()`."
            )
        if self.names == known.names or set(self.names) != set(known.names):
            return self.keys
        order = [self.names.index(name) for name in known.names]
        return [tuple(key[i] for i in order) for key in self.keys]


def _differ(a: tuple[Hashable, ...], b: tuple[Hashable, ...]) -> bool:
    """Tell whether both have named columns, and the names differ."""
    named = all(isinstance(name, str | tuple) and name for name in (*a, *b))
    return named and set(a) != set(b)


def check_groups_given(sensitive_features: Data) -> None:
    """Refuse nothing, or a column's name, in the place of the groups."""
    if sensitive_features is None or isinstance(sensitive_features, str):
        raise ValueError(
            "sensitive_features must hold each row's group; got "
            f"{sensitive_features!r}. To name columns of X, use sensitive_columns."
        )


def encode_groups(
    features: Data, n_rows: int, name: str = "sensitive_features"
) -> Groups:
    """Encode one column of groups, or the intersection of several."""
    if isinstance(features, Groups):
        return features
    check_groups_given(features)
    check_aligned(**{name: features})
    if not (columns := _split_columns(features, name)):
        raise ValueError(f"{name} has no columns: pass each row's group.")
    names = tuple(heading for heading, _ in columns)
    encoded, orders = [], {}
    for heading, column in columns:
        if order := category_order(column):
            orders[heading] = order
        where = name if heading is None else f"{name} column {heading!r}"
        encoded.append(_in_order(*_encode_column(column, where, n_rows), order))
    if len(encoded) == 1:
        return Groups(*encoded[0], names, orders)
    codes: Ints = np.zeros(n_rows, dtype=np.intp)
    keys: list[tuple[Any, ...]] = [()]
    for column_codes, values in encoded:
        width = len(values)
        codes, pairs = factorize(codes * width + column_codes, name)
        keys = [(*keys[pair // width], values[pair % width]) for pair in pairs]
    return Groups(codes, keys, names, orders)


def choose_groups(X: Data, sensitive_features: Data, sensitive_columns: Data) -> Data:
    """Return the groups from whichever source is given. Two sources must agree."""
    if sensitive_columns is None:
        return sensitive_features
    columns = _select_columns(X, sensitive_columns)
    if sensitive_features is not None:
        check_aligned(X=X, sensitive_features=sensitive_features)
        own, given = (
            encode_groups(f, count_rows(X)) for f in (columns, sensitive_features)
        )
        if len(own.names) != len(given.names) or not _same_rows(own, given):
            raise ValueError(
                f"sensitive_features differs from the column(s) {preview(columns)} "
                "that sensitive_columns names. Give the groups in one way only."
            )
    return columns


def _same_rows(a: Groups, b: Groups) -> bool:
    if _differ(a.names, b.names):
        b = replace(b, names=a.names)
    return np.array_equal(b.codes_in(a), a.codes)


def _select_columns(X: Data, sensitive_columns: Data) -> dict[Hashable, Data]:
    """Take the columns of X that `sensitive_columns` gives by name or position."""
    check_in_memory(X, "X")
    # A tuple may be the name of one column in a frame with several levels.
    is_one = isinstance(sensitive_columns, str) or (
        isinstance(sensitive_columns, tuple)
        and sensitive_columns in (column_names(X) or ())
    )
    is_list = np.iterable(sensitive_columns) and not is_one
    wanted = to_list(sensitive_columns if is_list else [sensitive_columns])
    try:
        return {column: _select_column(X, column) for column in wanted}
    except (LookupError, TypeError, ValueError) as error:
        raise ValueError(
            f"sensitive_columns names {preview(wanted)}, which this "
            f"{type(X).__name__} doesn't hold. Give names for a frame and positions "
            "for an array. After a Pipeline's transformers the names may be gone: "
            "put the Pipeline inside the estimator, or pass sensitive_features."
        ) from error


def _select_column(X: Data, column: Any) -> Data:
    if isinstance(X, list | tuple):
        if any(isinstance(row, str) for row in X):
            raise TypeError("A text has no columns.")
        return [row[column] for row in X]
    if sparse.issparse(X):
        return X.tocsc()[:, [column]].toarray()[:, 0]
    if isinstance(X, Mapping):
        return X[column]
    if (names := column_names(X)) is not None and not isinstance(X, pd.DataFrame):
        return take_columns(X, [column if column in names else names[column]])
    return X[column] if column in (names or ()) else safe_indexing(X, column, axis=1)


def _split_columns(features: Data, name: str) -> list[tuple[Hashable, Data]]:
    if isinstance(features, Mapping):
        return list(features.items())
    if (columns := frame_columns(features)) is not None:
        return columns
    if is_column(features):
        return [(column_name(features), features)]
    if is_list_of_columns(features):
        names = [column_name(column) for column in features]
        named = len(features) == 1 or len({*names} - {None}) == len(names)
        return list(zip(names if named else range(len(names)), features, strict=True))
    table = as_array(features, name)
    if table.ndim == 2 and table.shape[1] != 1:
        return list(enumerate(table.T))
    return [(None, table)]


def _in_order(
    codes: Ints, keys: list[Any], order: list[Any] | None
) -> tuple[Ints, list[Any]]:
    """Put the keys in the order of the categories, and any others after them."""
    if order is None:
        return codes, keys
    place = {category: i for i, category in enumerate(order)}
    moved = np.argsort([place.get(key, len(place)) for key in keys], kind="stable")
    return np.argsort(moved)[codes], [keys[i] for i in moved]


def _encode_column(values: Data, where: str, n_rows: int) -> tuple[Ints, list[Any]]:
    codes, keys = factorize(values, where)
    if len(codes) != n_rows:
        raise ValueError(
            f"{where} has {len(codes)} rows, but the data has {n_rows}. Pass one "
            "group for each row. (In a search, pass several columns as a DataFrame: "
            "scikit-learn doesn't split a dict into folds.)"
        )
    if not is_categorical(values):
        _check_discrete(keys, n_rows, where)
    check_spellings(keys, where, fold_case=True)
    return codes, keys


def _check_discrete(keys: list[Any], n_rows: int, where: str) -> None:
    all_distinct = len(keys) == n_rows >= 10
    if (len(keys) > MAX_FLOAT_CODES or all_distinct) and any(
        isinstance(key, float) and (len(keys) > MAX_FLOAT_CODES or key % 1)
        for key in keys
    ):
        raise ValueError(
            f"{where} looks continuous: it has {len(keys)} distinct floats. Bin it, "
            "for example with pandas.cut, or cast it to integers if these are codes."
        )
