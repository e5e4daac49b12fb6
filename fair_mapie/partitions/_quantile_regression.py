"""A quantile regression of scores on group indicators, with one new row added.

Its linear programme has a variable for each row. But rows with the same groups, on the
same side of the fit, all take the same value. So we solve for runs of such rows, and
cut the runs that the fit passes through, until it passes through none. That solution
is then the whole programme's.

A new row moves the fit past few others. So its programme is first tried with the runs
near the old fit alone, and the others held on their side of it. With 600 combinations
of groups, that is ten times faster.
"""

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from fair_mapie._typing import Floats, Ints

# Scores this close may be put in either order by the solver.
PRECISION = 1e-10
# Where a range of thresholds is optimal, a slightly lower level picks the smallest.
_NUDGE = 1e-5
# Where a run is cut, in rows from the fit. The next fit is most likely close by.
_DISTANCES = np.array([1, 2, 3, 4, 6, 8, *4 ** np.arange(2, 14)])
_CUTS = np.concatenate([-_DISTANCES, [0], _DISTANCES])
# How many runs may cross the fit at the first try: in each of the new row's groups, and
# in all others together. With fewer, the whole programme is often needed after all.
_FREE_IN_OWN = 64
_FREE_IN_OTHERS = 400


class QuantileRegression:
    """The regression at one level, for one weighting of the rows.

    The rows come combination after combination of groups, between the `bounds`, with
    rising scores in each. `indicators` has shape (n_groups, n_combinations).
    """

    def __init__(
        self,
        scores: Floats,
        weights: Floats,
        bounds: Ints,
        indicators: sparse.csc_array,
        level: float,
    ) -> None:
        self._scores = scores
        self._weights = weights
        self._bounds = bounds
        self._indicators = indicators
        self._level = level

        own_quantiles = bounds[:-1] + (level * np.diff(bounds)).astype(np.intp)
        nobody = np.zeros(indicators.shape[0])
        coefficients = self._fit(nobody, self._cut_around(own_quantiles))
        # Any start is sound, since what comes of it is checked.
        start = nobody if coefficients is None else coefficients
        self._edges = self._cut_at_fit(start)
        of_runs = self._indicators_of(self._edges)
        residuals = scores[self._edges[:-1]] - of_runs.T @ start
        self._sides = np.sign(residuals) * (np.abs(residuals) > PRECISION)
        # For each group, its runs that are off the fit, from the nearest on.
        by_distance = np.argsort(np.abs(residuals))[np.sum(self._sides == 0) :]
        members = of_runs[:, by_distance].tocsr()
        self._nearest = np.split(by_distance[members.indices], members.indptr[1:-1])

    def fit_with(self, new_row: Floats) -> Floats | None:
        """Return the groups' coefficients, or None if they are unbounded.

        `new_row` holds the weighted indicators of a row that lies above the fit.
        """
        held = self._sides.copy()
        in_each_other = 2 + _FREE_IN_OTHERS // len(new_row)
        for weight, nearest in zip(new_row, self._nearest, strict=True):
            held[nearest[: _FREE_IN_OWN if weight else in_each_other]] = 0
        coefficients, is_optimal = self._solve(new_row, self._edges, held)
        return coefficients if is_optimal else self._fit(new_row, self._edges)

    def _fit(self, new_row: Floats, edges: Ints) -> Floats | None:
        """Solve for the runs between `edges`, and cut them until none is crossed."""
        while True:
            none_held = np.zeros(len(edges) - 1)
            coefficients, is_optimal = self._solve(new_row, edges, none_held)
            if coefficients is None or is_optimal:
                return coefficients
            finer = np.union1d(edges, self._cut_at_fit(coefficients))
            if len(finer) == len(edges):
                return coefficients
            edges = finer

    def _solve(
        self, new_row: Floats, edges: Ints, held: Floats
    ) -> tuple[Floats | None, bool]:
        """Solve the dual programme, and tell whether that solves it for all rows.

        `held` is 1 for a run that must stay above the fit, and -1 for one below it. The
        other runs have a variable.
        """
        level, free = self._level, held == 0
        indicators = self._indicators_of(edges)
        weights = np.add.reduceat(self._weights, edges[:-1])
        means = np.add.reduceat(self._weights * self._scores, edges[:-1]) / weights
        # A run's variable is at its upper bound above the fit, and at its lower below.
        fixed = np.where(free, 0, weights * (level - (held < 0)))
        result = linprog(
            -means[free],
            A_eq=indicators[:, free],
            b_eq=-(level - _NUDGE) * new_row - indicators @ fixed,
            bounds=np.outer(weights[free], [level - 1, level]),
            # Presolving takes several times as long as solving.
            options={"dual_feasibility_tolerance": PRECISION, "presolve": False},
        )
        if not result.success:
            return None, False
        coefficients = -result.eqlin.marginals
        lowest, highest = self._scores[edges[:-1]], self._scores[edges[1:] - 1]
        fit = indicators.T @ coefficients
        is_above, is_below = lowest > fit + PRECISION, highest < fit - PRECISION
        is_on = (lowest >= fit - PRECISION) & (highest <= fit + PRECISION)
        is_settled = (is_above & (held >= 0)) | (is_below & (held <= 0)) | is_on
        return coefficients, bool(is_settled.all())

    def _indicators_of(self, edges: Ints) -> sparse.csc_array:
        combinations = self._bounds.searchsorted(edges[:-1], side="right") - 1
        return self._indicators[:, combinations]

    def _cut_at_fit(self, coefficients: Floats) -> Ints:
        """Cut on both sides of the fit, which may be off by the solver's precision."""
        fits = (self._indicators.T @ coefficients)[:, None] + [-PRECISION, PRECISION]
        spans = zip(self._bounds[:-1], self._bounds[1:], fits, strict=True)
        places = [a + self._scores[a:b].searchsorted(fit) for a, b, fit in spans]
        return self._cut_around(np.transpose(places))

    def _cut_around(self, places: Ints) -> Ints:
        """Return the edges of runs that are short near each combination's places."""
        cuts = places[..., None] + _CUTS
        cuts = cuts.clip(self._bounds[:-1, None], self._bounds[1:, None])
        return np.union1d(cuts, self._bounds)
