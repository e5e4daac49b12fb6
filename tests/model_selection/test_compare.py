import numpy as np
import pandas as pd
import pytest
from sklearn.naive_bayes import GaussianNB

from fair_mapie import FairConformalClassifier, PrecomputedProbabilities
from fair_mapie.exceptions import SmallCellWarning
from fair_mapie.model_selection import compare_partitions
from fair_mapie.partitions import EqualSetSize
from tests.helpers import draw


def compare(estimator, table, partitions, **params):
    X, y, groups = table
    params = {"progress": False, "random_state": 0, **params}
    return compare_partitions(
        estimator, X, y, partitions, sensitive_features=groups, **params
    )


def test_means_and_errors_follow_theory():
    rows = draw(np.random.default_rng(0), 2000)
    table = compare(
        PrecomputedProbabilities(range(5)),
        rows,
        {"plain": "marginal", "equal": EqualSetSize()},
        confidence_level=0.8,
        n_splits=100,
    ).set_index("method")
    error = np.sqrt(0.8 * 0.2 * 2 / 1000 / 100)
    assert table.loc["plain", "coverage"] == pytest.approx(0.8, abs=4 * error)
    # A standard deviation from 100 values is itself off by 1 / sqrt(200).
    assert table.loc["plain", "coverage_se"] == pytest.approx(
        error, rel=4 / np.sqrt(200)
    )
    assert table["set_size_difference"].idxmin() == "equal"


def test_one_fit_and_the_same_splits_for_all(table, capsys):
    fits = []

    class Counted(GaussianNB):
        def fit(self, X, y):
            fits.append(len(X))
            return super().fit(X, y)

    both = compare(
        Counted(), table, ["by_group", "marginal"], n_splits=3, progress=True
    )
    assert fits == [600]
    assert "3/3" in capsys.readouterr().err
    alone = compare(GaussianNB(), table, ["marginal"], n_splits=3)
    pd.testing.assert_frame_equal(both[1:].reset_index(drop=True), alone)


def test_a_small_group_warns_once(table):
    X, y, groups = table
    groups = groups.where(groups.index > 5, "few")
    with pytest.warns(SmallCellWarning, match="few") as caught:
        compare(GaussianNB(), (X, y, groups), ["by_group"])
    assert len(caught) == 1


def test_a_conformal_classifier_is_not_taken_for_the_model(table):
    with pytest.raises(TypeError, match="the model itself"):
        compare(FairConformalClassifier(GaussianNB()), table, ["marginal"])
