import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from scipy import stats

from fair_mapie.inspection import ChangeDisplay, audit
from tests.helpers import draw
from tests.inspection import who_pays
from tests.inspection.who_pays import as_sets

pytestmark = pytest.mark.filterwarnings(
    "ignore::fair_mapie.exceptions.MissingAttributeWarning"
)
RNG = np.random.default_rng(0)
N = 4000
Y = RNG.integers(4, size=N)
SEX = RNG.choice(["F", "M"], N)
LUCK = RNG.random(N)
PLAIN = as_sets(Y, LUCK < 0.9, 1)
FEATURES = pd.DataFrame(
    {
        "<b>job$": RNG.choice(["clerk", "<script>", "nurse", "", "cook"], N),
        "hired": pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(N), "D"),
        "pay": np.where(RNG.random(N) < 0.1, np.nan, RNG.lognormal(size=N)),
        "union": RNG.random(N) < 0.2,
    }
)


def audit_harming(members, coverage=0.4, **params):
    """Audit sets that seldom cover these rows, and equal `PLAIN` elsewhere."""
    sets = as_sets(Y, np.where(members, coverage, 0.9) > LUCK, 1)
    return audit(Y, sets, sensitive_features=SEX, **params)


@pytest.mark.parametrize("control", [None, np.arange(N) % 3])
def test_changes_equal_those_of_pandas(control):
    proba, y, site = draw(np.random.default_rng(0), N, n_groups=3)
    before, after = proba > 0.2, proba > 0.1 + 0.1 * site[:, None]
    table = pd.DataFrame({"site": site, "sex": pd.Series(SEX).mask(LUCK < 0.1), "y": y})
    weights = np.arange(N) % 4
    changes = audit(
        y,
        after,
        baseline=pd.DataFrame(before)[[4, 2, 0, 1, 3]],
        labels=range(5),
        sensitive_features=table[["site", "sex"]],
        intersect=False,
        control_features=control,
        sample_weight=weights,
    ).changes
    values = pd.DataFrame(
        {
            "baseline_coverage": before[np.arange(N), y],
            "coverage_change": 1 * after[np.arange(N), y] - before[np.arange(N), y],
            "baseline_mean_set_size": before.sum(axis=1),
            "size_change": after.sum(axis=1) - before.sum(axis=1),
        }
    )
    repeated = values.join(table).loc[np.arange(N).repeat(weights)]
    means = [repeated.groupby(by, dropna=False)[list(values)].mean() for by in table]
    assert_allclose(changes[list(values)], pd.concat(means), atol=1e-12)
    assert changes["kind"].tolist() == ["group"] * 6 + ["label"] * 5
    assert changes.index[5] == ("sex", "(missing)")


@pytest.mark.parametrize(("repeats", "spread"), [(1, 0), (5, 1)])
def test_the_intervals_of_changes_hold(repeats, spread):
    rng = np.random.default_rng(0)
    runs = [
        who_pays.changes_hold(rng, 1000, 0.03, 0.01, repeats, spread) for _ in range(40)
    ]
    # The four labels' rows are independent.
    failures = (~pd.concat(run.iloc[2:] for run in runs)).sum()
    assert (failures <= stats.binom.ppf(0.99, 160, 0.05)).all()


def test_the_intervals_of_changes_are_paired():
    changes = audit(Y, PLAIN, sensitive_features=SEX, baseline=PLAIN).changes
    assert (changes["coverage_change_ci_high"] < 4 / changes["count"]).all()
    assert (changes["coverage_change_ci_low"] < 0).all()


def test_the_reading_opens_with_who_loses_and_who_gains():
    is_woman = SEX == "F"
    sets = as_sets(Y, np.where(is_woman, 0.8, 1) > LUCK, np.where(is_woman, 0, 2))
    reading = audit(Y, sets, sensitive_features=SEX, baseline=PLAIN, max_loss=0).reading
    assert 'coverage falls most for "F"' in reading[0]
    assert 'size grows most for "M" (2.00 to 3.00)' in reading[1]
    assert 'coverage rises most for "M"' in reading[2]
    assert 'size shrinks most for "F" (2.00 to 1.00)' in reading[3]
    assert reading[5].startswith("Target missed: no whole group or label should")


