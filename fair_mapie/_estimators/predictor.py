"""Fitted models and their conformalizer, and the methods that both estimators share."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.exceptions import NotFittedError

from fair_mapie._estimators.conformalizer import Conformalizer
from fair_mapie._inputs import (
    Groups,
    category_order,
    check_aligned,
    choose_groups,
    encode_labels,
    top_columns,
)
from fair_mapie._inputs.blocks import average
from fair_mapie._inputs.dask import is_lazy, map_masks
from fair_mapie._inputs.people import read_people
from fair_mapie._models.fingerprint import Fingerprint
from fair_mapie._models.fitted import Models
from fair_mapie._typing import Bools, Data, Floats, Seed
from fair_mapie.partitions import BasePartition

# The steps before an estimator: from X and the groups to what its model takes.
Transform = Callable[[Data, Data], Data]


@dataclass(frozen=True)
class Predictor:
    """All that an estimator predicts from. It is replaced whole, or not at all."""

    models: Models
    conformalizer: Conformalizer
    sensitive_columns: Data = None
    # The rows that the models were trained on, if that happened here.
    fingerprint: Fingerprint | None = None

    def conformalize(
        self,
        X: Data,
        y: Data,
        sensitive_features: Data,
        groups: Data,
        random_state: Seed,
        known_groups: Groups | None = None,
        label_order: list[Any] | None = None,
    ) -> Self:
        """Return a copy that is calibrated on rows which the models didn't see."""
        core, models = self.conformalizer, self.models
        codes = encode_labels(y, models.classes)
        attributes = core.read_groups(
            sensitive_features, len(codes), X, self.sensitive_columns
        )
        if attributes and known_groups:
            attributes = attributes.including(known_groups)
        people = read_people(groups, len(codes))
        proba = average(models.predict_each(X))
        if self.fingerprint is not None and len(proba) == len(codes) > 0:
            self.fingerprint.check_new(X, y, groups)
        fitted = core.fit(
            proba,
            codes,
            models.classes,
            attributes,
            random_state,
            label_order=category_order(y) or label_order,
            people=people,
        )
        return replace(self, conformalizer=fitted)

    def read(
        self, X: Data, sensitive_features: Data, transform: Transform | None = None
    ) -> tuple[list[Floats], Data]:
        """Return each model's probabilities, and the groups if they may be read."""
        if is_lazy(X):
            raise TypeError(
                "Only predict_mask takes a Dask collection as X. Compute it first."
            )
        reads_groups = self.conformalizer.partition.predicts_with_groups
        if reads_groups:
            # Before any transformer drops the index.
            check_aligned(X=X, sensitive_features=sensitive_features)
        if transform is not None:
            X = transform(X, sensitive_features)
        if not reads_groups:
            return self.models.predict_each(X), None
        groups = choose_groups(X, sensitive_features, self.sensitive_columns)
        return self.models.predict_each(X), groups

    def predict_mask(
        self,
        X: Data,
        sensitive_features: Data = None,
        score_params: dict[str, Any] | None = None,
        transform: Transform | None = None,
    ) -> Bools:
        """Return the sets, lazily for a Dask collection."""
        core = self.conformalizer
        if is_lazy(X):
            needed = core.partition.predicts_with_groups or transform is not None
            return map_masks(
                partial(
                    self.predict_mask, score_params=score_params, transform=transform
                ),
                (len(core.classes), len(core.levels))[: 1 + core.has_level_axis],
                X=X,
                sensitive_features=sensitive_features if needed else None,
            )
        masks = core.predict_masks(
            *self.read(X, sensitive_features, transform), score_params
        )
        return masks if core.has_level_axis else masks[:, :, 0]

    def predict_label_lists(
        self, X: Data, sensitive_features: Data, transform: Transform | None = None
    ) -> list[list[Any]]:
        """Return each row's labels, the most probable first."""
        if len(self.conformalizer.levels) > 1:
            raise ValueError(
                "confidence_level has several levels, and a list of labels is for one. "
                "Use predict_mask, or fit again with one level."
            )
        probas, groups = self.read(X, sensitive_features, transform)
        mask = self.conformalizer.predict_masks(probas, groups)[:, :, 0]
        rows, columns = np.nonzero(mask)
        order = np.lexsort([-average(probas)[rows, columns].astype(float), rows])
        labels = np.fromiter(self.conformalizer.partition.classes_, dtype=object)
        ends = mask.sum(axis=1).cumsum()
        return [part.tolist() for part in np.split(labels[columns[order]], ends)[:-1]]


class SetPredictorMixin:
    """The methods of a conformal classifier that has a `predictor_`."""

    predictor_: Predictor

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
        proba = average(get_predictor(self).models.predict_each(X))
        return self.classes_[top_columns(proba)]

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
            The most probable labels.
        y_set : ndarray of shape (n_samples, n_classes, n_levels)
            True where the label is in the set. Columns follow `classes_`.
        """
        predictor = get_predictor(self)
        probas, groups = predictor.read(X, sensitive_features)
        masks = predictor.conformalizer.predict_masks(
            probas, groups, conformity_score_params
        )
        return self.classes_[average(probas).argmax(axis=1)], masks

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
        return predictor.conformalizer.p_values(*predictor.read(X, sensitive_features))

    @property
    def classes_(self) -> np.ndarray[Any, Any]:
        """The labels of the sets' columns, of shape (n_classes,)."""
        return get_predictor(self).conformalizer.classes

    @property
    def partition_(self) -> BasePartition:
        """The fitted partition, with its cells and thresholds."""
        return get_predictor(self).conformalizer.partition

    @property
    def guarantee_(self) -> str:
        """Where coverage holds for this fit, and what of that is proved."""
        return self.partition_.guarantee_


def get_predictor(estimator: SetPredictorMixin) -> Predictor:
    """Return an estimator's fitted state, or refuse one that has none."""
    if (predictor := getattr(estimator, "predictor_", None)) is None:
        raise NotFittedError(
            f"This {type(estimator).__name__} is not fitted yet: it has no thresholds. "
            "Call fit, or conformalize if the model is already trained."
        )
    return predictor
