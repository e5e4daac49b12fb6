"""A stand-in model for saved probabilities."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Tags

from fair_mapie._inputs import (
    check_classes,
    column_names,
    match_columns,
    preview,
    read_probabilities,
    take_columns,
    top_columns,
)
from fair_mapie._inputs.labels import match_pattern
from fair_mapie._typing import Data, Floats


class PrecomputedProbabilities(ClassifierMixin, BaseEstimator):
    """A classifier whose input is already its output, for saved probabilities.

    X has shape (n_samples, n_classes). A frame whose columns are named after the
    classes is matched by name, and may hold other columns too. A header such as
    ``p_cat, p_dog`` is matched by name as well, and any other by position, in the order
    that calibration saw. Nothing is trained, so
    :class:`FairConformalClassifier` calibrates on every row.

    Parameters
    ----------
    classes : array-like of shape (n_classes,)
        The label of each column.

    Examples
    --------
    >>> from fair_mapie import PrecomputedProbabilities
    >>> PrecomputedProbabilities(["cat", "dog"]).predict([[0.2, 0.8]]).tolist()
    ['dog']
    """

    def __init__(self, classes: Data) -> None:
        self.classes = classes

    @property
    def classes_(self) -> np.ndarray[Any, Any]:
        """The labels, of shape (n_classes,), in the given order."""
        labels = check_classes(self.classes, "classes")
        # NumPy would turn numbers beside text into text.
        mixed = len({type(label) for label in labels}) > 1
        return np.array(labels, dtype=object if mixed else None)

    def fit(self, X: Data, y: Data = None) -> Self:
        """Remember the order of a frame's columns.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_classes)
            Class probabilities.
        y : array-like of shape (n_samples,), default=None
            Ignored.

        Returns
        -------
        self : object
            The classifier.
        """
        self.columns_ = column_names(X) or []
        return self

    def predict_proba(self, X: Data) -> Floats:
        """Return X as an array.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_classes)
            Class probabilities.

        Returns
        -------
        proba : ndarray of shape (n_samples, n_classes)
            The same values, with columns in the order of `classes`.
        """
        classes = check_classes(self.classes, "classes")
        X = self._in_class_order(X, classes)
        return read_probabilities(X, len(classes))

    def predict(self, X: Data) -> np.ndarray[Any, Any]:
        """Return the most probable label.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_classes)
            Class probabilities.

        Returns
        -------
        y_pred : ndarray of shape (n_samples,)
            The labels.
        """
        return self.classes_[top_columns(self.predict_proba(X))]

    def _in_class_order(self, X: Data, classes: list[Any]) -> Data:
        """Match columns by the classes' names, else by a pattern, else by position."""
        names = match_columns(X, classes, "X")
        if names is not None:
            return take_columns(X, names)
        X = self._in_known_order(X)
        given = column_names(X)
        if not given:
            return X
        known = getattr(self, "columns_", [])
        if known and given != known:
            raise ValueError(
                f"X has the columns {preview(given)}, but calibration used "
                f"{preview(known)}. Use the same names, or pass an array."
            )
        names = match_pattern(given, classes, "X")
        return take_columns(X, names) if names else X

    def _in_known_order(self, X: Data) -> Data:
        """Put the columns in the order that `fit` saw, if they are the same ones."""
        given = column_names(X) or []
        known = getattr(self, "columns_", [])
        if given != known and set(given) == set(known):
            return take_columns(X, known)
        return X

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags


def remember_columns(model: Any, X: Data, earlier: Any = None) -> Any:
    """Return the model to calibrate: for saved probabilities, one that knows X's order.

    If the model of an `earlier` calibration saw the same columns, its order is kept.
    """
    inner = model.estimator if isinstance(model, FrozenEstimator) else model
    if not isinstance(inner, PrecomputedProbabilities):
        return model
    if isinstance(earlier, PrecomputedProbabilities):
        X = earlier._in_known_order(X)
    return clone(inner).fit(X)
