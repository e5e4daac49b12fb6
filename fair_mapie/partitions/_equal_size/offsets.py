"""Equal sizes by a learned offset for each row, or, blind, for each of two labels."""

from itertools import pairwise
from typing import Literal

import numpy as np
from scipy.special import expit, logit

from fair_mapie._core.calibration import Calibration
from fair_mapie._core.transform import ROUNDING
from fair_mapie._inputs.blocks import read_rows
from fair_mapie._inputs.people import take
from fair_mapie._typing import Floats, Ints
from fair_mapie.partitions._equal_size.curves import Curve, SizeScale
from fair_mapie.partitions._equal_size.features import KnownGroups, PredictedGroups
from fair_mapie.partitions._equal_size.group_means import GroupMeans
from fair_mapie.partitions._equal_size.solver import (
    Constraint,
    OffsetProblem,
    Stop,
    find_stop,
    soft_sizes,
)
from fair_mapie.partitions._sampling import score_rows

# The least distance between the thresholds of two levels, in log-odds.
_LEVEL_SPACING = 1e-3
# How far the band of deferred risks may move, in log-odds, from the least to the most.
_SHIFTS = sorted(np.linspace(-2, 2, 41), key=abs)
_EPSILON = np.finfo(np.float64).eps


class SizeOffsets(SizeScale):
    """z is the log-odds of the share of all labels that score lower, less an offset.

    On that scale, an offset changes a small set by a ratio, whatever the score.
    """

    same_for_all_labels = True

    def __init__(
        self,
        calibration: Calibration,
        rows: Ints,
        constraints: list[Constraint],
        *,
        blind: bool,
        max_gap: float | Literal["auto"],
    ) -> None:
        self._n_classes = len(calibration.classes)
        scores = score_rows(calibration, rows)
        self._score_curve = Curve.of_odds(scores)
        odds = _keep_forced(self._score_curve(scores), scores)
        # The solver passes over these many times, and this layout halves its time.
        odds = np.ascontiguousarray(odds.T, dtype=np.float32)
        del scores
        true_scores = calibration.scores[rows]
        true_odds = _keep_forced(self._score_curve(true_scores), true_scores)
        means = GroupMeans(calibration, rows)
        self._features = PredictedGroups() if blind else KnownGroups()
        features = self._features.fit_transform(calibration, rows)
        reliability = self._features.reliability

        by_level = []
        self.stops = []
        for constraint in constraints:
            problem = OffsetProblem(
                odds, true_odds, features, reliability, means, constraint
            )
            solution, stop = problem.solve_up_to(max_gap, blind)
            by_level.append(solution)
            self.stops.append(stop)
        coefficients = np.column_stack(by_level)
        self._features.set_coefficients(coefficients)

        proba = read_rows(calibration.proba, rows)
        offsets = self._features.offsets(proba, calibration.groups[rows])
        self._intercepts = [
            constraint.intercept(true_odds - own, odds, own)
            for constraint, own in zip(constraints, offsets.T, strict=True)
        ]
        thresholds = _keep_rising(offsets + self._intercepts)
        # Where each level lies on z.
        self._anchors = thresholds.mean(axis=0)
        z = _warp(odds.T, thresholds, self._anchors)
        self._z_curve = Curve.of_odds(z, take(calibration.weights, rows))

        if blind:
            # The leave-one-out features show the sizes that new rows would get.
            as_new = features @ coefficients
            as_new += self._anchors - as_new.mean(axis=0)
            changes = _sizes(odds, as_new) - _sizes(odds, thresholds)
            self.optimism = _optimism(changes, means, calibration)

    def apply(self, scores: Floats, proba: Floats, groups: Ints) -> Floats:
        odds = self._score_curve(scores)
        return _warp(odds, self._learned_thresholds(proba, groups), self._anchors)

    def mean_sizes(self, z: Floats) -> Floats:
        return self._n_classes * expit(self._z_curve(z))

    def invert(self, z: Floats, proba: Floats, groups: Ints) -> Floats | None:
        if z.shape[2] > 1:
            return None
        learned = self._learned_thresholds(proba, groups)
        odds = _warp(z[:, :, 0].T + ROUNDING, self._anchors, learned)
        return self._score_curve.invert(odds).T[:, :, None]

    def _learned_thresholds(self, proba: Floats, groups: Ints) -> Floats:
        """Return each row's threshold at each level, in log-odds."""
        return _keep_rising(self._features.offsets(proba, groups) + self._intercepts)


