import numpy as np
import pytest
from sklearn.frozen import FrozenEstimator

from fair_mapie import FairConformalClassifier
from fair_mapie.partitions import GroupClustered, LabelClustered
from tests.helpers import (
    PassThrough,
    calibrate,
    covered,
    draw,
    ignore_small_cells,
    margin,
)


def test_alike_groups_share_a_cluster_and_the_easiest_comes_first():
    rng = np.random.default_rng(0)
    names = rng.choice(list("abcd"), 4000)
    proba, y, _ = draw(rng, 4000, groups=5 * np.isin(names, ["a", "c"]))
    fitted = calibrate(proba, y, names, partition=GroupClustered()).partition_
    assert fitted.clusters_ == dict(
        zip("abcd", ["cluster 1", "cluster 0"] * 2, strict=True)
    )
    assert fitted.counts_.sum() == 2800


def test_clusters_are_capped_at_the_keys():
    rows = draw(np.random.default_rng(0), 1000)
    assert calibrate(*rows, partition=LabelClustered(9)).partition_.n_clusters_ == 5
    assert calibrate(*rows, partition=GroupClustered(9)).partition_.n_clusters_ == 2


@pytest.mark.parametrize(
    ("n_rows", "n_rare", "cell"),
    [(1000, 3, "cluster 1"), (1000, 90, "rare"), (0, 90, "rare")],
)
def test_rare_keys_get_a_cell_only_if_it_is_large_enough(n_rows, n_rare, cell):
    proba, y, groups = draw(np.random.default_rng(0), n_rows + n_rare)
    groups[:n_rare] = 2 + np.arange(n_rare) // 3
    fitted = calibrate(proba, y, groups, partition=GroupClustered()).partition_
    assert fitted.clusters_[2] == cell


@ignore_small_cells
@pytest.mark.parametrize(("rare", "holds"), [("cell", True), ("pooled", False)])
def test_only_the_pooled_threshold_fails_a_rare_hard_group(rare, holds):
    rng, runs = np.random.default_rng(0), []
    names = np.repeat(["easy", "rare"], [600, 30])
    for seed in range(60):
        proba, y, _ = draw(rng, 630, groups=9 * (names == "rare"))
        partition = GroupClustered(rare=rare, min_samples=20)
        clf = calibrate(proba, y, names, partition=partition, random_state=seed)
        proba, y, _ = draw(rng, 200, groups=np.full(200, 9))
        mask = clf.predict_mask(proba, sensitive_features=["rare"] * 200)
        runs.append(covered(mask, y).mean())
    assert (np.mean(runs) > 0.9 - margin(runs)) == holds


@pytest.mark.parametrize(
    "params",
    [{"n_clusters": 0}, {"clustering_size": 1}, {"min_samples": 0}, {"rare": "x"}],
)
def test_bad_settings_are_refused(params):
    with pytest.raises(ValueError, match=next(iter(params))):
        calibrate(
            *draw(np.random.default_rng(0), 50), partition=LabelClustered(**params)
        )


@ignore_small_cells
@pytest.mark.parametrize("cv", [None, 3])
def test_each_cluster_is_covered_where_clusters_are_only_noise(cv):
    # Clustering the rows that set the thresholds would give lucky groups a low one.
    rng, runs = np.random.default_rng(0), []
    groups = np.arange(1200) % 100
    for seed in range(20):
        proba, y, _ = draw(rng, 2400, groups=np.ones(2400))
        clf = FairConformalClassifier(
            PassThrough(5) if cv else FrozenEstimator(PassThrough(5)),
            GroupClustered(min_samples=1),
            cv=cv,
            random_state=seed,
        ).fit(proba[:1200], y[:1200], sensitive_features=groups)
        hits = covered(
            clf.predict_mask(proba[1200:], sensitive_features=groups), y[1200:]
        )
        easy = np.array([clf.partition_.clusters_[g] == "cluster 0" for g in groups])
        runs.append(hits.mean() if cv else hits[easy].mean())
    assert np.mean(runs) > 0.9 - margin(runs)


def clusters_of(scores_by_group):
    """Cluster groups whose LAC scores are drawn from the given values."""
    scores = np.concatenate(scores_by_group)
    groups = np.repeat(range(len(scores_by_group)), [len(s) for s in scores_by_group])
    proba = np.column_stack([1 - scores, scores])
    fitted = calibrate(proba, 0 * groups, groups, partition=GroupClustered()).partition_
    return [int(name[-1]) for name in fitted.clusters_.values()]


def test_the_upper_quantiles_count_and_not_the_median_alone():
    def scores(median, tail):
        return np.repeat([median, tail], [1300, 700])

    profiles = [(0.1, 0.3), (0.1, 0.9), (0.2, 0.3), (0.2, 0.9)]
    assert clusters_of([scores(*profile) for profile in profiles]) == [0, 1, 0, 1]


def test_large_groups_weigh_more():
    # Unweighted, the small group at 0.8 would be a cluster of its own.
    sizes = {0.1: 20_000, 0.4: 20_000, 0.8: 100}
    assert clusters_of([np.full(n, score) for score, n in sizes.items()]) == [0, 1, 1]
