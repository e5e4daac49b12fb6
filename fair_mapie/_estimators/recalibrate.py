"""Whether to recalibrate the probabilities, and which rows teach the map."""

from typing import Any, NamedTuple

import numpy as np

from fair_mapie._core.ranks import rows_for_steady_threshold
from fair_mapie._estimators.sample import Sample
from fair_mapie._estimators.settings import Settings
from fair_mapie._inputs.blocks import average, read_rows, row_blocks
from fair_mapie._inputs.parameters import make_generator
from fair_mapie._inputs.people import count_people, split_people
from fair_mapie._models.fitted import Models
from fair_mapie._models.memory import recall
from fair_mapie._models.recalibration import (
    Recalibration,
    keep_class_mix,
    learn_recalibration,
)
from fair_mapie._models.splitting import Splits
from fair_mapie._typing import Floats, Ints, Seed


class Recalibrated(NamedTuple):
    """The calibration rows' probabilities, and the maps that they went through."""

    proba: Floats
    # One for each fold, or one for all models. None at all if nothing was changed.
    maps: tuple[Recalibration, ...] = ()
    # As in `Calibration`.
    reserved: Ints | None = None


def recalibrate(
    settings: Settings,
    models: Models,
    sample: Sample,
    proba: Floats,
    random_state: Seed,
    splits: Splits | None,
    memory: Any = None,
) -> Recalibrated:
    """Improve the probabilities, if the settings ask for it and rows can be spared."""
    folds = None if splits is None else splits.folds
    is_wanted = bool(settings.recalibrate)
    if settings.recalibrate == "auto":
        # With two classes, a zero has one label to rule out, and no order to mend.
        is_wanted = proba.shape[1] > 2 and proba.min() <= 0 and _has_zeros(proba, folds)
    if not is_wanted:
        return Recalibrated(proba)

    n_people = count_people(sample.people, len(proba))
    to_spare = n_people - rows_for_steady_threshold(settings.levels.min())
    n_teaching = min(n_people // 3, to_spare)
    if n_teaching < 1:
        return Recalibrated(proba)
    # A stream of its own, apart from that of the score and the partition.
    rng = make_generator(random_state).spawn(1)[0]
    teaching, _ = split_people(sample.people, len(proba), n_teaching, rng)

    # A class's own terms can memorize a person, or a stretch of time, whose other rows
    # set the thresholds. Of a model that was trained elsewhere, we can't tell.
    per_class = splits is not None or settings.recalibrate != "auto"
    if models.fingerprint is not None and models.fingerprint.in_time_order:
        per_class = False
    if folds is None:
        only_map = _learn(sample, proba, teaching, per_class, memory)
        return Recalibrated(_apply(only_map, proba), (only_map,), teaching)

    # A fold's own rows teach its map. The other folds' models have seen this fold, and
    # a map that was learned from their probabilities can lose ten points of coverage.
    maps = []
    improved = np.empty(proba.shape)
    for fold in range(folds.max() + 1):
        own = folds == fold
        maps.append(_learn(sample, proba, teaching[own[teaching]], per_class, memory))
        improved[own] = _apply(maps[-1], proba[own])
    return Recalibrated(improved, tuple(maps), teaching)


def apply_maps(maps: tuple[Recalibration, ...], probas: list[Floats]) -> list[Floats]:
    """Treat the models' probabilities for new rows as calibration treated its own."""
    if not maps:
        return probas
    if len(maps) == 1:
        return [_apply(maps[0], average(probas))]
    return [_apply(own, proba) for own, proba in zip(maps, probas, strict=True)]


def _has_zeros(proba: Floats, folds: Ints | None) -> bool:
    """Tell whether a model rules out a class for some rows, but not for all.

    A column of zeros is ours, and stands for a class that was too rare to train on.
    """
    if folds is not None:
        return any(_has_zeros(proba[folds == fold], None) for fold in np.unique(folds))
    n_zeros = sum((block == 0).sum(axis=0) for _, block in row_blocks(proba))
    return bool(np.any((n_zeros > 0) & (n_zeros < len(proba))))


def _learn(
    sample: Sample, proba: Floats, rows: Ints, per_class: bool, memory: Any
) -> Recalibration:
    rows = rows[sample.y[rows] < len(sample.classes)]
    weights = np.ones(len(rows))
    if sample.people is not None:
        weights = 1 / np.bincount(sample.people)[sample.people[rows]]
    if sample.weights is not None and len(rows):
        own = sample.weights[rows]
        # On this scale they add up to the number of people that they are worth.
        weights = weights * own * (weights @ own) / (weights @ own**2)
    proba = read_rows(proba, rows)
    teaching = proba, sample.y[rows], weights, per_class

    def learn() -> Recalibration:
        return keep_class_mix(learn_recalibration(*teaching), proba, weights)

    return recall(memory, learn, "recalibration", teaching)


def _apply(recalibration: Recalibration, proba: Floats) -> Floats:
    improved = np.empty(proba.shape)
    for rows, block in row_blocks(proba):
        improved[rows] = recalibration.apply(block)
    return improved
