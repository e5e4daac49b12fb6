"""The scikit-learn meta-estimator."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any, ClassVar, Literal, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin
from sklearn.utils import Tags, get_tags
from sklearn.utils.metadata_routing import (
    MetadataRouter,
    MethodMapping,
)

from fair_mapie._compat import HasMethods, check_parameters, count_rows, take_param_rows
from fair_mapie._estimators.calibrate import (
    calibrate,
    check_problem,
    conformalize_models,
    read_for_partition,
)
from fair_mapie._estimators.mixin import SetPredictorMixin, get_predictor
from fair_mapie._estimators.predictor import Predictor
from fair_mapie._estimators.routing import route_to_model
from fair_mapie._estimators.sample import Metadata, keep, keep_in_splits
from fair_mapie._estimators.saving import VersionedPickleMixin
from fair_mapie._estimators.settings import Settings
from fair_mapie._estimators.split_conformal import (
    FairSplitConformalClassifier,
    as_split_classifier,
)
from fair_mapie._inputs.blocks import average, top_columns
from fair_mapie._inputs.columns import check_aligned
from fair_mapie._inputs.parameters import make_generator
from fair_mapie._models.fingerprint import Fingerprint
from fair_mapie._models.fitted import Models, is_prefit, read_feature_names
from fair_mapie._models.memory import train_or_recall
from fair_mapie._models.splitting import make_splits
from fair_mapie._typing import Data, Floats, Seed
from fair_mapie.metrics import coverage_score
from fair_mapie.partitions import BasePartition

_CONSTRAINTS: dict[str, list[Any]] = {
    "cv": ["cv_object"],
    "memory": [str, HasMethods("cache"), None],
    "n_jobs": [Integral, None],
}


class FairConformalClassifier(
    SetPredictorMixin,
    VersionedPickleMixin,
    ClassifierMixin,
    MetaEstimatorMixin,
    BaseEstimator,
):
    """A classifier that predicts sets of labels, with coverage where you ask for it.

    `fit` trains the model on some rows and sets the thresholds on the others. Put
    preprocessing inside `estimator`, so that it never sees the calibration rows.

    Parameters
    ----------
    estimator : classifier
        A model with `predict_proba`. Wrap a fitted one in
        :class:`~sklearn.frozen.FrozenEstimator`; every row then calibrates.
    partition : str or BasePartition, default="marginal"
        Where coverage holds. See :mod:`fair_mapie.partitions`.
    confidence_level : float or list of float, default=0.9
        The share of sets that should hold the true label.
    min_label_coverage : float or dict, default=None
        A floor for the coverage of each true label, or of those in a dict such as
        ``{"melanoma": 0.95}``. The partition still keeps its own promise. One that
        fixes the size, or makes decisions, refuses it.
    conformity_score : str, BaseScore or MAPIE score, default="lac"
        A name such as ``"lac"`` or ``"aps"``, or a score object. See
        :mod:`fair_mapie.conformity_scores`.
    recalibrate : "auto" or bool, default="auto"
        Whether to learn better probabilities from a third of the calibration rows,
        which then set no threshold. That makes most models' sets smaller, and keeps
        each class's mean probability. ``"auto"`` does so if there are over two classes
        and the model gives exact zeros, as forests and nearest neighbours do. Where
        `fit` didn't train the model, it learns a simpler map that repeated people can't
        fool. A `cv` that splits by time always gets that map. All predictions use the
        result.
    conformalize_size : float or int, default=0.25
        The share, or the number, of rows that `fit` holds out at random if `cv` is
        None. With `groups`, it counts people.
    cv : int, splitter or iterable of splits, default=None
        An integer, or a splitter whose test folds hold each row once, trains a model
        for each fold and calibrates on every row: use it for small data. An integer
        shuffles, and keeps people whole. A splitter with one split calibrates on that,
        and :class:`~sklearn.model_selection.TimeSeriesSplit` on its last.
    sensitive_columns : str, int or list of them, default=None
        Columns of X that hold the groups, in place of `sensitive_features`. The model
        still receives them.
    allow_empty : bool, default=True
        If False, the top label is added to an empty set.
    handle_unknown : {"error", "full_set"}, default="error"
        What a row gets if `fit` never saw its group.
    memory : str or joblib.Memory, default=None
        A cache for the trained model, as in :class:`~sklearn.pipeline.Pipeline`, so
        that a search over conformal settings trains and predicts once per fold.
    n_jobs : int, default=None
        The number of folds that train at once, and of threads that turn probabilities
        into sets.
    random_state : int, RandomState instance or None, default=None
        Seeds the split, the score and the partition, but not the model.

    Attributes
    ----------
    conformalized_in_fit_ : bool
        Whether the thresholds come from `fit`, not from a later `conformalize`.
    n_samples_fit_ : int
        The number of rows that `fit` got, for training and calibration together.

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

    __metadata_request__fit: ClassVar[dict[str, bool]] = {
        "sensitive_features": True,
        "groups": True,
        "sample_weight": True,
    }

    def __init__(
        self,
        estimator: Any,
        partition: str | BasePartition = "marginal",
        *,
        confidence_level: float | Iterable[float] = 0.9,
        min_label_coverage: float | Mapping[Any, float] | None = None,
        conformity_score: Any = "lac",
        recalibrate: bool | Literal["auto"] = "auto",
        conformalize_size: float = 0.25,
        cv: Any = None,
        sensitive_columns: Data = None,
        allow_empty: bool = True,
        handle_unknown: Literal["error", "full_set"] = "error",
        memory: Any = None,
        n_jobs: int | None = None,
        random_state: Seed = None,
    ) -> None:
        self.estimator = estimator
        self.partition = partition
        self.confidence_level = confidence_level
        self.min_label_coverage = min_label_coverage
        self.conformity_score = conformity_score
        self.recalibrate = recalibrate
        self.conformalize_size = conformalize_size
        self.cv = cv
        self.sensitive_columns = sensitive_columns
        self.allow_empty = allow_empty
        self.handle_unknown = handle_unknown
        self.memory = memory
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(
        self,
        X: Data,
        y: Data,
        *,
        sensitive_features: Data = None,
        groups: Data = None,
        sample_weight: Data = None,
        **fit_params: Any,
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
            partition that doesn't use groups. A missing value is in no group.
        groups : array-like of shape (n_samples,), default=None
            The person, or other unit, behind each row, if some have several. People
            are then held out whole, and coverage holds for new people.
        sample_weight : array-like of shape (n_samples,), default=None
            How much of the population each row stands for, as in a survey. Coverage
            then holds, approximately, for that population. A weight of 0 drops the row.
            Where a model trains, they go to it as they are, or to a Pipeline's last
            step, if it has a use for them. They may then be meant only to balance
            classes, so coverage also holds without them. With metadata routing,
            ``set_fit_request(sample_weight=False)`` keeps them out of calibration.
        **fit_params : dict
            Passed to the model's `fit`, by its requests if metadata routing is on.
            A step's own weights, as ``step__sample_weight``, calibrate too.

        Returns
        -------
        self : object
            The fitted classifier.
        """
        if y is None:
            raise ValueError("fit requires y to be passed, but the target y is None.")
        metadata = Metadata(sensitive_features, groups, sample_weight)
        # Even where the partition ignores the groups, a search's scorer has used them.
        check_aligned(X=X, y=y, **vars(metadata), **fit_params)
        params, metadata.sample_weight = route_to_model(self, X, metadata, fit_params)
        if is_prefit(self.estimator):
            self._check_nothing_for_training(params)
            settings, _, seed = self._read_parameters()
            models = Models.of(self.estimator, X)
            predictor = conformalize_models(settings, models, X, y, metadata, seed)
        else:
            predictor = self._train(X, y, metadata, params)
        index = predictor.group_index
        self.predictor_ = predictor
        self.conformalized_in_fit_ = True
        self._fit_groups = None if index is None else index.known
        self.n_samples_fit_ = count_rows(y)
        return self

    def conformalize(
        self,
        X: Data,
        y: Data,
        *,
        sensitive_features: Data = None,
        groups: Data = None,
        sample_weight: Data = None,
    ) -> Self:
        """Set new thresholds from new rows, with the current settings and model.

        The models of several folds count as one, which gives their mean.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows that the model was not trained on. Those given to `fit` are refused.
        y : array-like of shape (n_samples,)
            The true labels. One that the model doesn't know counts as missed. For
            ``DecideOrDefer`` some may be missing, and count as wrong decisions.
        sensitive_features : array-like of shape (n_samples,) or (n_samples, n_columns)
            The groups, if the partition uses them. A missing value is in no group.
        groups : array-like of shape (n_samples,), default=None
            The person behind each row, if some have several. Once a calibration has had
            these, or weights, later ones need them too.
        sample_weight : array-like of shape (n_samples,), default=None
            How much of the population each row stands for, as in a survey. Coverage
            then holds, approximately, for that population. A weight of 0 drops the row.

        Returns
        -------
        self : object
            The classifier.
        """
        earlier: Predictor | None = getattr(self, "predictor_", None)
        if is_prefit(self.estimator):
            models = Models.of(self.estimator, X, earlier.models if earlier else None)
        else:
            models = get_predictor(self).models
        metadata = Metadata(sensitive_features, groups, sample_weight)
        check_aligned(X=X, y=y, **vars(metadata))
        settings, _, seed = self._read_parameters()
        known_groups = getattr(self, "_fit_groups", None)
        self.predictor_ = conformalize_models(
            settings, models, X, y, metadata, seed, earlier, known_groups
        )
        self.conformalized_in_fit_ = False
        return self

    def predict_proba(self, X: Data) -> Floats:
        """Return the model's probabilities, or the mean of the folds' models'.

        If `recalibrated_`, they are the improved ones.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Anything that the model takes.

        Returns
        -------
        proba : ndarray of shape (n_samples, n_classes)
            Columns follow `classes_`.
        """
        return average(get_predictor(self).predict_each(X))

    def score(self, X: Data, y: Data, sample_weight: Data = None) -> float:
        """Return the accuracy of the most probable label. Sets have their own scorers.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Anything that the model takes.
        y : array-like of shape (n_samples,)
            The true labels.
        sample_weight : array-like of shape (n_samples,), default=None
            The rows' weights.

        Returns
        -------
        accuracy : float
            From 0 to 1.
        """
        check_aligned(X=X, y=y, sample_weight=sample_weight)
        # Accuracy is the coverage of the top label alone, which reads y as sets do.
        top = top_columns(self.predict_proba(X))
        mask = top[:, None] == np.arange(len(self.classes_))
        labels = self.partition_.classes_
        return coverage_score(y, mask, labels=labels, sample_weight=sample_weight)

    @property
    def recalibrated_(self) -> bool:
        """Whether the model's probabilities are replaced by better ones."""
        return bool(get_predictor(self).recalibrations)

    @property
    def estimators_(self) -> list[Any]:
        """The fitted models: one, or one for each fold."""
        return get_predictor(self).models.members

    @property
    def estimator_(self) -> Any:
        """The fitted model, if there is only one."""
        if len(self.estimators_) > 1:
            raise AttributeError("With several folds, the models are in estimators_.")
        return self.estimators_[0]

    @property
    def conformalizer_(self) -> FairSplitConformalClassifier:
        """`estimator_` and the thresholds, in the form that MAPIE's tools take."""
        if len(self.estimators_) > 1:
            raise AttributeError("With several folds, there is no split classifier.")
        return as_split_classifier(self.predictor_, self.random_state)

    @property
    def n_features_in_(self) -> int:
        """The number of features, if the model records it."""
        return self.estimators_[0].n_features_in_

    @property
    def feature_names_in_(self) -> np.ndarray[Any, Any]:
        """The names of the features, if the model records them."""
        return self.estimators_[0].feature_names_in_

    def get_metadata_routing(self) -> MetadataRouter:
        """Get the metadata routing of this object.

        Returns
        -------
        routing : MetadataRouter
            Requests `sensitive_features`, `groups`, `sample_weight`, and all that the
            model's `fit` requests.
        """
        router = MetadataRouter(owner=type(self).__name__).add_self_request(self)
        if is_prefit(self.estimator):
            return router
        mapping = MethodMapping().add(caller="fit", callee="fit")
        return router.add(estimator=self.estimator, method_mapping=mapping)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags = replace(get_tags(self.estimator).input_tags)
        return tags

    def _read_parameters(self) -> tuple[Settings, int, int]:
        """Return the settings, and the seeds of the split and of calibration."""
        check_parameters(self, _CONSTRAINTS)
        settings = Settings(
            self.partition,
            self.confidence_level,
            self.conformity_score,
            self.allow_empty,
            self.handle_unknown,
            self.n_jobs,
            self.recalibrate,
            self.sensitive_columns,
            self.min_label_coverage,
        )
        rng = make_generator(self.random_state)
        split_seed, calibration_seed = rng.integers(2**31, size=2).tolist()
        if self.random_state is None and self.memory is not None:
            # Unseeded fits that share a cache share a split, or none could use it.
            split_seed = 0
        return settings, split_seed, calibration_seed

    def _check_nothing_for_training(self, fit_params: dict[str, Any]) -> None:
        unused = list(fit_params)
        if self.cv is not None:
            unused.append("cv")
        if unused:
            raise ValueError(
                f"fit got {', '.join(unused)}, which only training uses, but "
                f"a {type(self.estimator).__name__} is not trained. Leave it out."
            )

    def _train(
        self, X: Data, y: Data, metadata: Metadata, params: dict[str, Any]
    ) -> Predictor:
        """Split the rows, train on some, and calibrate on the others."""
        settings, split_seed, seed = self._read_parameters()
        sample = read_for_partition(settings, X, y, metadata)
        cv, groups = self.cv, metadata.groups
        if sample.kept is not None:
            cv = keep_in_splits(cv, sample.kept, count_rows(X))
            params = take_param_rows(X, params, sample.kept)
            X, y, groups = (keep(own, sample.kept) for own in (X, y, groups))

        rng = make_generator(split_seed)
        splits = make_splits(
            cv, self.conformalize_size, X, sample.y, sample.people, rng
        )
        held_out = sample.take(np.concatenate(splits.held_out))
        # All that can be refused is refused before a model trains.
        check_problem(settings, held_out, splits)

        models, proba = train_or_recall(
            self.memory, self.estimator, X, y, params, splits, self.n_jobs
        )
        models.feature_names = read_feature_names(self.estimator, X)
        training = splits.training[0] if splits.folds is None else slice(None)
        models.fingerprint = Fingerprint(X, y, groups, training, splits.in_time_order)
        held_out = held_out.with_classes(models.classes)
        return calibrate(
            settings, models, held_out, proba, seed, splits, memory=self.memory
        )
