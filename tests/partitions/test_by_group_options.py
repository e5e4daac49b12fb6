"""`level_down`, `certainty` and `min_group_size`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import beta, binom

from fair_mapie import FairConformalClassifier
from fair_mapie.exceptions import SmallCellWarning
from fair_mapie.partitions import ByGroup, EqualSetSize, Marginal
from tests.helpers import (
    PassThrough,
    calibrate,
    coverage_margin,
    draw,
    ignore_small_cells,
    two_attributes,
)

PROBA, Y, GROUPS = draw(np.random.default_rng(0), 2000, n_groups=4)
ATTRIBUTES = two_attributes(GROUPS)


@pytest.mark.parametrize(
    "design",
    [{}, {"cv": 3}, {"groups": np.arange(2000) // 2}, {"sample_weight": 1.0 + Y}],
    ids=["plain", "folds", "people", "weights"],
)
@pytest.mark.parametrize(
    "settings", [{}, {"blind": True}, {"intersect": False}], ids=str
)
def test_without_levelling_down_the_sets_are_a_union_with_marginals(settings, design):
    def sets(partition):
        clf = FairConformalClassifier(
            PassThrough(5), partition, confidence_level=[0.8, 0.9], random_state=0
        )
        metadata = dict(design)
        clf.set_params(cv=metadata.pop("cv", None))
        clf.fit(PROBA, Y, sensitive_features=ATTRIBUTES, **metadata)
        return clf.predict_mask(PROBA, sensitive_features=ATTRIBUTES)

    by_group, marginal = sets(ByGroup(**settings)), sets(Marginal())
    assert_array_equal(sets(ByGroup(level_down=False, **settings)), by_group | marginal)
    assert np.any(marginal & ~by_group) != ("blind" in settings)


@pytest.mark.parametrize("certainty", [0.6, 0.9, 0.99])
@pytest.mark.parametrize("n", [50, 333, 2000])
def test_the_threshold_is_the_lowest_that_the_beta_law_allows(n, certainty):
    clf = calibrate(PROBA[:n], Y[:n], partition=Marginal(certainty=certainty))
    scores = np.sort(1 - PROBA[np.arange(n), Y[:n]])
    ranks = np.arange(1, n + 1)
    is_enough = beta.sf(0.9, ranks, n + 1 - ranks) >= certainty
    assert_allclose(clf.partition_.thresholds_.item(), scores[is_enough][0])
    assert f"with certainty {certainty} for this calibration" in clf.guarantee_


@pytest.mark.parametrize("blind", [False, True])
def test_each_group_reaches_the_level_with_its_certainty(blind):
    rng, n_runs, n_short = np.random.default_rng(1), 200, 0
    partition = ByGroup(certainty=0.9, blind=blind)
    for _ in range(n_runs):
        rows = rng.integers(2000, size=400)
        clf = calibrate(PROBA[rows], Y[rows], GROUPS[rows], partition=partition)
        hits = clf.predict_mask(PROBA, sensitive_features=GROUPS)[np.arange(2000), Y]
        n_short += np.bincount(GROUPS, hits) / np.bincount(GROUPS) < 0.9
    assert 0 < n_short.max() <= binom.ppf(0.999, n_runs, 0.1)


def test_a_certainty_needs_more_rows_and_says_so():
    with pytest.warns(SmallCellWarning, match="needs 22 rows"):
        clf = calibrate(PROBA[:21], Y[:21], partition=Marginal(certainty=0.9))
    assert clf.predict_mask(PROBA).all()
    clf = calibrate(PROBA[:22], Y[:22], partition=Marginal(certainty=0.9))
    assert np.isfinite(clf.partition_.thresholds_).all()
    with pytest.raises(ValueError, match="has no p-values"):
        clf.p_values(PROBA)


@pytest.mark.parametrize(
    ("partition", "cv", "metadata"),
    [
        (Marginal(certainty=0.9), 3, {}),
        (Marginal(certainty=0.9), None, {"groups": np.arange(2000) // 2}),
        (ByGroup(certainty=0.9), None, {"sample_weight": 1.0 + Y}),
        (ByGroup(certainty=0.9, intersect=False), None, {}),
        (Marginal(certainty=0.9, mean_size=2), None, {}),
        (Marginal(certainty=90), None, {}),
    ],
)
def test_a_certainty_without_a_proof_is_refused(partition, cv, metadata):
    clf = FairConformalClassifier(PassThrough(5), partition, cv=cv)
    with pytest.raises(ValueError, match="certainty"):
        clf.fit(PROBA, Y, sensitive_features=ATTRIBUTES, **metadata)


@ignore_small_cells
@pytest.mark.parametrize("kind", [ByGroup, EqualSetSize])
def test_a_small_group_sets_no_blind_threshold_and_is_named(kind):
    groups = np.where(np.arange(2000) < 5, "tiny", np.array(["a", "b"])[GROUPS % 2])
    blocked = calibrate(PROBA, Y, groups, partition=kind(blind=True))
    assert blocked.predict_mask(PROBA).all()

    clf = calibrate(PROBA, Y, groups, partition=kind(blind=True, min_group_size=30))
    assert "but not in the groups under min_group_size (tiny)" in clf.guarantee_
    hits = clf.predict_mask(PROBA)[np.arange(2000), Y]
    error = coverage_margin(0.9, 500)
    assert hits[groups == "b"].mean() == pytest.approx(0.9, abs=error)


@pytest.mark.parametrize(
    ("partition", "message"),
    [
        (ByGroup(min_group_size=30), "only in a blind rule"),
        (ByGroup(blind=True, min_group_size=2000), "leaves no group"),
        (ByGroup(blind=True, min_group_size=-1), "min_group_size"),
    ],
)
def test_a_min_group_size_that_cant_work_is_refused(partition, message):
    with pytest.raises(ValueError, match=message):
        calibrate(PROBA, Y, GROUPS, partition=partition)
