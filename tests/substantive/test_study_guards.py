"""Studies whose items or replies would make the analysis silently wrong."""

import zlib

import numpy as np
import pandas as pd
import pytest

from fair_mapie.substantive import analyze_study, count_requests, run_study


class CoinOfThePrompt:
    def prepare(self, question):
        return [question.item, question.prediction_set]

    def answer(self, request):
        return zlib.crc32(repr(request).encode()) % 7 % 2


def study(rows, maker=None, items=None, groups=None):
    return run_study(
        [f"item {row}" for row in rows] if items is None else items,
        rows // 2 % 2,
        {"marginal": np.ones((len(rows), 2), dtype=bool)},
        maker or CoinOfThePrompt(),
        sensitive_features=rows % 2 if groups is None else groups,
        labels=[0, 1],
        coverage=0.9,
        cache=None,
        progress=False,
    )


def test_copies_of_items_add_no_evidence():
    once, often = (
        analyze_study(study(np.tile(np.arange(100), copies)), adjust_adoption=False)
        for copies in (1, 5)
    )
    pd.testing.assert_frame_equal(once.max_ror_interval, often.max_ror_interval)
    pd.testing.assert_frame_equal(once.gain_interval, often.gain_interval)


@pytest.mark.parametrize("drop_first", [False, True])
def test_one_hot_copies_of_the_label_are_refused(drop_first):
    y = np.arange(60) % 4
    dummies = pd.get_dummies(y, prefix="is", drop_first=drop_first)
    params = {
        "y_true": y,
        "sets": {"marginal": np.ones((60, 4), dtype=bool)},
        "decision_maker": CoinOfThePrompt(),
        "sensitive_features": np.arange(60) // 30,
        "labels": range(4),
        "coverage": 0.9,
        "cache": None,
    }
    with pytest.raises(ValueError, match="with [23] more, gives away"):
        count_requests(dummies.assign(age=range(60)), **params)
    assert count_requests(dummies[["is_1"]].assign(age=range(60)), **params) == 120


def test_nan_is_no_answer():
    maker = CoinOfThePrompt()
    maker.answer = lambda request: np.nan
    with pytest.raises(TypeError, match="raise if it has none"):
        study(np.arange(8), maker)


def test_a_missing_value_does_not_hide_a_leaked_label():
    rows = np.arange(40)
    with pytest.raises(ValueError, match="gives away"):
        study(rows, items={"copy": [np.nan, *(rows[1:] // 2 % 2)]})


def test_ordered_groups_keep_their_order():
    rows = np.arange(200)
    ages = pd.Categorical.from_codes(rows % 2, ["young", "old", "none"], ordered=True)
    ordered, plain = (
        analyze_study(study(rows, groups=groups), adjust_adoption=False).gain
        for groups in (ages, list(ages))
    )
    pd.testing.assert_frame_equal(ordered, plain[["young", "old"]])
