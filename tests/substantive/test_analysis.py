import io
import tracemalloc

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.api as sm
from pandas.testing import assert_frame_equal
from scipy import special, stats

from fair_mapie.substantive import analyze_study
from tests.substantive.simulation import SKILLS, simulate

Z = stats.norm.ppf(0.975)


@pytest.fixture(scope="module")
def trials():
    return simulate([[1, 3], [4]], SKILLS, 80, 0, repeats=2, methods=["m", "n"])


@pytest.fixture(scope="module")
def result(trials):
    return analyze_study(trials)


def fit_formula(formula, trials):
    family, structure = sm.families.Binomial(), sm.cov_struct.Exchangeable()
    model = sm.GEE.from_formula(
        formula, "item", trials, family=family, cov_struct=structure
    )
    return model.fit()


def test_the_human_trials_give_the_reference_values(shared_data):
    trials = pd.read_csv(shared_data / "human_ravdess_trials.csv.gz")
    result = analyze_study(trials, cluster="participant", adjust_adoption=False)
    expected = {"by_group": 0.277, "marginal": 0.025, "average_k": 0.015}
    assert result.max_ror.to_dict() == pytest.approx(expected, abs=0.002)
    assert result.p_value["by_group"] == pytest.approx(0.065, abs=0.001)
    assert result.adoption is None
    assert not result.simulated


def test_without_adoption_it_is_the_wald_analysis_of_the_formula(trials):
    fit = fit_formula("correct ~ arm * C(group) + difficulty", trials)
    result = analyze_study(trials, adjust_adoption=False)
    main, interaction = "arm[T.m]", "arm[T.m]:C(group)[T.1]"
    np.testing.assert_allclose(
        np.log(result.odds_ratios.loc["m", 0]),
        [fit.params[main], *fit.conf_int().loc[main]],
    )
    gap, error = abs(fit.params[interaction]), fit.bse[interaction]
    assert result.max_ror["m"] == pytest.approx(np.expm1(gap))
    assert result.p_value["m"] == pytest.approx(fit.pvalues[interaction])
    bounds = np.expm1([max(gap - Z * error, 0), gap + Z * error])
    np.testing.assert_allclose(result.max_ror_interval.loc["m"], bounds)


def test_with_adoption_odds_come_from_averaged_fitted_probabilities(trials, result):
    fit = fit_formula("correct ~ arm * C(group) + difficulty + adopted", trials)
    mean = fit.fittedvalues.groupby([trials["arm"], trials["group"]]).mean().unstack()
    odds = mean / (1 - mean)
    ratios = odds.loc[["m", "n"]] / odds.loc["control"]
    np.testing.assert_allclose(result.odds_ratios["odds_ratio"], np.ravel(ratios))
    np.testing.assert_allclose(
        result.max_ror, ratios.max(axis=1) / ratios.min(axis=1) - 1
    )
    assert result.correlation == "exchangeable"
    table = np.column_stack([fit.params, fit.bse, fit.pvalues])
    np.testing.assert_allclose(
        result.coefficients.sort_values("estimate"), table[fit.params.argsort()], 1e-5
    )


def test_intervals_with_adoption_allow_for_its_randomness(trials):
    """With a cluster for each trial, they are Woolf's for a two-by-two table."""
    result = analyze_study(trials.assign(trial=range(len(trials))), cluster="trial")
    right = trials.query("group == 1 and arm != 'n'").groupby("arm")["correct"]
    counts = np.array([right.sum(), right.size() - right.sum()])
    centre = np.diff(np.log(counts[0] / counts[1]))[0]
    margin = Z * np.sqrt((1 / counts).sum())
    expected = np.exp([centre, centre - margin, centre + margin])
    np.testing.assert_allclose(result.odds_ratios.loc["m", 1], expected)


def assert_independence_gives_the_observed_odds(trials):
    result = analyze_study(trials)
    assert result.correlation == "independence"
    observed = np.diff(special.logit(result.accuracy), axis=0)[0]
    np.testing.assert_allclose(np.log(result.odds_ratios["odds_ratio"]), observed)


