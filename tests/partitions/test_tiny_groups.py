"""Groups that are too small to give any row to learning."""

import numpy as np
from numpy.testing import assert_array_equal

from fair_mapie.conformity_scores import LAC
from fair_mapie.partitions import Calibration, EqualSetSize
from fair_mapie.partitions._equal_size.partition import without_tiny_groups
from tests.helpers import draw

# Group 0 has 10 rows. Group 2 has 25, and so under 19 once those ten are gone.
GROUPS = np.repeat([[0, 2], [1, 2], [1, 3]], [10, 15, 75], axis=0)
ROWS = np.arange(100)


def calibration():
    rng = np.random.default_rng(0)
    proba, y, _ = draw(rng, 100)
    keys = list(range(5)), list(range(4))
    return Calibration(proba, y, GROUPS, *keys, LAC(), np.array([0.9]), rng)


def test_a_group_that_the_dropped_rows_leave_tiny_is_dropped_too():
    assert_array_equal(without_tiny_groups(calibration(), ROWS), ROWS[25:])


def test_rows_that_a_tiny_group_keeps_count_in_no_other_group():
    partition = EqualSetSize(intersect=False)
    partition.small_groups_ = []
    cells = partition.learn(calibration(), ROWS).count_in(ROWS, GROUPS)
    assert_array_equal(cells[:10], [[0, -1]] * 10)
    assert_array_equal(cells[10:], GROUPS[10:])
