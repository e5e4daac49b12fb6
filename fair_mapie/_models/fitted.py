"""Fitted models, as one source of probabilities with a column for every class."""

from dataclasses import dataclass, field
from functools import cached_property
from inspect import Parameter, signature
from typing import Any, Self

import numpy as np
from fairlearn.reductions import GridSearch
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.compose import ColumnTransformer
from sklearn.exceptions import NotFittedError
from sklearn.feature_selection import RFECV
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter, validate_data

from fair_mapie._compat import BaseSearchCV
from fair_mapie._inputs import column_names, encode_labels, read_class_probabilities
from fair_mapie._models.precomputed import PrecomputedProbabilities
from fair_mapie._typing import Data, Floats, Ints


def is_prefit(model: Any) -> bool:
    """Tell whether the model needs no training rows."""
    return isinstance(model, FrozenEstimator | PrecomputedProbabilities)


def is_mitigator(model: Any) -> bool:
    """Tell whether the model is one of Fairlearn's."""
    return type(_unfreeze(model)).__module__.startswith("fairlearn.")


def takes_groups(model: Any) -> bool:
    """Tell whether the model's `fit` takes `groups` where metadata routing is off."""
    if is_prefit(model):
        return False
    # These take it among their `**params`, where no signature shows it.
    is_search = isinstance(model, BaseSearchCV | RFECV)
    return is_search or has_fit_parameter(model, "groups")


def weight_parameter(model: Any) -> str | None:
    """Name the argument of the model's `fit` that takes weights, if it has one."""
    if is_prefit(model):
        return None
    if get_config()["enable_metadata_routing"]:
        requested = get_routing_for_object(model).consumes("fit", ["sample_weight"])
        return "sample_weight" if requested else None
    if isinstance(model, BaseSearchCV):
        return weight_parameter(model.estimator)
    if isinstance(model, Pipeline):
        step, last = model.steps[-1]
        name = weight_parameter(last)
        return None if name is None else f"{step}__{name}"
    parameters = signature(model.fit).parameters
    takes_any = any(own.kind is Parameter.VAR_KEYWORD for own in parameters.values())
    return "sample_weight" if takes_any or "sample_weight" in parameters else None


def find_weights(fit_params: dict[str, Any]) -> Data:
    """Return the weights that the model, or one of its steps, will train with."""
    for name, value in fit_params.items():
        if name.rpartition("__")[2] == "sample_weight":
            return value
    return None


def check_has_probabilities(model: Any) -> None:
    """Refuse a fitted model without `predict_proba`."""
    if hasattr(model, "predict_proba"):
        return
    kind = type(_unfreeze(model))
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
    if isinstance(_unfreeze(model), GridSearch):
        return np.array([0, 1])
    return np.asarray(model.classes_)


def feature_names(model: Any, X: Data) -> list[str] | None:
    """Return the columns that later frames must have, in order. None allows any."""
    names = column_names(X)
    if names is None or _selects_by_name(model):
        return None
    if not all(isinstance(name, str) for name in names):
        return None
    # A model that was trained elsewhere may know the right order, and not check it.
    trained = list(getattr(model, "feature_names_in_", []))
    return trained if sorted(trained) == sorted(names) else names


def check_feature_names(known: list[str] | None, X: Data) -> None:
    """Refuse other columns, which a model such as LightGBM would read by position."""
    if known is None or column_names(X) in (None, known):
        return
    fitted = BaseEstimator()
    fitted.feature_names_in_ = np.array(known, dtype=object)
    validate_data(fitted, X, reset=False, skip_check_array=True)


def _selects_by_name(model: Any) -> bool:
    model = _unfreeze(model)
    if isinstance(model, BaseSearchCV):
        return _selects_by_name(model.estimator)
    if isinstance(model, Pipeline):
        return _selects_by_name(model[0])
    return isinstance(model, ColumnTransformer | PrecomputedProbabilities)


def _check_fitted(model: Any) -> None:
    """Refuse a model without classes. Unlike `check_is_fitted`, this needs no tags."""
    try:
        # CatBoost has the attribute before it is fitted, but no list in it.
        classes = classes_of(model)
        has_classes = classes.ndim > 0 and classes.size > 0
    except AttributeError:
        has_classes = False
    if not has_classes:
        raise NotFittedError(
            f"estimator must be fitted, but this {type(_unfreeze(model)).__name__} has "
            "no classes_. Fit it first. Or let fit train it: without FrozenEstimator, "
            "and in FairSplitConformalClassifier with prefit=False."
        )


def _unfreeze(model: Any) -> Any:
    """Return the model inside a `FrozenEstimator`, and any other as it is."""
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
        _check_fitted(model)
        return cls([model], classes_of(model), dict(predict_params or {}))

    @property
    def n_members(self) -> int:
        """The number of models."""
        return len(self.members)

    def predict_each(self, X: Data) -> list[Floats]:
        """Return each model's probabilities."""
        return [self.predict_one(member, X) for member in range(len(self.members))]

    def predict_one(self, member: int, X: Data) -> Floats:
        """Return one model's probabilities, with 0 for the classes that it lacks."""
        proba = self.members[member].predict_proba(X, **self.predict_params)
        columns = self._columns[member]
        name = "the model's predict_proba"
        if columns is None:
            return read_class_probabilities(proba, self.classes, name)
        proba = read_class_probabilities(proba, self.classes[columns], name)
        padded = np.zeros((len(proba), len(self.classes)))
        padded[:, columns] = proba
        return padded

    @cached_property
    def _columns(self) -> list[Ints | None]:
        return [self._find_columns(model) for model in self.members]

    def _find_columns(self, model: Any) -> Ints | None:
        """Return where a model's classes are, or None if it has them all, in order."""
        model_classes = classes_of(model)
        if np.array_equal(model_classes, self.classes):
            return None
        return encode_labels(model_classes, self.classes)