@pytest.mark.parametrize("control", [None, np.arange(N) % 3])
def test_a_loss_of_one_group_within_one_label_is_named(control):
    members = (SEX == "F") & (Y == 2)
    reading = audit_harming(members, baseline=PLAIN, control_features=control).reading
    before, after = np.mean(LUCK[members] < 0.9), np.mean(LUCK[members] < 0.4)
    assert f'"F" with the true label "2" ({before:.1%} to {after:.1%})' in reading[4]


def test_a_loss_of_those_who_did_not_answer_is_named():
    is_silent = np.arange(N) % 10 == 0
    sets = as_sets(Y, np.where(is_silent, 0.4, 0.9) > LUCK, 1)
    sex = pd.Series(SEX).mask(is_silent)
    reading = audit(Y, sets, sensitive_features=sex, baseline=PLAIN).reading
    assert 'falls most for the value "(missing)"' in reading[0]


def test_a_baseline_must_have_the_same_columns():
    sets = pd.DataFrame(PLAIN)[[2, 0, 1, 3]]
    for y, baseline in [(Y, sets.to_numpy()), (Y, sets[[0, 1]]), (None, PLAIN[:, :2])]:
        with pytest.raises(ValueError, match="columns of baseline and y_pred differ"):
            audit(y, sets, sensitive_features=SEX, baseline=baseline)
    as_python = [set(np.flatnonzero(row).tolist()) for row in PLAIN]
    for baseline in [sets[[3, 2, 1, 0]], as_python]:
        changes = audit(Y, sets, sensitive_features=SEX, baseline=baseline).changes
        assert not changes[["coverage_change", "size_change"]].to_numpy().any()


def test_without_true_labels_only_sizes_change():
    result = audit(None, PLAIN, sensitive_features=SEX, baseline=PLAIN | True)
    assert result.changes["size_change"].to_dict() == {"F": -2, "M": -2}
    assert "coverage_change" not in result.changes
    assert "change in size" in str(result)


def test_a_subgroup_misses_max_loss_where_groups_and_labels_meet_it():
    members = FEATURES["union"] & (FEATURES["<b>job$"] == "nurse")
    params = {"baseline": PLAIN, "max_loss": 0.06}
    assert audit_harming(members, **params).verdict == "met"
    result = audit_harming(members, features=FEATURES, **params)
    rule = '<b>job$ is "nurse" and union is "True"'
    assert result.targets.loc["max_loss", ["verdict", "group"]].tolist() == [
        "missed",
        rule,
    ]
    assert result.changes.loc[rule, "kind"] == "subgroup"
    assert result.targets.loc["max_loss", "value"] == pytest.approx(0.5, abs=0.17)


def test_a_subgroup_that_loses_is_found_though_it_is_covered_like_the_rest():
    members = FEATURES["union"].to_numpy()
    baseline = as_sets(Y, (LUCK < 0.9) | members, 1)
    params = {"sensitive_features": SEX, "features": FEATURES}
    assert audit(Y, PLAIN, **params).subgroups.empty
    result = audit(Y, PLAIN, baseline=baseline, **params)
    assert result.subgroups["rule"].tolist() == ['union is "True"']


def test_a_floor_for_labels_and_every_seldom_covered_label():
    result = audit_harming(Y < 2, min_label_coverage={0: 0.7, 2: 0.7, 3: 0.9})
    assert result.targets["verdict"].to_dict() == {
        "min_label_coverage[0]": "missed",
        "min_label_coverage[2]": "met",
        "min_label_coverage[3]": "undecided",
    }
    findings = [line for line in result.reading if not line.startswith("Target")]
    assert all(f'"{label}"' in " ".join(findings[:2]) for label in (0, 1))
    assert audit_harming(Y < 2, min_label_coverage=0.3).verdict == "met"


