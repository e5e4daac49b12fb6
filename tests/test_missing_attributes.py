"""A row that lacks an attribute is in no group of it, and gets a generous set."""

import warnings
from itertools import product

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.naive_bayes import GaussianNB

from fair_mapie import FairConformalClassifier, PrecomputedProbabilities
from fair_mapie.exceptions import (
    DeferralWarning,
    MissingAttributeWarning,
    SmallCellWarning,
)
from fair_mapie.metrics import set_size_difference
from fair_mapie.model_selection import compare_partitions
from fair_mapie.partitions import ByGroup, DecideOrDefer, EqualSetSize
from tests.helpers import (
    APART,
    GROUP_PARTITIONS,
    calibrate,
    covered,
    draw,
    ignore_small_cells,
    margin,
    two_attributes,
)

pytestmark = pytest.mark.filterwarnings(
    "ignore::fair_mapie.exceptions.MissingAttributeWarning"
)
READ_GROUPS = [*GROUP_PARTITIONS, *(own for own in APART if not own.blind)]


def hide(rng, groups, share=0.4):
    return np.where(rng.random(groups.shape) < share, np.nan, groups)


@pytest.mark.parametrize(
    "partition", [ByGroup(), ByGroup(blind=True), EqualSetSize()], ids=str
)
def test_each_true_group_is_covered_whether_it_answered_or_not(partition):
    rng = np.random.default_rng(0)
    new_proba, new_y, new_groups = draw(rng, 12_000, n_groups=3)
    new_given = hide(rng, new_groups)
    cells = 2 * new_groups + np.isnan(new_given)
    coverage = []
    for _ in range(20):
        proba, y, groups = draw(rng, 1500, n_groups=3)
        clf = calibrate(proba, y, hide(rng, groups), partition=partition)
        hits = covered(clf.predict_mask(new_proba, sensitive_features=new_given), new_y)
        coverage.append(np.bincount(cells, hits) / np.bincount(cells))
    noise_of_new_rows = 3 * np.sqrt(0.09 / np.bincount(cells))
    assert (
        np.mean(coverage, axis=0) > 0.9 - margin(coverage) - noise_of_new_rows
    ).all()


@ignore_small_cells
@pytest.mark.parametrize("partition", READ_GROUPS, ids=str)
def test_a_set_holds_those_of_all_the_groups_that_the_row_could_be_in(partition):
    rng = np.random.default_rng(1)
    proba, y, groups = draw(rng, 3000, n_groups=4)
    levels = [0.8, 0.9]
    pairs = two_attributes(groups)
    clf = calibrate(proba, y, pairs, partition=partition, confidence_level=levels)
    given = hide(rng, pairs)

    def most_generous(predict):
        results = []
        for guess in product([0, 1], repeat=2):
            filled = np.where(np.isnan(given), guess, given)
            results.append(predict(proba, sensitive_features=filled))
        return np.max(results, axis=0)

    sets = clf.predict_mask(proba, sensitive_features=given)
    assert_array_equal(sets, most_generous(clf.predict_mask))
    if clf.partition_.rule_.ranks:
        p = clf.p_values(proba, sensitive_features=given)
        assert_allclose(p, most_generous(clf.p_values))


@ignore_small_cells
@pytest.mark.parametrize("partition", GROUP_PARTITIONS + APART[:4], ids=str)
def test_those_who_dont_answer_are_covered_as_a_whole(partition):
    def draw_with_hard_refusals(n):
        proba, y, groups = draw(rng, n, n_groups=5)
        pairs = two_attributes(groups).astype(float)
        pairs[groups == 4] = np.nan
        # They are harder than any group.
        y[groups == 4] = rng.integers(5, size=np.sum(groups == 4))
        return proba, y, pairs

    rng = np.random.default_rng(2)
    clf = calibrate(*draw_with_hard_refusals(10_000), partition=partition)
    proba, y, pairs = draw_with_hard_refusals(10_000)
    hits = covered(clf.predict_mask(proba, sensitive_features=pairs), y)
    assert hits[np.isnan(pairs[:, 0])].mean() > 0.9 - 3 * np.sqrt(0.09 * 3 / 2000)


@pytest.mark.parametrize("blind", [False, True])
@pytest.mark.parametrize("kind", [ByGroup, EqualSetSize])
@pytest.mark.parametrize("intersect", [False, True])
@pytest.mark.filterwarnings("ignore::fair_mapie.exceptions.SizeGapWarning")
def test_a_few_missing_values_fill_no_set(kind, blind, intersect):
    proba, y, groups = draw(np.random.default_rng(3), 4000, 10, n_groups=4)
    pairs = two_attributes(groups).astype(float)
    pairs[:3, 0] = np.nan
    clf = calibrate(proba, y, pairs, partition=kind(blind=blind, intersect=intersect))
    assert not clf.predict_mask(proba[:3], sensitive_features=pairs[:3]).all()


