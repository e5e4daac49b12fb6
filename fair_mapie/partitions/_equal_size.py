"""The partition that gives every group the same mean set size."""

from typing import Literal

import numpy as np

from fair_mapie._inputs import check_option, row_blocks
from fair_mapie._typing import Bools, Floats, Ints
from fair_mapie.conformity_scores._base import TOLERANCE
from fair_mapie.partitions._calibration import Calibration
from fair_mapie.partitions._mondrian import ByGroup
from fair_mapie.partitions._thresholds import conformal_thresholds

# The curves hold a score for each label of each of their rows: 64 MB at most.
MAX_CURVE_SCORES = 2**23


class EqualSetSize(ByGroup):
    """Thresholds that give all groups one mean set size. Alias: ``"equal_set_size"``.

    The calibration rows give each group a curve of mean size against threshold, and
    the smallest common size that covers enough. It needs the groups at prediction too.
    Heavily tied probabilities limit how equal the sizes can get.

    Parameters
    ----------
    guarantee : {"per_group", "marginal"}, default="per_group"
        ``"per_group"`` covers each group, and so gives everyone the size that the
        hardest group needs: compare `target_size_` with `needed_sizes_` for the cost.
        A group with too few rows (under 19 at level 0.9) gets full sets, and doesn't
        raise the size for the others.
        ``"marginal"`` covers overall with smaller sets, but can leave a hard group
        well below the level.

    Attributes
    ----------
    target_size_ : ndarray of shape (n_levels,)
        The mean set size that every group gets; tied scores can add to it.
    needed_sizes_ : ndarray of shape (n_groups, n_levels)
        The mean size that each group needs for its own coverage; infinite where it
        has too few rows to tell. :class:`BasePartition` lists the rest.

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from fair_mapie import FairConformalClassifier
    >>> from fair_mapie.metrics import set_size_difference
    >>> from fair_mapie.partitions import EqualSetSize
    >>> X, y = make_classification(20_000, n_classes=5, n_informative=6, random_state=0)
    >>> group = X[:, 0] > 0
    >>> clf = FairConformalClassifier(GaussianNB(), EqualSetSize(), random_state=0)
    >>> clf = clf.fit(X, y, sensitive_features=group)
    >>> mask = clf.predict_mask(X, sensitive_features=group)
    >>> set_size_difference(y, mask, sensitive_features=group) < 0.1
    True
    """

    def __init__(
        self, guarantee: Literal["per_group", "marginal"] = "per_group"
    ) -> None:
        self.guarantee = guarantee

    def _check_settings(self, n_classes: int, n_groups: int) -> None:
        check_option(self.guarantee, "guarantee", ["per_group", "marginal"])

    def _describe_guarantee(self) -> str:
        return "in each group" if self.guarantee == "per_group" else "overall"

    def _calibrate(self, calibration: Calibration) -> tuple[Floats, Ints]:
        n_rows, n_classes = calibration.proba.shape
        per_group, most = self.guarantee == "per_group", MAX_CURVE_SCORES // n_classes
        curve_rows, rows = calibration.split(
            min(n_rows if per_group else n_rows // 2, most)
        )
        if per_group:
            # No threshold is below ByGroup's, whatever the curves: no split needed.
            rows = np.arange(n_rows)
        scores, curves = calibration.scores, _size_curves(calibration, curve_rows)
        rows, bounds = _order_by_group(calibration, rows)
        needs = np.concatenate(
            [
                _size_at(curve, scores[own], n_classes)
                for curve, own in zip(curves, np.split(rows, bounds), strict=True)
            ]
        )
        self.needed_sizes_, counts = conformal_thresholds(
            needs, calibration.groups[rows], len(curves), self.levels_
        )
        counts[[len(curve) == 0 for curve in curves]] = 0
        too_few = counts[:, None] < [self._rows_needed(level) for level in self.levels_]
        self.needed_sizes_[too_few] = np.inf

        if per_group:
            sizes = self.needed_sizes_.max(axis=0, where=~too_few, initial=0)
            sizes[too_few.all(axis=0)] = np.inf
            # A group that drops out at a higher level must not shrink the sets there.
            rising = np.argsort(self.levels_)
            sizes[rising] = np.maximum.accumulate(sizes[rising])
            self._full_sets = too_few
        else:
            (sizes,), _ = conformal_thresholds(
                needs, np.zeros_like(rows), 1, self.levels_
            )
            self._full_sets = np.isinf(sizes) | [[len(curve) == 0] for curve in curves]
        self.target_size_ = np.minimum(sizes, n_classes)
        thresholds = [_threshold_at(c, self.target_size_, n_classes) for c in curves]
        return np.where(self._full_sets, np.inf, thresholds), counts

    def _rows_needed(self, level: float) -> int:
        needed = super()._rows_needed(level)
        # With fewer rows a group's quantile is its very largest score, and one outlier
        # would set everyone's size.
        return 2 * needed + 1 if self.guarantee == "per_group" else needed

    def _small_cells(self) -> Bools:
        return np.logical_or.reduce(self._full_sets, axis=1)


def _order_by_group(calibration: Calibration, rows: Ints) -> tuple[Ints, Ints]:
    """Return the rows in the order of their groups, and where each later one starts."""
    groups = calibration.groups[rows]
    counts = np.bincount(groups, minlength=len(calibration.group_keys))
    return rows[np.argsort(groups, kind="stable")], counts.cumsum()[:-1]


def _size_curves(calibration: Calibration, rows: Ints) -> list[Floats]:
    """Return for each group the sorted scores of all labels of its rows."""
    rows, bounds = _order_by_group(calibration, rows)
    scores = np.empty((len(rows), len(calibration.classes)))
    for positions, block in row_blocks(calibration.proba, rows, checked=True):
        scores[positions] = calibration.score.score_labels(block)
    if not calibration.allow_empty:
        # One label counts at any threshold.
        scores[np.arange(len(rows)), scores.argmin(axis=1)] = -np.inf
    curves: list[Floats] = [part.ravel() for part in np.split(scores, bounds)]
    for curve in curves:
        curve.sort()
    return curves


def _size_at(curve: Floats, scores: Floats, n_classes: int) -> Floats:
    """Return the mean number of labels with a score below each of `scores`."""
    n_rows = max(len(curve) // n_classes, 1)
    return curve.searchsorted(scores - TOLERANCE) / n_rows


def _threshold_at(curve: Floats, sizes: Floats, n_classes: int) -> Floats:
    """Return the largest scores at which `_size_at` is at most `sizes`."""
    # Without the margin, (c / n) * n can fall just short of c and lose a label.
    places = (sizes * (len(curve) // n_classes) + 1e-6).astype(np.intp)
    inside = places < len(curve)
    thresholds = np.full(len(sizes), np.inf)
    thresholds[inside] = curve[places[inside]]
    return thresholds
