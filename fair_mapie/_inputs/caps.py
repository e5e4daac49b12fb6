"""Caps on the share of wrong decisions, by the label that is decided."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fair_mapie._inputs.columns import preview
from fair_mapie._inputs.labels import check_classes
from fair_mapie._inputs.parameters import check_real
from fair_mapie._typing import Data, Floats


def read_caps(max_error: float | Mapping[Any, float], labels: Data) -> Floats:
    """Return one cap for each label, or NaN where a dict names none."""
    known = check_classes(labels, "labels")
    if not isinstance(max_error, Mapping):
        check_real(max_error, "max_error", 0, 1)
        return np.full(len(known), float(max_error))
    if not max_error:
        raise ValueError(
            "max_error is an empty dict, which caps nothing. Pass one number, or a cap "
            f"for any of the labels {preview(known)}."
        )

    caps = np.full(len(known), np.nan)
    for label, cap in max_error.items():
        check_real(cap, f"max_error for {label!r}", 0, 1)
        caps[find_label(label, known, "max_error")] = cap
    return caps


def find_label(label: Any, labels: list[Any], argument: str) -> int:
    """Return the position of a label that an argument names."""
    if label not in labels:
        raise ValueError(
            f"{argument} names the label {label!r}, but the labels are "
            f"{preview(labels)}. Check its spelling and type."
        )
    return labels.index(label)
