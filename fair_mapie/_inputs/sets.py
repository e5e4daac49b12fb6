"""Prediction sets, in any of the forms that libraries give them."""

from collections.abc import Set as AbstractSet
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from fair_mapie._inputs.columns import check_aligned, factorize, preview
from fair_mapie._inputs.containers import as_array, category_order, column_names
from fair_mapie._inputs.labels import (
    check_classes,
    encode_labels,
    match_columns,
    match_pattern,
    read_labels,
)
from fair_mapie._inputs.spelling import check_not_misspelt, check_spellings
from fair_mapie._typing import Bools, Data, Ints

_LISTS_OF_LABELS = (
    "y_pred looks like lists of labels, which can't be told from a mask. Pass one "
    "Python set per row: [set(row) for row in y_pred]. If it is a mask, pass a boolean "
    "array."
)


def read_sets(y_pred: Data, labels: Data = None) -> tuple[Bools, list[Any] | None]:
    """Return the sets as an (n, K) mask, and its columns' labels where known."""
    known = None if labels is None else check_classes(labels, "labels")
    if isinstance(y_pred, tuple) and len(y_pred) == 2 and np.ndim(y_pred[1]) == 3:
        raise ValueError(
            "y_pred is the pair that predict_set returns. Pass its second item."
        )
    if isinstance(y_pred, list) and len({np.shape(row) for row in y_pred}) > 1:
        raise ValueError(_LISTS_OF_LABELS)
    array = as_array(y_pred, "y_pred", mixed=False)
    if isinstance(y_pred, list) and _may_list_labels(array):
        raise ValueError(_LISTS_OF_LABELS)
    if _holds_python_sets(array):
        return _from_python_sets(array, known)
    mask = _as_mask(array)
    if known is not None and len(known) != mask.shape[1]:
        raise ValueError(
            f"labels has {len(known)} entries, but the sets have {mask.shape[1]} "
            "columns. Pass the estimator's `classes_`."
        )
    if (columns := column_names(y_pred)) is None:
        return mask, known
    named = check_classes(pd.Series(columns, dtype=object), "The columns of y_pred")
    if known is None:
        return mask, named
    matched = match_columns(y_pred, known, "y_pred")
    if matched := matched or match_pattern(columns, known, "y_pred"):
        mask = mask[:, [named.index(column) for column in matched]]
    return mask, known


def read_truth_and_sets(
    y_true: Data, y_pred: Data, labels: Data = None
) -> tuple[Ints, Bools, list[Any]]:
    """Return each true label's column, the (n, K) mask and its columns' labels."""
    check_aligned(y_true=y_true, y_pred=y_pred)
    mask, known = read_sets(y_pred, labels)
    if known is None:
        y, known = _guess_labels(y_true, mask.shape[1])
    else:
        if labels is None and column_names(y_pred) is not None:
            # Most libraries name a column by text, whatever the type of its label.
            by_text = {str(label): label for label in read_labels(y_true, "y_true")[1]}
            known = [by_text.get(name, name) for name in known]
        elif labels is None:
            mask, known = add_absent_labels(mask, known, y_true)
        y = encode_labels(y_true, known, "y_true")
    if len(y) != len(mask):
        raise ValueError(f"y_true has {len(y)} rows, but y_pred has {len(mask)}.")
    return y, mask, known


def _guess_labels(y_true: Data, n_columns: int) -> tuple[Ints, list[Any]]:
    """Take a bare mask's columns for the sorted labels, where nothing else fits."""
    y, found = read_labels(y_true, "y_true")
    check_spellings(found, "y_true", fold_case=False)
    advice = "Pass labels=estimator.classes_, or give MetricFrame set_metrics(labels)."
    if len(found) != n_columns:
        raise ValueError(
            f"The sets have {n_columns} columns, but y_true has {len(found)} distinct "
            f"labels, so the columns can't be matched to labels. {advice}"
        )
    used = set(found)
    order = [label for label in category_order(y_true) or found if label in used]
    if order != found:
        raise ValueError(
            "The columns of the sets may follow the categories of y_true "
            f"({preview(order)}) or their sorted order ({preview(found)}). {advice}"
        )
    return y, found


def count_labels(mask: Bools) -> Ints:
    """Return the size of each set, in the narrowest unsigned type."""
    if mask.shape[1] < 256:
        # Several times faster than `sum` on short rows.
        return np.einsum("ij->i", mask.view(np.uint8))
    return mask.view(np.uint8).sum(axis=1, dtype=np.min_scalar_type(mask.shape[1]))


def _may_list_labels(array: np.ndarray[Any, Any]) -> bool:
    """Tell whether rows of one length can be sets that happen to have one size."""
    if array.ndim != 2:
        return False
    if array.dtype.kind in "iu":
        # A set repeats no label, so a mask is ambiguous only with up to two columns.
        return bool(np.diff(np.sort(array), axis=1).all())
    return array.dtype.kind == "U" or array.shape[1] == 1


def _holds_python_sets(array: np.ndarray[Any, Any]) -> bool:
    return (
        array.ndim == 1
        and array.dtype == object
        and all(isinstance(row, AbstractSet) for row in array)
    )


def _from_python_sets(sets: Data, known: list[Any] | None) -> tuple[Bools, list[Any]]:
    members = list(chain.from_iterable(sets))
    if known is None:
        known = factorize(members, "y_pred")[1]
        check_spellings(known, "y_pred", fold_case=False)
    rows = np.repeat(np.arange(len(sets)), [len(row) for row in sets])
    mask = np.zeros((len(sets), len(known)), dtype=bool)
    mask[rows, encode_labels(members, known, "y_pred")] = True
    return mask, known


def add_absent_labels(
    mask: Bools, known: list[Any], y_true: Data
) -> tuple[Bools, list[Any]]:
    """Give a column to each true label that has none: no set holds it."""
    held = set(known)
    found = read_labels(y_true, "y_true")[1]
    absent = [label for label in found if label not in held]
    unrelated = (
        held and held.isdisjoint(found) and not {*map(type, held)} & {*map(type, found)}
    )
    if unrelated:
        raise ValueError(
            f"y_true holds {preview(found)}, but the sets hold {preview(known)}. Give "
            "both the same labels, of the same type; positions are not labels."
        )
    check_not_misspelt(absent, "y_true", known, "the sets")
    return np.pad(mask, [(0, 0), (0, len(absent))]), known + absent


def _as_mask(array: np.ndarray[Any, Any]) -> Bools:
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[:, :, 0]
    if array.ndim == 3:
        raise ValueError(
            f"y_pred holds sets at {array.shape[2]} confidence levels. Pass one level, "
            "such as y_pred[:, :, 0]."
        )
    if array.ndim != 2:
        raise ValueError(
            "y_pred must hold prediction sets: a boolean array or frame of shape "
            f"(n_samples, n_classes), or one Python set per row; got shape "
            f"{array.shape}. Pass the result of `predict_mask`, not of `predict`."
        )
    if array.dtype == bool:
        return array
    if array.shape[1] == 1:
        raise ValueError(_LISTS_OF_LABELS)
    if pd.isna(array).any() or not ((array == 0) | (array == 1)).all():
        raise ValueError(
            "y_pred must hold only True and False, or 0 and 1. Pass the result of "
            "`predict_mask`, not probabilities."
        )
    return array.astype(bool)
