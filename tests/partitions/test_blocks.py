"""What calibration adds up over blocks of rows, against the same in one piece."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Ridge
from sklearn.preprocessing import scale

from fair_mapie._core import weightings
from fair_mapie._core.ranks import distinct_rows
from fair_mapie.conformity_scores import LAC
from fair_mapie.partitions import Calibration
from fair_mapie.partitions._equal_size import features
from fair_mapie.partitions._equal_size.curves import Curve
from fair_mapie.partitions._equal_size.solver import Constraint
from tests.helpers import draw


@pytest.mark.parametrize("wanted", [[0, 3], [0]])
def test_the_ridge_predicts_each_row_from_the_others(wanted):
    rng = np.random.default_rng(0)
    groups = rng.integers([0, 2], [2, 5], size=(50, 2))
    predictors = rng.normal(100, [1, 2, 3], size=(50, 3))
    targets = scale(np.eye(5)[groups].sum(axis=1), with_std=False)[:, wanted]
    _, ours = features.leave_one_out_ridge(predictors.copy(), targets)

    X = scale(predictors)
    for row in range(50):
        peer = Ridge(1.5, fit_intercept=False)
        peer.fit(np.delete(X, row, axis=0), np.delete(targets, row, axis=0))
        assert_allclose(ours[row], peer.predict(X[[row]])[0], atol=1e-5)


def test_rows_that_the_ridge_has_no_room_for_are_predicted_as_new_ones(monkeypatch):
    monkeypatch.setattr(features, "_MAX_RIDGE_ROWS", 1000)
    rng = np.random.default_rng(0)
    proba, y, groups = draw(rng, 4000)
    settings = list(range(5)), [0, 1], LAC(), np.array([0.9]), rng
    calibration = Calibration(proba, y, groups, *settings)
    fitted = features.PredictedGroups()
    values = fitted.fit_transform(calibration, np.arange(4000))
    fitted.set_coefficients(np.array([[1.0], [0], [0]]))
    as_new = fitted.offsets(proba, groups)[:, 0]
    # An offset has no intercept.
    differences = values[:, 0] - as_new
    assert np.isclose(differences, np.median(differences), rtol=0).sum() >= 3000
    assert np.corrcoef(values[:, 0], groups)[0, 1] < -4 / np.sqrt(4000)


def test_a_person_counts_once_in_each_cell():
    rng = np.random.default_rng(0)
    cells = np.repeat([0, 1, 3, 4], [30, 2, 3, 25])
    people, weights = rng.integers(12, size=60), rng.random(60)
    rows_of_person = np.bincount(people)[people]
    ours, counts, _ = weightings.weigh_people(
        [weights], cells, 5, people, rows_of_person
    )

    by_pair = pd.Series(weights).groupby([cells, people]).mean()
    by_cell = by_pair.groupby(level=0)
    assert_array_equal(counts, by_cell.size().reindex(range(5), fill_value=0))
    assert_allclose(ours[0].sums, by_cell.sum().reindex(range(5), fill_value=0))


def test_a_weighted_curve_is_the_weighted_share():
    rng = np.random.default_rng(0)
    values, weights = rng.random((1500, 100)), rng.random(1500)
    curve = Curve.of_shares(values, weights)
    for knot, height in zip(curve.knots[::40], curve.heights[::40], strict=True):
        shares = (values < knot).mean(axis=1)
        assert height == pytest.approx(np.average(shares, weights=weights))


def test_a_weighted_budget_is_that_of_repeated_rows():
    rng = np.random.default_rng(0)
    odds, copies = rng.normal(size=(6, 200)), rng.integers(1, 5, size=200)

    def intercept(odds, weights):
        constraint = Constraint(0.9, {}, 2.345, weights)
        return constraint.intercept(odds[0], odds, np.zeros(1))

    repeated = np.repeat(odds, copies, axis=1)
    assert intercept(odds, copies.astype(float)) == intercept(repeated, None)


def test_combinations_of_more_attributes_than_an_integer_has_digits():
    rng = np.random.default_rng(0)
    groups = rng.integers(2, size=(30, 70))[rng.integers(30, size=200)]
    groups += 2 * np.arange(70)
    expected, _ = np.unique(groups, axis=0, return_inverse=True)
    distinct, codes = distinct_rows(groups)
    assert_array_equal(distinct, expected)
    assert_array_equal(distinct[codes], groups)
