import numpy as np
import pytest
from mapie import conformity_scores as mapie
from numpy.testing import assert_array_equal

from tests.helpers import calibrate, draw

PROBA, Y, GROUPS = draw(np.random.default_rng(0), 400)


@pytest.mark.parametrize(
    ("score", "name"),
    [
        (mapie.LACConformityScore(), "lac"),
        (mapie.APSConformityScore(), "aps"),
        (mapie.RAPSConformityScore(), "raps"),
        (mapie.TopKConformityScore(), "top_k"),
    ],
)
def test_built_in_objects_translate(score, name):
    theirs, ours = (calibrate(PROBA, Y, conformity_score=s) for s in (score, name))
    assert_array_equal(theirs.predict_mask(PROBA), ours.predict_mask(PROBA))


class Margin(mapie.LACConformityScore):
    def get_conformity_scores(self, y, y_pred, y_enc=None, **kwargs):
        assert_array_equal(self.classes[y_enc], y)
        return (y_pred.max(axis=1) - y_pred[np.arange(len(y)), y_enc])[:, None]


def test_a_custom_score_is_asked_for_each_label():
    classes = np.array(list("edcba"))
    clf = calibrate(
        PROBA[:99], classes[Y[:99]], classes=classes, conformity_score=Margin()
    )
    scores = PROBA.max(axis=1, keepdims=True) - PROBA
    threshold = np.sort(scores[np.arange(99), Y[:99]])[89]
    assert_array_equal(clf.predict_mask(PROBA), scores <= threshold)


@pytest.mark.parametrize("score", [mapie.NaiveConformityScore(), "naive"])
def test_the_naive_score_is_refused(score):
    with pytest.raises(ValueError, match="no scores"):
        calibrate(PROBA, Y, conformity_score=score)


def test_a_subclass_that_only_builds_its_own_sets_is_refused():
    class Wider(mapie.LACConformityScore):
        def get_prediction_sets(self, *args, **kwargs):
            return ~super().get_prediction_sets(*args, **kwargs)

    with pytest.raises(ValueError, match="overrides get_prediction_sets, but not"):
        calibrate(PROBA, Y, conformity_score=Wider())
