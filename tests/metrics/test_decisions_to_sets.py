"""A column of decisions, read as sets."""

import numpy as np
import pandas as pd
import pytest

from fair_mapie.inspection import audit
from fair_mapie.metrics import decisions_to_sets, singleton_error, singleton_rate

NAMES = {"approve": 0, "decline": 1}


@pytest.mark.parametrize(
    ("good", "bad"), [(0, 1), (1, 0), (True, False), (2, 1), ("repaid", "default")]
)
@pytest.mark.parametrize("container", [list, np.array, pd.Series, pd.Categorical])
def test_metrics_and_audit_count_the_wrong_decisions(good, bad, container):
    rng = np.random.default_rng(0)
    decisions = rng.choice(["approve", "decline", "refer"], 200, p=[0.6, 0.1, 0.3])
    is_good = rng.random(200) < 0.8
    y = np.where(is_good, good, bad)
    names = {"approve": good, "decline": bad}
    sets = decisions_to_sets(container(decisions), names, deferred="refer")

    is_decided = decisions != "refer"
    error = np.mean(((decisions == "approve") != is_good)[is_decided])
    assert singleton_rate(y, sets) == is_decided.mean()
    assert singleton_error(y, sets) == pytest.approx(error)
    assert singleton_error(y, sets.to_numpy()) == pytest.approx(error)
    result = audit(y, sets, sensitive_features=["F", "M"] * 100)
    assert result.overall["singleton_error"] == pytest.approx(error)


def test_a_list_keeps_its_order_and_a_series_its_index():
    decisions = pd.Series([1, -1, 0], index=[7, 5, 6])
    sets = decisions_to_sets(decisions, [1, 0], deferred=-1)
    expected = {1: [True, True, False], 0: [False, True, True]}
    pd.testing.assert_frame_equal(sets, pd.DataFrame(expected, index=[7, 5, 6]))


def test_several_decisions_may_mean_the_same():
    names = {"fast": 0, **NAMES}
    sets = decisions_to_sets(
        ["fast", "approve", "?", "hold"], names, deferred=["?", "hold"]
    )
    assert sets.to_numpy().tolist() == [[True, False]] * 2 + [[True, True]] * 2


@pytest.mark.parametrize(
    ("decisions", "labels", "message"),
    [
        (["approve", "Refer", "void"], NAMES, "holds 'Refer', 'void'"),
        (["approve"], [0, 1], "holds 'approve'.*as a dict"),
        (["approve", None, " ", np.nan], NAMES, r"position\(s\) 1, 2, 3"),
        (["approve"], {"approve": 0}, "at least two labels"),
        (["approve"], {**NAMES, "refer": 1}, "'refer' is in both"),
    ],
)
def test_errors_name_the_cause(decisions, labels, message):
    with pytest.raises(ValueError, match=message):
        decisions_to_sets(decisions, labels, deferred="refer")
