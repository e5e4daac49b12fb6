"""skops, which saves a model without pickle, takes every built-in partition."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.naive_bayes import GaussianNB

from fair_mapie import FairConformalClassifier
from fair_mapie.partitions import ByGroup, DecideOrDefer, EqualSetSize, Marginal
from tests.helpers import APART, PARTITIONS, draw, ignore_small_cells, two_attributes

skops_io = pytest.importorskip("skops.io")
pytestmark = ignore_small_cells


def round_trip(clf):
    data = skops_io.dumps(clf)
    return skops_io.loads(data, trusted=skops_io.get_untrusted_types(data=data))


def assert_survives(partition, cv=None, n_classes=5):
    X, y, groups = draw(np.random.default_rng(0), 3000, n_classes, n_groups=4)
    given = {"sensitive_features": two_attributes(groups)}
    clf = FairConformalClassifier(
        GaussianNB(), partition, confidence_level=0.8, cv=cv, random_state=0
    )
    # Predicting first fills whatever is cached.
    mask = clf.fit(X, y, **given).predict_mask(X, **given)
    assert_array_equal(round_trip(clf).predict_mask(X, **given), mask)


@pytest.mark.parametrize("cv", [None, 3])
@pytest.mark.parametrize("partition", [*PARTITIONS, *APART], ids=str)
def test_a_loaded_estimator_gives_the_same_sets(partition, cv):
    assert_survives(partition, cv)


@pytest.mark.parametrize(
    "partition",
    [DecideOrDefer(0.6), Marginal(mean_size=1.5), EqualSetSize(blind=True)],
    ids=str,
)
def test_so_does_one_for_two_classes(partition):
    assert_survives(partition, n_classes=2)


def test_a_loaded_estimator_solves_for_a_new_combination_of_groups():
    X, y, groups = draw(np.random.default_rng(0), 2000, n_groups=4)
    attributes, seen = two_attributes(groups), groups < 3
    clf = FairConformalClassifier(
        GaussianNB(), ByGroup(intersect=False), random_state=0
    )
    clf.fit(X[seen], y[seen], sensitive_features=attributes[seen])
    mask = round_trip(clf).predict_mask(X, sensitive_features=attributes)
    assert_array_equal(mask, clf.predict_mask(X, sensitive_features=attributes))
