"""Fitted models with their thresholds: from users' rows to sets."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from fair_mapie._compat import count_rows
from fair_mapie._core.candidates import Candidates
from fair_mapie._core.rule import Rule, no_groups
from fair_mapie._estimators.group_index import GroupIndex, read_attributes
from fair_mapie._estimators.recalibrate import apply_maps
from fair_mapie._estimators.settings import Settings
from fair_mapie._inputs.blocks import average
from fair_mapie._inputs.columns import check_aligned
from fair_mapie._inputs.containers import is_lazy, take_rows
from fair_mapie._inputs.dask import map_masks
from fair_mapie._inputs.encoding import choose_groups
from fair_mapie._inputs.groups import warn_of_missing
from fair_mapie._models.fitted import Models
from fair_mapie._models.recalibration import Recalibration
from fair_mapie._typing import Bools, Data, Floats, Ints
from fair_mapie.conformity_scores._resolve import includes_last_label
from fair_mapie.partitions import BasePartition, DecideOrDefer

# The steps before an estimator: from X and the groups to what its model takes.
Preprocess = Callable[[Data, Data], Data]
# With folds, this many probabilities of each model are held at a time.
_VALUES_IN_PART = 2**18


@dataclass(frozen=True)
class Predictor:
    """All that an estimator predicts from. It is replaced whole, or not at all."""

    settings: Settings
    models: Models
    recalibrations: tuple[Recalibration, ...]
    # None if the partition doesn't use groups.
    group_index: GroupIndex | None
    rule: Rule
    # For users to read. Prediction doesn't, so nothing that they set changes a set.
    partition: BasePartition
    # These two are the `Sample`'s, for a later calibration.
    label_order: list[Any] | None
    design: list[str]
    # The calibration rows' scores, for MAPIE's tools. A pickle leaves them out.
    row_scores: Floats | None

    @property
    def reads_groups(self) -> bool:
        """Whether the groups are needed at prediction."""
        return self.group_index is not None and not self.rule.scorer.blind

    @property
    def overrules_model(self) -> bool:
        """Whether a label can be decided that isn't the most probable."""
        if not isinstance(self.partition, DecideOrDefer):
            return False
        return len(self.models.classes) == 2 and self.partition.max_error_.max() > 0.5

    def predict_each(self, X: Data) -> list[Floats]:
        """Return each model's probabilities, recalibrated if calibration's were."""
        return apply_maps(self.recalibrations, self.models.predict_each(X))

    def locate(self, features: Data, n_rows: int) -> tuple[Ints, Candidates | None]:
        """Number new rows' groups, if the rule reads them."""
        if self.group_index is None or not self.reads_groups:
            return no_groups(n_rows), None
        partition = self.settings.partition
        attributes = read_attributes(partition, features, n_rows)
        allow_unknown = self.settings.handle_unknown == "full_set"
        groups, candidates = self.group_index.locate(attributes, allow_unknown)
        # If calibration had missing values too, it gave this warning.
        if candidates is not None and self.group_index.known.is_complete.all():
            warn_of_missing(attributes, partition.intersect)
        return groups, candidates

    def parts(
        self, X: Data, sensitive_features: Data, transform: Preprocess | None = None
    ) -> Iterator[tuple[list[Floats], Ints, Candidates | None]]:
        """Yield the rule's arguments: with several models, for some rows at a time."""
        if is_lazy(X):
            raise TypeError(
                "Only predict_mask takes a Dask collection as X. Compute it first."
            )
        if self.reads_groups:
            # Before any transformer drops the index.
            check_aligned(X=X, sensitive_features=sensitive_features)
        if transform is not None:
            X = transform(X, sensitive_features)
        if self.reads_groups:
            columns = self.settings.sensitive_columns
            sensitive_features = choose_groups(X, sensitive_features, columns)

        n_parts = 1
        if self.models.n_members > 1:
            n_parts = count_rows(X) * len(self.models.classes) // _VALUES_IN_PART
        if n_parts <= 1:
            probas = self.predict_each(X)
            yield probas, *self.locate(sensitive_features, len(probas[0]))
            return
        groups, candidates = self.locate(sensitive_features, count_rows(X))
        edges = np.linspace(0, len(groups), n_parts + 1, dtype=np.intp)
        for start, stop in pairwise(edges):
            rows = np.arange(start, stop)
            own = None if candidates is None else candidates.take(rows)
            yield self.predict_each(take_rows(X, rows)), groups[rows], own

    def choose_columns(self, probas: list[Floats], masks: Bools) -> Ints:
        """Return the column of each row's decided label, or else of its top one."""
        top = average(probas).argmax(axis=1)
        if not self.overrules_model:
            return top
        is_decided = masks[:, 0, 0] != masks[:, 1, 0]
        return np.where(is_decided, masks[:, 1, 0], top)

    def rule_for(self, score_params: dict[str, Any] | None) -> Rule:
        """Return the rule, given MAPIE's `conformity_score_params`."""
        if score_params and includes_last_label(self.settings.score, score_params):
            return self.rule.including_last_label()
        return self.rule

    def predict_mask(
        self,
        X: Data,
        sensitive_features: Data = None,
        score_params: dict[str, Any] | None = None,
        transform: Preprocess | None = None,
    ) -> Bools:
        """Return the sets, lazily for a Dask collection."""
        if is_lazy(X):
            predict = partial(
                self.predict_mask, score_params=score_params, transform=transform
            )
            if not self.reads_groups and transform is None:
                sensitive_features = None
            shape: tuple[int, ...] = (len(self.models.classes),)
            if self.settings.has_level_axis:
                shape += (len(self.settings.levels),)
            return map_masks(predict, shape, X=X, sensitive_features=sensitive_features)

        rule, n_jobs = self.rule_for(score_params), self.settings.n_jobs
        parts = self.parts(X, sensitive_features, transform)
        masks = join([rule.predict_masks(*part, n_jobs) for part in parts])
        return masks if self.settings.has_level_axis else masks[:, :, 0]

    def predict_label_lists(
        self, X: Data, sensitive_features: Data, transform: Preprocess | None = None
    ) -> list[list[Any]]:
        """Return each row's labels, the most probable first."""
        if len(self.settings.levels) > 1:
            raise ValueError(
                "confidence_level has several levels, and a list of labels is for one. "
                "Use predict_mask, or fit again with one level."
            )
        classes = np.fromiter(self.partition.classes_, dtype=object)
        lists = []
        for part in self.parts(X, sensitive_features, transform):
            mask = self.rule.predict_masks(*part, self.settings.n_jobs)[:, :, 0]
            # All sets' labels in one sequence: row after row, and falling within each.
            rows, columns = np.nonzero(mask)
            proba = average(part[0])[rows, columns].astype(float)
            labels = classes[columns[np.lexsort([-proba, rows])]]
            ends = mask.sum(axis=1).cumsum()
            lists += [own.tolist() for own in np.split(labels, ends)[:-1]]
        return lists

    def __getstate__(self) -> dict[str, Any]:
        # The rule has all that prediction needs, without the order of the rows.
        return vars(self) | {"row_scores": None}


def join(parts: Sequence[np.ndarray[Any, Any]]) -> np.ndarray[Any, Any]:
    """Join the results for several parts of the rows. One part isn't copied."""
    return parts[0] if len(parts) == 1 else np.concatenate(parts)
