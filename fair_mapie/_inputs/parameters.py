"""Checks on the estimators' settings."""

from collections.abc import Collection, Iterator, Mapping
from fractions import Fraction
from numbers import Real
from typing import Any, Literal

import numpy as np
from sklearn.utils import check_random_state, check_scalar

from fair_mapie._inputs.columns import preview
from fair_mapie._inputs.labels import check_classes
from fair_mapie._typing import Data, Floats, Seed


def check_levels(confidence_level: Data) -> Floats:
    """Return one or several confidence levels with shape (n_levels,)."""
    # An iterator is no list of levels: a second fit would find it empty.
    levels = [confidence_level]
    if np.iterable(confidence_level) and not isinstance(confidence_level, Iterator):
        levels = list(confidence_level)
    are_valid = [isinstance(level, Real) and 0 < float(level) < 1 for level in levels]
    if not levels or not all(are_valid):
        raise ValueError(
            "confidence_level must be a number strictly between 0 and 1, such as 0.9, "
            f"or a list of them; got {confidence_level!r}."
        )
    # Through text, so that float32(0.9) means 0.9 and not 0.89999998.
    return np.array([float(Fraction(str(level))) for level in levels])


def check_option(value: object, name: str, options: Collection[object]) -> None:
    """Refuse a value that is not one of `options`."""
    # In a list, so that an unhashable value gets this error too.
    if value not in list(options):
        raise ValueError(f"{name} must be one of {preview(options)}; got {value!r}.")


def check_real(
    value: float,
    name: str,
    low: float,
    high: float = np.inf,
    closed: Literal["left", "both", "neither"] = "neither",
) -> None:
    """Refuse NaN, and a value outside the interval from `low` to `high`."""
    check_scalar(
        value, name, Real, min_val=low, max_val=high, include_boundaries=closed
    )
    if np.isnan(value):
        raise ValueError(f"{name} must be a number; got NaN.")


def make_generator(random_state: Seed) -> np.random.Generator:
    """Turn scikit-learn's `random_state` into a generator of our own."""
    seed = check_random_state(random_state).randint(2**31 - 1)
    return np.random.default_rng(seed)


def read_caps(
    shares: float | Mapping[Any, float], labels: Data, name: str = "max_error"
) -> Floats:
    """Return a share from 0 to below 1 for each label; NaN where a dict names none."""
    known = check_classes(labels, "labels")
    if not isinstance(shares, Mapping):
        check_real(shares, name, 0, 1, closed="left")
        return np.full(len(known), float(shares))
    if not shares:
        raise ValueError(
            f"{name} is an empty dict, which asks for nothing. Pass one number, or one "
            f"for any of the labels {preview(known)}."
        )

    by_label = np.full(len(known), np.nan)
    for label, share in shares.items():
        check_real(share, f"{name} for {label!r}", 0, 1, closed="left")
        by_label[find_label(label, known, name)] = share
    return by_label


def find_label(label: Any, labels: list[Any], argument: str) -> int:
    """Return the position of a label that an argument names."""
    if label not in labels:
        raise ValueError(
            f"{argument} names the label {label!r}, but the labels are "
            f"{preview(labels)}. Check its spelling and type."
        )
    return labels.index(label)
