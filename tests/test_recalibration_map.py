"""The map from a model's probabilities to better ones."""

import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression

from fair_mapie._models.recalibration import learn_recalibration
from fair_mapie._models.softmax_regression import Design, fit_softmax


def draw_labels(proba, rng):
    return np.argmax(rng.multinomial(1, proba), axis=1)


def simulate(n_rows, n_classes, seed=0):
    """Return true probabilities, in which some classes are alike, and labels."""
    rng = np.random.default_rng(seed)
    logits = rng.normal(size=(n_rows, 3)) @ rng.normal(size=(3, n_classes))
    truth = softmax(logits, axis=1)
    return truth, draw_labels(truth, rng)


def votes(truth, n_votes=5):
    """Return what a few neighbours would say: many zeros, and many ties."""
    return np.random.default_rng(1).multinomial(n_votes, truth) / n_votes


def biased(truth):
    odds = truth * np.exp(np.linspace(-1, 1, truth.shape[1]))
    return odds / odds.sum(axis=1, keepdims=True)


def overconfident(truth):
    return softmax(3 * np.log(truth), axis=1)


def swapped(truth):
    return truth[:, [1, 0, *range(2, truth.shape[1])]]


def divergence(truth, proba):
    """Return the expected log loss, less the least that is possible."""
    return np.mean(np.sum(truth * np.log(truth / proba), axis=1))


def size_that_covers(truth, proba, level=0.9):
    """Return the mean size at the highest threshold that covers at this level."""
    order = np.argsort(-proba, axis=None)
    coverage = np.cumsum(truth.ravel()[order]) / len(truth)
    threshold = proba.ravel()[order[np.searchsorted(coverage, level)]]
    return np.sum(proba >= threshold) / len(proba)


@pytest.mark.parametrize("n_classes", [2, 10, 40])
@pytest.mark.parametrize("n_rows", [100, 1000])
def test_true_probabilities_are_mostly_left_alone(n_rows, n_classes):
    changed = 0
    for seed in range(20):
        truth, y = simulate(n_rows, n_classes, seed)
        proba = learn_recalibration(truth, y).apply(truth)
        changed += np.abs(proba - truth).max() > 1e-9
    # Chance passes one of the three bars under 1 time in 10. At that rate, over 6 of
    # 20 has a probability of 0.002.
    assert changed <= 6


def test_rare_surprises_give_no_class_its_own_coefficients():
    misled = 0
    for seed in range(100):
        sharp = overconfident(simulate(100, 10, seed)[0])
        y = draw_labels(sharp, np.random.default_rng(100 + seed))
        misled += learn_recalibration(sharp, y).coefficients.own.any()
    # Chance gives a Bayes factor of 20 at most 1 time in 20.
    assert misled <= 5


@pytest.mark.parametrize("n_classes", [2, 10])
@pytest.mark.parametrize("distort", [biased, overconfident])
def test_a_distortion_is_undone(distort, n_classes):
    truth, y = simulate(4000, n_classes)
    proba = distort(truth)
    mended = learn_recalibration(proba[:3000], y[:3000]).apply(proba[3000:])
    # A free coefficient costs 1 / (2 * rows). The map has 5 shared ones and up to 32
    # for each class; shrinkage must hold the cost to that of 10 for each class.
    assert divergence(truth[3000:], mended) < 10 * n_classes / (2 * 3000)
    assert divergence(truth, proba) > 10 * n_classes / (2 * 3000)


def test_classes_that_the_model_mixes_up_are_told_apart():
    truth, y = simulate(4000, 5)
    proba = swapped(truth)
    mended = learn_recalibration(proba[:3000], y[:3000]).apply(proba[3000:])
    # No more than fitting 21 coefficients freely for each class would cost.
    assert divergence(truth[3000:], mended) < 5 * 21 / (2 * 3000)


def test_an_interaction_that_the_model_misses_is_learned():
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(4000, 3))
    proba = softmax(logits, axis=1)
    logits[:, 0] += (logits[:, 1] - logits[:, 2]) ** 2 - 2
    truth = softmax(logits, axis=1)
    mended = learn_recalibration(proba, draw_labels(truth, rng)).apply(proba)
    assert divergence(truth, mended) < divergence(truth, proba) / 10


def test_zeros_are_mended_from_a_hundred_rows():
    truth, y = simulate(2000, 30)
    proba = votes(truth)
    mended = learn_recalibration(proba[:100], y[:100]).apply(proba)
    assert size_that_covers(truth, proba) == 30
    # Bayes' rule, with these rows' truths as the prior, makes the most of five votes.
    posterior = softmax(5 * proba @ np.log(truth).T, axis=1) @ truth
    best = size_that_covers(truth, posterior)
    assert size_that_covers(truth, mended) < best + (30 - best) / 3


def test_a_zero_is_likelier_for_a_class_like_the_predicted_one():
    rng = np.random.default_rng(0)
    in_first_half = np.arange(40) < 20
    alike = in_first_half == (rng.random((100, 1)) < 0.5)
    truth = alike / 20
    proba = votes(truth)
    mended = learn_recalibration(proba, draw_labels(truth, rng)).apply(proba)
    zero = proba == 0
    assert mended[zero & alike].mean() > 3 * mended[zero & ~alike].mean()


