"""Labels to column positions."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from fair_mapie._inputs import columns
from fair_mapie._inputs.columns import preview
from fair_mapie._typing import Bools, Data, Ints
from fair_mapie.exceptions import NewLabelWarning

_ONE_LABEL = (
    "If it is one-hot, pass each row's label, such as `np.argmax(y, axis=1)`; "
    "multi-label data is not supported."
)


def check_classes(classes: Data, name: str) -> list[Any]:
    """Return the labels of the columns as a list, in their given order."""
    if isinstance(classes, range):
        return list(classes)
    labels = columns.to_list(columns.read_column(classes, name))
    if len(set(labels)) != len(labels):
        raise ValueError(f"{name} must name each label once; got {preview(labels)}.")
    return labels


def read_labels(
    y: Data,
    name: str,
    known: Sequence[Any] = (),
    is_needed: Bools | bool = True,
    advice: str = "Drop those rows, or fill them.",
) -> tuple[Ints, list[Any]]:
    """Return each row's code, and the sorted labels that the codes index.

    A missing label is refused in the rows where it `is_needed`, and elsewhere has the
    code -1. The `known` labels tell a class such as "-" from a missing value.
    """
    codes, found = columns.factorize(y, name, allow_missing=True, advice=_ONE_LABEL)

    texts = list(filter(columns.is_missing_text, found))
    only_signs = len(texts) == len(found)
    missing = [text for text in texts if not _is_sign(text, known, only_signs)]
    if missing:
        codes, found = columns.drop_values(codes, found, missing)
    if codes.min(initial=0) < 0 and (n_missing := np.sum(is_needed & (codes < 0))):
        raise ValueError(
            f"{name} has {n_missing} missing value(s). {advice}"
            f"{describe_missing_texts(missing)}"
        )
    return codes, found


def _is_sign(text: Any, known: Sequence[Any], only_signs: bool) -> bool:
    """Tell a class such as "-" from a mark for a missing label.

    It is a class if the model has it, or if all the labels are signs, as with "+" and
    "-". Even among signs, "." and "?" may well be missing.
    """
    if not isinstance(text, str) or text.strip() in columns.BLANKS:
        return False
    return text in known or (only_signs and text.strip() not in (".", "?"))


def describe_missing_texts(texts: Sequence[Any]) -> str:
    """Return a sentence to add to a message, if any text was taken for missing."""
    if not texts:
        return ""
    return (
        " Text without a letter or digit, and 'nan', count as missing: here "
        f"{preview(texts)}. If that is a real value, spell it in words."
    )


def encode_labels(y: Data, classes: Data, name: str = "y") -> Ints:
    """Return the position in `classes` of each label in `y`."""
    codes, new = encode_truth(y, classes, name)
    if new:
        raise ValueError(describe_unknown(new, columns.to_list(classes), name))
    return codes


def encode_truth(
    y: Data, classes: Data, name: str = "y", is_needed: Bools | bool = True
) -> tuple[Ints, list[Any]]:
    """Encode true labels, of which some may be new. Return those too.

    The codes of new labels follow on from the positions in `classes`. A row whose label
    is missing, and isn't needed, gets any code.
    """
    known = check_classes(classes, "labels")
    codes, found = read_labels(y, name, known, is_needed)
    positions, new = locate_labels(found, known, name)
    return positions[codes], new


def locate_labels(
    found: list[Any], known: list[Any], name: str, is_part: bool = False
) -> tuple[Ints, list[Any]]:
    """Return each found label's code, as in `encode_truth`, and the new labels.

    All may be new only in a part of the rows, if the caller checks the whole.
    """
    position = {label: i for i, label in enumerate(known)}
    new = [label for label in found if label not in position]
    if new:
        _check_not_misspelt(new, known, name)
        if len(new) == len(found) and not is_part:
            raise ValueError(describe_unknown(new, known, name))
        position |= {label: len(known) + i for i, label in enumerate(new)}
    return np.array([position[label] for label in found], dtype=np.intp), new


def _check_not_misspelt(new: list[Any], known: list[Any], name: str) -> None:
    """Refuse a new label that reads like a known one."""
    spellings = {columns.plain_text(label, fold_case=True): label for label in known}
    for label in new:
        twin = spellings.get(columns.plain_text(label, fold_case=True))
        if twin is not None:
            raise ValueError(
                f"{name} holds {label!r} where the known labels have {twin!r}. The two "
                f"differ only in {columns.describe_difference(label, twin)}: give both "
                "the same spelling and type."
            )


def describe_unknown(unknown: list[Any], known: list[Any], name: str) -> str:
    """Word the error for labels that can't be taken for new ones."""
    return (
        f"{name} holds {preview(unknown)}, but the known labels are {preview(known)}. "
        "No set can hold an unknown label: check its spelling and type, train the "
        "model on every class, and give a metric labels=estimator.classes_."
    )


def warn_of_new_labels(new: list[Any], share: float, name: str) -> None:
    """Name the true labels that no set can hold. `share` is that of their rows."""
    if new:
        warnings.warn(
            f"{name} holds {preview(new)}, which the model doesn't know, in "
            f"{100 * share:.3g}% of the rows. No set can hold a new label, so those "
            f"rows count as missed, and coverage can't pass {1 - share:.3g}. Check the "
            "labels, or train the model again.",
            NewLabelWarning,
            stacklevel=2,
        )
