"""Reach a conformal classifier through the Pipelines and searches around it."""

from functools import partial
from typing import Any, TypeAlias, TypeVar

from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import (
    MetadataRouter,
    MethodMapping,
    get_routing_for_object,
)

from fair_mapie._estimators.classifier import FairConformalClassifier
from fair_mapie._estimators.mixin import get_predictor
from fair_mapie._estimators.predictor import Predictor, Preprocess
from fair_mapie._estimators.sample import Metadata
from fair_mapie._estimators.split_conformal import FairSplitConformalClassifier
from fair_mapie._inputs.columns import check_aligned
from fair_mapie._models.memory import reusing_predictions
from fair_mapie._typing import Bools, Data
from fair_mapie.model_selection._leakage import (
    check_search,
    check_steps,
    find_unlisted_step,
)

Conformal: TypeAlias = FairConformalClassifier | FairSplitConformalClassifier
EstimatorT = TypeVar("EstimatorT")


def predict_mask(estimator: Any, X: Data, *, sensitive_features: Data = None) -> Bools:
    """Predict sets through Pipelines, searches and ``FrozenEstimator``.

    Parameters
    ----------
    estimator : estimator
        A fitted conformal classifier, or any nesting of those wrappers that ends in
        one. Earlier steps that may have learned too much from the calibration rows are
        refused, unless :func:`conformalize` has since been called on new rows.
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
    predictor, transform = reach(estimator)
    return predictor.predict_mask(X, sensitive_features, transform=transform)


def predict_label_lists(
    estimator: Any, X: Data, *, sensitive_features: Data = None
) -> list[list[Any]]:
    """Predict sets as lists of labels, through Pipelines and searches.

    Parameters
    ----------
    estimator : estimator
        As in :func:`predict_mask`.
    X : array-like of shape (n_samples, n_features)
        Anything that `estimator` takes.
    sensitive_features : array-like of shape (n_samples,) or (n_samples, n_columns)
        The groups, for the partition and for transformers that request them.

    Returns
    -------
    sets : list of n_samples lists
        Each row's labels, the most probable first.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from sklearn.pipeline import make_pipeline
    >>> from sklearn.preprocessing import StandardScaler
    >>> from fair_mapie import FairConformalClassifier, predict_label_lists
    >>> X, y = load_iris(return_X_y=True)
    >>> clf = FairConformalClassifier(GaussianNB(), random_state=0)
    >>> predict_label_lists(make_pipeline(StandardScaler(), clf).fit(X, y), X[:2])
    [[0], [0]]
    """
    predictor, transform = reach(estimator)
    return predictor.predict_label_lists(X, sensitive_features, transform)


def conformalize(
    estimator: EstimatorT,
    X: Data,
    y: Data,
    *,
    sensitive_features: Data = None,
    groups: Data = None,
    sample_weight: Data = None,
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
    groups : array-like of shape (n_samples,), default=None
        The person behind each row, if some have several.
    sample_weight : array-like of shape (n_samples,), default=None
        How much of the population each row stands for, as in a survey.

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
    steps, classifier, _ = unwrap(estimator)
    metadata = Metadata(sensitive_features, groups, sample_weight)
    check_aligned(X=X, y=y, **vars(metadata))
    _check_labels_are_new(steps, classifier, y)
    X = _transform(steps, X, sensitive_features)
    classifier.conformalize(X, y, **vars(metadata))
    return estimator


def _check_labels_are_new(steps: list[Any], classifier: Conformal, y: Data) -> None:
    """Know the training rows by their labels, where a step may disguise their features.

    A step such as `TargetEncoder` gives its own rows other values in `fit` than later.
    """
    step = find_unlisted_step(steps)
    if step is None:
        return
    try:
        fingerprint = get_predictor(classifier).models.fingerprint
    except NotFittedError:
        # A model that was trained elsewhere may be conformalized without `fit`.
        return
    if fingerprint is not None and fingerprint.has_labels(y):
        raise ValueError(
            "y holds the very labels that fit got, so these seem to be the rows that "
            f"{type(step).__name__} and the model trained on. Pass rows that fit "
            "didn't get."
        )


def predict_to_judge(estimator: Any, X: Data, groups: Data) -> tuple[Bools, list[Any]]:
    """Return the sets and their labels, for a comparison between `groups`."""
    _, classifier, _ = unwrap(estimator)
    if get_predictor(classifier).settings.sensitive_columns is not None:
        # It reads its own groups from X, and they may be others.
        groups = None
    with reusing_predictions():
        mask = predict_mask(estimator, X, sensitive_features=groups)
    if mask.ndim == 3:
        if mask.shape[2] > 1:
            raise ValueError(
                "confidence_level is a list, but sets are judged at one level. Give "
                "the estimator a single level; a search can vary it."
            )
        mask = mask[:, :, 0]
    return mask, list(classifier.partition_.classes_)


def reach(estimator: Any) -> tuple[Predictor, Preprocess | None]:
    """Return the conformal classifier's fitted state, and the steps before it."""
    steps, classifier, searches = unwrap(estimator)
    predictor = get_predictor(classifier)
    # Only in `fit` do the steps and searches around it see the calibration rows.
    has_fit = isinstance(classifier, FairConformalClassifier)
    if has_fit and classifier.conformalized_in_fit_:
        check_steps(steps, classifier.n_samples_fit_)
        # Without a fingerprint the model was trained elsewhere, and nothing was split.
        if predictor.models.fingerprint is not None:
            for search in searches:
                check_search(search, predictor.models.fingerprint)
    transform = partial(_transform, steps) if steps else None
    return predictor, transform


def unwrap(estimator: Any) -> tuple[list[Any], Conformal, list[Any]]:
    """Return the earlier steps, the conformal classifier, and searches around it."""
    if isinstance(estimator, Conformal):
        return [], estimator, []
    if isinstance(estimator, FrozenEstimator):
        return unwrap(estimator.estimator)
    if isinstance(estimator, Pipeline):
        earlier = [step for _, step in estimator.steps[:-1]]
        steps = [step for step in earlier if step not in (None, "passthrough")]
        inner_steps, classifier, searches = unwrap(estimator[-1])
        return steps + inner_steps, classifier, searches
    if hasattr(estimator, "best_estimator_"):
        steps, classifier, searches = unwrap(estimator.best_estimator_)
        return steps, classifier, [estimator, *searches]
    raise TypeError(
        "estimator must be a FairConformalClassifier or FairSplitConformalClassifier, "
        "or a Pipeline, FrozenEstimator or fitted search (with refit) that ends in "
        f"one; found {type(estimator).__name__}."
    )


def _transform(steps: list[Any], X: Data, sensitive_features: Data) -> Data:
    for step in steps:
        # A sampler acts in fit only.
        if not hasattr(step, "fit_resample"):
            X = step.transform(X, **_route_groups(step, sensitive_features))
    return X


def _route_groups(step: Any, sensitive_features: Data) -> dict[str, Data]:
    """Return the groups under the name by which the step's `transform` asks, if any."""
    if sensitive_features is None:
        return {}
    params = {"sensitive_features": sensitive_features}
    if not get_routing_for_object(step).consumes("transform", params):
        return {}
    # A router of this one step resolves its alias, as a Pipeline's would.
    mapping = MethodMapping().add(caller="transform", callee="transform")
    router = MetadataRouter(owner="predict_mask").add(step=step, method_mapping=mapping)
    routed = router.route_params(caller="transform", params=params)
    return routed["step"]["transform"]