def test_a_zero_is_likelier_for_a_common_class():
    shares = np.repeat([4, 1], 20) / 100
    truth = np.tile(shares, (100, 1))
    proba = votes(truth)
    y = draw_labels(truth, np.random.default_rng(0))
    mended = learn_recalibration(proba, y).apply(proba)
    common = shares == shares.max()
    zero = proba == 0
    # At least halfway, in logarithms, to the true ratio of 4.
    assert mended[zero & common].mean() > 2 * mended[zero & ~common].mean()


@pytest.mark.parametrize(
    "true_risk",
    [
        lambda risk: 1 - risk,
        lambda risk: 0.3 * (1 - risk),
        lambda risk: 4 * risk * (1 - risk),
        lambda risk: expit(3 * np.sin(9 * risk)),
        lambda risk: risk > 0.3,
        lambda risk: 0 * risk,
    ],
)
def test_two_classes_keep_the_order_of_risk(true_risk):
    rng = np.random.default_rng(0)
    risk = rng.random(2000)
    y = (rng.random(2000) < true_risk(risk)).astype(int)
    recalibration = learn_recalibration(np.column_stack([1 - risk, risk]), y)
    grid = np.concatenate([[0], expit(np.linspace(-20, 20, 400)), [1]])
    mended = recalibration.apply(np.column_stack([1 - grid, grid]))
    assert np.all(np.diff(np.log(mended[:, 1] / mended[:, 0])) > 0)


def test_copies_of_a_row_that_share_its_weight_change_nothing():
    truth, y = simulate(500, 6)
    proba = swapped(overconfident(truth))
    copies = np.random.default_rng(0).integers(1, 6, 500)
    rows = np.repeat(np.arange(500), copies)
    weighted = learn_recalibration(proba[rows], y[rows], 1 / copies[rows])
    plain = learn_recalibration(proba, y)
    assert_allclose(weighted.apply(proba), plain.apply(proba), atol=1e-6)


@pytest.mark.parametrize("n_classes", [2, 3, 50])
@pytest.mark.parametrize("n_rows", [0, 1, 2, 200])
@pytest.mark.parametrize("kind", ["right", "wrong", "constant", "uniform"])
def test_degenerate_rows_give_positive_probabilities(kind, n_rows, n_classes):
    one_hot = np.eye(n_classes)
    uniform = np.full((n_classes, n_classes), 1 / n_classes)
    y = np.arange(n_rows) % 2
    proba = {
        "right": one_hot[y],
        "wrong": one_hot[1 - y],
        "constant": one_hot[0 * y],
        "uniform": uniform[y],
    }[kind]
    with np.errstate(all="raise", under="ignore"):
        mended = learn_recalibration(proba, y).apply(np.vstack([one_hot, uniform]))
    assert np.all(mended > 0)
    assert_allclose(mended.sum(axis=1), 1)


def test_no_rows_change_nothing():
    truth, y = simulate(50, 4)
    recalibration = learn_recalibration(truth[:0], y[:0])
    assert_allclose(recalibration.apply(truth), truth, atol=1e-11)
    assert recalibration.apply(truth[:0]).shape == (0, 4)


@pytest.fixture(scope="module")
def learned():
    truth, y = simulate(1500, 40)
    proba = votes(swapped(biased(truth)), 50)
    recalibration = learn_recalibration(proba, y)
    assert recalibration.coefficients.own[:, 1:].any()
    return proba, y, recalibration


def test_neither_the_batch_nor_the_last_bit_matters(learned):
    proba, _, recalibration = learned
    together = recalibration.apply(proba)[:100]
    alone = [recalibration.apply(row[None])[0] for row in proba[:100]]
    nudged = recalibration.apply(np.nextafter(proba[:100], 1))
    assert_allclose(alone, together, rtol=0, atol=1e-13)
    assert_allclose(nudged, together, rtol=0, atol=1e-13)


def test_learning_again_and_pickling_give_the_same_map(learned):
    proba, y, recalibration = learned
    frozen = np.asfortranarray(proba)
    frozen.setflags(write=False)
    expected = recalibration.apply(proba)
    assert_array_equal(learn_recalibration(proba, y).apply(proba), expected)
    restored = pickle.loads(pickle.dumps(recalibration))
    assert_array_equal(restored.apply(frozen), expected)


def test_memory_grows_with_the_classes_and_not_with_their_square():
    peaks, sizes = [], []
    for n_classes in (120, 1200):
        truth, y = simulate(200, n_classes)
        tracemalloc.start()
        recalibration = learn_recalibration(truth, y)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        sizes.append(len(pickle.dumps(recalibration)))
    assert peaks[1] < 10 * peaks[0]
    assert sizes[1] < 10 * sizes[0]


def test_the_map_keeps_no_rows(learned):
    proba, y, recalibration = learned
    from_fewer = learn_recalibration(proba[:500], y[:500])
    assert len(pickle.dumps(from_fewer)) == pytest.approx(
        len(pickle.dumps(recalibration)), abs=100
    )


def test_the_regression_agrees_with_scikit_learn():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 2))
    y = draw_labels(softmax(X @ rng.normal(size=(2, 4)) + np.arange(4) / 2, 1), rng)
    weights = rng.uniform(0.5, 1, 3000)
    design = Design(np.zeros((1, 4, 3000)), np.vstack([np.ones(3000), X.T]))
    ours = fit_softmax(design, y, weights, np.zeros(1)).predict(design).T
    peer = LogisticRegression().fit(X, y, weights).predict_proba(X)
    # The priors differ, by less than the sampling error of a probability.
    assert_allclose(ours, peer, atol=3000**-0.5)
