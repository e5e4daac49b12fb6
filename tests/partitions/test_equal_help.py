"""Equal sizes must not take help away, harm a group, reverse risks, or chase noise."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax
from sklearn.naive_bayes import BernoulliNB
from sklearn.neighbors import KNeighborsClassifier

from fair_mapie import FairConformalClassifier
from fair_mapie.conformity_scores import LAC, BaseScore
from fair_mapie.exceptions import SizeGapWarning
from fair_mapie.metrics import set_size_difference, typical_set_size
from fair_mapie.partitions import ByGroup, Calibration, EqualSetSize
from fair_mapie.partitions._equal_size.group_means import GroupMeans
from fair_mapie.partitions._equal_size.solver import Constraint, find_stop
from tests.benchmarks import tasks
from tests.helpers import (
    SCORES,
    PassThrough,
    calibrate,
    covered,
    draw,
    ignore_small_cells,
    margin,
)


def graded(rng, groups, n_classes=12):
    """Calibrated rows, from easy to hard. Group 1 is harder, and favours label 0."""
    n = len(groups)
    sharpness = np.exp(rng.normal(0.7 - 0.25 * (groups == 1), 0.4))
    logits = rng.normal(size=(n, n_classes))
    logits[:, 0] += 1.5 * (groups == 1)
    proba = softmax(sharpness[:, None] * logits, axis=1)
    return proba, (proba.cumsum(axis=1) > rng.random((n, 1))).argmax(axis=1), groups


def gap(mask, groups):
    return set_size_difference(None, mask, sensitive_features=groups)


@pytest.mark.parametrize("blind", [False, True])
def test_sets_stay_as_uneven_as_the_cases_are(blind):
    rng = np.random.default_rng(0)
    old, (proba, _, groups) = (graded(rng, np.arange(30_000) % 2) for _ in range(2))
    plain, equal = (
        calibrate(*old, partition=p).predict_mask(proba, sensitive_features=groups)
        for p in ("marginal", EqualSetSize("marginal", blind=blind))
    )
    assert gap(equal, groups) < gap(plain, groups) / 4

    # The typical size over the mean size is 1 where everyone gets the same.
    before, after = (
        typical_set_size(None, m) / m.sum(axis=1).mean() for m in (plain, equal)
    )
    assert before < 0.93
    assert after - before < margin(np.log(plain.sum(axis=1)))


def risks(rng, n):
    groups = rng.random(n) < 0.2
    risk = expit(1.3 * groups + rng.normal(size=n) - 3)
    return np.column_stack([1 - risk, risk]), (rng.random(n) < risk) * 1, groups


def assert_keeps_the_order_of_risk(clf):
    risk = np.append(np.append(0, expit(np.linspace(-12, 12, 1500))), 1)
    masks = clf.predict_mask(np.column_stack([1 - risk, risk])).reshape(
        len(risk), 2, -1
    )
    changes = np.diff(masks.astype(int), axis=0)
    assert (changes[:, 0] <= 0).all()
    assert (changes[:, 1] >= 0).all()
    return masks


@ignore_small_cells
def test_a_blind_rule_approves_no_higher_risk_than_it_defers():
    old = risks(np.random.default_rng(1), 15_000)
    partition = EqualSetSize("marginal", blind=True)
    clf = calibrate(*old, partition=partition, confidence_level=0.95)
    assert_keeps_the_order_of_risk(clf)
    assert clf.partition_.cells_ == [0, 1]
    thresholds = clf.partition_.thresholds_[:, 0]
    assert (clf.predict_mask(old[0]) == (1 - old[0] <= thresholds + 1e-12)).all()


@ignore_small_cells
@given(
    st.integers(0, 10**6),
    st.lists(st.floats(0.3, 0.99), min_size=1, max_size=3),
    st.sampled_from(["marginal", "per_group", "by_group"]),
    st.sampled_from(SCORES),
    st.sampled_from([None, 3]),
    st.booleans(),
    st.booleans(),
)
@settings(max_examples=60)
def test_no_blind_rule_for_two_classes_reverses_the_order_of_risk(
    seed, levels, kind, score, cv, allow_empty, recalibrate
):
    rng = np.random.default_rng(seed)
    proba, y, groups = risks(rng, rng.choice([60, 600, 6000]))
    y[:20] = np.arange(20) % 2
    attributes = np.column_stack([groups, rng.random(len(y)) < proba[:, 1] ** 0.3])
    partition = EqualSetSize(kind, blind=True, intersect=False)
    if kind == "by_group":
        # This one keeps the user's score, and a random term has no order.
        partition, score = ByGroup(blind=True, intersect=False), "lac"
    clf = FairConformalClassifier(
        PassThrough(2),
        partition,
        confidence_level=sorted(levels),
        conformity_score=score,
        recalibrate=recalibrate,
        allow_empty=allow_empty,
        cv=cv,
        random_state=seed,
    ).fit(proba, y, sensitive_features=attributes)
    masks = assert_keeps_the_order_of_risk(clf)
    assert (np.diff(masks.astype(int), axis=2) >= 0).all()


@ignore_small_cells
def test_a_blind_rule_for_two_classes_moves_its_band_where_that_helps():
    rng = np.random.default_rng(0)

    def rows(n):
        # The small group's risks crowd into one side of the band that is deferred.
        groups = rng.random(n) < 0.1
        risk = expit(np.where(groups, rng.normal(-0.5, 0.1, n), rng.normal(0, 2.5, n)))
        return np.column_stack([1 - risk, risk]), (rng.random(n) < risk) * 1, groups

    old, (proba, y, groups) = rows(20_000), rows(20_000)
    plain, equal = (
        calibrate(*old, partition=p).predict_mask(proba)
        for p in ("marginal", EqualSetSize("marginal", blind=True))
    )
    assert gap(equal, groups) < gap(plain, groups) / 2
    assert covered(equal, y).mean() > 0.9 - 4 * np.sqrt(0.09 / 4000)


@ignore_small_cells
def test_groups_that_differ_only_by_chance_get_no_larger_gap():
    rng = np.random.default_rng(0)
    groups = np.repeat([0, 2, 3, 4], [1400, 60, 20, 20])
    proba, _, new = graded(rng, np.repeat([0, 2, 3, 4], 3000))
    gaps = [
        gap(
            calibrate(
                *graded(rng, groups), partition=EqualSetSize("marginal"), random_state=i
            ).predict_mask(proba, sensitive_features=new),
            new,
        )
        for i in range(20)
    ]
    # Unshrunk, each tiny group would be off by the standard error of its ten rows,
    # and the gap would be about one and a half of those.
    sizes = calibrate(*graded(rng, groups)).predict_mask(proba).sum(axis=1)
    assert np.mean(gaps) < 0.75 * sizes.std() / np.sqrt(10)


@pytest.mark.parametrize("intersect", [True, False])
def test_covering_a_tiny_group_warns_that_it_widens_the_gap(intersect):
    rng = np.random.default_rng(0)
    names = np.repeat(["many", "few"], [1500, 12])
    proba, y, _ = graded(rng, np.zeros(1512))
    y[-1] = proba[-1].argmin()
    attributes = names if intersect else np.column_stack([names, np.arange(1512) % 2])
    with pytest.warns(SizeGapWarning, match="widens the gap.*few"):
        calibrate(proba, y, attributes, partition=EqualSetSize(intersect=intersect))


def assert_expects_the_gap(partition, samples):
    expected, found = [], []
    for seed, (old, (proba, groups)) in enumerate(samples):
        clf = calibrate(*old, partition=partition, random_state=seed)
        expected.append(clf.partition_.expected_gap_[0])
        found.append(gap(clf.predict_mask(proba, sensitive_features=groups), groups))
    assert np.mean(expected) == pytest.approx(np.mean(found), rel=0.25)


@ignore_small_cells
def test_tiny_real_groups_get_no_larger_gap_than_from_one_threshold(adult):
    y = adult.model.classes_.searchsorted(adult.y)
    race, differences = adult.X["race"].to_numpy(), []
    for seed in range(40):
        old = np.random.default_rng(seed).choice(len(y), 1500, replace=False)
        rows = adult.proba[old], y[old], race[old]
        gaps = [
            set_size_difference(
                y,
                calibrate(*rows, partition=partition, random_state=seed).predict_mask(
                    adult.proba, sensitive_features=race
                ),
                sensitive_features=race,
                labels=range(14),
            )
            for partition in (EqualSetSize("marginal"), "marginal")
        ]
        differences.append(gaps[0] - gaps[1])
    assert np.mean(differences) < margin(differences) / 2


@ignore_small_cells
@pytest.mark.filterwarnings("ignore::fair_mapie.exceptions.UnevenRowsWarning")
@pytest.mark.parametrize("guarantee", ["per_group", "marginal"])
def test_the_expected_gap_allows_for_people_with_many_rows(guarantee):
    rng = np.random.default_rng(0)
    people = np.arange(400).repeat(np.where(np.arange(400) % 10, 1, 40))

    def rows():
        return [column[people] for column in graded(rng, np.arange(400) // 100)]

    samples = (([*rows(), people], rows()[::2]) for _ in range(50))
    assert_expects_the_gap(EqualSetSize(guarantee), samples)


@ignore_small_cells
def test_the_expected_gap_with_folds_is_that_of_their_joint_sets():
    rng = np.random.default_rng(0)

    def rows(n=1500):
        groups, y = rng.random(n) < 0.3, rng.integers(8, size=n)
        X = rng.normal(size=(n, 8))
        X[np.arange(n), y] += 2.5 - 1.2 * groups
        return np.column_stack([X, 3 * groups]), y, groups

    expected, found = [], []
    for seed in range(20):
        clf = FairConformalClassifier(
            KNeighborsClassifier(), EqualSetSize(), cv=5, random_state=seed
        )
        X, y, groups = rows()
        clf.fit(X, y, sensitive_features=groups)
        expected.append(clf.partition_.expected_gap_[0])
        X, _, groups = rows()
        found.append(gap(clf.predict_mask(X, sensitive_features=groups), groups))
    assert np.mean(expected) == pytest.approx(np.mean(found), rel=0.25)
    # It also tells the fits with a large gap from the others.
    assert np.corrcoef(expected, found)[0, 1] > 2 / np.sqrt(len(found))


@ignore_small_cells
def test_the_expected_gap_of_a_blind_rule_with_100_classes(shared_data):
    table = pd.read_csv(shared_data / "acs_occupations.csv.gz")
    y = pd.factorize(table.pop("occupation"))[0]
    groups = table.pop("race").to_numpy()
    X = pd.get_dummies(table.select_dtypes(exclude="number").drop(columns="sex"))
    proba = BernoulliNB().fit(X[:15_000], y[:15_000]).predict_proba(X)
    rng = np.random.default_rng(0)
    halves = (rng.permutation(np.arange(15_000, len(y)))[:10_000] for _ in range(12))
    samples = (
        ((proba[old], y[old], groups[old]), (proba[new], groups[new]))
        for old, new in (np.split(rows, 2) for rows in halves)
    )
    assert_expects_the_gap(EqualSetSize("marginal", blind=True, max_gap=0), samples)


@ignore_small_cells
@pytest.mark.parametrize("blind", [False, True])
@pytest.mark.parametrize("guarantee", ["per_group", "marginal"])
def test_no_row_that_sets_a_threshold_shapes_the_offsets(guarantee, blind):
    rng = np.random.default_rng(0)
    # The last group is tiny, so per group all its rows set its threshold.
    groups = np.column_stack([np.arange(900) % 2, np.repeat([2, 3, 4], [500, 385, 15])])
    proba, y, _ = draw(rng, 900, groups=groups[:, 0])
    setting = []

    class Recording(EqualSetSize):
        def set_thresholds(self, table, calibration, rows):
            setting[:] = rows
            return super().set_thresholds(table, calibration, rows)

    def z(proba, y):
        arguments = list(range(5)), list(range(5)), LAC(), np.array([0.9])
        calibration = Calibration(
            proba, y, groups, *arguments, np.random.default_rng(1)
        )
        fitted = Recording(guarantee, blind=blind, intersect=False).fit(calibration)
        return fitted.rule_.scorer.transform.apply(1 - new, new, groups)

    new = draw(rng, 900)[0]
    before = z(proba, y)
    assert np.isin(np.arange(885, 900), setting).all() == (guarantee == "per_group")
    proba[setting], y[setting], _ = draw(rng, len(setting))
    assert_allclose(z(proba, y), before)


FORMS = [
    {"guarantee": guarantee, "blind": blind, "intersect": intersect}
    for guarantee in ["per_group", "marginal"]
    for blind, intersect in [(False, True), (False, False), (True, False)]
]


def largest_sizes(proba, y, groups, partition, n_splits):
    """Return the largest group's mean size on new rows, in each split."""
    largest = []
    for seed, old, new in tasks.halves(len(y), n_splits):
        rows = proba[old], y[old], groups[old]
        clf = calibrate(*rows, partition=partition, random_state=seed)
        sizes = clf.predict_mask(proba[new], sensitive_features=groups[new]).sum(axis=1)
        largest.append(max(sizes[groups[new] == g].mean() for g in set(groups)))
    return np.array(largest)


