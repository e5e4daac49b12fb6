from fractions import Fraction

import numpy as np
import pytest

from fair_mapie.conformity_scores import SingletonOptimized
from fair_mapie.partitions import ByGroup, EqualSetSize, GroupClustered, LabelClustered
from tests.helpers import (
    calibrate,
    covered,
    draw,
    ignore_small_cells,
    margin,
    with_ties,
)
from tests.substantive.emotions import LABELS, PROBABILITIES, read_emotions

LEVEL = 0.9


def hull_slopes(row, penalty):
    """Walk the lower convex hull of cost against mass, in exact arithmetic."""
    ranked = sorted(map(Fraction, row), reverse=True)
    mass = [sum(ranked[:k]) for k in range(len(row) + 1)]
    cost = [(k > 1) + Fraction(penalty) * k for k in range(len(row) + 1)]
    slopes = []
    while (i := len(slopes)) < len(row):
        ahead = range(i + 1, len(row) + 1)
        slope, j = min(((cost[j] - cost[i]) / (mass[j] - mass[i]), j) for j in ahead)
        slopes += [slope] * (j - i)
    return [float(slopes[ranked.index(Fraction(p))]) for p in row]


@pytest.mark.parametrize("penalty", [0, 0.01, 0.3, 5])
@pytest.mark.parametrize("n_classes", [2, 3, 7, 70])
def test_the_score_is_the_slope_of_the_hull(n_classes, penalty):
    rng = np.random.default_rng(n_classes)
    proba, y, _ = draw(rng, 200 // n_classes, n_classes)
    tied = (with_ties(rng, proba) + 0.1) / (1 + 0.1 * n_classes)
    score = SingletonOptimized(penalty).fit()
    for rows in proba, tied:
        expected = np.array([hull_slopes(row, penalty) for row in rows])
        np.testing.assert_allclose(score.score_labels(rows), expected, rtol=1e-9)
        np.testing.assert_allclose(
            score.score_true_labels(rows, y), covered(expected, y), rtol=1e-9
        )


def test_a_set_is_the_best_trade_of_cost_for_mass_among_all_subsets():
    proba = draw(np.random.default_rng(0), 300)[0]
    subsets = np.array(list(np.ndindex((2,) * 5)), dtype=bool)
    sizes, prices = subsets.sum(axis=1), np.array([0.5, 2.0, 4.0, 9.0])
    sets = np.empty((len(prices), *proba.shape), dtype=bool)
    SingletonOptimized().select(proba, prices[:, None, None], sets)
    for price, mask in zip(prices, sets, strict=True):
        net = (sizes > 1) + 0.3 * sizes - price * proba @ subsets.T
        np.testing.assert_array_equal(mask, subsets[net.argmin(axis=1)])


def test_labels_of_probability_0_enter_last_at_a_finite_score():
    scores = SingletonOptimized().score_labels(np.array([[1, 0, 0], [0.5, 0.5, 0]]))
    assert np.isfinite(scores).all()
    assert scores[0, 1] == scores[0, 2] > 1e9 > scores[1, 0] == scores[1, 1]


def test_a_negative_penalty_is_refused():
    with pytest.raises(ValueError, match="penalty"):
        SingletonOptimized(-0.1).fit()


def overall(y, groups):
    return 0 * y


def by_group(y, groups):
    return groups


# Each partition, and the cells in which it promises coverage.
PROMISES = [
    ("marginal", overall),
    ("backward", overall),
    ("by_group", by_group),
    ("by_label", lambda y, groups: y),
    ("by_group_and_label", lambda y, groups: 2 * y + groups),
    (LabelClustered(2, min_samples=1), overall),
    (GroupClustered(2, min_samples=1), overall),
    (EqualSetSize(), by_group),
    (EqualSetSize("marginal"), overall),
    (ByGroup(blind=True), by_group),
    (ByGroup(intersect=False), by_group),
    (EqualSetSize(intersect=False), by_group),
    (EqualSetSize(blind=True), by_group),
    (EqualSetSize("marginal", blind=True), overall),
]


@ignore_small_cells
@pytest.mark.parametrize(("partition", "cell_of"), PROMISES)
def test_coverage_holds_under_every_partition(partition, cell_of):
    def attributes(groups):
        if getattr(partition, "intersect", True):
            return groups
        return np.column_stack([groups, rng.integers(2, size=len(groups))])

    rng, runs = np.random.default_rng(0), []
    for seed in range(60):
        proba, y, groups = draw(rng, 240, 4)
        clf = calibrate(
            proba,
            y,
            attributes(groups),
            partition=partition,
            conformity_score="singleton",
            random_state=seed,
        )
        proba, y, groups = draw(rng, 800, 4)
        hits = covered(
            clf.predict_mask(proba, sensitive_features=attributes(groups)), y
        )
        cells = cell_of(y, groups)
        runs.append(np.bincount(cells, hits) / np.bincount(cells))
    assert np.all(np.mean(runs, axis=0) >= LEVEL - margin(runs))
    if partition == "marginal":
        assert np.mean(runs) <= LEVEL + 1 / 241 + margin(runs)


def test_on_emotions_it_gives_more_singletons_for_few_more_labels(shared_data):
    data = read_emotions(shared_data)
    calibration, test = (data[data["part"] == p] for p in ("calibration", "test"))
    lac, singleton = (
        calibrate(
            calibration[PROBABILITIES].to_numpy(),
            calibration["label"],
            classes=LABELS,
            conformity_score=score,
        )
        .predict_mask(test[PROBABILITIES].to_numpy())
        .sum(axis=1)
        for score in ("lac", "singleton")
    )
    assert np.mean(singleton == 1) >= 0.4 > 0.25 > np.mean(lac == 1)
    assert singleton.mean() <= 1.05 * lac.mean()
