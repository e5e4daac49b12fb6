"""A map from a model's probabilities to better ones, learned on labelled rows."""

from dataclasses import dataclass, replace

import numpy as np
from sklearn.utils.extmath import randomized_svd

from fair_mapie._models.softmax_regression import (
    Coefficients,
    Design,
    design_blocks,
    fit_softmax,
)
from fair_mapie._typing import Floats, Ints

# The width of a tie between scores. A softmax of log(p + this) changes nothing.
_TINY_FLOOR = 1e-12
# Probabilities well below this share of 1 / n_classes differ little in a profile.
_PROFILE_FLOOR = 0.2
# The lowest coefficient of each term. The first three make a curve that all classes
# share, and these bounds keep it strictly increasing.
_LOWEST = np.array([0.01, 0, 0, -np.inf, -np.inf, -np.inf])
# A row's profile is summed up in this many principal components, so that the cost
# grows with the number of classes and not with its square.
_MAX_COMPONENTS = 24
# The leading components also enter through their products.
_MAX_CROSSED = 6
# The table of how often two classes share a row is exact up to this many classes.
_MAX_RANK = 100
_CO_OCCURRENCE_FLOOR = 0.02
_FITTING_ROUNDS = 20


@dataclass(frozen=True, eq=False)
class _CoOccurrence:
    """How often two classes share a row's probability, as a matrix of low rank."""

    # The matrix is factors.T @ factors, without its diagonal.
    factors: Floats  # (rank, n_classes)
    totals: Floats  # (n_classes, 1)

    def spread(self, proba: Floats) -> Floats:
        """Hand each class's probability to the others, as often as they occur with it.

        `proba` has a row for each class.
        """
        given = proba / self.totals
        received = self.factors.T @ (self.factors @ given)
        received -= np.sum(self.factors**2, axis=0)[:, None] * given
        return received.clip(min=0)


@dataclass(frozen=True, eq=False)
class _Basis:
    """What the model's probabilities show without labels: common and alike classes."""

    log_shares: Floats  # (n_classes, 1)
    mean_profile: Floats  # (n_classes, 1)
    components: Floats  # (n_components, n_classes)
    # Each component's variance, as a share of the first one's.
    strengths: Floats  # (n_components, 1)
    co_occurrence: _CoOccurrence

    def expand(self, proba: Floats) -> Design:
        """Return the terms and features of rows of probabilities."""
        proba = np.ascontiguousarray(proba.T)
        n_classes, n_rows = proba.shape
        profile = _profile(proba)
        deviations = profile - self.mean_profile
        scores = self.components @ deviations
        # Stacking a list of terms would hold each of them twice.
        terms = np.empty((len(_LOWEST), n_classes, n_rows))
        terms[0] = np.log(proba + _TINY_FLOOR)
        terms[1] = profile
        # Doubled, so that one prior suits it and the logarithms.
        terms[2] = 2 * proba
        # The last three tell apart the classes that the model gives the same
        # probability: by how common they are, and how like the row's likely ones.
        terms[3] = self.log_shares
        terms[4] = self.components.T @ (self.strengths * scores)
        # A class's likeness to itself is left to the curve.
        terms[4] -= (self.components.T**2 @ self.strengths) * deviations
        spread = self.co_occurrence.spread(proba)
        terms[5] = np.log(spread + _CO_OCCURRENCE_FLOOR / n_classes)
        # On this scale, the scores' spread doesn't grow with the number of classes.
        scores /= np.sqrt(n_classes)
        first, second = np.triu_indices(min(len(scores), _MAX_CROSSED))
        features = [np.ones((1, n_rows)), scores, scores[first] * scores[second]]
        return Design(terms, np.concatenate(features))

    def expand_compactly(self, proba: Floats) -> Design:
        """Return the same in single precision, since a fit holds all rows' at once."""
        n_rows, n_classes = proba.shape
        n_features = len(self.expand(proba[:0]).features)
        terms = np.empty((len(_LOWEST), n_classes, n_rows), dtype=np.float32)
        features = np.empty((n_features, n_rows), dtype=np.float32)
        for part in design_blocks(*terms.shape):
            terms[..., part], features[:, part] = self.expand(proba[part])
        return Design(terms, features)


