"""Repeated people whose rows fall in several cells, or are spread unevenly."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from fair_mapie import FairConformalClassifier
from fair_mapie.exceptions import SmallCellWarning, UnevenRowsWarning
from fair_mapie.partitions import EqualSetSize, ScoreTable
from tests.helpers import (
    APART,
    PARTITIONS,
    PassThrough,
    calibrate,
    covered,
    draw,
    ignore_small_cells,
    margin,
    two_attributes,
)


def spanning(rng, n_people):
    """30% of people have one hard row, and the others 20 easy ones in many cells."""
    single = rng.random(n_people) < 0.3
    people = np.arange(n_people).repeat(np.where(single, 1, 20))
    proba, y, _ = draw(rng, len(people), groups=9 * single[people])
    return proba, y, two_attributes(rng.integers(4, size=len(people))), people


def average_person(partition, cv=None, n_runs=12):
    rng, runs = np.random.default_rng(0), []
    for seed in range(n_runs):
        proba, y, attributes, people = spanning(rng, 300)
        if cv is None:
            clf = calibrate(
                proba, y, attributes, people, partition=partition, random_state=seed
            )
        else:
            clf = FairConformalClassifier(
                PassThrough(5), partition, cv=cv, random_state=seed
            )
            clf.fit(proba, y, sensitive_features=attributes, groups=people)
        proba, y, attributes, people = spanning(rng, 400)
        hits = covered(clf.predict_mask(proba, sensitive_features=attributes), y)
        runs.append(pd.Series(hits).groupby(people).mean().mean())
    return np.array(runs)


@ignore_small_cells
@pytest.mark.parametrize(
    "partition", [*PARTITIONS, *APART, EqualSetSize("marginal")], ids=str
)
def test_the_average_person_is_covered_when_people_span_cells(partition):
    runs = average_person(partition)
    assert runs.mean() > 0.9 - margin(runs)


@pytest.mark.parametrize("cv", [None, 3])
def test_the_average_person_is_not_covered_far_above_the_level(cv):
    runs = average_person("by_label", cv, n_runs=20)
    # A label's cell is worth about 130 people, and the rank rule adds one.
    assert 0.9 - margin(runs) < runs.mean() < 0.9 + 1 / 130 + margin(runs)


def test_thresholds_follow_the_three_weightings():
    rng = np.random.default_rng(0)
    winners = set()
    for _ in range(30):
        people = np.arange(80).repeat(rng.choice([1, 2, 12], 80))
        cells = rng.integers(3, size=len(people))
        scores = rng.normal(size=len(people)) + rng.normal(size=80)[people]
        rows = pd.DataFrame({"person": people, "cell": cells, "score": scores})
        rows["in_all"] = rows.groupby("person")["score"].transform("size")
        expected = []
        for _, own in rows.sort_values("score").groupby("cell"):
            in_cell = own.groupby("person")["score"].transform("size")
            shares = (1 / own["in_all"]).groupby(own["person"]).sum()
            each = []
            for weights, new in [
                (1 / in_cell, 1),
                (1 / own["in_all"], (shares**2).sum() / shares.sum()),
                (in_cell / in_cell, len(own) / len(shares)),
            ]:
                enough = weights.cumsum() >= 0.8 * (weights.sum() + new) - 1e-9
                each.append(own["score"][enough].iloc[0])
            expected.append(max(each))
            if each.count(max(each)) == 1:
                winners.add(np.argmax(each))
        table = ScoreTable(scores, cells, 3, people)
        assert_allclose(table.thresholds(np.array([0.8]))[:, 0], expected)
    assert winners == {0, 1, 2}


def test_a_cell_that_hangs_on_a_few_peoples_only_rows_is_small():
    # In group 1, two people have their only row, and ten have one of their fifty.
    people = np.concatenate([np.arange(10).repeat(50), [10, 11]])
    groups = np.append(np.arange(500) % 50 == 0, [True, True]).astype(int)
    proba, y, _ = draw(np.random.default_rng(0), 502)
    with pytest.warns(SmallCellWarning, match=r"cell\(s\) 1 have 2.*counts for less"):
        calibrate(proba, y, groups, people, partition="by_group")


@pytest.mark.filterwarnings("error")
def test_few_people_with_most_rows_give_a_warning_and_no_promise_about_rows():
    rng = np.random.default_rng(0)
    people = np.arange(30).repeat([200] * 3 + [2] * 27)
    proba, y, _ = draw(rng, len(people))
    with pytest.warns(UnevenRowsWarning, match="30 people weigh like 4.*average row"):
        clf = calibrate(proba, y, None, people)
    assert clf.guarantee_ == "overall, for new people, each counting once"
    calibrate(proba, y, None, rng.integers(30, size=len(y)))
