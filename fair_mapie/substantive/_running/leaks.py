"""Items that give away their true labels."""

from collections.abc import Mapping
from typing import Any

from fair_mapie.substantive._running.items import is_missing

# So many rows that repeat a pairing of value and label are no coincidence.
MIN_REPEATS = 20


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
    signatures = set()
    for label in distinct_labels:
        values = [coding.get(label) for coding in codings.values()]
        signatures.add(tuple(values))
    if len(distinct_labels) < 2 or len(signatures) < len(distinct_labels):
        return

    first, *others = codings
    if others:
        raise ValueError(
            f"{first}, with {len(others)} more, gives away each row's true label. "
            "Leave them out."
        )
    raise ValueError(f"{first} gives away each row's true label. Leave it out.")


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
    if not (one_value_per_label and varies):
        return None
    # In a few rows any column can follow the label by chance, but not spell it out.
    is_copy = all(label == value for label, value in coding.items())
    n_repeats = len(pairs) - len(coding)
    if is_copy or n_repeats >= MIN_REPEATS:
        return coding
    return None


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
