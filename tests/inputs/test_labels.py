import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.naive_bayes import GaussianNB
from xgboost import XGBClassifier

from fair_mapie import FairConformalClassifier
from fair_mapie.exceptions import SmallCellWarning
from fair_mapie.inspection import audit
from fair_mapie.metrics import coverage_difference, coverage_score, mean_set_size
from fair_mapie.model_selection import fairness_scorers
from tests.helpers import SCORES, coverage_margin, covered, draw, ignore_small_cells


@pytest.mark.parametrize(
    "container", [list, np.array, pd.Series, pd.Categorical, pl.Series]
)
@pytest.mark.parametrize(
    "classes",
    [["a", "b", "c"], [False, True], [1, 2, 3], [-1, 0, 1], [1.0, 2.0]],
    ids=str,
)
def test_any_labels_give_the_same_sets_and_metrics(fit, classes, container):
    proba, codes, groups = draw(np.random.default_rng(0), 300, len(classes))
    y = container([classes[code] for code in codes])
    clf = fit(proba, y, classes=classes, partition="by_label")
    mask = fit(proba, codes, partition="by_label").predict_mask(proba)
    assert_array_equal(clf.predict_mask(proba), mask)
    assert clf.predict(proba).tolist() == [classes[i] for i in proba.argmax(axis=1)]
    assert coverage_score(y, mask) == covered(mask, codes).mean()
    assert coverage_difference(
        y, mask, sensitive_features=groups
    ) == coverage_difference(codes, mask, sensitive_features=groups)
    plain, named = (
        FairConformalClassifier(GaussianNB(), random_state=0).fit(proba, labels)
        for labels in (codes, y)
    )
    assert_array_equal(named.predict_mask(proba), plain.predict_mask(proba))


@pytest.mark.parametrize("n_classes", [2, 5])
@pytest.mark.parametrize("score", SCORES)
def test_two_classes_among_the_calibration_rows(fit, score, n_classes):
    rng = np.random.default_rng(0)
    proba, y, _ = draw(rng, 4000, n_classes, y=rng.integers(2, size=4000))
    mask = fit(proba[:2000], y[:2000], conformity_score=score).predict_mask(
        proba[2000:]
    )
    assert mask.shape == (2000, n_classes)
    assert covered(mask, y[2000:]).mean() > 0.9 - coverage_margin(0.9, 2000, 2000)


@pytest.mark.parametrize(
    "partition", ["by_label", "by_group_and_label", "label_clustered"]
)
def test_a_class_absent_from_calibration_is_always_included(fit, partition):
    proba, y, groups = draw(np.random.default_rng(0), 1000)
    with pytest.warns(SmallCellWarning, match="2"):
        clf = fit(proba[y != 2], y[y != 2], groups[y != 2], partition=partition)
    mask = clf.predict_mask(proba, sensitive_features=groups)
    assert mask.all(axis=0).tolist() == [False, False, True, False, False]


@ignore_small_cells
@pytest.mark.parametrize("seed", range(6))
def test_a_class_with_one_or_two_rows_reaches_training(seed):
    X, y, _ = draw(np.random.default_rng(0), 60, 2)
    y = 3 * y
    y[:3] = [1, 2, 2]
    clf = FairConformalClassifier(
        XGBClassifier(n_estimators=2, n_jobs=1),
        conformalize_size=0.7,
        random_state=seed,
    )
    assert clf.fit(X, y).classes_.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([7, 8] * 10, "holds 7, 8, but the known labels"),
        (["0", "1"] * 10, "holds '0' where the known labels have 0.*only in type"),
        ([0, None] * 10, "10 missing"),
        ([0, 1] * 9, "20 rows"),
        (np.eye(20, 5), "one column.*one-hot.*argmax"),
        (pd.get_dummies(np.arange(20) % 5), "one-hot"),
        (sparse.eye(20, 5), "one-hot"),
        ([[0], [1, 2]] * 10, "multi-label"),
        ([{0}, {1, 2}] * 10, "multi-label"),
        (pl.Series([[0], [1, 2]] * 10), "multi-label"),
        (np.ma.masked_equal([0, 1] * 10, 1), "10 missing"),
    ],
)
def test_bad_labels_are_refused_and_change_nothing(fit, y, message):
    proba, good, _ = draw(np.random.default_rng(0), 20)
    clf = fit(proba, good)
    before = clf.predict_mask(proba)
    with pytest.raises(ValueError, match=message):
        fit(proba, y)
    with pytest.raises(ValueError, match=message):
        clf.conformalize(proba, y)
    assert_array_equal(clf.predict_mask(proba), before)


