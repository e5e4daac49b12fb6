"""Probabilities that are too coarse for useful sets."""

import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

from fair_mapie import FairConformalClassifier
from fair_mapie.conformity_scores import APS, TopK
from fair_mapie.exceptions import CoarseProbabilitiesWarning
from tests.helpers import SCORES, calibrate, draw

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize(
    "model",
    [
        RandomForestClassifier(30, random_state=0),
        KNeighborsClassifier(),
        DecisionTreeClassifier(random_state=0),
    ],
    ids=lambda model: type(model).__name__,
)
def test_true_labels_of_probability_0_give_one_warning(adult, model):
    X = adult.X[:2000].apply(lambda column: column.factorize()[0])
    with pytest.warns(CoarseProbabilitiesWarning, match="0 in .*recalibrate=True") as w:
        clf = FairConformalClassifier(model, recalibrate=False, random_state=0).fit(
            X, adult.y[:2000]
        )
    assert len(w) == 1
    assert clf.predict_mask(X).all()


def test_a_single_group_with_such_labels_is_named():
    proba, y, _ = draw(np.random.default_rng(0), 1000)
    proba[:30], groups = (
        np.eye(5)[(y[:30] + 1) % 5],
        np.repeat(["few", "many"], [100, 900]),
    )
    assert not calibrate(proba, y).predict_mask(proba).all()
    with pytest.warns(
        CoarseProbabilitiesWarning, match="30% of the rows of the group few"
    ):
        calibrate(proba, y, groups, partition="by_group")


@pytest.mark.parametrize("score", ["aps", "raps", "saps", TopK(randomized=True)])
def test_few_distinct_outputs_warn_only_with_a_random_term(score):
    rng = np.random.default_rng(0)
    proba, y, _ = (column[np.arange(2000) % 40] for column in draw(rng, 40))
    with pytest.warns(CoarseProbabilitiesWarning, match="few distinct.*seed"):
        calibrate(proba, y, conformity_score=score)
    calibrate(proba, y, conformity_score=APS(randomized=False))


@pytest.mark.parametrize("score", SCORES)
def test_gradient_boosting_gives_no_warning(adult, score):
    clf = calibrate(
        adult.proba, adult.y, classes=adult.model.classes_, conformity_score=score
    )
    assert clf.predict_mask(adult.proba).mean() < 0.6
