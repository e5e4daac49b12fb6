"""What the two transforms to mean set sizes share."""

from abc import ABC, abstractmethod

import numpy as np

from fair_mapie._core.calibration import Calibration
from fair_mapie._core.rule import Rule
from fair_mapie._core.transform import Transform
from fair_mapie._inputs import row_blocks
from fair_mapie._typing import Floats, Ints

# A scale is learned from a score for each label of each of its rows: 64 MB at most.
MAX_SCORES = 2**23


class SizeScale(Transform, ABC):
    """z is about the mean set size that a row's groups need, to hold the label."""

    def mean_sizes(self, z: Floats) -> Floats:
        """Return the mean set size that each threshold on z gives."""
        return z

    @abstractmethod
    def score_thresholds(self, rule: Rule, calibration: Calibration) -> Floats:
        """Return the rule's thresholds as scores, of shape (n_groups, n_levels)."""


def sample_rows(calibration: Calibration, rows: Ints, strata: Ints) -> Ints:
    """Return the rows, or as many as fit in memory, taken from the largest strata."""
    budget = MAX_SCORES // len(calibration.classes)
    if len(rows) <= budget:
        return rows
    shuffled = calibration.rng.permutation(len(rows))
    order = shuffled[np.argsort(strata[shuffled], kind="stable")]
    # The strata take turns to give a row, so that small ones keep all of theirs.
    first_of_stratum = strata[order].searchsorted(strata[order])
    turns = np.arange(len(rows)) - first_of_stratum
    taken_by_turn = np.bincount(turns).cumsum()
    n_turns = max(1, int(taken_by_turn.searchsorted(budget, side="right")))
    return np.sort(rows[order[turns < n_turns]])


def score_rows(calibration: Calibration, rows: Ints) -> Floats:
    """Score all labels of the rows. A label that no threshold removes gets -inf."""
    scores = np.empty((len(rows), len(calibration.classes)))
    for part, block in row_blocks(calibration.proba, rows, checked=True):
        scores[part] = calibration.score.score_labels(block)
    if not calibration.allow_empty:
        scores[np.arange(len(rows)), scores.argmin(axis=1)] = -np.inf
    return scores