class LabelShifts(SizeScale):
    """z is the log-odds against a label, shifted for each label, whatever the score.

    This is the blind rule for two classes. Any other function of the one probability
    could defer a small risk and accept a larger one. So all that can be chosen is where
    the band of deferred risks lies.
    """

    def __init__(
        self,
        calibration: Calibration,
        rows: Ints,
        constraints: list[Constraint],
        max_gap: float | Literal["auto"],
    ) -> None:
        proba = read_rows(calibration.proba, rows)
        odds = _keep_forced(_odds_against(proba), calibration.score.score_labels(proba))
        by_level = []
        self.stops = []
        for constraint in constraints:
            thresholds, stop = _best_band(odds, calibration, rows, constraint, max_gap)
            by_level.append(thresholds)
            self.stops.append(stop)
        # Each label's threshold at each level, and where that level lies on z.
        self._learned = _keep_rising(np.transpose(by_level))
        self._anchors = self._learned.mean(axis=0)
        z = _warp(odds.T, self._learned, self._anchors).T
        self._z_curve = Curve.of_odds(z, take(calibration.weights, rows))

    def apply(self, scores: Floats, proba: Floats, groups: Ints) -> Floats:
        return _warp(_odds_against(proba).T, self._learned, self._anchors).T

    def mean_sizes(self, z: Floats) -> Floats:
        return 2 * expit(self._z_curve(z))

    def invert(self, z: Floats, proba: Floats, groups: Ints) -> None:
        """Return None, since z doesn't depend on the score."""

    def to_scores(self, z: Floats) -> Floats:
        """Return each label's largest 1 - p within `z`, of shape (1, n_levels)."""
        return expit(_warp(z, self._anchors, self._learned))


def _best_band(
    odds: Floats,
    calibration: Calibration,
    rows: Ints,
    constraint: Constraint,
    max_gap: float | Literal["auto"],
) -> tuple[Floats, Stop]:
    """Return the two labels' thresholds with the least typical size plus gap.

    The gap alone would be smallest if nearly everyone were deferred. With "auto", they
    may stop on the way there.
    """
    y = calibration.y[rows]
    true_odds = odds[np.arange(len(rows)), y]
    true_odds[calibration.has_new_label(rows)] = np.inf
    by_label = np.ascontiguousarray(odds.T)
    means = GroupMeans(calibration, rows)

    def try_shift(shift: float) -> tuple[Floats, Floats]:
        """Return the labels' thresholds, and the rows' sizes."""
        offsets = np.array([-shift, shift])
        true = true_odds - offsets[y]
        thresholds = offsets + constraint.intercept(true, by_label, offsets[:, None])
        sizes = (by_label <= thresholds[:, None]).sum(axis=0, dtype=np.float64)
        return thresholds, sizes if calibration.allow_empty else np.maximum(sizes, 1)

    _, plain = try_shift(0)
    chance = means.chance_deviations(plain)
    allowed = 0 if max_gap == "auto" else min(max_gap, 2)
    typical_sizes, gaps = np.empty((2, len(_SHIFTS)))
    for i, shift in enumerate(_SHIFTS):
        _, sizes = try_shift(shift)
        # The geometric mean, where an empty set counts as a full one.
        typical_sizes[i] = 2 ** means.overall((sizes != 1).astype(np.float64))
        gaps[i] = max(float(means.gap(means.of(sizes) - chance)), allowed)
        # Among so many shifts, some narrow the gap by luck alone.
        gaps[i] += means.standard_errors(sizes - plain).max(initial=0)
    costs = typical_sizes + gaps
    # The first shift is 0, and any other must narrow its gap.
    costs[1:][gaps[1:] >= gaps[0]] = np.inf
    best = _SHIFTS[costs.argmin()]
    stop = Stop()
    if max_gap == "auto" and best == 0:
        stop = Stop(0.0, "No shift of the thresholds was worth its cost.", gaps[0])
    elif max_gap == "auto":
        stop = find_stop(lambda share: try_shift(share * best)[1], means, chance)
    return try_shift(stop.share * best)[0], stop


def _optimism(changes: Floats, means: GroupMeans, calibration: Calibration) -> Floats:
    """Spread the learning rows' changes in size over all rows, by group and level."""
    n_learning, n_constraints = changes.shape
    by_group = np.zeros((len(calibration.group_keys), n_constraints))
    by_group[means.present] = means.of(changes) * n_learning / len(calibration.y)
    # A budget has one constraint for all levels.
    _, of_level = np.unique(calibration.levels, return_inverse=True)
    return by_group.take(of_level, axis=1, mode="clip")


def _keep_forced(z: Floats, scores: Floats) -> Floats:
    """Set z to -inf, in place, where the score is: those labels are in every set."""
    z[scores == -np.inf] = -np.inf
    return z


def _odds_against(proba: Floats) -> Floats:
    return -logit(proba.clip(_EPSILON, 1 - _EPSILON))


def _sizes(odds: Floats, thresholds: Floats) -> Floats:
    """Return the rows' sizes for thresholds of shape (n_rows, n_levels)."""
    return np.column_stack([soft_sizes(odds, own)[0] for own in thresholds.T])


def _keep_rising(thresholds: Floats) -> Floats:
    """Make thresholds of shape (n, n_levels) rise strictly with the level, in place."""
    for lower, higher in pairwise(thresholds.T):
        np.maximum(higher, lower + _LEVEL_SPACING, out=higher)
    return thresholds


def _warp(values: Floats, old: Floats, new: Floats) -> Floats:
    """Move each row's rising knots from `old` to `new`, and its values with them.

    With one knot, that is a shift. With one for each level, the stretches between them
    are linear. Either way the map rises, so that sets nest across levels.
    """
    old, new = np.atleast_2d(old, new)
    warped = values + (new[:, :1] - old[:, :1])
    for i in range(old.shape[1] - 1):
        old_width = old[:, [i + 1]] - old[:, [i]]
        new_width = new[:, [i + 1]] - new[:, [i]]
        progress = ((values - old[:, [i]]) / old_width).clip(0, 1)
        warped += (new_width - old_width) * progress
    return warped
