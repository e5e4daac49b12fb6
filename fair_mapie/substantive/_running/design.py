"""A study's inputs, checked and laid out as items by arms."""

from collections.abc import Iterator, Mapping, Sized
from dataclasses import dataclass
from itertools import compress, product
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_scalar

from fair_mapie._inputs import (
    Groups,
    check_aligned,
    check_classes,
    encode_groups,
    encode_labels,
    preview,
    read_column,
    read_sets,
)
from fair_mapie._typing import Bools, Data, Floats, Ints
from fair_mapie.substantive._decision_makers.protocol import Question
from fair_mapie.substantive._running.items import read_items
from fair_mapie.substantive._running.leaks import check_label_is_hidden

CONTROL = "control"


@dataclass(frozen=True)
class Design:
    """What is asked. A trial is one item in one arm, in one repeat.

    The arms are control and the methods; `masks` and `coverage` hold the methods only.
    `y` is each item's true label, as a position in `labels`.
    """

    items: list[Any]
    y: Ints
    labels: tuple[Any, ...]
    groups: Groups
    masks: dict[str, Bools]
    coverage: dict[str, float]
    difficulty: Floats | Ints
    repeats: int

    @property
    def arms(self) -> list[str]:
        return [CONTROL, *self.masks]

    def trials(self) -> Iterator[tuple[int, int, str]]:
        """Yield each trial's repeat, row and arm, in the order of the table."""
        return product(range(self.repeats), range(len(self.items)), self.arms)

    def question(self, repeat: int, row: int, arm: str) -> Question:
        """Return what the decision maker is asked in a trial."""
        item = self.items[row]
        if arm == CONTROL:
            return Question(item, self.labels, repeat=repeat)
        prediction_set = tuple(compress(self.labels, self.masks[arm][row]))
        return Question(item, self.labels, prediction_set, self.coverage[arm], repeat)


def read_design(
    items: Data,
    y_true: Data,
    sets: Mapping[str, Data],
    sensitive_features: Data,
    labels: Data,
    coverage: Data,
    difficulty: Data,
    repeats: int,
) -> Design:
    """Check everything that can be checked before a request is paid for."""
    check_scalar(repeats, "repeats", Integral, min_val=1)
    if not isinstance(sets, Mapping) or not sets or CONTROL in sets:
        raise ValueError(
            "sets must be a dict from each method's name to its sets, such as "
            f"{{'marginal': mask}}. Leave out {CONTROL!r}: the study adds that arm."
        )
    check_aligned(
        items=items,
        y_true=y_true,
        sets=sets,
        sensitive_features=sensitive_features,
        difficulty=difficulty,
    )
    classes = tuple(check_classes(labels, "labels"))
    if len(classes) < 2:
        raise ValueError("labels must hold every possible label, so at least two.")
    y = encode_labels(y_true, classes, "y_true")
    if not len(y):
        raise ValueError("y_true is empty, and a study needs items.")
    rows = read_items(items)
    masks = {arm: _read_mask(value, arm, classes) for arm, value in sets.items()}
    _check_length(rows, "items", len(y))
    for arm, mask in masks.items():
        _check_length(mask, f"sets[{arm!r}]", len(y))
    check_label_is_hidden(rows, [classes[position] for position in y])
    return Design(
        items=rows,
        y=y,
        labels=classes,
        groups=encode_groups(sensitive_features, len(y)),
        masks=masks,
        coverage=_read_coverage(coverage, list(masks)),
        difficulty=_read_difficulty(difficulty, masks, len(y)),
        repeats=repeats,
    )


def _check_length(rows: Sized, name: str, n_rows: int) -> None:
    if len(rows) != n_rows:
        raise ValueError(f"{name} has {len(rows)} rows, but y_true has {n_rows}.")


def _read_mask(sets: Data, arm: str, labels: tuple[Any, ...]) -> Bools:
    try:
        mask, _ = read_sets(sets, labels)
    except ValueError as error:
        raise ValueError(f"sets[{arm!r}] can't be read: {error}") from error
    return mask


def _read_coverage(coverage: Data, arms: list[str]) -> dict[str, float]:
    if not isinstance(coverage, Mapping):
        coverage = dict.fromkeys(arms, coverage)
    claims = {}
    for arm in arms:
        # An estimator gives its coverage as an array, with one value for each level.
        claim = np.ravel(coverage.get(arm, np.nan))
        is_one_number = claim.size == 1 and claim.dtype.kind in "fi"
        if not (is_one_number and 0 <= claim[0] <= 1):
            raise ValueError(
                "coverage must be a number from 0 to 1, such as 0.9, or a dict with "
                f"one for each method; for {arm!r} it is {coverage.get(arm)!r}."
            )
        claims[arm] = float(claim[0])
    return claims


def _read_difficulty(
    difficulty: Data, masks: dict[str, Bools], n_rows: int
) -> Floats | Ints:
    if isinstance(difficulty, str):
        if difficulty not in masks:
            raise ValueError(
                f"difficulty is the size of the sets of {difficulty!r}, but the "
                f"methods are {preview(masks)}. Pass the name of the marginal method, "
                "or a number for each item."
            )
        return masks[difficulty].sum(axis=1)
    values = pd.to_numeric(read_column(difficulty, "difficulty"), errors="coerce")
    if len(values) != n_rows or not np.isfinite(values).all():
        raise ValueError(f"difficulty must hold a number for each of {n_rows} items.")
    return values
