"""Confidence limits for a proportion, from rows that may be weighted or clustered.

The method is that of Korn and Graubard (1998): find how many independent rows would
give the same variance, and take Clopper and Pearson's limits for that many. It is exact
for independent rows of equal weight, and approximate otherwise.

Every function works on arrays with an entry for each cell. `risk` is the chance that
one limit is wrong, so a 95% interval takes 0.025 for both.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from fair_mapie._typing import Floats


class SurveySums(NamedTuple):
    """The sums over each cell's rows that the variance of a weighted mean needs.

    Without weights, w is 1. Without clusters, each row is one.

    Attributes
    ----------
    weights
        The sum of w.
    squared_weights
        The sum of w².
    squared_cluster_weights
        The sum over clusters of (the cluster's sum of w)².
    squared_residuals
        The sum over clusters of (the cluster's sum of w * (value - the cell's mean))².
    heaviest
        The weight of an unseen row to allow for: at least the cell's largest w.
    heavier_by
        How many times the usual cluster's weight an unseen cluster may have. It is
        above 1 where the rows that deviate are known to be the heavy ones.
    """

    weights: Floats
    squared_weights: Floats
    squared_cluster_weights: Floats
    squared_residuals: Floats
    heaviest: Floats
    heavier_by: Floats | float = 1.0


def effective_count(proportions: Floats, sums: SurveySums, risk: float) -> Floats:
    """Return how many independent rows each proportion is worth; 0 without rows."""
    variances = proportions * (1 - proportions)
    largest_deviations = np.maximum(proportions, 1 - proportions)
    counts = count_by_variance(variances, largest_deviations, sums)
    n_rows = kish_count(sums.weights, sums.squared_weights)
    n_clusters = kish_count(sums.weights, sums.squared_cluster_weights)
    return allow_for_few_clusters(counts, n_rows, n_clusters, risk)


def kish_count(weights: Floats, squared_weights: Floats) -> Floats:
    """Return (sum of w)² / (sum of w²): how many equal weights these are worth."""
    with np.errstate(invalid="ignore"):
        return np.nan_to_num(weights**2 / squared_weights)


def count_by_variance(
    variances: Floats, largest_deviations: Floats, sums: SurveySums
) -> Floats:
    """Return the effective sample size: the rows' variance over that of their mean.

    With W the sum of the weights, s² the rows' variance and R the sum of the clusters'
    squared residuals, the linearized (Taylor) variance of the mean is R / W². So::

        n = s² / (R / W²) = W * (W * s²) / R

    A sample that lacks its rare bad clusters, or its rare heavy rows, underestimates
    both the mean and its variance. So both sums get a pseudo-observation, as in the
    interval of Agresti and Coull, at the largest deviation d that a value can have::

        n = W * (W * s² + a * d²) / (R + b * d²)

    It is the heaviest row, with a = h and b = h², or else one independent row's worth
    of weight, u, in a cluster of weight c that deviates throughout: a = u and
    b = u * c. Each of a and b takes the larger value. n is never above Kish's count.
    """
    with np.errstate(invalid="ignore", divide="ignore"):
        # The size-biased mean weight of a row, and of a cluster (c).
        row_weight = sums.squared_weights / sums.weights
        cluster_weight = sums.squared_cluster_weights / sums.weights
        sum_of_squares = sums.weights * variances
        # u = R / (W * s²) is the mean weight times the design effect. Where all values
        # are equal, nothing shows that a cluster's rows can differ.
        independent_weight = np.where(
            variances > 0, sums.squared_residuals / sum_of_squares, cluster_weight
        )
        independent_weight = np.clip(independent_weight, row_weight, cluster_weight)

        # The unseen cluster may be heavier than those seen, but not than the cell.
        scale = np.minimum(sums.heavier_by, sums.weights / cluster_weight)
        # A lone row is allowed for by `heaviest`.
        scale = np.where(cluster_weight > row_weight, scale, 1)
        independent_weight = scale * independent_weight
        cluster_weight = scale * cluster_weight

        # a and b.
        extra_weight = np.maximum(sums.heaviest, independent_weight)
        extra_square = np.maximum(sums.heaviest**2, independent_weight * cluster_weight)
        of_rows = sum_of_squares + extra_weight * largest_deviations**2
        of_clusters = sums.squared_residuals + extra_square * largest_deviations**2
        counts = sums.weights * of_rows / of_clusters
    # fmin also gives a cell without rows its 0.
    return np.fmin(counts, kish_count(sums.weights, sums.squared_weights))


def allow_for_few_clusters(
    counts: Floats, n_rows: Floats, n_clusters: Floats, risk: float
) -> Floats:
    """Lower the counts, because a variance from few clusters is itself uncertain.

    The factor is Korn and Graubard's squared ratio of two t quantiles. `n_rows` and
    `n_clusters` are Kish's counts, so uneven clusters have fewer degrees of freedom.
    It takes no count below the number of clusters, which is what they are worth even
    if all rows of a cluster are copies.
    """
    with np.errstate(invalid="ignore", divide="ignore"):
        factors = _squared_t(n_rows, risk) / _squared_t(n_clusters, risk)
    # fmax passes over the NaN of a single cluster.
    return np.fmax(counts * factors, np.minimum(counts, n_clusters))


def _squared_t(n: Floats, risk: float) -> Floats:
    """Return the squared t quantile for n observations, with Bessel's correction."""
    # Under one degree of freedom, the quantile soon overflows.
    degrees = np.where(n >= 2, n - 1, np.nan)
    return special.stdtrit(degrees, risk) ** 2 * n / degrees


def lower_limit(proportions: Floats, counts: Floats, risk: float) -> Floats:
    """Return Clopper and Pearson's lower limit. The counts need not be integers."""
    events = proportions * counts
    beta_quantiles = special.betaincinv(events, counts - events + 1, risk)
    return np.where(events == 0, 0, beta_quantiles)


def upper_limit(proportions: Floats, counts: Floats, risk: float) -> Floats:
    """Return Clopper and Pearson's upper limit. A proportion of NaN gives NaN."""
    return 1 - lower_limit(1 - proportions, counts, risk)
