"""The audit and the displays on missing attributes, survey weights and new labels."""

from dataclasses import astuple

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from statsmodels.regression.linear_model import WLS

from fair_mapie.exceptions import MissingAttributeWarning, NewLabelWarning
from fair_mapie.inspection import (
    DeferralDisplay,
    GroupMetricsDisplay,
    LabelMetricsDisplay,
    SetSizeDistributionDisplay,
    audit,
    decompose_set_size_gap,
)
from tests.helpers import covered, draw
from tests.inspection.survey import TRUTH, Clusters, Survey

RNG = np.random.default_rng(0)
PROBA, Y, CODES = draw(RNG, 900, 3, 3)
MASK = PROBA > 0.25
ROWS = np.arange(900)
WEIGHTS = RNG.integers(1, 4, size=900) + 4 * ~covered(MASK, Y)
# Those who didn't answer are covered far less.
ANSWERED = covered(MASK, Y) | (ROWS % 2 == 0)
ANSWERED[:30] = False
RACE = pd.Series(CODES, name="race").where(ANSWERED)
SEX = pd.Series(np.where(ROWS % 5 < 2, "F", "M"), name="sex").where(ROWS < 700)
BOTH = pd.concat([RACE, SEX], axis=1)
TARGETS = {"max_gap": {"coverage": 0.1}, "min_ratio": {"decision_rate": 0.8}}
ALL_TARGETS = TARGETS | {"confidence_level": 0.6, "max_error": 0.4}
TABLES = ["by_group", "by_label", "by_decision", "gaps", "size_counts", "targets"]

ignore_missing = pytest.mark.filterwarnings(
    "ignore::fair_mapie.exceptions.MissingAttributeWarning"
)


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def audit_rows(rows, y=Y, mask=MASK, **params):
    """Audit some rows of every argument that has a value for each."""
    for name, value in params.items():
        if np.shape(value)[:1] == (900,):
            params[name] = value.take(rows)
    return audit(y[rows], mask[rows], **params)


def assert_same_audit(found, expected):
    assert found.reading == expected.reading
    for name in TABLES:
        assert_frame_equal(
            getattr(found, name), getattr(expected, name), check_exact=True
        )


@ignore_missing
@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
@pytest.mark.parametrize(
    "params",
    [
        {"sensitive_features": RACE},
        {"sensitive_features": BOTH, "groups": ROWS // 3},
        {"sensitive_features": RACE, "control_features": SEX},
    ],
    ids=["one", "intersection", "control"],
)
def test_gaps_and_their_targets_are_those_of_the_rows_that_answered(params, weights):
    # Only those who didn't answer have large sets, which mustn't widen any gap.
    mask = np.hstack([MASK, np.tile(~ANSWERED[:, None], 20)])
    params = params | TARGETS | {"sample_weight": weights, "labels": range(23)}
    with pytest.warns(MissingAttributeWarning) as caught:
        found = audit(Y, mask, **params)
    assert len(caught) == 1
    given = [params["sensitive_features"], params.get("control_features")]
    rows = np.flatnonzero(pd.concat(given, axis=1).notna().all(axis=1))
    expected = audit_rows(rows, mask=mask, **params)
    assert_frame_equal(found.gaps, expected.gaps, check_dtype=False)
    columns = ["value", "ci_low", "ci_high", "verdict", "group", "other_group"]
    assert_frame_equal(found.targets[columns], expected.targets[columns])
    assert found.overall["count"] == found.by_group["count"].sum() == 900
    assert found.overall["coverage"] == pytest.approx(
        np.average(covered(MASK, Y), weights=weights)
    )


@ignore_missing
def test_rows_that_lack_an_attribute_have_one_line_and_count_for_the_other():
    apart = audit(Y, MASK, sensitive_features=BOTH, intersect=False).by_group
    for name in BOTH:
        hits = pd.Series(covered(MASK, Y)).groupby(BOTH[name], dropna=False)
        assert apart.loc[name].index[-1] == "(missing)"
        assert_allclose(
            apart.loc[name, ["count", "coverage"]], hits.agg(["size", "mean"])
        )
    assert apart.loc["sex", "(missing)"]["count"] == 200
    joint = audit(Y, MASK, sensitive_features=BOTH).by_group
    assert len(joint) == 3 * 2 + 1
    assert (
        joint.loc[("(missing)", "(missing)"), "count"] == BOTH.isna().any(axis=1).sum()
    )


@ignore_missing
def test_the_missing_line_is_held_to_no_level_and_no_cap():
    # Only those who didn't answer ever get a wrong decision, and half of them do.
    is_wrong = ~ANSWERED & (ROWS % 4 < 2)
    mask = np.eye(3, dtype=bool)[(Y + is_wrong) % 3]
    targets = {"confidence_level": 0.8, "max_error": 0.2}
    assert audit(Y, mask, sensitive_features=RACE, **targets).verdict == "met"
    as_a_group = audit(Y, mask, sensitive_features=RACE.fillna(9), **targets)
    assert (as_a_group.targets["verdict"] == "missed").all()


def test_a_missing_control_feature_leaves_the_groups_targets_as_they_are():
    params = {"sensitive_features": CODES, "confidence_level": 0.6, "max_error": 0.4}
    with pytest.warns(MissingAttributeWarning, match="control_features.* 22.2%"):
        result = audit(Y, MASK, control_features=SEX, **params)
    assert_frame_equal(result.targets, audit(Y, MASK, **params).targets)
    assert result.by_group.loc["(missing)", "count"].sum() == 200


@ignore_missing
@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"sensitive_features": SEX.replace("M", "(missing)")}, "both missing values"),
        ({"sensitive_features": SEX.where(SEX == "F")}, "'F' or missing"),
        ({"sensitive_features": CODES, "control_features": [None] * 900}, "No row has"),
    ],
)
def test_missing_values_that_cannot_be_audited(params, message):
    with pytest.raises(ValueError, match=message):
        audit(Y, MASK, **params)


