"""A recalibration keeps the model's mix of classes, and memorizes nobody."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import KFold, TimeSeriesSplit, train_test_split

from fair_mapie import FairConformalClassifier
from tests.benchmarks import tasks
from tests.helpers import coverage_margin, covered, margin

CENTRES = 0.8 * np.random.default_rng(0).normal(size=(10, 8))


def draw(rng, n, shares=None):
    y = rng.choice(10, n, p=shares)
    return CENTRES[y] + rng.normal(size=(n, 8)), y


def forest(**settings):
    return RandomForestClassifier(20, random_state=0, **settings)


X_NEW, Y_NEW = draw(np.random.default_rng(1), 3000)


@pytest.fixture(scope="module")
def frozen():
    return FrozenEstimator(forest().fit(*draw(np.random.default_rng(2), 2000)))


def hits(model, X, y, **settings):
    settings.setdefault("random_state", 0)
    clf = FairConformalClassifier(model, **settings).fit(X, y)
    assert clf.recalibrated_
    return covered(clf.predict_mask(X_NEW), Y_NEW)


@pytest.mark.parametrize("task", [tasks.health, tasks.hours, tasks.adult])
def test_a_balanced_forest_keeps_covering_its_worst_label(task, shared_data):
    X, y, _ = tasks.as_arrays(task)
    X, X_new, y, y_new = train_test_split(X, y, train_size=12_000, random_state=0)
    model = forest(min_samples_leaf=10, class_weight="balanced")
    counts = np.bincount(y_new)
    worst = {}
    for setting in (False, "auto", True):
        clf = FairConformalClassifier(model, recalibrate=setting, random_state=0)
        is_covered = covered(clf.fit(X, y).predict_mask(X_new), y_new)
        by_label = np.bincount(y_new, is_covered) / counts
        worst[setting] = by_label[counts >= 40].min()
    assert clf.recalibrated_
    assert min(worst["auto"], worst[True]) > worst[False] - 0.05


@pytest.mark.parametrize("setting", ["auto", True])
def test_each_class_keeps_its_mean_probability(frozen, setting):
    X, y = draw(np.random.default_rng(3), 3000)
    # The labels say that only the first half of the classes exist.
    clf = FairConformalClassifier(frozen, recalibrate=setting, random_state=0)
    improved = clf.fit(X, y // 2).predict_proba(X)
    own = frozen.predict_proba(X)
    assert_allclose(
        improved.mean(axis=0), own.mean(axis=0), atol=margin(own[:1000]).max()
    )


@pytest.mark.parametrize("setting", ["auto", True])
def test_a_class_that_the_calibration_rows_lack_is_covered(frozen, setting):
    X, y = draw(np.random.default_rng(4), 6000)
    lacking = hits(frozen, X[y > 0], y[y > 0], recalibrate=setting)[Y_NEW == 0]
    complete = hits(frozen, X, y, recalibrate=setting)[Y_NEW == 0]
    assert lacking.mean() > complete.mean() - margin(complete)


@pytest.mark.parametrize("setting", ["auto", True])
def test_oversampled_classes_take_no_coverage_from_the_others(frozen, setting):
    shares = np.repeat([5, 1], [3, 7]) / 22
    rows = draw(np.random.default_rng(5), 6000, shares)
    own = hits(frozen, *rows, recalibrate=setting)
    # The classes differ a little in how hard they are, so compare class by class.
    plain = hits(frozen, *draw(np.random.default_rng(5), 6000), recalibrate=setting)
    assert own[Y_NEW >= 3].mean() > plain[Y_NEW >= 3].mean() - margin(plain)
    assert own.mean() > 0.9 - coverage_margin(0.9, 4000, 3000)


def test_folds_of_rows_that_are_sorted_by_label_cover():
    X, y = draw(np.random.default_rng(6), 1500)
    order = np.argsort(y)
    assert hits(forest(), X[order], y[order], cv=KFold(5)).mean() > 0.9


def test_a_frozen_forest_memorizes_no_repeated_people(frozen):
    rng, by_default, in_full = np.random.default_rng(7), [], []
    people = np.arange(100).repeat(10)
    for seed in range(10):
        X, y = draw(rng, 100)
        rows = X[people] + rng.normal(0, 0.05, (1000, 8)), y[people]
        by_default.append(hits(frozen, *rows, random_state=seed).mean())
        in_full.append(hits(frozen, *rows, recalibrate=True, random_state=seed).mean())
    lowest = 0.9 - coverage_margin(0.9, 10 * 100, 3000)
    assert np.mean(by_default) > lowest > np.mean(in_full)


@pytest.mark.parametrize("setting", ["auto", True])
def test_a_series_with_runs_of_one_label_is_covered(setting):
    rng, runs = np.random.default_rng(8), []
    for seed in range(12):
        y = rng.permutation(np.arange(150) % 10).repeat(40)
        drift = lfilter([0.25], [1, -0.95], rng.normal(size=(6000, 8)), axis=0)
        X = CENTRES[y] + drift + 0.6 * rng.normal(size=(6000, 8))
        clf = FairConformalClassifier(
            forest(max_samples=0.3),
            cv=TimeSeriesSplit(2),
            recalibrate=setting,
            random_state=seed,
        ).fit(X[:3000], y[:3000])
        assert clf.recalibrated_
        runs.append(covered(clf.predict_mask(X[3000:]), y[3000:]).mean())
    assert np.mean(runs) > 0.9 - margin(runs)
