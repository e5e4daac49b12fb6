import numpy as np
import pytest

from fair_mapie.model_selection import SelectFairest


def results(*candidates):
    coverage, size, gap = np.transpose(candidates)
    return {
        "mean_test_coverage": coverage,
        "mean_test_coverage_group_min": coverage - gap / 10,
        "mean_test_neg_mean_set_size": -size,
        "mean_test_neg_set_size_difference": -gap,
        "params": [{"name": f"method {i}"} for i in range(len(gap))],
    }


@pytest.mark.parametrize(
    ("rival", "winner"),
    [
        pytest.param((0.9, 4.3, 0.1), 0, id="the gap is worth its price"),
        pytest.param((0.9, 4.6, 0.0), 1, id="the gap is too dear"),
        pytest.param((0.9, 3.0, 1.2), 0, id="far smaller sets"),
        pytest.param((0.8, 1.0, 0.0), 1, id="covers too little"),
        pytest.param((0.9, 1.0, np.nan), 1, id="NaN"),
        pytest.param((0.9, 4.25, 0.25), 1, id="a tie goes to the smaller sets"),
    ],
)
def test_the_rule(rival, winner):
    assert SelectFairest(0.89)(results(rival, (0.9, 4.0, 0.5))) == winner


@pytest.mark.parametrize(
    ("settings", "winner"),
    [
        ({}, 1),
        ({"gap_weight": 0}, 0),
        ({"gap_weight": 5}, 2),
        ({"gap_weight": 100}, 3),
        ({"gap_weight": np.inf}, 2),
        ({"gap_weight": np.inf, "size_tolerance": 0.5}, 3),
        ({"size_tolerance": 0.01}, 0),
        ({"max_gap": 0.5}, 1),
        ({"max_gap": 0.01}, 3),
        ({"coverage": "coverage_group_min"}, 3),
        ({"gap": "coverage_group_min"}, 2),
    ],
)
def test_its_settings(settings, winner):
    table = results((0.9, 4, 1), (0.9, 4.2, 0.4), (0.9, 5, 0.11), (0.95, 6, 0))
    assert SelectFairest(0.89, **settings)(table) == winner


@pytest.mark.parametrize("settings", [{}, {"gap_weight": np.inf}, {"gap": "coverage"}])
def test_full_sets_never_win(settings):
    table = results((1, 2, 0), (0.9, 1.7, 0.4))
    assert SelectFairest(0.89, **settings)(table) == 0
    table["mean_test_neg_full_set_rate"] = np.array([-1, -0.7])
    assert SelectFairest(0.89, **settings)(table) == 1


def test_no_winner_is_an_error_with_the_table():
    with pytest.raises(ValueError, match="(?s)No candidate.*0.85.*method 1"):
        SelectFairest(0.89)(results((0.85, 4, 1), (np.nan, 4, 1)))
    with pytest.raises(ValueError, match="fairness_scorers"):
        SelectFairest(0.89)({"mean_test_score": [0.9]})
    with pytest.raises(ValueError, match="min_coverage"):
        SelectFairest(89)
    with pytest.raises(ValueError, match="No candidate.*a gap within 0.1"):
        SelectFairest(0.89, max_gap=0.1)(results((0.9, 4, 1)))
    with pytest.raises(ValueError, match="max_gap limits a gap"):
        SelectFairest(0.89, max_gap=0.1, gap="coverage")


def test_the_typical_size_is_the_cost_where_it_was_recorded():
    # The second closes the gap by giving easy cases as many labels as hard ones.
    table = results((0.9, 4.0, 0.5), (0.9, 4.1, 0.0))
    assert SelectFairest(0.89)(table) == 1
    table["mean_test_neg_typical_set_size"] = np.array([-3.0, -4.1])
    assert SelectFairest(0.89)(table) == 0
