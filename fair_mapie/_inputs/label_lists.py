"""Sets as files hold them: a list of labels in each row, or that list as text."""

from typing import Any

import numpy as np

from fair_mapie._inputs.containers import first_value
from fair_mapie._inputs.labels import read_labels
from fair_mapie._inputs.nested import read_lists
from fair_mapie._typing import Data

_PARSE_TEXT = (
    "A CSV file keeps a set as text. Parse each row, as with "
    "`.map(ast.literal_eval)`, and pass labels=estimator.classes_."
)
_SPLIT_TEXT = (
    "y_pred holds sets of single characters, as `set` makes from text. " + _PARSE_TEXT
)
# How Python writes a list, a set, and a tuple or an empty set.
_BRACKETS = ("[]", "{}", "()")


def read_listed_sets(y_pred: Data, known: list[Any] | None) -> np.ndarray[Any, Any]:
    """Return a list in each row as Python sets, or as a mask if that is what it is."""
    rows = read_lists(y_pred, "y_pred")
    lengths = {len(row) for row in rows}
    if len(lengths) == 1 and min(lengths) > 1:
        table = np.array(rows)
        if _is_mask(table, known):
            return table
    if known is None:
        raise ValueError(
            "y_pred looks like lists of labels. Pass labels=estimator.classes_ too, or "
            "one Python set per row. If it is a mask, pass a boolean array."
        )
    return np.array([set(row) for row in rows], dtype=object)


def _is_mask(table: np.ndarray[Any, Any], known: list[Any] | None) -> bool:
    """Tell rows of a mask from sets that happen to have one size, or refuse them."""
    kind = table.dtype.kind
    if kind not in "biuf":  # Not Booleans, integers or floats.
        return False
    if not np.isin(table, [0, 1]).all():
        # Probabilities go the way of a mask, whose error names them.
        return kind == "f" and not np.isin(table, known or []).all()

    # A set repeats no label, so only rows of one 0 and one 1 can be either.
    if table.shape[1] > 2 or (table[:, 0] == table[:, 1]).any():
        return True
    if known is None:
        return kind in "bf"
    has_type_of_labels = kind in "iu" or kind == np.array(known).dtype.kind
    if not has_type_of_labels or 0 not in known or 1 not in known:
        return True
    if len(known) > 2:
        return False
    raise ValueError(
        "Each row of y_pred may be a mask, or a list of both labels. Pass a boolean "
        "array, or one Python set per row."
    )


def check_not_text(y_pred: Data) -> None:
    """Refuse sets that are still text, such as "['a', 'b']"."""
    first = first_value(y_pred)
    if isinstance(first, str) and first.startswith(("[", "{", "(", "set(")):
        raise ValueError(f"y_pred holds text, such as {first!r}. {_PARSE_TEXT}")


def check_not_characters(sets: Data, known: list[Any] | None) -> None:
    """Refuse sets that all hold a pair of brackets, unless brackets are labels."""
    pairs = [set(pair) for pair in _BRACKETS if not set(pair).issubset(known or [])]
    if len(sets) > 0 and all(any(pair <= row for pair in pairs) for row in sets):
        raise ValueError(_SPLIT_TEXT)


def check_not_spelt_out(members: list[Any], y_true: Data) -> None:
    """Refuse sets that hold no true label, but the characters of one."""
    if not all(isinstance(member, str) and len(member) == 1 for member in members):
        return
    _, found = read_labels(y_true, "y_true")
    characters = set(members)
    words = [label for label in found if isinstance(label, str) and len(label) > 1]
    is_spelt_out = any(characters.issuperset(word) for word in words)
    if is_spelt_out and characters.isdisjoint(found):
        raise ValueError(_SPLIT_TEXT)
