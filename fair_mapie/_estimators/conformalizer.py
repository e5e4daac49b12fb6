"""The core: from probabilities to sets. It holds arrays, and never sees a model."""

from collections.abc import Iterable
from copy import copy
from itertools import accumulate
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from fair_mapie._core.ranks import rows_needed
from fair_mapie._estimators.diagnostics import warn_of_coarse_probabilities
from fair_mapie._inputs import (
    Groups,
    check_classes,
    check_levels,
    check_option,
    check_row_by_row,
    choose_groups,
    encode_groups,
    make_generator,
    preview,
)
from fair_mapie._inputs.blocks import read_rows
from fair_mapie._inputs.people import count_people
from fair_mapie._typing import Bools, Data, Floats, Ints, Seed
from fair_mapie.conformity_scores._resolve import apply_score_params, resolve_score
from fair_mapie.partitions import BasePartition, Calibration
from fair_mapie.partitions._resolve import resolve_partition


class Conformalizer:
    """The conformal settings, checked. `fit` returns a copy with all fitted state."""

    classes: np.ndarray[Any, Any]
    # The order of the labels, if y was an ordered categorical.
    label_order: list[Any] | None
    # The groups that calibration knew, without rows.
    known_groups: Groups | None
    scores: Floats

    def __init__(
        self,
        partition: str | BasePartition,
        confidence_level: float | Iterable[float],
        conformity_score: Any,
        allow_empty: bool = True,
        handle_unknown: Literal["error", "full_set"] = "error",
        n_jobs: int | None = None,
    ) -> None:
        check_option(allow_empty, "allow_empty", [True, False])
        check_option(handle_unknown, "handle_unknown", ["error", "full_set"])
        self.levels = check_levels(confidence_level)
        self.has_level_axis = np.iterable(confidence_level)
        self.score = resolve_score(conformity_score)
        self.partition = resolve_partition(partition)
        self.allow_empty = allow_empty
        self.handle_unknown = handle_unknown
        self.n_jobs = n_jobs

    def read_groups(
        self,
        sensitive_features: Data,
        n_rows: int,
        X: Data = None,
        sensitive_columns: Data = None,
    ) -> Groups | None:
        """Encode the groups for calibration, if the partition uses them."""
        if not self.partition.uses_groups:
            return None
        groups = self._encode(
            choose_groups(X, sensitive_features, sensitive_columns), n_rows
        )
        for attribute in self._attributes(groups):
            attribute.check_not_identifier()
        return groups

    def check_problem(
        self,
        classes: Data,
        label_order: list[Any] | None,
        groups: Groups | None,
        people: Ints | None,
    ) -> None:
        """Refuse settings that can't work on this problem, before a model trains."""
        self.partition.check_settings(len(classes), len(self._keys(groups)))
        resolve_score(self.score).fit(_with_order(classes, label_order), 0)
        needed = rows_needed(self.levels.min())
        if people is not None and (count := count_people(people, 0)) < needed:
            raise ValueError(
                f"groups leaves {count} people for calibration, and level "
                f"{self.levels.min()} needs {needed}, however many rows they have. Add "
                "people, hold out more of them, or set cv=5 so that all calibrate."
            )

    def fit(
        self,
        proba: Floats,
        y: Ints,
        classes: np.ndarray[Any, Any],
        groups: Groups | None,
        random_state: Seed,
        *,
        label_order: list[Any] | None = None,
        people: Ints | None = None,
        folds: Ints | None = None,
        condition: str = "",
    ) -> Self:
        """Calibrate on rows that the models behind `proba` didn't see."""
        if len(y) != len(proba) or not len(y):
            raise ValueError(
                f"X has {len(proba)} rows and y has {len(y)}. Calibration needs at "
                "least one row, and a label for each."
            )
        labels = check_classes(classes, "The model's classes_")
        self.check_problem(classes, label_order, groups, people)
        rng = make_generator(random_state)
        score = resolve_score(self.score)
        score = score.fit(_with_order(classes, label_order), int(rng.integers(2**31)))
        attributes = [] if groups is None else self._attributes(groups)
        calibration = Calibration(
            proba,
            y,
            _positions([a.codes for a in attributes], attributes, len(y)),
            labels,
            self._keys(groups),
            score,
            self.levels,
            rng,
            self.allow_empty,
            people,
            folds,
            condition,
            self.n_jobs,
        )
        fitted = copy(self)
        fitted.scores = calibration.scores
        head = read_rows(proba[:8])
        check_row_by_row(
            lambda rows: score.score_labels(head[rows]), len(head), "conformity_score"
        )
        fitted.partition = resolve_partition(self.partition).fit(calibration)
        warn_of_coarse_probabilities(calibration)
        fitted.score, fitted.classes, fitted.label_order = score, classes, label_order
        fitted.known_groups = None if groups is None else groups.take(slice(0))
        return fitted

    def predict_masks(
        self,
        probas: list[Floats],
        sensitive_features: Data,
        score_params: dict[str, Any] | None = None,
    ) -> Bools:
        """Return sets of shape (n_samples, n_classes, n_levels)."""
        score = apply_score_params(self.score, score_params or {})
        groups, unknown = self._locate(sensitive_features, len(probas[0]))
        masks = self.partition.predict_mask(probas, groups, score, self.n_jobs)
        if unknown is not None:
            masks[unknown] = True
        return masks

    def p_values(self, probas: list[Floats], sensitive_features: Data) -> Floats:
        """Return p-values of shape (n_samples, n_classes)."""
        groups, unknown = self._locate(sensitive_features, len(probas[0]))
        p = self.partition.p_values(probas, groups, self.score, self.n_jobs)
        if unknown is not None:
            p[unknown] = 1
        return p

    def _encode(self, sensitive_features: Data, n_rows: int) -> Groups:
        if sensitive_features is None:
            when = "" if self.partition.blind else ", and at prediction"
            can_be_blind = self.partition.get_params().get("blind") is False
            raise ValueError(
                f"The partition {self.partition!r} needs each row's group in fit or "
                f"conformalize{when}. Pass sensitive_features, or give "
                "FairConformalClassifier its sensitive_columns and fit again."
                + " With blind=True, prediction needs no groups."
                * can_be_blind
            )
        return encode_groups(sensitive_features, n_rows)

    def _attributes(self, groups: Groups, like: Groups | None = None) -> list[Groups]:
        return [groups] if self.partition.intersect else groups.apart(like)

    def _keys(self, groups: Groups | None) -> list[Any]:
        if groups is None:
            return ["all"]
        attributes = self._attributes(groups)
        if len(attributes) == 1:
            return groups.keys
        return [(a.names[0], key) for a in attributes for key in a.keys]

    def _locate(
        self, sensitive_features: Data, n_rows: int
    ) -> tuple[Ints, Ints | None]:
        """Return the rows' positions in the known groups, and the rows without one."""
        if self.known_groups is None or not self.partition.predicts_with_groups:
            return _positions([], [], n_rows), None
        groups = self._encode(sensitive_features, n_rows)
        known = self._attributes(self.known_groups)
        columns, unknown = [], []
        for own, old in zip(
            self._attributes(groups, self.known_groups), known, strict=True
        ):
            codes = own.codes_in(old)
            rows = np.flatnonzero(codes < 0)
            if len(rows) and self.handle_unknown == "error":
                names = [own.keys[code] for code in np.unique(own.codes[rows])]
                raise ValueError(
                    f"sensitive_features holds {preview(names)}, but the known groups "
                    f"are {preview(old.keys)}. Calibrate on rows of every group, or "
                    "set handle_unknown='full_set' and fit again."
                )
            codes[rows] = 0
            columns.append(codes)
            unknown.append(rows)
        return _positions(columns, known, n_rows), np.concatenate(unknown)


def _positions(columns: list[Ints], attributes: list[Groups], n_rows: int) -> Ints:
    """Number the groups of all attributes in one sequence."""
    if not columns:
        # Zeros that take no memory.
        return np.ndarray(n_rows, np.intp, bytes(8), strides=(0,))
    if len(columns) == 1:
        return columns[0]
    starts = [0, *accumulate(len(attribute.keys) for attribute in attributes[:-1])]
    return np.column_stack(columns) + starts


def _with_order(classes: Data, order: list[Any] | None) -> Data:
    if order is None or not set(classes) <= set(order):
        return classes
    return pd.Categorical(classes, categories=order, ordered=True)
