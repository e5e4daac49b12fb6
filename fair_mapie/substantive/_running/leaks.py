"""Items that give away their true labels."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

# So many rows that repeat a pairing of value and label are no coincidence.
MIN_REPEATS = 20


def check_label_is_hidden(items: list[Any], labels: list[Any]) -> None:
    """Refuse columns that the label fixes, if together they tell all labels apart.

    That covers a copy of the target, a recoding of it, and its one-hot columns.
    """
    spellings = {}
    for where, column in _columns(items).items():
        pairs = [
            (_as_text(label), _as_text(value))
            for label, value in zip(labels, column, strict=True)
            if not (pd.api.types.is_scalar(value) and pd.isna(value))
        ]
        spelling = dict(pairs)
        fixed = len(set(pairs)) == len(spelling) and len(set(spelling.values())) > 1
        copied = all(label == value for label, value in spelling.items())
        if fixed and (copied or len(pairs) - len(spelling) >= MIN_REPEATS):
            spellings[where] = spelling
    distinct = set(map(_as_text, labels))
    spelled = {tuple(s.get(label) for s in spellings.values()) for label in distinct}
    if len(spelled) == len(distinct) > 1:
        first, *others = spellings
        more = f", with {len(others)} more," if others else ""
        raise ValueError(
            f"{first}{more} gives away each row's true label. Leave "
            f"{'them' if others else 'it'} out."
        )


def _columns(items: list[Any]) -> dict[str, list[Any]]:
    if all(isinstance(item, str) for item in items):
        return {"The text of items": items}
    if all(isinstance(item, Mapping) for item in items):
        return {
            f"The column {name!r} of items": [row.get(name) for row in items]
            for name in items[0]
        }
    return {}


def _as_text(value: Any) -> str:
    return str(value).removesuffix(".0")
