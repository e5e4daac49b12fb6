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
        pytest.param((0.9, 5.0, 0.1), 0, id="fairer at the size limit"),
        pytest.param((0.9, 5.1, 0.0), 1, id="useless sets"),
        pytest.param((0.8, 1.0, 0.0), 1, id="covers too little"),
        pytest.param((0.9, 1.0, np.nan), 1, id="NaN"),
        pytest.param((0.9, 4.1, 0.5), 1, id="a tie goes to the smaller sets"),
    ],
)
def test_the_rule(rival, winner):
    assert SelectFairest(0.89)(results(rival, (0.9, 4.0, 0.5))) == winner


def test_its_settings():
    table = results((0.9, 4, 1), (0.95, 6, 0))
    assert SelectFairest(0.89)(table) == 0
    assert SelectFairest(0.89, size_tolerance=0.5)(table) == 1
    assert SelectFairest(0.89, coverage="coverage_group_min")(table) == 1


def test_no_winner_is_an_error_with_the_table():
    with pytest.raises(ValueError, match="(?s)No candidate.*0.85.*method 1"):
        SelectFairest(0.89)(results((0.85, 4, 1), (np.nan, 4, 1)))
    with pytest.raises(ValueError, match="fairness_scorers"):
        SelectFairest(0.89)({"mean_test_score": [0.9]})
    with pytest.raises(ValueError, match="min_coverage"):
        SelectFairest(89)
