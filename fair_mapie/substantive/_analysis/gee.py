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
# Beyond this, the inverse of the information keeps under four of its sixteen digits.
MAX_CONDITION = 1e12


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


def sum_by(codes: Ints, weights: Floats) -> sparse.csr_array:
    """Return the matrix that sums weighted rows by their code."""
    rows = np.arange(len(codes))
    return sparse.csr_array((weights, (codes, rows)))


def solve_gee(
    X: sparse.csr_array, y: Floats, cluster: Ints, start: Solution | None = None
) -> Solution | None:
    """Fit by Fisher scoring, or return None if there is no single, finite solution.

    The working correlation is independence. Given that fit as `start`, from whose
    residuals a correlation can be estimated, it is exchangeable.
    """
    coefficients = np.zeros(X.shape[1]) if start is None else start.coefficients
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
        if start is not None:
            rho = _estimate_correlation(residuals, cluster, n_terms=X.shape[1])
        # A cluster's correlation matrix has these eigenvalues, which must be positive.
        if min(1 - rho, 1 + rho * (sizes.max() - 1)) <= 0:
            return None
        # Its inverse is (I - share) / (1 - rho), with `share` in every entry. The
        # divisor is the same for all clusters, and cancels.
        share = rho / (1 + rho * (sizes - 1))

        # Each cluster's ``(std * X).T @ (I - share) @ residuals``.
        decorrelated = residuals - (share * np.bincount(cluster, residuals))[cluster]
        scores = sum_by(cluster, std * decorrelated) @ X
        # The sum of the clusters' ``(std * X).T @ (I - share) @ (std * X)``.
        cluster_sums = sum_by(cluster, std) @ X
        information = _weighted_gram(X, std**2) - _weighted_gram(cluster_sums, share)
        try:
            bread = np.linalg.inv(information)
        except np.linalg.LinAlgError:
            return None
        step = bread @ scores.sum(axis=0)
        if np.abs(step).max() < STEP_TOLERANCE:
            # Collinearity, or separation lost in rounding, can look like convergence.
            if np.linalg.cond(information, p=1) > MAX_CONDITION:
                return None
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


def _weighted_gram(X: sparse.csr_array, weights: Floats) -> Floats:
    weighted = X.multiply(weights[:, None])
    return (X.T @ weighted).toarray()