@ignore_small_cells
@pytest.mark.parametrize(
    ("guarantee", "plain"),
    [("marginal", "marginal"), ("per_group", ByGroup(blind=True))],
    ids=["marginal", "per_group"],
)
def test_a_group_that_the_model_hardly_sees_is_spared(guarantee, plain):
    proba, y, attributes = tasks.hidden_group()
    groups = attributes["harder"].to_numpy()
    before = largest_sizes(proba, y, groups, plain, 20)
    auto, forced = (
        largest_sizes(proba, y, groups, EqualSetSize(guarantee, blind=True, **gap), 20)
        - before
        for gap in ({}, {"max_gap": 0})
    )
    assert auto.mean() < margin(auto) < forced.mean()
    assert auto.mean() < forced.mean() / 3


@pytest.mark.parametrize("blind", [False, True])
def test_the_sex_with_the_larger_sets_gains_on_adult(adult, blind):
    rows = adult.proba, adult.model.classes_.searchsorted(adult.y), np.array(adult.sex)
    gains = largest_sizes(*rows, "marginal", 12)
    gains -= largest_sizes(*rows, EqualSetSize("marginal", blind=blind), 12)
    assert gains.mean() > margin(gains) / 2


@pytest.mark.parametrize(("growth", "share"), [(0.24, 1), (0.26, 0)])
def test_a_label_off_the_gap_is_worth_a_quarter_of_one(growth, share):
    rng = np.random.default_rng(0)
    proba, y, _ = draw(rng, 2)
    settings = list(range(5)), [0, 1], LAC(), np.array([0.9]), rng
    means = GroupMeans(Calibration(proba, y, np.arange(2), *settings), np.arange(2))
    # Less their luck, the groups start a label apart, and end equal.
    luck = np.array([2, 0])
    stop = find_stop(lambda t: luck + np.array([3 + t, 4]) + growth * t, means, luck)
    assert stop.share == share
    assert stop.accepted_gap == 1 - share