@pytest.mark.filterwarnings("ignore::fair_mapie.exceptions.NewLabelWarning")
@pytest.mark.parametrize("target", [{"min_label_coverage": 0.5}, {"max_miss": 0.5}])
def test_a_new_label_misses_the_targets_for_true_labels(target):
    sets = as_sets(Y, LUCK < 0.9, 0)
    params = {"sensitive_features": SEX, "labels": range(4), **target}
    assert audit(Y, sets, **params).verdict == "met"
    assert audit(np.where(LUCK < 0.15, 9, Y), sets, **params).verdict == "missed"


def test_a_label_without_cases_leaves_its_floor_undecided():
    sets = np.pad(PLAIN, [(0, 0), (0, 1)])
    params = {"sensitive_features": SEX, "labels": range(5)}
    assert audit(Y, sets, min_label_coverage=0.5, **params).verdict == "undecided"
    assert audit(Y, sets, min_label_coverage=0.99, **params).verdict == "missed"


@pytest.mark.parametrize(
    ("members", "words"),
    [
        (FEATURES["<b>job$"] == "<script>", '<b>job$ is "<script>"'),
        (FEATURES["<b>job$"] == "", "<b>job$ is missing"),
        (FEATURES["pay"].isna(), "pay is missing"),
        (FEATURES["pay"] > FEATURES["pay"].quantile(0.8), "pay > 2."),
        (FEATURES.index >= 0.8 * N, "hired > 2028-"),
    ],
)
def test_each_kind_of_column_is_searched(members, words, tmp_path):
    result = audit_harming(members, features=FEATURES, baseline=PLAIN)
    worst = result.subgroups.iloc[0]
    assert words in worst["rule"]
    mask = result.subgroup_masks(FEATURES).iloc[:, 0]
    assert np.mean(mask == members) > 0.97
    assert worst["share"] == pytest.approx(mask.mean())
    assert worst["coverage"] < worst["coverage_ci_high"] < 0.6

    # One row alone may show no type.
    restored = pickle.loads(pickle.dumps(result))
    row = int(mask.argmax())
    assert restored.subgroup_masks(FEATURES.iloc[[row]]).loc[row].iloc[0]
    result.to_html(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "Who gains and who loses" in page
    assert "<script>" not in page
    assert "<b>" not in page


@pytest.mark.parametrize("groups", [None, np.arange(N) // 2])
def test_the_order_of_the_rows_and_the_container_change_nothing(groups):
    # With so few columns, many rows tie.
    table = FEATURES[["<b>job$", "union"]]
    arguments = {
        "y_true": Y,
        "y_pred": as_sets(Y, np.where(table["union"], 0.6, 0.9) > LUCK, 1),
        "baseline": PLAIN,
        "sensitive_features": SEX,
        "sample_weight": np.arange(N) % 3,
    } | ({} if groups is None else {"groups": groups})
    expected = audit(**arguments, features=table)
    order = np.random.default_rng(1).permutation(N)
    shuffled = {name: values[order] for name, values in arguments.items()}
    result = audit(**shuffled, features=pl.from_pandas(table.iloc[order]))
    assert not expected.subgroups.empty
    assert_frame_equal(result.subgroups, expected.subgroups)
    assert_frame_equal(result.changes, expected.changes)


def test_dates_with_nulls_stay_dates_in_polars():
    hired = FEATURES[["hired"]].astype("datetime64[ns]").mask(FEATURES["union"], axis=0)
    expected, result = (
        audit_harming(np.arange(N) > 0.8 * N, features=table).subgroups
        for table in (hired, pl.from_pandas(hired))
    )
    assert result["rule"][0].startswith("hired > 202")
    assert_frame_equal(result, expected)


def test_a_planted_subgroup_is_found():
    rng = np.random.default_rng(0)
    runs = [
        who_pays.finds_planted(rng, n_columns=4)["holds half of it"] for _ in range(12)
    ]
    assert sum(runs) >= stats.binom.ppf(0.01, 12, 0.95)


@pytest.mark.parametrize("repeats", [1, 10])
def test_chance_is_seldom_taken_for_a_subgroup(repeats):
    rng = np.random.default_rng(0)
    design = {"n_rows": 2000, "n_columns": 4, "repeats": repeats}
    runs = [who_pays.finds_falsely(rng, True, **design) for _ in range(20)]
    assert sum(runs) <= stats.binom.ppf(0.99, 20, 0.05)


@pytest.mark.parametrize("n_rows", [4, 70, N])
def test_finding_none_is_said_to_prove_nothing(n_rows):
    params = {"sensitive_features": np.arange(n_rows) % 2, "labels": range(4)}
    result = audit(Y[:n_rows], PLAIN[:n_rows], features=FEATURES[:n_rows], **params)
    assert result.subgroup_masks(FEATURES).shape == (N, 0)
    assert "doesn't prove that there is none" in " ".join(result.reading)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"max_loss": 0.05}, "needs baseline"),
        ({"baseline": PLAIN[1:]}, "a set for each"),
        ({"baseline": PLAIN / 2}, "baseline must be sets"),
        ({"baseline": pd.DataFrame(PLAIN)[::-1]}, "different orders"),
        ({"features": FEATURES[1:]}, "3999 rows"),
        ({"features": FEATURES[["pay", "pay"]]}, "distinct names"),
        ({"features": FEATURES, "y_true": None}, "Leave features out"),
        ({"min_label_coverage": {"0": 0.5}}, "names the label"),
    ],
)
def test_bad_input_is_refused(params, message):
    arguments = {"y_true": pd.Series(Y), "y_pred": PLAIN, "sensitive_features": SEX}
    with pytest.raises(ValueError, match=message):
        audit(**arguments | params)


