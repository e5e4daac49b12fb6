"""Inputs that could void the guarantee unseen: each works, or names its cause."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_validate
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline

from fair_mapie import FairConformalClassifier
from fair_mapie.conformity_scores import LAC
from fair_mapie.partitions import (
    Backward,
    BasePartition,
    ByGroup,
    DecideOrDefer,
    Marginal,
    Quantiles,
    Transform,
)
from tests.helpers import (
    PassThrough,
    calibrate,
    coverage_margin,
    covered,
    draw,
    two_attributes,
)

ignore_missing = pytest.mark.filterwarnings(
    "ignore::fair_mapie.exceptions.MissingAttributeWarning"
)
OLD, NEW = (draw(np.random.default_rng(seed), 3000, n_groups=4) for seed in (0, 1))


@pytest.mark.parametrize("kind", ["split", "saved", "trained"])
@pytest.mark.parametrize(
    ("name", "given", "meant"),
    [
        ("sample_weight", 1 + OLD[2], np.ones(3000)),
        ("groups", np.arange(3000) // 3, range(3000, 6000)),
    ],
)
def test_conformalize_keeps_the_design_unless_told(kind, name, given, meant):
    if kind == "trained":
        clf = FairConformalClassifier(PassThrough(5)).fit(*OLD[:2], **{name: given})
    else:
        argument = {"sample_weight": "weights", "groups": "people"}[name]
        clf = calibrate(*OLD[:2], meta=kind == "saved", **{argument: given})
    before = clf.predict_mask(NEW[0])
    with pytest.raises(ValueError, match=f"last calibration had {name}"):
        clf.conformalize(*NEW[:2])
    assert_array_equal(clf.predict_mask(NEW[0]), before)

    plain = calibrate(*NEW[:2]).predict_mask(OLD[0])
    clf.conformalize(*NEW[:2], **{name: meant})
    assert_array_equal(clf.predict_mask(OLD[0]), plain)
    assert_array_equal(clf.conformalize(*NEW[:2]).predict_mask(OLD[0]), plain)


@pytest.mark.parametrize("frozen", [False, True])
def test_reordered_columns_are_refused_for_a_model_that_ignores_names(table, frozen):
    lightgbm = pytest.importorskip("lightgbm")
    X, y, _ = table
    reordered = X[X.columns[::-1]]
    model = lightgbm.LGBMClassifier(n_estimators=5, verbose=-1)
    if frozen:
        model = FrozenEstimator(model.fit(X[:500], y[:500]))
    clf = FairConformalClassifier(model, random_state=0).fit(X[500:], y[500:])
    for method in (clf.predict_mask, clf.predict, clf.predict_proba, clf.p_values):
        with pytest.raises(ValueError, match="must be in the same order"):
            method(reordered)
    with pytest.raises(ValueError, match="must be in the same order"):
        clf.conformalize(reordered[:500], y[:500])


def test_a_model_that_selects_columns_by_name_takes_any_order(table):
    X, y, _ = table
    select = make_column_transformer(("passthrough", ["u", "v", "w"]))
    model = CalibratedClassifierCV(make_pipeline(select, GaussianNB()))
    clf = FairConformalClassifier(model).fit(X, y)
    assert_array_equal(clf.predict_mask(X[["w", "v", "u"]]), clf.predict_mask(X))


class BlindCells(BasePartition):
    uses_groups = True

    def __init__(self, blind=True):
        self.blind = blind

    def get_cells(self):
        return self.groups_

    def assign_cells(self, proba, groups):
        return groups[:, None]


def test_a_blind_partition_whose_cells_are_the_groups_is_refused_with_a_remedy():
    with pytest.raises(ValueError, match="blind, but its thresholds differ by group"):
        calibrate(*OLD, partition=BlindCells())

    class Mended(BlindCells):
        def set_thresholds(self, table, calibration, rows):
            shared = range(len(table.counts))
            return Quantiles(table, calibration.levels, own=False, shared=shared)

    assert_array_equal(
        calibrate(*OLD, partition=Mended()).predict_mask(NEW[0]),
        calibrate(*OLD, partition=ByGroup(blind=True)).predict_mask(NEW[0]),
    )


class Memorized(Transform):
    def __init__(self, proba, y):
        self.label_of = dict(zip(proba[:, 0], y, strict=True))

    def apply(self, scores, proba, groups):
        labels = np.array([self.label_of.get(first, -1) for first in proba[:, 0]])
        return scores - (labels[:, None] == np.arange(proba.shape[1]))


@pytest.mark.parametrize("parent", [Marginal, ByGroup, Backward])
def test_a_partition_that_learns_gets_its_rows_split(parent):
    class Learner(parent):
        def learn(self, calibration, rows):
            return Memorized(calibration.proba[rows], calibration.y[rows])

    clf = calibrate(*OLD, partition=Learner())
    assert clf.partition_.counts_.sum() == 1500
    mask = clf.predict_mask(NEW[0], sensitive_features=NEW[2])
    assert covered(mask, NEW[1]).mean() > 0.9 - coverage_margin(0.9, 1500, 3000)


def test_an_empty_subclass_gives_its_parents_sets():
    class Empty(ByGroup):
        pass

    attributes = two_attributes(OLD[2])
    child, parent = (
        calibrate(*OLD[:2], attributes, partition=kind(intersect=False)).predict_mask(
            OLD[0], sensitive_features=attributes
        )
        for kind in (Empty, ByGroup)
    )
    assert_array_equal(child, parent)


def test_a_score_whose_fit_expects_rows_is_refused():
    class Learning(LAC):
        def fit(self, proba, y):
            return self

    with pytest.raises(TypeError, match=r"must define fit\(self, \*, classes"):
        calibrate(*OLD, conformity_score=Learning())


@ignore_missing
@pytest.mark.parametrize(("n_missing", "has_a_say"), [(12, False), (300, True)])
def test_few_missing_attributes_set_no_blind_threshold(n_missing, has_a_say):
    proba, y, groups = (column.copy() for column in OLD)
    y[:n_missing] = proba[:n_missing].argmin(axis=1)
    answers = np.where(np.arange(3000) < n_missing, np.nan, groups)
    blind = ByGroup(blind=True)
    with_them = calibrate(proba, y, answers, partition=blind)
    without = calibrate(*(own[n_missing:] for own in OLD), partition=blind)
    is_same = np.array_equal(*(c.predict_mask(NEW[0]) for c in (with_them, without)))
    assert is_same is not has_a_say


def test_the_guarantee_with_folds_is_that_of_the_smallest_group():
    groups = np.arange(3000) < 30
    clf = FairConformalClassifier(PassThrough(5), "by_group", cv=5, random_state=0)
    clf.fit(*OLD[:2], sensitive_features=groups)
    # Vovk and Wang: 1 - 2 * 0.1 - 2 * 0.9 * (1 - 1 / 5) / (30 / 5 + 1) = 0.594.
    assert clf.guarantee_.endswith("0.59 at worst")
    clf.set_params(partition="marginal").fit(*OLD[:2])
    assert clf.guarantee_.endswith("0.79 at worst")


@pytest.mark.parametrize("vary", [False, True])
def test_overlapping_groups_are_proved_only_if_people_keep_their_attributes(vary):
    people = np.arange(3000) // 2
    attributes = two_attributes(OLD[2] if vary else OLD[2][people])
    clf = calibrate(*OLD[:2], attributes, people, partition=ByGroup(intersect=False))
    assert ("nothing is proved" in clf.guarantee_) is vary


@ignore_missing
def test_decisions_refuse_an_attribute_that_is_recorded_for_one_outcome():
    proba, y, groups = draw(np.random.default_rng(2), 2000, n_classes=2)
    with pytest.raises(ValueError, match="recorded only where the true label is 1"):
        calibrate(proba, y, np.where(y == 1, groups, np.nan), partition=DecideOrDefer())


def test_a_frozen_model_that_once_requested_weights_is_calibrated_by_them(
    table, routing
):
    X, y, groups = table
    weights = np.where(groups == "b", 5.0, 1.0)
    model = LogisticRegression().set_fit_request(sample_weight=True).fit(X, y)
    clf = FairConformalClassifier(FrozenEstimator(model))
    clf.fit(X, y, sample_weight=weights)
    expected = calibrate(
        model.predict_proba(X), y, classes=model.classes_, weights=weights
    )
    assert clf.partition_.thresholds_ == expected.partition_.thresholds_
    assert "weights' population" in clf.guarantee_


class Recording(GaussianNB):
    def fit(self, X, y, sample_weight=None):
        self.weights_ = sample_weight
        return super().fit(X, y, sample_weight)


def test_weights_that_the_estimator_declines_only_train(table, routing):
    X, y, groups = table
    weights = np.where(groups == "b", 5.0, 1.0)
    model = Recording().set_fit_request(sample_weight=True)
    clf = FairConformalClassifier(model).set_fit_request(sample_weight=False)
    params = {"sample_weight": weights}
    routed = cross_validate(
        clf, X, y, cv=2, params=params, scoring=lambda *_: 0, return_estimator=True
    )
    for fitted in [*routed["estimator"], clf.fit(X, y, **params)]:
        assert set(fitted.estimator_.weights_) == {1, 5}
        assert fitted.guarantee_ == "overall"


def test_the_model_gets_the_weights_as_they_are(table):
    X, y, groups = table
    weights = pd.Series(np.where(groups == "b", 500.0, 20.0))
    clf = FairConformalClassifier(Recording()).fit(X, y, sample_weight=weights)
    assert set(clf.estimator_.weights_) == {20, 500}


def test_blank_ids_are_not_one_person():
    ids = np.where(np.arange(3000) % 5, np.arange(3000).astype(str), "")
    with pytest.raises(ValueError, match="groups has missing values, such as ''"):
        calibrate(*OLD[:2], None, ids)
