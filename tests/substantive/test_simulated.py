import numpy as np
import pytest
from pandas.testing import assert_frame_equal

from fair_mapie.substantive import SimulatedDecisionMaker, analyze_study
from tests.substantive.pets import run
from tests.substantive.simulation import SKILLS, aided_accuracy, simulate, true_max_ror

PLANTED = [[1], [4]]


@pytest.fixture(scope="module")
def large():
    return simulate(PLANTED, SKILLS, 2000, seed=0, repeats=2)


def test_accuracies_follow_the_stated_model(large):
    accuracy = large.groupby(["arm", "group"])["correct"].mean().unstack()
    aided = [aided_accuracy(SKILLS[g], size) for g, (size,) in enumerate(PLANTED)]
    four_errors = 4 * np.sqrt(0.25 / 1000)
    np.testing.assert_allclose(accuracy, [SKILLS[:2], aided], atol=four_errors)


def test_answers_on_one_item_are_correlated_as_stated(large):
    unaided = large.query("arm == 'control' and group == 0")
    first, second = unaided["correct"].to_numpy().reshape(2, -1)
    # Both must reuse the item's number, each with the chance 0.5.
    assert np.corrcoef(first, second)[0, 1] == pytest.approx(0.25, abs=4 / 1000**0.5)


@pytest.mark.parametrize("adjust_adoption", [False, True])
def test_a_planted_max_ror_is_recovered(large, adjust_adoption):
    result = analyze_study(large, adjust_adoption=adjust_adoption)
    # Four logits, each from 2,000 trials with p(1 - p) of at least 0.2.
    three_errors = 3 * np.sqrt(4 / (2000 * 0.2))
    planted = np.log1p(true_max_ror(PLANTED, SKILLS))
    assert np.log1p(result.max_ror["marginal"]) == pytest.approx(
        planted, abs=three_errors
    )
    assert result.p_value["marginal"] < 0.05


@pytest.mark.parametrize(
    ("sizes", "skills"),
    [([[2], [2]], [0.4, 0.4]), (PLANTED, SKILLS)],
    ids=["0", "1.27"],
)
def test_the_interval_holds_the_planted_value(sizes, skills):
    truth, n_runs, held = true_max_ror(sizes, skills), 60, 0
    for seed in range(n_runs):
        result = analyze_study(simulate(sizes, skills, 100, seed, repeats=2))
        low, high = result.max_ror_interval.loc["marginal"]
        held += low <= truth <= high
    # The benchmark has the runs that it takes to tell 90% from 95%.
    assert held / n_runs >= 0.95 - 3 * np.sqrt(0.95 * 0.05 / n_runs)


def test_a_seed_fixes_the_answers_even_in_threads():
    def answers(seed, **changes):
        return run(SimulatedDecisionMaker(random_state=seed), repeats=3, **changes)

    assert_frame_equal(answers(0), answers(0, max_concurrency=4))
    assert not answers(0).equals(answers(1))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"skill": 1.0}, "skill"),
        ({"skill": {"a": 0.5, "b": np.nan}}, "skill"),
        ({"skill": {"a": 0.5}}, "none for the group 'b'"),
        ({"reliance": 0}, "reliance"),
        ({"consistency": 1}, "consistency"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        run(SimulatedDecisionMaker(**settings))
