"""Train a model for each split, and get its probabilities for the held-out rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.utils import get_tags, indexable
from sklearn.utils.parallel import Parallel, delayed

from fair_mapie._compat import take_param_rows
from fair_mapie._inputs import factorize, read_column, take_rows
from fair_mapie._models.fingerprint import Fingerprint
from fair_mapie._models.fitted import (
    Models,
    check_has_probabilities,
    classes_of,
    is_mitigator,
)
from fair_mapie._models.splitting import Splits
from fair_mapie._typing import Data, Floats, Ints

# Two, because a model's own early stopping often makes a stratified split.
MIN_TRAINING_ROWS = 2


@dataclass(frozen=True)
class Trained:
    """The models, their probabilities for `Splits.rows`, and what they have seen."""

    models: Models
    proba: Floats
    fingerprint: Fingerprint


def train(
    model: Any,
    X: Data,
    y: Data,
    groups: Data,
    fit_params: dict[str, Any],
    splits: Splits,
    n_jobs: int | None = None,
) -> Trained:
    """Fit a clone of the model on each split."""
    if get_tags(model).input_tags.pairwise:
        raise ValueError(
            "estimator takes a precomputed kernel or distance, whose columns would "
            "have to be split with its rows. Fit it yourself, and wrap it in "
            "FrozenEstimator."
        )
    if is_mitigator(model):
        # Most would fail in training, for want of the groups, and hide the real cause.
        check_has_probabilities(model)
    X, y = indexable(X, y)
    codes, labels = factorize(y, "y")
    trainings = [_trainable(rows, codes, labels) for rows in splits.training]
    members = Parallel(n_jobs if len(trainings) > 1 else 1)(
        delayed(_fit)(clone(model), X, y, fit_params, rows) for rows in trainings
    )
    check_has_probabilities(members[0])
    classes = max(map(classes_of, members), key=len)
    if len(classes) < len(labels):
        classes = np.unique(read_column(y, "y"))
    models = Models(members, classes)
    proba = [
        models.predict_one(i, take_rows(X, rows))
        for i, rows in enumerate(splits.held_out)
    ]
    seen = np.unique(np.concatenate(trainings))
    return Trained(models, np.concatenate(proba), Fingerprint(X, y, groups, seen))


def _trainable(rows: Ints, codes: Ints, labels: list[Any]) -> Ints:
    """Drop the classes that are too rare to train on. They get probability 0."""
    counts = np.bincount(codes[rows])
    if np.count_nonzero(counts) < 2:
        raise ValueError(
            f"The training rows of y have only one class, {labels[counts.argmax()]!r}; "
            "training needs two."
        )
    common = counts >= MIN_TRAINING_ROWS
    return rows[common[codes[rows]]] if common.sum() >= 2 else rows


def _fit(model: Any, X: Data, y: Data, fit_params: dict[str, Any], rows: Ints) -> Any:
    params = take_param_rows(X, fit_params, rows)
    own_X, own_y = take_rows(X, rows), take_rows(y, rows)
    try:
        model.fit(own_X, own_y, **params)
    except ValueError as error:
        # XGBoost wants labels without gaps. No other model gets new ones, since
        # settings such as `class_weight` refer to the user's labels.
        labels = factorize(y, "y")[1]
        numbered = labels == list(range(len(labels)))
        if not (numbered and "Invalid classes inferred" in str(error)):
            raise
        return Renumbered(model).fit(own_X, own_y, **params)
    return model


class Renumbered(ClassifierMixin, BaseEstimator):
    """A model that is trained on the labels' positions."""

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator

    def fit(self, X: Data, y: Data, **params: Any) -> "Renumbered":
        self.classes_, codes = np.unique(read_column(y, "y"), return_inverse=True)
        self.estimator_ = clone(self.estimator).fit(X, codes, **params)
        return self

    def predict_proba(self, X: Data) -> Floats:
        return self.estimator_.predict_proba(X)

    def predict(self, X: Data) -> np.ndarray[Any, Any]:
        return self.classes_[self.predict_proba(X).argmax(axis=1)]
