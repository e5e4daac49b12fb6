"""The worst label's coverage, from the metric to the search; and users' own scores."""

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.naive_bayes import GaussianNB

from fair_mapie import FairConformalClassifier, metrics, predict_mask
from fair_mapie.exceptions import NewLabelWarning
from fair_mapie.model_selection import (
    SelectFairest,
    compare_partitions,
    fairness_scorers,
)
from tests.benchmarks import tasks


def test_the_metric_is_the_lowest_weighted_mean_of_a_label_with_rows():
    rng = np.random.default_rng(0)
    y, mask = rng.integers(3, size=300), rng.random((300, 4)) < 0.7
    weights = rng.random(300)
    covered = mask[np.arange(300), y]
    own = [np.average(covered[y == k], weights=weights[y == k]) for k in range(3)]
    for dropped in (3, np.argmin(own)):
        value = metrics.coverage_label_min(
            y, mask, labels=range(4), sample_weight=weights * (y != dropped)
        )
        assert value == pytest.approx(min(own[k] for k in range(3) if k != dropped))


def test_a_single_row_and_a_new_label_count():
    y = ["a"] * 99 + ["b"]
    assert metrics.coverage_label_min(y, [{"a"}] * 100) == 0
    with pytest.warns(NewLabelWarning):
        assert metrics.coverage_label_min(y, [{"a", "c"}] * 100, labels=["a", "c"]) == 0


def test_the_rule_holds_the_worst_label_to_its_floor():
    results = {
        "mean_test_coverage": [0.9] * 4,
        "mean_test_coverage_label_min": [0.1, np.nan, 0.7, 0.9],
        "mean_test_neg_mean_set_size": [-1, -2, -3, -4],
        "mean_test_neg_set_size_difference": [0] * 4,
    }
    assert SelectFairest(0.89)(results) == 0
    assert SelectFairest(0.89, min_label_coverage=0.7)(results) == 2
    with pytest.raises(ValueError, match=r"coverage_label_min of at least 0\.95"):
        SelectFairest(0.89, min_label_coverage=0.95)(results)


@pytest.mark.usefixtures("shared_data", "routing")
def test_a_floor_keeps_poor_health_in_the_winning_sets():
    X, y, attributes = tasks.as_arrays(tasks.health)
    X, X_test, y, y_test, sex, _ = train_test_split(
        X, y, attributes["fml"], stratify=y, random_state=0
    )
    poor_coverage = {}
    for floor in (None, 0.7):
        search = GridSearchCV(
            FairConformalClassifier(tasks.BOOSTING, random_state=0),
            {"partition": ["marginal", "by_label"]},
            scoring=fairness_scorers(),
            refit=SelectFairest(0.88, min_label_coverage=floor),
            cv=2,
            error_score="raise",
        ).fit(X, y, sensitive_features=sex)
        poor_coverage[floor] = predict_mask(search, X_test)[y_test == 0, 0].mean()
    assert poor_coverage[None] < 0.1
    assert poor_coverage[0.7] >= 0.7


def test_a_comparison_shows_the_worst_label(table):
    X, y, groups = table
    result = compare_partitions(
        GaussianNB(),
        X,
        y,
        ["marginal", "by_label"],
        sensitive_features=groups,
        progress=False,
        random_state=0,
    )
    assert (result["coverage_label_min"] < result["coverage"]).all()
    assert result["coverage_label_min"].is_monotonic_increasing


@pytest.mark.parametrize(
    "floor", [0.8, dict.fromkeys(["ant", "bee", "cat", "dog"], 0.8)]
)
def test_a_comparison_gives_the_floor_to_each_partition(table, floor):
    X, y, groups = table
    result = compare_partitions(
        GaussianNB(),
        X,
        y,
        ["marginal", "by_group"],
        sensitive_features=groups,
        confidence_level=0.5,
        min_label_coverage=floor,
        progress=False,
        random_state=0,
    )
    # A label has about 110 rows to calibrate and 110 to test. The lowest of four
    # coverages is about one standard error too low; this allows two.
    margin = 2 * np.sqrt(0.8 * 0.2 * 2 / 110)
    assert (result["coverage_label_min"] > 0.8 - margin).all()


def test_extra_metrics_get_the_users_labels_and_groups(table):
    X, y, _ = table

    def dogs_at_site_1(y_true, y_pred, *, labels, sensitive_features):
        rows = (y_true == "dog") & (pd.DataFrame(sensitive_features)["site"] == 1)
        return y_pred[rows, labels.index("dog")].mean()

    clf = FairConformalClassifier(GaussianNB(), confidence_level=0.5, random_state=0)
    mask = clf.fit(X, y).predict_mask(X)
    extra = {"dogs": dogs_at_site_1, "neg_empty": metrics.empty_set_rate}
    scores = fairness_scorers(sensitive_columns="site", extra=extra)(clf, X, y)
    assert scores["dogs"] == mask[(y == "dog") & (X["site"] == 1), 3].mean()
    assert scores["neg_empty"] == -np.mean(~mask.any(axis=1)) < 0
    assert scores["coverage_label_min"] == metrics.coverage_label_min(y, mask)
    assert "dogs" not in fairness_scorers(sensitive_columns="site")(clf, X, y)


@pytest.mark.parametrize(
    ("extra", "error"),
    [
        ({"coverage": metrics.empty_set_rate}, ValueError),
        ({"accuracy": "accuracy"}, TypeError),
        ([metrics.empty_set_rate], TypeError),
    ],
)
def test_a_bad_extra_is_refused(extra, error):
    with pytest.raises(error, match="extra"):
        fairness_scorers(sensitive_columns="site", extra=extra)
