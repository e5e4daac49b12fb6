"""The machinery of scores that depend on a label's place in its row."""

from abc import abstractmethod
from copy import copy
from itertools import pairwise
from typing import Self

import numpy as np

from fair_mapie._inputs.parameters import check_option, check_real, make_generator
from fair_mapie._inputs.sets import count_labels
from fair_mapie._typing import Bools, Data, Floats, Ints, Seed
from fair_mapie.conformity_scores._base import TOLERANCE, BaseScore

# Up to here, NumPy is faster down the columns of a block than along its short rows.
_FEW_CLASSES = 64
_TINY = np.finfo(np.float64).tiny


def round_off_noise(proba: Floats) -> Floats:
    """Round to 40 significant bits, so that 0.1 + 0.2 ranks as a tie with 0.3."""
    # On the floats' bits, which is many times faster than `frexp` and `ldexp`: add
    # half of the last place that is kept, then clear the 12 bits below it.
    bits = np.asarray(proba, dtype=np.float64).view(np.int64) + 2**11
    bits &= -(2**12)
    return bits.view(np.float64)


class RankedScore(BaseScore):
    """A score that never falls as a row's probabilities fall.

    A subclass scores the places of a sorted row. Tied labels take the score of the
    first of their places. A set is then every label at or above a cut-off
    probability, which a sort of the values finds without `argsort`.
    """

    temperature: float

    def fit(self, *, classes: Data = None, random_state: Seed = None) -> Self:
        check_real(self.temperature, "temperature", 0)
        return self

    @abstractmethod
    def score_places(self, ranked: Floats) -> Floats:
        """Score rows sorted from the top down, as if they had no ties."""

    def score_labels(self, proba: Floats) -> Floats:
        proba = round_off_noise(proba)
        # Positions in the flat array, which are faster than `take_along_axis`.
        row_starts = np.arange(0, proba.size, proba.shape[1])[:, None]
        order = np.argsort(-proba, axis=1) + row_starts
        ranked = proba.take(order)
        by_place = self.score_places(ranked)

        tied = ranked[:, 1:] == ranked[:, :-1]
        if tied.any():
            # Blank the later places of a tie, and carry the first one's score over.
            by_place[:, 1:][tied] = -np.inf
            np.maximum.accumulate(by_place, axis=1, out=by_place)
        scores = np.empty(proba.shape)
        scores.put(order, by_place)
        return scores

    def score_true_labels(self, proba: Floats, y: Ints) -> Floats:
        proba = round_off_noise(proba)
        rows = np.arange(len(y))
        places = count_labels(proba > proba[rows, y][:, None])
        return self.score_places(_sort_down(proba))[rows, places]

    def select(self, proba: Floats, thresholds: Floats, out: Bools) -> None:
        if thresholds.shape[2] > 1:
            # With a threshold for each label, no one cut-off gives the set.
            super().select(proba, thresholds, out)
            return
        proba = round_off_noise(proba)
        rows = np.arange(len(proba))
        ranked = _sort_down(proba)
        by_place = self.score_places(ranked)
        for threshold, mask in zip(thresholds + TOLERANCE, out, strict=True):
            sizes = count_labels(by_place <= threshold).astype(np.intp)
            cutoffs = np.where(sizes > 0, ranked[rows, sizes - 1], np.inf)
            np.greater_equal(proba, cutoffs[:, None], out=mask)


def _sort_down(proba: Floats) -> Floats:
    falling = np.sort(proba, axis=1)[:, ::-1]
    return falling.copy(order="F" if proba.shape[1] <= _FEW_CLASSES else "C")


def top_two(proba: Floats) -> Floats:
    """Return the two largest values of each row, the largest first."""
    top = np.arange(len(proba)), proba.argmax(axis=1)
    rest = proba.copy()
    rest[top] = 0
    return np.column_stack([proba[top], rest.max(axis=1)])


def running_sum(ranked: Floats) -> Floats:
    """Return the cumulative sums of each row."""
    if ranked.shape[1] > _FEW_CLASSES:
        # Each addition waits for the last, and integers are added twice as fast.
        fixed = (ranked * 2.0**60).astype(np.int64)
        return fixed.cumsum(axis=1, out=fixed) * 2.0**-60
    # With few columns, adding them whole is several times faster than `cumsum`.
    sums = ranked.copy(order="F")
    for previous, column in pairwise(sums.T):
        column += previous
    return sums


class RandomizedScore(RankedScore, inherits_fast_paths=True):
    """A ranked score with a uniform term u that is a function of the row."""

    randomized: bool

    def fit(self, *, classes: Data = None, random_state: Seed = None) -> Self:
        check_option(self.randomized, "randomized", [True, False])
        rng = make_generator(random_state)
        self.frequencies_ = rng.uniform(100, 200, size=2) * [1, -1]
        self.phase_ = rng.uniform()
        self.spread_frequency_ = rng.uniform(100, 200)
        self.constant_u_ = None if self.randomized else 1.0
        return super().fit(classes=classes, random_state=random_state)

    def including_last_label(self) -> Self:
        score = copy(self)
        score.constant_u_ = 0.0
        return score

    def random_term(self, proba: Floats, largest: Floats | None = None) -> Floats:
        """Return u with shape (n_samples, 1).

        `largest` holds each row's two largest values, unless `proba` is sorted.

        A hash would jump under the last-bit noise that batching adds to a model's
        output. A fast triangle wave is uniform over distinct rows, yet continuous, and
        doesn't depend on the order of the classes. Coverage needs only that u is the
        same function for every row.
        """
        if self.constant_u_ is not None:
            return np.full((len(proba), 1), self.constant_u_)
        if largest is None:
            largest = proba
        # Logarithms tell the rows of a confident model apart, whose top value is 1.
        wave = self.phase_ + self.frequencies_[0] * np.log(largest[:, 0])
        wave += self.frequencies_[1] * np.log(largest[:, 1] + _TINY)
        # The sum of squares tells rows apart that differ only further down.
        wave += self.spread_frequency_ * np.einsum("ij,ij->i", proba, proba)
        u = 2 * np.abs(wave - np.rint(wave))
        # On a grid, rows that differ only by noise get scores that tie.
        return np.rint(u * 2**16)[:, None] / 2**16
