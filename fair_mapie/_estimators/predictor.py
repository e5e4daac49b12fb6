"""Fitted models with their thresholds: from users' rows to sets."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, pairwise
from typing import Any, TypeVar

import numpy as np

from fair_mapie._compat import count_rows
from fair_mapie._estimators.attributes import read_attributes
from fair_mapie._estimators.calibrate import Calibrated, calibrate
from fair_mapie._estimators.group_index import Located
from fair_mapie._estimators.recalibrate import apply_maps
from fair_mapie._estimators.sample import Sample
from fair_mapie._estimators.settings import Settings
from fair_mapie._estimators.weighted_rows import WeightedRows
from fair_mapie._inputs import Groups, check_aligned, choose_groups, is_lazy, take_rows
from fair_mapie._inputs.blocks import average
from fair_mapie._inputs.dask import map_masks
from fair_mapie._models.fingerprint import Fingerprint
from fair_mapie._models.fitted import Models, check_feature_names, feature_names
from fair_mapie._typing import Bools, Data, Floats, Seed

# The steps before an estimator: from X and the groups to what its model takes.
Preprocess = Callable[[Data, Data], Data]
T = TypeVar("T")
# A model gets at least this many probabilities to find in one call.
_MIN_VALUES_IN_PART = 2**17


@dataclass(frozen=True)
class Predictor:
    """All that an estimator predicts from. It is replaced whole, or not at all."""

    models: Models
    calibrated: Calibrated
    # Of "groups" and "sample_weight", those that the calibration depended on.
    design: list[str]
    feature_names: list[str] | None
    sensitive_columns: Data = None
    # The rows that the models were trained on, if that happened here.
    fingerprint: Fingerprint | None = None

    def predict_each(self, X: Data) -> list[Floats]:
        """Return each model's probabilities, recalibrated if calibration's were."""
        check_feature_names(self.feature_names, X)
        return apply_maps(self.calibrated.recalibrations, self.models.predict_each(X))

    def predict_parts(
        self,
        X: Data,
        sensitive_features: Data,
        use: Callable[[list[Floats], Located], T],
        transform: Preprocess | None = None,
    ) -> list[T]:
        """Call `use` with each model's probabilities and the groups, part by part."""
        X, features = self._read(X, sensitive_features, transform)
        parts = self._divide(X)
        if parts is None:
            probas = self.predict_each(X)
            return [use(probas, self.calibrated.locate(features, len(probas[0])))]
        located = self.calibrated.locate(features, count_rows(X))
        results = []
        for rows in parts:
            own_X = take_rows(X, np.arange(rows.start, rows.stop))
            results.append(use(self.predict_each(own_X), located.take(rows)))
        return results

    def predict_mask(
        self,
        X: Data,
        sensitive_features: Data = None,
        score_params: dict[str, Any] | None = None,
        transform: Preprocess | None = None,
    ) -> Bools:
        """Return the sets, lazily for a Dask collection."""
        if is_lazy(X):
            return self._predict_lazily(X, sensitive_features, score_params, transform)
        predict = partial(self.calibrated.predict_masks, score_params=score_params)
        masks = join(self.predict_parts(X, sensitive_features, predict, transform))
        return masks if self.calibrated.settings.has_level_axis else masks[:, :, 0]

    def predict_label_lists(
        self, X: Data, sensitive_features: Data, transform: Preprocess | None = None
    ) -> list[list[Any]]:
        """Return each row's labels, the most probable first."""
        if len(self.calibrated.settings.levels) > 1:
            raise ValueError(
                "confidence_level has several levels, and a list of labels is for one. "
                "Use predict_mask, or fit again with one level."
            )
        parts = self.predict_parts(X, sensitive_features, self._list_labels, transform)
        return list(chain.from_iterable(parts))

    def _read(
        self, X: Data, sensitive_features: Data, transform: Preprocess | None
    ) -> tuple[Data, Data]:
        """Return what the models take, and the groups if they may be read."""
        if is_lazy(X):
            raise TypeError(
                "Only predict_mask takes a Dask collection as X. Compute it first."
            )
        reads_groups = self.calibrated.reads_groups
        if reads_groups:
            # Before any transformer drops the index.
            check_aligned(X=X, sensitive_features=sensitive_features)
        if transform is not None:
            X = transform(X, sensitive_features)
        if not reads_groups:
            return X, None
        return X, choose_groups(X, sensitive_features, self.sensitive_columns)

    def _divide(self, X: Data) -> list[slice] | None:
        """Cut many rows into parts, so that the folds take one model's memory."""
        if self.models.n_members == 1:
            return None
        n_rows = count_rows(X)
        n_values = n_rows * len(self.calibrated.classes)
        n_parts = min(self.models.n_members, n_values // _MIN_VALUES_IN_PART)
        if n_parts <= 1:
            return None
        edges = [n_rows * i // n_parts for i in range(n_parts + 1)]
        return [slice(start, stop) for start, stop in pairwise(edges)]

    def _list_labels(self, probas: list[Floats], located: Located) -> list[list[Any]]:
        mask = self.calibrated.predict_masks(probas, located)[:, :, 0]

        # All sets' labels in one sequence: row after row, and falling within each.
        rows, columns = np.nonzero(mask)
        proba = average(probas)[rows, columns].astype(float)
        order = np.lexsort([-proba, rows])
        classes = np.fromiter(self.calibrated.partition.classes_, dtype=object)
        labels = classes[columns[order]]

        ends = mask.sum(axis=1).cumsum()
        return [own.tolist() for own in np.split(labels, ends)[:-1]]

    def _predict_lazily(
        self,
        X: Data,
        sensitive_features: Data,
        score_params: dict[str, Any] | None,
        transform: Preprocess | None,
    ) -> Bools:
        settings = self.calibrated.settings
        row_shape: tuple[int, ...] = (len(self.calibrated.classes),)
        if settings.has_level_axis:
            row_shape += (len(settings.levels),)
        if not self.calibrated.reads_groups and transform is None:
            sensitive_features = None
        predict = partial(
            self.predict_mask, score_params=score_params, transform=transform
        )
        return map_masks(predict, row_shape, X=X, sensitive_features=sensitive_features)


def join(parts: Sequence[np.ndarray[Any, Any]]) -> np.ndarray[Any, Any]:
    """Join the results for several parts of the rows. One part isn't copied."""
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def check_same_design(
    earlier: Predictor | None, groups: Data, sample_weight: Data
) -> None:
    """Refuse to drop, in silence, the people or weights of the last calibration."""
    if earlier is None:
        return
    if groups is None and "groups" in earlier.design:
        raise ValueError(
            "The last calibration had groups, and without them new people may be "
            "covered far too little. Pass these rows' groups. If nobody has two rows, "
            "pass groups=range(n_rows)."
        )
    if sample_weight is None and "sample_weight" in earlier.design:
        raise ValueError(
            "The last calibration had sample_weight, and without it the population may "
            "be covered far too little. Pass these rows' weights. If they are a plain "
            "random sample, pass sample_weight=np.ones(n_rows)."
        )


def conformalize_models(
    models: Models,
    settings: Settings,
    X: Data,
    y: Data,
    *,
    sensitive_features: Data,
    groups: Data,
    sample_weight: Data,
    random_state: Seed,
    sensitive_columns: Data = None,
    fingerprint: Fingerprint | None = None,
    names: list[str] | None = None,
    known_groups: Groups | None = None,
    label_order: list[Any] | None = None,
) -> Predictor:
    """Calibrate trained models on rows that they didn't see.

    `known_groups` and `label_order` come from an earlier fit, since these rows may not
    show them.
    """
    features = sensitive_features if settings.partition.uses_groups else None
    rows = WeightedRows.read(X, y, features, groups, sample_weight)
    sample = Sample.read(rows, models.classes)
    n_rows = len(sample.y)
    attributes = read_attributes(
        settings.partition, n_rows, rows.sensitive_features, rows.X, sensitive_columns
    )
    if attributes is not None and known_groups is not None:
        attributes = attributes.including(known_groups)
    label_order = sample.label_order or label_order
    is_series = fingerprint is not None and fingerprint.in_time_order
    per_class = settings.recalibrate != "auto" and not is_series
    sample = replace(
        sample, attributes=attributes, label_order=label_order, per_class=per_class
    )

    names = names or feature_names(models.members[0], X)
    check_feature_names(names, X)
    proba = average(models.predict_each(rows.X))
    # Calibration has the better error for rows that are missing or don't match.
    if fingerprint is not None and n_rows > 0 and len(proba) == n_rows:
        fingerprint.check_new(rows.X, rows.y, rows.groups)
    calibrated = calibrate(settings, sample, proba, random_state)
    return Predictor(
        models, calibrated, rows.design, names, sensitive_columns, fingerprint
    )
