"""Every use of another library's private name."""

from copy import copy
from typing import Any

from mapie.classification import SplitConformalClassifier
from sklearn.model_selection._search import BaseSearchCV
from sklearn.utils import _safe_indexing as safe_indexing
from sklearn.utils._param_validation import (
    HasMethods,
    Interval,
    StrOptions,
    validate_parameter_constraints,
)
from sklearn.utils.validation import _check_method_params as take_param_rows
from sklearn.utils.validation import _num_samples as count_rows

__all__ = [
    "BaseSearchCV",
    "HasMethods",
    "Interval",
    "MapieStateMixin",
    "StrOptions",
    "WeightedScorerMixin",
    "check_parameters",
    "count_rows",
    "safe_indexing",
    "take_param_rows",
]


class MapieStateMixin(SplitConformalClassifier):
    """MAPIE's classifier, with access to the state that its methods and tools read."""

    @property
    def is_conformalized(self) -> bool:
        """Whether `conformalize` has been called."""
        return self._is_conformalized

    def get_fitted_model(self) -> Any | None:
        """Return the trained model.

        Returns
        -------
        model : classifier or None
            None until `fit`, if the model isn't prefit.
        """
        return self._mapie_classifier.estimator if self._is_fitted else None

    def record_calibration(self, scores: Any, predict_params: dict[str, Any]) -> None:
        """Bring MAPIE's state in line with a calibration.

        Parameters
        ----------
        scores : ndarray of shape (n_samples,) or None
            The calibration rows' scores.
        predict_params : dict
            What the model's `predict_proba` is given.
        """
        if scores is not None:
            self._mapie_classifier.conformity_scores_ = scores[:, None]
        self._predict_params = predict_params
        self._is_conformalized = True

    def __getstate__(self) -> dict[str, Any]:
        # Without each calibration row's score, which no prediction reads.
        inner = copy(self._mapie_classifier)
        vars(inner).pop("conformity_scores_", None)
        return vars(self) | {"_mapie_classifier": inner}


def check_parameters(estimator: Any, constraints: dict[str, list[Any]]) -> None:
    """Check an estimator's parameters against scikit-learn's kind of constraints."""
    given = {name: getattr(estimator, name) for name in constraints}
    validate_parameter_constraints(constraints, given, type(estimator).__name__)


class WeightedScorerMixin:
    """Answers the question that searches put to scorers when routing is off."""

    takes_weights: bool

    def _accept_sample_weight(self) -> bool:
        return self.takes_weights
