"""`recalibrate`, through the estimators."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import KFold, TimeSeriesSplit
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier

from fair_mapie import FairConformalClassifier, PrecomputedProbabilities
from fair_mapie._estimators import recalibrate
from fair_mapie.model_selection import compare_partitions
from fair_mapie.partitions import EqualSetSize, Marginal, _base
from tests.helpers import (
    APART,
    PARTITIONS,
    SCORES,
    PassThrough,
    calibrate,
    coverage_margin,
    covered,
    draw,
    ignore_small_cells,
    margin,
    two_attributes,
    with_ties,
)


def votes(rng, n, n_classes=8):
    """A few neighbours' votes, which often give the true label a probability of 0."""
    proba, y, groups = draw(rng, n, n_classes, n_groups=4)
    return with_ties(rng, proba, 5), y, two_attributes(groups)


OLD, NEW = (votes(np.random.default_rng(seed), 4000) for seed in (0, 1))


def test_auto_mends_exact_zeros_among_over_two_classes():
    rng = np.random.default_rng(0)
    for rows, setting, expected in [
        (OLD, "auto", True),
        (OLD, False, False),
        (votes(rng, 300, 2), "auto", False),
        (votes(rng, 300, 2), True, True),
        (draw(rng, 300), "auto", False),
        (draw(rng, 300), True, True),
        # No row can be spared.
        (votes(rng, 19), True, False),
    ]:
        clf = calibrate(*rows, meta=True, recalibrate=setting)
        assert clf.recalibrated_ is expected
        assert np.array_equal(clf.predict_proba(rows[0]), rows[0]) is not expected
    assert calibrate(*OLD).predict_mask(NEW[0]).all()
    with pytest.raises(ValueError, match="recalibrate must be one of"):
        calibrate(*OLD, meta=True, recalibrate="yes")


@pytest.mark.filterwarnings("error")
def test_a_default_forest_gets_useful_sets_and_no_warning(adult):
    X = adult.X[:6000].apply(lambda column: column.factorize()[0])
    clf = FairConformalClassifier(
        RandomForestClassifier(30, random_state=0), random_state=0
    )
    mask = clf.fit(X[:4000], adult.y[:4000]).predict_mask(X[4000:])
    hits = covered(mask, clf.classes_.searchsorted(adult.y[4000:6000]))
    assert hits.mean() == pytest.approx(0.9, abs=coverage_margin(0.9, 660, 2000))
    assert mask.mean() < 0.65


@ignore_small_cells
@pytest.mark.parametrize("cv", [None, 3])
@pytest.mark.parametrize("case", range(len([*PARTITIONS, *APART])))
def test_every_partition_score_and_level_covers_on_the_better_probabilities(case, cv):
    partition = [*PARTITIONS, *APART][case]
    score = [*SCORES, "singleton", "ordinal"][case % 7]
    clf = FairConformalClassifier(
        PassThrough(8),
        partition,
        confidence_level=[0.7, 0.9],
        conformity_score=score,
        conformalize_size=0.9,
        cv=cv,
        random_state=0,
    )
    people = np.arange(4000) // 2 if case % 2 else None
    clf.fit(*OLD[:2], sensitive_features=OLD[2], groups=people)
    top, masks = clf.predict_set(NEW[0], sensitive_features=NEW[2])
    for level, mask in zip([0.7, 0.9], masks.transpose(2, 0, 1), strict=True):
        assert covered(mask, NEW[1]).mean() > level - coverage_margin(level, 900, 4000)
    assert not masks[..., 0].all()
    assert_array_equal(top, clf.predict(NEW[0]))
    assert_array_equal(top, clf.predict_proba(NEW[0]).argmax(axis=1))
    if clf.partition_.rule_.ranks:
        p = clf.p_values(NEW[0], sensitive_features=NEW[2])
        assert_array_equal(p > 0.1, masks[..., 1])


