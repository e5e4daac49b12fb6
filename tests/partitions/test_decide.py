"""`DecideOrDefer`: its cap against a known truth, and its use in each interface."""

import pickle
import re
from types import SimpleNamespace

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax
from scipy.stats import binom, binomtest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fair_mapie import FairConformalClassifier, PrecomputedProbabilities, predict_mask
from fair_mapie.conformity_scores import LAC
from fair_mapie.exceptions import DeferralWarning
from fair_mapie.inspection import audit
from fair_mapie.metrics import singleton_rate
from fair_mapie.model_selection import compare_partitions, make_set_scorer
from fair_mapie.partitions import Calibration, DecideOrDefer
from fair_mapie.partitions._decide import search
from fair_mapie.partitions._decide.cases import Tally
from tests.helpers import PassThrough, calibrate, covered

ignore_deferrals = pytest.mark.filterwarnings(
    "ignore::fair_mapie.exceptions.DeferralWarning"
)
N_ROWS = 12_000
CAPS = dict(enumerate([0.15, 0.2, 0.2, 0.25, 0.3]))


def population():
    """Five classes, tied probabilities, and a small group that the model flatters."""
    rng, n = np.random.default_rng(0), 4000
    logits = 2.5 * rng.normal(size=(n, 5))
    groups = np.column_stack([rng.random(n) < 0.15, 2 + (rng.random(n) < 0.5)])
    truth = softmax(logits * np.where(groups[:, :1] == 1, 0.7, 1), axis=1)
    proba = (softmax(logits, axis=1) * 50).round()
    return proba / proba.sum(axis=1, keepdims=True), truth, groups


PROBA, TRUTH, GROUPS = population()


def run_calibrations(partition, groups, n_runs, copies=1):
    """Return the exact error and the share decided, by run, group and label."""
    rng, n_groups = np.random.default_rng(1), groups.max() + 1
    members = (groups.reshape(len(PROBA), -1, 1) == np.arange(n_groups)).any(axis=1)
    errors, shares = [], []
    for _ in range(n_runs):
        rows = rng.integers(len(PROBA), size=N_ROWS)
        y = (TRUTH[rows].cumsum(axis=1) < rng.random((N_ROWS, 1))).sum(axis=1)
        people = np.arange(N_ROWS).repeat(copies)
        rows, keys = rows[people], (list(range(5)), list(range(n_groups)))
        calibration = Calibration(
            *(PROBA[rows], y[people], groups[rows], *keys, LAC(), np.array([0.9]), rng),
            people=people if copies > 1 else None,
        )
        rule = partition.fit(calibration).rule_
        read = np.zeros(len(PROBA), int) if partition.blind else groups
        mask = rule.predict_masks([PROBA], read)[:, :, 0]
        decided = mask * (mask.sum(axis=1, keepdims=True) == 1.0).astype(float)
        counts = members.T @ decided
        errors.append(members.T @ (decided * (1 - TRUTH)) / np.maximum(counts, 1))
        shares.append(counts / members.sum(axis=0)[:, None])
    return np.array(errors), np.array(shares)


def caps_hold(errors, certainty=0.9):
    n_broken = (errors > list(CAPS.values())).sum(axis=0)
    return n_broken.max() <= binom.ppf(0.9999, len(errors), 1 - certainty)


@ignore_deferrals
def test_each_cap_holds_in_overlapping_groups_while_cases_are_decided():
    partition = DecideOrDefer(CAPS, blind=True, intersect=False)
    errors, shares = run_calibrations(partition, GROUPS, 300)
    assert caps_hold(errors)
    assert shares.sum(axis=2).mean(axis=0).min() > 0.1


@ignore_deferrals
@pytest.mark.parametrize(("certainty", "copies"), [(0.9, 1), (0.99, 1), (0.9, 6)])
def test_each_cap_holds_with_a_threshold_for_each_group(certainty, copies):
    partition = DecideOrDefer(CAPS, certainty=certainty)
    errors, shares = run_calibrations(partition, GROUPS[:, 0], 100, copies)
    assert caps_hold(errors, certainty)
    assert shares.sum(axis=2).mean(axis=0).min() > 0.05


