import numpy as np
import pytest

from fair_mapie.partitions import GroupClustered, LabelClustered
from tests.helpers import calibrate, covered, draw, ignore_small_cells, margin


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
