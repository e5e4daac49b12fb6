"""The audit by decision, and the targets on it."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from fair_mapie.inspection import DeferralDisplay, LabelMetricsDisplay, audit
from tests.helpers import draw
from tests.inspection.simulation import Population

RNG = np.random.default_rng(0)
PROBA, Y, GROUPS = draw(RNG, 900, n_groups=3)
MASK = PROBA > 0.25
OLD = RNG.random(900) < 0.4
BOTH = {"no", "yes"}


def lender(**groups):
    """Return an audit's arguments. A group has its rows deferred, and for "no" and
    "yes" its right and its wrong decisions."""
    kinds = [("no", BOTH), ("no", {"no"}), ("yes", {"no"})]
    kinds += [("yes", {"yes"}), ("no", {"yes"})]
    rows = pd.DataFrame([(group, *kind) for group in groups for kind in kinds])
    rows = rows.loc[rows.index.repeat(np.ravel(list(groups.values())))]
    return {
        "sensitive_features": rows[0].to_numpy(),
        "y_true": rows[1].to_numpy(),
        "y_pred": rows[2].to_numpy(),
        "labels": ["no", "yes"],
    }


@pytest.mark.parametrize("control", [None, OLD], ids=["plain", "controlled"])
def test_by_decision_equals_a_plain_pandas_calculation(control):
    mask = MASK.copy()
    mask[GROUPS == 1, 3] = False
    result = audit(Y, mask, sensitive_features=GROUPS, control_features=control)

    rows = pd.DataFrame({"y": Y, "group": GROUPS, "control": control})
    rows["decision"] = np.where(mask.sum(axis=1) == 1, mask.argmax(axis=1), -1)
    keys = ["group"] if control is None else ["control", "group"]
    parts = {}
    for label in range(5):
        decided = rows["decision"] == label
        wrong = decided & (rows["y"] != label)
        table = rows.assign(n=1, decided=decided, wrong=wrong)
        parts[label] = table.groupby(keys)[["n", "decided", "wrong"]].sum()
    sums = pd.concat(parts, names=["decision"])
    sums = sums.reorder_levels(result.by_decision.index.names).sort_index()
    expected = pd.DataFrame(
        {
            "count": sums.decided,
            "decision_rate": sums.decided / sums.n,
            "decision_error": sums.wrong / sums.decided,
        }
    )
    assert (expected["count"] == 0).any()
    pd.testing.assert_frame_equal(result.by_decision[expected.columns], expected)

    for key, row in result.by_decision.dropna().iterrows():
        n, decided, wrong = sums.loc[key]
        for name, counts in {"rate": (decided, n), "error": (wrong, decided)}.items():
            ends = row[[f"decision_{name}_ci_low", f"decision_{name}_ci_high"]]
            assert_allclose(ends, stats.binomtest(*counts).proportion_ci(), atol=1e-9)
    for name in ["decision_rate", "decision_error"]:
        strata = expected[name].groupby([*keys[:-1], "decision"])
        gap, values = result.gaps.loc[name], result.by_decision[name]
        assert gap.difference == (strata.max() - strata.min()).max()
        assert values[gap.highest_group] - values[gap.lowest_group] == gap.difference


def test_attributes_apart_keep_their_own_decisions():
    attributes = pd.DataFrame({"site": GROUPS, "old": OLD})
    result = audit(Y, MASK, sensitive_features=attributes, intersect=False)
    for name, column in attributes.items():
        alone = audit(Y, MASK, sensitive_features=column)
        assert_allclose(result.by_decision.loc[name], alone.by_decision)


def test_copies_of_a_person_narrow_no_interval_of_a_decision():
    plain = audit(Y, MASK, sensitive_features=GROUPS)
    people = np.arange(900).repeat(4)
    copies = audit(
        Y[people], MASK[people], sensitive_features=GROUPS[people], groups=people
    )
    assert_allclose(copies.by_decision.iloc[:, 1:], plain.by_decision.iloc[:, 1:])


def test_unnamed_columns_are_not_taken_for_labels():
    table = audit(None, MASK, sensitive_features=GROUPS).by_decision
    assert table.index[0] == ("column 0", 0)
    assert "decision_error" not in table


@pytest.mark.parametrize(
    ("b", "verdict", "words"),
    [
        ((0, 990, 10, 990, 10), "met", 'closest call.*2.0% of the time for "a"'),
        ((0, 990, 10, 160, 40), "missed", '"yes" is wrong 20.0% of the time for "b"'),
        ((0, 990, 10, 10, 0), "undecided", '"yes" is wrong 0.0% of the time for "b"'),
        # What seems to be over the cap is named before what has hardly any rows.
        ((0, 940, 60, 1, 0), "undecided", '"no" is wrong 6.0% of the time for "b"'),
        ((0, 990, 10, 0, 0), "met", "^Target met"),
        ((0, 200, 0, 0, 0), "undecided", '"b" never gets "yes"'),
    ],
)
def test_the_verdict_on_a_cap(b, verdict, words):
    result = audit(**lender(a=(0, 980, 20, 990, 10), b=b), max_error=0.05)
    assert (result.verdict, result.passed) == (verdict, verdict == "met")
    assert re.search(words, result.reading[0])


@pytest.mark.parametrize(
    "target",
    [{"max_gap": {"decision_error": 0.3}}, {"min_ratio": {"decision_error": 0.3}}],
)
@pytest.mark.parametrize(("n_rows", "verdict"), [(200, "undecided"), (2000, "met")])
def test_a_decision_that_may_be_missing_by_chance_may_have_any_error(
    target, n_rows, verdict
):
    counts = (0, 900, 100, 900, 100)
    rows = lender(a=counts, b=counts, c=(0, n_rows * 9 // 10, n_rows // 10, 0, 0))
    assert audit(**rows, **target).verdict == verdict


def test_a_cap_holds_for_all_rows_too():
    groups = {f"g{i}": (0, 17, 3, 0, 0) for i in range(30)}
    target = audit(**lender(**groups), max_error={"no": 0.05}).targets.iloc[0]
    assert (target.verdict, target.group, target.value) == ("missed", "all", 0.15)


def test_a_rule_that_decides_nothing_is_not_praised():
    rows = lender(a=(2000, 0, 0, 0, 0), b=(2000, 0, 0, 0, 0))
    reading = audit(**rows, max_error=0.05).reading
    assert "no such decision is made in any row" in reading[0]
    assert reading[1].startswith("100.0% of the sets hold every label")


@pytest.mark.parametrize(
    "target",
    [
        {"max_error": {"yes": 0.05}},
        {"min_ratio": {("decision_rate", "yes"): 0.8}},
    ],
)
def test_a_target_for_a_decision_that_nobody_gets_doesnt_pass(target):
    declines_all = (0, 1000, 1000, 0, 0)
    result = audit(**lender(a=declines_all, b=declines_all), **target)
    assert (result.verdict, result.passed) == ("undecided", False)


def test_each_label_has_its_own_cap():
    rows = lender(a=(0, 900, 100, 400, 600), b=(0, 900, 100, 400, 600))
    assert audit(**rows, max_error={"no": 0.15}).passed
    result = audit(**rows, max_error={"yes": 0.1, "no": 0.05})
    assert result.targets.value.to_dict() == {
        "max_error[no]": 0.1,
        "max_error[yes]": 0.6,
    }
    for sentence, label in zip(result.reading, ["no", "yes"], strict=False):
        assert sentence.startswith(
            f'Target missed: the error of the decision "{label}"'
        )


@pytest.mark.parametrize(
    ("min_ratio", "verdicts", "ratios"),
    [
        ({"decision_rate": 0.8}, ["missed"], [0.5]),
        ({"decision_rate": 0.5}, ["undecided"], [0.5]),
        ({("decision_rate", "no"): 0.8}, ["met"], [0.95]),
        (
            {"decision_rate": 0.8, ("decision_rate", "yes"): 0.3},
            ["met"] * 2,
            [0.95, 0.5],
        ),
        ({"singleton_rate": 0.9}, ["missed"], [4300 / 5000]),
        ({("label_coverage", "yes"): 0.9}, ["met"], [1]),
    ],
)
def test_the_verdict_on_a_ratio(min_ratio, verdicts, ratios):
    rows = lender(a=(0, 4000, 0, 1000, 0), b=(700, 3800, 0, 500, 0))
    targets = audit(**rows, min_ratio=min_ratio).targets
    assert targets.verdict.tolist() == verdicts
    assert_allclose(targets.value, ratios)
    assert targets.index.is_unique


def test_the_four_fifths_rule_needs_no_outcomes_and_keeps_attributes_apart():
    rows = lender(a=(0, 4000, 0, 1000, 0), b=(0, 4500, 0, 500, 0))
    sex = rows["sensitive_features"]
    rows["sensitive_features"] = {"odd": np.arange(len(sex)) % 2, "sex": sex}
    result = audit(
        **rows | {"y_true": None}, intersect=False, min_ratio={"decision_rate": 0.8}
    )
    target = result.targets.loc["decision_rate_ratio"]
    assert (target.label, target.group) == ("yes", ("sex", "b"))
    assert '"yes" 10.0% of the time for sex "b", against 20.0%' in result.reading[0]


@pytest.mark.parametrize(
    "target", [{"max_error": 0.1}, {"min_ratio": {"decision_rate": 0.8}}]
)
def test_the_rows_that_would_tell_do_tell(target):
    def with_rows(times):
        counts = times * np.array([[0, 47, 3, 47, 3], [5, 47, 3, 43, 2]])
        return audit(**lender(a=counts[0], b=counts[1]), **target)

    needed = with_rows(1).targets.rows_needed.item()
    assert with_rows(int(np.ceil(needed / 200))).passed
    assert not with_rows(int(0.85 * needed / 200)).passed


def test_a_cap_or_a_ratio_at_the_truth_is_seldom_decided():
    population = Population([300, 3000], 2, coverage_gap=0.2, size_gap=0.2, n_rows=5)
    wrong = population.wrong_verdicts(60)
    assert wrong.mean().max() <= 0.05 + 2 * np.sqrt(0.05 * 0.95 / 60)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"max_error": 5}, "max_error == 5"),
        ({"max_error": {1: -0.1}}, "max_error for 1"),
        ({"max_error": {"1": 0.1}}, "names the label '1'"),
        ({"max_error": {}}, "empty dict"),
        ({"max_error": {1: 0.1}, "y_true": None}, "without the true labels"),
        ({"min_ratio": 0.8}, "must be a dict"),
        ({"min_ratio": {"set_size": 0.8}}, "A key of min_ratio"),
        ({"min_ratio": {"decision_rate": 80}}, "min_ratio for decision_rate"),
        ({"min_ratio": {("coverage", 1): 0.8}}, "not taken by label"),
        ({"min_ratio": {("decision_rate", 7): 0.8}}, "names the label 7"),
        ({"min_ratio": {("decision_rate", 1): 0.8}, "y_true": None}, "Pass labels="),
    ],
)
def test_a_bad_target_is_refused(changes, message):
    with pytest.raises((ValueError, TypeError), match=message):
        audit(**{"y_true": Y, "y_pred": MASK, "sensitive_features": GROUPS} | changes)


@pytest.mark.parametrize("source", ["categories", "labels"])
def test_ordered_labels_keep_their_order(source):
    order = ["none", "low", "mid", "high", "acute"]
    y = np.array(order)[Y]
    columns = np.arange(5)
    if source == "categories":
        # As an estimator gives them: the columns are sorted by name.
        y = pd.Categorical(y, order, ordered=True)
        columns = np.argsort(order)
    params = {
        "sensitive_features": {"site": GROUPS, "old": OLD},
        "labels": np.array(order)[columns],
        "intersect": False,
    }
    result = audit(y, MASK[:, columns], **params)
    by_position = audit(Y, MASK, **params | {"labels": None})
    for name in ["by_label", "by_decision"]:
        table = getattr(result, name)
        assert table.index.unique(level=1).tolist() == order
        assert_allclose(table, getattr(by_position, name))

    ticks = LabelMetricsDisplay(result.by_label.loc["old"]).plot().ax_[0]
    assert [text.get_text() for text in ticks.get_yticklabels()] == order
    panels = DeferralDisplay.from_predictions(y, PROBA[:, columns], **params).ax_
    assert [ax.get_title().split('"')[1] for ax in panels] == 2 * order


def test_a_mostly_wrong_decision_leads_the_reading_though_no_group_differs():
    counts = (0, 985, 15, 95, 155)
    reading = audit(**lender(a=counts, b=counts)).reading
    assert '"yes" is wrong 62.0% of the time, against 13.6%' in reading[0]


def test_errors_come_before_a_rate_that_mirrors_the_true_labels():
    reading = audit(
        **lender(a=(0, 8000, 0, 2000, 0), b=(0, 4500, 500, 5000, 0))
    ).reading
    first_rate = next(i for i, line in enumerate(reading) if 'decision is "' in line)
    assert any('"no" is wrong 10.0%' in line for line in reading[:first_rate])
    assert reading[first_rate].endswith("their true labels may differ too.")


def test_ten_times_the_errors_is_a_finding_however_rare():
    result = audit(**lender(a=(0, 4995, 5, 4995, 5), b=(0, 4950, 50, 4950, 50)))
    assert result.gaps.ci_high["singleton_error"] < 0.02
    assert 'is wrong 1.0% of the time for "b", against 0.1%' in " ".join(result.reading)
