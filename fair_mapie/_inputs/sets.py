"""Prediction sets, in any of the forms that libraries and files give them."""

from collections.abc import Set as AbstractSet
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from fair_mapie._compat import count_rows
from fair_mapie._inputs import columns, containers
from fair_mapie._inputs.columns import preview
from fair_mapie._inputs.headers import match_columns
from fair_mapie._inputs.labels import (
    check_classes,
    encode_labels,
    locate_labels,
    read_labels,
)
from fair_mapie._typing import Bools, Data, Ints

_PARSE_TEXT = (
    "A CSV file keeps a set as text. Parse each row, as with "
    "`.map(ast.literal_eval)`, and pass labels=estimator.classes_."
)
_AUDIT_ALL = (
    "The rows with an outcome may be unlike the rest, as approved loans are, and would "
    "give a biased figure. Pass all rows to `audit`, which tells what is known."
)
_SPLIT_TEXT = f"y_pred holds single characters, as `set` makes from text. {_PARSE_TEXT}"


def read_sets(y_pred: Data, labels: Data = None) -> tuple[Bools, list[Any] | None]:
    """Return the sets as an (n, K) mask, and its columns' labels where known."""
    known = None if labels is None else check_classes(labels, "labels")
    if isinstance(y_pred, tuple) and len(y_pred) == 2 and np.ndim(y_pred[1]) == 3:
        raise ValueError(
            "y_pred is the pair that predict_set returns. Pass its second item."
        )
    first = containers.first_value(y_pred)
    if isinstance(first, str) and first.startswith(("[", "{", "(", "set(")):
        raise ValueError(f"y_pred holds text, such as {first!r}. {_PARSE_TEXT}")
    if containers.is_record(first):
        y_pred = containers.read_records(y_pred, "y_pred")
    elif np.ndim(first) == 1:
        y_pred = columns.read_lists(y_pred, "y_pred")
        if not _is_mask(y_pred, known):
            return _from_python_sets([set(row) for row in y_pred], known)
    array = containers.as_array(y_pred, "y_pred", mixed=False)
    if array.ndim == 1 and all(isinstance(row, AbstractSet) for row in array):
        return _from_python_sets(array, known)

    header = containers.column_names(y_pred)
    mask = _as_mask(array, header)
    if known is not None and len(known) != mask.shape[1]:
        raise ValueError(
            f"labels has {len(known)} entries, but the sets have {mask.shape[1]} "
            "columns. Pass the estimator's `classes_`."
        )
    if header is None:
        return mask, known
    # In a Series, a name that is a tuple stays one value.
    header = check_classes(pd.Series(header, dtype=object), "The columns of y_pred")
    if known is None:
        return mask, header
    positions = match_columns(header, known, "y_pred")
    return mask if positions is None else mask[:, positions], known


def _is_mask(rows: list[list[Any]], known: list[Any] | None) -> bool:
    """Tell the rows of a mask from lists of labels, and refuse what may be either."""
    width = len(rows[0])
    if width > 1 and all(len(row) == width for row in rows):
        # A repeat or a blank cell shows a mask, unless the values can only be labels.
        if any(len(set(row) - {None}) < width for row in rows):
            values = set(chain.from_iterable(rows))
            return values <= {0, 1} or not values.issubset(known or [])
        table = np.array(rows)
        kind = table.dtype.kind
        if kind == "f" and not np.isin(table, known or []).all():
            return True  # Probabilities go this way too, to the error that names them.
        # That leaves rows of one 0 and one 1, which may be the labels 0 and 1.
        if kind in "biuf" and np.isin(table, [0, 1]).all():
            if kind in "bf" and (known is None or kind != np.array(known).dtype.kind):
                return True
            if set(known or []) == {0, 1}:
                raise ValueError(
                    "Each row of y_pred may be a mask, or a list of both labels. Pass "
                    "a boolean array, or one Python set per row."
                )
            if known is not None:
                return not {0, 1}.issubset(known)
    if known is None:
        raise ValueError(
            "y_pred looks like lists of labels. Pass labels=estimator.classes_ too, or "
            "one Python set per row. If it is a mask, pass a boolean array."
        )
    return False


def _from_python_sets(sets: Data, known: list[Any] | None) -> tuple[Bools, list[Any]]:
    # How Python writes a list, a set and a tuple, unless these are labels.
    brackets = [set(pair) for pair in ("[]", "{}", "()")]
    brackets = [pair for pair in brackets if not pair.issubset(known or [])]
    if len(sets) > 0 and all(any(pair <= row for pair in brackets) for row in sets):
        raise ValueError(_SPLIT_TEXT)
    members = list(chain.from_iterable(sets))
    if known is None:
        _, known = columns.factorize(members, "y_pred")
        columns.check_spellings(known, "y_pred", fold_case=False)
    rows = np.repeat(np.arange(len(sets)), [len(row) for row in sets])
    mask = np.zeros((len(sets), len(known)), dtype=bool)
    mask[rows, encode_labels(members, known, "y_pred")] = True
    return mask, known


