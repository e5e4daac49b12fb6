"""Curves from scores to set sizes, and equal sizes by a curve for each group."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from fair_mapie._core.calibration import Calibration
from fair_mapie._core.ranks import sort_into_spans
from fair_mapie._core.transform import ROUNDING, Invertible
from fair_mapie._inputs.people import take
from fair_mapie._typing import Floats, Ints
from fair_mapie.partitions._equal_size.solver import Stop
from fair_mapie.partitions._sampling import sample_by_group, score_rows

# Where the knots lie, between the lowest and the highest log-odds.
_KNOT_GRID = np.linspace(-1, 1, 512)
# A group without rows borrows a curve from about this many of the others'.
_BORROWED_ROWS = 256


@dataclass(frozen=True)
class Curve:
    """It rises, is linear between its knots, and takes little room."""

    knots: Floats
    heights: Floats

    @classmethod
    def of_shares(cls, values: Floats, weights: Floats | None = None) -> "Curve":
        """Return the curve of the share of `values` that lie below a value.

        `weights` are those of the rows of `values`.
        """
        ordered = np.sort(values, axis=None)
        knots = _choose_knots(ordered)
        if weights is None:
            return cls(knots, ordered.searchsorted(knots) / values.size)
        by_knot = np.zeros(len(knots) + 1)
        for column in values.T:
            # Each value counts for all knots above it.
            first_above = knots.searchsorted(column, side="right")
            by_knot += np.bincount(first_above, weights, len(by_knot))
        return cls(knots, by_knot.cumsum()[:-1] / by_knot.sum())

    @classmethod
    def of_odds(cls, values: Floats, weights: Floats | None = None) -> "Curve":
        """Return the curve of that share's log-odds."""
        shares = cls.of_shares(values, weights)
        n_below = shares.heights * values.size
        # The half keeps the log-odds finite at both ends.
        return cls(shares.knots, logit((n_below + 0.5) / (values.size + 1)))

    def __call__(self, values: Floats) -> Floats:
        return np.interp(values, self.knots, self.heights)

    def invert(self, heights: Floats) -> Floats:
        """Return the largest values at which the curve is at most `heights`."""
        values = np.interp(heights, self.heights, self.knots, left=-np.inf)
        return np.where(heights < self.heights[-1], values, np.inf)


def _choose_knots(ordered: Floats) -> Floats:
    """Return some of the sorted values, distinct and finite."""
    if len(ordered) > len(_KNOT_GRID):
        # Even in log-odds, so that one label in a thousand is resolved as well as half.
        shares = expit(np.log(len(ordered)) * _KNOT_GRID)
        ordered = ordered[(shares * len(ordered)).astype(np.intp)]
    knots = np.unique(ordered[np.isfinite(ordered)])
    return knots if len(knots) else np.zeros(1)


class SizeScale(Invertible):
    """A transform under which one threshold gives all groups one mean set size."""

    # How much larger each group's mean size is on new rows than on the calibration
    # rows, if the transform fits those better. Its shape is (n_groups, n_levels).
    optimism: Floats | None = None
    # Where ``max_gap="auto"`` stopped, for each distinct level in rising order. If
    # there is only one, it holds for all levels.
    stops: list[Stop]
    # The groups too small to spare a row, and their rows that were meant for learning.
    tiny_groups: tuple[Ints, Ints] | None = None

    @abstractmethod
    def mean_sizes(self, z: Floats) -> Floats:
        """Return the mean set size that each finite threshold on z gives."""

    def count_in(self, rows: Ints, cells: Ints) -> Ints:
        """Count those rows in their tiny groups alone: they would bias any other."""
        if self.tiny_groups is None:
            return cells
        groups, own_rows = self.tiny_groups
        is_left_out = np.isin(rows, own_rows)[:, None] & ~np.isin(cells, groups)
        return np.where(is_left_out, -1, cells)


class SizeCurves(SizeScale):
    """z is the mean number of labels with a lower score, in the row's own group."""

    same_for_all_labels = True

    def __init__(self, calibration: Calibration, rows: Ints) -> None:
        self._n_classes = len(calibration.classes)
        rows = sample_by_group(calibration, rows)
        n_groups = len(calibration.group_keys)
        order, spans = sort_into_spans(calibration.groups[rows], n_groups)
        rows = rows[order]
        scores = score_rows(calibration, rows)
        self.stops = [Stop(reason="Parity leaves the largest mean size as it is.")]
        self._curves = []
        for span in spans:
            if span.start == span.stop:
                span = slice(None, None, 1 + len(rows) // _BORROWED_ROWS)
            weights = take(calibration.weights, rows[span])
            self._curves.append(Curve.of_shares(scores[span], weights))

    def apply(self, scores: Floats, proba: Floats, groups: Ints) -> Floats:
        order, spans = sort_into_spans(groups, len(self._curves))
        shares = np.empty(scores.shape)
        for curve, span in zip(self._curves, spans, strict=True):
            shares[order[span]] = curve(scores[order[span]])
        return self._n_classes * shares

    def mean_sizes(self, z: Floats) -> Floats:
        # No threshold removes the labels whose score is -inf.
        least = min(curve.heights[0] for curve in self._curves)
        return np.maximum(z, self._n_classes * least)

    def invert(self, z: Floats, proba: Floats, groups: Ints) -> Floats:
        shares = (z + ROUNDING) / self._n_classes
        shares = np.broadcast_to(shares, (len(z), len(groups), z.shape[2]))
        scores = np.empty(shares.shape)
        order, spans = sort_into_spans(groups, len(self._curves))
        for curve, span in zip(self._curves, spans, strict=True):
            scores[:, order[span]] = curve.invert(shares[:, order[span]])
        return scores
