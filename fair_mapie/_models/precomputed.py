"""A stand-in model for saved probabilities."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Tags

from fair_mapie._inputs.blocks import top_columns
from fair_mapie._inputs.columns import preview
from fair_mapie._inputs.containers import column_names, take_columns
from fair_mapie._inputs.headers import match_columns, match_exactly
from fair_mapie._inputs.labels import check_classes
from fair_mapie._inputs.probabilities import read_class_probabilities
from fair_mapie._typing import Data, Floats


class PrecomputedProbabilities(ClassifierMixin, BaseEstimator):
    """A classifier whose input is already its output, for saved probabilities.

    X has shape (n_samples, n_classes), or has a vector, or a dict from label to
    probability, in each row. A frame is matched by name if its columns are named after
    the classes, as in ``cat, dog`` or ``p_cat, p_dog``, and may then hold other columns
    too. Names that only count the columns, as in ``V1, V2``, are matched by position,
    in the order that calibration saw. Any other header is refused. Probabilities may be
    rounded to two decimals. Nothing is trained, so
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
        self.columns_ = _header(X)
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
        if _header(X):
            X = self._in_known_order(X)
            self._check_known_columns(_header(X), classes)
        return read_class_probabilities(X, classes, "X")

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

    def _check_known_columns(self, given: list[Any], classes: list[Any]) -> None:
        """Refuse columns that `fit` didn't see, unless they are the classes."""
        known = getattr(self, "columns_", [])
        if not known or given == known or match_exactly(given, classes):
            return
        # Columns beside the probabilities, such as the true label, may come and go.
        positions = match_columns(given, classes, "X")
        if positions is None or any(given[i] not in known for i in positions):
            raise ValueError(
                f"X has the columns {preview(given)}, but calibration used "
                f"{preview(known)}. Use the same names, or pass an array."
            )

    def _in_known_order(self, X: Data) -> Data:
        """Put the columns in the order that `fit` saw, if they are the same ones."""
        given = _header(X)
        known = getattr(self, "columns_", [])
        are_distinct = len(set(given)) == len(given) == len(known)
        if given != known and set(given) == set(known) and are_distinct:
            return take_columns(X, [given.index(column) for column in known])
        return X

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags


def _header(X: Data) -> list[Any]:
    """Return a frame's names. A lone column holds vectors or dicts, under any name."""
    names = column_names(X) or []
    return names if len(names) > 1 else []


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
