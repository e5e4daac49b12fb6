"""From scores to mean set sizes and back, by a curve for each group."""

import numpy as np

from fair_mapie._core.calibration import Calibration
from fair_mapie._core.ranks import count_below
from fair_mapie._inputs import row_blocks
from fair_mapie._typing import Floats, Ints
from fair_mapie.conformity_scores._base import TOLERANCE

# A scale is learned from a score for each label of each of its rows: 64 MB at most.
MAX_SCORES = 2**23


def sample_rows(calibration: Calibration, rows: Ints, strata: Ints) -> Ints:
    """Return the rows, or as many as fit in memory, taken from the largest strata."""
    budget = MAX_SCORES // len(calibration.classes)
    if len(rows) <= budget:
        return rows
    order = calibration.rng.permutation(len(rows))
    order = order[np.argsort(strata[order], kind="stable")]
    turns = np.arange(len(rows)) - strata[order].searchsorted(strata[order])
    last_turn = int(np.bincount(turns).cumsum().searchsorted(budget, side="right")) - 1
    return np.sort(rows[order[turns <= max(last_turn, 0)]])


def score_rows(calibration: Calibration, rows: Ints) -> Floats:
    """Score all labels of the rows. A label that no threshold removes gets -inf."""
    scores = np.empty((len(rows), len(calibration.classes)))
    for part, block in row_blocks(calibration.proba, rows, checked=True):
        scores[part] = calibration.score.score_labels(block)
    if not calibration.allow_empty:
        scores[np.arange(len(rows)), scores.argmin(axis=1)] = -np.inf
    return scores


class SizeCurves:
    """For each group, the mean number of labels with a score below a given one."""

    def __init__(self, calibration: Calibration, rows: Ints) -> None:
        groups, self._n_classes = calibration.groups, len(calibration.classes)
        rows = sample_rows(calibration, rows, groups[rows])
        by_group = _positions_by_group(groups[rows], len(calibration.group_keys))
        scores = score_rows(calibration, rows[np.concatenate(by_group)])
        ends = np.cumsum([len(own) for own in by_group])
        # A group without rows borrows a curve from a few hundred of the others'.
        borrowed = np.sort(scores[:: 1 + len(rows) // 256], axis=None)
        self._curves = [
            part.ravel() if len(part) else borrowed
            for part in np.split(scores, ends[:-1])
        ]
        for curve in self._curves:
            curve.sort()

    def to_sizes(self, scores: Floats, groups: Ints) -> Floats:
        """Return the mean size at which each score, of shape (n, any), enters."""
        sizes = np.empty(scores.shape)
        by_group = _positions_by_group(groups, len(self._curves))
        for curve, own in zip(self._curves, by_group, strict=True):
            n_rows = max(len(curve) // self._n_classes, 1)
            sizes[own] = count_below(curve, scores[own] - TOLERANCE) / n_rows
        return sizes

    def to_thresholds(self, sizes: Floats) -> Floats:
        """Return each group's largest scores that enter at its row of `sizes`."""
        thresholds = np.full(sizes.shape, np.inf)
        for curve, size, threshold in zip(self._curves, sizes, thresholds, strict=True):
            n_rows = len(curve) // self._n_classes
            # Without the margin, (c / n) * n can fall just short of c and lose a label.
            places = (size.clip(0, self._n_classes) * n_rows + 1e-6).astype(np.intp)
            inside = places < len(curve)
            threshold[inside] = curve[places[inside]]
        return thresholds


def _positions_by_group(groups: Ints, n_groups: int) -> list[Ints]:
    order = np.argsort(groups.astype(np.min_scalar_type(n_groups)), kind="stable")
    return np.split(order, np.bincount(groups, minlength=n_groups).cumsum()[:-1])
