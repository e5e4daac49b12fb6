import pickle
import re

import numpy as np
import pandas as pd
import pytest
from fairlearn.metrics import MetricFrame
from numpy.testing import assert_allclose
from scipy import stats

from fair_mapie.inspection import GroupMetricsDisplay, LabelMetricsDisplay, audit
from fair_mapie.metrics import label_coverage_difference, set_metrics
from tests.helpers import draw

RNG = np.random.default_rng(0)
PROBA, Y, GROUPS = draw(RNG, 900, n_groups=3)
MASK = PROBA > 0.25
OLD = RNG.random(900) < 0.4
ATTRIBUTES = pd.DataFrame({"site": GROUPS, "old": OLD})
GAPS = {
    "set_size": "mean_set_size",
    "coverage": "coverage",
    "singleton_rate": "singleton_rate",
    "singleton_error": "singleton_error",
}


def metric_frame(**params):
    metrics = set_metrics(range(5))
    del metrics["typical_set_size"]
    return MetricFrame(metrics=metrics, y_true=Y, y_pred=MASK, **params)


def hits_of(**groups):
    """Return the arguments of an audit, from each group's hits and rows."""
    y = np.concatenate([np.arange(n) < hits for hits, n in groups.values()])
    return {
        "y_true": y,
        "y_pred": np.tile([False, True], (len(y), 1)),
        "labels": [False, True],
        "sensitive_features": np.repeat(list(groups), [n for _, n in groups.values()]),
    }


def test_the_tables_agree_with_fairlearn_and_scipy():
    result = audit(Y, MASK, sensitive_features=GROUPS)
    frame = metric_frame(sensitive_features=GROUPS)
    columns, gaps = list(GAPS.values()), result.gaps.loc[list(GAPS)]
    assert_allclose(result.by_group[frame.by_group.columns], frame.by_group)
    assert_allclose(result.overall[frame.overall.index], frame.overall)
    assert_allclose(gaps["difference"], frame.difference()[columns])
    assert gaps["lowest_group"].tolist() == frame.by_group[columns].idxmin().tolist()
    assert gaps["highest_group"].tolist() == frame.by_group[columns].idxmax().tolist()
    for _, row in result.by_group.iterrows():
        n = int(row["count"])
        exact = stats.binomtest(round(row.coverage * n), n).proportion_ci()
        assert_allclose([row.coverage_ci_low, row.coverage_ci_high], exact)


@pytest.mark.parametrize("control", [None, OLD], ids=["plain", "controlled"])
def test_strata_agree_with_fairlearns_control_features(control):
    result = audit(Y, MASK, sensitive_features=GROUPS, control_features=control)
    strata = {"y": Y} if control is None else {"old": control, "y": Y}
    frame = metric_frame(sensitive_features=GROUPS, control_features=strata)
    assert result.by_label.index.tolist() == frame.by_group.index.tolist()
    assert_allclose(result.by_label[frame.by_group.columns], frame.by_group)
    for name in ["coverage", "set_size"]:
        gap, values = result.gaps.loc[f"label_{name}"], result.by_label[GAPS[name]]
        assert_allclose(gap.difference, frame.difference()[GAPS[name]].max())
        assert values[gap.highest_group] - values[gap.lowest_group] == gap.difference
    frame = metric_frame(sensitive_features=GROUPS, control_features=control)
    assert_allclose(result.by_group[frame.by_group.columns], frame.by_group)


def test_a_gap_that_a_control_explains_is_gone():
    hard = np.arange(2000) < 1000
    groups = np.where((np.arange(2000) % 5 == 0) == hard, "a", "b")
    mask = np.column_stack([hard | True, hard])
    plain, controlled = (
        audit(None, mask, sensitive_features=groups, control_features=control)
        for control in (None, hard)
    )
    assert plain.gaps.ci_low["set_size"] > 0.5
    assert controlled.gaps.difference["set_size"] == 0


