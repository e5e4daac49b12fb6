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
from fair_mapie._inputs.containers import column_names
from fair_mapie._inputs.labels import encode_labels
from fair_mapie._inputs.probabilities import read_class_probabilities
from fair_mapie._models.fingerprint import Fingerprint
from fair_mapie._models.precomputed import PrecomputedProbabilities, remember_columns
from fair_mapie._typing import Data, Floats, Ints


def is_prefit(model: Any) -> bool:
    """Tell whether the model needs no training rows."""
    return isinstance(model, FrozenEstimator | PrecomputedProbabilities)


def default_fit_params(model: Any, groups: Data, weights: Data) -> dict[str, Data]:
    """Return the people and weights that a model's `fit` takes, under its names."""
    params: dict[str, Data] = {}
    if is_prefit(model):
        return params
    # These take `groups` among their `**params`, where no signature shows it.
    is_search = isinstance(model, BaseSearchCV | RFECV)
    if groups is not None and (is_search or has_fit_parameter(model, "groups")):
        params["groups"] = groups
    name = None if weights is None else _weight_parameter(model)
    if name is not None:
        params[name] = weights
    return params


def _weight_parameter(model: Any) -> str | None:
    """Name the argument of the model's `fit` that takes weights, if it has one."""
    if is_prefit(model):
        return None
    if get_config()["enable_metadata_routing"]:
        requested = get_routing_for_object(model).consumes("fit", ["sample_weight"])
        return "sample_weight" if requested else None
    if isinstance(model, BaseSearchCV):
        return _weight_parameter(model.estimator)
    if isinstance(model, Pipeline):
        step, last = model.steps[-1]
        name = _weight_parameter(last)
        return None if name is None else f"{step}__{name}"
    parameters = signature(model.fit).parameters
    takes_any = any(own.kind is Parameter.VAR_KEYWORD for own in parameters.values())
    return "sample_weight" if takes_any or "sample_weight" in parameters else None


def check_has_probabilities(model: Any) -> None:
    """Refuse a fitted model without `predict_proba`."""
    if hasattr(model, "predict_proba"):
        return
    kind = type(_unfreeze(model))
    advice = "Wrap it in sklearn.calibration.CalibratedClassifierCV."
    if kind.__module__.startswith("fairlearn."):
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


def read_feature_names(model: Any, X: Data) -> list[str] | None:
    """Return the columns that later frames must have, in order. None allows any."""
    first = model
    while isinstance(first, Pipeline) or hasattr(first, "estimator"):
        first = first[0] if isinstance(first, Pipeline) else first.estimator
    if isinstance(first, ColumnTransformer | PrecomputedProbabilities):
        # These select their columns by name.
        return None
    names = column_names(X)
    if names is None or not all(isinstance(name, str) for name in names):
        return None
    # A model that was trained elsewhere may know the right order, and not check it.
    trained = list(getattr(model, "feature_names_in_", []))
    return trained if sorted(trained) == sorted(names) else names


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
    """One fitted model, or one for each fold, and what they have seen."""

    members: list[Any]
    classes: np.ndarray[Any, Any]
    predict_params: dict[str, Any] = field(default_factory=dict)
    feature_names: list[str] | None = None
    # None if the model was trained elsewhere.
    fingerprint: Fingerprint | None = None

    @classmethod
    def of(cls, model: Any, X: Data, earlier: "Models | None" = None) -> Self:
        """Hold a model that the user fitted, to be calibrated on X."""
        check_has_probabilities(model)
        _check_fitted(model)
        model = remember_columns(model, X, earlier.members[0] if earlier else None)
        return cls([model], classes_of(model), {}, read_feature_names(model, X))

    @property
    def n_members(self) -> int:
        return len(self.members)

    def predict_each(self, X: Data) -> list[Floats]:
        """Return each model's probabilities."""
        if self.feature_names and column_names(X) not in (None, self.feature_names):
            # A model such as LightGBM would read these columns by position.
            fitted = BaseEstimator()
            fitted.feature_names_in_ = np.array(self.feature_names, dtype=object)
            validate_data(fitted, X, reset=False, skip_check_array=True)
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
        """Where each model's classes are, or None if it has them all, in order."""
        columns: list[Ints | None] = []
        for own in map(classes_of, self.members):
            has_all = np.array_equal(own, self.classes)
            columns.append(None if has_all else encode_labels(own, self.classes))
        return columns
