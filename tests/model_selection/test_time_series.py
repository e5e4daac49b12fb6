"""A search that splits by time needs an estimator that does."""

import numpy as np
import pytest
from scipy.signal import lfilter
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV, KFold, ShuffleSplit, TimeSeriesSplit
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

from fair_mapie import FairConformalClassifier, conformalize, predict_mask
from tests.helpers import covered, margin

REWRITE = r"FairConformalClassifier\(model, cv=TimeSeriesSplit\(\)\)"
BY_TIME = TimeSeriesSplit(2)
LISTED = list(BY_TIME.split(range(600)))


def series(rng, n_rows):
    noise = lfilter([0.2], [1, -0.98], rng.normal(size=(n_rows + 200, 7)), axis=0)[200:]
    return noise[:, 1:], np.digitize(noise[:, 0] + noise[:, 1], [-0.6, 0.6])


X, y = series(np.random.default_rng(0), 600)


def search(cv, outer=BY_TIME, model=None):
    clf = FairConformalClassifier(model or GaussianNB(), cv=cv, random_state=0)
    return GridSearchCV(clf, {}, cv=outer)


def test_the_rewrite_covers_later_rows_and_the_refused_search_does_not():
    rng, ordered, shuffled = np.random.default_rng(0), [], []
    model = KNeighborsClassifier(25, weights="distance")
    for _ in range(15):
        X, y = series(rng, 2200)
        good = search(BY_TIME, model=model).fit(X[:1800], y[:1800])
        bad = search(None, model=model).fit(X[:1800], y[:1800]).best_estimator_
        ordered.append(covered(predict_mask(good, X[1800:]), y[1800:]).mean())
        shuffled.append(covered(bad.predict_mask(X[1800:]), y[1800:]).mean())
    assert np.mean(ordered) > 0.9 - margin(ordered)
    assert np.mean(shuffled) < 0.9 - margin(shuffled)


@pytest.mark.parametrize("outer", [BY_TIME, LISTED], ids=["splitter", "list"])
@pytest.mark.parametrize(
    "cv", [None, 3, KFold(3), ShuffleSplit(1, random_state=0)], ids=str
)
def test_an_estimator_that_ignores_time_is_refused_until_conformalized(cv, outer):
    fitted = make_pipeline(search(cv, outer)).fit(X, y)
    with pytest.raises(ValueError, match=f"search splits by time.*{REWRITE}"):
        predict_mask(fitted, X)
    conformalize(fitted, *series(np.random.default_rng(1), 600))
    assert predict_mask(fitted, X).shape == (600, 3)


@pytest.mark.parametrize(
    "accepted",
    [
        search([(np.arange(100), np.arange(100, 200))]),
        search(None, LISTED[-1:]),
        search(None, list(KFold(2).split(X))),
        search(None, model=FrozenEstimator(GaussianNB().fit(X, y))),
    ],
    ids=["later rows calibrate", "one split", "listed folds", "frozen"],
)
def test_other_searches_pass(accepted):
    assert predict_mask(accepted.fit(X, y), X).shape == (600, 3)


@pytest.mark.parametrize("nest", [lambda model: model, make_pipeline])
def test_a_search_by_time_inside_the_estimator_is_refused_too(nest):
    clf = FairConformalClassifier(nest(GridSearchCV(GaussianNB(), {}, cv=BY_TIME)))
    with pytest.raises(ValueError, match=f"own rows by time.*{REWRITE}"):
        clf.fit(X, y)
    assert clf.set_params(cv=BY_TIME).fit(X, y).predict_mask(X).shape == (600, 3)