def test_the_groups_thresholds_are_those_of_the_rows_that_answered():
    rng = np.random.default_rng(4)
    proba, y, groups = draw(rng, 2000)
    given = hide(rng, groups)
    answered = ~np.isnan(given)
    fitted = calibrate(proba, y, given, partition="by_group").partition_
    alone = calibrate(
        proba[answered], y[answered], groups[answered], partition="by_group"
    )
    assert fitted.cells_ == [0, 1, None]
    assert_array_equal(fitted.thresholds_[:2], alone.partition_.thresholds_)


def test_a_row_counts_for_the_attributes_that_it_has():
    rng = np.random.default_rng(5)
    proba, y, groups = draw(rng, 2000, n_groups=4)
    given = pd.DataFrame(hide(rng, two_attributes(groups)), columns=["sex", "race"])
    partition = ByGroup(blind=True, intersect=False)
    frame = calibrate(proba, y, given, partition=partition).partition_.to_frame()
    counts = dict(zip(frame["cell"], frame["count"], strict=True))
    assert counts["sex", 1] == (given["sex"] == 1).sum()
    assert counts["race", None] == given["race"].isna().sum()


def test_those_who_dont_answer_set_nobody_elses_size():
    proba, y, groups = draw(np.random.default_rng(6), 6000, 10, n_groups=3)
    given = np.where(groups == 2, np.nan, groups)
    fitted = calibrate(proba, y, given, partition="equal_set_size").partition_
    assert fitted.target_size_ == fitted.needed_sizes_[1] < fitted.needed_sizes_[2]
    assert fitted.expected_gap_ < 0.15


@pytest.mark.filterwarnings("ignore::fair_mapie.exceptions.SizeCapWarning")
def test_a_budget_pays_for_the_generous_sets():
    rng = np.random.default_rng(7)
    proba, y, groups = draw(rng, 20_000, 10, n_groups=3)
    given = hide(rng, groups)
    clf = calibrate(proba, y, given, partition=EqualSetSize("marginal", mean_size=3))
    sizes = clf.predict_mask(proba, sensitive_features=given).sum(axis=1)
    assert abs(sizes.mean() - 3) < margin(sizes)


def loans(rng, n, n_missing, extra_risk):
    """The first rows lack their group, and are riskier than the model says."""
    groups = rng.integers(2, size=n).astype(float)
    groups[:n_missing] = np.nan
    odds = rng.normal(-1, 2, n)
    risks = expit(odds + extra_risk * np.isnan(groups))
    y = (rng.random(n) < risks).astype(int)
    return np.column_stack([expit(-odds), expit(odds)]), y, groups, risks


@pytest.mark.parametrize("blind", [False, True])
def test_the_cap_holds_for_those_who_dont_answer(blind):
    proba, y, groups, risks = loans(np.random.default_rng(8), 30_000, 10_000, 1)
    partition = DecideOrDefer({0: 0.1, 1: 0.4}, blind=blind)
    clf = calibrate(proba, y, groups, partition=partition)
    approved = ~clf.predict_mask(proba, sensitive_features=groups)[:10_000, 1]
    assert 0.05 < risks[:10_000][approved].mean() < 0.1 + 2 * np.sqrt(0.09 / 2000)


@pytest.mark.parametrize("blind", [False, True])
def test_a_few_missing_values_block_no_decision(blind):
    proba, y, groups, _ = loans(np.random.default_rng(9), 10_000, 6, 0)
    partition = DecideOrDefer({0: 0.1, 1: 0.4}, blind=blind)
    frame = calibrate(proba, y, groups, partition=partition).partition_.to_frame()
    thresholds = frame["threshold"].to_numpy().reshape(3, 2)
    assert_array_equal(thresholds[2], thresholds[:2].max(axis=0))
    assert np.isfinite(thresholds).all()
    assert frame["bound"].isna().tolist() == [False] * 4 + [True] * 2


def test_rows_that_fail_their_cap_are_deferred():
    proba, y, groups, _ = loans(np.random.default_rng(10), 9000, 3000, 9)
    with pytest.warns(DeferralWarning, match=r"group \(missing\)"):
        clf = calibrate(proba, y, groups, partition=DecideOrDefer({0: 0.1, 1: 0.4}))
    approved = ~clf.predict_mask(proba, sensitive_features=groups)[:, 1]
    assert not approved[:3000].any()
    assert approved[3000:].any()


