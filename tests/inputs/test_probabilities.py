import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn
from numpy.testing import assert_array_equal
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.multiclass import OneVsRestClassifier
from sklearn.tree import DecisionTreeClassifier

from fair_mapie import FairConformalClassifier, PrecomputedProbabilities
from fair_mapie.metrics import coverage_score
from tests.helpers import (
    PARTITIONS,
    SCORES,
    coverage_margin,
    covered,
    draw,
    with_ties,
)

PROBA, Y, GROUPS = draw(np.random.default_rng(0), 600)


@pytest.mark.parametrize("score", SCORES)
def test_float32_from_a_small_forest_equals_its_cast(fit, table, score):
    X, y, _ = table
    forest = RandomForestClassifier(10, random_state=0).fit(X[:500], y[:500])
    narrow = forest.predict_proba(X[500:]).astype(np.float32)
    masks = [
        fit(
            p[:500], y[500:1000], classes=forest.classes_, conformity_score=score
        ).predict_mask(p[500:])
        for p in (narrow, narrow.astype(np.float64))
    ]
    assert_array_equal(*masks)
    hits = covered(masks[0], np.searchsorted(forest.classes_, y[1000:]))
    assert hits.mean() > 0.9 - coverage_margin(0.9, 500, 500)


@pytest.mark.parametrize("n_votes", [1, 5])
@pytest.mark.parametrize("score", SCORES)
def test_ties_zeros_and_one_hot_rows_cover_at_99(fit, score, n_votes):
    rng = np.random.default_rng(0)
    proba, y, _ = draw(rng, 20_000, n_groups=1)
    sharp = proba**3 / (proba**3).sum(axis=1, keepdims=True)
    proba = with_ties(rng, sharp, n_votes)
    clf = fit(proba[::2], y[::2], conformity_score=score, confidence_level=0.99)
    hits = covered(clf.predict_mask(proba[1::2]), y[1::2])
    assert hits.mean() > 0.99 - coverage_margin(0.99, 10_000, 10_000)


@pytest.mark.parametrize("n_classes", [3, 1000])
@pytest.mark.parametrize("blur", [np.float16, lambda p: p.round(3)])
@pytest.mark.parametrize("score", ["lac", "aps"])
def test_rounded_rows_are_accepted(fit, score, blur, n_classes):
    proba, y, _ = draw(np.random.default_rng(0), 200, n_classes)
    mask = fit(blur(proba), y, conformity_score=score).predict_mask(blur(proba))
    assert covered(mask, y).mean() >= 0.9


@pytest.mark.parametrize("partition", PARTITIONS)
@pytest.mark.parametrize(
    ("row", "message"),
    [
        ([np.nan, 0.5, 0.5, 0, 0], "row 77 holds NaN"),
        ([np.inf, 0, 0, 0, 0], "row 77 holds NaN or infinity"),
        ([-0.1, 0.6, 0.5, 0, 0], "row 77 holds a negative value.*logits"),
        ([3.2, 0.1, 1.5, 0.3, 0.9], "row 77 sums to 6.*logits"),
    ],
)
def test_invalid_probabilities_are_refused(fit, row, message, partition):
    bad = PROBA.copy()
    bad[77] = row
    with pytest.raises(ValueError, match=message):
        fit(bad, Y, GROUPS, partition=partition)
    clf = fit(PROBA, Y, GROUPS, partition=partition)
    with pytest.raises(ValueError, match=message):
        clf.predict_set(bad, sensitive_features=GROUPS)
    with pytest.raises(ValueError, match=message):
        clf.predict(bad)


def test_the_wrong_number_of_columns_is_refused(fit):
    with pytest.raises(ValueError, match="each of the 5 classes"):
        fit(PROBA, Y).predict_mask(PROBA[:, :4])


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize("classes", [list("vwxyz"), [4, 3, 2, 1, 0]], ids=str)
def test_saved_probabilities_are_matched_by_name(fit, frame, classes):
    columns = dict(zip(map(str, classes), PROBA.T, strict=True))
    X = frame({"sex": GROUPS, **dict(reversed(columns.items()))})
    clf = fit(X, np.array(classes)[Y], classes=classes)
    assert clf.classes_.tolist() == classes
    assert_array_equal(clf.predict_mask(X), fit(PROBA, Y).predict_mask(PROBA))


