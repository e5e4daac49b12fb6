"""Missing outcomes, caps on misses, and the page of a policy."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from fair_mapie import FairSplitConformalClassifier, PrecomputedProbabilities
from fair_mapie.inspection import DeferralDisplay, LabelMetricsDisplay, audit
from fair_mapie.metrics import coverage_score, decisions_to_sets
from fair_mapie.partitions import DecideOrDefer
from tests.inspection.test_report import Page

RNG = np.random.default_rng(0)
N = 8000
RACE = RNG.choice(["A", "B"], N)
RISK = RNG.beta(np.where(RACE == "A", 1, 2), 10)
PROBA = np.column_stack([1 - RISK, RISK])
Y = pd.Series(RNG.binomial(1, RISK))
DECISIONS = np.select([RISK < 0.08, RISK > 0.2], ["approve", "decline"], "refer")
WORDS = {"approve": 0, "decline": 1}
SETS = decisions_to_sets(DECISIONS, WORDS, deferred="refer")
BOOKED = Y.where(DECISIONS == "approve")


def calibrate(partition, level=0.9, **params):
    model = PrecomputedProbabilities([0, 1])
    clf = FairSplitConformalClassifier(model, level, partition=partition, **params)
    return clf.conformalize(PROBA, Y, sensitive_features=RACE)


def page_of(y, sets, estimator, tmp_path, **params):
    result = audit(y, sets, sensitive_features=RACE, **params)
    result.to_html(tmp_path / "page.html", estimator=estimator)
    return Page((tmp_path / "page.html").read_text(encoding="utf-8"))


def test_booked_loans_give_the_true_ratio_of_approvals():
    result = audit(
        BOOKED,
        SETS,
        sensitive_features=RACE,
        confidence_level=0.1,
        min_label_coverage=0.1,
        max_gap={"coverage": 0.9, "decision_error": 0.9},
        max_error={0: 0.1, 1: 0.9},
        max_miss=0.9,
        min_ratio={("decision_rate", 0): 0.8},
    )
    rates = pd.Series(DECISIONS == "approve").groupby(RACE).mean()
    ratio = result.targets.loc["decision_rate_ratio[0]"]
    assert ratio["value"] == pytest.approx(rates["B"] / rates["A"])
    assert ratio["verdict"] == "missed"
    verdicts = result.targets["verdict"].drop("decision_rate_ratio[0]")
    assert verdicts.pop("max_error[0]") == "met"
    assert verdicts.tolist() == ["undecided"] * 6
    assert result.by_label is None
    assert {"coverage", "singleton_error"}.isdisjoint(result.by_group)
    assert '100.0% of the decisions "approve"' in " ".join(result.reading)


@pytest.mark.parametrize("groups", [None, np.arange(N) // 2])
def test_errors_are_of_the_rows_with_an_outcome(groups):
    y, weights = Y.where(np.arange(N) % 5 > 0), np.arange(N) % 3
    order = pd.CategoricalDtype([1, 0], ordered=True)
    by_decision = audit(
        y.astype("Int64").astype(order),
        SETS,
        sensitive_features=RACE,
        sample_weight=weights,
        groups=groups,
    ).by_decision
    decided = pd.Series(DECISIONS).map(WORDS)
    table = pd.DataFrame(
        {
            "outcome_rate": y.notna(),
            "decision_error": (y != decided).astype(float).where(y.notna()),
            "decided": decided,
            "race": RACE,
        }
    ).loc[np.arange(N).repeat(weights)]
    expected = table.groupby(["decided", "race"]).mean().loc[[1, 0]]
    assert_allclose(by_decision[list(expected)], expected)


def test_no_outcome_yet_leaves_a_cap_undecided():
    result = audit([None] * N, SETS, sensitive_features=RACE, max_error=0.5)
    assert result.verdict == "undecided"
    assert result.by_decision["decision_error"].isna().all()


def test_nothing_advises_dropping_the_rows_without_an_outcome():
    with pytest.raises(ValueError, match="Pass all rows to `audit`"):
        coverage_score(BOOKED, SETS)
    with pytest.raises(ValueError, match="y_true for every row"):
        LabelMetricsDisplay.from_predictions(BOOKED, SETS, sensitive_features=RACE)


@pytest.mark.parametrize("control", [None, np.arange(N) % 2])
def test_max_miss_caps_the_good_applicants_who_are_declined(control):
    declined = pd.Series(DECISIONS == "decline")[Y == 0].groupby(RACE[Y == 0]).mean()
    params = {"sensitive_features": RACE, "control_features": control}
    target = audit(Y, SETS, max_miss={0: 0.2}, **params).targets.loc["max_miss[0]"]
    assert target[["verdict", "group"]].tolist() == ["missed", "B"]
    assert target["value"] == pytest.approx(declined["B"])
    assert audit(Y, SETS, max_miss={0: declined["B"] + 0.05}, **params).passed


def test_a_group_without_the_label_leaves_max_miss_undecided():
    y = Y.where(RACE == "A", 0)
    assert audit(y, SETS, sensitive_features=RACE, max_miss=0.9).verdict == "undecided"


def test_a_cap_of_0_forbids_the_decision_even_where_it_is_right():
    sets = np.column_stack([np.ones(N, dtype=bool), DECISIONS != "approve"])
    params = {"sensitive_features": RACE, "max_error": {0: 0.1, 1: 0}}
    assert audit(Y, sets, **params).passed
    sets[Y.argmax()] = [False, True]
    assert audit(Y, sets, **params).verdict == "missed"


def test_the_page_opens_with_the_cutoffs_and_the_users_decisions(tmp_path):
    clf = calibrate(DecideOrDefer({0: 0.08, 1: 0.8}, blind=True))
    mask = clf.predict_mask(PROBA)
    decisions = np.select([mask.all(axis=1), mask[:, 0]], ["<i>", "approve"], "decline")
    sets = decisions_to_sets(decisions, WORDS, deferred="<i>")
    page = page_of(Y.where(mask[:, 0]), sets, clf, tmp_path, max_error={0: 0.1})
    approve, decline = clf.partition_.to_frame()["threshold"][:2]
    assert decline < 0.5
    parts = [
        *["Audit of decisions", 'the error of the decision "approve"'],
        f'"approve"If the probability of "0" is above {approve:.6g}',
        f'"decline"If the probability of "1" is above {decline:.6g}',
        *[clf.guarantee_, "Each group's decisions", "Findings", "approve, A"],
    ]
    places = [page.text.index(part) for part in parts]
    assert places == sorted(places)
    assert "Thresholds" not in page.text
    assert "i" not in page.tags
    shares = pd.crosstab(decisions, RACE, normalize="columns")
    bars = shares.loc[["approve", "<i>", "decline"]].to_numpy().ravel()
    figures = [word for word in page.plots[0].split() if word.endswith("%")]
    assert figures == [f"{share:.0%}" for share in bars if share >= 0.05]
    assert page.plots[0].split()[-3:] == ["approve", "<i>", "decline"]


def test_a_rule_that_cannot_have_made_the_sets_is_refused(tmp_path):
    never_declines = calibrate(DecideOrDefer({0: 0.08, 1: 0}, blind=True))
    own = never_declines.predict_mask(PROBA)
    assert '"1"Never' in page_of(Y, own, never_declines, tmp_path).text
    for sets, estimator, message in [
        (SETS, never_declines, "never decides '1'"),
        (PROBA > 0.9, never_declines, "one label or all"),
        (SETS, calibrate("marginal", level=0.8), "never gives a set of every label"),
    ]:
        with pytest.raises(ValueError, match=message):
            page_of(Y, sets, estimator, tmp_path)


def test_a_models_float_labels_match_outcomes_with_gaps(tmp_path):
    model = PrecomputedProbabilities([0.0, 1.0])
    partition = DecideOrDefer({0.0: 0.08, 1.0: 0.8}, guarantee="marginal")
    clf = FairSplitConformalClassifier(model, partition=partition)
    sets = clf.conformalize(PROBA, Y.astype(float)).predict_mask(PROBA)
    page = page_of(Y.mask(Y.index < 5), sets, clf, tmp_path)
    assert 'the probability of "1.0" is above' in page.text


def test_the_page_records_the_floors(tmp_path):
    clf = calibrate("marginal", min_label_coverage={1: 0.7})
    page = page_of(Y, clf.predict_mask(PROBA), clf, tmp_path)
    assert f'"1" {clf.partition_.floor_thresholds_[1]:.6g}' in page.text


@pytest.mark.parametrize("y", [Y, BOOKED], ids=["all", "booked"])
def test_the_curves_of_two_classes_have_free_cutoffs(y):
    weights = np.arange(N) % 3
    curves = DeferralDisplay.from_predictions(
        y, PROBA, sensitive_features=RACE, sample_weight=weights
    ).curves
    expected = []
    for (label, race), threshold in curves["threshold"].items():
        own, decided = weights * (race == RACE), PROBA[:, label] >= threshold
        error = np.average(y != label, weights=own * decided)
        expected.append([np.average(decided, weights=own), error])
    assert_allclose(curves[["decision_rate", "decision_error"]], expected)
    assert curves.loc[1, "threshold"].min() < 0.05
