"""The scores of all labels, for as many rows as fit in memory."""

import numpy as np

from fair_mapie._core.calibration import Calibration
from fair_mapie._inputs.blocks import row_blocks
from fair_mapie._typing import Floats, Ints

# 64 MB.
MAX_SCORES = 2**23


def sample_by_group(calibration: Calibration, rows: Ints) -> Ints:
    """Return the rows, or as many as fit in memory, taken from the largest groups."""
    budget = MAX_SCORES // len(calibration.classes)
    if len(rows) <= budget:
        return rows
    if calibration.groups.ndim > 1:
        # Favouring one attribute's small groups would bias the others' means.
        return sample_at_random(calibration, rows)
    shuffled = calibration.rng.permutation(rows)
    by_group = shuffled[np.argsort(calibration.groups[shuffled], kind="stable")]
    # The groups take turns to give a row, so that small ones keep all of theirs.
    groups = calibration.groups[by_group]
    turns = np.arange(len(rows)) - groups.searchsorted(groups)
    taken_by_turn = np.bincount(turns).cumsum()
    n_turns = max(1, int(taken_by_turn.searchsorted(budget, side="right")))
    return np.sort(by_group[turns < n_turns])


def sample_at_random(calibration: Calibration, rows: Ints) -> Ints:
    """Return the rows, or a plain random sample of as many as fit in memory."""
    budget = max(1, MAX_SCORES // len(calibration.classes))
    if len(rows) <= budget:
        return rows
    return np.sort(calibration.rng.choice(rows, budget, replace=False))


def score_rows(calibration: Calibration, rows: Ints) -> Floats:
    """Score all labels of the rows. A label that no threshold removes gets -inf."""
    scores = np.empty((len(rows), len(calibration.classes)))
    for part, proba in row_blocks(calibration.proba, rows, checked=True):
        scores[part] = calibration.score.score_labels(proba)
    if not calibration.allow_empty:
        scores[np.arange(len(rows)), scores.argmin(axis=1)] = -np.inf
    return scores
