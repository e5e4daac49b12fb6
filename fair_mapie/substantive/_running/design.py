"""A study's inputs, checked and laid out as items by arms."""

from collections.abc import Iterator, Mapping
from itertools import compress, product
from numbers import Integral

import numpy as np
import pandas as pd
from sklearn.utils import check_scalar

from fair_mapie._inputs.columns import check_aligned, preview, read_column
from fair_mapie._inputs.encoding import encode_groups
from fair_mapie._inputs.labels import check_classes, encode_labels
from fair_mapie._inputs.sets import read_sets
from fair_mapie._typing import Bools, Data, Floats, Ints
from fair_mapie.substantive._decision_makers.protocol import Question
from fair_mapie.substantive._running.items import check_label_is_hidden, read_items

CONTROL = "control"


class Design:
    """What is asked, checked before any request is paid for.

    A trial is one item in one arm, in one repeat. The arms are control and the methods;
    `masks` and `coverage` hold the methods only. `y` is each item's true label, as a
    position in `labels`.
    """

    def __init__(
        self,
        items: Data,
        y_true: Data,
        sets: Mapping[str, Data],
        sensitive_features: Data,
        labels: Data,
        coverage: Data,
        difficulty: Data,
        repeats: int,
    ) -> None:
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
        self.labels = tuple(check_classes(labels, "labels"))
        if len(self.labels) < 2:
            raise ValueError("labels must hold every possible label, so at least two.")
        self.y = encode_labels(y_true, self.labels, "y_true")
        n_items = len(self.y)
        if not n_items:
            raise ValueError("y_true is empty, and a study needs items.")
        self.items = read_items(items, n_items)
        self.masks = {arm: self._read_mask(sets[arm], arm) for arm in sets}
        check_label_is_hidden(self.items, [self.labels[i] for i in self.y])
        self.groups = encode_groups(sensitive_features, n_items)
        self.coverage = {arm: _read_coverage(coverage, arm) for arm in sets}
        self.difficulty = _read_difficulty(difficulty, self.masks, n_items)
        self.repeats = repeats
        self.arms = [CONTROL, *sets]

    def trials(self) -> Iterator[tuple[int, int, str]]:
        """Yield each trial's repeat, row and arm, in the order of the table."""
        return product(range(self.repeats), range(len(self.items)), self.arms)

    def question(self, repeat: int, row: int, arm: str, simulated: bool) -> Question:
        """Return what the decision maker is asked in a trial."""
        item = self.items[row]
        if simulated:
            item = (row, int(self.y[row]), self.groups.keys[self.groups.codes[row]])
        if arm == CONTROL:
            return Question(item, self.labels, repeat=repeat)
        prediction_set = tuple(compress(self.labels, self.masks[arm][row]))
        return Question(item, self.labels, prediction_set, self.coverage[arm], repeat)

    def _read_mask(self, sets: Data, arm: str) -> Bools:
        try:
            mask, _ = read_sets(sets, self.labels)
        except ValueError as error:
            raise ValueError(f"sets[{arm!r}] can't be read: {error}") from error
        if len(mask) != len(self.y):
            raise ValueError(
                f"sets[{arm!r}] has {len(mask)} rows, but y_true has {len(self.y)}."
            )
        return mask


def _read_coverage(coverage: Data, arm: str) -> float:
    given: Data = coverage.get(arm) if isinstance(coverage, Mapping) else coverage
    # An estimator gives its coverage as an array, with one value for each level.
    levels = np.ravel(given)
    is_one_number = levels.size == 1 and levels.dtype.kind in "fi"
    if not (is_one_number and 0 <= levels[0] <= 1):
        raise ValueError(
            "coverage must be a number from 0 to 1, such as 0.9, or a dict with one "
            f"for each method; for {arm!r} it is {given!r}."
        )
    return float(levels[0])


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
