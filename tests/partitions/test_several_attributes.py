"""`blind=True` and `intersect=False`."""

import pickle
from unittest.mock import Mock

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linprog
from scipy.special import softmax
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.naive_bayes import GaussianNB

from fair_mapie import FairConformalClassifier
from fair_mapie.exceptions import SizeGapWarning, SmallCellWarning
from fair_mapie.metrics import set_size_difference
from fair_mapie.partitions import ByGroup, EqualSetSize, _quantile_regression
from tests.helpers import (
    APART,
    SCORES,
    PassThrough,
    calibrate,
    covered,
    draw,
    ignore_small_cells,
    margin,
    two_attributes,
    with_ties,
)

GIBBS = ByGroup(intersect=False)


def people(rng, n, n_classes=8):
    """Two overlapping attributes, each of which makes a row harder."""
    a, b = rng.integers(2, size=n), rng.integers(3, size=n)
    proba, y, _ = draw(rng, n, n_classes, groups=a / 2 + b / 3)
    return proba, y, np.column_stack([a, b])


def gap(mask, attributes):
    return set_size_difference(
        None, mask, sensitive_features=attributes, intersect=False
    )


def simulate(partition, tied, n_runs):
    """Return the coverage overall and in five groups, of which the last has 15 rows."""
    rng, runs = np.random.default_rng(0), []

    def rows(b):
        a = rng.integers(2, size=len(b))
        proba, y, _ = draw(rng, len(b), groups=a + 2 * b)
        return with_ties(rng, proba, 12) if tied else proba, y, np.column_stack([a, b])

    b = np.repeat([0, 1, 2], [200, 85, 15])
    for seed in range(n_runs):
        clf = calibrate(*rows(b), partition=partition, random_state=seed)
        proba, y, new = rows(np.tile(b, 3))
        hits = covered(clf.predict_mask(proba, sensitive_features=new), y)
        by_group = [hits[column == g].mean() for column in new.T for g in set(column)]
        runs.append([hits.mean(), *by_group])
    return np.array(runs)


@ignore_small_cells
@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("partition", APART, ids=str)
def test_coverage_with_overlap_ties_and_a_group_of_15_rows(partition, tied):
    runs = simulate(partition, tied, 60)
    if getattr(partition, "guarantee", None) == "marginal":
        runs = runs[:, :1]
        assert tied or runs.mean() < 0.91 + margin(runs)
    assert np.all(runs.mean(axis=0) >= 0.9 - margin(runs))


@ignore_small_cells
@pytest.mark.parametrize("blind", [False, True])
def test_offsets_learned_on_the_rows_that_set_the_threshold_fail(blind, monkeypatch):
    def holds():
        rng, runs = np.random.default_rng(0), []

        effects = rng.normal(0, 0.1, (30, 2))

        def rows(n):
            # Thirty attributes set how flat a row is, so offsets can fit each row.
            attributes = rng.integers(2, size=(n, 30))
            slopes = np.exp(effects[np.arange(30), attributes].sum(axis=1) - 1)
            logits = rng.normal(0, 0.02, (n, 10)) - np.outer(slopes, np.arange(10))
            return softmax(logits, axis=1), np.full(n, 2), attributes

        for seed in range(25):
            partition = EqualSetSize(
                "marginal", blind=blind, intersect=False, max_gap=0
            )
            clf = calibrate(
                *rows(60), partition=partition, confidence_level=0.8, random_state=seed
            )
            proba, y, new = rows(300)
            mask = clf.predict_mask(proba, sensitive_features=new)
            runs.append(covered(mask, y).mean())
        return np.mean(runs) > 0.8 - margin(runs)

    assert holds()
    monkeypatch.setattr(EqualSetSize, "split_rows", lambda self, calibration: None)
    assert not holds()


@pytest.mark.parametrize("score", [*SCORES[:-1], "ordinal"])
@pytest.mark.parametrize("guarantee", ["per_group", "marginal"])
def test_offsets_close_the_gap_at_each_level(guarantee, score):
    rng = np.random.default_rng(0)
    old, (proba, _, new) = people(rng, 6000), people(rng, 12_000)
    settings = {"conformity_score": score, "confidence_level": [0.9, 0.7]}
    partition = EqualSetSize(guarantee, intersect=False, max_gap=0)
    clf = calibrate(*old, partition=partition, **settings)
    masks = clf.predict_mask(proba, sensitive_features=new)
    assert np.all(masks[..., 0] >= masks[..., 1])
    for i, expected in enumerate(clf.partition_.expected_gap_):
        sizes = masks[..., i].sum(axis=1)
        # A gap is between two groups, each with 1,000 learning rows or more.
        noise = np.sqrt(2.5) * margin(sizes[:1000])
        assert gap(masks[..., i], new) < noise
        assert expected < noise
        assert abs(sizes.mean() - clf.partition_.target_size_[i]) < noise