def test_columns_that_partly_match_are_refused():
    X = pd.DataFrame([[0.2, 0.8]], columns=["dog", "kitten"])
    with pytest.raises(ValueError, match="don't name all the labels"):
        PrecomputedProbabilities(["cat", "dog"]).predict(X)


@pytest.mark.parametrize(
    "level", [0, 1, 90, -0.1, np.nan, "0.9", [], [0.9, 1]], ids=repr
)
def test_impossible_levels_are_refused(fit, level):
    with pytest.raises(ValueError, match="confidence_level must be"):
        fit(PROBA, Y, confidence_level=level)


def test_other_columns_keep_the_order_of_calibration(fit):
    X = pd.DataFrame(PROBA).add_prefix("p_")
    clf, reordered = fit(X, Y), X.iloc[:, ::-1]
    expected = clf.predict_set(X)
    frozen = type(clf)(FrozenEstimator(PrecomputedProbabilities(range(5))))
    for found in (
        clf.predict_set(reordered),
        clf.conformalize(reordered, Y).predict_set(X),
        frozen.conformalize(X, Y).predict_set(reordered),
    ):
        assert_array_equal(found[0], expected[0])
        assert_array_equal(found[1], expected[1])
    with pytest.raises(ValueError, match="Use the same names"):
        clf.predict_mask(reordered.add_prefix("new_"))


def test_a_generator_of_levels_is_refused(fit):
    with pytest.raises(ValueError, match="a list of them; got <generator"):
        fit(PROBA, Y, confidence_level=(level for level in [0.8, 0.9]))


@pytest.mark.parametrize("partition", PARTITIONS)
@pytest.mark.parametrize("score", ["lac", "aps"])
def test_a_row_of_zeros_is_a_uniform_row(fit, partition, score):
    zeros, uniform = PROBA.copy(), PROBA.copy()
    zeros[::4], uniform[::4] = 0, 0.2
    masks = [
        fit(p, Y, GROUPS, partition=partition, conformity_score=score).predict_mask(
            p, sensitive_features=GROUPS
        )
        for p in (zeros, uniform)
    ]
    assert_array_equal(*masks)
    assert not zeros[::4].any()


# Trees give many true labels a probability of 0, which calibration may point out.
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.skipif(sklearn.__version__.startswith("1.6."), reason="It divides 0 by 0")
def test_one_vs_rest_trees_cover(table):
    X, y, _ = table
    model = OneVsRestClassifier(DecisionTreeClassifier(random_state=0))
    clf = FairConformalClassifier(
        model, confidence_level=0.7, recalibrate=False, random_state=0
    )
    clf.fit(X[:1000], y[:1000])
    undecided = ~(clf.predict_proba(X[1000:]) > 0).any(axis=1)
    mask = clf.predict_mask(X[1000:])
    assert undecided.sum() > 20
    assert (mask[undecided] == mask[undecided][0, 0]).all()
    assert not mask.all()
    assert coverage_score(y[1000:], mask) > 0.7 - coverage_margin(0.7, 250, 500)


def test_a_header_in_another_spelling_is_not_matched_by_position():
    X = pd.DataFrame([[0.2, 0.8]], columns=["Dog", "Cat"])
    assert PrecomputedProbabilities(["cat", "dog"]).predict(X).tolist() == ["cat"]


def test_text_is_refused_as_probabilities():
    X = pd.DataFrame({"cat": [1.0], "dog": ["F"]})
    with pytest.raises(ValueError, match="must be numbers.*'F'"):
        PrecomputedProbabilities(["cat", "dog"]).predict(X)


def test_a_header_with_the_labels_in_a_pattern_is_matched_by_name():
    X = pd.DataFrame({"p_dog": [0.9], "p_cat": [0.1]})
    assert PrecomputedProbabilities(["cat", "dog"]).predict(X).tolist() == ["dog"]
