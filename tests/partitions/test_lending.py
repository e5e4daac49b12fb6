"""`DecideOrDefer` on two classes, with a rare outcome and a known truth."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy.special import expit
from scipy.stats import binom
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression

from fair_mapie import FairConformalClassifier
from fair_mapie.exceptions import DeferralWarning
from fair_mapie.partitions import DecideOrDefer
from tests.benchmarks import tasks
from tests.helpers import calibrate, draw

pytestmark = pytest.mark.filterwarnings(
    "ignore::fair_mapie.exceptions.DeferralWarning",
    "ignore::fair_mapie.exceptions.MissingAttributeWarning",
)


def applicants(rng, n, shift=0.7, slope=1, centre=-2.5, share=0.25, digits=12):
    """Give the probabilities, outcomes, groups and true risks. Group 1 is misjudged."""
    groups = (rng.random(n) < share).astype(int)
    odds = rng.normal(centre + groups / 2, 1.3)
    risk = expit(odds + shift * groups)
    forecast = expit(slope * odds).round(digits)
    y = (rng.random(n) < risk).astype(int)
    return np.column_stack([1 - forecast, forecast]), y, groups, risk


def decisions(clf, proba, groups):
    """Return a column for each label, True where it is decided."""
    mask = clf.predict_mask(proba, sensitive_features=groups)
    return mask & ~mask[:, ::-1]


def true_rates(decided, groups, risk):
    """Return each group's errors of both decisions, and its misses of both labels."""
    members = np.eye(2)[groups].T
    wrong = members @ (decided * np.column_stack([risk, 1 - risk]))
    errors = wrong / np.maximum(members @ decided, 1)
    misses = wrong[:, ::-1] / (members @ np.column_stack([1 - risk, risk]))
    return np.hstack([errors, misses])


SETTINGS = {
    "misjudged": ({}, {0: 0.08, 1: 0.7}, {}),
    "far too sure": ({"slope": 4}, {0: 0.08, 1: 0.7}, {}),
    "too unsure": ({"slope": 0.4}, {0: 0.08, 1: 0.7}, {}),
    "flattered": ({"shift": -1}, {0: 0.04, 1: 0.8}, {}),
    "small group": ({"share": 0.05}, {0: 0.12, 1: 0.7}, {}),
    "ties": ({"digits": 1}, {0: 0.1, 1: 0.7}, {}),
    "common outcome": ({"centre": 0}, {0: 0.3, 1: 0.2}, {}),
    "cut-offs meet": ({}, {0: 0.14, 1: 0.72}, {}),
    "good ones declined": ({}, {0: 0.08, 1: 0.9}, {0: 0.2}),
    "bad ones approved": ({}, {0: 0.3, 1: 0.9}, {1: 0.25}),
    "both misses": ({"centre": 0}, {0: 0.5, 1: 0.5}, {0: 0.4, 1: 0.2}),
    "no signal": ({"slope": -1}, {0: 0.26, 1: 0.9}, {0: 0.3}),
}


def shares_broken(setting, blind, n_runs):
    """Return how often each cap is broken in each group, and the shares decided."""
    population, max_error, max_miss = SETTINGS[setting]
    rng = np.random.default_rng(0)
    proba, _, groups, risk = applicants(rng, 20_000, **population)
    caps = [*max_error.values(), max_miss.get(0, 1), max_miss.get(1, 1)]
    partition = DecideOrDefer(max_error, max_miss=max_miss or None, blind=blind)
    broken, shares = [], []
    for _ in range(n_runs):
        rows = rng.integers(20_000, size=4000)
        y = (rng.random(4000) < risk[rows]).astype(int)
        clf = calibrate(proba[rows], y, groups[rows], partition=partition)
        decided = decisions(clf, proba, groups)
        broken.append(true_rates(decided, groups, risk) > caps)
        shares.append(decided.any(axis=1).mean())
    return np.mean(broken, axis=0), np.array(shares)


@pytest.mark.parametrize("blind", [False, True])
@pytest.mark.parametrize("setting", SETTINGS)
def test_each_cap_holds_against_a_known_truth(setting, blind):
    broken, shares = shares_broken(setting, blind, 60)
    assert broken.max() * 60 <= binom.ppf(0.9999, 60, 0.1)
    assert shares.mean() > 0.2 or setting == "no signal"
    if setting == "cut-offs meet":
        assert np.mean(shares == 1) > 0.2


