from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from fair_mapie.inspection import audit
from tests.inspection.simulation import Population

COUNTS = [30, 100, 300, 1000, 3000]
# The chance of each set size from 0 to 8.
BELL = stats.binom.pmf(range(9), 8, 0.4)
SKEWED = np.array([0.01, 0.88, 0.05, 0.02, 0.01, 0.01, 0, 0, 0.02])
TIGHT = np.array([0, 0.95, 0.05, 0, 0, 0, 0, 0, 0])


def simulate(counts, size_chances, coverages, n_runs):
    """Return the gaps of each run, and the true gaps."""
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(len(counts)), counts)
    runs = []
    for _ in range(n_runs):
        sizes = np.concatenate(
            [rng.choice(9, n, p=p) for n, p in zip(counts, size_chances, strict=True)]
        )
        # The first label is in every set but an empty one, and the last is in none.
        y = np.where(rng.random(len(groups)) < np.take(coverages, groups), 0, 8)
        mask = np.arange(9) < sizes[:, None]
        gaps = audit(y, mask, sensitive_features=groups, labels=range(9)).gaps
        runs.append(gaps[:3])
    chances = np.array(size_chances)
    means = [chances @ range(9), coverages * (1 - chances[:, 0]), chances[:, 1]]
    return pd.concat(runs), pd.Series(np.ptp(means, axis=1), runs[0].index)


@pytest.mark.parametrize(
    ("counts", "chances", "coverages"),
    [
        pytest.param(COUNTS, [SKEWED] * 5, [0.97] * 5, id="no gap, skewed"),
        pytest.param([30, 3000], [SKEWED] * 2, [0.9] * 2, id="no gap, two groups"),
        pytest.param(
            COUNTS, [SKEWED, *[BELL] * 4], [0.7, 0.9, 0.9, 0.95, 0.9], id="gap"
        ),
        pytest.param([30, 3000], [SKEWED, TIGHT], [0.9] * 2, id="gap from rare sets"),
    ],
)
def test_intervals_hold_the_true_gap(counts, chances, coverages):
    runs, truth = simulate(counts, chances, np.array(coverages), n_runs=100)
    true = truth[runs.index].to_numpy()
    holds = (runs.ci_low <= true) & (true <= runs.ci_high)
    assert holds.groupby(level=0).mean().min() >= 0.95 - 2 * np.sqrt(0.95 * 0.05 / 100)
    assert ((runs.p_value < 0.05) == (runs.ci_low > 0)).all()
    if not truth.any():
        assert (runs.p_value < 0.05).groupby(level=0).mean().max() <= 0.07


def test_a_gap_of_a_third_of_a_deviation_is_found():
    shifted = stats.binom.pmf(range(9), 8, 0.4 + 0.3 * np.sqrt(8 * 0.4 * 0.6) / 8)
    runs, _ = simulate([500, 500], [BELL, shifted], np.array([0.9, 0.9]), n_runs=100)
    assert (runs.loc["set_size", "p_value"] < 0.05).mean() >= 0.9


def test_the_size_test_is_near_welchs_for_two_large_groups():
    rng = np.random.default_rng(0)
    sizes = rng.binomial(8, [[0.4], [0.41]], size=(2, 3000))
    mask = np.arange(8) < sizes.reshape(-1, 1)
    gaps = audit(
        np.arange(6000) % 8, mask, sensitive_features=np.arange(6000) // 3000
    ).gaps
    welch = stats.ttest_ind(*sizes, equal_var=False)
    z = stats.norm.isf(gaps.loc["set_size", "p_value"] / 2 / len(gaps))
    # The two extra rows move the means together by at most 8 labels in 3,000 rows.
    shift = 8 / 3000 / np.sqrt(2 * sizes.var() / 3000)
    assert 0 < abs(welch.statistic) - z < 2 * shift


@pytest.mark.parametrize(
    "population",
    [
        Population(COUNTS, 20),
        Population([300, 300], 2, n_rows=5),
        Population([30, 3000], 2, coverage_gap=0.2, size_gap=0.2, n_rows=5, alike=0.6),
    ],
    ids=["20 labels", "copies", "gap, people"],
)
def test_all_the_intervals_hold_at_once(population):
    holds, _ = population.simulate(100)
    assert holds.all(axis=1).mean() >= 0.93


def test_repeated_people_raise_false_alarms_unless_they_are_named():
    _, found = Population([300, 300], 2, n_rows=5).simulate(40, name_people=False)
    assert found.any(axis=1).mean() > 0.2


def test_ten_points_within_one_label_are_found():
    population = Population([1000, 1000], 2, coverage_gap=0.1, full_rate=0)
    population.sizes[:] = [1, 0]
    found = population.simulate(150)[1]["label_coverage"]
    assert found.mean() >= 0.9 - 2 * np.sqrt(0.9 * 0.1 / 150)


def test_copies_of_a_person_add_nothing_and_independent_rows_do():
    rows = Population([3000, 3000], 4).draw(np.random.default_rng(0))
    plain = audit(**rows)
    people = np.arange(6000)
    assert_allclose(audit(**rows | {"groups": people}).gaps.ci_high, plain.gaps.ci_high)
    names = ["y_true", "y_pred", "sensitive_features"]
    copies = {name: rows[name].repeat(5, axis=0) for name in names}
    repeated = audit(**copies, groups=people.repeat(5))
    assert repeated.by_group["people"].tolist() == [3000, 3000]
    assert_allclose(repeated.by_label.iloc[:, 2:], plain.by_label.iloc[:, 1:])
    assert_allclose(repeated.gaps.ci_high, plain.gaps.ci_high)
    widths = [
        result.by_group.eval("coverage_ci_high - coverage_ci_low")
        for result in (audit(**rows | {"groups": people // 5}), plain)
    ]
    assert_allclose(*widths, rtol=0.1)


@pytest.mark.parametrize("seed", range(10))
def test_a_gaps_interval_is_that_of_trying_every_pair(seed):
    rng = np.random.default_rng(seed)
    counts = rng.choice([2, 5, 20, 200, 900], size=2 if seed % 2 else 12)
    result = audit(**Population(counts + 6, 3, 0.8, 0.5 * (seed > 4)).draw(rng))
    cells = [own for _, own in result.by_label.groupby(level="true_label")]
    n_comparisons = 8 * sum(len(own) * (len(own) - 1) / 2 for own in cells)

    def bounds(row):
        test = stats.binomtest(round(row.coverage * row.count), row.count)
        low, high = test.proportion_ci(1 - 0.05 / n_comparisons)
        return row.coverage, row.coverage - low, high - row.coverage

    pairs = [
        (a[0] - b[0] - np.hypot(a[1], b[2]), a[0] - b[0] + np.hypot(a[2], b[1]))
        for own in cells
        for a, b in permutations(map(bounds, own.itertuples()), 2)
    ]
    found = result.gaps.loc["label_coverage", ["ci_low", "ci_high"]].astype(float)
    assert_allclose(found, np.max(pairs, axis=0).clip(0), atol=1e-6)
