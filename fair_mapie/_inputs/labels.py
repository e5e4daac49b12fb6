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
        # What is no column at all stays as it is, so that the error names its type.
        if array.ndim > 0:
            y = array
    return factorize(y, name)


def encode_labels(y: Data, classes: Data, name: str = "y") -> Ints:
    """Return the position in `classes` of each label in `y`."""
    codes, found = read_labels(y, name)
    known = check_classes(classes, "labels")
    position = {label: i for i, label in enumerate(known)}
    unknown = [label for label in found if label not in position]
    if unknown:
        check_not_misspelt(unknown, name, position, "the known labels")
        raise ValueError(
            f"{name} holds {preview(unknown)}, but the known labels are "
            f"{preview(position)}. No set can hold an unknown label: check its "
            "spelling and type, train the model on every class, and give a metric "
            "labels=estimator.classes_."
        )
    position_of_code = np.array([position[label] for label in found], dtype=np.intp)
    return position_of_code[codes]


def match_columns(table: Data, labels: list[Any], name: str) -> list[Any] | None:
    """Return the column of a frame for each label, or None to match by position."""
    columns = column_names(table)
    if columns is None:
        return None
    # Column names that came back from a file, or from polars, are text. So each name
    # and label also stands for its text, though an exact match comes first.
    by_name: dict[Any, Any] = {str(column): column for column in columns}
    by_name.update({column: column for column in columns})
    matched = [by_name.get(label, by_name.get(str(label))) for label in labels]

    n_unmatched = matched.count(None)
    if n_unmatched == 0:
        return matched
    if n_unmatched < len(labels):
        raise ValueError(
            f"The columns of {name} are {preview(columns)}, but the labels are "
            f"{preview(labels)}. Make them agree, or pass an array to match by "
            "position."
        )
    check_not_misspelt(columns, f"The header of {name}", labels, "the labels")
    return None


def match_pattern(columns: list[Any], labels: list[Any], name: str) -> list[Any] | None:
    """Match a header such as "p_dog", "p_cat", which has each label in one pattern."""
    headings = [_loose_text(column) for column in columns]
    texts = [_loose_text(label) for label in labels]
    all_distinct = len(set(headings)) == len(columns) and len(set(texts)) == len(labels)
    if len(columns) != len(labels) or not all_distinct:
        return None
    pattern = _find_pattern(headings, texts)
    if pattern is None:
        return None

    prefix, suffix = pattern
    column_of_heading = dict(zip(headings, columns, strict=True))
    matched = [column_of_heading[prefix + text + suffix] for text in texts]
    if matched != columns and _is_numbered(headings, prefix, suffix):
        raise ValueError(
            f"The numbers in the columns of {name}, {preview(columns)}, may be "
            f"positions, or the labels {preview(labels)} in another order. Name each "
            "column exactly as its label, or pass an array to match by position."
        )
    return matched


def _find_pattern(headings: list[str], texts: list[str]) -> tuple[str, str] | None:
    """Return a prefix and a suffix that turn each label's text into a heading."""
    # The longest label is the least likely to turn up in a prefix or a suffix.
    longest = max(texts, key=len, default="")
    if not longest:
        return None
    present = set(headings)
    for heading in headings:
        prefix, found, suffix = heading.rpartition(longest)
        if found and all(prefix + text + suffix in present for text in texts):
            return prefix, suffix
    return None


def _is_numbered(headings: list[str], prefix: str, suffix: str) -> bool:
    """Tell whether the headings count the columns, from 0 or from 1."""
    for first in (0, 1):
        numbers = range(first, first + len(headings))
        if headings == [f"{prefix}{number}{suffix}" for number in numbers]:
            return True
    return False


def _loose_text(value: object) -> str:
    # The label 1.0 is often spelt "1" in a heading.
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
