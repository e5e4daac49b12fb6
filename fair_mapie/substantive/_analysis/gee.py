"""A binomial GEE on a sparse design.

statsmodels, against which this is tested, needs a dense one: several gigabytes for a
large study with many groups. It also keeps each cluster's score to itself.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse, special

from fair_mapie._typing import Floats, Ints

MAX_LOGIT = 30
MAX_STEPS = 100
SETTLED = 1e-9


@dataclass(frozen=True)
class Solution:
    """The coefficients, of which ``scores @ bread`` is each cluster's influence."""

    coefficients: Floats
    fitted: Floats
    scores: sparse.csr_array
    bread: Floats


def solve_gee(
    X: sparse.csr_array, y: Floats, cluster: Ints, *, exchangeable: bool
) -> Solution | None:
    """Fit by Fisher scoring, or return None if there is no valid solution."""
    solution = _iterate(X, y, cluster, np.zeros(X.shape[1]), exchangeable=False)
    if solution is None or not exchangeable:
        return solution
    return _iterate(X, y, cluster, solution.coefficients, exchangeable=True)


def sum_by(codes: Ints, weights: Floats) -> sparse.csr_array:
    """Return the matrix that sums weighted rows by their code."""
    return sparse.csr_array((weights, (codes, np.arange(len(codes)))))


def _iterate(
    X: sparse.csr_array, y: Floats, cluster: Ints, start: Floats, *, exchangeable: bool
) -> Solution | None:
    coefficients, sizes = start, np.bincount(cluster)
    for _ in range(MAX_STEPS):
        logits = X @ coefficients
        if not np.abs(logits).max() < MAX_LOGIT:
            return None
        fitted = special.expit(logits)
        deviation = np.sqrt(fitted * (1 - fitted))
        residual = (y - fitted) / deviation
        rho = _correlation(residual, cluster, X.shape[1]) if exchangeable else 0.0
        if min(1 - rho, 1 + rho * (sizes.max() - 1)) <= 0:
            return None
        # The inverse correlation of a cluster is (I - share) / (1 - rho). The divisor
        # is the same for all, and cancels.
        share = rho / (1 + rho * (sizes - 1))
        residual -= (share * np.bincount(cluster, residual))[cluster]
        scores = sum_by(cluster, deviation * residual) @ X
        totals = sum_by(cluster, deviation) @ X
        information = _gram(X, deviation**2) - _gram(totals, share)
        try:
            bread = np.linalg.inv(information)
        except np.linalg.LinAlgError:
            return None
        step = bread @ scores.sum(axis=0)
        if np.abs(step).max() < SETTLED:
            return Solution(coefficients, fitted, scores, bread)
        coefficients = coefficients + step
    return None


def _correlation(residual: Floats, cluster: Ints, n_terms: int) -> float:
    """Return Liang and Zeger's moment estimate of the correlation within clusters."""
    sizes, squares = np.bincount(cluster), residual @ residual
    n_pairs = (sizes * (sizes - 1)).sum() / 2
    if min(n_pairs, len(residual)) <= n_terms:
        return 0.0
    products = ((np.bincount(cluster, residual) ** 2).sum() - squares) / 2
    return products / (n_pairs - n_terms) / (squares / (len(residual) - n_terms))


def _gram(X: sparse.csr_array, weights: Floats) -> Floats:
    return (X.T @ X.multiply(weights[:, None])).toarray()