PROBA, Y, GROUPS, RISK = applicants(np.random.default_rng(1), 8000)
CAPS = {0: 0.08, 1: 0.7}


@pytest.mark.parametrize("design", ["plain", "weights", "people", "five classes"])
def test_row_order_and_seed_change_nothing(design):
    rng = np.random.default_rng(2)
    rows = [PROBA.round(3), Y, GROUPS, np.arange(8000), np.ones(8000)]
    partition = DecideOrDefer(CAPS, max_miss={0: 0.3}, blind=True)
    if design == "weights":
        rows[4] = rng.lognormal(0, 0.5, 8000)
    if design == "people":
        rows[3] = rng.integers(3000, size=8000)
    if design == "five classes":
        rows[:3] = draw(rng, 8000)
        rows[0] = rng.multinomial(20, rows[0]) / 20
        partition = DecideOrDefer(0.3)
    found = set()
    for seed in range(4):
        order = rng.permutation(8000)
        *given, weights = (own[order] for own in rows)
        clf = calibrate(
            *given, weights=weights, meta=True, partition=partition, random_state=seed
        )
        found.add(tuple(clf.partition_.thresholds_.ravel()))
    assert len(found) == 1
    assert np.isfinite(found.pop()).any()


def test_a_rare_outcome_is_declined_below_one_half_and_predict_agrees():
    clf = calibrate(
        PROBA, Y, GROUPS, meta=True, partition=DecideOrDefer(CAPS, blind=True)
    )
    approve, decline = clf.partition_.to_frame()["threshold"][:2]
    assert 1 - approve < decline < 0.5
    expected = np.column_stack([PROBA[:, 0] > approve, PROBA[:, 1] > decline])
    assert_array_equal(decisions(clf, PROBA, None), expected)
    assert_array_equal(clf.predict(PROBA), expected[:, 1])
    assert_array_equal(clf.predict_set(PROBA)[0], expected[:, 1])


def test_predict_needs_the_groups_where_they_could_change_it():
    clf = calibrate(PROBA, Y, GROUPS, meta=True, partition=DecideOrDefer(CAPS))
    with pytest.raises(ValueError, match="needs each row's group"):
        clf.predict(PROBA)
    assert clf.score(PROBA, Y) == pytest.approx(np.mean(PROBA.argmax(axis=1) == Y))
    declined = decisions(clf, PROBA, GROUPS)[:, 1]
    assert clf.predict(PROBA, sensitive_features=GROUPS)[declined].all()
    clf = calibrate(PROBA, Y, GROUPS, partition=DecideOrDefer({0: 0.08, 1: 0}))
    assert_array_equal(clf.predict(PROBA), PROBA.argmax(axis=1))


def test_slack_in_a_strict_cap_decides_nothing_against_the_model():
    clf = calibrate(PROBA, Y, GROUPS, partition=DecideOrDefer({0: 0.3, 1: 0}))
    assert_array_equal(decisions(clf, PROBA, GROUPS)[:, 0], PROBA[:, 0] > 0.5)


def test_a_forest_that_is_too_unsure_still_decides():
    X, y = make_classification(12_000, n_informative=6, n_classes=3, random_state=1)
    forest = RandomForestClassifier(50, random_state=0).fit(X[:2000], y[:2000])
    proba, y = forest.predict_proba(X[2000:]), y[2000:]
    shares = []
    for rows in np.split(np.arange(10_000), 8):
        partition = DecideOrDefer(0.1, blind=True)
        clf = calibrate(proba[rows], y[rows], rows % 2, partition=partition)
        shares.append(np.mean(clf.predict_mask(proba).sum(axis=1) == 1))
    # A start that believed the forest would decide about a tenth.
    assert np.mean(shares) > 0.4


def test_cut_offs_that_would_cross_become_one():
    partition = DecideOrDefer({0: 0.3, 1: 0.8}, blind=True)
    clf = calibrate(PROBA, Y, GROUPS, partition=partition)
    approve, decline = clf.partition_.thresholds_[:2, 0]
    assert approve + decline == pytest.approx(1)
    assert (
        clf.predict_mask(applicants(np.random.default_rng(3), 5000)[0]).sum(axis=1) == 1
    ).all()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("caps", [{"max_error": {0: 0.08, 1: 0}}, {"max_miss": {0: 0}}])
