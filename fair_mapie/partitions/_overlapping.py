"""Thresholds that cover overlapping groups (Gibbs, Cherian and Candès 2023)."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import sparse

from fair_mapie._core.calibration import Calibration
from fair_mapie._core.ranks import distinct_rows, rows_needed
from fair_mapie._core.table import ScoreTable
from fair_mapie._core.targets import Target
from fair_mapie._inputs.people import count_people, take
from fair_mapie._typing import Floats, Ints
from fair_mapie.partitions._quantile_regression import PRECISION, QuantileRegression


class OverlappingTarget(Target):
    """A threshold for each combination of groups, in which each group has a part."""

    reads_weights = True

    def __init__(
        self, calibration: Calibration, rows: Ints, by_group: ScoreTable, lowest: Floats
    ) -> None:
        combinations, combination_of = distinct_rows(calibration.groups[rows])
        scores = calibration.scores[rows]
        keys = calibration.group_keys
        self.cells = [tuple(keys[group][1] for group in row) for row in combinations]
        table = calibration.tabulate(rows, scores, combination_of, len(combinations))
        self.counts = table.counts
        self._levels = calibration.levels
        self._lowest = lowest
        self._n_groups = len(keys)
        # The proof needs each person's rows to be in one combination.
        n_people = count_people(take(calibration.people, rows), len(rows))
        self.attributes_vary = self.counts.sum() > n_people
        self.large_groups = by_group.effective_counts >= rows_needed(self._levels.max())

        order = np.lexsort([scores, combination_of])
        bounds = np.append(0, np.bincount(combination_of).cumsum())
        # A score may be infinite, which a linear programme can't take.
        self._ceiling = 2 * np.abs(scores[np.isfinite(scores)]).max(initial=1)
        scores = scores[order].clip(-self._ceiling, self._ceiling)
        dense = np.zeros((len(keys), len(combinations)))
        np.put_along_axis(dense, combinations.T, 1, axis=0)
        indicators = sparse.csc_array(dense)

        self._combinations = combinations
        # For each weighting: a regression for each level, and a new row's weight.
        self._weightings = []
        for weights, sample_weights in _weightings(calibration, rows[order]):
            regressions = [
                QuantileRegression(scores, weights, bounds, indicators, level)
                for level in self._levels
            ]
            # As in `ScoreTable`, a new row weighs as a random member of its population.
            totals = np.add.reduceat(weights, bounds[:-1])
            squares = np.add.reduceat(weights * sample_weights, bounds[:-1])
            sums = dense @ totals
            by_own_group = np.ones(len(keys))
            np.divide(dense @ squares, sums, out=by_own_group, where=sums > 0)
            self._weightings.append((regressions, squares / totals, by_own_group))

        # The keys are text, since skops can't save tuples as keys.
        self._solved: dict[str, Floats] = {}
        super().__init__(self._look_up(combinations))
        candidates = calibration.candidates
        if candidates is not None and len(candidates.groups):
            # Rows that lack an attribute are tried in these, which may have no rows.
            self._look_up(distinct_rows(candidates.groups)[0])

    def for_rows(self, proba: Floats, groups: Ints, cells: Sequence[Ints]) -> Floats:
        combinations, combination_of = distinct_rows(groups)
        return self._look_up(combinations).T.take(combination_of[:, None], axis=1)

    def _look_up(self, combinations: Ints) -> Floats:
        """Return the combinations' thresholds. A new one is solved when first met."""
        keys = [str(combination) for combination in combinations.tolist()]
        for key, groups in zip(keys, combinations, strict=True):
            if key not in self._solved:
                self._solved[key] = self._solve(groups)
        return np.array([self._solved[key] for key in keys])

    def _solve(self, groups: Ints) -> Floats:
        """Return the largest fits at a new row in `groups` that lies above them."""
        new_row = np.bincount(groups, minlength=self._n_groups)
        is_same = (self._combinations == groups).all(axis=1)
        thresholds = self._lowest.copy()
        for regressions, by_combination, by_group in self._weightings:
            # The largest of its groups' weights could outweigh an oversampled group.
            known = by_combination[is_same] if is_same.any() else by_group[groups]
            for i, regression in enumerate(regressions):
                coefficients = regression.fit_with(known.min() * new_row)
                fit = np.inf if coefficients is None else new_row @ coefficients
                thresholds[i] = max(thresholds[i], fit + 10 * PRECISION)
        thresholds[thresholds >= self._ceiling] = np.inf
        # Regression quantiles can cross, and sets must nest.
        rising = np.argsort(self._levels)
        thresholds[rising] = np.maximum.accumulate(thresholds[rising])
        return thresholds


def _weightings(
    calibration: Calibration, rows: Ints
) -> Iterator[tuple[Floats, Floats | float]]:
    """Yield each weighting of the rows, and the sample weights that are part of it."""
    shares: list[Floats] = [np.ones(len(rows))]
    if calibration.people is not None:
        # As in `ScoreTable`: all people weigh the same, and so do all rows.
        people = calibration.people[rows]
        by_person = 1 / np.bincount(people)[people]
        shares = [by_person, np.full(len(rows), by_person.mean())]
    for all_weights in calibration.weightings:
        given = take(all_weights, rows)
        # The solver's tolerances suit weights of about 1.
        sample_weights = 1.0 if given is None else given / given.mean()
        for own in shares:
            yield own * sample_weights, sample_weights