@pytest.mark.parametrize("blind", [False, True])
def test_the_gap_on_adult_closes_as_expected(adult, blind):
    attributes = adult.X[["sex", "salary"]]
    old = adult.proba[::2], adult.y[::2], attributes[::2]
    partition = EqualSetSize("marginal", blind=blind, intersect=False)
    plain, clf = (
        calibrate(*old, classes=adult.model.classes_, partition=p)
        for p in ("marginal", partition)
    )
    before, after = (
        c.predict_mask(adult.proba[1::2], sensitive_features=attributes[1::2])
        for c in (plain, clf)
    )
    left, noise = gap(after, attributes[1::2]), 2 * margin(after.sum(axis=1)[:3000])
    assert left < noise < gap(before, attributes[1::2])
    assert clf.partition_.expected_gap_ == pytest.approx([left], abs=noise)


@pytest.mark.parametrize("intersect", [True, False])
@pytest.mark.parametrize("guarantee", ["per_group", "marginal"])
def test_max_gap_runs_from_equal_sizes_to_no_adjustment(guarantee, intersect):
    rng = np.random.default_rng(0)
    old, (proba, _, new) = people(rng, 20_000), people(rng, 20_000)

    def sizes(partition):
        mask = calibrate(*old, partition=partition).predict_mask(
            proba, sensitive_features=new
        )
        difference = set_size_difference(
            None, mask, sensitive_features=new, intersect=intersect
        )
        return difference, mask.sum(axis=1)

    plain = sizes(
        ByGroup(intersect=intersect) if guarantee == "per_group" else "marginal"
    )
    noise = np.sqrt(2) * margin(plain[1][:1600])
    half, free = (
        sizes(EqualSetSize(guarantee, intersect=intersect, max_gap=max_gap))
        for max_gap in (plain[0] / 2, np.inf)
    )
    assert half[0] <= plain[0] / 2 + noise
    assert half[0] > sizes(EqualSetSize(guarantee, intersect=intersect))[0]
    if intersect and guarantee == "per_group":
        assert_array_equal(free[1], plain[1])
    assert free[0] == pytest.approx(plain[0], abs=2 * noise)
    assert free[1].mean() == pytest.approx(plain[1].mean(), abs=noise)


def test_a_blind_rule_warns_if_two_classes_reveal_too_little(adult):
    X, rich = adult.X.drop(columns=["salary", "sex"]), adult.X["salary"] == ">50K"
    model = HistGradientBoostingClassifier(max_iter=30, random_state=0)
    proba = model.fit(X[:6000], rich[:6000]).predict_proba(X[6000:])
    old, sex = (proba[::2], rich[6000::2] * 1, adult.sex[6000::2]), adult.sex[6001::2]
    with pytest.warns(SizeGapWarning, match="most of the gap.*reveal too little"):
        clf = calibrate(*old, partition=EqualSetSize("marginal", blind=True))
    left, noise = gap(clf.predict_mask(proba[1::2]), sex), 4 * np.sqrt(0.25 / 3000)
    assert clf.partition_.expected_gap_ == pytest.approx([left], abs=noise)
    assert left < gap(calibrate(*old).predict_mask(proba[1::2]), sex) + noise


def test_blind_by_group_takes_the_largest_threshold():
    proba, y, attributes = people(np.random.default_rng(0), 900)
    own = [
        calibrate(proba, y, a, partition="by_group").partition_ for a in attributes.T
    ]
    fitted = calibrate(
        proba, y, attributes, partition=ByGroup(blind=True, intersect=False)
    )
    assert fitted.partition_.cells_ == [(0, 0), (0, 1), (1, 0), (1, 1), (1, 2)]
    assert_array_equal(
        fitted.predict_mask(proba), 1 - proba <= max(p.thresholds_.max() for p in own)
    )
    attributes[:5, 0] = 7
    with pytest.warns(SmallCellWarning, match="everyone's set is full"):
        assert (
            fitted.conformalize(proba, y, sensitive_features=attributes)
            .predict_mask(proba)
            .all()
        )


class Unreadable:
    def __getattribute__(self, name):
        raise AssertionError(f"The attributes' {name} was read.")


@pytest.mark.parametrize("cv", [None, 3])
@pytest.mark.parametrize("partition", [p for p in APART if p.blind], ids=str)
def test_a_blind_rule_never_reads_the_attributes(table, partition, cv):
    X, y, groups = table
    clf = FairConformalClassifier(GaussianNB(), partition, cv=cv, random_state=0)
    clf.fit(X, y, sensitive_features=pd.DataFrame({"g": groups, "h": X["u"] > 0}))
    mask = clf.predict_mask(X)
    assert_array_equal(clf.predict_mask(X, sensitive_features=Unreadable()), mask)
    assert_array_equal(clf.p_values(X, sensitive_features=Unreadable()) > 0.1, mask)
    lazy = clf.predict_mask(dd.from_pandas(X, 3), sensitive_features=Unreadable())
    assert_array_equal(lazy.compute(), mask)


