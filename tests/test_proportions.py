import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from fair_mapie._core.proportions import (
    SurveySums,
    effective_count,
    lower_limit,
    upper_limit,
)

N_RUNS = 2000


def estimate(events, sizes):
    """Return the proportions and their counts. The clusters are on the last axis."""
    n_rows = sizes.sum(axis=1).astype(float)
    proportions = events.sum(axis=1) / n_rows
    residuals = events - sizes * proportions[:, None]
    sums = SurveySums(
        n_rows, n_rows, np.sum(sizes**2, axis=1), np.sum(residuals**2, axis=1), 1
    )
    return proportions, effective_count(proportions, sums, 0.025), sums


@pytest.mark.parametrize("n_copies", [1, 200])
@pytest.mark.parametrize("n_events", [0, 3, 12])
def test_independent_rows_and_their_copies_get_the_exact_limits(n_events, n_copies):
    sizes = np.full((1, 12), n_copies)
    proportions, counts, _ = estimate(sizes * (np.arange(12) < n_events), sizes)
    limits = [limit(proportions, counts, 0.025) for limit in (lower_limit, upper_limit)]
    assert_allclose(np.ravel(limits), stats.binomtest(n_events, 12).proportion_ci())


def test_a_cell_without_rows_counts_for_nothing():
    sums = SurveySums(*np.zeros((5, 1)))
    assert effective_count(np.array([np.nan]), sums, 0.025) == 0


@pytest.mark.parametrize("correlation", [0.001, 0.02, 0.1, 0.5])
@pytest.mark.parametrize("spread", [0, 0.8], ids=["even", "uneven"])
def test_30_large_clusters_get_valid_limits_near_korn_and_graubards(
    correlation, spread
):
    rng = np.random.default_rng(0)
    sizes = np.ceil(200 * rng.lognormal(0, spread, (N_RUNS, 30))).astype(int)
    concentration = 1 / correlation - 1
    chances = rng.beta(0.1 * concentration, 0.9 * concentration, sizes.shape)
    proportions, counts, sums = estimate(rng.binomial(sizes, chances), sizes)
    low = lower_limit(proportions, counts, 0.025)
    high = upper_limit(proportions, counts, 0.025)
    holds = (low <= 0.1) & (high >= 0.1)
    assert holds.mean() >= 0.95 - 2 * np.sqrt(0.95 * 0.05 / N_RUNS)

    variances = 30 / 29 * sums.squared_residuals / sums.weights**2
    t_ratios = stats.t.ppf(0.025, sums.weights - 1) / stats.t.ppf(0.025, 29)
    n = proportions * (1 - proportions) / variances * t_ratios**2
    n = np.minimum(n, sums.weights)
    x = proportions * n
    widths = stats.beta.ppf(0.975, x + 1, n - x) - stats.beta.ppf(0.025, x, n - x + 1)
    assert np.mean(high - low) < 1.5 * widths.mean()
