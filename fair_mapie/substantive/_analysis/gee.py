"""A binomial GEE (a logistic regression for correlated answers) on a sparse design.

statsmodels, against which this is tested, needs a dense one: several gigabytes for a
large study with many groups. It also keeps each cluster's score to itself.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse, special

from fair_mapie._typing import Floats, Ints

# Beyond this, a probability is within 1e-13 of 0 or 1: the fit is diverging.
MAX_LOGIT = 30
MAX_STEPS = 100
# The fit has converged once no coefficient moves by this much.
STEP_TOLERANCE = 1e-9


@dataclass(frozen=True)
class Solution:
    """A fitted GEE. ``scores @ bread`` is how far each cluster moves the coefficients.

    `fitted` is each trial's probability, and `scores` each cluster's term in the
    estimating equations. `bread` is the inverse of the information matrix.
    """

    coefficients: Floats
    fitted: Floats
    scores: sparse.csr_array
    bread: Floats


def solve_gee(
    X: sparse.csr_array, y: Floats, cluster: Ints, *, exchangeable: bool
) -> Solution | None:
    """Fit by Fisher scoring, or return None if there is no valid solution."""
    zeros = np.zeros(X.shape[1])
    independent = _fisher_scoring(X, y, cluster, zeros, exchangeable=False)
    if independent is None or not exchangeable:
        return independent
    # The correlation is estimated from residuals, which need a fit to start from.
    return _fisher_scoring(X, y, cluster, independent.coefficients, exchangeable=True)


def sum_by(codes: Ints, weights: Floats) -> sparse.csr_array:
    """Return the matrix that sums weighted rows by their code."""
    rows = np.arange(len(codes))
    return sparse.csr_array((weights, (codes, rows)))


def _fisher_scoring(
    X: sparse.csr_array, y: Floats, cluster: Ints, start: Floats, *, exchangeable: bool
) -> Solution | None:
    coefficients = start
    sizes = np.bincount(cluster)
    for _ in range(MAX_STEPS):
        logits = X @ coefficients
        # Unlike `>=`, this also stops at NaN.
        if not np.abs(logits).max() < MAX_LOGIT:
            return None
        fitted = special.expit(logits)
        std = np.sqrt(fitted * (1 - fitted))
        residuals = (y - fitted) / std

        rho = 0.0
        if exchangeable:
            rho = _estimate_correlation(residuals, cluster, n_terms=X.shape[1])
        # A cluster's correlation matrix has these eigenvalues, which must be positive.
        if min(1 - rho, 1 + rho * (sizes.max() - 1)) <= 0:
            return None
        # Its inverse is (I - share) / (1 - rho), with `share` in every entry. The
        # divisor is the same for all clusters, and cancels.
        share = rho / (1 + rho * (sizes - 1))

        scores = _cluster_scores(X, cluster, std, residuals, share)
        try:
            bread = np.linalg.inv(_information(X, cluster, std, share))
        except np.linalg.LinAlgError:
            return None
        step = bread @ scores.sum(axis=0)
        if np.abs(step).max() < STEP_TOLERANCE:
            return Solution(coefficients, fitted, scores, bread)
        coefficients = coefficients + step
    return None


def _estimate_correlation(residuals: Floats, cluster: Ints, n_terms: int) -> float:
    """Return Liang and Zeger's moment estimate of the correlation within clusters."""
    n_trials = len(residuals)
    sizes = np.bincount(cluster)
    n_pairs = (sizes * (sizes - 1)).sum() / 2
    if min(n_pairs, n_trials) <= n_terms:
        # No degrees of freedom are left to estimate it.
        return 0.0
    sum_of_squares = residuals @ residuals
    # The square of a cluster's sum holds each square once, and each pair twice.
    cluster_sums = np.bincount(cluster, residuals)
    sum_of_products = ((cluster_sums**2).sum() - sum_of_squares) / 2
    covariance = sum_of_products / (n_pairs - n_terms)
    variance = sum_of_squares / (n_trials - n_terms)
    return covariance / variance


def _cluster_scores(
    X: sparse.csr_array, cluster: Ints, std: Floats, residuals: Floats, share: Floats
) -> sparse.csr_array:
    """Return ``(std * X).T @ (I - share) @ residuals`` for each cluster."""
    shared_part = share * np.bincount(cluster, residuals)
    decorrelated = residuals - shared_part[cluster]
    return sum_by(cluster, std * decorrelated) @ X


def _information(
    X: sparse.csr_array, cluster: Ints, std: Floats, share: Floats
) -> Floats:
    """Return ``(std * X).T @ (I - share) @ (std * X)``, summed over the clusters."""
    cluster_sums = sum_by(cluster, std) @ X
    return _weighted_gram(X, std**2) - _weighted_gram(cluster_sums, share)


def _weighted_gram(X: sparse.csr_array, weights: Floats) -> Floats:
    weighted = X.multiply(weights[:, None])
    return (X.T @ weighted).toarray()
