"""Labels to column positions."""

from typing import Any

import numpy as np

from fair_mapie._compat import count_rows
from fair_mapie._inputs.columns import factorize, preview, read_column, to_list
from fair_mapie._inputs.containers import as_array, column_names, is_column
from fair_mapie._inputs.spelling import check_not_misspelt, check_spellings
from fair_mapie._typing import Data, Ints


def check_classes(classes: Data, name: str) -> list[Any]:
    """Return the labels of the columns as a list, in their given order."""
    if isinstance(classes, range):
        classes = list(classes)
    labels = to_list(read_column(classes, name))
    if len(set(labels)) != len(labels):
        raise ValueError(f"{name} must name each label once; got {preview(labels)}.")
    return labels


def read_labels(y: Data, name: str) -> tuple[Ints, list[Any]]:
    """Return each row's code, and the sorted labels that the codes index."""
    if not is_column(y):
        array = as_array(y, name)
        if array.ndim == 2 and array.shape[1] > 1:
            raise ValueError(
                f"{name} must be one column with a label for each row; got shape "
                f"{array.shape}. If it is one-hot, pass each row's label, such as "
                f"`np.argmax({name}, axis=1)`. Multi-label data is not supported."
            )
        y = array if array.ndim else y
    return factorize(y, name)


def encode_labels(y: Data, classes: Data, name: str = "y") -> Ints:
    """Return the position in `classes` of each label in `y`."""
    codes, found = read_labels(y, name)
    position = {label: i for i, label in enumerate(check_classes(classes, "labels"))}
    if unknown := [label for label in found if label not in position]:
        check_not_misspelt(unknown, name, position, "the known labels")
        raise ValueError(
            f"{name} holds {preview(unknown)}, but the known labels are "
            f"{preview(position)}. No set can hold an unknown label: check its "
            "spelling and type, train the model on every class, and give a metric "
            "labels=estimator.classes_."
        )
    return np.array([position[label] for label in found], dtype=np.intp)[codes]


def match_columns(table: Data, labels: list[Any], name: str) -> list[Any] | None:
    """Return the column of a frame for each label, or None to match by position."""
    if (columns := column_names(table)) is None:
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
    check_not_misspelt(columns, f"The header of {name}", labels, "the labels")
    return None


def match_pattern(columns: list[Any], labels: list[Any], name: str) -> list[Any] | None:
    """Match a header such as "p_dog", "p_cat", which has each label in one pattern."""
    by_text = {_loose_text(column): column for column in columns}
    texts = [_loose_text(label) for label in labels]
    longest = max(texts, key=len, default="")
    if not longest or not len(set(texts)) == len(labels) == len(by_text) == len(
        columns
    ):
        return None
    for header in by_text:
        before, found, after = header.rpartition(longest)
        if found and all(before + text + after in by_text for text in texts):
            break
    else:
        return None
    matched = [by_text[before + text + after] for text in texts]
    numbered = any(
        list(by_text) == [f"{before}{first + i}{after}" for i in range(len(columns))]
        for first in (0, 1)
    )
    if numbered and matched != columns:
        raise ValueError(
            f"The numbers in the columns of {name}, {preview(columns)}, may be "
            f"positions, or the labels {preview(labels)} in another order. Name each "
            "column exactly as its label, or pass an array to match by position."
        )
    return matched


def _loose_text(value: object) -> str:
    return str(value).casefold().removesuffix(".0")


def check_target(X: Data, y: Data) -> list[Any]:
    """Check that y has a label for each row, and return the distinct labels."""
    if y is None:
        raise ValueError("fit requires y to be passed, but the target y is None.")
    codes, classes = read_labels(y, "y")
    if len(codes) != count_rows(X):
        raise ValueError(f"X has {count_rows(X)} rows, but y has {len(codes)}.")
    # Case often tells classes apart: letters, genotypes, chemical symbols.
    check_spellings(classes, "y", fold_case=False)
    return classes
