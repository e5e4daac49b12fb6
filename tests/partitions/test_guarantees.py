"""Simulations of each partition's guarantee."""

import numpy as np
import pytest

from fair_mapie._core import ranks
from fair_mapie.partitions import (
    EqualSetSize,
    GroupClustered,
    LabelClustered,
)
from tests.helpers import SCORES, calibrate, covered, draw, ignore_small_cells, margin

pytestmark = ignore_small_cells

LEVEL, N_CLASSES, N_RUNS = 0.9, 4, 80
# For each partition: the cell of a row with label y and group g, and the cells' number.
FIXED_CELLS = {
    "marginal": (lambda y, g: 0 * y, 1),
    "by_group": (lambda y, g: g, 2),
    "by_label": (lambda y, g: y, N_CLASSES),
    "by_group_and_label": (lambda y, g: g * N_CLASSES + y, 2 * N_CLASSES),
    "backward": (lambda y, g: 0 * y, 1),
}


def draw_cells(rng, partition, n):
    """Draw exactly n rows in each cell."""
    cell_of, n_cells = FIXED_CELLS[partition]
    rows = draw(rng, 3 * n * n_cells + 200, N_CLASSES)
    cells = cell_of(*rows[1:])
    kept = np.concatenate([np.flatnonzero(cells == c)[:n] for c in range(n_cells)])
    assert len(kept) == n * n_cells
    return [column[kept] for column in rows]


def simulate(partition, score, n):
    """Return the coverage of each cell in each run."""
    rng, runs = np.random.default_rng(n), []
    for seed in range(N_RUNS):
        clf = calibrate(
            *draw_cells(rng, partition, n),
            partition=partition,
            conformity_score=score,
            random_state=seed,
        )
        proba, y, groups = draw_cells(rng, partition, 200)
        hits = covered(clf.predict_mask(proba, sensitive_features=groups), y)
        runs.append(hits.reshape(-1, 200).mean(axis=1))
    return np.array(runs)


def holds(runs):
    return np.all(runs.mean(axis=0) >= LEVEL - margin(runs))


@pytest.mark.parametrize("n", [11, 21, 200])
@pytest.mark.parametrize("score", SCORES)
@pytest.mark.parametrize("partition", FIXED_CELLS)
def test_coverage_in_each_cell(partition, score, n):
    runs = simulate(partition, score, n)
    assert holds(runs)
    if score != "top_k" and partition != "backward":
        # Untied scores cover exactly this, which is under level + 1 / (n + 1).
        exact = {11: 11 / 12, 21: 20 / 22, 200: 181 / 201}[n]
        assert np.all(runs.mean(axis=0) <= exact + margin(runs))


@pytest.mark.parametrize("n", [5, 9, 51])
def test_coverage_in_cells_of_awkward_sizes(n):
    assert holds(simulate("by_group", "lac", n))


@pytest.mark.parametrize("partition", list(FIXED_CELLS)[:-1])
def test_the_simulation_fails_without_the_correction(partition, monkeypatch):
    def uncorrected(counts, level):
        return np.ceil(counts * level).astype(int)

    monkeypatch.setattr(ranks, "required_rank", uncorrected)
    assert not holds(simulate(partition, "lac", 11))


@pytest.mark.parametrize("n", [11, 21, 200])
@pytest.mark.parametrize("score", SCORES)
@pytest.mark.parametrize("by_label", [True, False])
def test_coverage_in_each_cluster(by_label, score, n):
    partition = (LabelClustered if by_label else GroupClustered)(2, min_samples=1)
    rng, runs, ceilings = np.random.default_rng(n), [], []
    for seed in range(50):
        # The clusters are random, so they have about n rows each.
        rows = draw(rng, round(2 * n / 0.7), N_CLASSES, n_groups=3)
        clf = calibrate(
            *rows,
            partition=partition,
            conformity_score=score,
            handle_unknown="full_set",
            random_state=seed,
        )
        proba, y, groups = draw(rng, 800, N_CLASSES, n_groups=3)
        hits = covered(clf.predict_mask(proba, sensitive_features=groups), y)
        fitted = clf.partition_
        cells = np.array([fitted.clusters_.get(key) for key in range(4)])
        cells = cells[y if by_label else groups]
        ends = [0, fitted.n_clusters_ - 1]
        runs.append([hits[cells == fitted.cells_[i]].mean() for i in ends])
        ceilings.append(LEVEL + 1 / (fitted.counts_[ends] + 1))
    assert holds(np.array(runs))
    if score != "top_k":
        excess = np.subtract(runs, ceilings)
        assert np.all(excess.mean(axis=0) <= margin(excess))


@pytest.mark.parametrize("n", [11, 21, 200])
@pytest.mark.parametrize("score", SCORES)
@pytest.mark.parametrize("guarantee", ["per_group", "marginal"])
def test_coverage_at_equal_size(guarantee, score, n):
    rng, runs = np.random.default_rng(n), []
    for seed in range(N_RUNS):
        clf = calibrate(
            *draw(rng, 2 * n, N_CLASSES),
            partition=EqualSetSize(guarantee),
            conformity_score=score,
            random_state=seed,
        )
        proba, y, groups = draw(rng, 400, N_CLASSES)
        hits = covered(clf.predict_mask(proba, sensitive_features=groups), y)
        by_group = [hits[groups == g].mean() for g in range(2)]
        runs.append(by_group if guarantee == "per_group" else [hits.mean()])
    runs = np.array(runs)
    assert holds(runs)
    if score != "top_k" and n == 200:
        # Sizes on a curve of about n rows tie, which costs up to one more step.
        assert runs.mean(axis=0)[-1] <= LEVEL + 2 / (n + 1) + margin(runs)[-1]


@pytest.mark.parametrize(
    ("partition", "n_rows"),
    [
        ("backward", 11),
        (LabelClustered(1), 16),
        (GroupClustered(1), 16),
        ("equal_set_size", 11),
    ],
    ids=str,
)
def test_eleven_rows_need_the_correction_in_every_partition(
    partition, n_rows, monkeypatch
):
    def simulation():
        rng, runs = np.random.default_rng(0), []
        for seed in range(150):
            # With many weak classes ranks seldom tie, so no slack hides an error.
            proba, y = (
                rng.dirichlet(np.ones(60), n_rows + 100),
                np.zeros(n_rows + 100, int),
            )
            clf = calibrate(
                proba[:n_rows],
                y[:n_rows],
                y[:n_rows],
                partition=partition,
                random_state=seed,
            )
            runs.append(
                clf.predict_mask(proba[n_rows:], sensitive_features=y[n_rows:])[
                    :, 0
                ].mean()
            )
        return np.array(runs)

    assert holds(simulation())
    monkeypatch.setattr(ranks, "required_rank", lambda counts, level: counts * level)
    assert not holds(simulation())