@pytest.mark.parametrize("container", [np.array, list, pd.Series, pl.Series, pa.array])
@pytest.mark.parametrize("dtype", ["datetime64[ns]", "timedelta64[ns]"])
def test_times_are_labels_like_any_other(fit, container, dtype):
    proba, codes, _ = draw(np.random.default_rng(0), 300, 3)
    classes = (np.arange(3) * 10**15 + 1).astype(dtype)
    y = container(classes[codes])
    mask = fit(proba, codes, partition="by_label").predict_mask(proba)
    clf = fit(proba, y, classes=classes, partition="by_label")
    assert_array_equal(clf.predict_mask(proba), mask)
    for labels in (None, classes, clf.classes_):
        assert coverage_score(y, mask, labels=labels) == covered(mask, codes).mean()
    plain, timed = (
        FairConformalClassifier(GaussianNB(), random_state=0).fit(proba, labels)
        for labels in (codes, y)
    )
    assert_array_equal(timed.predict_mask(proba), plain.predict_mask(proba))


@pytest.mark.parametrize("typo", [" a", "a ", "a.", "a\N{NO-BREAK SPACE}"])
def test_a_misspelt_label_is_refused_with_both_spellings(fit, routing, typo):
    proba, codes, groups = draw(np.random.default_rng(0), 200, 3)
    good = np.array(list("abc"), dtype=object)[codes]
    bad = np.where((good == "a") & (groups == 0), typo, good)
    clf = FairConformalClassifier(GaussianNB(), random_state=0).fit(proba, good)
    mask = clf.predict_mask(proba)
    sets = [set(clf.classes_[row]) for row in mask]
    for call in (
        lambda: FairConformalClassifier(GaussianNB()).fit(proba, bad),
        lambda: fit(proba, bad, classes=list("abc")),
        lambda: clf.conformalize(proba, bad),
        lambda: fairness_scorers()(clf, proba, bad, sensitive_features=groups),
        lambda: coverage_score(bad, sets),
        lambda: coverage_score(bad, mask),
        lambda: coverage_score(bad, mask, labels=clf.classes_),
        lambda: coverage_score(bad, pd.DataFrame(mask, columns=clf.classes_)),
        lambda: coverage_score(["a", "a"], [{"a"}, {typo}]),
        lambda: audit(bad, sets, sensitive_features=groups),
    ):
        with pytest.raises(ValueError, match="spaces or a final full stop") as error:
            call()
        assert repr(typo) in str(error.value)
        assert "'a'" in str(error.value)


@pytest.mark.parametrize(
    ("y", "sets", "message"),
    [
        ([" a", " b"], [{"a"}, {"b"}], "' a' where the known labels have 'a'"),
        (["Cat", "dog"], [{"cat"}, {"dog"}], "letter case"),
        (["e\u0301", "b"], [{"\xe9"}, {"b"}], "accents"),
    ],
)
def test_a_label_that_only_looks_new_is_refused(y, sets, message):
    with pytest.raises(ValueError, match=message):
        coverage_score(y, sets)


def test_a_class_that_is_really_new_counts_as_missed():
    assert coverage_score(["C", "C++", "C#", "D"], [{"C", "#"}] * 4) == 0.25


def test_classes_may_differ_by_case_or_signs():
    proba, codes, _ = draw(np.random.default_rng(0), 200, 6)
    classes = ["A+", "A-", "AA", "Aa", "B", "b"]
    clf = FairConformalClassifier(GaussianNB()).fit(proba, np.array(classes)[codes])
    assert clf.classes_.tolist() == classes


@pytest.mark.parametrize(
    "lists",
    [[[0, 1], [1, 0]], [[2, 0], [0, 1]], [["a", "b"], ["b", "c"]], [[True], [False]]],
    ids=str,
)
def test_lists_of_labels_that_have_one_length_are_not_read_as_a_mask(lists):
    with pytest.raises(ValueError, match="one Python set per row"):
        mean_set_size(None, lists)
    assert mean_set_size(None, [set(row) for row in lists]) == len(lists[0])
    assert mean_set_size(None, [[1, 1], [1, 0]]) == 1.5


@pytest.mark.parametrize(
    ("labels", "header"),
    [
        (["a", "b", "p"], ["p_a", "p_b", "p_p"]),
        (["Cat", "Dog", "Eel"], ["P(cat)", "P(dog)", "P(eel)"]),
        ([0.0, 1.0, 2.0], ["0", "1", "2"]),
        ([0, 1, 10], ["0.0", "1.0", "10.0"]),
    ],
)
def test_a_header_with_the_labels_in_one_pattern_is_matched_by_name(labels, header):
    frame = pd.DataFrame(np.eye(3), columns=header)
    for given in frame, frame[header[::-1]]:
        assert coverage_score(labels, given, labels=labels) == 1


def test_numbers_in_a_header_that_may_be_positions_or_labels_are_refused():
    frame = pd.DataFrame(np.eye(3)).add_prefix("p")
    assert coverage_score([0, 1, 2], frame, labels=[0, 1, 2]) == 1
    assert coverage_score([1, 2, 3], frame, labels=[1, 2, 3]) == 1
    with pytest.raises(ValueError, match="may be positions"):
        coverage_score([2, 0, 1], frame, labels=[2, 0, 1])
