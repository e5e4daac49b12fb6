"""From scores to mean set sizes and back, by a learned offset for each row."""

from itertools import pairwise

import numpy as np
from scipy.special import expit, logit
from sklearn.linear_model import Ridge

from fair_mapie._core.calibration import Calibration
from fair_mapie._core.rule import Rule
from fair_mapie._inputs import row_blocks
from fair_mapie._inputs.blocks import read_rows
from fair_mapie._typing import Bools, Floats, Ints
from fair_mapie.conformity_scores import BaseScore
from fair_mapie.partitions._equal_size.scale import SizeScale, sample_rows, score_rows
from fair_mapie.partitions._equal_size.solver import OffsetProblem
from fair_mapie.partitions._equal_size.tiny_groups import (
    TinyGroups,
    without_tiny_groups,
)

_N_KNOTS = 512
# Offsets carry the rounding of a matrix product, which must not drop a tied label.
_MARGIN = 1e-9
_LEVEL_SPACING = 1e-3


class SizeOffsets(SizeScale):
    """One curve of mean size against score for all rows, shifted for each.

    A score is put on the log-odds of the share of labels below it. There, a shift
    changes small sets by a ratio, whatever the conformity score.
    """

    def __init__(
        self,
        calibration: Calibration,
        rows: Ints,
        *,
        blind: bool,
        per_group: bool,
        max_gap: float,
    ) -> None:
        self._n_classes, self._blind = len(calibration.classes), blind
        self._tiny = None
        if per_group:
            if calibration.folds is None:
                self._tiny = TinyGroups.among(calibration, rows)
            rows = without_tiny_groups(calibration, rows)
        rows = sample_rows(calibration, rows, np.zeros_like(rows))
        levels = np.unique(calibration.levels)
        # Where each level lies on the scale: overall, and by a row's features.
        self._anchors = np.arange(len(levels), dtype=np.float64)
        self._intercepts = self._anchors
        self._by_group: Floats = np.zeros((len(calibration.group_keys), len(levels)))
        if len(rows) < 2:
            # Nothing is shifted then, and any fixed curve serves.
            proba: Floats = calibration.rng.dirichlet(np.ones(self._n_classes), 64)
            self._by_proba: Floats = np.zeros(
                (self._describe(proba).shape[1], len(levels))
            )
            self._to_odds = _Curve(scores := calibration.score.score_labels(proba))
            self._to_size = _Curve(self._to_odds(scores))
            return

        proba, groups = read_rows(calibration.proba, rows), calibration.groups[rows]
        self._to_odds = _Curve(scores := score_rows(calibration, rows))
        odds = np.where(scores == -np.inf, -np.inf, self._to_odds(scores))
        groups = groups.reshape(len(rows), -1)
        indicators = np.zeros((len(rows), len(self._by_group)))
        np.put_along_axis(indicators, groups, 1, axis=1)
        described = self._describe(proba)
        if blind:
            basis = _reveal_groups(described, indicators)
            features = described @ basis
        else:
            features = np.column_stack([indicators, described])
        true = self._to_odds(calibration.scores[rows])
        problem = OffsetProblem(features, groups, odds, true, per_group)
        intercepts, weights = zip(
            *(
                problem.solve(level, max_gap, per_group and not blind)
                for level in levels
            ),
            strict=True,
        )
        self._intercepts, by_feature = np.array(intercepts), np.transpose(weights)
        if blind:
            self._by_proba = basis @ by_feature
        else:
            self._by_group, self._by_proba = by_feature[:-1], by_feature[-1:]
        shifts = self._shifts(proba, groups)
        self._anchors = shifts.mean(axis=0)
        self._to_size = _Curve(_warp(odds, shifts, self._anchors))

    def apply(self, scores: Floats, proba: Floats, groups: Ints) -> Floats:
        z = _warp(self._to_odds(scores), self._shifts(proba, groups), self._anchors)
        return z.clip(*self._to_size.span)

    def mean_sizes(self, z: Floats) -> Floats:
        return np.where(z < np.inf, self._n_classes * expit(self._to_size(z)), np.inf)

    def count_in(self, rows: Ints, cells: Ints) -> Ints:
        return cells if self._tiny is None else self._tiny.count_in(rows, cells)

    def apply_to_true_labels(
        self, calibration: Calibration, rows: Ints, groups: Ints
    ) -> Floats:
        scores = calibration.scores[rows, None]
        sizes = np.empty(scores.shape)
        for part, proba in row_blocks(calibration.proba, rows, checked=True):
            sizes[part] = self.apply(scores[part], proba, groups[part])
        return sizes[:, 0]

    def select(
        self,
        proba: Floats,
        groups: Ints,
        score: BaseScore,
        thresholds: Floats,
        out: Bools,
    ) -> None:
        if thresholds.shape[2] > 1:
            super().select(proba, groups, score, thresholds, out)
            return
        by_row = self.to_thresholds(thresholds[:, :, 0].T, proba, groups)
        score.select(proba, by_row.T[:, :, None], out)

    def score_thresholds(self, rule: Rule, calibration: Calibration) -> Floats:
        by_row = np.empty((len(calibration.y), len(rule.levels)))
        for rows, proba in row_blocks(calibration.proba, checked=True):
            groups = calibration.groups[rows]
            sizes = rule.thresholds_for(proba, groups).max(axis=2).T
            by_row[rows] = self.to_thresholds(sizes, proba, groups)
        cells = calibration.group_columns
        sizes = np.broadcast_to(
            rule.target.thresholds, (len(calibration.group_keys), len(rule.levels))
        )
        medians = np.where(np.isinf(sizes), np.inf, np.nan)
        for group in np.unique(cells):
            own = by_row[(cells == group).any(axis=1) | self._blind]
            medians[group] = np.quantile(own, 0.5, axis=0, method="higher")
        return medians

    def to_thresholds(self, sizes: Floats, proba: Floats, groups: Ints) -> Floats:
        """Return each row's largest scores that enter at `sizes`, (n or 1, any)."""
        sizes = np.where(sizes + _MARGIN < self._to_size.span[1], sizes, 1e9)
        odds = _warp(sizes + _MARGIN, self._anchors, self._shifts(proba, groups))
        return self._to_odds.invert(odds)

    def _describe(self, proba: Floats) -> Floats:
        """Return a row's features. The last is its difficulty, an entropy."""
        roots = np.sqrt(proba)
        difficulty = np.log(np.einsum("ij->i", roots))[:, None]
        if not self._blind:
            return difficulty
        largest = np.sort(roots, axis=1)[:, -8:]
        return np.hstack([roots, np.log(proba + 1e-6), largest, difficulty])

    def _shifts(self, proba: Floats, groups: Ints) -> Floats:
        """Return where each level lies for each row, in strictly rising order."""
        shifts = self._describe(proba) @ self._by_proba + self._intercepts
        if not self._blind:
            shifts += self._by_group[groups.reshape(len(groups), -1)].sum(axis=1)
        for lower, higher in pairwise(shifts.T):
            np.maximum(higher, lower + _LEVEL_SPACING, out=higher)
        return shifts