@ignore_missing
@pytest.mark.parametrize("target", [{"max_error": 0.2}, {"confidence_level": 0.8}])
def test_an_attribute_that_is_recorded_for_one_true_label_is_named(target):
    y = np.arange(8000) // 2 % 2
    is_wrong = np.arange(8000) < 400
    mask = np.eye(2, dtype=bool)[(y + is_wrong) % 2]
    sex = pd.Series(["F", "M"] * 4000, name="sex")
    assert audit(y, mask, sensitive_features=sex, **target).verdict == "met"
    result = audit(y, mask, sensitive_features=sex.where(y == 1), **target)
    assert result.verdict == "undecided"
    assert "recorded for one true label only" in result.reading[0]
    assert 'sex is recorded only for the true label "1"' in result.reading[1]


@pytest.mark.parametrize("size", [1e-300, 0.1, 1e300])
def test_equal_weights_give_exactly_the_unweighted_audit(size):
    params = {"sensitive_features": CODES, **ALL_TARGETS}
    weighted = audit(Y, MASK, sample_weight=np.full(900, size), **params)
    assert_same_audit(weighted, audit(Y, MASK, **params))


@pytest.mark.parametrize("weights", [np.ones(900), WEIGHTS], ids=["equal", "unequal"])
def test_a_weight_of_zero_drops_the_row_and_its_warnings(weights):
    kept = ANSWERED & (CODES != 1) & (ROWS < 700)
    y = np.where(kept, Y, 7)
    params = {
        "sensitive_features": RACE.astype("Int64"),
        "control_features": SEX,
        "groups": ROWS // 2,
        "labels": range(3),
        "sample_weight": weights * kept,
    }
    found = audit(y, MASK, **params, **ALL_TARGETS)
    assert_same_audit(found, audit_rows(ROWS[kept], y, **params, **ALL_TARGETS))


