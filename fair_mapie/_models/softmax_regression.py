"""A softmax regression that leaves its first input as it is, unless the labels object.

Arrays hold the rows on their last axis: NumPy sums over a few classes several times
faster that way.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import Bounds, minimize
from sklearn.utils.extmath import softmax

from fair_mapie._typing import Floats, Ints

# The prior variance of a shared coefficient.
_SHARED_VARIANCE = 0.25
# The prior variances that the classes' own coefficients may have.
_OWN_VARIANCES = np.geomspace(1e-4, 10, 41)
# A variance that holds a coefficient at zero.
_NO_VARIANCE = 1e-12
# A gain in log-likelihood that chance seldom gives: a Bayes factor of 20.
_CHANCE_GAIN = 3.0
# The relative fall in the loss at which a fit stops.
_TOLERANCE = 1e-5
_MAX_ITERATIONS = 100


class Design(NamedTuple):
    """What the logits are linear in."""

    # (n_terms, n_classes, n_rows). All classes share a term's coefficient.
    terms: Floats
    # (n_features, n_rows), the first all ones. Each class has its own coefficients.
    features: Floats


class Coefficients(NamedTuple):
    """The coefficients of a `Design`, or a number for each of them."""

    shared: Floats  # (n_terms,)
    own: Floats  # (n_classes, n_features)

    def logits(self, design: Design) -> Floats:
        """Return the logits, of shape (n_classes, n_rows)."""
        logits: Floats = np.tensordot(self.shared, design.terms, axes=1)
        logits += self.own @ design.features
        return logits

    def predict(self, design: Design) -> Floats:
        """Return the probabilities, of shape (n_classes, n_rows)."""
        proba: Floats = softmax(self.logits(design).T, copy=False)
        return proba.T

    def flatten(self) -> Floats:
        """Return one vector, as the optimizer takes it."""
        return np.concatenate([self.shared, self.own.ravel()])

    def unflatten(self, vector: Floats) -> "Coefficients":
        """Return a vector's values, in the shapes of these coefficients."""
        shared, own = np.split(vector, [len(self.shared)])
        return Coefficients(shared, own.reshape(self.own.shape))


@dataclass(frozen=True)
class _Likelihood:
    """The labels' negative log-likelihood, and its derivatives."""

    design: Design
    y: Ints
    weights: Floats

    def no_change(self) -> Coefficients:
        """Return the coefficients that pass the first term through."""
        n_terms, n_classes, _ = self.design.terms.shape
        own = np.zeros((n_classes, len(self.design.features)))
        return Coefficients(np.eye(n_terms)[0], own)

    def loss_and_residuals(self, coefficients: Coefficients) -> tuple[float, Floats]:
        """Return the loss, and the probabilities less 1 for each true label."""
        truth = self.y, np.arange(len(self.y))
        residuals = coefficients.predict(self.design)
        # A trial step can be long enough for a probability to underflow.
        likelihoods = np.maximum(residuals[truth], np.finfo(float).tiny)
        residuals[truth] -= 1
        return -float(self.weights @ np.log(likelihoods)), residuals

    def gradient(self, residuals: Floats) -> Coefficients:
        weighted = residuals * self.weights
        shared = np.tensordot(self.design.terms, weighted, axes=2)
        return Coefficients(shared, weighted @ self.design.features.T)

    def curvature(self, proba: Floats) -> Coefficients:
        """Return the Hessian's diagonal, where the map gives these probabilities."""
        shared = []
        for term in self.design.terms:
            deviations = term - np.sum(proba * term, axis=0)
            shared.append(np.sum(proba * deviations**2 @ self.weights))
        variances = proba * (1 - proba) * self.weights
        return Coefficients(np.array(shared), variances @ self.design.features.T**2)


def fit_softmax(
    design: Design, y: Ints, weights: Floats, lowest: Floats
) -> Coefficients:
    """Return the coefficients, with the shared ones no lower than `lowest`.

    The few shared coefficients come first. The classes get their own only if the
    residuals show a need for them, and then all are fitted together.
    """
    shared = _fit_shared(design.terms, y, weights, lowest)
    likelihood = _Likelihood(design, y, weights)
    start = Coefficients(shared, likelihood.no_change().own)
    variances = _own_variances(likelihood, start)
    if np.all(variances == _NO_VARIANCE):
        return start
    return _posterior_mode(likelihood, start, variances, lowest)[0]


