"""From scores to mean set sizes and back, by a curve for each group."""

import numpy as np

from fair_mapie._core.calibration import Calibration
from fair_mapie._core.ranks import count_below
from fair_mapie._core.rule import Rule
from fair_mapie._typing import Floats, Ints
from fair_mapie.conformity_scores._base import TOLERANCE
from fair_mapie.partitions._equal_size.scale import SizeScale, sample_rows, score_rows


class SizeCurves(SizeScale):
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

    def apply_to_true_labels(
        self, calibration: Calibration, rows: Ints, groups: Ints
    ) -> Floats:
        return self.apply(calibration.scores[rows], calibration.proba, groups)

    def score_thresholds(self, rule: Rule, calibration: Calibration) -> Floats:
        sizes = rule.target.thresholds
        return self.to_thresholds(
            np.broadcast_to(
                sizes.max(axis=0) if len(sizes) != len(self._curves) else sizes,
                (len(self._curves), sizes.shape[1]),
            )
        )

    def apply(self, scores: Floats, proba: Floats, groups: Ints) -> Floats:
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
