"""Sizes that the user fixes, and the bound on their coverage."""

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import binom

from fair_mapie import FairConformalClassifier
from fair_mapie.exceptions import SizeCapWarning
from fair_mapie.partitions import Backward, EqualSetSize, Marginal, Transform
from tests.helpers import (
    PassThrough,
    calibrate,
    coverage_margin,
    covered,
    draw,
    ignore_small_cells,
    margin,
    with_ties,
)

pytestmark = pytest.mark.filterwarnings("ignore::fair_mapie.exceptions.SizeCapWarning")


@pytest.mark.parametrize("allow_empty", [True, False])
@pytest.mark.parametrize("score", ["lac", "aps"])
@pytest.mark.parametrize("equal", [False, True])
def test_the_budget_is_spent(equal, score, allow_empty):
    rng = np.random.default_rng(0)
    (proba, y, groups), new = draw(rng, 16_000, 8), draw(rng, 8000, 8)
    partition = (
        EqualSetSize("marginal", mean_size=3) if equal else Marginal(mean_size=3)
    )
    clf = FairConformalClassifier(
        PassThrough(8),
        partition,
        conformity_score=score,
        confidence_level=[0.5, 0.9],
        allow_empty=allow_empty,
        random_state=0,
    ).fit(proba, y, sensitive_features=groups)
    masks = clf.predict_mask(new[0], sensitive_features=new[2])
    assert (masks[..., 0] == masks[..., 1]).all()
    sizes = masks[..., 0].sum(axis=1)
    # A quarter of the rows calibrate, and half of those or more find the threshold.
    noise = margin(sizes[:1000]) * np.sqrt(1.25)
    by_group = np.array([sizes[new[2] == g].mean() for g in (0, 1)])
    assert abs(sizes.mean() - 3) < noise
    assert (np.abs(by_group - 3).max() < noise) == equal
    assert "coverage_bound_" in clf.guarantee_


BUDGETS = [Marginal(mean_size=3), EqualSetSize("marginal", mean_size=3)]


@ignore_small_cells
@pytest.mark.parametrize("partition", BUDGETS, ids=str)
def test_a_model_that_is_far_too_sure_keeps_the_budget(partition):
    proba, y, groups = draw(np.random.default_rng(0), 2000, 10)
    # Most labels' scores are then within 1e-12 of 1, where they tie.
    proba = softmax(40 * np.log(proba), axis=1)
    clf = calibrate(proba, y, groups, partition=partition)
    assert 1 < clf.predict_mask(proba, sensitive_features=groups).sum(axis=1).mean() < 3


@pytest.mark.parametrize("partition", BUDGETS, ids=str)
def test_folds_are_refused(partition):
    proba, y, groups = draw(np.random.default_rng(0), 200)
    clf = FairConformalClassifier(PassThrough(5), partition, cv=2)
    with pytest.raises(ValueError, match="mean_size can't be used with several folds"):
        clf.fit(proba, y, sensitive_features=groups)


@ignore_small_cells
@pytest.mark.parametrize("partition", BUDGETS, ids=str)
def test_a_subclass_spends_and_bounds_on_its_own_transform(partition):
    class Stretch(Transform):
        def apply(self, scores, proba, groups):
            return 10 * scores * proba.max(axis=1, keepdims=True)

    class Stretched(type(partition)):
        def learn(self, calibration, rows):
            super().learn(calibration, rows)
            return Stretch()

    rng = np.random.default_rng(0)
    old, (proba, y, groups) = draw(rng, 4000, 8), draw(rng, 4000, 8)
    clf = calibrate(*old, partition=Stretched(**partition.get_params()))
    mask = clf.predict_mask(proba, sensitive_features=groups)
    sizes = mask.sum(axis=1)
    assert sizes.mean() == pytest.approx(3, abs=margin(sizes[:1000]))
    bound = clf.partition_.coverage_bound_
    error = coverage_margin(bound, 1000, 4000)
    assert covered(mask, y).mean() == pytest.approx(bound, abs=error)


def test_ties_never_pass_the_budget():
    rng = np.random.default_rng(0)
    proba, y, _ = draw(rng, 2000, 8)
    top_k = calibrate(
        proba, y, partition=Marginal(mean_size=3.9), conformity_score="top_k"
    )
    assert (top_k.predict_mask(proba).sum(axis=1) == 3).all()
    votes = with_ties(rng, proba, 4)
    sizes = calibrate(votes, y, partition=Marginal(mean_size=5)).predict_mask(votes)
    assert (sizes == (votes > 0)).all()
    assert (
        calibrate(proba, y, partition=Marginal(mean_size=8)).predict_mask(proba).all()
    )


@ignore_small_cells
@pytest.mark.parametrize("copies", [1, 6])
@pytest.mark.parametrize(
    "partition",
    [
        Marginal(mean_size=2),
        EqualSetSize("marginal", mean_size=2),
        Backward(2),
        Backward(),
    ],
    ids=str,
)
def test_the_bound_holds_in_95_percent_of_calibrations(partition, copies):
    rng, n_runs = np.random.default_rng(0), 100
    proba, y, groups = draw(rng, 10_000)
    people = np.arange(200).repeat(copies)
    slack = []
    for seed in range(n_runs):
        # The population is known, so its coverage is exact.
        rows = rng.integers(10_000, size=200)[people]
        old = proba[rows], y[rows], groups[rows], people if copies > 1 else None
        clf = calibrate(*old, partition=partition, random_state=seed)
        coverage = covered(clf.predict_mask(proba, sensitive_features=groups), y).mean()
        slack.append(coverage - clf.partition_.coverage_bound_)
    assert np.sum(np.less(slack, 0)) <= binom.ppf(0.999, n_runs, 0.05)
    # It is no needlessly low one: within three standard errors, on half of the rows.
    assert np.mean(slack) < 3 * np.sqrt(0.25 / 100)


@pytest.mark.filterwarnings("error")
def test_the_level_only_decides_whether_to_warn():
    rows = draw(np.random.default_rng(0), 2000)
    with pytest.warns(SizeCapWarning, match=r"mean_size=1.5 covers 0\.\d+"):
        fitted = calibrate(*rows, partition=Marginal(mean_size=1.5)).partition_
    assert fitted.coverage_ == [fitted.coverage_bound_]
    low = calibrate(*rows, partition=Marginal(mean_size=1.5), confidence_level=0.5)
    assert low.partition_.thresholds_ == fitted.thresholds_


@pytest.mark.parametrize(
    ("partition", "message"),
    [
        (Marginal(mean_size=0), "'mean_size' parameter"),
        (Marginal(mean_size=np.nan), "'mean_size' parameter"),
        (EqualSetSize("marginal", mean_size="3"), "'mean_size' parameter"),
        (EqualSetSize(mean_size=3), r"Use EqualSetSize\('marginal', mean_size=3\)"),
    ],
)
def test_bad_budgets_are_refused(partition, message):
    with pytest.raises(ValueError, match=message):
        calibrate(*draw(np.random.default_rng(0), 50), partition=partition)


def test_top_labels_that_fill_empty_sets_count_in_the_size_and_the_bound():
    proba, y, _ = draw(np.random.default_rng(0), 4000)
    clf = calibrate(proba, y, partition=Marginal(mean_size=1), allow_empty=False)
    accuracy = np.mean(proba.argmax(axis=1) == y)
    error = coverage_margin(accuracy, 2000)
    assert clf.partition_.coverage_bound_ == pytest.approx(accuracy, abs=error)
    with pytest.raises(ValueError, match="needs some empty sets"):
        calibrate(proba, y, partition=Marginal(mean_size=0.5), allow_empty=False)
