"""The sets of several folds are found by a shortcut, which must change nothing."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.datasets import make_classification
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier

from fair_mapie import FairConformalClassifier
from fair_mapie._estimators import predictor
from fair_mapie.partitions import EqualSetSize, GroupClustered
from tests.helpers import APART, PARTITIONS, ignore_small_cells

pytestmark = pytest.mark.filterwarnings(
    "ignore::fair_mapie.exceptions.MissingAttributeWarning",
    "ignore::fair_mapie.exceptions.CoarseProbabilitiesWarning",
)
X, Y = make_classification(1200, 8, n_informative=5, n_classes=5, random_state=0)
GROUPS = np.column_stack([X[:, 0] > 0, np.digitize(X[:, 1], [-1, 0, 3])]).astype(float)
GROUPS[::17, 0] = np.nan
LEVELS = np.array([0.9, 0.5, 0.97])
WITH_RANKS = [
    *(name for name in PARTITIONS if name != "backward"),
    *APART[1:],
    EqualSetSize(max_gap=0.5),
    GroupClustered(4),
]


@ignore_small_cells
@pytest.mark.parametrize(
    ("model", "score", "metadata"),
    [
        (GaussianNB(), "aps", {}),
        (KNeighborsClassifier(15), "lac", {}),
        (GaussianNB(), "lac", {"sample_weight": np.exp(X[:600, 2] / 3)}),
        (GaussianNB(), "lac", {"groups": np.arange(600) // 2}),
    ],
    ids=["random term", "ties", "weights", "people"],
)
@pytest.mark.parametrize("partition", WITH_RANKS, ids=str)
def test_sets_are_the_labels_with_large_p_values(partition, model, score, metadata):
    clf = FairConformalClassifier(
        model,
        partition,
        confidence_level=LEVELS,
        conformity_score=score,
        recalibrate=False,
        cv=3,
        handle_unknown="full_set",
        random_state=0,
    )
    clf.fit(X[:600], Y[:600], sensitive_features=GROUPS[:600], **metadata)
    new = {"X": X[600:], "sensitive_features": GROUPS[600:]}
    expected = clf.p_values(**new)[:, :, None] > 1 - LEVELS
    assert_array_equal(clf.predict_mask(**new), expected)


@ignore_small_cells
def test_many_rows_are_predicted_in_parts_with_the_same_results(monkeypatch):
    clf = FairConformalClassifier(
        GaussianNB(), "by_group", cv=3, handle_unknown="full_set", random_state=0
    )
    clf.fit(X, Y, sensitive_features=GROUPS)
    groups = GROUPS.copy()
    groups[1000] = 7

    def results():
        return [
            *clf.predict_set(X, sensitive_features=groups),
            clf.predict_mask(X, sensitive_features=groups),
            clf.p_values(X, sensitive_features=groups),
            list(map(str, clf.predict_label_lists(X, sensitive_features=groups))),
        ]

    whole = results()
    n_rows = []
    predict = GaussianNB.predict_proba

    def count_and_predict(model, X):
        n_rows.append(len(X))
        return predict(model, X)

    monkeypatch.setattr(GaussianNB, "predict_proba", count_and_predict)
    monkeypatch.setattr(predictor, "_VALUES_IN_PART", 2000)
    for in_parts, expected in zip(results(), whole, strict=True):
        assert_array_equal(in_parts, expected)
    assert set(n_rows) == {400}
