"""MAPIE's split conformal classifier, as an adapter over the core."""

from collections.abc import Iterable, Mapping
from copy import copy
from dataclasses import replace
from typing import Any, Literal, Self

from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression

from fair_mapie._compat import MapieStateMixin
from fair_mapie._estimators.calibrate import conformalize_models
from fair_mapie._estimators.mixin import SetPredictorMixin, get_predictor
from fair_mapie._estimators.predictor import Predictor
from fair_mapie._estimators.sample import Metadata
from fair_mapie._estimators.saving import VersionedPickleMixin
from fair_mapie._estimators.settings import Settings
from fair_mapie._inputs.columns import check_aligned, check_spellings
from fair_mapie._inputs.labels import read_labels
from fair_mapie._models.fingerprint import Fingerprint
from fair_mapie._models.fitted import Models
from fair_mapie._typing import Data, Floats, Seed
from fair_mapie.conformity_scores._resolve import to_mapie_score
from fair_mapie.partitions import BasePartition


class FairSplitConformalClassifier(
    SetPredictorMixin, VersionedPickleMixin, MapieStateMixin
):
    """MAPIE's ``SplitConformalClassifier``, with a partition.

    It keeps MAPIE's arguments, methods and return shapes, and may be conformalized
    again. For ``fit`` in one call, searches and Pipelines, use
    :class:`FairConformalClassifier`.

    Parameters
    ----------
    estimator : classifier, default=None
        A model with `predict_proba` and `classes_`. None is ``LogisticRegression()``.
    confidence_level : float or list of float, default=0.9
        The share of sets that should hold the true label.
    conformity_score : str, BaseScore or MAPIE score, default="lac"
        A name such as ``"lac"`` or ``"aps"``, or a score object. See
        :mod:`fair_mapie.conformity_scores`.
    prefit : bool, default=True
        Whether `estimator` is fitted. If not, call `fit` before `conformalize`.
    n_jobs : int, default=None
        The number of threads that turn probabilities into sets.
    verbose : int, default=0
        Accepted as in MAPIE. It has no effect on a split method.
    random_state : int, RandomState instance or None, default=None
        Seeds randomized scores, and partitions that split the calibration rows.
    partition : str or BasePartition, default="marginal"
        Where coverage holds. See :mod:`fair_mapie.partitions`.
    min_label_coverage : float or dict, default=None
        A floor for the coverage of each true label, or of those in a dict such as
        ``{"melanoma": 0.95}``. The partition still keeps its own promise. One that
        fixes the size, or makes decisions, refuses it.
    allow_empty : bool, default=True
        If False, the top label is added to an empty set.
    handle_unknown : {"error", "full_set"}, default="error"
        What a row gets if calibration never saw its group.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from sklearn.naive_bayes import MultinomialNB
    >>> from fair_mapie import FairSplitConformalClassifier
    >>> X, y = load_digits(return_X_y=True)
    >>> group = X[:, 20] > 8
    >>> model = MultinomialNB().fit(X[:900], y[:900])
    >>> clf = FairSplitConformalClassifier(model, partition="by_group")
    >>> clf = clf.conformalize(X[900:], y[900:], sensitive_features=group[900:])
    >>> y_pred, y_set = clf.predict_set(X[:5], sensitive_features=group[:5])
    >>> y_pred.shape, y_set.shape
    ((5,), (5, 10, 1))
    """

    def __init__(
        self,
        estimator: Any = None,
        confidence_level: float | Iterable[float] = 0.9,
        conformity_score: Any = "lac",
        prefit: bool = True,
        n_jobs: int | None = None,
        verbose: int = 0,
        random_state: Seed = None,
        *,
        partition: str | BasePartition = "marginal",
        min_label_coverage: float | Mapping[Any, float] | None = None,
        allow_empty: bool = True,
        handle_unknown: Literal["error", "full_set"] = "error",
    ) -> None:
        self._settings = Settings(
            partition,
            confidence_level,
            conformity_score,
            allow_empty,
            handle_unknown,
            n_jobs,
            min_label_coverage=min_label_coverage,
        )
        self._random_state = random_state
        self._fingerprint: Fingerprint | None = None
        self._predictor: Predictor | None = None
        model = LogisticRegression() if estimator is None else estimator
        score = to_mapie_score(self._settings.score)
        levels = list(self._settings.levels)
        super().__init__(model, levels, score, prefit, n_jobs, verbose, random_state)

    def fit(
        self, X_train: Data, y_train: Data, fit_params: dict[str, Any] | None = None
    ) -> Self:
        """Train the model, if `prefit` is False.

        Parameters
        ----------
        X_train : array-like of shape (n_samples, n_features)
            Anything that the model takes.
        y_train : array-like of shape (n_samples,)
            The true labels.
        fit_params : dict, default=None
            Passed to the model's `fit`.

        Returns
        -------
        self : object
            The classifier, ready for `conformalize` on other rows.
        """
        check_aligned(X=X_train, y=y_train, **(fit_params or {}))
        _, labels = read_labels(y_train, "y")
        check_spellings(labels, "y", fold_case=False)
        fingerprint = Fingerprint(X_train, y_train)
        super().fit(X_train, y_train, fit_params)
        self._fingerprint = fingerprint
        return self

    def conformalize(
        self,
        X_conformalize: Data,
        y_conformalize: Data,
        predict_params: dict[str, Any] | None = None,
        *,
        sensitive_features: Data = None,
        groups: Data = None,
        sample_weight: Data = None,
    ) -> Self:
        """Set the thresholds from rows that the model was not trained on.

        Parameters
        ----------
        X_conformalize : array-like of shape (n_samples, n_features)
            Anything that the model takes.
        y_conformalize : array-like of shape (n_samples,)
            The true labels. One that the model doesn't know counts as missed.
        predict_params : dict, default=None
            Passed to the model's `predict_proba`, now and at prediction.
        sensitive_features : array-like of shape (n_samples,) or (n_samples, n_columns)
            The groups; several columns give their intersection. Ignored by a
            partition that doesn't use groups. A missing value is in no group.
        groups : array-like of shape (n_samples,), default=None
            The person behind each row, if some have several.
        sample_weight : array-like of shape (n_samples,), default=None
            How much of the population each row stands for, as in a survey. Coverage
            then holds, approximately, for that population. A weight of 0 drops the row.

        Returns
        -------
        self : object
            The conformalized classifier.
        """
        X, y = X_conformalize, y_conformalize
        if not self._settings.partition.uses_groups:
            sensitive_features = None
        metadata = Metadata(sensitive_features, groups, sample_weight)
        check_aligned(X=X, y=y, **vars(metadata))
        model = self.get_fitted_model()
        if model is None:
            raise NotFittedError("With prefit=False, call fit before conformalize.")
        earlier = self._predictor
        models = Models.of(model, X, earlier.models if earlier else None)
        models.predict_params = dict(predict_params or {})
        models.fingerprint = self._fingerprint
        predictor = conformalize_models(
            self._settings, models, X, y, metadata, self._random_state, earlier
        )
        return self._adopt(predictor)

    @property
    def predictor_(self) -> Predictor | None:  # type: ignore[override]
        """The model and the thresholds. MAPIE's tools may discard them."""
        return self._predictor if self.is_conformalized else None

    @property
    def conformity_scores(self) -> Floats:
        """The calibration rows' scores, of shape (n_samples, 1) as in MAPIE."""
        scores = get_predictor(self).row_scores
        if scores is None:
            raise AttributeError(
                "conformity_scores is a record of each calibration row, and so is not "
                "saved or copied with the estimator. Save it yourself, or call "
                "conformalize again."
            )
        return scores[:, None]

    def _adopt(self, predictor: Predictor) -> Self:
        self._predictor = predictor
        self._fingerprint = predictor.models.fingerprint
        scores = predictor.row_scores
        self.record_calibration(scores, predictor.models.predict_params)
        return self


def as_split_classifier(
    predictor: Predictor, random_state: Seed
) -> FairSplitConformalClassifier:
    """Return MAPIE's kind of classifier, with one fitted model's thresholds."""
    settings = copy(predictor.settings)
    # That kind has neither of these parameters.
    settings.sensitive_columns = None
    settings.recalibrate = False
    model, levels = predictor.models.members[0], list(settings.levels)
    clf = FairSplitConformalClassifier(
        model, levels, settings.score, n_jobs=settings.n_jobs, random_state=random_state
    )
    clf._settings = settings
    return clf._adopt(replace(predictor, settings=settings))