@ignore_small_cells
@pytest.mark.parametrize("partition", ["marginal", "label_clustered"])
def test_folds_cover_where_there_are_few_rows_for_each_class(partition):
    # Here a map that the other folds taught would cover about 0.81.
    rng, runs = np.random.default_rng(0), []
    for seed in range(6):
        y = rng.integers(30, size=600)
        y[:30] = np.arange(30)
        X = rng.normal(size=(600, 30)) + np.eye(30)[y]
        clf = FairConformalClassifier(
            KNeighborsClassifier(30), partition, cv=10, random_state=seed
        )
        mask = clf.fit(X[:300], y[:300]).predict_mask(X[300:])
        assert clf.recalibrated_
        runs.append(covered(mask, y[300:]).mean())
    assert np.mean(runs) > 0.9 - coverage_margin(0.9, 6 * 200, 6 * 300)


def test_a_folds_map_is_taught_by_its_own_rows_which_set_no_threshold(monkeypatch):
    taught, learn = [], recalibrate._learn

    def record(sample, proba, rows, *settings):
        taught.append(rows)
        return learn(sample, proba, rows, *settings)

    monkeypatch.setattr(recalibrate, "_learn", record)
    clf = FairConformalClassifier(PassThrough(8), cv=KFold(4)).fit(*OLD[:2])
    assert [set(rows // 1000) for rows in taught] == [{0}, {1}, {2}, {3}]
    counts = [table.counts[0] for table in clf.partition_.rule_.ranks.tables]
    assert counts == [1000 - len(rows) for rows in taught]


def test_a_person_teaches_the_map_once_however_many_rows_they_have():
    copies = np.arange(4000).repeat(np.where(np.arange(4000) % 2, 1, 3))
    once = calibrate(*OLD, np.arange(4000), meta=True)
    repeated = calibrate(*(column[copies] for column in OLD), copies, meta=True)
    assert_allclose(
        repeated.predict_proba(NEW[0]), once.predict_proba(NEW[0]), atol=1e-3
    )


def test_classes_get_their_own_terms_only_where_nothing_can_be_memorized():
    def has_own_terms(clf):
        (recalibration,) = clf.predictor_.recalibrations
        return recalibration.coefficients.own[:, 1:].any()

    # The model mixes up two classes, which only their own terms can mend.
    old, new = ((rows[0][:, [1, 0, *range(2, 8)]], rows[1]) for rows in (OLD, NEW))
    clf = FairConformalClassifier(PassThrough(8), conformalize_size=0.9, random_state=0)
    assert has_own_terms(clf.fit(*old))
    assert not has_own_terms(clf.conformalize(*new))
    assert has_own_terms(clf.set_params(recalibrate=True).conformalize(*new))
    assert not has_own_terms(clf.set_params(cv=TimeSeriesSplit(2)).fit(*old))
    assert not has_own_terms(clf.conformalize(*new))


@ignore_small_cells
def test_a_high_level_takes_recalibration_from_no_other():
    rows = [column[:190] for column in OLD]
    alone = calibrate(*rows, meta=True)
    both = calibrate(*rows, meta=True, confidence_level=[0.9, 0.99])
    assert_array_equal(both.predict_mask(NEW[0])[..., 0], alone.predict_mask(NEW[0]))


def test_sets_are_those_of_the_improved_probabilities_on_the_other_rows():
    clf = calibrate(*OLD, meta=True)
    assert clf.partition_.counts_ == [4000 - 4000 // 3]
    expected = 1 - clf.predict_proba(NEW[0]) <= clf.partition_.thresholds_ + 1e-12
    assert_array_equal(clf.predict_mask(NEW[0]), expected)
    assert_array_equal(clf.conformalizer_.predict_mask(NEW[0]), expected)


@ignore_small_cells
@pytest.mark.parametrize(
    "partition",
    [Marginal(), EqualSetSize("marginal"), EqualSetSize(blind=True)],
    ids=str,
)
def test_nobody_who_teaches_the_map_sets_a_threshold(partition, monkeypatch):
    people, seen = np.arange(4000) // 4, {}
    learn, set_thresholds = recalibrate._learn, type(partition).set_thresholds

    def record_teaching(sample, proba, rows, *settings):
        seen["teaching"] = people[rows]
        return learn(sample, proba, rows, *settings)

    def record_setting(self, table, calibration, rows):
        seen["setting"] = people[rows]
        return set_thresholds(self, table, calibration, rows)

    monkeypatch.setattr(recalibrate, "_learn", record_teaching)
    monkeypatch.setattr(type(partition), "set_thresholds", record_setting)
    calibrate(*OLD, people, meta=True, partition=partition)
    assert not np.isin(seen["teaching"], seen["setting"]).any()
    # A partition that learns on half of the people shares the third that teaches.
    assert len(set(seen["setting"])) == (667 if type(partition) is Marginal else 500)


def test_a_map_learned_on_the_rows_that_set_the_threshold_fails(monkeypatch):
    def holds():
        rng, runs = np.random.default_rng(0), []
        for seed in range(90):
            # The truth is a mix of the model's outputs, so there is much to learn.
            proba = rng.dirichlet(np.ones(8), 1000)
            truth = softmax(2 * np.log(proba) @ rng.normal(size=(8, 8)), axis=1)
            y = (truth.cumsum(axis=1) > rng.random((1000, 1))).argmax(axis=1)
            settings = {"recalibrate": True, "confidence_level": 0.7}
            clf = calibrate(
                proba[:300], y[:300], meta=True, random_state=seed, **settings
            )
            runs.append(covered(clf.predict_mask(proba[300:]), y[300:]).mean())
        return np.mean(runs) > 0.7 - margin(runs)

    assert holds()
    monkeypatch.setattr(_base, "without_reserved", lambda calibration, rows: rows)
    assert not holds()


def test_memory_pickles_and_dask_give_the_same_sets(table, tmp_path):
    X, y, _ = table
    model = RandomForestClassifier(5, random_state=0)
    clf = FairConformalClassifier(model, cv=2, random_state=0)
    mask = clf.fit(X, y).predict_mask(X)
    assert clf.recalibrated_
    assert_array_equal(pickle.loads(pickle.dumps(clf)).predict_mask(X), mask)
    assert_array_equal(clf.predict_mask(dd.from_pandas(X, 3)).compute(), mask)
    for _ in range(2):
        clf.set_params(memory=str(tmp_path)).fit(X, y)
        assert_array_equal(clf.predict_mask(X), mask)


def test_memory_learns_a_map_once_for_the_same_rows(table, tmp_path, monkeypatch):
    calls, learn = [], recalibrate.learn_recalibration
    monkeypatch.setattr(
        recalibrate,
        "learn_recalibration",
        lambda *rows: calls.append(1) or learn(*rows),
    )
    clf = FairConformalClassifier(GaussianNB(), recalibrate=True, memory=str(tmp_path))
    counts = []
    for partition, seed in [("marginal", 0), ("by_label", 0), ("marginal", 1)]:
        clf.set_params(partition=partition, random_state=seed).fit(*table[:2])
        counts.append(len(calls))
    assert counts == [1, 1, 2]


def test_conformalizing_again_starts_from_the_models_own_probabilities(table):
    X, y, _ = table
    clf = FairConformalClassifier(GaussianNB(), cv=3, recalibrate=True, random_state=0)
    clf.fit(X[:700], y[:700]).conformalize(X[700:], y[700:])
    raw = np.mean([model.predict_proba(X) for model in clf.estimators_], axis=0)
    saved = FairConformalClassifier(
        PrecomputedProbabilities(clf.classes_), recalibrate=True, random_state=0
    ).fit(raw[700:], y[700:])
    assert_allclose(clf.predict_proba(X), saved.predict_proba(raw))
    clf.set_params(recalibrate=False).conformalize(X[700:], y[700:])
    assert_allclose(clf.predict_proba(X), raw)


def test_a_comparison_recalibrates_too():
    tables = [
        compare_partitions(
            PrecomputedProbabilities(range(8)),
            *OLD[:2],
            ["marginal", "by_label"],
            sensitive_features=OLD[2],
            recalibrate=setting,
            n_splits=3,
            progress=False,
            random_state=0,
        )
        for setting in (False, "auto")
    ]
    assert tables[0]["typical_set_size"].tolist() == pytest.approx([8, 8])
    assert (tables[1]["typical_set_size"] < 7.5).all()
    error = coverage_margin(0.9, 1300, 2000)
    pd.testing.assert_series_equal(
        tables[1]["coverage"], pd.Series([0.9, 0.9], name="coverage"), atol=error
    )
