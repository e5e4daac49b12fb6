"""Find the offsets that give all groups one mean size, at the least cost in help.

A label is in a row's set if its log-odds are at most the row's threshold. That is the
row's offset, which is linear in its features, plus an intercept that covers enough.

Offsets can raise the typical size, the geometric mean, in two ways. They can make sets
larger on the whole. And they can level them, so that easy rows get more labels and hard
rows fewer. The loss holds both back, beside the groups' deviations.

Parity can still cost the group with the largest sets more than it saves them, so
`find_stop` chooses how much of the solution to use.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import linalg, sparse
from scipy.optimize import least_squares

from fair_mapie._inputs.blocks import row_slices
from fair_mapie._typing import Floats, Ints
from fair_mapie.partitions._equal_size.group_means import GroupMeans, to_dense

# Over this many log-odds a label fades into the set, so that sizes have a slope.
_FADE = 0.3
# The cost of the offsets' variance, which is what makes sets larger on the whole. In
# simulations, a smaller one bought little more parity, and a larger one left gaps open.
_RIDGE = 1e-3
# Overlapping groups take turns to reach their own quantile, this many times.
_N_ROUNDS = 6
# The shares of the way to parity at which a rule may stop.
_STOPS = np.arange(11) / 10
# One label off the gap is worth this many added to the largest group's mean size.
_GAP_WEIGHT = 0.25


@dataclass(frozen=True)
class Constraint:
    """A level of coverage or a mean size, which the learning rows' sets must reach.

    It tells at what size to equalize, and carries no guarantee: other rows set the real
    thresholds.
    """

    level: float
    # The positions, among the learning rows, of each group that must be covered. If
    # there is none, all rows are covered together.
    members: dict[int, Ints]
    mean_size: float | None
    weights: Floats | None

    def intercept(self, true: Floats, by_label: Floats, offsets: Floats) -> float:
        """Return the lowest intercept that meets the constraint.

        `true` holds the true labels' values, less their offsets. `by_label` holds all
        labels' values with shape (n_classes, n_rows), to which `offsets` broadcast.
        """
        if self.mean_size is not None:
            n_classes = len(by_label)
            weights = None if self.weights is None else np.tile(self.weights, n_classes)
            values = (by_label - offsets.astype(by_label.dtype)).ravel()
            return _quantile(values, self.mean_size / n_classes, weights)
        true = _raise_to_finite(true)
        if not self.members:
            return _quantile(true, self.level, self.weights)
        return max(self._group_quantile(true, rows) for rows in self.members.values())

    def equal_coverage(self, true: Floats, n_features: int) -> Floats:
        """Return coefficients that cover all groups alike, if those come first."""
        coefficients = np.zeros(n_features)
        remaining = true.copy()
        for _ in range(_N_ROUNDS):
            for group, rows in self.members.items():
                shift = self._group_quantile(_raise_to_finite(remaining), rows)
                coefficients[group] += shift
                remaining[rows] -= shift
        return coefficients

    def _group_quantile(self, values: Floats, rows: Ints) -> float:
        weights = None if self.weights is None else self.weights[rows]
        return _quantile(values[rows], self.level, weights)


def _raise_to_finite(true: Floats) -> Floats:
    """Give true labels that are in every set the lowest of the other values."""
    return np.maximum(true, true.min(where=true > -np.inf, initial=np.inf))


def _quantile(values: Floats, share: float, weights: Floats | None) -> float:
    """Return the lowest value with more than this share up to it, or 0 if infinite."""
    if weights is None:
        place = min(int(share * len(values)), len(values) - 1)
        value = np.partition(values, place)[place]
    else:
        order = np.argsort(values)
        running = weights[order].cumsum()
        place = int(running.searchsorted(share * running[-1], side="right"))
        value = values[order[min(place, len(values) - 1)]]
    # Below the labels that are always in the set, there is nothing to find.
    return float(value) if np.isfinite(value) else 0.0


def soft_sizes(odds: Floats, thresholds: Floats) -> tuple[Floats, Floats]:
    """Return each row's set size, and its derivative by the row's threshold.

    `odds` has shape (n_classes, n_rows).
    """
    sizes, slopes = np.empty((2, len(thresholds)))
    for part in row_slices(*odds.T.shape):
        margins = thresholds[part].astype(odds.dtype) - odds[:, part]
        inside = (margins / _FADE + 0.5).clip(0, 1)
        sizes[part] = inside.sum(axis=0)
        # Only labels on their way in add to the slope. 6 x (1 - x) is a smooth form of
        # "x is between 0 and 1", with the same mean.
        slopes[part] = 6 * (inside * (1 - inside)).sum(axis=0) / _FADE
    return sizes, slopes


@dataclass(frozen=True)
class Stop:
    """How far a rule goes from one threshold for all (0) to parity (1), and why."""

    share: float = 1.0
    reason: str = ""
    # The gap that it leaves on purpose, which is not worth a warning.
    accepted_gap: float = 0.0


def find_stop(
    sizes_at: Callable[[float], Floats], means: GroupMeans, chance: Floats
) -> Stop:
    """Stop where the largest group's mean size, plus a quarter of the gap, is least.

    `sizes_at` gives the rows' sizes at a share of the way. New rows won't repeat
    `chance`, the part of each group's mean that is the luck of these rows.
    """
    by_group = np.array([means.of(sizes_at(share)) - chance for share in _STOPS])
    largest = by_group.max(axis=1, initial=0)
    gaps = means.gap(by_group)
    costs = largest + _GAP_WEIGHT * gaps
    # Of equal costs, take the last.
    best = np.flatnonzero(costs == costs.min())[-1]
    if _STOPS[best] == 1:
        reason = f"The gap goes from {gaps[0]:.3f} to {gaps[-1]:.3f}."
        return Stop(reason=f"No earlier stop was better. {reason}")
    reason = (
        f"Going all the way would take the largest mean size from {largest[best]:.3f} "
        f"to {largest[-1]:.3f}, and the gap from {gaps[best]:.3f} to {gaps[-1]:.3f}."
    )
    return Stop(float(_STOPS[best]), reason, float(gaps[best]))


class OffsetProblem:
    """A least-squares problem in the features' coefficients, at one level.

    `odds` has shape (n_classes, n_rows), and `true_odds` holds the true labels' own.
    `features` has shape (n_rows, n_features). `reliability` scales each group's part in
    the loss.
    """

    def __init__(
        self,
        odds: Floats,
        true_odds: Floats,
        features: Floats | sparse.csr_array,
        reliability: Floats,
        means: GroupMeans,
        constraint: Constraint,
    ) -> None:
        self._odds = odds
        self._true_odds = true_odds
        self._means = means
        self._constraint = constraint
        # They may be sparse, so they are centred only in the results.
        self._features = features
        n_rows, n_features = features.shape
        self._centre = np.ones(n_rows) @ features / n_rows
        covariance = to_dense(features.T @ features) / n_rows
        covariance -= np.outer(self._centre, self._centre)
        # An attribute's indicators add up to 1, so the covariance alone is singular.
        covariance += 1e-9 * np.eye(n_features)
        self._penalty = linalg.cholesky(_RIDGE * covariance)

        plain, _ = self._sizes(np.zeros(n_features))
        self._plain_levelling = self._levelling(plain)
        # Each group keeps the part of its deviation that is put down to chance, since
        # correcting that would open a gap on new rows.
        self._goals = means.chance_deviations(plain)

        # A gap counts every group alike, while a large group's mean is better known.
        # The square root of its share lies between the two.
        importance = np.sqrt(means.shares)
        for own in means.attributes:
            importance[own] /= importance[own].sum()
        importance *= reliability[means.present]
        # Deviations count relative to the mean size, as the levelling does.
        self._scales = np.sqrt(importance) / max(float(means.overall(plain)), 1)

    def solve(self) -> Floats:
        """Return the coefficients that equalize the groups' mean sizes."""
        start = np.zeros(len(self._centre))
        # The loss is rough on a fine scale, so a step that gains under 10% is the last.
        result = least_squares(
            self._residuals, start, self._jacobian, x_scale="jac", ftol=0.1, max_nfev=12
        )
        return np.asarray(result.x)

    def solve_up_to(
        self, max_gap: float | Literal["auto"], blind: bool
    ) -> tuple[Floats, Stop]:
        """Return the coefficients that go only as far as `max_gap` asks."""
        solution = self.solve()
        if max_gap == "auto":
            # From no offsets. Those that cover the groups alike would be a bad start:
            # they fit these rows' quantiles, and so seem cheaper than on new rows.
            stop = find_stop(
                lambda share: self._sizes(share * solution)[0], self._means, self._goals
            )
            return stop.share * solution, stop
        if max_gap > 0:
            start = np.zeros_like(solution)
            if not blind:
                start = self._constraint.equal_coverage(self._true_odds, len(solution))
            solution = self.stop_early(start, solution, max_gap)
        return solution, Stop()

    def stop_early(self, start: Floats, end: Floats, max_gap: float) -> Floats:
        """Go from `start` towards `end` in tenths, until the gap is allowed."""
        for share in _STOPS[:-1]:
            coefficients = start + share * (end - start)
            sizes, _ = self._sizes(coefficients)
            if self._means.gap(self._means.of(sizes)) <= max_gap:
                return coefficients
        return end

    def _sizes(self, coefficients: Floats) -> tuple[Floats, Floats]:
        """Return the rows' sizes and slopes, once their sets meet the constraint."""
        offsets = self._features @ coefficients - self._centre @ coefficients
        true = self._true_odds - offsets
        intercept = self._constraint.intercept(true, self._odds, offsets)
        return soft_sizes(self._odds, offsets + intercept)

    def _levelling(self, sizes: Floats) -> float:
        """Return the log of the typical size over the mean size: 0 if all are equal."""
        mean = self._means.overall
        sizes = np.maximum(sizes, 1)
        return float(mean(np.log(sizes)) - np.log(mean(sizes)))

    def _residuals(self, coefficients: Floats) -> Floats:
        """Return the groups' distances from their goals, the levelling and penalty."""
        sizes, _ = self._sizes(coefficients)
        distances = self._scales * (self._means.deviations(sizes) - self._goals)
        levelling = self._levelling(sizes) - self._plain_levelling
        return np.concatenate([distances, [levelling], self._penalty @ coefficients])

    def _jacobian(self, coefficients: Floats) -> Floats:
        sizes, slopes = self._sizes(coefficients)
        means = self._means
        # The intercept moves against the offsets, so that the mean size about stays.
        weighted_slopes = means.row_shares * slopes
        drift = weighted_slopes @ self._features / max(weighted_slopes.sum(), 1e-18)

        # A row's size changes by its slope times (features - drift).
        by_group = means.deviations(self._features * slopes[:, None])
        by_group -= np.outer(means.deviations(slopes), drift)
        sizes = np.maximum(sizes, 1)
        by_size = np.where(sizes > 1, 1 / sizes - 1 / means.overall(sizes), 0)
        by_threshold = weighted_slopes * by_size
        levelling = by_threshold @ self._features - by_threshold.sum() * drift
        return np.vstack([self._scales[:, None] * by_group, levelling, self._penalty])
