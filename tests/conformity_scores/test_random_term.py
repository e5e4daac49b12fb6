"""Rows with different probabilities get different random terms."""

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import kstest

from fair_mapie.conformity_scores import TopK
from fair_mapie.metrics import set_size_difference
from tests.helpers import calibrate, margin


def random_terms(proba):
    return TopK(randomized=True).fit(random_state=0).score_labels(proba).min(axis=1) - 1


def confident(rng, n):
    """Most rows' top value is within 1e-12 of 1, and more so in group 1."""
    groups = rng.integers(2, size=n)
    logits = rng.normal(size=(n, 4))
    logits[:, 0] += np.where(groups, 200, 8)
    ranks = np.where(rng.random(n) < 0.8, 0, 1)
    y = np.argsort(-logits, axis=1)[np.arange(n), ranks]
    return softmax(logits, axis=1), y, groups


def same_top_two(rng, n):
    tails = 0.2 * rng.dirichlet(np.ones(3), n)
    return [np.column_stack([np.full(n, 0.5), np.full(n, 0.3), tails])]


@pytest.mark.parametrize("rows", [confident, same_top_two])
def test_the_terms_are_spread_evenly(rows):
    u = random_terms(rows(np.random.default_rng(0), 500)[0])
    assert len(np.unique(u)) > 490
    assert kstest(u, "uniform").pvalue > 0.001


def test_top_k_leaves_no_gap_on_a_confident_model():
    rng = np.random.default_rng(0)
    clf = calibrate(*confident(rng, 4000), conformity_score=TopK(randomized=True))
    proba, _, groups = confident(rng, 4000)
    mask = clf.predict_mask(proba)
    gap = set_size_difference(None, mask, sensitive_features=groups)
    assert gap < 2 * margin(mask.sum(axis=1))
