"""Thresholds that cover overlapping groups (Gibbs, Cherian and Candès 2023)."""

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.optimize import linprog

from fair_mapie._core.calibration import Calibration
from fair_mapie._core.ranks import ScoreTable, person_weights
from fair_mapie._typing import Bools, Floats, Ints

# Scores this close may be put in either order by the solver.
_PRECISION = 1e-10
# Where a range of thresholds is optimal, a slightly lower level picks the smallest.
_NUDGE = 1e-5
# One new row moves the fit past few others, so at first only these may change sides.
_NEAREST = 12


class OverlappingThresholds:
    """A quantile regression on group indicators, refitted for each combination."""

    def __init__(self, calibration: Calibration) -> None:
        groups, self._levels = calibration.groups, calibration.levels
        n_rows, n_attributes = groups.shape
        self.combinations, self._cells = _distinct_rows(groups)
        self.counts = ScoreTable(
            calibration.scores, self._cells, len(self.combinations), calibration.people
        ).counts
        # A custom score may be infinite, which a linear programme can't take.
        finite = calibration.scores[np.isfinite(calibration.scores)]
        self._ceiling = 2 * np.abs(finite).max(initial=1)
        self._scores = calibration.scores.clip(-self._ceiling, self._ceiling)
        self._indicators = sparse.csc_array(
            (
                np.ones(groups.size),
                groups.ravel(),
                np.arange(n_rows + 1) * n_attributes,
            ),
            shape=(len(calibration.group_keys), n_rows),
        )
        weightings: Floats = np.ones((1, n_rows))
        if calibration.people is not None:
            # As in `ScoreTable`: all people weigh the same, and so do all rows.
            _, shares = person_weights(np.zeros(n_rows, int), 1, calibration.people)
            weightings = np.array([shares, np.full(n_rows, shares.mean())])
        self._programmes = [
            [(w, *self._locate(w, level)) for w in weightings] for level in self._levels
        ]
        self._solved: dict[tuple[int, ...], Floats] = {}

    def thresholds_for(self, groups: Ints) -> Floats:
        """Return each row's thresholds, of shape (n_samples, n_levels)."""
        combinations, cells = _distinct_rows(groups)
        for key in map(tuple, combinations.tolist()):
            if key not in self._solved:
                self._solved[key] = self._solve_levels(list(key))
        return np.array([self._solved[tuple(c)] for c in combinations.tolist()])[cells]

    def _solve_levels(self, combination: list[int]) -> Floats:
        own = np.zeros(self._indicators.shape[0])
        own[combination] = 1
        thresholds = np.array(
            [
                max(self._threshold(own, level, *programme) for programme in programmes)
                for level, programmes in zip(
                    self._levels, self._programmes, strict=True
                )
            ]
        )
        thresholds[thresholds >= self._ceiling] = np.inf
        # Regression quantiles can cross, and sets must nest.
        rising = np.argsort(self._levels)
        thresholds[rising] = np.maximum.accumulate(thresholds[rising])
        return thresholds

    def _locate(self, weights: Floats, level: float) -> tuple[Bools, Bools]:
        """Return the rows near the fit without a new row, and those above it."""
        everyone = np.ones(len(weights), dtype=bool)
        nobody = np.zeros(self._indicators.shape[0])
        fit = self._fit(nobody, level, weights, everyone, everyone)
        residuals = self._scores - self._indicators.T @ fit
        distances = pd.Series(np.abs(residuals)).groupby([self._cells, residuals > 0])
        nearest = _NEAREST / min(weights.mean(), 1)
        return distances.rank(method="min").to_numpy() <= nearest, residuals > 0

    def _threshold(
        self, own: Floats, level: float, weights: Floats, near: Bools, above: Bools
    ) -> float:
        fit = self._fit(own, level, weights, near, above)
        if fit is not None:
            residuals = (self._scores - self._indicators.T @ fit)[~near]
            if np.any(np.where(above[~near], -residuals, residuals) > 0):
                fit = None
        if fit is None:
            fit = self._fit(own, level, weights, np.ones_like(near), above)
        return np.inf if fit is None else float(own @ fit) + 10 * _PRECISION

    def _fit(
        self, own: Floats, level: float, weights: Floats, free: Bools, above: Bools
    ) -> Floats | None:
        """Return the groups' coefficients, with the other rows held on their sides."""
        held = np.where(free, 0, weights * (level - ~above))
        result = linprog(
            -self._scores[free],
            A_eq=self._indicators[:, free],
            b_eq=-(level - _NUDGE) * own - self._indicators @ held,
            bounds=np.outer(weights[free], [level - 1, level]),
            options={"dual_feasibility_tolerance": _PRECISION},
        )
        return -result.eqlin.marginals if result.success else None


def _distinct_rows(groups: Ints) -> tuple[Ints, Ints]:
    """Return the sorted distinct rows, and each row's position among them."""
    codes = np.zeros(len(groups), dtype=np.intp)
    for column in groups.T:
        codes = pd.factorize(codes * (column.max() + 1) + column, sort=True)[0]
    distinct = np.empty((codes.max() + 1, groups.shape[1]), dtype=np.intp)
    distinct[codes] = groups
    return distinct, codes
