"""Train the model on some rows, and get its probabilities for the others."""

from math import ceil
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils import get_tags, indexable
from sklearn.utils.validation import check_memory

from fair_mapie._compat import safe_indexing, take_param_rows
from fair_mapie._inputs import (
    check_real,
    encode_labels,
    factorize,
    make_generator,
    predict_proba,
)
from fair_mapie._precomputed import PrecomputedProbabilities
from fair_mapie._typing import Bools, Data, Floats, Ints

# Two, because a model's own early stopping often makes a stratified split.
MIN_TRAINING_ROWS = 2


def is_prefit(model: Any) -> bool:
    """Tell whether the model needs no training rows."""
    return isinstance(model, FrozenEstimator | PrecomputedProbabilities)


def train_and_hold_out(
    model: Any,
    X: Data,
    y: Data,
    fit_params: dict[str, Any],
    n_held_out: int,
    seed: int | None,
    memory: Any = None,
) -> tuple[Any, Ints, Floats]:
    """Return a fitted clone of the model, the held-out rows and their probabilities."""
    if get_tags(model).input_tags.pairwise:
        raise ValueError(
            "estimator takes a precomputed kernel or distance, whose columns would "
            "have to be split with its rows. Fit it yourself, and wrap it in "
            "FrozenEstimator."
        )
    X, y = indexable(X, y)
    train = check_memory(memory).cache(_train)
    key = (X, y, fit_params, n_held_out, seed, get_config())
    fitted, rows, lent, proba = train(clone(model), *key)
    # The cache knows a function by its name, so it can't tell that one was edited.
    if memory is not None and not _still_gives(fitted, X, rows, proba):
        (fitted, rows, lent, proba), _ = train.call(clone(model), *key)
    if lent.any():
        labels = encode_labels(safe_indexing(y, rows[lent]), fitted.classes_)
        proba = _as_misses(proba, lent, labels)
    return fitted, rows, proba


def _train(
    model: Any,
    X: Data,
    y: Data,
    fit_params: dict[str, Any],
    n_held_out: int,
    seed: int | None,
    config: dict[str, Any],
) -> tuple[Any, Ints, Bools, Floats]:
    """The part that `memory` caches. scikit-learn's `config` is only in its key."""
    codes, classes = factorize(y, "y")
    if len(classes) < 2:
        raise ValueError(f"y has only one class, {classes[0]!r}; training needs two.")
    # Not stratified: coverage needs calibration rows that are a plain random sample.
    order = make_generator(seed).permutation(len(codes))
    held_out, train = np.sort(order[:n_held_out]), order[n_held_out:]
    lent = np.isin(held_out, _rows_to_lend(codes, order[:n_held_out], train))
    train = np.sort(np.concatenate([train, held_out[lent]]))
    model.fit(
        safe_indexing(X, train),
        safe_indexing(y, train),
        **take_param_rows(X, fit_params, train),
    )
    return model, held_out, lent, predict_proba(model, safe_indexing(X, held_out), {})


def _still_gives(model: Any, X: Data, rows: Ints, proba: Floats) -> bool:
    """Check the cached probabilities on a few hundred of their rows."""
    sample = slice(None, None, 1 + len(rows) // 256)
    fresh = predict_proba(model, safe_indexing(X, rows[sample]), {})
    return np.allclose(fresh, proba[sample], atol=1e-5)


def count_rows_of(size: float, name: str, n_rows: int) -> int:
    """Turn a share, or a number of rows, into a number of rows."""
    check_real(size, name, 0)
    is_count = isinstance(size, int | np.integer)
    count = int(size) if is_count else ceil(round(size * n_rows, 6))
    if not 0 < count < n_rows:
        raise ValueError(
            f"{name}={size!r} takes {count} of "
            f"n_samples={n_rows} rows, but both sides of the split need some. "
            "Give a share between 0 and 1, or a smaller number of rows."
        )
    return count


def _rows_to_lend(codes: Ints, held_out: Ints, train: Ints) -> Ints:
    """Return the held-out rows that training needs in order to know every class."""
    lacking = MIN_TRAINING_ROWS - np.bincount(codes[train], minlength=codes.max() + 1)
    rows = held_out[np.argsort(codes[held_out], kind="stable")]
    place_in_class = np.arange(len(rows)) - np.searchsorted(codes[rows], codes[rows])
    return rows[place_in_class < lacking[codes[rows]]]


def _as_misses(proba: Floats, lent: Bools, labels: Ints) -> Floats:
    """Give the true label of each lent row a probability of 0.

    The model has seen these rows, so its own output would flatter it. Dropping them
    would too: rare classes are the hardest, and a long tail would be under-covered.
    """
    n_classes = proba.shape[1]
    proba = proba.astype(np.float64)
    proba[lent] = (np.arange(n_classes) != labels[:, None]) / (n_classes - 1)
    return proba
