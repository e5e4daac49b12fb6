import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.naive_bayes import GaussianNB

from fair_mapie import FairConformalClassifier
from fair_mapie.conformity_scores import Ordinal
from tests.helpers import calibrate, coverage_margin, covered, draw, with_ties

ORDER = ["dog", "ant", "cat", "bee"]


def has_holes(mask):
    return (np.diff(mask.astype(int), axis=1, prepend=0) == 1).sum(axis=1).max() > 1


@pytest.mark.parametrize("tied", [False, True])
def test_agrees_with_the_definition_and_covers_without_holes(tied):
    rng = np.random.default_rng(0)
    proba, y, _ = draw(rng, 2000, 7)
    proba = with_ties(rng, proba, 30) if tied else proba
    expected = [
        [1 - row[min(k, top) : max(k, top) + 1].min() for k in range(7)]
        for row, top in zip(proba, proba.argmax(axis=1), strict=True)
    ]
    assert_allclose(Ordinal().fit(classes=range(7)).score_labels(proba), expected)
    mask = calibrate(proba[::2], y[::2], conformity_score="ordinal").predict_mask(
        proba[1::2]
    )
    assert covered(mask, y[1::2]).mean() > 0.9 - coverage_margin(0.9, 1000, 1000)
    assert not has_holes(mask)
    assert has_holes(calibrate(proba, y).predict_mask(proba))
    with pytest.raises(ValueError, match="would have holes"):
        calibrate(proba, y, conformity_score="ordinal", partition="backward")


def test_the_order_comes_from_the_setting_the_categories_or_the_numbers(table):
    X, y, _ = table

    def sets(y, score, order):
        clf = FairConformalClassifier(
            GaussianNB(), conformity_score=score, random_state=0
        )
        clf.fit(X[:900], y[:900]).conformalize(X[900:], list(y[900:]))
        return pd.DataFrame(clf.predict_mask(X), columns=clf.classes_)[order].to_numpy()

    expected, numbers = sets(y, Ordinal(ORDER), ORDER), [-1, 2, 10, 100]
    assert not has_holes(expected)
    assert_array_equal(
        sets(y.astype(pd.CategoricalDtype(ORDER, True)), "ordinal", ORDER), expected
    )
    assert_array_equal(
        sets(y.map(dict(zip(ORDER, numbers, strict=True))), "ordinal", numbers),
        expected,
    )
    for unordered in (y, y.astype("category")):
        with pytest.raises(ValueError, match="needs the order"):
            sets(unordered, "ordinal", ORDER)
    with pytest.raises(ValueError, match="lacks 'dog'"):
        sets(y, Ordinal(ORDER[1:]), ORDER)