def test_attributes_apart_keep_their_own_groups_and_gaps():
    result = audit(Y, MASK, sensitive_features=ATTRIBUTES, intersect=False)
    own = {name: audit(Y, MASK, sensitive_features=c) for name, c in ATTRIBUTES.items()}
    for name, alone in own.items():
        for table in ("by_group", "by_label", "size_counts"):
            assert_allclose(getattr(result, table).loc[name], getattr(alone, table))
        gaps = result.gaps_by_attribute.loc[name]
        assert_allclose(gaps.difference, alone.gaps.difference)
        assert (gaps.ci_high > alone.gaps.ci_high).all()
    largest = result.gaps_by_attribute[["difference", "ci_low", "ci_high"]]
    largest = largest.groupby(level="gap", sort=False).max()
    assert_allclose(result.gaps[largest.columns], largest)
    assert result.gaps.difference["label_coverage"] == label_coverage_difference(
        Y, MASK, sensitive_features=ATTRIBUTES, intersect=False
    )
    names = [str(key) for key in result.by_group.index.get_level_values("group")]
    assert names == ["0", "1", "2", "False", "True"]


@pytest.mark.parametrize("intersect", [True, False])
def test_ordered_groups_keep_their_order(intersect):
    order = ["low", "mid", "high"]
    bands = pd.Categorical.from_codes(GROUPS, order, ordered=True)
    groups = pd.DataFrame({"old": OLD, "band": bands})
    result = audit(Y, MASK, sensitive_features=groups, intersect=intersect)
    for table in (result.by_group, result.by_label, result.size_counts):
        assert [key[-1] for key in table.index[-3:]] == order
    alone = audit(Y, MASK, sensitive_features=bands)
    ticks = GroupMetricsDisplay(alone.by_group).plot().ax_[0].get_yticklabels()
    legend = LabelMetricsDisplay(alone.by_label).plot().ax_[1].get_legend().texts
    for texts in (ticks, legend):
        assert [text.get_text().split()[0] for text in texts] == order


def test_without_labels_the_sizes_are_audited_alone():
    result = audit(None, MASK, sensitive_features=GROUPS, max_gap=0.01)
    full = audit(Y, MASK, sensitive_features=GROUPS)
    assert result.gaps.index.tolist() == ["set_size", "singleton_rate", "decision_rate"]
    assert result.by_label is None
    assert "coverage" not in result.by_group
    assert_allclose(result.by_group, full.by_group[result.by_group.columns])
    assert "coverage is unknown" in " ".join(result.reading)


def test_one_row_and_constant_sizes_prove_nothing():
    gaps = audit([0, 0, 0], [{0}, {0}, {0, 1}], sensitive_features=list("aab")).gaps
    assert gaps.loc["singleton_error"].isna().all()
    assert (gaps.dropna().ci_low == 0).all()
    assert (gaps.dropna().p_value > 0.05).all()


@pytest.mark.parametrize(
    ("groups", "verdict", "words"),
    [
        ({"a": (950, 1000), "b": (940, 1000)}, "met", "Target met"),
        ({"a": (950, 1000), "b": (46, 50)}, "undecided", 'rows to tell.*"b"'),
        ({"a": (9500, 10_000), "b": (80, 100)}, "missed", '^Target missed.*"b"'),
        ({"a": (790, 1000), "b": (790, 1000)}, "missed", "^Target missed.*79.0%"),
        # Among fifty groups, one is this low by chance.
        ({f"g{i}": (90 if i else 82, 100) for i in range(50)}, "undecided", '"g0"'),
        ({f"g{i}": (8, 10) for i in range(50)}, "missed", "^Target missed.*all rows"),
    ],
)
def test_the_verdict_on_a_level(groups, verdict, words):
    result = audit(**hits_of(**groups), confidence_level=0.9)
    assert (result.verdict, result.passed) == (verdict, verdict == "met")
    assert re.search(words, " ".join(result.reading))
    assert np.isnan(result.targets.rows_needed.item()) == (verdict != "undecided")