def test_masks_need_the_columns_as_they_were():
    result = audit_harming(FEATURES["pay"] > 2, features=FEATURES)
    with pytest.raises(ValueError, match="lacks the column"):
        result.subgroup_masks(FEATURES.drop(columns="pay"))
    with pytest.raises(ValueError, match="another type"):
        result.subgroup_masks(FEATURES.astype(str))


def test_masks_refuse_categories_that_became_text():
    bands = pd.DataFrame({"band": pd.cut(FEATURES["pay"], [0, 1, 2, 99])})
    result = audit_harming(FEATURES["pay"] > 2, features=bands)
    with pytest.raises(ValueError, match="another type"):
        result.subgroup_masks(bands.astype(str))


def test_masks_agree_between_precisions():
    rates = pd.DataFrame({"rate": np.array([0.1, 0.7, 0.9])[np.arange(N) % 3]})
    members = rates["rate"] == 0.7
    result = audit_harming(members, features=rates.astype("float32"))
    assert_array_equal(result.subgroup_masks(rates).iloc[:, 0], members)


@pytest.mark.parametrize(
    "column",
    [
        np.where(np.arange(N) < 0.2 * N, "$$$", "$"),
        pd.Series(np.arange(N), dtype=object).mask(np.arange(N) > N - 9, "?"),
    ],
)
def test_columns_with_marks_are_searched(column):
    members = np.arange(N) < 0.2 * N
    result = audit_harming(members, features={"x": column})
    assert np.mean(result.subgroup_masks({"x": column}).iloc[:, 0] == members) > 0.97


def test_a_column_that_cannot_be_searched_is_named():
    with pytest.warns(UserWarning, match="'code' of features have too many rare"):
        audit_harming(Y == 0, features={"code": (np.arange(N) % 200).astype(str)})


def test_the_arrows_are_the_changes_and_the_largest_are_named():
    changes = audit_harming(Y == 2, baseline=PLAIN).changes
    display = ChangeDisplay(changes).plot(max_names=1)
    arrows = [arrow for ax in display.ax_ for arrow in ax.texts]
    before = changes[["baseline_mean_set_size", "baseline_coverage"]]
    assert_array_equal([own.xyann for own in arrows], before)
    assert_array_equal(
        [own.xy for own in arrows], changes[["mean_set_size", "coverage"]]
    )
    names = [text.get_text() for text in display.ax_[1].get_legend().texts]
    assert names == ["2", "May be chance"]
    assert display.ax_[1].get_ylim()[0] < changes["coverage"].min()
