"""`EqualSetSize` says so if a gap stays, or if closing it helps nobody."""

import numpy as np
import pytest

from fair_mapie.exceptions import SizeGapWarning
from fair_mapie.partitions import EqualSetSize
from fair_mapie.partitions._equal_size.solver import OffsetProblem
from tests.helpers import calibrate, draw

BLIND = EqualSetSize("marginal", blind=True, intersect=False)


def use_difficulty_alone(monkeypatch, weight):
    """Replace the solver by one that ignores the groups."""

    def solve(problem):
        return np.append(np.zeros(problem._features.shape[1] - 1), weight)

    monkeypatch.setattr(OffsetProblem, "solve", solve)


def test_one_attributes_tiny_groups_hide_no_gap_of_another(monkeypatch):
    use_difficulty_alone(monkeypatch, 0)
    proba, y, sex = draw(np.random.default_rng(0), 4000, 20)
    # Three confident rows make a far larger gap by origin, which chance could explain.
    origin = np.zeros(4000, dtype=int)
    origin[np.argsort(proba.max(axis=1))[-3:]] = 1
    message = "most of the gap.*run from .* for .*sex.* to .*sex.*100% of the way"
    with pytest.warns(SizeGapWarning, match=message):
        calibrate(proba, y, {"origin": origin, "sex": sex}, partition=BLIND)


def test_a_rule_that_gives_every_group_larger_sets_says_so(monkeypatch):
    proba, y, _ = draw(np.random.default_rng(1), 4000, 20)
    groups = np.arange(4000) % 2
    use_difficulty_alone(monkeypatch, -20)
    forced = EqualSetSize("marginal", blind=True, max_gap=0)
    with pytest.warns(SizeGapWarning, match="helps no group"):
        clf = calibrate(proba, y, groups, partition=forced)
    plain = calibrate(proba, y).predict_mask(proba)
    assert clf.predict_mask(proba).sum() > 1.05 * plain.sum()
    # The default takes little of so bad a solution, and has nothing to warn of.
    clf = calibrate(proba, y, groups, partition=BLIND)
    assert clf.predict_mask(proba).sum() < 1.05 * plain.sum()


@pytest.mark.filterwarnings("ignore::fair_mapie.exceptions.SizeCapWarning")
@pytest.mark.parametrize("seed", range(5))
def test_a_budget_without_a_gap_gives_no_warning(seed):
    rng = np.random.default_rng(seed)
    proba, y, _ = draw(rng, 1000, 50, n_groups=1)
    partition = EqualSetSize("marginal", blind=True, mean_size=3)
    clf = calibrate(proba, y, rng.integers(4, size=1000), partition=partition)
    # Four groups of 250 rows, whose sizes vary by about a label.
    assert clf.partition_.expected_gap_ < 8 / np.sqrt(250)