def test_a_stop_is_shown_at_its_own_level_and_gives_no_warning():
    proba, y, attributes = tasks.hidden_group(30_000)

    def stops(levels):
        partition = EqualSetSize("marginal", blind=True)
        clf = calibrate(
            proba, y, attributes, partition=partition, confidence_level=levels
        )
        masks = clf.predict_mask(proba)[:, :, np.argsort(levels)]
        assert np.all(masks[..., 0] <= masks[..., 1])
        table = clf.partition_.to_frame().set_index(["confidence_level", "cell"])
        return table[["stopped_at", "reason"]].sort_index()

    shown = stops([0.9, 0.8])
    assert shown.equals(stops([0.8, 0.9]))
    assert shown["reason"].nunique() == 2
    assert (shown["stopped_at"] < 1).all()
    assert shown["reason"].str.contains("largest mean size from").all()


@ignore_small_cells
def test_a_band_for_two_classes_stops_where_the_larger_sets_would_grow():
    rng = np.random.default_rng(0)
    # A shift that defers the small group's low risks also defers more of the others.
    groups = rng.random(20_000) < 0.1
    risk = expit(np.where(groups, *rng.normal([-2.5, -1], [0.3, 2], (20_000, 2)).T))
    rows = np.column_stack([1 - risk, risk]), (rng.random(20_000) < risk) * 1, groups
    auto, forced = (
        largest_sizes(*rows, EqualSetSize("marginal", blind=True, max_gap=gap), 40)
        for gap in ("auto", 0)
    )
    assert np.mean(forced - auto) > margin(forced - auto)