@ignore_small_cells
@pytest.mark.parametrize("partition", [p for p in APART if not p.blind], ids=str)
def test_a_new_combination_of_known_groups_is_no_unknown_group(partition):
    proba, y, _ = draw(np.random.default_rng(0), 900)
    groups = np.arange(900) % 4
    attributes = pd.DataFrame(two_attributes(groups), columns=["a", "b"])
    seen = groups < 3
    clf = calibrate(proba[seen], y[seen], attributes[seen], partition=partition)
    mask = clf.predict_mask(proba, sensitive_features=attributes)
    assert not mask[~seen].all()
    assert_array_equal(
        clf.predict_mask(proba, sensitive_features=attributes[["b", "a"]]), mask
    )
    with pytest.raises(ValueError, match="holds 2, but the known groups are 0, 1"):
        clf.predict_mask(proba, sensitive_features=attributes + 1)


@pytest.mark.parametrize("n_free", [1, 16])
@pytest.mark.parametrize("n_rows", [150, 2000])
def test_overlapping_thresholds_solve_the_whole_programme(n_rows, n_free, monkeypatch):
    # With so few free runs, the first try often fails and must be seen to.
    monkeypatch.setattr(_quantile_regression, "_FREE_IN_OWN", n_free)
    monkeypatch.setattr(_quantile_regression, "_FREE_IN_OTHERS", n_free)
    proba, y, attributes = people(np.random.default_rng(0), n_rows)
    fitted = calibrate(
        proba, y, attributes, partition=GIBBS, confidence_level=0.87
    ).partition_

    def indicators(rows):
        return np.hstack([np.eye(2)[rows[:, 0]], np.eye(3)[rows[:, 1]]])

    for cell, threshold in zip(fitted.cells_, fitted.thresholds_, strict=True):
        own = indicators(np.array([cell]))[0]
        result = linprog(
            covered(proba, y) - 1,
            A_eq=indicators(attributes).T,
            b_eq=-0.87 * own,
            bounds=(-0.13, 0.87),
        )
        assert_allclose(threshold, -own @ result.eqlin.marginals, atol=1e-8)


@ignore_small_cells
@pytest.mark.filterwarnings("ignore::fair_mapie.exceptions.MissingAttributeWarning")
@pytest.mark.parametrize("has_missing", [False, True])
def test_only_a_new_combination_is_solved_at_prediction(has_missing, monkeypatch):
    proba, y, attributes = people(np.random.default_rng(0), 900)
    attributes = pd.DataFrame(attributes)
    seen = attributes.sum(axis=1) < 3
    if has_missing:
        # These rows could be in the combination that has no rows.
        attributes.loc[seen & (attributes.index < 300), 1] = np.nan
    clf = calibrate(proba[seen], y[seen], attributes[seen], partition=GIBBS)
    clf = pickle.loads(pickle.dumps(clf))
    solver = Mock(wraps=linprog)
    monkeypatch.setattr(_quantile_regression, "linprog", solver)

    clf.predict_mask(proba[seen], sensitive_features=attributes[seen])
    assert not solver.called
    clf.predict_mask(proba, sensitive_features=attributes)
    assert solver.called != has_missing


def test_overlapping_sets_are_mapies():
    peer = pytest.importorskip("mapie.conditional_conformal_prediction")
    proba, y, attributes = people(np.random.default_rng(0), 800, 5)

    class Saved(PassThrough):
        def predict_proba(self, X):
            return X[:, :5]

    model = Saved(5)
    model.n_features_in_ = 10
    X = np.hstack([proba, np.eye(2)[attributes[:, 0]], np.eye(3)[attributes[:, 1]]])
    theirs = peer.ConditionalSplitConformalClassifier(lambda X: X[:, 5:], model)
    expected = theirs.conformalize(X[:600], y[:600]).predict_set(X[600:])[1]
    ours = calibrate(proba[:600], y[:600], attributes[:600], partition=GIBBS)
    mask = ours.predict_mask(proba[600:], sensitive_features=attributes[600:])
    assert_array_equal(mask, expected[:, :, 0])


def test_blind_offsets_with_1000_classes():
    rng = np.random.default_rng(0)
    clf = calibrate(
        *people(rng, 600, 1000), partition=EqualSetSize("marginal", blind=True)
    )
    proba, y, _ = people(rng, 600, 1000)
    assert covered(clf.predict_mask(proba), y).mean() == pytest.approx(
        0.9, abs=4 * np.sqrt(0.09 / 200)
    )


@ignore_small_cells
def test_overlapping_thresholds_nest_where_regression_quantiles_cross():
    for seed in range(5):
        rows = people(np.random.default_rng(seed), 60)
        clf = calibrate(
            *rows, partition=GIBBS, confidence_level=np.linspace(0.5, 0.8, 7)
        )
        assert np.all(np.diff(clf.partition_.thresholds_) >= 0)