@pytest.mark.parametrize("nothing", [0, 5.397605346934028e-79])
@pytest.mark.parametrize(
    "as_columns",
    [pd.DataFrame, dict, lambda columns: list(columns.values())],
    ids=["frame", "dict", "list"],
)
def test_rows_that_stand_for_nobody_are_not_read(nothing, as_columns):
    kept = CODES != 1
    y = pd.Series(Y).where(kept).astype("Int64")
    columns = {"race": pd.Series(CODES, name="race"), "sex": SEX.fillna("M")}
    found = audit(
        y,
        MASK,
        sensitive_features=as_columns(columns),
        groups=pd.Index(ROWS // 2).where(kept),
        sample_weight=np.where(kept, WEIGHTS, nothing),
    )
    expected = audit_rows(
        ROWS[kept],
        sensitive_features=pd.DataFrame(columns),
        groups=ROWS // 2,
        sample_weight=WEIGHTS,
    )
    assert_same_audit(found, expected)


def test_attributes_of_another_length_are_refused_before_rows_are_dropped():
    with pytest.raises(ValueError, match="sensitive_features has 901 rows"):
        audit(Y, MASK, sensitive_features=[*CODES, 0], sample_weight=ROWS % 2)


@pytest.mark.parametrize("spread", [0, 0.8], ids=["even", "uneven"])
@pytest.mark.parametrize("correlation", [0.02, 0.2])
def test_30_survey_clusters_get_valid_intervals_near_korn_and_graubards(
    correlation, spread
):
    n_runs = 60
    runs = Clusters(30, 200, correlation, spread).simulate(n_runs).mean()
    lowest = 0.95 - 2 * np.sqrt(0.95 * 0.05 / n_runs)
    assert runs[["holds", "no false gap"]].min() >= lowest
    assert runs["width"] < 1.5 * runs["Korn and Graubard's width"]
    if (correlation, spread) == (0.02, 0):
        assert runs["0.85 is met"] > 0.5


def test_weighted_estimates_are_those_of_repeated_rows():
    found = audit(Y, MASK, sensitive_features=CODES, sample_weight=WEIGHTS)
    repeated = audit_rows(ROWS.repeat(WEIGHTS), sensitive_features=CODES)
    for name in TABLES[:3]:
        expected = getattr(repeated, name).filter(regex="(rate|error|size|coverage)$")
        assert_frame_equal(getattr(found, name)[expected.columns], expected)
    assert_allclose(found.gaps["difference"], repeated.gaps["difference"])
    rows_per_copy = found.by_group["count"] / repeated.by_group["count"]
    assert_allclose(found.size_counts, repeated.size_counts.mul(rows_per_copy, axis=0))
    assert found.overall["effective_count"] == pytest.approx(
        WEIGHTS.sum() ** 2 / np.sum(WEIGHTS**2)
    )


@pytest.mark.parametrize("cluster_size", [1, 5])
def test_large_samples_get_the_sandwich_variance_of_statsmodels(cluster_size):
    rows = Survey([20_000] * 2, times=5, cluster_size=cluster_size).draw(
        np.random.default_rng(0)
    )
    result = audit(**rows)
    mask, weights = rows["y_pred"][:20_000], rows["sample_weight"][:20_000]
    clusters = np.arange(20_000) // cluster_size
    hits = covered(mask, rows["y_true"][:20_000])
    is_decided = (mask == [False, True]).all(axis=1)
    found = result.by_group.loc[0].to_dict() | result.by_decision.loc[1, 0].to_dict()
    for name, values, counted in [
        ("coverage", hits, slice(None)),
        ("mean_set_size", mask.sum(axis=1), slice(None)),
        ("decision_rate", is_decided, slice(None)),
        ("decision_error", ~hits, is_decided),
    ]:
        values = values[counted].astype(float)
        model = WLS(values, np.ones(len(values)), weights=weights[counted])
        fit = model.fit(cov_type="cluster", cov_kwds={"groups": clusters[counted]})
        width = found[f"{name}_ci_high"] - found[f"{name}_ci_low"]
        assert found[name] == pytest.approx(fit.params[0])
        # No interval is narrower than Kish's number gives.
        used = weights[counted]
        variance = np.cov(values, aweights=used) * np.sum(used**2) / used.sum() ** 2
        expected = max(np.ptp(fit.conf_int()), 2 * 1.96 * np.sqrt(variance))
        # A little more, for the one unseen row.
        assert 0.99 < width / expected < 1.05


@pytest.mark.parametrize(
    ("survey", "kish_fails"),
    [
        pytest.param(Survey([500, 500], spread=2), False, id="effect 2"),
        pytest.param(Survey([500, 500], spread=10), False, id="effect 10"),
        pytest.param(Survey([500, 500], times=10), True, id="misses are rare"),
        pytest.param(Survey([60, 1000], times=5), True, id="a group may see no miss"),
        pytest.param(
            Survey([2000, 2000], times=5, cluster_size=10), True, id="clusters"
        ),
    ],
)
def test_weighted_intervals_hold(survey, kish_fails):
    n_runs = 60
    holds = survey.simulate(n_runs).mean()
    lowest = 0.95 - 2 * np.sqrt(0.95 * 0.05 / n_runs)
    assert holds[[*TRUTH, "no false gap"]].min() >= lowest
    assert (holds["Kish alone"] < lowest) == kish_fails


def test_clusters_allow_for_an_unseen_one_that_is_heavy_and_wrong():
    # Such clusters are so rare that some samples lack them.
    n_runs = 200
    holds = Survey([2000, 2000], times=5, cluster_size=10).simulate(n_runs).mean()
    assert holds["decision_error"] >= 0.95 - 2 * np.sqrt(0.95 * 0.05 / n_runs)


def test_a_new_label_is_a_miss_with_a_row_of_its_own():
    names = np.array(["a", "b", "c", "new"])
    codes = np.where(ROWS % 10 == 0, 3, Y)
    y = pd.Categorical(names[codes], ["new", "c", "b", "a"], ordered=True)
    with pytest.warns(NewLabelWarning, match="'new'.* 10% of") as caught:
        result = audit(
            y, MASK, sensitive_features=CODES, labels=names[:3], **ALL_TARGETS
        )
    assert len(caught) == 1
    hits = pd.Series(covered(MASK, Y) & (codes < 3))
    expected = hits.groupby([names[codes], CODES]).mean()
    assert result.by_label["coverage"].to_dict() == pytest.approx(expected.to_dict())
    plain = audit(Y, MASK, sensitive_features=CODES)
    assert_frame_equal(result.size_counts, plain.size_counts)
    assert result.overall["full_set_rate"] == plain.overall["full_set_rate"] > 0
    assert sum('no set can hold: "new"' in line for line in result.reading) == 1


@ignore_missing
def test_the_page_tells_of_weights_and_missing_values(tmp_path):
    groups = BOTH.rename(columns={"sex": "<b>"})
    result = audit(Y, MASK, sensitive_features=groups, sample_weight=WEIGHTS)
    result.to_html(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert f"weighted, with {result.overall['effective_count']:.0f} effective" in page
    share = BOTH.isna().any(axis=1).mean()
    assert f"one or more of race and &lt;b&gt; in {share:.1%} of the rows" in page
    assert "outside the gaps" in page
    assert "(6 groups)" in page
    assert "<td>(missing)</td>" in page


@ignore_missing
@pytest.mark.parametrize(
    ("display", "table"),
    [
        (GroupMetricsDisplay, "by_group"),
        (LabelMetricsDisplay, "by_label"),
        (SetSizeDistributionDisplay, "size_counts"),
    ],
)
def test_displays_show_the_audits_tables(display, table):
    params = {"sensitive_features": BOTH, "sample_weight": WEIGHTS}
    shown = display.from_predictions(Y, MASK, **params)
    assert_frame_equal(getattr(shown, table), getattr(audit(Y, MASK, **params), table))


@ignore_missing
def test_a_deferral_curve_ends_at_the_audit_of_the_top_labels():
    params = {"sensitive_features": RACE, "sample_weight": WEIGHTS * (ROWS % 9 > 0)}
    curves = DeferralDisplay.from_predictions(Y, PROBA, **params).curves
    top = PROBA.argmax(axis=1)[:, None] == np.arange(3)
    expected = audit(Y, top, **params).by_decision
    ends = curves[~curves.index.duplicated(keep="last")].drop(columns="threshold")
    assert_frame_equal(ends, expected[ends.columns])


@pytest.mark.filterwarnings("ignore::fair_mapie.exceptions.NewLabelWarning")
@ignore_missing
def test_a_decomposition_is_that_of_the_repeated_rows_that_answered():
    y = np.where(ROWS % 10 == 0, 3, Y)
    clusters = {0: "a", 1: "a", 2: "b"}
    found = decompose_set_size_gap(
        y,
        MASK,
        sensitive_features=RACE,
        labels=range(3),
        clustering=clusters,
        sample_weight=WEIGHTS,
    )
    rows = ROWS.repeat(WEIGHTS * ANSWERED)
    expected = decompose_set_size_gap(
        y[rows],
        np.pad(MASK[rows], [(0, 0), (0, 1)]),
        sensitive_features=CODES[rows],
        clustering=clusters | {3: "c"},
    )
    assert found.groups == expected.groups
    assert astuple(found)[1:6] == pytest.approx(astuple(expected)[1:6])
