"""The same sets as MAPIE and crepes, where those are right."""

import numpy as np
import pandas as pd
import pytest
from crepes import ConformalClassifier
from mapie.classification import SplitConformalClassifier
from mapie.metrics.classification import classification_coverage_score
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression

from fair_mapie import FairConformalClassifier, FairSplitConformalClassifier
from tests.helpers import PassThrough, calibrate, covered, ignore_small_cells

LEVELS = [0.5, 0.8, 0.9, 0.95]


# MAPIE tries each model on a row of zeros.
pytestmark = pytest.mark.filterwarnings("ignore:X does not have valid feature names")


def assert_same_as_mapie(model, X, y):
    theirs, ours = (
        cls(model, confidence_level=LEVELS).conformalize(X[::2], y[::2])
        for cls in (SplitConformalClassifier, FairSplitConformalClassifier)
    )
    for a, b in zip(
        theirs.predict_set(X[1::2]), ours.predict_set(X[1::2]), strict=True
    ):
        assert_array_equal(a, b)
    assert_array_equal(theirs.predict(X[:50]), ours.predict(X[:50]))
    assert_allclose(theirs._mapie_classifier.conformity_scores_, ours.conformity_scores)


def test_marginal_lac_is_mapie_on_adult(adult):
    # MAPIE refuses the model itself, because of its categorical columns.
    y = np.searchsorted(adult.model.classes_, adult.y)
    assert_same_as_mapie(PassThrough(14), adult.proba, y)


def test_marginal_lac_is_mapie_on_20news(shared_data):
    table = pd.read_csv(shared_data / "softmax_20news.csv.gz")
    y = table.pop("label").to_numpy()
    assert_same_as_mapie(PassThrough(20), table.to_numpy(), y)


def test_fit_then_conformalize_is_mapie(table):
    X, y, _ = table
    theirs, ours = (
        cls(LogisticRegression(), 0.8, prefit=False)
        .fit(X[:700], y[:700], {"sample_weight": 1 + np.arange(700) % 3})
        .conformalize(X[700:], y[700:])
        .predict_set(X)[1]
        for cls in (SplitConformalClassifier, FairSplitConformalClassifier)
    )
    assert_array_equal(theirs, ours)


@ignore_small_cells
@pytest.mark.parametrize("level", [0.8, 0.9])
@pytest.mark.parametrize("partition", ["by_group", "by_label"])
def test_mondrian_is_crepes(adult, partition, level):
    proba, test = adult.proba[:3000], adult.proba[3000:3500]
    y = np.searchsorted(adult.model.classes_, adult.y[:3000])
    race = adult.X["race"].cat.codes.to_numpy()
    clf = calibrate(proba, y, race[:3000], partition=partition, confidence_level=level)
    mask = clf.predict_mask(test, sensitive_features=race[3000:3500])

    by_group = partition == "by_group"
    peer = ConformalClassifier().fit(
        covered(1 - proba, y), race[:3000] if by_group else y
    )
    compared = 0
    for label in np.unique(y):
        cells = race[3000:3500] if by_group else np.full(500, label)
        theirs = peer.predict_set(1 - test, cells, confidence=level, smoothing=False)
        # Where (n + 1) * level is whole, crepes has another rule at the boundary.
        rows = (clf.partition_.counts_[cells] + 1) * round(10 * level) % 10 != 0
        assert_array_equal(mask[rows, label], theirs[rows, label])
        compared += rows.sum()
    assert compared > mask.size / 2


@pytest.mark.parametrize("meta", [False, True])
def test_mapies_tools_take_our_classifier(table, meta):
    testing = pytest.importorskip("mapie.exchangeability_testing")
    X, y = table[0].to_numpy(), np.unique(table[1], return_inverse=True)[1]
    model = LogisticRegression().fit(X[:500], y[:500])
    theirs, ours = SplitConformalClassifier(model), FairSplitConformalClassifier(model)
    if meta:
        frozen = FairConformalClassifier(FrozenEstimator(model))
        ours = frozen.fit(X[500:], y[500:]).conformalizer_
    for clf in (theirs, ours):
        clf.conformalize(X[500:1000], y[500:1000])
    for name in ("_is_conformalized", "_is_fitted", "_alphas", "_predict_params"):
        assert getattr(ours, name) == getattr(theirs, name)
    assert_allclose(
        SplitConformalClassifier.conformity_scores.fget(ours), theirs.conformity_scores
    )
    p_values = [
        testing.PValuePermutationTest(
            mapie_estimator=clf, random_state=0, num_permutations=50
        )
        .run(X[1000:], y[1000:])
        .p_values
        for clf in (theirs, ours)
    ]
    assert_allclose(*p_values)
    assert ours.partition_.counts_ == [500]
    y_set = ours.predict_set(X[1000:])[1]
    assert (
        classification_coverage_score(y[1000:], y_set)
        == covered(y_set, y[1000:]).mean()
    )
