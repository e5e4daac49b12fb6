"""The one route to thresholds, for both estimators and for `compare_partitions`."""

from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np

from fair_mapie._compat import count_rows
from fair_mapie._core.calibration import Calibration
from fair_mapie._core.ranks import rows_needed
from fair_mapie._estimators.diagnostics import warn_of_coarse_probabilities
from fair_mapie._estimators.group_index import (
    GroupIndex,
    check_attributes,
    read_attributes,
)
from fair_mapie._estimators.predictor import Predictor
from fair_mapie._estimators.recalibrate import Recalibrated, apply_maps, recalibrate
from fair_mapie._estimators.sample import Metadata, Sample, keep, read_sample
from fair_mapie._estimators.settings import Settings
from fair_mapie._inputs.blocks import average, read_rows
from fair_mapie._inputs.encoding import choose_groups
from fair_mapie._inputs.groups import Groups, warn_of_missing
from fair_mapie._inputs.labels import check_classes
from fair_mapie._inputs.parameters import make_generator, read_caps
from fair_mapie._inputs.people import count_people
from fair_mapie._models.fitted import Models
from fair_mapie._models.splitting import Splits
from fair_mapie._typing import Data, Floats, Ints, Seed
from fair_mapie.conformity_scores._base import check_score
from fair_mapie.conformity_scores._resolve import fit_score
from fair_mapie.partitions import DecideOrDefer
from fair_mapie.partitions._base import prepare
from fair_mapie.partitions._resolve import resolve_partition


def read_for_partition(
    settings: Settings,
    X: Data,
    y: Data,
    metadata: Metadata,
    classes: Data = None,
) -> Sample:
    """Read the user's rows, with the attributes if the partition uses them."""
    # A frozen model may take a dict of arrays.
    n_rows = count_rows(y if isinstance(X, Mapping) else X)
    partition, attributes = settings.partition, None
    if partition.uses_groups:
        given = metadata.sensitive_features
        features = choose_groups(X, given, settings.sensitive_columns)
        attributes = read_attributes(partition, features, n_rows)
    groups, weights = metadata.groups, metadata.sample_weight
    allow_missing = isinstance(partition, DecideOrDefer)
    sample = read_sample(n_rows, y, attributes, groups, weights, classes, allow_missing)
    if sample.attributes is not None:
        check_attributes(sample.attributes, partition.intersect)
        warn_of_missing(sample.attributes, partition.intersect)
    return sample


def conformalize_models(
    settings: Settings,
    models: Models,
    X: Data,
    y: Data,
    metadata: Metadata,
    random_state: Seed,
    earlier: Predictor | None = None,
    known_groups: Groups | None = None,
) -> Predictor:
    """Calibrate trained models on rows that they didn't see.

    These rows may not show all of `known_groups`, or the `earlier` order of the labels.
    """
    for name in [] if earlier is None else earlier.design:
        if getattr(metadata, name) is None:
            plain = "range(n_rows)" if name == "groups" else "np.ones(n_rows)"
            raise ValueError(
                f"The last calibration had {name}, and without it the sets may cover "
                f"far too little. Pass it for these rows too. If they are a plain "
                f"random sample, pass {name}={plain}."
            )
    if count_rows(X) == 0:
        raise ValueError("X has 0 rows. Calibration needs at least one row.")

    sample = read_for_partition(settings, X, y, metadata, models.classes)
    if sample.attributes is not None and known_groups is not None:
        sample = replace(sample, attributes=sample.attributes.including(known_groups))
    if sample.label_order is None and earlier is not None:
        sample = replace(sample, label_order=earlier.label_order)

    X, y, groups = (keep(own, sample.kept) for own in (X, y, metadata.groups))
    proba = average(models.predict_each(X))
    if models.fingerprint is not None:
        models.fingerprint.check_new(X, y, groups)
    return calibrate(settings, models, sample, proba, random_state)


