"""Caps on the set size, as thresholds on a label's rank."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.stats import rankdata

from fair_mapie._core.calibration import Calibration
from fair_mapie._core.targets import Target
from fair_mapie._inputs.blocks import check_row_by_row, read_rows
from fair_mapie._inputs.columns import preview
from fair_mapie._inputs.sets import count_labels
from fair_mapie._typing import Bools, Data, Floats, Ints
from fair_mapie.conformity_scores import BaseScore
from fair_mapie.conformity_scores._places import round_off_noise


class Ranks(BaseScore):
    """The label's rank by probability, 1 at the top.

    Tied labels take the last of their ranks, so a tie that doesn't fit stays out.
    """

    def score_labels(self, proba: Floats) -> Floats:
        return rankdata(-clip(proba), "max", axis=1)

    def score_true_labels(self, proba: Floats, y: Ints) -> Floats:
        clipped = clip(proba)
        true = clipped[np.arange(len(y)), y]
        return count_labels(clipped >= true[:, None]).astype(np.float64)

    def select(self, proba: Floats, thresholds: Floats, out: Bools) -> None:
        if thresholds.shape[2] > 1:
            super().select(proba, thresholds, out)
            return
        clipped = clip(proba)
        cutoffs = first_left_out(clipped, thresholds[:, :, 0])
        np.greater(clipped, cutoffs[:, :, None], out=out)


class CapByRow(Target):
    """The user's function gives each row its cap, so no cell has a threshold."""

    reads_weights = True

    def __init__(
        self,
        max_size: Callable[[Floats], Data],
        shape: tuple[int, int],
        calibration: Calibration,
    ) -> None:
        super().__init__(np.full(shape, np.nan))
        self._max_size = max_size
        head = read_rows(calibration.proba[:8])
        check_row_by_row(lambda rows: self._caps(head[rows]), len(head), "max_size")

    def for_rows(self, proba: Floats, groups: Ints, cells: Sequence[Ints]) -> Floats:
        n_levels = self.thresholds.shape[1]
        return np.broadcast_to(self._caps(proba)[:, None], (n_levels, len(proba), 1))

    def _caps(self, proba: Floats) -> Floats:
        caps = np.asarray(self._max_size(proba), dtype=float)
        whole = (caps >= 1) & (caps == caps.round())
        if caps.shape != (len(proba),) or not whole.all():
            raise ValueError(
                "max_size must return a whole number of at least 1 for each row: shape "
                f"{(len(proba),)}. It gave shape {caps.shape}: "
                f"{preview(np.unique(caps))}."
            )
        return caps


def clip(proba: Floats) -> Floats:
    """Keep -log(p) finite and above 0, and let values tie that differ by noise."""
    return round_off_noise(proba.clip(np.finfo(np.float64).eps, 1 - 1e-12))


def first_left_out(proba: Floats, caps: Floats) -> Floats:
    """Return the probability of the first label past each cap, or 0 if none is.

    `caps` has shape (n_levels, n_samples or 1), and the result (n_levels, n_samples).
    """
    n_rows, n_classes = proba.shape
    falling = np.sort(proba, axis=1)[:, ::-1]
    places = caps.clip(0, n_classes - 1).astype(np.intp)
    return np.where(caps < n_classes, falling[np.arange(n_rows), places], 0)