def _as_mask(array: np.ndarray[Any, Any], header: list[Any] | None) -> Bools:
    if array.ndim == 3 and array.shape[2] > 1:
        raise ValueError(
            f"y_pred holds sets at {array.shape[2]} confidence levels. Pass one level, "
            "such as y_pred[:, :, 0]."
        )
    if array.ndim == 3:
        array = array[:, :, 0]
    if array.ndim != 2 or (array.shape[1] == 1 and array.dtype != bool):
        raise ValueError(
            "y_pred must hold prediction sets: a boolean array or frame of shape "
            f"(n_samples, n_classes), or one Python set per row; got shape "
            f"{array.shape}. Pass the result of `predict_mask`, not of `predict`."
        )
    if array.dtype == bool:
        return array
    is_wrong = pd.isna(array)
    if not is_wrong.any():  # pandas.NA can't be compared.
        is_wrong = (array != 0) & (array != 1)
    if is_wrong.any():
        row, column = np.unravel_index(is_wrong.argmax(), array.shape)
        heading = preview([column if header is None else header[column]])
        raise ValueError(
            f"y_pred must hold only True and False, or 0 and 1, but row {row}, column "
            f"{heading} holds {preview([array[row, column]])}. Fill in blank cells, "
            "turn words such as 'Yes' into Booleans, and pass sets, not probabilities."
        )
    return array.astype(bool)


def read_truth_and_sets(
    y_true: Data,
    y_pred: Data,
    labels: Data = None,
    *,
    is_part: bool = False,
    rows: Ints | None = None,
    allow_missing: bool = False,
) -> tuple[Ints, Bools, list[Any], list[Any]]:
    """Return the true labels' codes, the (n, K) mask, its labels, and any new labels.

    The codes and `is_part` are those of `encode_truth`. If `rows` are given, the others
    are dropped, and need no true label. A missing one, if allowed, has the code -1.
    """
    columns.check_aligned(y_true=y_true, y_pred=y_pred)
    mask, known = read_sets(y_pred, labels)
    if y_true is None:
        raise ValueError("y_true must hold each row's true label; got None.")
    if (n_rows := count_rows(y_true)) != len(mask):
        raise ValueError(f"y_true has {n_rows} rows, but y_pred has {len(mask)}.")
    kept = y_true if rows is None else containers.take_rows(y_true, rows)
    codes, found = read_labels(
        kept, "y_true", known or [], not allow_missing, _AUDIT_ALL
    )
    if codes.min(initial=0) < 0:
        found = columns.restore_integers(found)

    has_records = containers.is_record(containers.first_value(y_pred))
    has_header = has_records or containers.column_names(y_pred) is not None
    if known is None:
        known = _guess_labels(y_true, found, n_columns=mask.shape[1])
    elif labels is None and has_header:
        known = _labels_of_header(known, found)
    elif labels is None:
        known = _labels_of_python_sets(known, found)
        mask = np.pad(mask, [(0, 0), (0, len(known) - mask.shape[1])])
    positions, new = locate_labels(found, known, "y_true", is_part)
    positions = np.append(positions, -1)  # The code -1 picks the last.
    return positions[codes], mask if rows is None else mask[rows], known, new


def _guess_labels(y_true: Data, found: list[Any], n_columns: int) -> list[Any]:
    """Take a bare mask's columns for the sorted labels, where nothing else fits."""
    if len(found) < n_columns:
        # The rows that were dropped may hold the other labels.
        _, found = read_labels(y_true, "y_true", is_needed=False)
    columns.check_spellings(found, "y_true", fold_case=False)
    advice = "Pass labels=estimator.classes_, or give MetricFrame set_metrics(labels)."
    if len(found) != n_columns:
        raise ValueError(
            f"The sets have {n_columns} columns, but y_true has {len(found)} distinct "
            f"labels, so the columns can't be matched to labels. {advice}"
        )
    categories = containers.category_order(y_true) or []
    order = [label for label in categories if label in found]
    if categories and order != found:
        raise ValueError(
            "The columns of the sets may follow the categories of y_true "
            f"({preview(order)}) or their sorted order ({preview(found)}). {advice}"
        )
    return found


def _labels_of_header(header: list[Any], found: list[Any]) -> list[Any]:
    """Give names the type of the true labels: most libraries name a column by text."""
    label_of_text = {str(label): label for label in found}
    known = [label_of_text.get(name, name) for name in header]
    positions, new = locate_labels(found, known, "y_true")
    unused = [known[i] for i in np.setdiff1d(np.arange(len(known)), positions)]
    if new and unused:
        raise ValueError(
            f"y_true holds {preview(new)}, for which y_pred has no column, and never "
            f"{preview(unused)}, for which it has. If columns were renamed, name each "
            "as its label. If the labels are new, pass labels=estimator.classes_."
        )
    return known


def _labels_of_python_sets(members: list[Any], found: list[Any]) -> list[Any]:
    """Add the true labels that no set holds: nothing says that the model lacks them."""
    held = set(members)
    if held and held.isdisjoint(found):
        words = [label for label in found if isinstance(label, str) and len(label) > 1]
        if any(held.issuperset(word) for word in words):
            raise ValueError(_SPLIT_TEXT)
        if found and set(map(type, held)).isdisjoint(map(type, found)):
            raise ValueError(
                f"y_true holds {preview(found)}, but the sets hold {preview(members)}. "
                "Give both the same labels, of the same type; positions are not labels."
            )
    _, absent = locate_labels(found, members, "y_true", is_part=True)
    return members + absent


def count_labels(mask: Bools) -> Ints:
    """Return the size of each set, in the narrowest unsigned type."""
    n_labels = mask.shape[1]
    ones_and_zeros = mask.view(np.uint8)
    if n_labels < 256:
        # Several times faster than `sum` on short rows, but it adds up in one byte.
        return np.einsum("ij->i", ones_and_zeros)
    return ones_and_zeros.sum(axis=1, dtype=np.min_scalar_type(n_labels))