def _fit_shared(terms: Floats, y: Ints, weights: Floats, lowest: Floats) -> Floats:
    """Fit the shared coefficients alone, and shrink them towards no change."""
    no_features = np.empty((0, len(y)))
    likelihood = _Likelihood(Design(terms, no_features), y, weights)
    no_change = likelihood.no_change()
    loss_before, _ = likelihood.loss_and_residuals(no_change)
    fitted, loss = _posterior_mode(likelihood, no_change, np.empty(0), lowest)
    gain = loss_before - loss
    if gain <= _CHANCE_GAIN:
        return no_change.shared
    # James and Stein's rule: keep the share of the step that isn't owed to chance.
    kept = 1 - _CHANCE_GAIN / gain
    return kept * fitted.shared + (1 - kept) * no_change.shared


def _own_variances(likelihood: _Likelihood, start: Coefficients) -> Floats:
    """Return a prior variance for each feature: the bias's, then one for the rest."""
    _, residuals = likelihood.loss_and_residuals(start)
    gradient = likelihood.gradient(residuals).own
    expected = likelihood.curvature(start.predict(likelihood.design)).own
    observed = residuals**2 * likelihood.weights @ likelihood.design.features.T**2
    # With the expected noise alone, one surprising label would pass for a pattern.
    noise = np.maximum(expected, observed)
    variances = np.empty(gradient.shape[1])
    for columns in (slice(0, 1), slice(1, None)):
        variances[columns] = _likeliest_variance(
            gradient[:, columns].ravel(), noise[:, columns].ravel()
        )
    return variances


def _likeliest_variance(gradient: Floats, noise: Floats) -> float:
    """Return the prior variance that best explains some coefficients' gradient.

    At zero, an entry of the gradient is about normal, with a variance of `noise`
    plus `noise` squared times the prior variance. Entries are taken as independent.
    """
    gains = []
    for variance in _OWN_VARIANCES:
        inflation = 1 + noise * variance
        gains.append(np.sum(gradient**2 * variance / inflation - np.log(inflation)) / 2)
    if max(gains) <= _CHANCE_GAIN:
        return _NO_VARIANCE
    return float(_OWN_VARIANCES[np.argmax(gains)])


def _posterior_mode(
    likelihood: _Likelihood, start: Coefficients, own_variances: Floats, lowest: Floats
) -> tuple[Coefficients, float]:
    """Minimize the loss plus a ridge around no change. Return the minimum too."""
    centre = likelihood.no_change().flatten()
    ridge = Coefficients(
        np.full_like(start.shared, 1 / _SHARED_VARIANCE),
        np.broadcast_to(1 / own_variances, start.own.shape),
    ).flatten()
    floor = Coefficients(lowest, np.full_like(start.own, -np.inf)).flatten()
    # L-BFGS needs far fewer steps in units of equal curvature. Probabilities of 0 and
    # 1 have none, so it is taken a little way towards equal probabilities.
    proba = 0.9 * start.predict(likelihood.design) + 0.1 / len(start.own)
    units = (likelihood.curvature(proba).flatten() + ridge) ** -0.5

    def objective(scaled: Floats) -> tuple[float, Floats]:
        vector = scaled * units
        loss, residuals = likelihood.loss_and_residuals(start.unflatten(vector))
        pull = ridge * (vector - centre)
        gradient = likelihood.gradient(residuals).flatten() + pull
        penalty = float(pull @ (vector - centre)) / 2
        return loss + penalty, gradient * units

    # Coverage holds for any coefficients, so a fit that stops early is still used.
    result = minimize(
        objective,
        start.flatten() / units,
        jac=True,
        method="L-BFGS-B",
        bounds=Bounds(floor / units, np.inf),
        options={"ftol": _TOLERANCE, "maxiter": _MAX_ITERATIONS},
    )
    return start.unflatten(result.x * units), result.fun
