import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB

from fair_mapie import FairConformalClassifier
from fair_mapie.inspection import (
    DeferralDisplay,
    GapDecompositionDisplay,
    GroupMetricsDisplay,
    LabelMetricsDisplay,
    SetSizeDistributionDisplay,
    TradeOffDisplay,
    audit,
)
from fair_mapie.metrics import set_size_difference
from fair_mapie.model_selection import fairness_scorers
from tests.helpers import draw

NAMES = np.array(
    [rf"Group {i} with $\no{{maths$ and a name that goes on and on" for i in range(10)]
)
GROUPS = NAMES[np.arange(1500) % 10]


@pytest.fixture
def clf(table):
    return FairConformalClassifier(GaussianNB(), random_state=0).fit(*table[:2])


def assert_rows_are_legible(ax):
    ax.figure.canvas.draw()
    boxes = [label.get_window_extent() for label in ax.get_yticklabels()]
    assert len(boxes) == 10
    assert all(box.x0 >= 0 and box.count_overlaps(boxes) == 1 for box in boxes)


def test_group_metrics(table, clf):
    X, y, _ = table
    display = GroupMetricsDisplay.from_estimator(
        clf, X, y, sensitive_features=GROUPS, confidence_level=0.9
    )
    expected = audit(y, clf.predict_mask(X), sensitive_features=GROUPS).by_group
    for ax, column in zip(display.ax_, ["coverage", "mean_set_size"], strict=True):
        assert_allclose(ax.lines[0].get_xdata(), expected[column])
        ends = np.array(ax.collections[0].get_segments())[:, :, 0]
        assert_allclose(ends, expected[[f"{column}_ci_low", f"{column}_ci_high"]])
    assert_rows_are_legible(display.ax_[0])
    figure, axes = plt.subplots(2)
    assert display.plot(axes).figure_ is figure
    with pytest.raises(ValueError, match="2 axes"):
        display.plot(axes[0])


def test_label_metrics(table, clf):
    X, y, groups = table
    display = LabelMetricsDisplay.from_estimator(clf, X, y, sensitive_features=groups)
    expected = audit(y, clf.predict_mask(X), sensitive_features=groups).by_label
    assert [text.get_text() for text in display.ax_[1].get_legend().texts] == ["a", "b"]
    names = np.array([text.get_text() for text in display.ax_[0].get_yticklabels()])
    for ax, column in zip(display.ax_, ["coverage", "mean_set_size"], strict=True):
        for line, group in zip(ax.lines, "ab", strict=True):
            labels = names[np.round(line.get_ydata()).astype(int)]
            assert_allclose(line.get_xdata(), expected[column].unstack()[group][labels])


def test_size_distribution(table, clf):
    X, y, _ = table
    display = SetSizeDistributionDisplay.from_estimator(
        clf, X, y, sensitive_features=GROUPS
    )
    sizes = clf.predict_mask(X).sum(axis=1).reshape(-1, 10)
    assert_allclose(display.ax_.lines[-1].get_xdata(), sizes.mean(axis=0))
    bars = display.ax_.patches[3].get_data()
    heights = bars.baseline - bars.values[::2]
    assert_allclose(
        heights / heights.sum(), np.bincount(sizes[:, 3], minlength=5) / 150
    )
    assert_rows_are_legible(display.ax_)


@pytest.mark.parametrize(("params", "n_shown"), [({}, 12), ({"max_labels": None}, 40)])
def test_of_many_labels_the_least_covered_are_drawn(params, n_shown):
    y = np.arange(8000) % 40
    groups = np.arange(8000) // 4000
    # One group is missed in the odd labels from 17 on.
    is_missed = (groups == 1) & (y % 2 == 1) & (y > 16)
    mask = np.eye(40, dtype=bool)[(y + is_missed) % 40]
    display = LabelMetricsDisplay.from_predictions(
        y, mask, sensitive_features=groups, **params
    )
    display.figure_.canvas.draw()
    shown = [int(text.get_text()) for text in display.ax_[0].get_yticklabels()]
    assert len(shown) == n_shown
    assert set(shown) >= set(range(17, 40, 2))
    assert ("12 least covered of 40" in display.ax_[0].get_ylabel()) == (n_shown == 12)
    assert len(display.by_label) == 80


@pytest.mark.parametrize("name", [None, "after"])
@pytest.mark.parametrize(
    ("display", "n_series"),
    [
        (GroupMetricsDisplay, 1),
        (SetSizeDistributionDisplay, 1),
        (LabelMetricsDisplay, 2),
        (DeferralDisplay, 2),
    ],
)
def test_overlaid_displays_have_their_own_colours_and_entries(display, n_series, name):
    proba, y, groups = draw(np.random.default_rng(0), 600, n_groups=2)
    given = proba if display is DeferralDisplay else proba > 0.2
    first = display.from_predictions(y, given, sensitive_features=groups)
    second = display.from_predictions(
        y, given, sensitive_features=groups, ax=first.ax_, name=name
    )
    legend = np.ravel(second.ax_)[-1].get_legend()
    texts = [text.get_text() for text in legend.texts]
    assert len(set(texts)) == 2 * n_series
    assert len({line.get_color() for line in legend.get_lines()}) == 2 * n_series
    assert (name or "ets 2") in texts[-1]


def test_an_overlaid_display_draws_each_group_in_that_groups_row():
    proba, y, groups = draw(np.random.default_rng(0), 600, n_groups=3)
    by_group = audit(y, proba > 0.2, sensitive_features=groups).by_group
    ax = GroupMetricsDisplay(by_group).plot().ax_
    GroupMetricsDisplay(by_group.iloc[[2, 0]]).plot(ax)
    assert ax[0].lines[1].get_ydata().round().tolist() == [2, 0]


def test_trade_off_from_a_search(table, clf):
    search = GridSearchCV(
        clf,
        {"partition": ["marginal", "by_label"], "conformity_score": ["aps"]},
        scoring=fairness_scorers(sensitive_columns="site"),
        refit=False,
        cv=3,
    )
    results = search.fit(*table[:2]).cv_results_
    display = TradeOffDisplay.from_cv_results(results)
    points = [bars[0].get_xydata()[0] for bars in display.ax_[0].containers]
    names = ["mean_test_neg_mean_set_size", "mean_test_neg_set_size_difference"]
    assert_allclose(np.array(points, float), -np.transpose([results[n] for n in names]))
    assert_allclose(
        display.table["coverage_se"], results["std_test_coverage"] / np.sqrt(2)
    )
    assert [text.get_text() for text in display.ax_[1].get_legend().texts] == [
        "conformity_score=aps, marginal",
        "conformity_score=aps, by_label",
    ]


def test_decomposition_by_number_of_clusters(table, clf):
    X, y, groups = table
    before = clf.fit(X[:500], y[:500]).partition_
    display = GapDecompositionDisplay.from_estimator(
        clf,
        X[:500],
        y[:500],
        X_conformalize=X[500:],
        y_conformalize=y[500:],
        sensitive_features=groups[:500],
        n_clusters=[1, 3],
    )
    assert clf.partition_ is before
    assert clf.partition == "marginal"
    clf.set_params(partition="label_clustered").conformalize(X[500:], y[500:])
    gap = set_size_difference(
        None, clf.predict_mask(X[:500]), sensitive_features=groups[:500]
    )
    assert_allclose(display.ax_.lines[-1].get_xydata()[1], [3, gap])
    assert display.decompositions[1].across_clusters == 0
