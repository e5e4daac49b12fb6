from html.parser import HTMLParser

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from fairlearn.metrics import MetricFrame
from numpy.testing import assert_allclose
from scipy import stats

from fair_mapie.inspection import audit
from fair_mapie.metrics import set_metrics
from tests.helpers import draw

PROBA, Y, GROUPS = draw(np.random.default_rng(0), 900, n_groups=3)
MASK = PROBA > 0.25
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
        runs.append(audit(y, mask, sensitive_features=groups, labels=range(9)).gaps)
    chances = np.array(size_chances)
    means = [chances @ range(9), coverages * (1 - chances[:, 0]), chances[:, 1]]
    return pd.concat(runs), pd.Series(np.ptp(means, axis=1), runs[0].index)


@pytest.mark.parametrize(
    ("counts", "chances", "coverages"),
    [
        pytest.param(COUNTS, [BELL] * 5, [0.9] * 5, id="no gap"),
        pytest.param(COUNTS, [SKEWED] * 5, [0.97] * 5, id="no gap, skewed"),
        pytest.param([30, 3000], [SKEWED] * 2, [0.9] * 2, id="no gap, two groups"),
        pytest.param(
            COUNTS, [SKEWED, *[BELL] * 4], [0.7, 0.9, 0.9, 0.95, 0.9], id="gap"
        ),
        pytest.param([30, 3000], [SKEWED, TIGHT], [0.9] * 2, id="gap from rare sets"),
        pytest.param([500, 500], [SKEWED, BELL], [0.8, 0.9], id="gap, two groups"),
    ],
)
def test_intervals_hold_the_true_gap(counts, chances, coverages):
    runs, truth = simulate(counts, chances, np.array(coverages), n_runs=200)
    true = truth[runs.index].to_numpy()
    holds = (runs.ci_low <= true) & (true <= runs.ci_high)
    assert holds.groupby(level=0).mean().min() >= 0.95 - 2 * np.sqrt(0.95 * 0.05 / 200)
    assert ((runs.p_value < 0.05) == (runs.ci_low > 0)).all()
    if not truth.any():
        assert (runs.p_value < 0.05).groupby(level=0).mean().max() <= 0.07


def test_a_gap_of_a_third_of_a_deviation_is_found():
    shifted = stats.binom.pmf(range(9), 8, 0.4 + 0.3 * np.sqrt(8 * 0.4 * 0.6) / 8)
    runs, _ = simulate([500, 500], [BELL, shifted], np.array([0.9, 0.9]), n_runs=100)
    assert (runs.loc["set_size", "p_value"] < 0.05).mean() >= 0.9


def test_the_tables_agree_with_fairlearn_and_scipy():
    result = audit(Y, MASK, sensitive_features=GROUPS)
    frame = MetricFrame(
        metrics=set_metrics(range(5)), y_true=Y, y_pred=MASK, sensitive_features=GROUPS
    )
    assert_allclose(result.by_group[frame.by_group.columns], frame.by_group)
    columns = ["mean_set_size", "coverage", "singleton_rate"]
    assert_allclose(result.gaps["difference"], frame.difference()[columns])
    assert (
        result.gaps["lowest_group"].tolist()
        == frame.by_group[columns].idxmin().tolist()
    )
    assert (
        result.gaps["highest_group"].tolist()
        == frame.by_group[columns].idxmax().tolist()
    )
    for _, row in result.by_group.iterrows():
        n = int(row["count"])
        exact = stats.binomtest(round(row.coverage * n), n).proportion_ci()
        assert_allclose([row.coverage_ci_low, row.coverage_ci_high], exact)


def test_the_size_test_is_near_welchs_for_two_large_groups():
    rng = np.random.default_rng(0)
    sizes = rng.binomial(8, [[0.4], [0.41]], size=(2, 3000))
    mask = np.arange(8) < sizes.reshape(-1, 1)
    gaps = audit(
        np.arange(6000) % 8, mask, sensitive_features=np.arange(6000) // 3000
    ).gaps
    welch = stats.ttest_ind(*sizes, equal_var=False)
    z = stats.norm.isf(gaps.loc["set_size", "p_value"] / 2)
    # The two extra rows move the means together by at most 8 labels in 3,000 rows.
    shift = 8 / 3000 / np.sqrt(2 * sizes.var() / 3000)
    assert 0 < abs(welch.statistic) - z < 2 * shift


def test_one_row_and_constant_sizes_prove_nothing():
    gaps = audit([0, 0, 0], [{0}, {0}, {0, 1}], sensitive_features=list("aab")).gaps
    assert (gaps.ci_low == 0).all()
    assert (gaps.p_value > 0.05).all()
    with pytest.raises(ValueError, match="a gap needs two"):
        audit(Y, MASK, sensitive_features=0 * GROUPS)


def test_the_reading_names_the_pair_behind_the_evidence():
    hits = np.repeat([1, 0, 1, 0, 1, 1, 0], [950, 50, 850, 150, 2, 1, 1])
    groups = np.repeat(list("ABCD"), [1000, 1000, 2, 2])
    result = audit(hits, [{1}] * len(hits), sensitive_features=groups)
    assert result.gaps.loc["coverage", "highest_group"] == "C"
    assert 'strongest for "A" above "B"' in " ".join(str(result).split())


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.sources += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_names_stay_text_in_every_form_and_the_page_stands_alone(tmp_path):
    names = [
        "<script>alert('é')</script>",
        r'$\bad{x$ "q"',
        "{0} " + "long " * 20 + "name",
    ]
    result = audit(Y, MASK, sensitive_features=np.array(names)[GROUPS])
    result.to_html(tmp_path / "audit.html")
    page = Page((tmp_path / "audit.html").read_text(encoding="utf-8"))
    assert [source[:11] for source in page.sources] == ["data:image/"] * 2
    assert not plt.get_fignums()
    for form in (page, Page(result._repr_html_())):
        assert "script" not in form.tags
        assert all(name in form.text for name in names)
    assert all(name in str(result) for name in names)
    assert "Coverage differs between groups by more than chance" in str(result)
