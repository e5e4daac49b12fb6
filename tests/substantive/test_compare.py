import numpy as np
import pytest
from scipy import stats

from fair_mapie.partitions import Backward, ByGroup, EqualSetSize
from fair_mapie.substantive import StudyDisplay, analyze_study, run_study
from tests.substantive import emotions
from tests.substantive.simulation import PAIRED, check_comparison, paired_trials


def analyze(accuracy, n_clusters=2000):
    trials = paired_trials(accuracy, n_clusters, np.random.default_rng(0))
    return analyze_study(trials, adjust_adoption=False)


def test_the_interval_is_a_paired_t_interval_over_clusters():
    trials = paired_trials(PAIRED["one group loses"], 200, np.random.default_rng(0))
    table = analyze_study(trials, adjust_adoption=False).compare("a", "b").accuracy
    for group, rows in trials.groupby("group"):
        means = rows.pivot_table("correct", "item", "arm")
        changes = means["b"] - means["a"]
        error = np.sqrt(stats.sem(changes) ** 2 + 2 / (len(rows) / 3) ** 2)
        bounds = stats.t.interval(0.95, len(changes) - 1, changes.mean(), error)
        expected = [means["a"].mean(), means["b"].mean(), changes.mean(), *bounds]
        np.testing.assert_allclose(table.loc[group], expected)


@pytest.mark.parametrize("scenario", ["all alike", "one group loses"])
def test_intervals_hold_in_simulation(scenario):
    n_runs = 60
    runs = [check_comparison(PAIRED[scenario], 200, seed) for seed in range(n_runs)]
    three_errors = 3 * np.sqrt(0.95 * 0.05 / n_runs)
    assert np.all(np.mean(runs, axis=0) >= 0.95 - three_errors)


def test_the_change_in_max_ror_is_paired_too():
    result = analyze([[0.5, 0.5], [0.7, 0.55], [0.7, 0.57]])
    forth, back = result.compare("a", "b").max_ror, result.compare("b", "a").max_ror
    assert forth["change"] == pytest.approx(result.max_ror["b"] - result.max_ror["a"])
    assert forth["low"] < forth["change"] < forth["high"] < 0
    assert back["low"] == pytest.approx(-forth["high"])
    # The two arms' own intervals overlap, and so couldn't show this.
    assert (
        result.max_ror_interval.loc["b", "high"]
        > result.max_ror_interval.loc["a", "low"]
    )


@pytest.mark.parametrize(
    ("after", "reading"),
    [
        ([0.6, 0.6], "'b' is more equal only because 0 lost"),
        ([0.7, 0.7], "'b' is better for 1."),
        ([0.65, 0.65], "'b' is better for 1, and worse for 0."),
        ([0.7, 0.55], "'b' is worse for 1."),
        ([0.7, 0.6], "No group is shown to gain or to lose."),
        ([0.698, 0.6], "the lower maxROR is no improvement"),
    ],
)
def test_a_loss_is_never_called_fairness(after, reading):
    comparison = analyze([[0.5, 0.5], [0.7, 0.6], after], 1000).compare("a", "b")
    assert reading in repr(comparison)
    assert comparison.levels_down == ("more equal" in reading)


def test_the_text_and_the_plot_name_harmed_groups():
    accuracy = [[0.5, 0.5, 0.5], [0.6, 0.4, 0.5], [0.6, 0.6, 0.6]]
    trials = paired_trials(accuracy, 600, np.random.default_rng(0))
    one_answer = trials.query("arm == 'a' and group == 2 and correct == 1").index[0]
    trials.loc[one_answer, "correct"] = 0
    result = analyze_study(trials, adjust_adoption=False)
    assert repr(result).endswith(")\n'a' harms 1; may harm 2.")
    assert f"{result.gain.loc['a', 0]:+.3f}" in repr(result)
    ax = StudyDisplay(result).plot().ax_
    harmful, helpful = (label.get_text() for label in ax.get_yticklabels())
    assert harmful.endswith("harms 1; may harm 2")
    assert "harm" not in helpful
    shown = [float(text.get_text().replace("\N{MINUS SIGN}", "-")) for text in ax.texts]
    np.testing.assert_allclose(shown, 100 * np.ravel(result.gain.T), atol=0.051)


def test_against_control_the_change_is_the_gain():
    result = analyze(PAIRED["one group loses"], 200)
    comparison = result.compare("control", "b")
    np.testing.assert_allclose(comparison.accuracy["change"], result.gain.loc["b"])
    np.testing.assert_allclose(
        comparison.accuracy[["low", "high"]], result.gain_interval.loc["b"]
    )
    assert comparison.max_ror["change"] == pytest.approx(result.max_ror["b"])
    for arms in ("a", "a"), ("a", "c"):
        with pytest.raises(ValueError, match="two different arms among 'control', 'a'"):
            result.compare(*arms)


def test_on_stored_answers_equal_size_takes_from_women(shared_data):
    data = emotions.read_emotions(shared_data)
    calibration, test = (data[data["part"] == p] for p in ("calibration", "test"))
    methods = {"by_group": ByGroup(), "equal": EqualSetSize(), "backward": Backward()}
    sets = {
        name: emotions.classifier(partition)
        .fit(
            emotions.probabilities(calibration),
            calibration["label"],
            sensitive_features=calibration["sex"],
        )
        .predict_mask(emotions.probabilities(test), sensitive_features=test["sex"])
        for name, partition in methods.items()
    }
    trials = run_study(
        test.index,
        test["label"],
        sets,
        emotions.StoredAnswers(data),
        sensitive_features=test["sex"],
        labels=emotions.LABELS,
        coverage=0.9,
        cache=None,
        difficulty="by_group",
        progress=False,
    )
    trials["respondent"] = test["respondent"].to_numpy()[trials["item"]]
    result = analyze_study(trials, cluster="respondent")
    assert "only because 'female' lost" in repr(result.compare("by_group", "equal"))
    assert "'backward' harms 'female'" in repr(result)