def test_an_exchangeable_fit_that_adoption_biases_is_replaced():
    trials = simulate([[1], [4]], SKILLS, 400, seed=0, repeats=8)
    assert_independence_gives_the_observed_odds(trials)
    forced = analyze_study(trials, correlation="exchangeable")
    assert forced.correlation == "exchangeable"


def test_an_exchangeable_fit_that_diverges_is_replaced():
    trials = simulate([[1], [4]], SKILLS, 60, seed=0, repeats=30)
    assert_independence_gives_the_observed_odds(trials)
    with pytest.raises(ValueError, match="no valid solution"):
        analyze_study(trials, correlation="exchangeable")


def test_with_several_groups_the_interval_and_the_test_agree():
    trials = simulate([[1], [2], [4]], SKILLS, 120, seed=0, repeats=2)
    result = analyze_study(trials)
    ratios = result.odds_ratios["odds_ratio"]
    assert result.max_ror.item() == pytest.approx(ratios.max() / ratios.min() - 1)
    for factor, excludes_zero in (1.01, True), (0.99, False):
        level = 1 - factor * result.p_value.item()
        interval = analyze_study(trials, confidence_level=level).max_ror_interval
        assert (interval["low"].item() > 0) == excludes_zero


def test_the_tables_are_plain_averages(trials):
    trials = trials.assign(invalid=(trials["correct"] == 0) & (trials["item"] < 9))[5:]
    result = analyze_study(trials)
    columns = {"correct": "accuracy", "adopted": "adoption", "invalid": "invalid"}
    for column, name in columns.items():
        table = getattr(result, name)
        means = trials.pivot_table(column, "arm", "group").loc[table.index]
        np.testing.assert_allclose(table, means.astype(float))
        pooled = trials.groupby("arm")[column].mean()[table.index]
        np.testing.assert_allclose(result.summary()[name][table.index], pooled)
    accuracy = result.accuracy
    np.testing.assert_allclose(
        result.gain.loc["n"], accuracy.loc["n"] - accuracy.loc["control"]
    )


def through_csv(trials):
    return pd.read_csv(io.StringIO(trials.to_csv(index=False)))


@pytest.mark.parametrize(
    "convert",
    [
        through_csv,
        lambda t: pl.read_csv(io.StringIO(t.to_csv(index=False))),
        lambda t: t.to_dict("list"),
        pa.Table.from_pandas,
        lambda t: {name: pa.array(column) for name, column in t.items()},
        lambda t: t.convert_dtypes(),
        lambda t: t.sample(frac=1, random_state=0).set_index("repeat"),
        lambda t: t.astype({"correct": bool, "adopted": bool, "item": str}),
        lambda t: t.assign(arm=pd.Categorical(t["arm"], ["n", "x", "m", "control"])),
        lambda t: t.assign(adopted=t["adopted"].where(t["arm"] != "control")),
        lambda t: t.assign(group=[("$x", "{a} + C(b)", g) for g in t["group"]]),
        lambda t: t.assign(difficulty=1e4 * t["difficulty"] + 1e6),
    ],
)
def test_the_form_of_the_table_changes_nothing(trials, result, convert):
    summary = analyze_study(convert(trials)).summary()
    assert_frame_equal(summary, result.summary(), check_like=True, atol=1e-6)


def test_simulated_results_are_called_simulated(trials, result):
    assert repr(analyze_study(through_csv(trials))).startswith("Simulated study")
    assert result.summary().index.name == "simulated arm"
    assert "imulated" not in repr(analyze_study(trials.drop(columns="simulated")))


def test_covariates_that_cant_matter_are_left_out(trials):
    fixed = trials.assign(
        difficulty=trials["group"], adopted=trials["arm"] != "control"
    )
    result = analyze_study(fixed)
    expected = fit_formula("correct ~ arm * C(group)", trials).params
    np.testing.assert_allclose(
        sorted(result.coefficients["estimate"]), sorted(expected)
    )


