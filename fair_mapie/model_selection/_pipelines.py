"""Reach a conformal classifier through the Pipelines and searches around it."""

from functools import partial
from typing import Any, TypeAlias, TypeVar

from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import (
    MetadataRouter,
    MethodMapping,
    get_routing_for_object,
)
from sklearn.utils.validation import check_is_fitted

from fair_mapie._classifier import FairConformalClassifier
from fair_mapie._dask import is_lazy, map_masks
from fair_mapie._inputs import check_aligned
from fair_mapie._split_conformal import FairSplitConformalClassifier
from fair_mapie._typing import Bools, Data
from fair_mapie.model_selection._leakage import check_no_leakage

Conformal: TypeAlias = FairConformalClassifier | FairSplitConformalClassifier
EstimatorT = TypeVar("EstimatorT")


def predict_mask(estimator: Any, X: Data, *, sensitive_features: Data = None) -> Bools:
    """Predict sets through Pipelines, searches and ``FrozenEstimator``.

    Parameters
    ----------
    estimator : estimator
        A fitted conformal classifier, or any nesting of those wrappers that ends in
        one. Earlier steps that learn from the labels or resample are refused, unless
        :func:`conformalize` has since been called on new rows.
    X : array-like of shape (n_samples, n_features)
        Anything that `estimator` takes. A Dask collection gives a lazy Dask array.
    sensitive_features : array-like of shape (n_samples,) or (n_samples, n_columns)
        The groups, for the partition and for transformers that request them.

    Returns
    -------
    mask : ndarray of shape (n_samples, n_classes)
        True where the label is in the set. Columns follow `classes_`. There is a third
        axis if `confidence_level` is a list.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from sklearn.pipeline import make_pipeline
    >>> from sklearn.preprocessing import StandardScaler
    >>> from fair_mapie import FairConformalClassifier, predict_mask
    >>> X, y = load_iris(return_X_y=True)
    >>> pipe = make_pipeline(StandardScaler(), FairConformalClassifier(GaussianNB()))
    >>> predict_mask(pipe.fit(X, y), X).shape
    (150, 3)
    """
    steps, last = _unwrap(estimator)
    if isinstance(last, FairConformalClassifier):
        check_is_fitted(last)
        if last.conformalized_in_fit_:
            check_no_leakage(steps)
    if is_lazy(X):
        inner = (
            last.conformalizer_ if isinstance(last, FairConformalClassifier) else last
        )
        return map_masks(
            partial(predict_mask, estimator),
            inner._row_shape,
            X=X,
            sensitive_features=sensitive_features,
        )
    if last.partition_.uses_groups:
        # Transformers drop the index, so the last step can't check this.
        check_aligned(X=X, sensitive_features=sensitive_features)
    X = _transform(steps, X, sensitive_features)
    return last.predict_mask(X, sensitive_features=sensitive_features)


def conformalize(
    estimator: EstimatorT, X: Data, y: Data, *, sensitive_features: Data = None
) -> EstimatorT:
    """Set new thresholds through Pipelines, searches and ``FrozenEstimator``.

    Parameters
    ----------
    estimator : estimator
        A fitted conformal classifier, or any nesting of those wrappers that ends in
        one. It is changed in place.
    X : array-like of shape (n_samples, n_features)
        Rows that no step was fitted on.
    y : array-like of shape (n_samples,)
        The true labels.
    sensitive_features : array-like of shape (n_samples,) or (n_samples, n_columns)
        The groups, for the partition and for transformers that request them.

    Returns
    -------
    estimator : estimator
        The same object.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.feature_selection import SelectKBest
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from sklearn.pipeline import make_pipeline
    >>> from fair_mapie import FairConformalClassifier, conformalize, predict_mask
    >>> X, y = load_iris(return_X_y=True)
    >>> pipe = make_pipeline(SelectKBest(k=2), FairConformalClassifier(GaussianNB()))
    >>> pipe = conformalize(pipe.fit(X[::2], y[::2]), X[1::2], y[1::2])
    >>> predict_mask(pipe, X).shape
    (150, 3)
    """
    steps, last = _unwrap(estimator)
    check_aligned(X=X, y=y, sensitive_features=sensitive_features)
    X = _transform(steps, X, sensitive_features)
    last.conformalize(X, y, sensitive_features=sensitive_features)
    return estimator


def predict_to_judge(estimator: Any, X: Data, groups: Data) -> tuple[Bools, list[Any]]:
    """Return the sets and their labels, for a comparison between `groups`.

    An estimator with `sensitive_columns` keeps its own groups, which may be others.
    """
    last = _unwrap(estimator)[1]
    has_own = getattr(last, "sensitive_columns", None) is not None
    mask = predict_mask(estimator, X, sensitive_features=None if has_own else groups)
    if mask.ndim == 3 and mask.shape[2] > 1:
        raise ValueError(
            "confidence_level is a list, but sets are judged at one level. Give the "
            "estimator a single level; a search can vary it."
        )
    return mask.reshape(mask.shape[:2]), last.classes_.tolist()


def _unwrap(estimator: Any) -> tuple[list[Any], Conformal]:
    """Return the steps before the conformal classifier, and that classifier."""
    if isinstance(estimator, Conformal):
        return [], estimator
    if isinstance(estimator, FrozenEstimator):
        return _unwrap(estimator.estimator)
    if isinstance(estimator, Pipeline):
        *steps, final = (step for _, step in estimator.steps)
        inner_steps, last = _unwrap(final)
        return [s for s in steps if s not in (None, "passthrough")] + inner_steps, last
    if hasattr(estimator, "best_estimator_"):
        return _unwrap(estimator.best_estimator_)
    raise TypeError(
        "estimator must be a FairConformalClassifier or FairSplitConformalClassifier, "
        "or a Pipeline, FrozenEstimator or fitted search (with refit) that ends in "
        f"one; found {type(estimator).__name__}."
    )


def _transform(steps: list[Any], X: Data, sensitive_features: Data) -> Data:
    for step in steps:
        # A sampler acts in fit only.
        if not hasattr(step, "fit_resample"):
            X = step.transform(X, **_requested(step, sensitive_features))
    return X


def _requested(step: Any, sensitive_features: Data) -> dict[str, Data]:
    """Return the groups under the name by which the step's `transform` asks."""
    params = {"sensitive_features": sensitive_features}
    if sensitive_features is None or not get_routing_for_object(step).consumes(
        "transform", params
    ):
        return {}
    mapping = MethodMapping().add(caller="transform", callee="transform")
    router = MetadataRouter(owner="predict_mask").add(step=step, method_mapping=mapping)
    return router.route_params(caller="transform", params=params)["step"]["transform"]
