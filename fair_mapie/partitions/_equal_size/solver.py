"""Find the offsets of the rows' thresholds that give all groups one mean size."""

import numpy as np
from scipy import sparse
from scipy.special import expit

from fair_mapie._inputs import count_labels
from fair_mapie._typing import Floats, Ints

# The width of the sigmoid that stands for "this label is in the set".
_SOFTNESS = 0.1
# The cost of the offsets' variance. Offsets make sets larger for the same coverage.
_RIDGE = 1e-3
# The cost of the groups' squared standard errors, against that of their squared
# deviations. Sizes that vary less between rows leave less of a gap in small groups.
_CAUTION = 0.05
_MAX_STEPS = 6
_SHARES = np.linspace(0, 1, 11)


class OffsetProblem:
    """Least squares on the groups' mean sizes, each weighted by the group's share.

    A label is in a row's set if its entry of `scores` is at most the row's threshold,
    which is linear in its `features`.
    """

    def __init__(
        self,
        features: Floats,
        groups: Ints,
        scores: Floats,
        true: Floats,
        per_group: bool,
    ) -> None:
        n_rows, n_attributes = groups.shape
        self._scores, self._true = scores, true
        self._centres = features.mean(axis=0)
        self._design = np.column_stack([np.ones(n_rows), features - self._centres])
        self._penalty = _RIDGE * np.cov(self._design.T, bias=True)
        self._present, first, cells, counts = np.unique(
            groups, return_index=True, return_inverse=True, return_counts=True
        )
        rows, cells = np.arange(n_rows).repeat(n_attributes), cells.ravel()
        self._to_means = sparse.csr_array((1 / counts[cells], (cells, rows)))
        self._attributes, self._shares = first % n_attributes, counts / n_rows
        self._caution = _CAUTION * len(counts) / n_rows**2
        self._covered: list[Ints] = [np.arange(n_rows)]
        if per_group:
            self._covered = np.split(rows[np.argsort(cells)], counts.cumsum()[:-1])

    def solve(
        self, level: float, max_gap: float, by_group: bool
    ) -> tuple[float, Floats]:
        """Return the intercept of the thresholds, and the features' weights.

        A large `max_gap` gives one threshold for all. With `by_group`, it gives each
        group the same coverage; the first features are then the groups' indicators.
        """
        weights = np.zeros(self._design.shape[1])
        # Offsets change the size that coverage takes, so it is set a second time.
        for _ in range(2):
            weights = self._descend(self._covering(weights, level))
        # The smallest share of the offsets that is within the gap, or else the best.
        # Where the features reveal nothing, that keeps the offsets from doing harm.
        start = self._equal_coverage(level) if by_group else 0 * weights
        shrunk = [self._covering(start + s * (weights - start), level) for s in _SHARES]
        weights = min(shrunk, key=lambda w: max(self._gap(w), max_gap))
        return weights[0] - self._centres @ weights[1:], weights[1:]

    def _covering(self, weights: Floats, level: float) -> Floats:
        """Set the intercept so that these rows are covered."""
        needs = self._true - self._design[:, 1:] @ weights[1:]
        intercept = max(np.quantile(needs[rows], level) for rows in self._covered)
        return np.append(intercept, weights[1:])

    def _equal_coverage(self, level: float) -> Floats:
        """Shift each group in turn to its own quantile."""
        weights, needs = np.zeros(self._design.shape[1]), self._true.copy()
        for _ in range(_MAX_STEPS):
            for group, rows in zip(self._present, self._covered, strict=True):
                shift = np.quantile(needs[rows], level)
                weights[1 + group] += shift
                needs[rows] -= shift
        return weights

    def _gap(self, weights: Floats) -> float:
        mask = self._scores <= (self._design @ weights)[:, None]
        means = self._to_means @ count_labels(mask)
        return max(np.ptp(means[self._attributes == a]) for a in set(self._attributes))

    def _descend(self, weights: Floats) -> Floats:
        """Take Gauss-Newton steps towards the mean size that `weights` gives."""
        sizes, slopes = self._soft_sizes(weights)
        target = sizes.mean()
        loss = self._loss(weights, sizes - target)
        for _ in range(_MAX_STEPS):
            step = self._step(weights, sizes - target, slopes)
            for trial in weights - np.outer(0.5 ** np.arange(8), step):
                sizes, slopes = self._soft_sizes(trial)
                if (lower := self._loss(trial, sizes - target)) < loss:
                    break
            else:
                break
            weights, loss, converged = trial, lower, lower > 0.98 * loss
            if converged:
                break
        return weights

    def _soft_sizes(self, weights: Floats) -> tuple[Floats, Floats]:
        """Return each row's size, and its derivative by the row's threshold."""
        inside = expit(((self._design @ weights)[:, None] - self._scores) / _SOFTNESS)
        sizes = np.einsum("ij->i", inside)
        return sizes, (sizes - np.einsum("ij,ij->i", inside, inside)) / _SOFTNESS

    def _loss(self, weights: Floats, excess: Floats) -> float:
        return float(
            self._shares @ (self._to_means @ excess) ** 2
            + self._caution * excess @ excess
            + weights @ self._penalty @ weights
        )

    def _step(self, weights: Floats, excess: Floats, slopes: Floats) -> Floats:
        by_row = self._design * slopes[:, None]
        by_group = self._to_means @ by_row
        weighted = by_group.T * self._shares
        curvature = weighted @ by_group + self._caution * by_row.T @ by_row
        gradient = (
            weighted @ (self._to_means @ excess) + self._caution * excess @ by_row
        )
        return np.linalg.lstsq(
            curvature + self._penalty, gradient + self._penalty @ weights, rcond=1e-10
        )[0]
