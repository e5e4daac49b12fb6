"""The watch on each group, against its definition and its promise."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy.special import expit, logit
from scipy.stats import bernoulli, binom

from fair_mapie.exceptions import MissingAttributeWarning, NewLabelWarning
from fair_mapie.inspection import MonitorDisplay, _monitor, audit, monitor
from fair_mapie.metrics import decisions_to_sets
from tests.benchmarks import bench_monitor
from tests.benchmarks.bench_monitor import CAP, watch


def display_of(y, sets=None, **params):
    if sets is None:
        sets = np.tile([True, False], (len(y), 1))
    ax = Figure().subplots()
    return MonitorDisplay.from_predictions(y, sets, labels=[0, 1], ax=ax, **params)


@pytest.mark.parametrize(
    ("params", "n_shares"),
    [({}, 2), ({"intersect": False}, 3), ({"intersect": False, "max_error": 0.3}, 6)],
)
def test_the_evidence_is_a_mixture_of_likelihood_ratios(monkeypatch, params, n_shares):
    monkeypatch.setattr(_monitor, "_BLOCK_ROWS", 7)
    rng = np.random.default_rng(0)
    y = rng.choice([0, 1, np.nan], 100, p=[0.4, 0.4, 0.2])
    a = rng.integers(2, size=100)
    params = {"sensitive_features": {"a": a, "b": a}, "false_alarm": 0.1, **params}
    display = display_of(y, confidence_level=0.9, **params)

    rows = np.flatnonzero((a == 0) & ~np.isnan(y))
    prior = -np.diff((1 + np.arange(101) / 100) ** -0.15)[rows]
    rates = expit(logit(0.1) + np.array([[0.1], [0.2], [0.4], [0.8], [1.6]]))
    ratios = bernoulli.pmf(y[rows], rates) / bernoulli.pmf(y[rows], 0.1)
    expected = [
        sum(prior[s] * ratios[:, s : t + 1].prod(axis=1).mean() for s in range(t + 1))
        for t in range(len(rows))
    ]
    expected = pd.Series(expected, rows) * 0.1 / n_shares
    pd.testing.assert_series_equal(np.exp(display.log_evidence[1]), expected, atol=0)
    assert display.table["first_row"][1] == expected.index[expected >= 1][0]
    sets = np.tile([True, False], (100, 1))
    result = monitor(y, sets, labels=[0, 1], confidence_level=0.9, **params)
    pd.testing.assert_frame_equal(result, display.table)


@pytest.mark.parametrize("groups", [np.arange(3000) % 5, np.arange(3000) // 200])
def test_groups_at_their_cap_keep_to_the_chance_of_a_false_alarm(groups):
    runs = np.random.default_rng(0).random((100, len(groups))) < CAP
    n_alarms = sum(watch(run, groups, false_alarm=0.2)["alarm"].any() for run in runs)
    assert n_alarms <= binom.ppf(0.999, 100, 0.2)


def test_later_rows_and_groups_change_no_earlier_evidence():
    y = np.random.default_rng(0).random(900) < 0.3
    groups = np.arange(900) // 100
    early, late = (
        display_of(y[:n], sensitive_features=groups[:n], confidence_level=0.9)
        for n in (250, 900)
    )
    assert early.table["alarm"].any()
    for before, after in zip(early.log_evidence, late.log_evidence[:4], strict=True):
        pd.testing.assert_series_equal(before, after[: len(before)])


def test_an_alarm_stays_after_the_rise_has_passed():
    missed = np.arange(5000) < 50
    early, late = (watch(missed[:n], ["F"] * n) for n in (50, 5000))
    assert late["alarm"].all()
    assert late["first_row"].equals(early["first_row"])


def test_a_late_rise_is_seen_sooner_than_by_mapie():
    rng = np.random.default_rng(0)
    peers = {"MAPIE": bench_monitor.FastMapie()}
    delay = bench_monitor.delay(rng, peers, 10_000, 0.2, 0.1, n_runs=7)
    assert 0 < delay["ratio"] <= 1 / 3


def test_each_decision_is_held_to_its_own_cap_as_in_the_audit():
    rng = np.random.default_rng(0)
    decisions = rng.choice(["approve", "decline", "refer"], 6000)
    sex = pd.Series(rng.choice(["F", "M"], 6000), name="sex")
    has_risen = (sex == "F") & (np.arange(6000) >= 3000)
    y = rng.random(6000) < np.where(decisions == "approve", 0.05 + 0.3 * has_risen, 0.6)
    sets = decisions_to_sets(
        decisions, {"approve": False, "decline": True}, deferred="refer"
    )
    result = monitor(y, sets, sensitive_features=sex, max_error={False: 0.1, True: 0.5})

    by_group = result[result["attribute"] == "sex"]
    expected = audit(y, sets, sensitive_features=sex).by_decision
    assert by_group["count"].tolist() == expected["count"].tolist()
    np.testing.assert_allclose(by_group["error_rate"], expected["decision_error"])
    (alarm,) = by_group[by_group["alarm"]].itertuples()
    assert (alarm.target, alarm.group) == ("max_error[False]", "F")
    row = alarm.first_row
    assert (has_risen[row], decisions[row], y[row]) == (True, "approve", True)
    only = monitor(y, sets, sensitive_features=sex, max_error={True: 0.5})
    assert set(only["target"]) == {"max_error[True]"}


@pytest.mark.parametrize("blank", [None, np.nan, pd.NA, "", "?"])
def test_rows_without_an_outcome_are_skipped_but_keep_their_position(blank):
    y = pd.Series([blank] * 100 + ["yes"] * 50, index=range(500, 650))
    params = {"sensitive_features": ["F"] * 150, "max_error": 0.1}
    result = monitor(y, [{"no"}] * 150, labels=["no", "yes"], **params)
    assert result["count"].tolist() == [50, 50, 0, 0]
    assert 100 < result["first_row"][1] < 150


def test_a_table_without_any_outcome_has_no_alarm():
    display = display_of([None, None], sensitive_features=["F", "M"], max_error=0.1)
    assert display.table["count"].tolist() == [0] * 6
    assert not display.table["alarm"].any()


@pytest.mark.parametrize(
    ("intersect", "counts"), [(True, [4, 1, 1, 1]), (False, [4, 2, 1, 2, 2])]
)
def test_a_row_counts_for_the_attributes_that_it_has(intersect, counts):
    attributes = {"sex": ["F", "F", "M", None], "age": [1, 2, 1, 2]}
    with pytest.warns(MissingAttributeWarning):
        result = watch(np.zeros(4), attributes, intersect=intersect)
    assert result["count"].tolist() == counts


def test_a_new_label_is_a_miss():
    with pytest.warns(NewLabelWarning):
        result = watch(np.array([0, 2]), ["F", "M"])
    assert result["error_rate"].tolist() == [0.5, 0, 1]


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({}, "nothing to watch"),
        ({"confidence_level": 90}, "confidence_level"),
        ({"max_error": {"1": 0.1}}, "names the label '1'"),
        ({"max_error": 0.1, "false_alarm": 5}, "false_alarm"),
        ({"max_error": 0.1, "sensitive_features": ["F"]}, "has 1 rows"),
    ],
)
def test_bad_arguments_are_refused(params, message):
    with pytest.raises(ValueError, match=message):
        monitor([0, 1], [{0}, {1}], **{"sensitive_features": ["F", "M"], **params})


def test_the_plot_names_a_group_that_nears_an_alarm_first():
    y = np.arange(60) == 59
    display = display_of(y, sensitive_features=np.arange(60) % 30, confidence_level=0.9)
    names = [text.get_text() for text in display.ax_.get_legend().get_texts()]
    assert not display.table["alarm"].any()
    assert [name.split("\n")[0] for name in names[1:3]] == ["All rows", "group: 29"]


def test_the_plot_of_thirty_groups_names_the_first_alarms():
    groups = np.array([f"${i:02}^" for i in range(30)])[np.arange(3000) % 30]
    y = np.arange(3000) % 30 < 9
    display = display_of(y, sensitive_features=groups, confidence_level=0.6)
    names = [text.get_text() for text in display.ax_.get_legend().get_texts()]
    assert names[1] == "group: \\$00^\nconfidence_level"
    assert names[6:] == ["22 more with no alarm", "4 more with an alarm"]
    display.figure_.draw_without_rendering()


def test_a_cap_of_0_raises_an_alarm_at_the_first_such_decision():
    sets = np.tile([True, False], (100, 1))
    sets[41] = [False, True]
    y = np.where(sets[:, 1], np.nan, 0)
    params = {"sensitive_features": ["F", "M"] * 50, "labels": [0, 1]}
    result = monitor(y, sets, max_error={1: 0}, **params)
    assert result["first_row"].tolist() == [41, pd.NA, 41]


def test_pending_outcomes_leave_integer_labels_as_they_were():
    sets = pd.DataFrame({"0": [True] * 4, "1": [False] * 4})
    params = {"sensitive_features": list("FMFM"), "confidence_level": 0.9}
    result = monitor(pd.Series([0, 1, np.nan, 0]), sets, **params)
    assert result["error_rate"].tolist() == [1 / 3, 0, 1 / 2]
