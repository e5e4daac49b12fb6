"""What a row's offset is made of: its groups, or clues to them, and its difficulty."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy import linalg
from sklearn.utils.extmath import randomized_svd

from fair_mapie._typing import Floats, Ints

# The main directions of the probabilities, whose products are clues too.
_N_DIRECTIONS = 10
# Keeps the logarithm of a probability of 0 finite.
_FLOOR = 1e-6
# A group that stands out by fewer standard errors than this may do so by chance.
_CHANCE = 2


class Offsets(Protocol):
    """Gives rows an offset for each level."""

    def __call__(self, proba: Floats, groups: Ints) -> Floats:
        """Return offsets of shape (n_samples, n_levels)."""


def difficulty(roots: Floats) -> Floats:
    """Return an entropy of each row, from the square roots of its probabilities."""
    # Several times faster than `sum` along short rows.
    return np.log(np.einsum("ij->i", roots))[:, None]


def indicate(groups: Ints, n_groups: int) -> Floats:
    """Return a column for each group, with a 1 for its members."""
    indicators = np.zeros((len(groups), n_groups))
    np.put_along_axis(indicators, groups.reshape(len(groups), -1), 1, axis=1)
    return indicators


class KnownGroups:
    """Features for a rule that reads the groups: their indicators, and difficulty.

    `values` holds them, and `reach` says how far they can move each group: fully.
    """

    def __init__(self, proba: Floats, groups: Ints, n_groups: int) -> None:
        indicators = indicate(groups, n_groups)
        self.reach = np.ones(n_groups)
        self.values = np.hstack([indicators, difficulty(np.sqrt(proba))])

    def combine(self, weights: Floats) -> Offsets:
        """Return the offsets for weights of shape (n_features, n_levels)."""
        return _KnownOffsets(weights[:-1], weights[-1])


@dataclass(frozen=True)
class _KnownOffsets:
    by_group: Floats
    by_difficulty: Floats

    def __call__(self, proba: Floats, groups: Ints) -> Floats:
        offsets = difficulty(np.sqrt(proba)) * self.by_difficulty
        for column in groups.reshape(len(groups), -1).T:
            offsets += self.by_group.take(column, axis=0)
        return offsets


class RevealedGroups:
    """Features for a blind rule: each group's predicted indicator, and difficulty.

    A ridge regression predicts the indicators from the probabilities. A row's `values`
    leave that row out of it, or small groups would seem far easier to tell apart than
    they are on new rows.
    """

    def __init__(self, proba: Floats, groups: Ints, n_groups: int) -> None:
        roots = np.sqrt(proba)
        n_directions = min(_N_DIRECTIONS, *roots.shape)
        *_, directions = randomized_svd(roots, n_directions, n_iter=2, random_state=0)
        self._directions = directions.T
        self._centre = roots.mean(axis=0) @ self._directions
        self._pairs = np.triu_indices(n_directions)

        along = roots @ self._directions - self._centre
        products = along[:, self._pairs[0]] * along[:, self._pairs[1]]
        hardness = difficulty(roots)
        clues = np.hstack([roots, np.log(proba + _FLOOR), products, hardness])
        indicators = indicate(groups, n_groups)
        coefficients, left_out = _ridge(clues, indicators)
        self.reach = _reach(left_out, indicators)
        revealed = self.reach > 0
        self._coefficients = coefficients[:, revealed]
        self.values = np.hstack([left_out[:, revealed], hardness])

    def combine(self, weights: Floats) -> Offsets:
        """Return the offsets for weights of shape (n_features, n_levels)."""
        by_clue = self._coefficients @ weights[:-1]
        n_classes, n_directions = self._directions.shape
        by_root, by_log, by_product, by_difficulty = np.split(
            by_clue, [n_classes, 2 * n_classes, -1]
        )
        # For each level, the products' weights as the matrix of a quadratic form.
        forms = np.zeros((weights.shape[1], n_directions, n_directions))
        forms[:, self._pairs[0], self._pairs[1]] = by_product.T
        by_difficulty = by_difficulty[0] + weights[-1]
        return _BlindOffsets(
            by_root, by_log, by_difficulty, self._directions, self._centre, forms
        )


@dataclass(frozen=True)
class _BlindOffsets:
    by_root: Floats
    by_log: Floats
    by_difficulty: Floats
    directions: Floats
    centre: Floats
    forms: Floats

    def __call__(self, proba: Floats, groups: Ints) -> Floats:
        roots = np.sqrt(proba)
        offsets = roots @ self.by_root
        offsets += np.log(proba + _FLOOR) @ self.by_log
        offsets += difficulty(roots) * self.by_difficulty
        along = roots @ self.directions - self.centre
        for level, form in enumerate(self.forms):
            offsets[:, level] += np.einsum("ij,ij->i", along @ form, along)
        return offsets


def _reach(predictions: Floats, indicators: Floats) -> Floats:
    """Return how far each group's members stand out by its predictions, from 0 to 1.

    Offsets that chase a group which stands out by chance only add noise to all sets.
    """
    predictions = predictions - predictions.mean(axis=0)
    covariances = np.einsum("ij,ij->j", predictions, indicators)
    errors = np.sqrt(indicators.var(axis=0) * (predictions**2).sum(axis=0))
    z = covariances / np.maximum(errors, np.finfo(np.float64).tiny)
    return 1 - (_CHANCE / np.maximum(z, _CHANCE)) ** 2


def _ridge(clues: Floats, targets: Floats) -> tuple[Floats, Floats]:
    """Return the coefficients, and each row's prediction from all other rows.

    scikit-learn's `RidgeCV` gives those predictions too, but takes over twice as long.
    `clues` is overwritten.
    """
    clues -= clues.mean(axis=0)
    spread = np.sqrt(np.einsum("ij,ij->j", clues, clues) / len(clues)) + 1e-6
    clues /= spread
    targets = targets - targets.mean(axis=0)

    # Directions with under a hundredth of a clue's variance are mostly shrunk away.
    penalty = 1 + len(clues) / 100
    gram = clues.T @ clues + penalty * np.eye(len(spread))
    whitening = linalg.inv(linalg.cholesky(gram))
    whitened = clues @ whitening
    projections = whitened.T @ targets
    # A row's leverage is the weight of its own target in its prediction.
    leverages = np.einsum("ij,ij->i", whitened, whitened)[:, None]
    left_out = (whitened @ projections - leverages * targets) / (1 - leverages)
    return whitening @ projections / spread[:, None], left_out
