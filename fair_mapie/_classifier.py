"""The scikit-learn meta-estimator."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Literal, Self

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin
from sklearn.utils import Tags, get_tags
from sklearn.utils.metadata_routing import (
    MetadataRouter,
    MethodMapping,
    get_routing_for_object,
    process_routing,
)
from sklearn.utils.validation import check_is_fitted

from fair_mapie._compat import count_rows
from fair_mapie._dask import is_lazy, map_masks
from fair_mapie._inputs import (
    Groups,
    check_aligned,
    check_target,
    choose_groups,
    encode_labels,
    make_generator,
)
from fair_mapie._precomputed import keep_column_order
from fair_mapie._split_conformal import FairSplitConformalClassifier
from fair_mapie._training import count_rows_of, is_prefit, train_and_hold_out
from fair_mapie._typing import Bools, Data, Floats, Seed
from fair_mapie.partitions import BasePartition


class FairConformalClassifier(ClassifierMixin, MetaEstimatorMixin, BaseEstimator):
    """A classifier that predicts sets of labels, with coverage where you ask for it.

    `fit` trains the model on some rows and sets the thresholds on the others. Put
    preprocessing inside `estimator`, so that it never sees the calibration rows.
    `score` is the accuracy of `predict`; sets have scorers of their own.

    Parameters
    ----------
    estimator : classifier
        A model with `predict_proba`. Wrap a fitted one in
        :class:`~sklearn.frozen.FrozenEstimator`; every row then calibrates.
    partition : str or BasePartition, default="marginal"
        Where coverage holds. See :mod:`fair_mapie.partitions`.
    confidence_level : float or list of float, default=0.9
        The share of sets that should hold the true label.
    conformity_score : str, BaseScore or MAPIE score, default="lac"
        ``"lac"``, ``"aps"``, ``"raps"``, ``"saps"``, ``"top_k"``, or a score object.
    conformalize_size : float or int, default=0.25
        The share, or the number, of rows that `fit` holds out at random. Training
        borrows those it needs to have two rows of each class; in calibration these
        count as rows that the model got wrong.
    sensitive_columns : str, int or list of them, default=None
        Columns of X that hold the groups, in place of `sensitive_features`. The model
        still receives them.
    allow_empty : bool, default=True
        If False, the top label is added to an empty set.
    handle_unknown : {"error", "full_set"}, default="error"
        What a row gets if `fit` never saw its group.
    memory : str or joblib.Memory, default=None
        A cache for the trained model, as in :class:`~sklearn.pipeline.Pipeline`, so
        that a search over conformal settings trains once per fold.
    random_state : int, RandomState instance or None, default=None
        Seeds the split, the score and the partition, but not the model.

    Attributes
    ----------
    conformalizer_ : FairSplitConformalClassifier
        Turns the model's probabilities into sets.
    conformalized_in_fit_ : bool
        Whether the thresholds come from `fit`, not from a later `conformalize`.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from sklearn.naive_bayes import MultinomialNB
    >>> from fair_mapie import FairConformalClassifier
    >>> X, y = load_digits(return_X_y=True)
    >>> group = X[:, 20] > 8
    >>> clf = FairConformalClassifier(MultinomialNB(), "by_group", random_state=0)
    >>> clf = clf.fit(X, y, sensitive_features=group)
    >>> mask = clf.predict_mask(X[:1], sensitive_features=group[:1])
    >>> clf.classes_[mask[0]]
    array([0])
    """

    __metadata_request__fit: ClassVar[dict[str, bool]] = {"sensitive_features": True}

    def __init__(
        self,
        estimator: Any,
        partition: str | BasePartition = "marginal",
        *,
        confidence_level: float | Iterable[float] = 0.9,
        conformity_score: Any = "lac",
        conformalize_size: float = 0.25,
        sensitive_columns: Data = None,
        allow_empty: bool = True,
        handle_unknown: Literal["error", "full_set"] = "error",
        memory: Any = None,
        random_state: Seed = None,
    ) -> None:
        self.estimator = estimator
        self.partition = partition
        self.confidence_level = confidence_level
        self.conformity_score = conformity_score
        self.conformalize_size = conformalize_size
        self.sensitive_columns = sensitive_columns
        self.allow_empty = allow_empty
        self.handle_unknown = handle_unknown
        self.memory = memory
        self.random_state = random_state

    def fit(
        self, X: Data, y: Data, *, sensitive_features: Data = None, **fit_params: Any
    ) -> Self:
        """Train the model, and set the thresholds on held-out rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Anything that the model takes. Only rows are taken from it.
        y : array-like of shape (n_samples,)
            The true labels.
        sensitive_features : array-like of shape (n_samples,) or (n_samples, n_columns)
            The groups; several columns give their intersection. Ignored by a
            partition that doesn't use groups.
        **fit_params : dict
            Passed to the model's `fit`, by its requests if metadata routing is on.
            `sample_weight` weights training only.

        Returns
        -------
        self : object
            The fitted classifier.
        """
        classes = check_target(X, y)
        # Even where the partition ignores the groups, a search's scorer has used them.
        check_aligned(X=X, y=y, sensitive_features=sensitive_features, **fit_params)
        fit_params = self._route_to_model(sensitive_features, fit_params)
        split_seed, seed = self._draw_seeds()
        # All that can be refused is refused before the model trains.
        conformalizer = self._make_conformalizer(self.estimator, seed)
        groups = self._read_groups(conformalizer, X, sensitive_features)
        conformalizer._partition._check_settings(
            len(classes), len(groups.keys) if groups else 1
        )

        if is_prefit(self.estimator):
            if fit_params:
                raise ValueError(
                    f"fit got {', '.join(fit_params)}, which only training uses, but "
                    f"a {type(self.estimator).__name__} is not trained. Leave it out."
                )
            conformalizer.conformalize(X, y, sensitive_features=groups)
        else:
            size = count_rows_of(
                self.conformalize_size, "conformalize_size", count_rows(X)
            )
            model, rows, proba = train_and_hold_out(
                self.estimator, X, y, fit_params, size, split_seed, self.memory
            )
            conformalizer = self._make_conformalizer(model, seed)._calibrate(
                model,
                proba,
                encode_labels(y, model.classes_)[rows],
                groups.take(rows) if groups else None,
                {},
            )
        self.conformalizer_ = conformalizer
        self.conformalized_in_fit_ = True
        self._fit_groups = groups.take(slice(0)) if groups else None
        return self

    def conformalize(
        self, X: Data, y: Data, *, sensitive_features: Data = None
    ) -> Self:
        """Set new thresholds from new rows, with the current settings and model.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows that the model was not trained on.
        y : array-like of shape (n_samples,)
            The true labels.
        sensitive_features : array-like of shape (n_samples,) or (n_samples, n_columns)
            The groups, if the partition uses them.

        Returns
        -------
        self : object
            The classifier.
        """
        if is_prefit(self.estimator):
            model = self.estimator
        else:
            check_is_fitted(self)
            model = self.estimator_
        check_aligned(X=X, y=y, sensitive_features=sensitive_features)
        conformalizer = self._make_conformalizer(model, self._draw_seeds()[1])
        groups = self._read_groups(conformalizer, X, sensitive_features)
        if groups and (seen_in_fit := getattr(self, "_fit_groups", None)):
            groups = groups.including(seen_in_fit)
        X = keep_column_order(getattr(self, "estimator_", None), X)
        conformalizer.conformalize(X, y, sensitive_features=groups)
        self.conformalizer_ = conformalizer
        self.conformalized_in_fit_ = False
        return self

    def predict(self, X: Data) -> np.ndarray[Any, Any]:
        """Return the model's prediction, which never needs groups.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Anything that the model takes.

        Returns
        -------
        y_pred : ndarray of shape (n_samples,)
            The labels.
        """
        check_is_fitted(self)
        return np.ravel(self.estimator_.predict(X))

    def predict_proba(self, X: Data) -> Floats:
        """Return the model's probabilities.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Anything that the model takes.

        Returns
        -------
        proba : ndarray of shape (n_samples, n_classes)
            Columns follow `classes_`.
        """
        check_is_fitted(self)
        return self.estimator_.predict_proba(X)

    def predict_set(
        self,
        X: Data,
        conformity_score_params: dict[str, Any] | None = None,
        *,
        sensitive_features: Data = None,
    ) -> tuple[np.ndarray[Any, Any], Bools]:
        """Predict labels and sets, in MAPIE's shapes.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Anything that the model takes.
        conformity_score_params : dict, default=None
            As in :meth:`FairSplitConformalClassifier.predict_set`.
        sensitive_features : array-like of shape (n_samples,) or (n_samples, n_columns)
            The groups, if the partition uses them.

        Returns
        -------
        y_pred : ndarray of shape (n_samples,)
            The result of `predict`.
        y_set : ndarray of shape (n_samples, n_classes, n_levels)
            True where the label is in the set. Columns follow `classes_`.
        """
        mask = self.predict_mask(
            X, conformity_score_params, sensitive_features=sensitive_features
        )
        return self.predict(X), np.atleast_3d(mask)

    def predict_mask(
        self,
        X: Data,
        conformity_score_params: dict[str, Any] | None = None,
        *,
        sensitive_features: Data = None,
    ) -> Bools:
        """Predict the sets alone.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Anything that the model takes. A Dask collection gives a lazy Dask array.
        conformity_score_params : dict, default=None
            As in :meth:`FairSplitConformalClassifier.predict_set`.
        sensitive_features : array-like of shape (n_samples,) or (n_samples, n_columns)
            The groups, if the partition uses them.

        Returns
        -------
        mask : ndarray of shape (n_samples, n_classes)
            True where the label is in the set. Columns follow `classes_`. There is a
            third axis if `confidence_level` is a list.
        """
        check_is_fitted(self)
        if is_lazy(X):
            return map_masks(
                partial(
                    self.predict_mask, conformity_score_params=conformity_score_params
                ),
                self.conformalizer_._row_shape,
                X=X,
                sensitive_features=sensitive_features,
            )
        if self.partition_.uses_groups:
            sensitive_features = choose_groups(
                X, sensitive_features, self.sensitive_columns
            )
        return self.conformalizer_.predict_mask(
            X, conformity_score_params, sensitive_features=sensitive_features
        )

    @property
    def estimator_(self) -> Any:
        """The fitted model."""
        return self.conformalizer_._state.model

    @property
    def classes_(self) -> np.ndarray[Any, Any]:
        """The labels of the sets' columns, of shape (n_classes,)."""
        return self.conformalizer_.classes_

    @property
    def partition_(self) -> BasePartition:
        """The fitted partition, with its cells and thresholds."""
        check_is_fitted(self)
        return self.conformalizer_.partition_

    @property
    def n_features_in_(self) -> int:
        """The number of features, if the model records it."""
        return self.estimator_.n_features_in_

    @property
    def feature_names_in_(self) -> np.ndarray[Any, Any]:
        """The names of the features, if the model records them."""
        return self.estimator_.feature_names_in_

    def get_metadata_routing(self) -> MetadataRouter:
        """Get the metadata routing of this object.

        Returns
        -------
        routing : MetadataRouter
            Requests `sensitive_features`, and all that the model's `fit` requests.
        """
        return (
            MetadataRouter(owner=type(self).__name__)
            .add_self_request(self)
            .add(
                estimator=self.estimator,
                method_mapping=MethodMapping().add(caller="fit", callee="fit"),
            )
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags = replace(get_tags(self.estimator).input_tags)
        return tags

    def _draw_seeds(self) -> tuple[int | None, int]:
        """Return the seeds of the split and of calibration."""
        split, other = (
            make_generator(self.random_state).integers(2**31, size=2).tolist()
        )
        # An unseeded split stays None, so that `memory` can still share it.
        return None if self.random_state is None else split, other

    def _make_conformalizer(
        self, model: Any, seed: int
    ) -> FairSplitConformalClassifier:
        return FairSplitConformalClassifier(
            model,
            self.confidence_level,
            self.conformity_score,
            random_state=seed,
            partition=self.partition,
            allow_empty=self.allow_empty,
            handle_unknown=self.handle_unknown,
        )

    def _read_groups(
        self,
        conformalizer: FairSplitConformalClassifier,
        X: Data,
        sensitive_features: Data,
    ) -> Groups | None:
        if not conformalizer._partition.uses_groups:
            return None
        features = choose_groups(X, sensitive_features, self.sensitive_columns)
        return conformalizer._calibration_groups(features, count_rows(X))

    def _route_to_model(
        self, sensitive_features: Data, params: dict[str, Any]
    ) -> dict[str, Any]:
        if get_config()["enable_metadata_routing"]:
            requests = get_routing_for_object(self.estimator)
            if requests.consumes("fit", ["sensitive_features"]):
                params = {**params, "sensitive_features": sensitive_features}
            params = process_routing(self, "fit", **params)["estimator"]["fit"]
        return {name: value for name, value in params.items() if value is not None}
