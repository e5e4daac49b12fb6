"""P-values and cross-conformal sets, against their definitions and the peers."""

import numpy as np
import pytest
from crepes import ConformalClassifier
from hypothesis import given, settings
from hypothesis import strategies as st
from mapie.classification import CrossConformalClassifier
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_classification
from sklearn.model_selection import KFold, TimeSeriesSplit
from sklearn.naive_bayes import GaussianNB

from fair_mapie import FairConformalClassifier
from fair_mapie.partitions import Backward, ByGroup, EqualSetSize, LabelClustered
from tests.helpers import (
    APART,
    PARTITIONS,
    SCORES,
    calibrate,
    covered,
    draw,
    ignore_small_cells,
    margin,
    two_attributes,
    with_ties,
)

pytestmark = ignore_small_cells
GIBBS = ByGroup(intersect=False)
WITH_P = [
    *PARTITIONS,
    *(p for p in APART if repr(p) != repr(GIBBS)),
    EqualSetSize("marginal"),
    EqualSetSize(max_gap=0.3),
    LabelClustered(rare="pooled"),
]


@pytest.mark.parametrize("partition", WITH_P, ids=str)
@given(st.integers(0, 10**6), st.sampled_from(SCORES), st.booleans(), st.booleans())
@settings(max_examples=15)
def test_the_set_is_the_labels_above_the_error_rate(
    partition, seed, score, tied, repeated
):
    rng = np.random.default_rng(seed)
    n_rows = rng.choice([39, 99, 399])
    proba, y, groups = draw(rng, n_rows + 200, n_groups=4)
    proba, groups = with_ties(rng, proba, 9) if tied else proba, two_attributes(groups)
    levels = np.array([0.9, 0.5, 0.82])
    clf = calibrate(
        *(column[:n_rows] for column in (proba, y, groups)),
        rng.integers(n_rows // 2, size=n_rows) if repeated else None,
        partition=partition,
        conformity_score=score,
        confidence_level=levels,
        handle_unknown="full_set",
    )
    p = clf.p_values(proba, sensitive_features=groups)
    masks = clf.predict_mask(proba, sensitive_features=groups)
    assert_array_equal(p[..., None] > 1 - levels, masks)
    assert_array_equal(p > 0.1, masks[..., 0])


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("partition", ["marginal", "by_group"])
def test_p_values_are_crepes(partition, tied):
    rng = np.random.default_rng(0)
    proba, y, groups = draw(rng, 500)
    proba = with_ties(rng, proba, 8) if tied else proba
    bins = groups * (partition == "by_group")
    peer = ConformalClassifier().fit(covered(1 - proba, y)[:300], bins[:300])
    clf = calibrate(proba[:300], y[:300], groups[:300], partition=partition)
    assert_allclose(
        clf.p_values(proba[300:], sensitive_features=groups[300:]),
        peer.predict_p(1 - proba[300:], bins=bins[300:], smoothing=False),
    )


@pytest.mark.parametrize("partition", [GIBBS, Backward(5)], ids=str)
def test_a_partition_without_p_values_says_so(partition):
    proba, y, groups = draw(np.random.default_rng(0), 200, n_groups=4)
    clf = calibrate(proba, y, two_attributes(groups), partition=partition)
    with pytest.raises(ValueError, match="has no p-values"):
        clf.p_values(proba, sensitive_features=two_attributes(groups))


def population(n_rows):
    X, y = make_classification(
        n_rows,
        n_features=5,
        n_informative=4,
        n_redundant=0,
        n_classes=4,
        random_state=0,
    )
    return X, y, (X[:, 0] > 0) + 2 * (X[:, 1] > 0)


def test_cross_conformal_p_values_follow_their_definition():
    X, y, groups = population(430)
    folds = KFold(4, shuffle=True, random_state=0)
    clf = FairConformalClassifier(GaussianNB(), "by_group_and_label", cv=folds)
    clf.fit(X[:400], y[:400], sensitive_features=groups[:400] % 2)
    at_least, count = np.zeros((2, 30, 4))
    for train, test in folds.split(X[:400]):
        model = GaussianNB().fit(X[train], y[train])
        scores = 1 - model.predict_proba(X)
        for i in test:
            same = groups[400:] % 2 == groups[i] % 2
            at_least[same, y[i]] += scores[i, y[i]] >= scores[400:][same, y[i]] - 1e-12
            count[same, y[i]] += 1
    p = clf.p_values(X[400:], sensitive_features=groups[400:] % 2)
    assert_allclose(p, (1 + at_least) / (1 + count))
    assert_array_equal(
        clf.predict_mask(X[400:], sensitive_features=groups[400:] % 2), p > 0.1
    )


def test_cross_conformal_sets_are_as_large_as_mapies():
    X, y, _ = population(1600)
    folds = KFold(5, shuffle=True, random_state=0)
    ours = FairConformalClassifier(GaussianNB(), cv=folds).fit(X[:600], y[:600])
    theirs = CrossConformalClassifier(GaussianNB(), cv=folds)
    theirs.fit_conformalize(X[:600], y[:600])
    expected = theirs.predict_set(X[600:], agg_scores="crossval")[1]
    assert_array_equal(ours.predict_set(X[600:])[1], expected)


@pytest.mark.parametrize("partition", [*PARTITIONS, *APART], ids=str)
def test_folds_cover_and_depend_less_on_the_seed(partition):
    (X, y, groups), runs, changed = population(12_000), [], []
    groups = two_attributes(groups) if partition in APART else groups % 2
    new = slice(10_000, None)
    for old in np.arange(9600).reshape(8, 1200):
        split_a, split_b, folds_a, folds_b = (
            FairConformalClassifier(GaussianNB(), partition, cv=cv, random_state=seed)
            .fit(X[old], y[old], sensitive_features=groups[old])
            .predict_mask(X[new], sensitive_features=groups[new])
            for cv in (None, 3)
            for seed in old[:2].tolist()
        )
        runs.append(covered(folds_a, y[new]).mean())
        changed.append([np.mean(split_a != split_b), np.mean(folds_a != folds_b)])
    assert np.mean(runs) > 0.9 - margin(runs)
    assert np.mean(changed, axis=0)[1] < np.mean(changed, axis=0)[0]


def test_the_cap_holds_with_folds():
    X, y, _ = population(1000)
    clf = FairConformalClassifier(GaussianNB(), "backward", cv=5, random_state=0).fit(
        X, y
    )
    assert clf.predict_mask(X).sum(axis=1).max() == clf.partition_.max_size_


@pytest.mark.parametrize(
    ("partition", "where", "proved"),
    [
        ("marginal", "overall", True),
        ("by_group", "in each group", True),
        ("by_label", "for each label", True),
        ("by_group_and_label", "for each label in each group", True),
        ("label_clustered", "in each cluster, so overall", False),
        ("group_clustered", "in each cluster, so overall", False),
        (LabelClustered(rare="pooled"), "in each cluster, except for rare keys", False),
        ("backward", "overall", False),
        (
            Backward(4),
            "overall, not at the level but at coverage_bound_, with 95% confidence",
            False,
        ),
        ("equal_set_size", "in each group", True),
        (EqualSetSize("marginal"), "overall", False),
        (EqualSetSize(blind=True), "in each group", False),
        (EqualSetSize("marginal", intersect=False), "overall", False),
        (ByGroup(blind=True), "in each group", True),
        (GIBBS, "in each group", False),
    ],
    ids=str,
)
def test_the_guarantee_says_what_is_proved(partition, where, proved):
    X, y, groups = population(400)

    def guarantee(cv, people=None):
        clf = FairConformalClassifier(GaussianNB(), partition, cv=cv, random_state=0)
        attributes = two_attributes(groups)
        return clf.fit(X, y, sensitive_features=attributes, groups=people).guarantee_

    assert guarantee(None) == where
    people = 4 * (np.arange(400) // 8) + groups
    assert guarantee(None, people) == f"{where}, for new people, each counting once"
    assert guarantee(TimeSeriesSplit()).startswith(f"{where}, if the held-out rows")
    assert guarantee(3).startswith(where)
    assert ("at worst" if proved else "nothing is proved") in guarantee(3)