@ignore_deferrals
def test_thresholds_without_a_margin_break_the_caps(monkeypatch):
    def as_observed(tally):
        return 1.0 * (tally.events >= tally.cap * tally.counts)

    monkeypatch.setattr(Tally, "p_values", as_observed)
    partition = DecideOrDefer(CAPS, blind=True, intersect=False)
    assert not caps_hold(run_calibrations(partition, GROUPS, 100)[0])


def test_the_walk_stops_at_the_first_failure_and_never_goes_up():
    walk = object.__new__(search.FixedSequence)
    walk.cases = SimpleNamespace(thresholds=np.array([1, 0.9, 0.8, 0.7, 0.6, 0]))
    walk.p_values = np.array([[1, 0, 0, 0, 1, 0], [1, 0, 0, 1, 0, 0]])
    walk.starts = lambda groups, end: (2, 2)
    walk.is_tested, walk.n_allowed, walk.certainty = np.ones(2, bool), 6, 0.9
    assert walk.passes(np.array([0])).tolist() == [1, 0, 1, 1, 0, 0]
    assert walk.passes(np.array([0, 1])).tolist() == [1, 0, 1, 0, 0, 0]

    # A second start has the whole risk only if the first walk reaches it.
    walk.starts = lambda groups, end: (1, 3)
    walk.p_values = np.array([[1, 0, 0, 0.005, 0.05, 1], [1, 0, 0.095, 0.005, 0.05, 0]])
    assert walk.passes(np.array([0])).tolist() == [1, 1, 1, 1, 1, 0]
    assert walk.passes(np.array([1])).tolist() == [1, 1, 0, 1, 0, 0]
    walk.p_values = np.array([[1, 1, 0, 1, 0, 0]])
    assert walk.passes(np.array([0])).tolist() == [1, 0, 0, 0, 0, 0]


def loans(n, seed=0, small=0.2):
    """Two classes. The model underrates the risk of the group "b"."""
    rng = np.random.default_rng(seed)
    groups = np.where(rng.random(n) < small, "b", "a")
    odds = rng.normal(-1, 2, n)
    y = rng.random(n) < expit(odds + 0.7 * (groups == "b"))
    return np.column_stack([expit(-odds), expit(odds)]), y.astype(int), groups


@pytest.mark.parametrize("score", ["lac", "aps"])
@pytest.mark.parametrize("blind", [False, True])
def test_the_sets_and_the_table_follow_the_thresholds(blind, score):
    proba, y, groups = loans(20_000)
    proba = proba.round(2)
    partition = DecideOrDefer({0: 0.08}, blind=blind)
    clf = calibrate(
        proba,
        y,
        groups,
        partition=partition,
        conformity_score=score,
        confidence_level=0.8,
    )
    table = clf.partition_.to_frame()
    assert table["max_error"].tolist() == [0.08, 0.2] * 2
    assert (table.groupby("label")["threshold"].nunique() == (1 if blind else 2)).all()
    for row in table.itertuples():
        test = binomtest(row.wrong, row.decided, alternative="less")
        assert row.bound == pytest.approx(test.proportion_ci(0.9).high)
        assert row.bound <= row.max_error

    thresholds = table.pivot(index="group", columns="label", values="threshold")
    is_decided = proba > thresholds.loc[groups].to_numpy()
    expected = ~is_decided[:, ::-1]
    features = None if blind else groups
    assert_array_equal(clf.predict_mask(proba, sensitive_features=features), expected)
    loaded = pickle.loads(pickle.dumps(clf))
    assert_array_equal(
        loaded.predict_mask(proba, sensitive_features=features), expected
    )