def check_problem(
    settings: Settings, sample: Sample, splits: Splits | None
) -> tuple[GroupIndex | None, Floats | None]:
    """Refuse settings that can't work on these rows. No model is needed to tell.

    Return the groups and the labels' floors, if there are any.
    """
    classes = check_classes(sample.classes, "The model's classes_")
    index, groups = None, ["all"]
    if settings.partition.uses_groups and sample.attributes is not None:
        index = GroupIndex(sample.attributes, settings.partition.intersect)
        groups = index.keys
    floors = None
    if settings.min_label_coverage is not None:
        given = read_caps(settings.min_label_coverage, classes, "min_label_coverage")
        floors = np.nan_to_num(given) if np.any(given > 0) else None
    design = {
        "cv": splits is not None and splits.folds is not None,
        "groups": "groups" in sample.design,
        "sample_weight": sample.weights is not None,
        "training weights": splits is not None and sample.weights is not None,
        "min_label_coverage": floors is not None,
    }
    prepare(copy(settings.partition), classes, groups, settings.levels, design)
    # A score checks its settings when it is fitted.
    fit_score(settings.score, sample.classes, sample.label_order, 0)

    level = settings.levels.min()
    n_people = count_people(sample.people, len(sample.y))
    if sample.people is not None and n_people < rows_needed(level):
        raise ValueError(
            f"groups leaves {n_people} people for calibration, and level {level} "
            f"needs {rows_needed(level)}, however many rows they have. Add "
            "people, hold out more of them, or set cv=5 so that all calibrate."
        )
    return index, floors


def calibrate(
    settings: Settings,
    models: Models,
    sample: Sample,
    proba: Floats,
    random_state: Seed,
    splits: Splits | None = None,
    recalibrated: Recalibrated | None = None,
    memory: Any = None,
) -> Predictor:
    """Calibrate on rows that the models behind `proba` didn't see.

    `splits` are given if the same call trained the models. `recalibrated` saves
    repeating that step, where several partitions are calibrated on the same rows.
    """
    if len(proba) != len(sample.y):
        raise ValueError(
            f"The model gave probabilities for {len(proba)} rows, but y has "
            f"{len(sample.y)}."
        )
    index, floors = check_problem(settings, sample, splits)
    if recalibrated is None:
        recalibrated = recalibrate(
            settings, models, sample, proba, random_state, splits, memory
        )
    improved, maps, reserved = recalibrated

    def proba_by_fold(rows: Ints) -> list[Floats]:
        return apply_maps(maps, [proba[rows]] * len(maps))

    rng = make_generator(random_state)
    seed = int(rng.integers(2**31))
    score = fit_score(settings.score, sample.classes, sample.label_order, seed)
    check_score(score, read_rows(improved[:8]))

    groups: Ints = np.zeros(len(proba), dtype=np.intp)
    candidates = None
    if index is not None and sample.attributes is not None:
        blind = settings.partition.blind
        groups, candidates = index.locate(sample.attributes, False, blind)

    # A row with a new label gets its least probable one, which is nearly a miss.
    is_new = sample.y >= len(sample.classes)
    y = sample.y.copy()
    y[is_new] = improved[is_new].argmin(axis=1)

    calibration = Calibration(
        proba=improved,
        y=y,
        groups=groups,
        classes=check_classes(sample.classes, "classes_"),
        group_keys=["all"] if index is None else index.keys,
        score=score,
        levels=settings.levels,
        rng=rng,
        allow_empty=settings.allow_empty,
        people=sample.people,
        folds=None if splits is None else splits.folds,
        n_jobs=settings.n_jobs,
        reserved=reserved,
        weights=sample.weights,
        cover_unweighted=splits is not None,
        is_new=is_new if is_new.any() else None,
        candidates=candidates,
        floors=floors,
        proba_by_fold=proba_by_fold if len(maps) > 1 else None,
    )
    # This pass over all rows validates the probabilities, which later ones rely on.
    row_scores = calibration.scores
    partition = resolve_partition(settings.partition).fit(calibration)
    if splits is not None and splits.is_users_own:
        partition.guarantee_ += ", if the held-out rows are exchangeable with new ones"
    if partition.rule_.target.aims_at_coverage:
        warn_of_coarse_probabilities(calibration)
    return Predictor(
        settings=settings,
        models=models,
        recalibrations=maps,
        group_index=index,
        rule=partition.rule_,
        partition=partition,
        label_order=sample.label_order,
        design=sample.design,
        row_scores=row_scores if reserved is None else np.delete(row_scores, reserved),
    )