@pytest.mark.parametrize(
    "hold",
    [
        lambda values: values,
        lambda values: pd.Series(values, dtype="Int64"),
        lambda values: pd.Series(values, dtype="category"),
        lambda values: pd.Series(values, dtype="int64[pyarrow]"),
        lambda values: pl.Series(values),
        lambda values: pl.Series(np.array(values, dtype=float)),
        lambda values: pa.array(values),
        lambda values: np.ma.masked_invalid(np.array(values, dtype=float)),
        lambda values: [{} if own is None else {"state": own} for own in values],
    ],
)
def test_every_librarys_missing_values_give_the_same_sets(hold):
    rng = np.random.default_rng(11)
    # More codes than a column of floats may have.
    proba, y, groups = draw(rng, 3000, n_groups=25)
    given = hide(rng, groups)
    held = hold([None if np.isnan(own) else int(own) for own in given])
    expected = calibrate(proba, y, given, partition="by_group")
    clf = calibrate(proba, y, held, partition="by_group")
    assert repr(clf.partition_.cells_) == repr(expected.partition_.cells_)
    assert_array_equal(
        clf.predict_mask(proba, sensitive_features=held),
        expected.predict_mask(proba, sensitive_features=given),
    )


def test_a_set_depends_on_its_own_row_also_with_dask_and_folds(table):
    X, y, groups = table
    frame = X.assign(group=groups.where(X.index >= 500))
    clf = FairConformalClassifier(GaussianNB(), "by_group", cv=3, random_state=0)
    clf.fit(X, y, sensitive_features=frame["group"])
    sets = clf.predict_mask(X, sensitive_features=frame["group"])
    assert_array_equal(
        sets, clf.p_values(X, sensitive_features=frame["group"]) > 1 - 0.9
    )
    assert (sets >= clf.predict_mask(X, sensitive_features=groups)).all()
    # The first partition has no answer at all.
    lazy = dd.from_pandas(frame, npartitions=3)
    lazy_sets = clf.predict_mask(lazy[list(X)], sensitive_features=lazy["group"])
    assert_array_equal(lazy_sets.compute(), sets)


def test_one_warning_gives_the_share():
    proba, y, groups = draw(np.random.default_rng(12), 1000)
    given = pd.Series(groups, name="race").mask(np.arange(1000) < 250)
    message = "'race' is missing in 25% of the rows.*the people who answered"
    model = PrecomputedProbabilities(range(5))
    with pytest.warns(MissingAttributeWarning, match=message) as caught:
        clf = calibrate(proba, y, given, partition="by_group")
    assert len(caught) == 1
    with warnings.catch_warnings(action="error"):
        clf.predict_mask(proba, sensitive_features=given)
    partitions = ["marginal", "by_group", "equal_set_size"]
    with pytest.warns(MissingAttributeWarning, match=message) as caught:
        compare_partitions(
            model, proba, y, partitions, sensitive_features=given, n_splits=2
        )
    assert len([w for w in caught if w.category is MissingAttributeWarning]) == 1

    clf = calibrate(proba, y, groups, partition="by_group")
    with pytest.warns(MissingAttributeWarning, match=message):
        clf.predict_mask(proba, sensitive_features=given)


def test_attributes_without_any_group_are_refused():
    proba, y, groups = draw(np.random.default_rng(13), 200)
    with pytest.raises(ValueError, match="'race' is missing in every row"):
        calibrate(proba, y, {"sex": groups, "race": [None] * 200}, partition="by_group")
    either = np.where(np.eye(2)[np.arange(200) % 2], np.nan, groups[:, None])
    with pytest.raises(ValueError, match="No row has all.*intersect=False"):
        calibrate(proba, y, either, partition="by_group")


@pytest.mark.parametrize("intersect", [False, True])
def test_a_new_value_beside_a_missing_one_is_still_unknown(intersect):
    proba, y, groups = draw(np.random.default_rng(14), 800, n_groups=4)
    params = {"partition": ByGroup(intersect=intersect)}
    clf = calibrate(proba, y, two_attributes(groups), **params)
    with pytest.raises(ValueError, match="holds .*7.*handle_unknown"):
        clf.predict_mask(proba[:1], sensitive_features=[(7, None)])
    clf = calibrate(
        proba, y, two_attributes(groups), handle_unknown="full_set", **params
    )
    assert clf.predict_mask(proba[:1], sensitive_features=[(7, None)]).all()


@pytest.mark.parametrize(
    "partition",
    [ByGroup(), ByGroup(intersect=False), EqualSetSize("marginal")],
    ids=str,
)
def test_a_group_that_was_never_asked_is_covered_without_full_sets(partition):
    proba, y, groups = draw(np.random.default_rng(15), 12_000, 10, n_groups=3)
    degree = np.where(groups == 0, np.nan, np.arange(12_000) % 2)
    pairs = np.column_stack([groups, degree])
    clf = calibrate(proba[:6000], y[:6000], pairs[:6000], partition=partition)
    children = 6000 + np.flatnonzero(groups[6000:] == 0)
    sets = clf.predict_mask(proba[children], sensitive_features=pairs[children])
    assert covered(sets, y[children]).mean() > 0.9 - 4 * np.sqrt(0.09 * 2 / 2000)
    assert sets.mean() < 0.75


