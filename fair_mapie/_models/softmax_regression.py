"""A softmax regression that leaves its first input as it is, unless the labels object.

Arrays hold the rows on their last axis: NumPy sums over a few classes several times
faster that way.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import Bounds, minimize
from sklearn.utils.extmath import softmax

from fair_mapie._inputs.blocks import row_slices
from fair_mapie._typing import Floats, Ints

# The prior variance of a shared coefficient.
_SHARED_VARIANCE = 0.25
# The prior variances that the classes' own coefficients may have.
_OWN_VARIANCES = np.geomspace(1e-4, 10, 41)
# A variance that holds a coefficient at zero.
_NO_VARIANCE = 1e-12
# A gain in log-likelihood that chance seldom gives: a Bayes factor of 20.
_CHANCE_GAIN = 3.0
# The same for six shared coefficients together, since chance gives each some gain.
_SHARED_CHANCE_GAIN = 4.0
# The relative fall in the loss at which a fit stops.
_TOLERANCE = 1e-5
_MAX_ITERATIONS = 100


class Design(NamedTuple):
    """What the logits are linear in."""

    # (n_terms, n_classes, n_rows). All classes share a term's coefficient.
    terms: Floats
    # (n_features, n_rows), the first all ones. Each class has its own coefficients.
    features: Floats


def design_blocks(n_terms: int, n_classes: int, n_rows: int) -> list[slice]:
    """Cut a design's rows into blocks. Under 256 rows, the last axis is too short."""
    return row_slices(n_rows, n_terms * n_classes, at_least=256)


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

    def loss_and_gradient(self, coefficients: Coefficients) -> tuple[float, Floats]:
        """Return the loss, and its gradient as one vector."""
        loss, gradient = 0.0, np.zeros_like(coefficients.flatten())
        for design, y, weights in self._blocks():
            proba = coefficients.predict(design)
            # A trial step can be long enough for a probability to underflow.
            likelihoods = np.maximum(proba[y, np.arange(len(y))], np.finfo(float).tiny)
            loss -= float(weights @ np.log(likelihoods))
            weighted = _to_residuals(proba, y) * weights
            shared = np.tensordot(design.terms, weighted, axes=2)
            gradient += Coefficients(shared, weighted @ design.features.T).flatten()
        return loss, gradient

    def curvature(self, coefficients: Coefficients, evened: float = 0) -> Coefficients:
        """Return the Hessian's diagonal.

        The probabilities are first taken the share `evened` of the way to equal ones.
        """
        shared, own = map(np.zeros_like, coefficients)
        for design, _, weights in self._blocks():
            proba = (1 - evened) * coefficients.predict(design) + evened / len(own)
            for i, term in enumerate(design.terms):
                deviations = term - np.sum(proba * term, axis=0)
                shared[i] += np.sum(proba * deviations**2 @ weights)
            variances = proba * (1 - proba) * weights
            own += variances @ design.features.T**2
        return Coefficients(shared, own)

    def observed_noise(self, coefficients: Coefficients) -> Floats:
        """Return the sum of the rows' squared gradients, for each own coefficient."""
        noise = np.zeros_like(coefficients.own)
        for design, y, weights in self._blocks():
            residuals = _to_residuals(coefficients.predict(design), y)
            noise += residuals**2 * weights @ design.features.T**2
        return noise

    def _blocks(self) -> Iterator[tuple[Design, Ints, Floats]]:
        """Yield the design, labels and weights of a few rows, in double precision."""
        for part in design_blocks(*self.design.terms.shape):
            terms = self.design.terms[..., part].astype(np.float64)
            features = self.design.features[:, part].astype(np.float64)
            yield Design(terms, features), self.y[part], self.weights[part]


def _to_residuals(proba: Floats, y: Ints) -> Floats:
    """Take 1 off each true label's probability, in place."""
    proba[y, np.arange(len(y))] -= 1
    return proba


def fit_softmax(
    design: Design, y: Ints, weights: Floats, lowest: Floats, per_class: bool = True
) -> Coefficients:
    """Return the coefficients, with the shared ones no lower than `lowest`.

    The few shared coefficients come first. With `per_class`, the classes get their own
    if the residuals show a need for them, and then all are fitted together.
    """
    shared = _fit_shared(design.terms, y, weights, lowest)
    likelihood = _Likelihood(design, y, weights)
    start = Coefficients(shared, likelihood.no_change().own)
    if not per_class:
        return start
    variances = _own_variances(likelihood, start)
    if np.all(variances == _NO_VARIANCE):
        return start
    return _posterior_mode(likelihood, start, variances, lowest)[0]


def _fit_shared(terms: Floats, y: Ints, weights: Floats, lowest: Floats) -> Floats:
    """Fit the shared coefficients alone, and shrink them towards no change."""
    no_features = np.empty((0, len(y)))
    likelihood = _Likelihood(Design(terms, no_features), y, weights)
    no_change = likelihood.no_change()
    loss_before, _ = likelihood.loss_and_gradient(no_change)
    fitted, loss = _posterior_mode(likelihood, no_change, np.empty(0), lowest)
    gain = loss_before - loss
    if gain <= _SHARED_CHANCE_GAIN:
        return no_change.shared
    # James and Stein's rule: keep the share of the step that isn't owed to chance.
    kept = 1 - _SHARED_CHANCE_GAIN / gain
    return kept * fitted.shared + (1 - kept) * no_change.shared


def _own_variances(likelihood: _Likelihood, start: Coefficients) -> Floats:
    """Return a prior variance for each feature: the bias's, then one for the rest."""
    _, whole_gradient = likelihood.loss_and_gradient(start)
    gradient = start.unflatten(whole_gradient).own
    expected = likelihood.curvature(start).own
    observed = likelihood.observed_noise(start)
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
    units = (likelihood.curvature(start, evened=0.1).flatten() + ridge) ** -0.5

    def objective(scaled: Floats) -> tuple[float, Floats]:
        vector = scaled * units
        loss, gradient = likelihood.loss_and_gradient(start.unflatten(vector))
        pull = ridge * (vector - centre)
        penalty = float(pull @ (vector - centre)) / 2
        return loss + penalty, (gradient + pull) * units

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
