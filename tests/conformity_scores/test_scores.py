import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from fair_mapie.conformity_scores import APS, LAC, RAPS, SAPS, BaseScore, TopK
from tests.helpers import SCORES, calibrate, coverage_margin, covered, draw, with_ties


def by_definition(score, row, label, u):
    rank = 1 + np.sum(row > row[label])
    p = row ** (1 / score.temperature) / np.sum(row ** (1 / score.temperature))
    aps = p[row > row[label]].sum() + u * p[label]
    match score:
        case LAC():
            return 1 - p[label]
        case RAPS():
            return aps + score.penalty * max(0, rank - score.k_reg)
        case APS():
            return aps
        case SAPS():
            return u * p.max() if rank == 1 else p.max() + (rank - 2 + u) * score.weight
        case TopK():
            return rank


def uniform_of(proba, seed):
    """Read u off the public APS score of the top label, which is u * p_max."""
    scores = APS().fit(random_state=seed).score_labels(proba)
    return scores.min(axis=1) / proba.max(axis=1)


@given(
    score=st.sampled_from([LAC(), APS(), RAPS(0.3, 2), SAPS(0.4), TopK()]),
    temperature=st.sampled_from([1, 0.2, 3]),
    n_classes=st.sampled_from([2, 3, 7, 40, 300]),
    tied=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_the_fast_paths_equal_the_definition(score, temperature, n_classes, tied, seed):
    rng = np.random.default_rng(seed)
    proba, y, _ = draw(rng, 4, n_classes)
    proba = with_ties(rng, proba) if tied else proba
    score.set_params(temperature=temperature).fit(random_state=seed)
    expected = np.array(
        [
            [by_definition(score, row, label, u) for label in range(n_classes)]
            for row, u in zip(proba, uniform_of(proba, seed), strict=True)
        ]
    )
    scores = score.score_labels(proba)
    assert_allclose(scores, expected, atol=1e-9)
    # Far inside the 1e-12 within which scores tie.
    assert_allclose(
        score.score_true_labels(proba, y), covered(scores, y), rtol=0, atol=1e-13
    )
    for shape in [(3, 1, 1), (3, 4, 1), (3, 1, n_classes), (3, 4, n_classes)]:
        thresholds = rng.choice([*scores.ravel(), -1, np.inf], size=shape)
        masks = np.empty((3, *proba.shape), dtype=bool)
        score.select(proba, thresholds, masks)
        assert_array_equal(masks, scores <= thresholds + 1e-12)


@pytest.mark.parametrize("score", [APS, RAPS, SAPS])
def test_not_randomized_means_u_is_one(score):
    score, row = score(randomized=False).fit(), np.array([0.1, 0.6, 0.3])
    expected = [by_definition(score, row, label, u=1) for label in range(3)]
    assert_allclose(score.score_labels(row[None])[0], expected)


@pytest.mark.parametrize("n_classes", [2, 10])
def test_u_is_uniform_and_follows_the_seed(n_classes):
    proba = draw(np.random.default_rng(0), 5000, n_classes)[0]
    u = uniform_of(proba, seed=0)
    assert stats.kstest(u, "uniform").pvalue > 0.001
    for other in (proba.max(axis=1), uniform_of(proba, seed=1)):
        assert abs(np.corrcoef(u, other)[0, 1]) < 4 / np.sqrt(len(u))


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("score", SCORES)
def test_last_bit_noise_changes_no_set(score, tied):
    rng = np.random.default_rng(0)
    proba, y, _ = draw(rng, 3000)
    proba = with_ties(rng, proba, 10) if tied else proba
    clf = calibrate(proba, y, conformity_score=score, confidence_level=0.7)
    noisy = proba * (1 + rng.integers(-1, 2, proba.shape) * np.finfo(float).eps)
    assert_array_equal(clf.predict_mask(noisy), clf.predict_mask(proba))


@pytest.mark.parametrize("score", ["lac", "top_k"])
def test_leaving_the_last_label_out_is_ignored_where_mapie_ignores_it(score):
    proba, y, _ = draw(np.random.default_rng(0), 500)
    clf = calibrate(proba, y, conformity_score=score)
    mask = clf.predict_mask(proba, {"include_last_label": False})
    assert_array_equal(mask, clf.predict_mask(proba))


@pytest.mark.parametrize("score", ["aps", "raps", "saps"])
def test_include_last_label(score):
    proba, y, _ = draw(np.random.default_rng(0), 500)
    clf = calibrate(proba, y, conformity_score=score)
    default = clf.predict_mask(proba)
    same = clf.predict_mask(proba, {"include_last_label": "randomized"})
    larger = clf.predict_mask(proba, {"include_last_label": True})
    assert_array_equal(same, default)
    assert set((larger.astype(int) - default).sum(axis=1)) == {0, 1}
    assert_array_equal(clf.predict_mask(proba), default)
    with pytest.raises(ValueError, match="cover less"):
        clf.predict_set(proba, {"include_last_label": False})
    with pytest.raises(ValueError, match="conformity_score_params"):
        clf.predict_set(proba, {"last_label": True})


class Custom(BaseScore):
    def __init__(self, function):
        self.function = function

    def score_labels(self, proba):
        return self.function(proba)


def test_a_users_score_covers():
    rng = np.random.default_rng(0)
    score = Custom(lambda p: p.max(axis=1, keepdims=True) - p)
    clf = calibrate(*draw(rng, 4000), conformity_score=score)
    proba, y, _ = draw(rng, 4000)
    coverage = covered(clf.predict_mask(proba), y).mean()
    assert coverage == pytest.approx(0.9, abs=coverage_margin(0.9, 4000, 4000))


@pytest.mark.parametrize("partition", ["label_clustered", "equal_set_size"])
def test_a_users_score_may_be_infinite(partition):
    rng = np.random.default_rng(0)
    proba, y, groups = draw(rng, 2000)
    proba = with_ties(rng, proba)
    score = Custom(lambda p: np.where(p > 0, -p, np.inf))
    clf = calibrate(proba, y, groups, conformity_score=score, partition=partition)
    mask = clf.predict_mask(proba, sensitive_features=groups)
    assert covered(mask, y).mean() > 0.9 - coverage_margin(0.9, 1000)


@pytest.mark.parametrize(
    ("score", "message"),
    [
        ("hinge", "conformity_score must be one of"),
        (APS, "an instance"),
        (LAC(temperature=0), "temperature"),
        (TopK(temperature=np.nan), "temperature"),
        (RAPS(penalty=-1), "penalty"),
        (RAPS(k_reg=1.5), "k_reg"),
        (SAPS(weight=0), "weight"),
        (APS(randomized="no"), "randomized"),
        (Custom(lambda p: p * np.nan), "never NaN"),
        (Custom(lambda p: p[:, 0]), "shape"),
        (Custom(lambda p: p.mean(axis=0) - p), "another in a batch"),
    ],
)
def test_bad_scores_are_refused(score, message):
    with pytest.raises((ValueError, TypeError), match=message):
        calibrate(*draw(np.random.default_rng(0), 50), conformity_score=score)


def test_randomized_top_k_gives_every_group_one_size_at_the_level():
    rng = np.random.default_rng(0)
    clf = calibrate(*draw(rng, 8000, 8), conformity_score=TopK(randomized=True))
    proba, y, groups = draw(rng, 8000, 8)
    mask = clf.predict_mask(proba)
    sizes = mask.sum(axis=1)
    assert np.ptp(sizes) == 1
    assert abs(sizes[groups == 0].mean() - sizes[groups == 1].mean()) < 4 / np.sqrt(
        8000
    )
    assert covered(mask, y).mean() == pytest.approx(
        0.9, abs=coverage_margin(0.9, 8000, 8000)
    )
