import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fair_mapie.metrics import coverage_group_min
from tests.helpers import covered, draw

PROBA, Y, GROUPS = draw(np.random.default_rng(0), 600, 3, 3)
MASK = PROBA > 0.2
KEPT = GROUPS != 2
SAS_ZERO = 5.397605346934028e-79


@pytest.mark.parametrize("scale", [1e-100, 1, 1e100])
def test_a_negligible_weight_is_zero_at_any_scale(scale):
    weights = scale * np.where(KEPT, 1, SAS_ZERO)
    given = weights.copy()
    mask = MASK & KEPT[:, None]
    found = coverage_group_min(Y, mask, sensitive_features=GROUPS, sample_weight=given)
    hits = covered(MASK, Y)
    assert found == pytest.approx(min(hits[group == GROUPS].mean() for group in (0, 1)))
    assert_array_equal(given, weights)
