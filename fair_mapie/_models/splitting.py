"""Which rows train a model, and which calibrate it."""

import warnings
from dataclasses import dataclass
from math import ceil
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.model_selection import TimeSeriesSplit, check_cv

from fair_mapie._inputs.parameters import check_real
from fair_mapie._inputs.people import count_people, shuffle_people, split_people
from fair_mapie._typing import Data, Ints


@dataclass(frozen=True)
class Splits:
    """For each model, the rows that train it and the rows that it is calibrated on."""

    training: list[Ints]
    held_out: list[Ints]
    # Whether the user chose one set of held-out rows, which may be unlike new ones.
    is_users_own: bool = False

    @property
    def folds(self) -> Ints | None:
        """The model that left out each calibration row, if there are several."""
        if len(self.held_out) == 1:
            return None
        sizes = [len(rows) for rows in self.held_out]
        return np.repeat(np.arange(len(sizes)), sizes)

    @property
    def in_time_order(self) -> bool:
        """Whether each model is calibrated on later rows than it trained on."""
        pairs = zip(self.training, self.held_out, strict=True)
        return all(training.max() < held_out.min() for training, held_out in pairs)


def follows_time(cv: Any) -> bool:
    """Tell whether someone's `cv` treats the rows as a time series."""
    if isinstance(cv, list | tuple):
        # One such split says nothing: it is also how shuffled rows are cut in two.
        return len(cv) > 1 and all(np.max(first) < np.min(then) for first, then in cv)
    return isinstance(cv, TimeSeriesSplit)


def split_once(
    people: Ints | None, n_rows: int, size: float, name: str, rng: np.random.Generator
) -> tuple[Ints, Ints]:
    """Return the rows of a random share or number of the people, and the others'."""
    check_real(size, name, 0)
    total = count_people(people, n_rows)
    # A share is rounded first, since 0.07 * 100 is a little more than 7.
    count = int(size) if isinstance(size, Integral) else ceil(round(size * total, 6))
    if not 0 < count < total:
        whole = f"{total} people in groups"
        if people is None:
            whole = f"n_samples={total} rows"
        raise ValueError(
            f"{name}={size!r} takes {count} of {whole}, but both sides of the split "
            "need some. Give a share between 0 and 1, or a smaller number."
        )
    # Not stratified: coverage needs calibration rows that are a plain random sample.
    return split_people(people, n_rows, count, rng)


def make_splits(
    cv: Any,
    conformalize_size: float,
    X: Data,
    y: Ints,
    people: Ints | None,
    rng: np.random.Generator,
) -> Splits:
    """Split the rows as `cv` says, or refuse a splitter that would void coverage."""
    if cv is None:
        held_out, training = split_once(
            people, len(y), conformalize_size, "conformalize_size", rng
        )
        return Splits([training], [held_out])
    if isinstance(cv, Integral):
        return _shuffled_folds(int(cv), people, len(y), rng)
    splits = _ask_splitter(cv, X, y, people)
    _check_splits(splits, people, len(y))
    return splits


def _shuffled_folds(
    n_folds: int, people: Ints | None, n_rows: int, rng: np.random.Generator
) -> Splits:
    total = count_people(people, n_rows)
    if total < n_folds:
        has = f"n_samples={total}" if people is None else f"groups has {total} people"
        raise ValueError(f"cv={n_folds} needs someone for each fold, but {has}.")
    # People are dealt to the folds in turn, in a random order.
    folds = shuffle_people(people, n_rows, rng) % n_folds
    return Splits(
        training=[np.flatnonzero(folds != fold) for fold in range(n_folds)],
        held_out=[np.flatnonzero(folds == fold) for fold in range(n_folds)],
    )


def _ask_splitter(cv: Any, X: Data, y: Ints, people: Ints | None) -> Splits:
    with warnings.catch_warnings():
        # Whether a splitter keeps people whole is checked on its result.
        warnings.filterwarnings("ignore", "The groups parameter is ignored")
        pairs = list(check_cv(cv).split(X, y, people))
    if isinstance(cv, TimeSeriesSplit):
        # Its last split trains on the most rows, and calibrates on the latest.
        pairs = pairs[-1:]
    # Indexing turns masks, lists and negative numbers into plain positions.
    positions = np.arange(len(y))
    return Splits(
        training=[positions[training] for training, _ in pairs],
        held_out=[positions[held_out] for _, held_out in pairs],
        is_users_own=len(pairs) == 1,
    )


def _check_splits(splits: Splits, people: Ints | None, n_rows: int) -> None:
    sides = splits.training + splits.held_out
    if not sides or any(len(rows) == 0 for rows in sides):
        raise ValueError(
            "cv gave no split, or one without training or test rows. (A generator "
            "is used up by the first fit: pass a list or a splitter.)"
        )
    times_tested = np.bincount(np.concatenate(splits.held_out), minlength=n_rows)
    fewest = times_tested.min()
    most = times_tested.max()
    has_folds = len(splits.held_out) > 1
    if most > 1 or (has_folds and fewest == 0):
        raise ValueError(
            "cv must give one split, or test folds that hold each row once; it tests "
            f"rows from {fewest} to {most} times. Use an integer, KFold, "
            "GroupKFold, TimeSeriesSplit, or n_splits=1."
        )
    for training, held_out in zip(splits.training, splits.held_out, strict=True):
        if np.isin(held_out, training).any():
            raise ValueError(
                "cv has rows on both sides of a split, but calibration needs rows "
                "that the model hasn't seen."
            )
        if people is not None and np.isin(people[held_out], people[training]).any():
            raise ValueError(
                "cv puts rows of one person in groups on both sides of a split, so "
                "new people would be covered too little. Use an integer or GroupKFold. "
                "If you will predict later rows of these same people, leave out groups."
            )
