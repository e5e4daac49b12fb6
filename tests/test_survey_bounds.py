"""Caps and bounds hold for the average row, with uneven households and weights."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from scipy.stats import binom

from fair_mapie._core.bounds import Trials
from fair_mapie._core.proportions import SurveySums, effective_count
from fair_mapie.partitions import Backward, DecideOrDefer, Marginal
from tests.helpers import calibrate, covered

pytestmark = pytest.mark.filterwarnings(
    "ignore::fair_mapie.exceptions.DeferralWarning",
    "ignore::fair_mapie.exceptions.SizeCapWarning",
)
N_RUNS = 200


def households(rng, n, weighted=False):
    """A fifth of the households have 10 harder rows, and the others 2."""
    is_large = rng.random(n) < 0.2
    shifts = rng.normal(0, 0.7, n) + is_large
    # A survey reaches the harder households a third as often.
    weights = np.where(weighted & (shifts > 0.5), 3.0, 1.0)
    sampled = np.flatnonzero(rng.random(n) < 1 / weights)
    people = sampled.repeat(np.where(is_large, 10, 2)[sampled])
    odds = rng.normal(-2, 1.5, len(people))
    y = (rng.random(len(people)) < expit(odds + shifts[people])).astype(int)
    return np.column_stack([expit(-odds), expit(odds)]), y, people, weights[people]


PROBA, Y, _, _ = households(np.random.default_rng(0), 15_000)


def calibrations(partition, n, weighted):
    rng = np.random.default_rng(1)
    for seed in range(N_RUNS):
        proba, y, people, weights = households(rng, n, weighted)
        yield calibrate(
            proba,
            y,
            None,
            people,
            weights=weights,
            partition=partition,
            random_state=seed,
        )


@pytest.mark.parametrize("weighted", [False, True])
def test_a_cap_holds_for_the_average_row(weighted):
    partition = DecideOrDefer(0.1, guarantee="marginal")
    errors, shares = [], []
    for clf in calibrations(partition, 2000, weighted):
        approved = ~clf.predict_mask(PROBA)[:, 1]
        errors.append(Y[approved].mean() if approved.any() else 0)
        shares.append(approved.mean())
    assert np.sum(np.array(errors) > 0.1) <= binom.ppf(0.99, N_RUNS, 0.1)
    assert np.mean(shares) > 0.3


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("partition", [Marginal(mean_size=1.3), Backward(1)], ids=str)
def test_the_bound_on_coverage_holds_for_the_average_row(partition, weighted):
    slack = [
        covered(clf.predict_mask(PROBA), Y).mean() - clf.partition_.coverage_bound_
        for clf in calibrations(partition, 600, weighted)
    ]
    assert np.sum(np.less(slack, 0)) <= binom.ppf(0.99, N_RUNS, 0.05)
    assert np.mean(slack) < 0.06


@pytest.mark.parametrize("blind", [False, True])
def test_weights_that_are_constant_within_groups_change_no_decision(blind):
    proba, y, groups = PROBA[:4000], Y[:4000], np.arange(4000) % 2
    partition = DecideOrDefer({0: 0.15, 1: 0.5}, blind=blind)
    plain, weighted = (
        calibrate(proba, y, groups, weights=weights, partition=partition).predict_mask(
            proba, sensitive_features=groups
        )
        for weights in (None, np.where(groups, 1, 20))
    )
    assert_array_equal(weighted, plain)
    assert np.mean(plain[groups == 1].sum(axis=1) == 1) > 0.3


def test_running_counts_are_those_of_each_step_taken_alone():
    rng = np.random.default_rng(2)
    cells, steps, people = rng.integers([[2], [4], [60]], size=(3, 900))
    weights, is_event = rng.lognormal(size=900), rng.random(900) < people / 100
    trials = Trials(cells[:, None], (2, 4), people)
    events, counts = trials.effective_counts(
        steps, np.where(is_event, steps, 4), weights, 0.1
    )
    for cell, step in np.ndindex(2, 4):
        rows = (cells == cell) & (steps <= step)
        w, own = weights[rows], is_event[rows]
        share = np.average(own, weights=w)
        by_person = pd.DataFrame([w, w * (own - share)]).T.groupby(people[rows]).sum()
        heaviest = weights[cells == cell].max()
        squares = (by_person**2).sum()
        sums = SurveySums(
            w.sum(), w @ w, *squares, heaviest, heaviest * w.sum() / (w @ w)
        )
        assert_allclose(counts[cell, step], effective_count(share, sums, 0.1))
        assert_allclose(events[cell, step] / counts[cell, step], share)