@dataclass(frozen=True, eq=False)
class Recalibration:
    """A learned map. It holds up to 171 numbers for each class, and no rows."""

    basis: _Basis
    coefficients: Coefficients

    def apply(self, proba: Floats) -> Floats:
        """Return better probabilities, each row's from that row alone."""
        improved = np.empty(proba.shape)
        for part in design_blocks(len(_LOWEST), *proba.T.shape):
            design = self.basis.expand(proba[part])
            improved[part] = self.coefficients.predict(design).T
        return improved


def learn_recalibration(
    proba: Floats, y: Ints, weights: Floats | None = None, per_class: bool = True
) -> Recalibration:
    """Learn a map that changes the probabilities as far as the labels show a need.

    `y` holds column positions. `weights` count independent people: a person's rows
    share a weight of 1. With two classes, the map keeps the order of risk. Without
    `per_class`, it has only the six coefficients that all classes share.
    """
    if weights is None:
        weights = np.ones(len(y))
    basis = _learn_basis(proba, weights)
    design = basis.expand_compactly(proba)
    return Recalibration(basis, fit_softmax(design, y, weights, _LOWEST, per_class))


def keep_class_mix(
    recalibration: Recalibration, proba: Floats, weights: Floats
) -> Recalibration:
    """Scale each class, so that its mean probability in these rows is the model's.

    Otherwise the map learns how common each class is among its few rows. That undoes
    `class_weight`, and drops a class that they lack. This is iterative proportional
    fitting, which reads no label.
    """
    improved = recalibration.apply(proba)
    # One more row on each side spares a class that these rows say nothing of.
    wanted = weights @ proba + 1
    scales = np.ones(proba.shape[1])
    for _ in range(_FITTING_ROUNDS):
        row_sums = improved @ scales
        reached = scales * ((weights / row_sums) @ improved) + 1
        scales *= wanted / reached
    shared, own = recalibration.coefficients
    own = own.copy()
    own[:, 0] += np.log(scales)
    return replace(recalibration, coefficients=Coefficients(shared, own))


def _profile(proba: Floats) -> Floats:
    """Return logarithms in which small probabilities, mostly noise, differ little.

    `proba` has a row for each class.
    """
    return np.log(proba + _PROFILE_FLOOR / len(proba))


def _learn_basis(proba: Floats, weights: Floats) -> _Basis:
    n_rows, n_classes = proba.shape
    # One more row for each class gives a share to a class that is never predicted.
    counts = weights @ proba + 1
    log_shares = np.log(counts / counts.sum())[:, None]
    # With two classes, a component's coefficients could reverse the order of risk.
    if n_classes == 2 or n_rows == 0:
        no_components = np.empty((0, n_classes))
        zeros = np.zeros_like(log_shares)
        never = _CoOccurrence(no_components, zeros + 1)
        return _Basis(log_shares, zeros, no_components, np.empty((0, 1)), never)
    deviations = _profile(proba.T)
    mean_profile = np.average(deviations, axis=1, weights=weights, keepdims=True)
    deviations -= mean_profile
    deviations *= np.sqrt(weights)
    spreads, components = _leading_directions(deviations.T, _MAX_COMPONENTS)
    # Rows that are all the same have no spread to divide by.
    strengths = (spreads / max(spreads[0], np.finfo(float).tiny)) ** 2

    weighted = np.sqrt(weights)[:, None] * proba
    scales, directions = _leading_directions(weighted, _MAX_RANK)
    totals = weights @ (proba * (1 - proba)) + 1
    co_occurrence = _CoOccurrence(scales[:, None] * directions, totals[:, None])
    return _Basis(
        log_shares, mean_profile, components, strengths[:, None], co_occurrence
    )


def _leading_directions(rows: Floats, at_most: int) -> tuple[Floats, Floats]:
    """Return the largest singular values, and their vectors over the classes."""
    n_classes = rows.shape[1]
    # More random directions than classes would only take room.
    n_kept = min(at_most, n_classes)
    n_more = min(10, n_classes - n_kept)
    _, values, vectors = randomized_svd(
        rows, n_kept, n_oversamples=n_more, n_iter=2, random_state=0
    )
    # Pickling would reorder a strided view, and so change the last bit of a product.
    return values, np.ascontiguousarray(vectors)