@pytest.mark.parametrize(
    "target", [{"confidence_level": 0.9}, {"max_gap": {"coverage": 0.06}}]
)
def test_the_rows_that_would_tell_do_tell(target):
    def with_rows(times):
        groups = {"a": (95 * times, 100 * times), "b": (92 * times, 100 * times)}
        return audit(**hits_of(**groups), **target)

    needed = with_rows(1).targets.rows_needed.item()
    assert f"about {needed:,.0f} rows" in " ".join(with_rows(1).reading)
    assert with_rows(int(np.ceil(needed / 200))).verdict == "met"
    assert with_rows(int(0.85 * needed / 200)).verdict == "undecided"


def test_the_verdict_on_gaps():
    rows = hits_of(a=(950, 1000), b=(800, 1000))
    assert audit(**rows).passed is None
    assert audit(**rows, max_gap=0.05).verdict == "met"
    assert audit(**rows, max_gap={"coverage": 0.16}).verdict == "undecided"
    result = audit(**rows, max_gap={"set_size": 0.05, "coverage": 0.05})
    assert result.targets.verdict.to_dict() == {"set_size": "met", "coverage": "missed"}
    assert pickle.loads(pickle.dumps(result)).passed is False
    assert result.reading[0].startswith("Target missed: the gap in coverage")
    assert '80.0% of the time for "b", against 95.0% for "a"' in result.reading[0]


@pytest.mark.parametrize("target", [{"max_gap": 0.5}, {"min_ratio": {"coverage": 0.8}}])
def test_a_group_that_is_alone_in_its_stratum_leaves_a_gap_undecided(target):
    groups = np.repeat(["a", "b", "c"], 2000)
    mask = (np.arange(5) == 0) | (groups == "c")[:, None]
    params = {"labels": range(5), "sensitive_features": groups, **target}
    control = {"loan": np.where(groups == "c", "farm", "home")}
    result = audit([0] * 6000, mask, control_features=control, **params)
    assert result.verdict == "undecided"
    assert result.targets["group"].item() == ("farm", "c")
    assert 'those of "c" with loan "farm"' in result.reading[0]
    without_c = params | {"sensitive_features": groups[:4000]}
    shared = audit([0] * 4000, mask[:4000], control_features=[1] * 4000, **without_c)
    assert shared.verdict == "met"


def test_other_groups_can_miss_a_target_beside_one_that_is_alone():
    rows = hits_of(a=(950, 1000), b=(700, 1000), c=(950, 1000))
    control = rows["sensitive_features"] == "c"
    result = audit(**rows, control_features=control, max_gap={"coverage": 0.05})
    assert result.verdict == "missed"
    assert 'No other group has cases like those of "c"' in " ".join(result.reading)


def test_the_level_is_asked_of_whole_groups():
    rows = hits_of(a=(950, 1000), b=(950, 1000))
    result = audit(**rows, control_features=rows["y_true"], confidence_level=0.9)
    assert result.verdict == "met"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"sensitive_features": 0 * GROUPS}, "a gap needs two"),
        ({"control_features": GROUPS}, "share a value of control_features"),
        ({"control_features": PROBA[:, 0]}, "^control_features looks continuous"),
        ({"control_features": "age"}, "Pass the column itself"),
        ({"groups": GROUPS}, "names the person"),
        ({"groups": GROUPS[1:]}, "groups has 899 rows"),
        ({"groups": pd.Series(Y)[::-1], "y_true": pd.Series(Y)}, "different orders"),
        ({"confidence_level": 90}, "confidence_level"),
        ({"max_gap": -1}, "max_gap"),
        ({"max_gap": {"coverage": 5}}, "max_gap for coverage"),
        ({"max_gap": {"size": 1}}, "A key of max_gap"),
        ({"y_true": None, "confidence_level": 0.9}, "without the true labels"),
        ({"y_true": None, "max_gap": {"label_set_size": 1}}, "without the true labels"),
        ({"y_true": None, "y_pred": MASK[:0]}, "no rows"),
    ],
)
def test_bad_input_is_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        audit(**{"y_true": Y, "y_pred": MASK, "sensitive_features": GROUPS} | changes)


def test_dask_is_refused_before_it_is_computed():
    lazy = pytest.importorskip("dask.array").from_array(MASK)
    with pytest.raises(TypeError, match="y_pred is a Dask"):
        audit(Y, lazy, sensitive_features=GROUPS)
