"""Train a model for each split, and get its probabilities for the held-out rows."""

from collections.abc import Callable
from typing import Any, Self, TypeAlias

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.utils import get_tags, indexable
from sklearn.utils.parallel import Parallel, delayed

from fair_mapie._compat import take_param_rows
from fair_mapie._inputs.columns import factorize, preview, read_column
from fair_mapie._inputs.containers import take_rows
from fair_mapie._models.fitted import (
    Models,
    check_has_probabilities,
    classes_of,
)
from fair_mapie._models.splitting import Splits, follows_time
from fair_mapie._typing import Data, Floats, Ints

# Two, because a model's own early stopping often makes a stratified split.
MIN_TRAINING_ROWS = 2
# The settings in which scikit-learn and LightGBM take a value for each class.
_PER_CLASS_SETTINGS = ("priors", "class_prior", "class_weight")
# Fits a model in place, given the model, X, y and the parameters of its `fit`.
Fit: TypeAlias = Callable[[Any, Data, Data, dict[str, Any]], None]


def train(
    model: Any,
    X: Data,
    y: Data,
    fit_params: dict[str, Any],
    splits: Splits,
    n_jobs: int | None = None,
    fit: Fit | None = None,
) -> tuple[Models, Floats]:
    """Fit a clone on each split. Return them, and the held-out probabilities."""
    _check_model(model, splits)
    X, y = indexable(X, y)
    codes, labels = factorize(y, "y")
    training_rows = [_trainable(rows, codes, labels) for rows in splits.training]
    # One model isn't worth starting a worker for.
    parallel = Parallel(n_jobs if len(training_rows) > 1 else 1)
    try:
        members = parallel(
            delayed(_fit_on_rows)(fit, clone(model), X, y, fit_params, rows)
            for rows in training_rows
        )
        check_has_probabilities(members[0])
        # Keep the models' own order of the classes, if one of them has seen them all.
        classes = max(map(classes_of, members), key=len)
        if len(classes) < len(labels):
            classes = np.unique(read_column(y, "y"))
        models = Models(members, classes)
        proba = [
            models.predict_one(member, take_rows(X, rows))
            for member, rows in enumerate(splits.held_out)
        ]
    except Exception as error:  # Each library raises a type of its own.
        codes_by_fold = [codes[rows] for rows in training_rows]
        _blame_rare_classes(error, model, codes_by_fold, labels)
        raise
    return models, np.concatenate(proba)


def _check_model(model: Any, splits: Splits) -> None:
    """Refuse, before any training, a model that can't be calibrated on these splits."""
    if get_tags(model).input_tags.pairwise:
        raise ValueError(
            "estimator takes a precomputed kernel or distance, whose columns would "
            "have to be split with its rows. Fit it yourself, and wrap it in "
            "FrozenEstimator."
        )
    if type(model).__module__.startswith("fairlearn."):
        # Most would fail in training, for want of the groups, and hide the real cause.
        check_has_probabilities(model)
    parameters = model.get_params().items()
    cvs = [value for name, value in parameters if name.rpartition("__")[2] == "cv"]
    if any(map(follows_time, cvs)) and not splits.in_time_order:
        raise ValueError(
            "estimator splits its own rows by time, but the calibration rows would lie "
            "among its training rows, so later rows would be covered too little. Use "
            "FairConformalClassifier(model, cv=TimeSeriesSplit()). Or fit the model on "
            "earlier rows yourself, and wrap it in FrozenEstimator."
        )


def _trainable(rows: Ints, codes: Ints, labels: list[Any]) -> Ints:
    """Drop the classes that are too rare to train on. They get probability 0."""
    counts = np.bincount(codes[rows])
    if np.count_nonzero(counts) < 2:
        raise ValueError(
            f"The training rows of y have only one class, {labels[counts.argmax()]!r}; "
            "training needs two."
        )
    is_common = counts >= MIN_TRAINING_ROWS
    if np.count_nonzero(is_common) < 2:
        # Dropping the rare classes would leave nothing to tell apart.
        return rows
    return rows[is_common[codes[rows]]]


def _blame_rare_classes(
    error: Exception, model: Any, codes_by_fold: list[Ints], labels: list[Any]
) -> None:
    """Explain the failure of a model whose settings list a class that it never sees."""
    counts = [np.bincount(codes, minlength=len(labels)) for codes in codes_by_fold]
    rare = [labels[code] for code in np.flatnonzero(np.min(counts, axis=0) == 0)]
    settings = [
        name
        for name, value in model.get_params().items()
        if name.rpartition("__")[2] in _PER_CLASS_SETTINGS
        and not isinstance(value, str | None)
    ]
    if rare and settings:
        raise ValueError(
            f"estimator failed with {error!r}. A possible cause: its "
            f"{', '.join(settings)} lists classes, but it is trained without "
            f"{preview(rare)}, which had under {MIN_TRAINING_ROWS} training rows. "
            "Merge rare classes, or leave them out of that setting."
        ) from error


def _fit_on_rows(
    fit: Fit | None,
    model: Any,
    X: Data,
    y: Data,
    fit_params: dict[str, Any],
    rows: Ints,
) -> Any:
    X_train = take_rows(X, rows)
    y_train = take_rows(y, rows)
    params = take_param_rows(X, fit_params, rows)
    try:
        if fit is None:
            model.fit(X_train, y_train, **params)
        else:
            fit(model, X_train, y_train, params)
    except (TypeError, ValueError) as error:
        if any("sample_weight" in name for name in params) and "weight" in str(error):
            error.add_note(
                "To calibrate with weights that the model can't take, fit it yourself, "
                "and pass it in a FrozenEstimator, with other rows."
            )
        # XGBoost wants labels without gaps. No other model gets new ones, since
        # settings such as `class_weight` refer to the user's labels.
        if "Invalid classes inferred" in str(error) and _is_numbered(y):
            return Renumbered(model).fit(X_train, y_train, **params)
        raise
    return model


def _is_numbered(y: Data) -> bool:
    """Tell whether the labels are 0, 1, 2 and so on, so that any gap is our split's."""
    _, labels = factorize(y, "y")
    return labels == list(range(len(labels)))


class Renumbered(ClassifierMixin, BaseEstimator):
    """A model that is trained on the labels' positions."""

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator

    def fit(self, X: Data, y: Data, **params: Any) -> Self:
        self.classes_, codes = np.unique(read_column(y, "y"), return_inverse=True)
        self.estimator_ = clone(self.estimator).fit(X, codes, **params)
        return self

    def predict_proba(self, X: Data) -> Floats:
        return self.estimator_.predict_proba(X)

    def predict(self, X: Data) -> np.ndarray[Any, Any]:
        return self.classes_[self.predict_proba(X).argmax(axis=1)]
