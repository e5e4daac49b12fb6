"""What the decision maker sees: read into a list, and checked for target leakage."""

from collections.abc import Mapping
from collections.abc import Set as AbstractSet
from typing import Any

import numpy as np
import pandas as pd

from fair_mapie._inputs.containers import frame_columns, list_values
from fair_mapie._inputs.labels import check_classes
from fair_mapie._typing import Data
from fair_mapie.substantive._decision_makers.items import is_missing

# So many rows that repeat a pairing of value and label are no coincidence.
MIN_REPEATS = 20


def read_items(items: Data, n_rows: int) -> list[Any]:
    """Return one item for each row. The rows of a table become dicts."""
    if isinstance(items, Mapping):
        items = pd.DataFrame({name: _as_list(items[name]) for name in items})
    # A MultiIndex would pass for a table, but its tuples are the items.
    columns = None if isinstance(items, pd.Index) else frame_columns(items)
    listed = _as_list(items) if columns is None else _rows_as_dicts(columns)
    if len(listed) != n_rows:
        raise ValueError(f"items has {len(listed)} rows, but y_true has {n_rows}.")
    n_missing = sum(is_missing(item) for item in listed)
    if n_missing:
        raise ValueError(f"items has {n_missing} missing value(s). Drop those rows.")
    return listed


def _as_list(values: Data) -> list[Any]:
    # These can be iterated over, but give characters, keys, or rows in no order.
    misleading = isinstance(values, str | bytes | Mapping | AbstractSet)
    if misleading or not np.iterable(values):
        raise TypeError(
            "items must be a table, a dict of columns, or a list with one item for "
            f"each row; got {type(values).__name__} in place of a column."
        )
    return list_values(values)


def _rows_as_dicts(columns: list[tuple[Any, Data]]) -> list[dict[Any, Any]]:
    headings = pd.Series([name for name, _ in columns], dtype=object)
    # Like labels, the names must differ, or a dict would drop a column.
    names = check_classes(headings, "The columns of items")
    values = [list_values(column) for _, column in columns]
    rows = zip(*values, strict=True)
    return [dict(zip(names, row, strict=True)) for row in rows]


def check_label_is_hidden(items: list[Any], labels: list[Any]) -> None:
    """Refuse columns that the label fixes, if together they tell all labels apart.

    That covers a copy of the target, a recoding of it, and its one-hot columns.
    """
    label_texts = [_as_text(label) for label in labels]
    codings = {}
    for description, column in _columns(items).items():
        coding = _find_coding(label_texts, column)
        if coding is not None:
            codings[description] = coding

    # A one-hot column gives away one label only, so the columns are read together.
    distinct_labels = set(label_texts)
    codewords = {
        tuple(coding.get(label) for coding in codings.values())
        for label in distinct_labels
    }
    if len(distinct_labels) > 1 and len(codewords) == len(distinct_labels):
        first, *others = codings
        more = f", with {len(others)} more," if others else ""
        raise ValueError(
            f"{first}{more} gives away each row's true label. Leave that out."
        )


def _find_coding(labels: list[str], column: list[Any]) -> dict[str, str] | None:
    """Return each label's value in the column, if the label fixes that value."""
    pairs = [
        (label, _as_text(value))
        for label, value in zip(labels, column, strict=True)
        if not is_missing(value)
    ]
    coding = dict(pairs)
    one_value_per_label = len(set(pairs)) == len(coding)
    varies = len(set(coding.values())) > 1
    # In a few rows any column can follow the label by chance, but not spell it out.
    is_copy = all(label == value for label, value in coding.items())
    no_coincidence = is_copy or len(pairs) - len(coding) >= MIN_REPEATS
    return coding if one_value_per_label and varies and no_coincidence else None


def _columns(items: list[Any]) -> dict[str, list[Any]]:
    """Return the columns of texts or table rows, under their names in a message."""
    if all(isinstance(item, str) for item in items):
        return {"The text of items": items}
    columns = {}
    if all(isinstance(item, Mapping) for item in items):
        for name in items[0]:
            columns[f"The column {name!r} of items"] = [row.get(name) for row in items]
    return columns


def _as_text(value: Any) -> str:
    # Whole numbers turn into floats in a column that has missing values.
    return str(value).removesuffix(".0")
