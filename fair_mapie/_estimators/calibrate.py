"""The one route to thresholds, for both estimators and for `compare_partitions`."""

from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np

from fair_mapie._core.calibration import Calibration, no_groups
from fair_mapie._core.ranks import rows_needed
from fair_mapie._core.rule import Rule
from fair_mapie._estimators.attributes import encode_attributes
from fair_mapie._estimators.diagnostics import warn_of_coarse_probabilities
from fair_mapie._estimators.group_index import GroupIndex, Located
from fair_mapie._estimators.recalibrate import (
    Recalibrated,
    apply_maps,
    recalibrate_rows,
)
from fair_mapie._estimators.sample import Sample
from fair_mapie._estimators.settings import Settings
from fair_mapie._inputs import check_classes, make_generator, to_list
from fair_mapie._inputs.blocks import read_rows
from fair_mapie._inputs.groups import warn_of_missing
from fair_mapie._inputs.people import count_people
from fair_mapie._models.recalibration import Recalibration
from fair_mapie._typing import Bools, Data, Floats, Ints, Seed
from fair_mapie.conformity_scores import BaseScore
from fair_mapie.conformity_scores._checks import check_score
from fair_mapie.conformity_scores._resolve import apply_score_params, fit_score
from fair_mapie.partitions import BasePartition
from fair_mapie.partitions._base import check_design, intersects, is_blind, pose
from fair_mapie.partitions._resolve import resolve_partition


@dataclass(frozen=True)
class Calibrated:
    """What calibration found. It sees no model.

    Its methods take probabilities that have been through `recalibrations`.
    """

    settings: Settings
    classes: np.ndarray[Any, Any]
    label_order: list[Any] | None
    # None if the partition doesn't use groups.
    group_index: GroupIndex | None
    recalibrations: tuple[Recalibration, ...]
    score: BaseScore
    rule: Rule
    # For users to read. Prediction doesn't, so nothing that they set changes a set.
    partition: BasePartition
    # The calibration rows' scores, for MAPIE's tools. A pickle leaves them out.
    row_scores: Floats | None

    @property
    def reads_groups(self) -> bool:
        """Whether the groups are needed at prediction."""
        return self.group_index is not None and not self.rule.placement.blind

    def predict_masks(
        self,
        probas: list[Floats],
        rows: Located,
        score_params: dict[str, Any] | None = None,
    ) -> Bools:
        """Return sets of shape (n_samples, n_classes, n_levels)."""
        score = apply_score_params(self.score, score_params or {})
        masks = self.rule.predict_masks(
            probas, rows.groups, score, rows.possibilities, self.settings.n_jobs
        )
        if rows.is_unknown is not None:
            masks[rows.is_unknown] = True
        return masks

    def p_values(self, probas: list[Floats], rows: Located) -> Floats:
        """Return p-values of shape (n_samples, n_classes)."""
        p = self.rule.p_values(
            probas, rows.groups, self.score, rows.possibilities, self.settings.n_jobs
        )
        if rows.is_unknown is not None:
            p[rows.is_unknown] = 1
        return p

    def locate(self, features: Data, n_rows: int) -> Located:
        """Number new rows' groups, if the rule reads them."""
        if self.group_index is None or not self.reads_groups:
            return Located(no_groups(n_rows))
        partition = self.settings.partition
        groups = encode_attributes(partition, n_rows, features)
        allow_unknown = self.settings.handle_unknown == "full_set"
        located = self.group_index.locate(groups, allow_unknown, blind=False)
        # If calibration had missing values too, it gave this warning.
        has_missing = located.possibilities is not None
        if has_missing and self.group_index.known.is_complete.all():
            warn_of_missing(groups, intersects(partition))
        return located

    def __getstate__(self) -> dict[str, Any]:
        # The rule has all that prediction needs, without the order of the rows.
        return vars(self) | {"row_scores": None}