def test_the_overall_guarantee_needs_no_groups_and_protects_none():
    clf = calibrate(
        *loans(40_000)[:2], partition=DecideOrDefer(0.08, guarantee="marginal")
    )
    proba, y, groups = loans(40_000, seed=1)
    approved = ~clf.predict_mask(proba)[:, 1]
    assert y[approved].mean() == pytest.approx(0.08, abs=0.01)
    assert y[approved & (groups == "b")].mean() > 0.1
    assert clf.guarantee_ == (
        "At most 8% of the decisions for 0 are wrong, and at most 8% of the decisions "
        "for 1 are wrong. Each claim holds with certainty 0.9, overall"
    )
    assert_allclose(clf.partition_.coverage_, [0.92])


@pytest.mark.parametrize("n", [1, 9, 40])
def test_too_few_rows_defer_everything_with_one_warning(n):
    proba, y, _ = loans(n)
    with pytest.warns(DeferralWarning, match="never decided") as caught:
        clf = calibrate(proba, y, partition=DecideOrDefer(0.05, guarantee="marginal"))
    assert len(caught) == 1
    assert clf.predict_mask(loans(500)[0]).all()
    assert np.isposinf(clf.partition_.thresholds_).all()
    assert clf.partition_.to_frame()["bound"].isna().all()


@pytest.mark.parametrize("blind", [False, True])
def test_the_warning_names_the_group_and_its_counts(blind):
    rows = loans(6000, small=0.01)
    with pytest.warns(DeferralWarning, match="label 0 .* in the group b") as caught:
        clf = calibrate(*rows, partition=DecideOrDefer({0: 0.04, 1: 0}, blind=blind))
    mask = clf.predict_mask(rows[0], sensitive_features=rows[2])
    assert mask[rows[2] == "b", 1].all()
    assert mask[:, 1].all() == blind
    pattern = r"(\d+) of (\d+) decisions were wrong.* may be (0\.\d+)"
    wrong, decided, bound = re.search(pattern, str(caught[0].message)).groups()
    test = binomtest(int(wrong), int(decided), alternative="less")
    assert float(bound) == pytest.approx(test.proportion_ci(0.9).high, rel=0.05)


def test_a_cap_that_the_model_cant_meet_asks_for_no_more_rows():
    proba, y, _ = loans(20_000)
    partition = DecideOrDefer(0.05, guarantee="marginal")
    with pytest.warns(DeferralWarning, match="more rows may not help"):
        clf = calibrate(
            proba, np.random.default_rng(0).permutation(y), partition=partition
        )
    assert clf.predict_mask(proba).all()


class NeverTrained(PassThrough):
    def fit(self, X, y):
        raise AssertionError("The settings should have been refused before training.")


@pytest.mark.parametrize(
    ("settings", "level", "message"),
    [
        ({"max_error": -0.1}, 0.9, "max_error"),
        ({"max_error": 5}, 0.9, "max_error"),
        ({"max_error": {0: np.nan}}, 0.9, "max_error"),
        ({"max_error": {"0": 0.1}}, 0.9, "names the label '0'"),
        ({"certainty": 90}, 0.9, "certainty"),
        ({"guarantee": "each"}, 0.9, "guarantee"),
        ({"intersect": False}, 0.9, "Add blind=True"),
        ({}, [0.8, 0.9], "one confidence_level"),
    ],
)
def test_bad_settings_are_refused_before_training(settings, level, message):
    proba, y, groups = loans(200)
    clf = FairConformalClassifier(
        NeverTrained(2), DecideOrDefer(**settings), confidence_level=level
    )
    with pytest.raises(ValueError, match=message):
        clf.fit(proba, y, sensitive_features=groups)


def test_folds_are_refused():
    proba, y, groups = loans(200)
    clf = FairConformalClassifier(PassThrough(2), "decide_or_defer", cv=3)
    with pytest.raises(ValueError, match="can't use several folds"):
        clf.fit(proba, y, sensitive_features=groups)


