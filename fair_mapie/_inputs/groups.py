"""Each row's group, and what can be done with such groups."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from fair_mapie._inputs.columns import check_spellings, factorize, preview
from fair_mapie._typing import Bools, Ints

MAX_SPARSE_GROUPS = 1_000


@dataclass(frozen=True)
class Groups:
    """Each row's group, as a position in `keys`. Intersections have tuple keys.

    Keys are sorted, but those of an ordered categorical follow its categories, which
    `orders` holds under the attribute's name. A missing value is None, and comes last.
    A key that is or holds None is no group: `is_complete` marks the others.
    `missing_texts`, such as "?", were read as None, and messages name them.
    """

    codes: Ints
    keys: list[Any]
    names: tuple[Hashable, ...]
    orders: Mapping[Hashable, list[Any]] = field(default_factory=dict)
    missing_texts: tuple[Any, ...] = ()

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
        # One column's keys may be tuples too, and must not become several levels.
        return pd.Index(self.keys, name=name, tupleize_cols=False)

    @property
    def key_tuples(self) -> list[tuple[Any, ...]]:
        """Each key as a tuple with a value for each attribute, even if there is one."""
        return self.keys if len(self.names) > 1 else [(key,) for key in self.keys]

    @property
    def is_complete(self) -> Bools:
        """For each key, whether it has a value for every attribute."""
        return np.array([None not in key for key in self.key_tuples], dtype=bool)

    def take(self, rows: Ints | slice) -> Groups:
        """Keep some rows, and all the keys."""
        # A slice alone is a view, which would keep all the rows alive.
        return replace(self, codes=self.codes[rows].copy())

    def without_empty(self) -> Groups:
        """Drop the keys that have no rows."""
        used, codes = np.unique(self.codes, return_inverse=True)
        return replace(self, codes=codes, keys=[self.keys[code] for code in used])

    def apart(self, like: Groups | None = None) -> list[Groups]:
        """Return each attribute's own groups, in the order of `like`'s columns."""
        like = like or self
        keys = self._keys_ordered_like(like)
        if len(self.names) == 1:
            return [self]

        attributes = []
        for i, name in enumerate(like.names):
            # The keys are factorized and not the rows, which are far more.
            column = pd.Series([key[i] for key in keys], dtype=object)
            codes, values = factorize(column, "sensitive_features", allow_missing=True)
            codes, values = order_keys(codes, values, like.orders.get(name))
            attributes.append(Groups(codes[self.codes], values, (name,)))
        return attributes

    def codes_in(self, known: Groups) -> Ints:
        """Return each row's position in `known.keys`, or -1 for another group."""
        is_same = self.names == known.names
        keys = self.keys if is_same else self._keys_ordered_like(known)
        position = {key: i for i, key in enumerate(known.keys)}
        known_codes = np.array([position.get(key, -1) for key in keys], dtype=np.intp)
        if (known_codes < 0).any():
            # What looks like a new group may be a second spelling of a known one.
            both = replace(known, keys=[*known.keys, *keys])
            for column in zip(*both.key_tuples, strict=True):
                values = [value for value in dict.fromkeys(column) if value is not None]
                check_spellings(values, "sensitive_features", fold_case=True)
        return known_codes[self.codes]

    def including(self, other: Groups) -> Groups:
        """Add the keys of `other`, as groups without rows, if it has these columns."""
        if not self.has_columns_of(other):
            return self
        other.codes_in(self)  # Refuses a second spelling of a known group.
        keys = [*self.keys, *other._keys_ordered_like(self)]
        return replace(self, keys=list(dict.fromkeys(keys)))

    def check_not_identifier(self) -> None:
        """Refuse groups that are nearly as many as the rows."""
        if len(self.keys) > max(MAX_SPARSE_GROUPS, len(self.codes) / 2):
            raise ValueError(
                f"sensitive_features has {len(self.keys):,} groups in "
                f"{len(self.codes):,} rows, which looks like an ID column. The limit "
                f"is {MAX_SPARSE_GROUPS:,} groups, or half the rows if that is more. "
                "Pass a coarser column."
            )

    def has_columns_of(self, other: Groups) -> bool:
        """Tell whether both have as many columns and, if named, the same names."""
        if len(self.names) != len(other.names):
            return False
        # A number, None or an empty text is what a library calls an unnamed column.
        names = (*self.names, *other.names)
        are_named = all(isinstance(name, str | tuple) and name for name in names)
        return not are_named or set(self.names) == set(other.names)

    def _keys_ordered_like(self, known: Groups) -> list[Any]:
        """Return the keys, each with its values in `known`'s order of columns."""
        if not self.has_columns_of(known):
            raise ValueError(
                f"sensitive_features has the {len(self.names)} column(s) "
                f"{preview(self.names)}, but calibration used the {len(known.names)} "
                f"column(s) {preview(known.names)}. Pass the same columns. If they "
                "were only renamed, pass `.to_numpy()`."
            )
        # Columns that lack names on either side are matched by position.
        if self.names == known.names or set(self.names) != set(known.names):
            return self.keys
        order = [self.names.index(name) for name in known.names]
        return [tuple(key[i] for i in order) for key in self.keys]


def order_keys(
    codes: Ints, keys: list[Any], order: list[Any] | None
) -> tuple[Ints, list[Any]]:
    """Put the keys in the order of any categories, and None last, for the code -1."""
    if codes.min(initial=0) < 0:
        codes, keys = np.where(codes < 0, len(keys), codes), [*keys, None]
    if order is None:
        return codes, keys
    rank = {category: i for i, category in enumerate(order)}
    old_codes = np.argsort([rank.get(key, len(rank)) for key in keys], kind="stable")
    new_codes = np.argsort(old_codes)  # The inverse permutation.
    return new_codes[codes], [keys[code] for code in old_codes]
