"""The share of labels that score below a value, as a curve through a few knots."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.special import expit, logit

from fair_mapie._typing import Floats, Ints

_N_KNOTS = 512
# The least distance between the thresholds of two levels, in log-odds.
_LEVEL_SPACING = 1e-3


@dataclass(frozen=True)
class Curve:
    """It rises, is linear between its knots, and takes little room."""

    knots: Floats
    heights: Floats

    @classmethod
    def of_shares(cls, values: Floats) -> "Curve":
        """Return the curve of the share of `values` that lie below a value."""
        knots, n_below = _choose_knots(values)
        return cls(knots, n_below / values.size)

    @classmethod
    def of_odds(cls, values: Floats) -> "Curve":
        """Return the curve of that share's log-odds."""
        knots, n_below = _choose_knots(values)
        # The half keeps the log-odds finite at both ends.
        return cls(knots, logit((n_below + 0.5) / (values.size + 1)))

    def __call__(self, values: Floats) -> Floats:
        return np.interp(values, self.knots, self.heights)

    def invert(self, heights: Floats) -> Floats:
        """Return the largest values at which the curve is at most `heights`."""
        values = np.interp(heights, self.heights, self.knots, left=-np.inf)
        return np.where(heights < self.heights[-1], values, np.inf)


def _choose_knots(values: Floats) -> tuple[Floats, Ints]:
    """Return some of the finite values, and how many values lie below each."""
    ordered = np.sort(values, axis=None)
    knots = ordered
    if len(ordered) > _N_KNOTS:
        # Even in log-odds, so that one label in a thousand is resolved as well as half.
        reach = np.log(len(ordered))
        shares = expit(np.linspace(-reach, reach, _N_KNOTS))
        knots = ordered[(shares * len(ordered)).astype(np.intp)]
    knots = np.unique(knots[np.isfinite(knots)])
    if not len(knots):
        knots = np.zeros(1)
    return knots, ordered.searchsorted(knots)


def keep_rising(thresholds: Floats) -> Floats:
    """Make thresholds of shape (n, n_levels) rise strictly with the level, in place."""
    for lower, higher in pairwise(thresholds.T):
        np.maximum(higher, lower + _LEVEL_SPACING, out=higher)
    return thresholds


def warp(values: Floats, old: Floats, new: Floats) -> Floats:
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
