"""Labels to column positions."""

from typing import Any

import numpy as np
import pandas as pd

from fair_mapie._compat import count_rows
from fair_mapie._inputs.columns import factorize, preview, read_column
from fair_mapie._typing import Data, Ints


def check_classes(classes: Data, name: str) -> list[Any]:
    """Return the labels of the columns as a list, in their given order."""
    if isinstance(classes, range):
        classes = list(classes)
    labels: list[Any] = read_column(classes, name).tolist()
    if len(set(labels)) != len(labels):
        raise ValueError(f"{name} must name each label once; got {preview(labels)}.")
    return labels


def encode_labels(y: Data, classes: Data, name: str = "y") -> Ints:
    """Return the position in `classes` of each label in `y`."""
    codes, found = factorize(y, name)
    position = {label: i for i, label in enumerate(check_classes(classes, "labels"))}
    if unknown := [label for label in found if label not in position]:
        raise ValueError(
            f"{name} holds {preview(unknown)}, but the known labels are "
            f"{preview(position)}. No set can hold an unknown label: check its "
            "spelling and type, train the model on every class, and give a metric "
            "labels=estimator.classes_."
        )
    return np.array([position[label] for label in found], dtype=np.intp)[codes]


def match_columns(table: Data, labels: list[Any], name: str) -> list[Any] | None:
    """Return the column of a frame for each label, or None to match by position."""
    columns = getattr(table, "columns", None)
    if columns is None or is_unnamed(columns):
        return None
    # Column names that came back from a file, or from polars, are text.
    by_name = {str(column): column for column in columns} | {c: c for c in columns}
    found = [by_name.get(label, by_name.get(str(label))) for label in labels]
    if None not in found:
        return found
    if found.count(None) < len(found):
        raise ValueError(
            f"The columns of {name} are {preview(columns)}, but the labels are "
            f"{preview(labels)}. Make them agree, or pass an array to match by "
            "position."
        )
    return None


def is_unnamed(columns: Data) -> bool:
    """Tell whether these are the numbers that pandas gives to unnamed columns."""
    return isinstance(columns, pd.RangeIndex) and (columns.start, columns.step) == (
        0,
        1,
    )


def check_target(X: Data, y: Data) -> list[Any]:
    """Check that y has a label for each row, and return the distinct labels."""
    if y is None:
        raise ValueError("fit requires y to be passed, but the target y is None.")
    codes, classes = factorize(y, "y")
    if len(codes) != count_rows(X):
        raise ValueError(f"X has {count_rows(X)} rows, but y has {len(codes)}.")
    return classes
