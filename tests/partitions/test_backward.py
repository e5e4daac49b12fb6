import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import binomtest

from fair_mapie.exceptions import SizeCapWarning, SmallCellWarning
from fair_mapie.partitions import Backward
from tests.helpers import calibrate, covered, draw, with_ties

ignore_short_caps = pytest.mark.filterwarnings(
    "ignore::fair_mapie.exceptions.SizeCapWarning"
)


def by_definition(calibration_losses, losses, cap):
    if cap >= len(losses):
        return np.ones(len(losses), dtype=bool), 0
    e = (len(calibration_losses) + 1) * losses / (calibration_losses.sum() + losses)
    return e < np.sort(e)[cap], min(1, 1 / np.sort(e)[cap])


def two_if_sure(proba):
    return np.where(proba.max(axis=1) > 0.6, 2, 3)


@ignore_short_caps
@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("max_size", [1, 2, 4, 5, 9, two_if_sure])
def test_agrees_with_the_definition(max_size, tied):
    rng = np.random.default_rng(0)
    proba, y, _ = draw(rng, 120)
    proba = with_ties(rng, proba) if tied else proba
    clf = calibrate(proba[:60], y[:60], partition=Backward(max_size))
    caps = max_size(proba) if callable(max_size) else np.full(120, max_size)
    losses = -np.log(proba.clip(np.finfo(float).eps))
    true = covered(losses, y)[:60]

    sets, alphas = zip(
        *(by_definition(true, losses[i], caps[i]) for i in range(120)), strict=True
    )
    assert_array_equal(clf.predict_mask(proba), sets)
    assert_allclose(clf.partition_.miscoverage(proba), alphas)
    n_hits = covered(np.array(sets), y)[:60].sum()
    exact = binomtest(n_hits, 60, alternative="greater").proportion_ci(0.95).low
    assert clf.partition_.coverage_bound_ == pytest.approx(exact)
    assert_allclose(clf.partition_.coverage_, [exact])


@ignore_short_caps
@pytest.mark.parametrize("allow_empty", [True, False])
@pytest.mark.parametrize("max_size", [1, 2, 3, "auto"])
def test_ties_never_pass_the_cap(max_size, allow_empty):
    rng = np.random.default_rng(0)
    proba, y, _ = draw(rng, 1000, 8)
    proba = np.vstack([with_ties(rng, proba[1:], 30), np.full(8, 1 / 8)])
    clf = calibrate(
        proba,
        y,
        partition=Backward(max_size),
        allow_empty=allow_empty,
        confidence_level=0.6,
    )
    sizes = clf.predict_mask(proba).sum(axis=1)
    assert sizes.max() == clf.partition_.max_size_
    assert sizes.min() == (0 if allow_empty else 1)


def test_auto_is_the_smallest_cap_that_calibration_allows():
    proba, y, _ = draw(np.random.default_rng(0), 99, 10)
    clf = calibrate(proba, y, partition="backward", confidence_level=[0.5, 0.9])
    ranks = np.sort((proba >= covered(proba, y)[:, None]).sum(axis=1))
    assert_array_equal(clf.partition_.max_size_, ranks[[49, 89]])
    assert clf.partition_.miscoverage(proba).shape == (99, 2)
    with pytest.warns(SmallCellWarning):
        assert (
            calibrate(proba[:8], y[:8], partition="backward").predict_mask(proba).all()
        )


def test_a_short_cap_warns_with_the_coverage_it_reaches():
    proba, y, _ = draw(np.random.default_rng(0), 500)
    with pytest.warns(SizeCapWarning, match=f"{np.mean(proba.argmax(1) == y):.3f}"):
        calibrate(proba, y, partition=Backward(1))


@pytest.mark.parametrize(
    "max_size", [0, 1.5, "two", lambda p: 2, lambda p: p.max(axis=1) + 1]
)
def test_bad_caps_are_refused(max_size):
    with pytest.raises(ValueError, match="max_size.* must"):
        calibrate(*draw(np.random.default_rng(0), 50), partition=Backward(max_size))