def test_a_stand_in_that_is_the_only_option_is_never_ignored():
    proba, y, groups = draw(np.random.default_rng(15), 600, n_groups=4)
    pairs = two_attributes(groups).astype(float)
    pairs[:12] = 2, np.nan
    weights = np.where(np.arange(600) == 0, 100, 1)
    with pytest.warns(SmallCellWarning):
        clf = calibrate(proba, y, pairs, weights=weights, partition=APART[0])
    assert clf.predict_mask(proba, sensitive_features=pairs)[:12].all()


@pytest.mark.parametrize(
    "column",
    [
        pa.array(["a", "b", "", " "] * 100),
        np.array(["a", "b", np.nan, np.nan] * 100),
        pd.Series([("a", 1), ("b", 1), ("a", np.nan), (None, 1)] * 100),
    ],
    ids=["empty cells", "cast to text", "in tuples"],
)
def test_a_missing_value_in_disguise_is_no_group(column):
    proba, y, _ = draw(np.random.default_rng(18), 400)
    fitted = calibrate(proba, y, column, partition="by_group").partition_
    assert fitted.cells_[2:] == [None]
    assert fitted.counts_.tolist() == [100, 100, 200]


def test_a_tiny_group_fills_the_sets_of_rows_that_could_be_in_it():
    proba, y, groups = draw(np.random.default_rng(16), 800)
    given = [2, 2, *[None] * 98, *groups[100:]]
    with pytest.warns(SmallCellWarning, match=r"\(s\) 2 have 2.*lack an attribute"):
        clf = calibrate(proba, y, given, partition="by_group")
    assert clf.predict_mask(proba, sensitive_features=given)[:100].all()


@ignore_small_cells
def test_too_many_combinations_give_a_full_set_and_say_so():
    rng = np.random.default_rng(17)
    proba, y, _ = draw(rng, 3000)
    partition = EqualSetSize("marginal", intersect=False)
    clf = calibrate(proba, y, rng.integers(6, size=(3000, 4)), partition=partition)
    given = [[None] * 4, [0, None, None, None]]
    with pytest.warns(MissingAttributeWarning, match="over 1,000 combinations"):
        sets = clf.predict_mask([[0.99, 0.01, 0, 0, 0]] * 2, sensitive_features=given)
    assert sets.all(axis=1).tolist() == [True, False]


@pytest.mark.parametrize("partition", GROUP_PARTITIONS)
def test_rows_without_a_group_get_the_sets_of_their_p_values(partition):
    rng = np.random.default_rng(19)
    proba, y, groups = draw(rng, 8000, 3, n_groups=7)
    clf = calibrate(proba, y, hide(rng, groups), partition=partition)
    nobody = {"X": proba[:500], "sensitive_features": [None] * 500}
    expected = clf.p_values(**nobody) > 1 - 0.9
    assert_array_equal(clf.predict_mask(**nobody), expected)


def test_small_groups_that_seldom_answer_are_still_tried_in_every_group():
    rng = np.random.default_rng(20)
    proba, y, race = draw(rng, 6000, 10)
    given = pd.DataFrame(
        {"site": rng.integers(50, size=6000), "race": hide(rng, race, 0.8)}
    )
    clf = calibrate(proba[:1500], y[:1500], given[:1500], partition=APART[0])
    known = given.assign(race=race)
    sets = clf.predict_mask(proba, sensitive_features=given)
    assert (sets >= clf.predict_mask(proba, sensitive_features=known)).all()


def test_a_combination_that_never_occurs_fills_no_set():
    proba, y, age = draw(np.random.default_rng(21), 3000, 10)
    degree = np.where(age == 0, np.nan, np.arange(3000) % 2)
    sex = np.where(np.arange(3000) < 3, np.nan, np.arange(3000) // 2 % 2)
    clf = calibrate(proba, y, np.column_stack([age, degree, sex]), partition=APART[0])
    for answers in [(0, None, None), (None, 1, 0)]:
        assert (
            clf.predict_mask(proba, sensitive_features=[answers] * 3000).mean() < 0.75
        )


def test_a_ticked_box_beside_empty_ones_is_refused():
    proba, y, groups = draw(np.random.default_rng(22), 200)
    ticks = np.where(groups, "X", "")
    with pytest.raises(ValueError, match="'X' or missing.*fill it in"):
        calibrate(proba, y, ticks, partition="by_group")
    with pytest.raises(ValueError, match="'X' or missing"):
        set_size_difference(y, proba > 0.1, sensitive_features=ticks)