def test_curves_go_all_the_way():
    proba, y, groups = draw(np.random.default_rng(0), 2000)
    auto, forced = (
        calibrate(proba, y, groups, partition=partition)
        for partition in (EqualSetSize(), EqualSetSize(max_gap=0))
    )
    assert_array_equal(auto.partition_.thresholds_, forced.partition_.thresholds_)
    assert (auto.partition_.to_frame()["stopped_at"] == 1).all()
    assert "stopped_at" not in forced.partition_.to_frame()


class WithFloor(BaseScore):
    """LAC, but the first label is in every set if its probability reaches `floor`."""

    def __init__(self, floor):
        self.floor = floor

    def score_labels(self, proba):
        scores = 1 - proba
        scores[proba[:, 0] >= self.floor, 0] = -np.inf
        return scores


@ignore_small_cells
@pytest.mark.parametrize("n_classes", [2, 5])
@pytest.mark.parametrize("form", FORMS, ids=str)
def test_a_score_of_minus_infinity_is_in_every_set(form, n_classes):
    rng = np.random.default_rng(0)
    proba, y, groups = draw(rng, 8000, n_classes)
    groups = np.column_stack([groups, np.arange(8000) % 2])
    clf = calibrate(
        proba[:4000],
        y[:4000],
        groups[:4000],
        partition=EqualSetSize(**form),
        conformity_score=WithFloor(0.02),
        # The floor alone reaches the first of these.
        confidence_level=[0.1, 0.9],
    )
    proba, y, groups = proba[4000:], y[4000:], groups[4000:]
    masks = clf.predict_mask(proba, sensitive_features=groups)
    scores = WithFloor(0.02).score_labels(proba)
    is_forced = np.isneginf(scores)
    z = clf.partition_.rule_.scorer.z(proba, np.zeros(4000, dtype=int))
    assert_array_equal(np.isneginf(z), is_forced)
    assert_array_equal(masks[..., 0], is_forced)
    assert masks[is_forced].all()
    assert covered(masks[..., 1], y).mean() > 0.9 - 4 * np.sqrt(0.09 / 800)
    assert np.isfinite(clf.partition_.target_size_).all()


def test_a_group_that_is_covered_anyway_raises_no_intercept():
    true = np.append(np.full(10, -np.inf), np.arange(-12.0, -2))
    constraint = Constraint(0.85, {0: np.arange(10), 1: np.arange(10, 20)}, None, None)
    assert constraint.intercept(true, true[None], np.zeros(20)) == -4
