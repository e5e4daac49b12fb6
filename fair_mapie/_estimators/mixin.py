"""The methods of prediction, which both estimators share."""

from typing import Any, ClassVar

import numpy as np
from sklearn.exceptions import NotFittedError

from fair_mapie._estimators.predictor import Predictor, join
from fair_mapie._inputs.blocks import average, top_columns
from fair_mapie._typing import Bools, Data, Floats
from fair_mapie.partitions import BasePartition


class SetPredictorMixin:
    """The methods of a conformal classifier that has a `predictor_`."""

    predictor_: Predictor

    __metadata_request__predict: ClassVar[dict[str, bool]] = {
        "sensitive_features": True
    }

    def predict(
        self, X: Data, *, sensitive_features: Data = None
    ) -> np.ndarray[Any, Any]:
        """Predict the most probable label, or the one that ``DecideOrDefer`` decides.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Anything that the model takes.
        sensitive_features : array-like of shape (n_samples,) or (n_samples, n_columns)
            The groups. Only a ``DecideOrDefer`` needs them that isn't blind, and has a
            cap above one half.

        Returns
        -------
        y_pred : ndarray of shape (n_samples,)
            The labels.
        """
        predictor = get_predictor(self)
        if predictor.overrules_model:
            return self.predict_set(X, sensitive_features=sensitive_features)[0]
        return self.classes_[top_columns(average(predictor.predict_each(X)))]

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
            sets that are not randomized, and so slightly larger.
        sensitive_features : array-like of shape (n_samples,) or (n_samples, n_columns)
            The groups, if the partition needs them at prediction.

        Returns
        -------
        y_pred : ndarray of shape (n_samples,)
            The labels, as from `predict`.
        y_set : ndarray of shape (n_samples, n_classes, n_levels)
            True where the label is in the set. Columns follow `classes_`.
        """
        predictor = get_predictor(self)
        rule = predictor.rule_for(conformity_score_params)
        columns, masks = [], []
        for part in predictor.parts(X, sensitive_features):
            masks.append(rule.predict_masks(*part, predictor.settings.n_jobs))
            columns.append(predictor.choose_columns(part[0], masks[-1]))
        return self.classes_[join(columns)], join(masks)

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
            The groups, if the partition needs them at prediction.

        Returns
        -------
        mask : ndarray of shape (n_samples, n_classes)
            True where the label is in the set. Columns follow `classes_`. There is a
            third axis if `confidence_level` is a list.
        """
        return get_predictor(self).predict_mask(
            X, sensitive_features, conformity_score_params
        )

    def predict_label_lists(
        self, X: Data, *, sensitive_features: Data = None
    ) -> list[list[Any]]:
        """Predict each set as a list of labels, to show to a person.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Anything that the model takes.
        sensitive_features : array-like of shape (n_samples,) or (n_samples, n_columns)
            The groups, if the partition needs them at prediction.

        Returns
        -------
        sets : list of n_samples lists
            Each row's labels, the most probable first.
        """
        return get_predictor(self).predict_label_lists(X, sensitive_features)

    def p_values(self, X: Data, *, sensitive_features: Data = None) -> Floats:
        """Give each label its conformal p-value, if the partition has them.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Anything that the model takes.
        sensitive_features : array-like of shape (n_samples,) or (n_samples, n_columns)
            The groups, if the partition needs them at prediction.

        Returns
        -------
        p : ndarray of shape (n_samples, n_classes)
            A set holds the labels with p above 1 - `confidence_level`, and the top
            label if that leaves none and `allow_empty` is False.
        """
        predictor = get_predictor(self)
        rule, n_jobs = predictor.rule, predictor.settings.n_jobs
        parts = predictor.parts(X, sensitive_features)
        return join([rule.p_values(*part, n_jobs) for part in parts])

    @property
    def classes_(self) -> np.ndarray[Any, Any]:
        """The labels of the sets' columns, of shape (n_classes,)."""
        return get_predictor(self).models.classes

    @property
    def partition_(self) -> BasePartition:
        """The fitted partition, with its cells and thresholds."""
        return get_predictor(self).partition

    @property
    def guarantee_(self) -> str:
        """Where coverage holds for this fit, and what of that is proved."""
        return self.partition_.guarantee_


def get_predictor(estimator: SetPredictorMixin) -> Predictor:
    """Return an estimator's fitted state, or refuse one that has none."""
    predictor = getattr(estimator, "predictor_", None)
    if predictor is None:
        raise NotFittedError(
            f"This {type(estimator).__name__} is not fitted yet: it has no thresholds. "
            "Call fit, or conformalize if the model is already trained."
        )
    return predictor
