"""MAPIE's split conformal classifier, plus a partition."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, Self

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression

from fair_mapie._compat import MapieStateMixin
from fair_mapie._dask import is_lazy, map_masks
from fair_mapie._inputs import (
    Groups,
    check_aligned,
    check_classes,
    check_levels,
    check_option,
    check_row_by_row,
    encode_groups,
    encode_labels,
    make_generator,
    predict_proba,
    preview,
    top_columns,
)
from fair_mapie._precomputed import PrecomputedProbabilities, keep_column_order
from fair_mapie._typing import Bools, Data, Floats, Ints, Seed
from fair_mapie.conformity_scores import BaseScore
from fair_mapie.conformity_scores._resolve import resolve_score
from fair_mapie.partitions import BasePartition, Calibration
from fair_mapie.partitions._resolve import resolve_partition


@dataclass(frozen=True)
class _Calibrated:
    """All that `conformalize` learns, so that it is replaced whole or not at all."""

    model: Any
    classes: np.ndarray[Any, Any]
    groups: Groups | None
    score: BaseScore
    partition: BasePartition
    scores: Floats
    predict_params: dict[str, Any]


class FairSplitConformalClassifier(MapieStateMixin):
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
        ``"lac"``, ``"aps"``, ``"raps"``, ``"saps"``, ``"top_k"``, or a score object.
    prefit : bool, default=True
        Whether `estimator` is fitted. If not, call `fit` before `conformalize`.
    n_jobs : int, default=None
        Accepted as in MAPIE. It has no effect on a split method.
    verbose : int, default=0
        Accepted as in MAPIE. It has no effect on a split method.
    random_state : int, RandomState instance or None, default=None
        Seeds randomized scores, and partitions that split the calibration rows.
    partition : str or BasePartition, default="marginal"
        Where coverage holds. See :mod:`fair_mapie.partitions`.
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
        allow_empty: bool = True,
        handle_unknown: Literal["error", "full_set"] = "error",
    ) -> None:
        check_option(allow_empty, "allow_empty", [True, False])
        check_option(handle_unknown, "handle_unknown", ["error", "full_set"])
        self._levels = check_levels(confidence_level)
        self._has_level_axis = np.iterable(confidence_level)
        self._score = resolve_score(conformity_score)
        self._partition = resolve_partition(partition)
        self._allow_empty = allow_empty
        self._handle_unknown = handle_unknown
        self._random_state = random_state
        self._calibrated: _Calibrated | None = None
        model = LogisticRegression() if estimator is None else estimator
        super().__init__(model, list(self._levels), "lac", prefit, n_jobs, verbose)

    def conformalize(
        self,
        X_conformalize: Data,
        y_conformalize: Data,
        predict_params: dict[str, Any] | None = None,
        *,
        sensitive_features: Data = None,
    ) -> Self:
        """Set the thresholds from rows that the model was not trained on.

        Parameters
        ----------
        X_conformalize : array-like of shape (n_samples, n_features)
            Anything that the model takes.
        y_conformalize : array-like of shape (n_samples,)
            The true labels.
        predict_params : dict, default=None
            Passed to the model's `predict_proba`, now and at prediction.
        sensitive_features : array-like of shape (n_samples,) or (n_samples, n_columns)
            The groups; several columns give their intersection. Ignored by a
            partition that doesn't use groups.

        Returns
        -------
        self : object
            The conformalized classifier.
        """
        used = sensitive_features if self._partition.uses_groups else None
        check_aligned(X=X_conformalize, y=y_conformalize, sensitive_features=used)
        if (model := self._fitted_model()) is None:
            raise NotFittedError("With prefit=False, call fit before conformalize.")
        inner = model.estimator if isinstance(model, FrozenEstimator) else model
        if isinstance(inner, PrecomputedProbabilities):
            earlier = self._calibrated and self._calibrated.model
            model = clone(inner).fit(keep_column_order(earlier, X_conformalize))
        proba = predict_proba(model, X_conformalize, predict_params or {})
        y = encode_labels(y_conformalize, model.classes_)
        groups = self._calibration_groups(sensitive_features, len(y))
        return self._calibrate(model, proba, y, groups, predict_params or {})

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
            MAPIE's ``include_last_label``: ``"randomized"`` (the default), or True for
            the larger sets that u = 0 gives.
        sensitive_features : array-like of shape (n_samples,) or (n_samples, n_columns)
            The groups, if the partition uses them.

        Returns
        -------
        y_pred : ndarray of shape (n_samples,)
            The most probable labels.
        y_set : ndarray of shape (n_samples, n_classes, n_levels)
            True where the label is in the set. Columns follow `classes_`.
        """
        proba, masks = self._predict(X, conformity_score_params, sensitive_features)
        return self.classes_[proba.argmax(axis=1)], masks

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
            As in `predict_set`.
        sensitive_features : array-like of shape (n_samples,) or (n_samples, n_columns)
            The groups, if the partition uses them.

        Returns
        -------
        mask : ndarray of shape (n_samples, n_classes)
            True where the label is in the set. Columns follow `classes_`. There is a
            third axis if `confidence_level` is a list.
        """
        if is_lazy(X):
            return map_masks(
                partial(
                    self.predict_mask, conformity_score_params=conformity_score_params
                ),
                self._row_shape,
                X=X,
                sensitive_features=sensitive_features,
            )
        masks = self._predict(X, conformity_score_params, sensitive_features)[1]
        return masks if self._has_level_axis else masks[:, :, 0]

    def predict(self, X: Data) -> np.ndarray[Any, Any]:
        """Predict the most probable label, which never needs groups.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Anything that the model takes.

        Returns
        -------
        y_pred : ndarray of shape (n_samples,)
            The labels.
        """
        proba = predict_proba(self._state.model, X, self._state.predict_params)
        return self.classes_[top_columns(proba)]

    @property
    def classes_(self) -> np.ndarray[Any, Any]:
        """The labels of the sets' columns, of shape (n_classes,)."""
        return self._state.classes

    @property
    def partition_(self) -> BasePartition:
        """The fitted partition, with its cells and thresholds."""
        return self._state.partition

    @property
    def conformity_scores(self) -> Floats:
        """The calibration rows' scores, of shape (n_samples, 1) as in MAPIE."""
        return self._state.scores[:, None]

    @property
    def _state(self) -> _Calibrated:
        if self._calibrated is None:
            raise NotFittedError(
                "This classifier has no thresholds: call conformalize."
            )
        return self._calibrated

    @property
    def _row_shape(self) -> tuple[int, ...]:
        """The shape of one row of `predict_mask`."""
        shape = (len(self.classes_), len(self._levels))
        return shape if self._has_level_axis else shape[:1]

    def _encode_groups(self, sensitive_features: Data, n_rows: int) -> Groups | None:
        if not self._partition.uses_groups:
            return None
        if sensitive_features is None:
            raise ValueError(
                f"The partition {self._partition!r} needs each row's group, in fit or "
                "conformalize and at prediction. Pass sensitive_features, or give "
                "FairConformalClassifier its sensitive_columns."
            )
        return encode_groups(sensitive_features, n_rows)

    def _calibration_groups(
        self, sensitive_features: Data, n_rows: int
    ) -> Groups | None:
        groups = self._encode_groups(sensitive_features, n_rows)
        if groups is not None:
            groups.check_not_identifier()
        return groups

    def _calibrate(
        self,
        model: Any,
        proba: Floats,
        y: Ints,
        groups: Groups | None,
        predict_params: dict[str, Any],
    ) -> Self:
        if len(y) != len(proba) or not len(y):
            raise ValueError(
                f"X has {len(proba)} rows and y has {len(y)}. Calibration needs at "
                "least one row, and a label for each."
            )
        classes = np.asarray(model.classes_)
        rng = make_generator(self._random_state)
        score = resolve_score(self._score).fit(classes, int(rng.integers(2**31)))
        calibration = Calibration(
            proba,
            y,
            np.zeros_like(y) if groups is None else groups.codes,
            check_classes(classes, "The model's classes_"),
            ["all"] if groups is None else groups.keys,
            score,
            self._levels,
            rng,
            self._allow_empty,
        )
        scores = calibration.scores
        check_row_by_row(
            lambda rows: score.score_labels(proba[rows].astype(np.float64)),
            len(y),
            "conformity_score",
        )
        partition = resolve_partition(self._partition).fit(calibration)
        known = None if groups is None else groups.take(slice(0))
        self._calibrated = _Calibrated(
            model, classes, known, score, partition, scores, dict(predict_params)
        )
        return self

    def _predict(
        self, X: Data, score_params: dict[str, Any] | None, sensitive_features: Data
    ) -> tuple[Floats, Bools]:
        state = self._state
        score = _apply_score_params(state.score, score_params or {})
        proba = predict_proba(state.model, X, state.predict_params)
        groups = self._encode_groups(sensitive_features, len(proba))
        if groups is None or state.groups is None:
            codes: Ints = np.broadcast_to(np.intp(0), len(proba))
            return proba, state.partition.predict_mask(proba, codes, score)

        check_aligned(X=X, sensitive_features=sensitive_features)
        codes = groups.codes_in(state.groups)
        unknown = np.flatnonzero(codes < 0)
        if len(unknown) and self._handle_unknown == "error":
            names = [groups.keys[code] for code in np.unique(groups.codes[unknown])]
            raise ValueError(
                f"sensitive_features holds {preview(names)}, but the known groups are "
                f"{preview(state.groups.keys)}. Calibrate on rows of every group, or "
                "set handle_unknown='full_set'."
            )
        codes[unknown] = 0
        masks = state.partition.predict_mask(proba, codes, score)
        masks[unknown] = True
        return proba, masks


def _apply_score_params(score: BaseScore, params: dict[str, Any]) -> BaseScore:
    for name in params:
        check_option(name, "A key of conformity_score_params", ["include_last_label"])
    include = params.get("include_last_label", "randomized")
    if include not in (True, "randomized"):
        raise ValueError(
            f"include_last_label must be 'randomized' or True; got {include!r}. "
            "Leaving the last label out would cover less than the confidence level."
        )
    return score if include == "randomized" else score._including_last_label()
