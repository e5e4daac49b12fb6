"""Labels to column positions."""

from typing import Any

import numpy as np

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
            "spelling and type, or train the model on every class."
        )
    return np.array([position[label] for label in found], dtype=np.intp)[codes]
