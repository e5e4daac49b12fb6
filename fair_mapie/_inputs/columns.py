"""One column of labels or groups: its distinct values, and how they are spelt."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import combinations
from typing import Any
from unicodedata import normalize

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from pandas.io.stata import StataMissingValue

from fair_mapie._inputs import containers
from fair_mapie._typing import Data, Ints

# An empty cell, and a missing value that NumPy, polars or pandas has cast to text.
BLANKS = ("", "nan", "NaN", "<NA>")
# Only between letters: "1.5" and "15" differ.
_BETWEEN_WORDS = re.compile(r"(?<=[^\W\d_])[ ._-]+(?=[^\W\d_])")


def read_column(values: Data, name: str, advice: str = "") -> np.ndarray[Any, Any]:
    """Return `values` with shape (n,)."""
    column = containers.as_array(values, name)
    if column.ndim == 2 and column.shape[1] == 1:
        return column[:, 0]
    if column.ndim != 1:
        raise ValueError(
            f"{name} must be one column with a value for each row; got "
            f"{type(values).__name__} of shape {column.shape}. {advice}".strip()
        )
    return column


def read_lists(data: Data, name: str) -> list[list[Any]]:
    """Read a column that has a list in each row, as JSON and Parquet give."""
    lists = []
    for row, value in enumerate(containers.list_values(containers.only_column(data))):
        array = containers.as_array(value, name)
        if array.ndim != 1:
            raise ValueError(
                f"{name} holds a list in row 0, but {value!r} in row {row}. Give each "
                "row a list."
            )
        lists.append(to_list(array))
    return lists


def factorize(
    values: Data, name: str, *, allow_missing: bool = False, advice: str = ""
) -> tuple[Ints, list[Any]]:
    """Return each row's code, and the sorted distinct values that the codes index.

    A missing value has the code -1. `advice` is for those who pass several per row.
    """
    column = containers.only_column(values)
    if isinstance(getattr(column, "dtype", None), nw.String | nw.Categorical | nw.Enum):
        column = containers.text_as_categories(column)
    # pandas codes its text and categories far faster than their objects.
    dtype = getattr(column, "dtype", None)
    if not isinstance(dtype, pd.CategoricalDtype | pd.StringDtype):
        column = read_column(column, name, advice)
    is_integer = column.dtype.kind == "i" and len(column) > 0
    if is_integer and column.min() >= 0 and column.max() < len(column):
        # Hashing such codes would be most of a metric's time.
        is_present = np.bincount(column) > 0
        codes = column if is_present.all() else (is_present.cumsum() - 1)[column]
        return codes.astype(np.intp, copy=False), np.flatnonzero(is_present).tolist()

    try:
        codes, uniques = pd.factorize(column)
    except TypeError:
        codes, uniques = _factorize_unhashable(column, name, advice)
    uniques = np.asarray(uniques)
    with suppress(TypeError):  # Some values, such as enums, have no order.
        ranks, uniques = pd.factorize(uniques, sort=True)
        codes = np.append(ranks, -1)[codes]  # The code -1 picks the last.
    if not allow_missing and (n_missing := np.count_nonzero(codes < 0)):
        raise ValueError(
            f"{name} has {n_missing} missing value(s). Drop those rows, or fill them."
        )
    return codes, to_list(uniques)


def _factorize_unhashable(column: Data, name: str, advice: str) -> tuple[Ints, Data]:
    """Take Stata's codes for a missing answer, such as ".a", and refuse collections."""
    is_missing = [isinstance(value, StataMissingValue) for value in column]
    try:
        return pd.factorize(np.where(is_missing, np.array(None), column))
    except TypeError as error:
        raise ValueError(
            f"{name} must hold one value for each row, such as a number or a text, but "
            f"holds collections ({error}). {advice}".strip()
        ) from error


def to_list(values: Iterable[Any]) -> list[Any]:
    """Return values that compare and hash alike, whichever container they came from."""
    # Objects (O), dates (M) and durations (m) need a look at each value.
    if isinstance(values, np.ndarray) and values.dtype.kind not in "OMm":
        return values.tolist()
    items = list(values)
    for i, value in enumerate(items):
        if not isinstance(value, np.generic):
            continue
        # `item` would turn nanoseconds into an integer.
        if isinstance(value, np.datetime64) and value.dtype != "datetime64[D]":
            items[i] = pd.Timestamp(value)
        elif isinstance(value, np.timedelta64):
            items[i] = pd.Timedelta(value)
        else:
            items[i] = value.item()
    return items