def test_a_cap_of_0_never_decides_and_gives_no_warning(caps):
    clf = calibrate(PROBA, Y, GROUPS, partition=DecideOrDefer(**caps))
    assert decisions(clf, PROBA, GROUPS).any(axis=0).tolist() == [True, False]


@pytest.mark.parametrize("only_booked", [False, True])
def test_outcomes_of_approved_loans_alone_justify_no_more_approvals(only_booked):
    first = calibrate(PROBA, Y, GROUPS, partition=DecideOrDefer(CAPS, blind=True))
    rng, n_broken = np.random.default_rng(4), 0
    for _ in range(30):
        proba, y, groups, risk = applicants(rng, 8000)
        approved = decisions(first, proba, None)[:, 0]
        rows = approved | (not only_booked)
        outcomes = pd.Series(y).where(approved)[rows]
        partition = DecideOrDefer(CAPS, blind=True)
        again = calibrate(proba[rows], outcomes, groups[rows], partition=partition)
        decided = decisions(again, proba, None)
        assert decided[:, 0].mean() < approved.mean() + 0.02
        n_broken += np.any(
            true_rates(decided, groups, risk)[:, :2] > list(CAPS.values())
        )
    assert n_broken <= binom.ppf(0.999, 30, 0.1)


def test_a_trained_estimator_takes_missing_outcomes_only_to_recalibrate():
    X = np.log(PROBA[:, 1:] / PROBA[:, :1])
    partition = DecideOrDefer(CAPS, guarantee="marginal")
    outcomes = pd.Series(Y).where(PROBA[:, 1] < 0.2)
    clf = FairConformalClassifier(LogisticRegression(), partition, random_state=0)
    with pytest.raises(ValueError, match="Don't drop them from calibration"):
        clf.fit(X, outcomes)
    clf.fit(X[:4000], Y[:4000])
    with pytest.warns(DeferralWarning, match="missing or new outcome count as wrong"):
        clf.conformalize(X[4000:], outcomes[4000:])
    frozen = FairConformalClassifier(FrozenEstimator(clf.estimator_))
    with pytest.raises(ValueError, match="missing value"):
        frozen.fit(X, outcomes)


def test_a_small_group_blocks_nobody_once_it_is_exempt():
    groups = np.where(np.arange(8000) < 20, "tiny", np.array(["a", "b"])[GROUPS])
    with pytest.warns(DeferralWarning, match="group tiny.*min_group_size"):
        calibrate(PROBA, Y, groups, partition=DecideOrDefer(CAPS, blind=True))
    partition = DecideOrDefer(CAPS, blind=True, min_group_size=100)
    clf = calibrate(PROBA, Y, groups, partition=partition)
    assert decisions(clf, PROBA, None).mean(axis=0).min() > 0.1
    assert "(a; b), but not in the groups under min_group_size (tiny)" in clf.guarantee_
    assert clf.partition_.to_frame().set_index("group")["bound"]["tiny"].isna().all()


def test_the_bound_on_misses_is_the_binomial_one():
    partition = DecideOrDefer(
        {0: 0.08, 1: 0.9}, max_miss={0: 0.2}, guarantee="marginal"
    )
    row = calibrate(PROBA, Y, partition=partition).partition_.to_frame().iloc[1]
    assert row["wrong"] == np.sum((Y == 0) & (PROBA[:, 1] > row["threshold"]))
    assert binom.cdf(row["wrong"], np.sum(Y == 0), row["miss_bound"]) == pytest.approx(
        0.1
    )
    assert 0.19 < row["miss_bound"] <= row["max_miss"] == 0.2
    with pytest.raises(ValueError, match="max_miss needs two classes"):
        calibrate(
            *draw(np.random.default_rng(0), 100), partition=DecideOrDefer(max_miss=0.1)
        )


def test_mortgages_are_approved_and_declined(shared_data):
    proba, y, attributes = tasks.held_out(tasks.hmda, tasks.BOOSTING)
    partition = DecideOrDefer({0: 0.08, 1: 0.8}, blind=True, intersect=False)
    shares = []
    for _, old, new in tasks.halves(len(y), 10):
        clf = calibrate(proba[old], y[old], attributes.iloc[old], partition=partition)
        shares.append(decisions(clf, proba[new], None).mean(axis=0))
    assert np.all(np.mean(shares, axis=0) > [0.46, 0.41])
