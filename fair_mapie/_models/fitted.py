"""Fitted models, as one source of probabilities with a column for every class."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
from fairlearn.reductions import GridSearch
from sklearn.feature_selection import RFECV
from sklearn.frozen import FrozenEstimator
from sklearn.utils.validation import has_fit_parameter

from fair_mapie._compat import BaseSearchCV
from fair_mapie._inputs import encode_labels, read_probabilities
from fair_mapie._models.precomputed import PrecomputedProbabilities
from fair_mapie._typing import Data, Floats, Ints


def is_prefit(model: Any) -> bool:
    """Tell whether the model needs no training rows."""
    return isinstance(model, FrozenEstimator | PrecomputedProbabilities)


def is_mitigator(model: Any) -> bool:
    """Tell whether the model is one of Fairlearn's."""
    return type(_thaw(model)).__module__.startswith("fairlearn.")


def takes_groups(model: Any) -> bool:
    """Tell whether the model's `fit` takes `groups` where metadata routing is off."""
    searches = isinstance(model, BaseSearchCV | RFECV)
    return not is_prefit(model) and (searches or has_fit_parameter(model, "groups"))


def check_has_probabilities(model: Any) -> None:
    """Refuse a fitted model without `predict_proba`."""
    if hasattr(model, "predict_proba"):
        return
    kind = type(_thaw(model))
    advice = "Wrap it in sklearn.calibration.CalibratedClassifierCV."
    if is_mitigator(model):
        advice = (
            "Of Fairlearn's mitigators, use reductions.GridSearch around a model that "
            "has it. Or pass the plain model, with partition='by_group_and_label'."
        )
    raise TypeError(
        f"estimator must have predict_proba, and this {kind.__name__} has none. "
        + advice
    )


def classes_of(model: Any) -> np.ndarray[Any, Any]:
    """Return the labels of a fitted model's columns."""
    # Fairlearn's GridSearch takes only the labels 0 and 1, and doesn't record them.
    if isinstance(_thaw(model), GridSearch):
        return np.array([0, 1])
    return np.asarray(model.classes_)


def _thaw(model: Any) -> Any:
    return model.estimator if isinstance(model, FrozenEstimator) else model


@dataclass(eq=False)
class Models:
    """One fitted model, or one for each fold."""

    members: list[Any]
    classes: np.ndarray[Any, Any]
    predict_params: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, model: Any, predict_params: dict[str, Any] | None = None) -> Self:
        """Hold a model that the user fitted."""
        check_has_probabilities(model)
        return cls([model], classes_of(model), dict(predict_params or {}))

    def predict_each(self, X: Data) -> list[Floats]:
        """Return each model's probabilities."""
        return [self.predict_one(i, X) for i in range(len(self.members))]

    def predict_one(self, member: int, X: Data) -> Floats:
        """Return one model's probabilities, with 0 for the classes that it lacks."""
        proba = self.members[member].predict_proba(X, **self.predict_params)
        if (columns := self._columns[member]) is None:
            return read_probabilities(proba, len(self.classes))
        own = read_probabilities(proba, len(columns))
        padded = np.zeros((len(own), len(self.classes)))
        padded[:, columns] = own
        return padded

    @cached_property
    def _columns(self) -> list[Ints | None]:
        """Where each model's classes are, unless they are all there in order."""
        return [
            None
            if np.array_equal(own, self.classes)
            else encode_labels(own, self.classes)
            for own in map(classes_of, self.members)
        ]
