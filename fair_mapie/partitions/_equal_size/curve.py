"""The share of labels that score below a value, as a curve through a few knots."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.special import expit, logit

from fair_mapie._typing import Floats

_N_KNOTS = 512
# The least distance between the thresholds of two levels, in log-odds.
_LEVEL_SPACING = 1e-3


@dataclass(frozen=True)
class Curve:
    """It rises, and is linear in log-odds between its knots."""

    knots: Floats
    odds: Floats

    @classmethod
    def of(cls, values: Floats) -> "Curve":
        """Describe `values`, in the same little room however many they are."""
        ordered = np.sort(values, axis=None)
        # Even in log-odds, so that one label in a thousand is resolved as well as half.
        reach = np.log(len(ordered))
        shares = expit(np.linspace(-reach, reach, _N_KNOTS))
        knots = np.unique(ordered[(shares * len(ordered)).astype(np.intp)])
        knots = knots[np.isfinite(knots)]
        if not len(knots):
            knots = np.zeros(1)
        n_below = ordered.searchsorted(knots)
        # The half keeps the log-odds finite at both ends.
        return cls(knots, logit((n_below + 0.5) / (len(ordered) + 1)))

    def to_odds(self, values: Floats) -> Floats:
        """Return the log-odds of the share below each value."""
        return np.interp(values, self.knots, self.odds)

    def to_values(self, odds: Floats) -> Floats:
        """Return the largest values whose log-odds are at most `odds`."""
        values = np.interp(odds, self.odds, self.knots, left=-np.inf)
        return np.where(odds < self.odds[-1], values, np.inf)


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
