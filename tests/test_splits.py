"""`groups` and `cv`: which rows train, which calibrate, and what is then covered."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    GroupShuffleSplit,
    KFold,
    LeaveOneGroupOut,
    RepeatedKFold,
    ShuffleSplit,
    TimeSeriesSplit,
    cross_val_predict,
)
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier

from fair_mapie import FairConformalClassifier, predict_mask
from fair_mapie.metrics import coverage_score
from fair_mapie.model_selection import compare_partitions, make_set_scorer
from tests.helpers import (
    PARTITIONS,
    PassThrough,
    calibrate,
    covered,
    draw,
    ignore_small_cells,
    margin,
)

NEIGHBOURS = KNeighborsClassifier(25, weights="distance")


def visits(rng, n_people, copies=5):
    """Near-copies of each person, with a label that the features half explain."""
    y = rng.integers(3, size=n_people)
    X = rng.normal(size=(n_people, 3)) + np.eye(3)[y]
    people = np.arange(n_people).repeat(copies)
    return X[people] + rng.normal(0, 0.01, (len(people), 3)), y[people], people


@pytest.mark.parametrize(
    "cv", [None, 3, GroupKFold(3), GroupShuffleSplit(1, test_size=0.3, random_state=0)]
)
def test_new_people_are_covered_only_with_groups(cv):
    rng, runs = np.random.default_rng(0), []
    for seed in range(25):
        (X, y, people), (X_new, y_new, _) = visits(rng, 120), visits(rng, 200, 1)
        clf = FairConformalClassifier(NEIGHBOURS, cv=cv, random_state=seed)
        runs.append(
            covered(clf.fit(X, y, groups=people).predict_mask(X_new), y_new).mean()
        )
    assert np.mean(runs) > 0.9 - margin(runs)
    # One split has 30 people or more. Folds of an unstable model have no such ceiling.
    assert len(clf.estimators_) > 1 or np.mean(runs) < 0.9 + 1 / 31 + margin(runs)
    assert "new people" in clf.guarantee_
    blind = clf.set_params(cv=None).fit(X, y).predict_mask(X_new)
    assert covered(blind, y_new).mean() < 0.5


@ignore_small_cells
@pytest.mark.parametrize("partition", PARTITIONS)
def test_copies_of_a_person_count_once(partition):
    proba, y, groups = draw(np.random.default_rng(0), 399)
    people = np.arange(399).repeat(3)
    once = calibrate(proba, y, groups, partition=partition)
    clf = calibrate(
        proba[people], y[people], groups[people], people, partition=partition
    )
    assert_array_equal(clf.partition_.counts_, once.partition_.counts_)
    # Clusters and curves are sampled from the rows, so copies move them a little.
    if "clustered" not in partition and partition != "equal_set_size":
        for method in ("predict_mask", "p_values"):
            a, b = (
                getattr(c, method)(proba, sensitive_features=groups)
                for c in (clf, once)
            )
            assert_allclose(a, b)


@pytest.mark.parametrize("frequent_are_hard", [True, False])
def test_people_and_rows_are_both_covered(frequent_are_hard):
    rng, runs = np.random.default_rng(0), []

    def sample(n_people):
        frequent = rng.random(n_people) < 0.2
        people = np.arange(n_people).repeat(np.where(frequent, 10, 1))
        hard = frequent[people] == frequent_are_hard
        return *draw(rng, len(people), groups=9 * hard)[:2], people

    for _ in range(60):
        proba, y, people = sample(100)
        clf = calibrate(proba, y, None, people)
        proba, y, people = sample(300)
        hits = pd.Series(covered(clf.predict_mask(proba), y))
        runs.append([hits.mean(), hits.groupby(people).mean().mean()])
    assert np.all(np.mean(runs, axis=0) > 0.9 - margin(runs))
    assert np.any(np.mean(runs, axis=0) < 0.91 + margin(runs))


def test_a_routed_search_hands_on_the_groups(routing):
    X, y, people = visits(np.random.default_rng(0), 600)
    search = GridSearchCV(
        FairConformalClassifier(NEIGHBOURS, random_state=0),
        {"cv": [None, 3]},
        scoring=make_set_scorer(coverage_score),
        cv=GroupKFold(3),
        error_score="raise",
    ).fit(X, y, groups=people)
    assert search.cv_results_["mean_test_score"].min() > 0.9 - 4 * np.sqrt(0.09 / 200)
    assert "new people" in search.best_estimator_.guarantee_


def test_an_inner_search_gets_the_groups_without_routing():
    X, y, people = visits(np.random.default_rng(0), 60)
    inner = GridSearchCV(GaussianNB(), {}, cv=LeaveOneGroupOut())
    assert (
        FairConformalClassifier(inner).fit(X, y, groups=people).estimator_.n_splits_
        == 45
    )


def test_comparisons_keep_people_whole():
    X, y, people = visits(np.random.default_rng(0), 400)
    sizes = [
        compare_partitions(
            NEIGHBOURS,
            X,
            y,
            ["marginal"],
            sensitive_features=people % 2,
            groups=groups,
            progress=False,
            random_state=0,
        ).loc[0, ["coverage", "mean_set_size"]]
        for groups in (people, None)
    ]
    assert sizes[0]["coverage"] == pytest.approx(0.9, abs=4 * np.sqrt(0.18 / 120 / 20))
    # Rows of people whom the model knows flatter it.
    assert sizes[0]["mean_set_size"] > 2 > 1.2 > sizes[1]["mean_set_size"]


def test_later_rows_of_a_series_are_covered():
    rng, runs = np.random.default_rng(0), []
    for seed in range(30):
        noise = lfilter([0.2], [1, -0.98], rng.normal(size=(2400, 7)), axis=0)[200:]
        X, y = noise[:, 1:], np.digitize(noise[:, 0] + noise[:, 1], [-0.6, 0.6])
        fits = (
            FairConformalClassifier(NEIGHBOURS, cv=cv, random_state=seed).fit(
                X[:1800], y[:1800]
            )
            for cv in (TimeSeriesSplit(2), None)
        )
        runs.append(
            [covered(clf.predict_mask(X[1800:]), y[1800:]).mean() for clf in fits]
        )
    (ordered, shuffled), (error, _) = np.mean(runs, axis=0), margin(runs)
    assert ordered > 0.9 - error > 0.75 > shuffled


def test_a_series_calibrates_on_its_last_split(table):
    X, y, _ = table
    clf = FairConformalClassifier(GaussianNB(), cv=TimeSeriesSplit(4, gap=50)).fit(X, y)
    model = FrozenEstimator(GaussianNB().fit(X[:1150], y[:1150]))
    by_hand = FairConformalClassifier(model).fit(X[1200:], y[1200:])
    assert_array_equal(clf.partition_.thresholds_, by_hand.partition_.thresholds_)


@pytest.mark.parametrize(
    ("cv", "n_people", "message"),
    [
        (ShuffleSplit(3, random_state=0), None, "hold each row once"),
        (RepeatedKFold(n_repeats=2, random_state=0), None, "2 to 2 times"),
        ([(np.arange(900), np.arange(800, 1500))], None, "both sides"),
        (iter([]), None, "no split"),
        ("prefit", None, "'cv' parameter"),
        (1, None, "'cv' parameter"),
        (KFold(3), 100, "one person.*GroupKFold"),
        (TimeSeriesSplit(), 100, "leave out groups"),
        (5, 4, "groups has 4 people"),
        (None, 1, "1 people in groups"),
        (None, 20, "leaves 5 people.*needs 9"),
    ],
)
def test_bad_splits_are_refused(table, cv, n_people, message):
    X, y, _ = table
    people = n_people and np.arange(len(y)) % n_people
    with pytest.raises(ValueError, match=message):
        FairConformalClassifier(GaussianNB(), cv=cv).fit(X, y, groups=people)


def test_bad_groups_and_a_splitter_without_training_are_refused(table):
    X, y, _ = table
    clf = FairConformalClassifier(GaussianNB())
    for groups, message in [
        (np.arange(9), "groups has 9 rows"),
        (["p1 ", *(f"p{i}" for i in range(1499))], "both 'p1' and 'p1 '"),
        ([None, *range(1499)], "groups has 1 missing"),
        (pd.Series(range(1500))[::-1], "different orders"),
    ]:
        with pytest.raises(ValueError, match=message):
            clf.fit(X, y, groups=groups)
    with pytest.raises(ValueError, match="got cv"):
        FairConformalClassifier(FrozenEstimator(GaussianNB().fit(X, y)), cv=5).fit(X, y)


def test_folds_train_in_parallel_to_the_same_result(table):
    X, y, _ = table
    model = ExtraTreesClassifier(5, min_samples_leaf=9, random_state=0)
    clf = FairConformalClassifier(model, cv=4, recalibrate=False, random_state=0)
    alone = clf.fit(X, y).p_values(X)
    assert_array_equal(clf.set_params(n_jobs=2).fit(X, y).p_values(X), alone)
    each = [member.predict_proba(X) for member in clf.estimators_]
    assert_allclose(clf.predict_proba(X), np.mean(each, axis=0))
    assert not hasattr(clf, "estimator_")


@pytest.mark.filterwarnings("ignore:Number of classes in training fold")
def test_a_class_in_one_fold_gets_probability_0_there(table):
    X, y, _ = table
    y = y.where(y.index > 2, "bat")
    clf = FairConformalClassifier(GaussianNB(), cv=KFold(3)).fit(X, y)
    expected = cross_val_predict(
        GaussianNB(), X, y, cv=KFold(3), method="predict_proba"
    )
    assert clf.classes_.tolist() == ["ant", "bat", "bee", "cat", "dog"]
    true = covered(expected, clf.classes_.searchsorted(y))
    assert_allclose(clf.predictor_.row_scores, 1 - true)
    assert clf.predict_proba(X).shape == (1500, 5)


@pytest.mark.filterwarnings("ignore::fair_mapie.exceptions.UnevenRowsWarning")
def test_rows_are_covered_when_each_fold_is_one_person():
    rng, runs = np.random.default_rng(0), []

    def sample(n_people):
        frequent = np.arange(n_people) % 6 == 0
        people = np.arange(n_people).repeat(np.where(frequent, 30, 2))
        return *draw(rng, len(people), groups=9 * frequent[people])[:2], people

    for _ in range(15):
        (proba, y, people), (new, y_new, _) = sample(48), sample(120)
        clf = FairConformalClassifier(PassThrough(5), cv=LeaveOneGroupOut())
        mask = clf.fit(proba, y, groups=people).predict_mask(new)
        # The folds' models are all the same, so they must act as one.
        assert_array_equal(mask, calibrate(proba, y, None, people).predict_mask(new))
        runs.append(covered(mask, y_new).mean())
    assert np.mean(runs) > 0.9 - margin(runs)


def test_a_search_that_kept_the_groups_to_itself_is_refused():
    X, y, people = visits(np.random.default_rng(0), 100)
    search = GridSearchCV(FairConformalClassifier(GaussianNB()), {}, cv=GroupKFold(2))
    with pytest.raises(ValueError, match="enable_metadata_routing"):
        predict_mask(search.fit(X, y, groups=people), X)
    assert predict_mask(search.set_params(cv=2).fit(X, y), X).shape == (500, 3)


def test_a_comparison_hands_the_groups_to_an_inner_search():
    X, y, people = visits(np.random.default_rng(0), 100)
    inner = GridSearchCV(GaussianNB(), {}, cv=GroupKFold(2))
    table = compare_partitions(
        inner,
        X,
        y,
        "marginal",
        sensitive_features=y,
        groups=people,
        progress=False,
        random_state=0,
    )
    assert table["coverage"][0] > 0.9 - 4 * np.sqrt(0.18 / 30 / 20)
