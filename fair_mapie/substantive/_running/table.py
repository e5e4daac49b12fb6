"""The table that a study returns, with one row for each trial."""

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray

from fair_mapie._inputs import Groups
from fair_mapie._typing import Bools, Ints
from fair_mapie.substantive._running.design import Design
from fair_mapie.substantive._running.matching import INVALID


def tabulate(design: Design, replies: list[str], answers: Ints) -> pd.DataFrame:
    """Lay out the replies and their answers, which follow `design.trials()`."""
    shape = (design.repeats, len(design.items), len(design.arms))
    repeat, row, arm = np.indices(shape).reshape(3, -1)
    truth = design.y[row]
    in_control = arm == 0
    invalid = answers == INVALID

    masks = _masks_by_arm(design)
    set_size = masks.sum(axis=2)[arm, row]
    covered = masks[arm, row, truth]
    # As an index, INVALID would stand for the last label.
    adopted = masks[arm, row, answers] & ~invalid

    labels = pd.Series(design.labels)
    # Nullable types keep integer labels whole beside the gaps of invalid replies.
    # With `allow_fill`, pandas leaves a gap at -1, which is INVALID.
    answer_labels = labels.convert_dtypes().array.take(answers, allow_fill=True)
    return pd.DataFrame(
        {
            "item": row,
            "arm": pd.Series(design.arms).array[arm],
            "repeat": repeat,
            "group": _group_of_each_item(design.groups)[row],
            "label": labels.array[truth],
            "difficulty": design.difficulty[row],
            "set_size": pd.arrays.IntegerArray(set_size, mask=in_control),
            "covered": pd.arrays.IntegerArray(covered.astype(int), mask=in_control),
            "reply": replies,
            "answer": answer_labels,
            "correct": (answers == truth).astype(int),
            "adopted": adopted.astype(int),
            "invalid": invalid.astype(int),
        }
    )


def _masks_by_arm(design: Design) -> Bools:
    """Return the sets with shape (n_arms, n_items, n_classes). Control's are empty."""
    treated = list(design.masks.values())
    control = np.zeros_like(treated[0])
    return np.stack([control, *treated])


def _group_of_each_item(groups: Groups) -> ExtensionArray:
    keys = pd.Series(groups.keys)
    # An ordered attribute stays ordered, so that the analysis lists its groups so.
    if groups.orders and len(groups.names) == 1:
        keys = keys.astype(pd.CategoricalDtype(groups.keys, ordered=True))
    return keys.array[groups.codes]