def check_problem(
    settings: Settings, sample: Sample, has_folds: bool
) -> GroupIndex | None:
    """Refuse settings that can't work on these rows. No model is needed to tell.

    Return the groups that were checked, if there are any.
    """
    index, groups = None, ["all"]
    if sample.attributes is not None:
        index = GroupIndex.of(sample.attributes, settings.partition)
        groups = index.keys
    partition = copy(settings.partition)
    pose(partition, to_list(sample.classes), groups, settings.levels)
    check_design(
        partition, has_folds, sample.may_balance and sample.weights is not None
    )
    # A score checks its settings when it is fitted.
    fit_score(settings.score, sample.ordered_classes, 0)

    if sample.people is not None:
        level = settings.levels.min()
        n_people = count_people(sample.people, len(sample.y))
        if n_people < rows_needed(level):
            raise ValueError(
                f"groups leaves {n_people} people for calibration, and level {level} "
                f"needs {rows_needed(level)}, however many rows they have. Add "
                "people, hold out more of them, or set cv=5 so that all calibrate."
            )
    return index


def calibrate(
    settings: Settings,
    sample: Sample,
    proba: Floats,
    random_state: Seed,
    folds: Ints | None = None,
    condition: str = "",
    recalibrated: Recalibrated | None = None,
    memory: Any = None,
) -> Calibrated:
    """Calibrate on rows that the models behind `proba` didn't see.

    `folds` and `condition` are as in `Calibration`. `recalibrated` saves repeating that
    step, where several partitions are calibrated on the same rows.
    """
    if len(sample.y) != len(proba) or not len(proba):
        raise ValueError(
            f"X has {len(proba)} rows and y has {len(sample.y)}. Calibration needs at "
            "least one row, and a label for each."
        )
    labels = check_classes(sample.classes, "The model's classes_")
    index = check_problem(settings, sample, folds is not None)

    if recalibrated is None:
        recalibrated = recalibrate_rows(
            settings, sample, proba, random_state, folds, memory
        )
    raw, proba, maps = proba, recalibrated.proba, recalibrated.maps

    def proba_by_fold(rows: Ints) -> list[Floats]:
        return apply_maps(maps, [raw[rows]] * len(maps))

    rng = make_generator(random_state)
    score_seed = int(rng.integers(2**31))
    score = fit_score(settings.score, sample.ordered_classes, score_seed)
    check_score(score, read_rows(proba[:8]))

    located = Located(no_groups(len(proba)))
    stand_ins: Ints = np.empty(0, dtype=np.intp)
    if index is not None and sample.attributes is not None:
        blind = is_blind(settings.partition)
        located = index.locate(sample.attributes, allow_unknown=False, blind=blind)
        stand_ins = index.stand_ins

    calibration = Calibration(
        proba=proba,
        y=_known_labels(sample, proba),
        groups=located.groups,
        classes=labels,
        group_keys=["all"] if index is None else index.keys,
        score=score,
        levels=settings.levels,
        rng=rng,
        allow_empty=settings.allow_empty,
        people=sample.people,
        folds=folds,
        condition=condition,
        n_jobs=settings.n_jobs,
        reserved=recalibrated.reserved,
        weights=sample.weights,
        may_balance=sample.may_balance,
        is_new=sample.is_new,
        stand_ins=stand_ins,
        possibilities=located.possibilities,
        proba_by_fold=proba_by_fold if len(maps) > 1 else None,
    )
    # This pass over all rows validates the probabilities, which later ones rely on.
    row_scores = calibration.scores
    if calibration.reserved is not None:
        row_scores = np.delete(row_scores, calibration.reserved)
    partition = resolve_partition(settings.partition).fit(calibration)
    if partition.rule_.target.aims_at_coverage:
        warn_of_coarse_probabilities(calibration)
    return Calibrated(
        settings=settings,
        classes=sample.classes,
        label_order=sample.label_order,
        group_index=index,
        recalibrations=recalibrated.maps,
        score=score,
        rule=partition.rule_,
        partition=partition,
        row_scores=row_scores,
    )


def _known_labels(sample: Sample, proba: Floats) -> Ints:
    """Give each row with a new label its least probable one, which is nearly a miss."""
    is_new = sample.is_new
    if is_new is None:
        return sample.y
    y = sample.y.copy()
    y[is_new] = proba[is_new].argmin(axis=1)
    return y