def _reveal_groups(described: Floats, indicators: Floats) -> Floats:
    """Return the map from features to each group's prediction, and the difficulty."""
    spread = described.std(axis=0) + 1e-6
    ridge = Ridge(alpha=1 + len(described) / 100).fit(described / spread, indicators)
    predictions = ridge.coef_.reshape(-1, len(spread)).T / spread[:, None]
    return np.column_stack([predictions, np.arange(len(spread)) == len(spread) - 1])


def _warp(values: Floats, old: Floats, new: Floats) -> Floats:
    """Move each row's rising knots from `old` to `new`, and its values with them.

    The map rises, so sets nest across levels.
    """
    old, new = np.atleast_2d(old, new)
    warped = values + (new[:, :1] - old[:, :1])
    for i in range(old.shape[1] - 1):
        low, width = old[:, [i]], old[:, [i + 1]] - old[:, [i]]
        stretch = new[:, [i + 1]] - new[:, [i]] - width
        warped += stretch * ((values - low) / width).clip(0, 1)
    return warped


class _Curve:
    """The log-odds of the share of `values` below a value, interpolated."""

    def __init__(self, values: Floats) -> None:
        ordered = np.sort(values, axis=None)
        reach = np.log(len(ordered))
        shares = expit(np.linspace(-reach, reach, _N_KNOTS))
        knots = np.unique(ordered[(shares * len(ordered)).astype(np.intp)])
        self._knots = knots[np.isfinite(knots)]
        if not len(self._knots):
            self._knots = np.zeros(1)
        self.span = self._knots[0], self._knots[-1]
        self._odds = logit(
            (ordered.searchsorted(self._knots) + 0.5) / (len(ordered) + 1)
        )

    def __call__(self, values: Floats) -> Floats:
        return np.interp(values, self._knots, self._odds)

    def invert(self, odds: Floats) -> Floats:
        """Return the largest values whose log-odds are at most `odds`."""
        values = np.interp(odds, self._odds, self._knots, left=-np.inf)
        return np.where(odds < self._odds[-1], values, np.inf)
