import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fair_mapie import FairConformalClassifier
from fair_mapie._core.ranks import required_rank, rows_needed
from fair_mapie.exceptions import SmallCellWarning
from fair_mapie.partitions import (
    BasePartition,
    ByGroup,
    ByGroupAndLabel,
    ByLabel,
    Marginal,
)
from tests.helpers import PassThrough, calibrate, coverage_margin, covered, draw


def test_ranks_are_exact_at_every_percent():
    counts = np.arange(2000)
    for percent in range(1, 100):
        expected = [-(-(n + 1) * percent // 100) for n in range(2000)]
        for level in (percent / 100, 1 - (100 - percent) / 100):
            assert_array_equal(np.ceil(required_rank(counts, level)), expected)
            assert rows_needed(level) == np.argmax(expected <= counts)


def test_a_small_cell_is_infinite_and_one_warning_names_it():
    proba, y, _ = draw(np.random.default_rng(0), 22)
    groups = ["nine"] * 9 + ["eight"] * 8 + ["five"] * 5
    with pytest.warns(SmallCellWarning, match="9 rows.*'eight', 'five' have 8, 5") as w:
        clf = calibrate(proba, y, groups, partition=ByGroup())
    assert len(w) == 1
    assert clf.partition_.to_frame().to_dict("list") == {
        "cell": ["eight", "five", "nine"],
        "confidence_level": [0.9] * 3,
        "count": [8, 5, 9],
        "threshold": [np.inf, np.inf, covered(1 - proba, y)[:9].max()],
    }
    assert clf.predict_mask(proba, sensitive_features=groups)[9:].all()


class ByConfidence(BasePartition):
    def __init__(self, assign=None):
        self.assign = assign

    def get_cells(self):
        return ["unsure", "sure"]

    def assign_cells(self, proba, groups):
        return self.assign(proba.max(axis=1, keepdims=True))


def test_a_users_partition_covers_in_each_cell():
    rng = np.random.default_rng(0)
    clf = calibrate(*draw(rng, 8000), partition=ByConfidence(lambda top: top > 0.6))
    proba, y, _ = draw(rng, 8000)
    hits, sure = covered(clf.predict_mask(proba), y), proba.max(axis=1) > 0.6
    for rows, n in zip([~sure, sure], clf.partition_.counts_, strict=True):
        assert abs(hits[rows].mean() - 0.9) < coverage_margin(0.9, n, rows.sum())


@pytest.mark.parametrize(
    ("partition", "message"),
    [
        ("by_sex", "partition must be one of"),
        (ByGroup, "an instance"),
        (ByConfidence(lambda top: top), "must return integers"),
        (ByConfidence(lambda top: top[:, 0] > 0.5), "shape"),
        (ByConfidence(lambda top: -(top > 0.5).astype(int)), "from 0 to 1"),
        (ByConfidence(lambda top: top > np.median(top)), "another in a batch"),
    ],
)
def test_bad_partitions_are_refused(partition, message):
    with pytest.raises((ValueError, TypeError), match=message):
        calibrate(*draw(np.random.default_rng(0), 50), partition=partition)


@pytest.mark.parametrize("parent", [Marginal, ByGroup, ByLabel, ByGroupAndLabel])
def test_a_subclass_of_a_built_in_partition_gets_its_own_cells(parent):
    class Merged(parent):
        uses_groups = True

        def get_cells(self):
            return ["0 and 1", "2"]

        def assign_cells(self, proba, groups):
            return groups[:, None] // 2

    proba, y, groups = draw(np.random.default_rng(0), 900, n_groups=3)
    own = calibrate(proba, y, groups, partition=Merged())
    merged = calibrate(proba, y, groups // 2, partition="by_group")
    for method in ("predict_mask", "p_values"):
        assert_array_equal(
            getattr(own, method)(proba, sensitive_features=groups),
            getattr(merged, method)(proba, sensitive_features=groups // 2),
        )
    folds = FairConformalClassifier(PassThrough(5), Merged(), cv=2)
    assert (
        "nothing is proved" in folds.fit(proba, y, sensitive_features=groups).guarantee_
    )
