"""A floor for each label's coverage, as part of the score."""

from copy import copy
from dataclasses import replace
from typing import Self

import numpy as np

from fair_mapie._core.calibration import Calibration
from fair_mapie._core.ranks import sort_into_spans
from fair_mapie._typing import Bools, Floats, Ints
from fair_mapie.conformity_scores import BaseScore
from fair_mapie.conformity_scores._base import TOLERANCE


class FlooredScore(BaseScore):
    """Another score, but -inf within the label's own conformal quantile at its floor.

    A new row is within the floor if its score is at most the k-th smallest of its
    label's m calibration scores, where k = ceil((m + 1) * floor). A calibration row
    needs the (k - 1)-th, `one_below`, since the new row might have ranked before it. So
    no calibration score is lower than if all rows had been treated alike.
    """

    def __init__(self, score: BaseScore, quantiles: Floats, one_below: Floats) -> None:
        self.score = score
        self.quantiles = quantiles
        self.one_below = one_below

    def score_labels(self, proba: Floats) -> Floats:
        scores = self.score.checked_scores(proba)
        return np.where(scores <= self.quantiles + TOLERANCE, -np.inf, scores)

    def score_true_labels(self, proba: Floats, y: Ints) -> Floats:
        scores = self.score.score_true_labels(proba, y)
        return np.where(scores <= self.one_below[y], -np.inf, scores)

    def select(self, proba: Floats, thresholds: Floats, out: Bools) -> None:
        self.score.select(proba, np.maximum(thresholds, self.quantiles), out)

    def including_last_label(self) -> Self:
        floored = copy(self)
        floored.score = self.score.including_last_label()
        return floored


def with_floors(calibration: Calibration, floors: Floats, rows: Ints) -> Calibration:
    """Floor the calibration's score, at quantiles from these rows."""
    rows = rows[~calibration.has_new_label(rows)]
    quantiles, one_below = np.full((2, len(floors)), -np.inf)
    order, spans = sort_into_spans(calibration.y[rows], len(floors))
    for label in np.flatnonzero(floors):
        own = rows[order[spans[label]]]
        scores = calibration.scores[own]
        table = calibration.tabulate(own, scores, np.zeros_like(own), n_cells=1)
        quantiles[label] = table.thresholds(floors[[label]]).item()
        one_rank_lower = floors[label] - 1 / (table.effective_counts + 1)
        if one_rank_lower > 1e-9:
            one_below[label] = table.thresholds(one_rank_lower).item()
    floored = FlooredScore(calibration.score, quantiles, one_below)
    return replace(calibration, score=floored)