def is_missing_text(value: object) -> bool:
    """Tell whether a value is text that says nothing: blank, "nan", "." or "?".

    That is any text without a letter or digit. Callers name what they took for missing,
    since "+" may have been meant.
    """
    if isinstance(value, tuple):
        return any(pd.isna(part) is True or is_missing_text(part) for part in value)
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    if not isinstance(value, str):
        return False
    return value.strip() in BLANKS or not any(map(str.isalnum, value))


def drop_values(
    codes: Ints, values: list[Any], dropped: list[Any]
) -> tuple[Ints, list[Any]]:
    """Give the code -1 to the `dropped` values, and number the others anew."""
    kept = [code for code, value in enumerate(values) if value not in dropped]
    new_codes = np.full(len(values) + 1, -1)  # One more, so that -1 stays -1.
    new_codes[kept] = np.arange(len(kept))
    return new_codes[codes], [values[code] for code in kept]


def restore_integers(values: list[Any]) -> list[Any]:
    """Undo what most libraries do to make room for NaN: turn integers into floats."""
    if all(isinstance(value, float) and value.is_integer() for value in values):
        return [int(value) for value in values]
    return values


def plain_text(value: object, *, fold_case: bool) -> str:
    """Return the text that all spellings of a value share.

    `fold_case` also undoes what R, SQL and a column of floats do to a text. That is
    too much for IDs and classes, where "Aa" and "AA" or "j.li" and "jli" may differ.
    """
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    text = " ".join(normalize("NFKC", str(value)).split())
    # A label such as "." has nothing else to tell it by.
    text = text.removesuffix(".").rstrip() or text
    if not fold_case:
        return text
    return _BETWEEN_WORDS.sub("", text.casefold()).replace(" ", "").removesuffix(".0")


def check_spellings(values: Iterable[Any], name: str, *, fold_case: bool) -> None:
    """Refuse distinct values that a reader would take for the same."""
    first_spelling: dict[str, Any] = {}
    for value in values:
        first = first_spelling.setdefault(plain_text(value, fold_case=fold_case), value)
        if first is not value:
            raise ValueError(
                f"{name} has both {first!r} and {value!r}, which differ only in "
                f"{describe_difference(first, value)}. Spell each one way or, if they "
                "really differ, give them clearly different names."
            )


def describe_difference(a: object, b: object) -> str:
    """Name what two spellings of one value differ in."""
    if not isinstance(a, str) or not isinstance(b, str):
        return "type"
    if a.casefold() == b.casefold():
        return "letter case"
    if normalize("NFKC", a) == normalize("NFKC", b):
        return "how their accents, spaces or letters are encoded"
    if plain_text(a, fold_case=False) == plain_text(b, fold_case=False):
        return "spaces or a final full stop"
    return "case, spaces, marks between words, or a final '.0'"


def check_aligned(**inputs: Data) -> None:
    """Refuse lazy inputs, and indexes with the same keys in different orders."""
    indexes = {}
    named = list(inputs.items())
    # The columns of a dict or a list join the inputs that are still to be checked.
    while named:
        name, value = named.pop(0)
        if value is None:
            continue
        if isinstance(value, pd.Series | pd.DataFrame):
            indexes[name] = value.index
        elif isinstance(value, Mapping):
            named += [(f"{name}[{key!r}]", column) for key, column in value.items()]
        elif containers.is_list_of_columns(value):
            named += [(f"{name}[{i}]", column) for i, column in enumerate(value)]
        else:
            containers.check_in_memory(value, name)

    for (name_a, a), (name_b, b) in combinations(indexes.items(), 2):
        differ = len(a) == len(b) and a.nlevels == b.nlevels and not a.equals(b)
        # Indexes with other keys, as after `reset_index`, say nothing about the order.
        if differ and a.isin(b).all() and b.isin(a).all():
            raise ValueError(
                f"The indexes of {name_a} and {name_b} hold the same keys in different "
                "orders, so matching rows by position would pair the wrong people. "
                "Reorder one with `.loc[other.index]`, or pass `.to_numpy()` if the "
                "positions are right."
            )


def describe_key(key: object) -> str:
    """Spell a label, group or intersection for a reader."""
    if isinstance(key, tuple):
        return ", ".join(describe_key(part) for part in key)
    return "(missing)" if key is None else str(key)


def preview(values: Iterable[object], limit: int = 10) -> str:
    """List the first few values for a message."""
    items = list(values)
    shown = ", ".join(repr(item) for item in to_list(items[:limit]))
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit} more"
