"""A study's inputs, checked and laid out as items by arms."""

from collections.abc import Iterator, Mapping
from collections.abc import Set as AbstractSet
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
    frame_columns,
    list_values,
    preview,
    read_column,
    read_sets,
)
from fair_mapie._typing import Bools, Data, Floats, Ints
from fair_mapie.substantive._decision_makers.protocol import Question
from fair_mapie.substantive._running.leaks import check_label_is_hidden

CONTROL = "control"


@dataclass(frozen=True)
class Design:
    """Who is asked what. `masks` and `coverage` hold the treated arms only."""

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
        if arm == CONTROL:
            return Question(self.items[row], self.labels, repeat=repeat)
        shown = tuple(compress(self.labels, self.masks[arm][row]))
        return Question(self.items[row], self.labels, shown, self.coverage[arm], repeat)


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
    lengths = {f"sets[{arm!r}]": len(mask) for arm, mask in masks.items()}
    for name, length in {"items": len(rows), **lengths}.items():
        if length != len(y):
            raise ValueError(f"{name} has {length} rows, but y_true has {len(y)}.")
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


def read_items(items: Data) -> list[Any]:
    """Return one item for each row. The rows of a table become dicts."""
    for column in items.values() if isinstance(items, Mapping) else [items]:
        if isinstance(column, str | bytes | Mapping | AbstractSet) or not np.iterable(
            column
        ):
            raise TypeError(
                "items must be a table, a dict of columns, or a list with one item for "
                f"each row; got {type(column).__name__} in place of a column."
            )
    if isinstance(items, Mapping):
        items = pd.DataFrame({name: list_values(v) for name, v in items.items()})
    columns = None if isinstance(items, pd.Index) else frame_columns(items)
    if columns is not None:
        headings = pd.Series([name for name, _ in columns], dtype=object)
        names = check_classes(headings, "The columns of items")
        rows = zip(*(list_values(values) for _, values in columns), strict=True)
        return [dict(zip(names, row, strict=True)) for row in rows]
    listed = list_values(items)
    if n_missing := sum(pd.api.types.is_scalar(v) and pd.isna(v) for v in listed):
        raise ValueError(f"items has {n_missing} missing value(s). Drop those rows.")
    return listed


def _read_mask(sets: Data, arm: str, labels: tuple[Any, ...]) -> Bools:
    try:
        return read_sets(sets, labels)[0]
    except ValueError as error:
        raise ValueError(f"sets[{arm!r}] can't be read: {error}") from error


def _read_coverage(coverage: Data, arms: list[str]) -> dict[str, float]:
    if not isinstance(coverage, Mapping):
        coverage = dict.fromkeys(arms, coverage)
    claims = {arm: np.ravel(coverage.get(arm, np.nan)) for arm in arms}
    for arm, claim in claims.items():
        if claim.size != 1 or claim.dtype.kind not in "fi" or not 0 <= claim[0] <= 1:
            raise ValueError(
                "coverage must be a number from 0 to 1, such as 0.9, or a dict with "
                f"one for each method; for {arm!r} it is {coverage.get(arm)!r}."
            )
    return {arm: float(claim[0]) for arm, claim in claims.items()}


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