def test_the_cells_of_a_subclass_are_the_ones_that_are_tested():
    class Swapped(DecideOrDefer):
        def assign_cells(self, proba, groups):
            return super().assign_cells(proba, 1 - groups)

    proba, y, groups = loans(20_000)
    swapped, plain = (
        calibrate(proba, y, groups, partition=kind(0.15)).predict_mask(
            proba, sensitive_features=groups
        )
        for kind in (Swapped, DecideOrDefer)
    )
    assert_array_equal(swapped, plain)


def test_pipelines_searches_comparisons_and_dask(routing):
    proba, codes, groups = loans(20_000)
    X = pd.DataFrame({"odds": np.log(proba[:, 1] / proba[:, 0])})
    y = np.array(["repaid", "unpaid"])[codes]
    partition = DecideOrDefer(blind=True)
    clf = FairConformalClassifier(LogisticRegression(), partition, random_state=0)
    tuned = GridSearchCV(
        make_pipeline(StandardScaler(), clf),
        {
            "fairconformalclassifier__partition__max_error": [
                0.15,
                {"repaid": 0.3, "unpaid": 0.3},
            ]
        },
        scoring=make_set_scorer(singleton_rate),
        cv=2,
        error_score="raise",
    ).fit(X, y, sensitive_features=groups)
    assert tuned.best_index_ == 1
    mask = predict_mask(tuned, X)
    assert covered(mask, codes).mean() > 0.7
    assert_array_equal(predict_mask(tuned, dd.from_pandas(X, 3)).compute(), mask)

    table = compare_partitions(
        PrecomputedProbabilities([0, 1]),
        proba,
        codes,
        ["decide_or_defer", DecideOrDefer(guarantee="marginal")],
        sensitive_features=groups,
        n_splits=2,
        progress=False,
        random_state=0,
    )
    assert (table["singleton_error"] < 0.11).all()
    assert (table["singleton_rate"] > 0.4).all()


def test_a_model_that_errs_on_its_surest_cases_still_decides():
    decided = []
    for seed in range(10):
        proba, y, _ = loans(20_000, seed, small=0)
        is_surest = proba[:, 0] > 0.99
        y[is_surest] = np.arange(is_surest.sum()) % 2
        partition = DecideOrDefer({0: 0.15, 1: 0.9}, guarantee="marginal")
        clf = calibrate(proba, y, partition=partition, random_state=seed)
        decided.append(np.mean(~clf.predict_mask(proba)[:, 1]))
    assert min(decided) > 0.4


def test_a_few_people_with_most_rows_prove_no_cap():
    proba, y, _ = loans(1000)
    people = np.arange(1000).repeat(np.where(np.arange(1000) < 3, 2000, 3))
    partition = DecideOrDefer(0.6, guarantee="marginal")
    with pytest.warns(DeferralWarning) as caught:
        clf = calibrate(
            proba.round()[people], y[people], None, people, partition=partition
        )
    # No warning speaks of coverage.
    assert len(caught) == 1
    assert np.isposinf(clf.partition_.thresholds_).any()


@ignore_deferrals
def test_the_page_explains_the_thresholds_in_the_order_of_the_labels(tmp_path):
    proba, codes, groups = loans(3000)
    y = pd.Categorical.from_codes(codes, ["low", "high"], ordered=True)
    partition = DecideOrDefer({"low": 0.3, "high": 0.001})
    clf = calibrate(
        proba[:, ::-1], y, groups, classes=["high", "low"], partition=partition
    )
    mask = clf.predict_mask(proba[:, ::-1], sensitive_features=groups)
    result = audit(y, mask, sensitive_features=groups, labels=["high", "low"])
    result.to_html(tmp_path / "page.html", estimator=clf)
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    cells = re.findall(r"<td[^>]*>(.*?)</td>", page.split("Thresholds")[1])
    assert cells[1:32:8] == ["low", "high"] * 2
    assert cells[11] == "never decided"
    assert "Confidence level" not in page
