"""Each row's group, and what users are told about rows that lack one."""

from __future__ import annotations

import warnings
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain, compress
from typing import Any

import numpy as np
import pandas as pd

from fair_mapie._inputs.columns import check_spellings, factorize, plain_text, preview
from fair_mapie._inputs.labels import describe_missing_texts
from fair_mapie._typing import Bools, Floats, Ints
from fair_mapie.exceptions import MissingAttributeWarning

# What databases and spreadsheets write for a missing value, as `plain_text` spells it.
# But "None" may be a religion, and "NA" North America.
_MAYBE_MISSING = {"none", "null", "na", "n/a", "nat", "\\n", "#n/a", "#null!"}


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


def check_answered(groups: Groups, intersect: bool) -> None:
    """Refuse attributes that leave no groups to compare."""
    if groups.is_complete.all() or len(groups.codes) == 0:
        return
    on_texts = describe_missing_texts(groups.missing_texts)
    for name, share in _missing_shares(groups, None).items():
        if share == 1:
            raise ValueError(
                f"{_describe_column(name)} is missing in every row, so it has no "
                f"groups. Check how it was read or joined, or leave it out.{on_texts}"
            )
    if intersect and not groups.is_complete[groups.codes].any():
        raise ValueError(
            "No row has all the columns of sensitive_features, so their intersection "
            f"has no groups. Take the attributes apart, with intersect=False.{on_texts}"
        )
    for attribute in groups.apart():
        is_complete = attribute.is_complete
        if is_complete.sum() == 1 and not is_complete[attribute.codes].all():
            raise ValueError(
                f"{_describe_column(attribute.names[0])} is {attribute.keys[0]!r} or "
                "missing in every row, so it has just one group. If an empty cell is "
                f"an unticked box, fill it in. Otherwise leave it out.{on_texts}"
            )


def warn_of_missing(
    groups: Groups,
    intersect: bool,
    counts: Ints | Floats | None = None,
    *,
    addition: str = "",
) -> None:
    """Give the shares that are missing, and name groups such as "N/A", in one warning.

    `counts` are the rows behind each code. An `addition` tells of other missing values.
    """
    sentences = []
    is_complete = groups.is_complete
    if not is_complete.all() and not is_complete[groups.codes].all():
        sentences.append(_describe_missing(groups, intersect, counts))

    # Only the keys that have rows.
    keys = compress(groups.key_tuples, np.bincount(groups.codes))
    values = dict.fromkeys(chain.from_iterable(keys))
    texts = [value for value in values if isinstance(value, str | bytes)]
    marks = [t for t in texts if plain_text(t, fold_case=True) in _MAYBE_MISSING]
    if marks:
        sentences.append(
            f"sensitive_features holds {preview(marks)}, which counts as a group. If "
            "it stands for a missing value, replace it with NaN, or the true groups "
            "may be covered too little. If it is a real group, rename it."
        )
    if message := " ".join([*sentences, addition]).strip():
        warnings.warn(message, MissingAttributeWarning, stacklevel=2)


def _describe_missing(
    groups: Groups, intersect: bool, counts: Ints | Floats | None
) -> str:
    message = ""
    for name, share in _missing_shares(groups, counts).items():
        if share > 0:
            column = _describe_column(name)
            message += f"{column} is missing in {100 * share:.3g}% of the rows. "
    message += (
        "Such a row is in no group of that attribute, so promises and gaps concern "
        "the people who answered. Those who didn't may differ."
    )
    if intersect and len(groups.names) > 1:
        complete = np.average(groups.is_complete[groups.codes], weights=counts)
        message += (
            f" Intersections hold only the {100 * complete:.3g}% of rows that have "
            "every attribute; intersect=False uses each attribute wherever it is known."
        )
    return message + describe_missing_texts(groups.missing_texts)


def _missing_shares(
    groups: Groups, counts: Ints | Floats | None
) -> dict[Hashable, float]:
    """Return the share of the rows that lack each attribute."""
    by_key = np.bincount(groups.codes, counts, minlength=len(groups.keys))
    is_missing = [[value is None for value in key] for key in groups.key_tuples]
    shares = by_key @ np.array(is_missing) / by_key.sum()
    return dict(zip(groups.names, shares.tolist(), strict=True))


def _describe_column(name: Hashable) -> str:
    return "sensitive_features" if name is None else f"The attribute {name!r}"