def copy_of_control(trials):
    control = trials.query("arm == 'control'")
    return pd.concat([control, control.assign(arm="copy")])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda t: t.query("group == 0"), "only one group"),
        (lambda t: t.query("arm != 'control'"), "no control arm"),
        (lambda t: t.query("arm == 'control'"), "only the control arm"),
        (lambda t: t[:0], "no control arm"),
        (lambda t: t.query("arm != 'n' or group == 0"), r"\('n', 1\) have no trials"),
        (
            lambda t: t.assign(correct=t["correct"].mask(t.eval("arm == 'm'"), 1)),
            r"Perfect separation.*\('m', 0\), \('m', 1\)",
        ),
        (
            lambda t: t.assign(difficulty=t["difficulty"] + 3 * t["correct"]),
            "for 'difficulty'.*perfect separation",
        ),
        (
            lambda t: t.assign(
                adopted=t.eval("arm != 'control' and correct + adopted > 0")
            ),
            "for 'adopted'.*perfect separation.*adjust_adoption=False",
        ),
        (
            lambda t: t.assign(difficulty=t["arm"] == "m"),
            "'difficulty'.*terms determine",
        ),
        (lambda t: t.assign(item=t["group"]), "share one value of 'item'"),
        (copy_of_control, "'copy' don't vary"),
        (lambda t: t.drop(columns="adopted"), "adjust_adoption=False"),
        (lambda t: t.drop(columns="item"), "lacks the column.*'item'"),
        (lambda t: t.assign(adopted=1), "must be 0 in the control arm"),
        (lambda t: t.assign(correct=t["correct"] / 2), "'correct' must hold 0 and 1"),
        (lambda t: t.assign(correct=t["correct"].shift()), "'correct'.* 1 missing"),
        (lambda t: t.assign(group=t["group"].shift()), "'group'.* 1 missing"),
        (lambda t: t.assign(item=t["item"].shift()), "'item'.* 1 missing"),
        (lambda t: t.assign(difficulty="hard"), "finite numbers"),
        (lambda t: t.assign(arm=t["arm"].replace("n", "M")), "letter case"),
    ],
)
def test_trials_that_support_no_estimate_say_so(trials, spoil, message):
    with pytest.raises(ValueError, match=message):
        analyze_study(spoil(trials))


@pytest.mark.parametrize("step", [0.1, 0.3, 0.7, 1.3])
def test_collinearity_is_refused_even_where_the_fit_converges_at_once(step):
    # Each cell is right half of the time, so the solver starts at a solution.
    item, arm = np.indices((200, 3)).reshape(2, -1)
    trials = {"item": item, "arm": arm, "group": item // 100}
    trials |= {"correct": (item + arm * (item // 2)) % 2, "difficulty": step * arm**2}
    with pytest.raises(ValueError, match="'difficulty'.*terms determine"):
        analyze_study(trials, control=0, adjust_adoption=False)


def test_few_clusters_are_warned_of(trials):
    with pytest.warns(UserWarning, match="under 30 values of 'item'"):
        analyze_study(trials.query("item < 50"))


def test_a_large_study_with_many_groups_needs_under_2_gb():
    rng = np.random.default_rng(0)
    item, arm = np.indices((60_000, 5)).reshape(2, -1)
    trials = {
        "item": item,
        "arm": arm,
        "group": item % 30,
        "difficulty": rng.random(60_000)[item],
        "adopted": (arm > 0) & (rng.random(len(item)) < 0.7),
        "correct": rng.random(len(item)) < 0.5,
    }
    tracemalloc.start()
    try:
        result = analyze_study(pd.DataFrame(trials), control=0)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert result.gain.shape == (4, 30)
    assert peak < 2e9


def test_too_many_cells_are_refused_with_the_limit():
    rows = np.arange(6000)
    trials = {"item": rows, "arm": rows % 3, "group": rows // 6, "correct": rows % 2}
    with pytest.raises(ValueError, match="at most 2,000"):
        analyze_study({**trials, "difficulty": rows}, control=0)


def test_columns_whose_rows_may_not_pair_up_are_refused(trials):
    with pytest.raises(TypeError, match="trials is a Dask collection"):
        analyze_study(dd.from_pandas(trials, npartitions=3).shuffle("item"))
    with pytest.raises(TypeError, match="trials is a lazy"):
        analyze_study(pl.from_pandas(trials).lazy())
    with pytest.raises(ValueError, match="different orders"):
        analyze_study({**trials, "correct": trials["correct"][::-1]})
