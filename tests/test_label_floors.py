"""`min_label_coverage`: the floors hold, and so does the partition's promise."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fair_mapie import FairConformalClassifier
from fair_mapie._core import floors
from fair_mapie._core.floors import with_floors
from fair_mapie.exceptions import SmallCellWarning
from fair_mapie.partitions import (
    Backward,
    ByGroup,
    DecideOrDefer,
    EqualSetSize,
    Marginal,
    _base,
)
from tests.benchmarks import tasks
from tests.helpers import (
    PassThrough,
    calibrate,
    covered,
    draw,
    ignore_small_cells,
    margin,
    two_attributes,
)


def neglected(rng, n, n_classes=6):
    """The model gives the last half of the labels far too little probability."""
    proba, y, groups = draw(rng, n, n_classes, n_groups=4)
    proba[:, n_classes // 2 :] /= 30
    return proba / proba.sum(axis=1, keepdims=True), y, two_attributes(groups)


PROBA, Y, GROUPS = neglected(np.random.default_rng(0), 3000)


def coverages(n_runs, partition, cv=None, level=0.8, design=None, n_rows=120):
    """Calibrate on 20 rows for each label. Give coverage by label, then by group."""
    rng, runs = np.random.default_rng(1), []
    for seed in range(n_runs):
        proba, y, groups = neglected(rng, n_rows)
        rows, metadata = np.arange(n_rows), {}
        if design == "groups":
            rows = metadata["groups"] = rows.repeat(rng.integers(1, 4, n_rows))
        if design == "sample_weight":
            weights = np.where(proba[rows, y] < 0.05, 2.0, 1.0)
            rows = rows[rng.random(n_rows) < 1 / weights]
            metadata["sample_weight"] = weights[rows]
        settings = {"confidence_level": level, "min_label_coverage": 0.7}
        if cv is None:
            given = metadata.get("groups")
            weights = metadata.get("sample_weight")
            old = proba[rows], y[rows], groups[rows], given
            clf = calibrate(
                *old,
                weights=weights,
                partition=partition,
                random_state=seed,
                **settings,
            )
        else:
            clf = FairConformalClassifier(
                PassThrough(6), partition, cv=cv, random_state=seed, **settings
            ).fit(proba, y, sensitive_features=groups)
        hits = covered(clf.predict_mask(PROBA, sensitive_features=GROUPS), Y)
        by_group = [
            hits[column == value].mean() for column in GROUPS.T for value in (0, 1)
        ]
        runs.append([*np.bincount(Y, hits) / np.bincount(Y), *by_group, hits.mean()])
    # The test rows are the same in every run, so their own noise is added.
    return np.mean(runs, axis=0) + margin(runs) + 0.005


@ignore_small_cells
@pytest.mark.parametrize(
    ("partition", "cv", "design"),
    [
        (Marginal(), None, None),
        (Marginal(), None, "groups"),
        (Marginal(), None, "sample_weight"),
        (Marginal(), 3, None),
        (ByGroup(), None, None),
        (ByGroup(intersect=False), None, None),
        (ByGroup(), 3, None),
        (EqualSetSize(), None, None),
        (EqualSetSize("marginal", blind=True), None, None),
        (EqualSetSize(intersect=False), None, "groups"),
        ("label_clustered", None, None),
    ],
    ids=str,
)
def test_both_guarantees_hold_with_20_rows_for_each_label(partition, cv, design):
    reached = coverages(40, partition, cv, design=design)
    assert reached[:6].min() > 0.7
    assert reached[-1] > 0.8
    if (
        isinstance(partition, ByGroup)
        or getattr(partition, "guarantee", "") == "per_group"
    ):
        assert reached[6:].min() > 0.8


def test_calibration_rows_need_the_order_statistic_below(monkeypatch):
    def overall():
        rng, runs = np.random.default_rng(2), []
        for _ in range(60):
            # The floors cover few of the labels that the level doesn't.
            proba, y, _ = neglected(rng, 2200, 40)
            clf = calibrate(
                proba[:200], y[:200], confidence_level=0.8, min_label_coverage=0.5
            )
            runs.append(covered(clf.predict_mask(proba[200:]), y[200:]).mean())
        return np.mean(runs), margin(runs)

    with pytest.warns(SmallCellWarning, match="too few calibration rows"):
        coverage, error = overall()
    assert coverage > 0.8 - error

    def as_new(self, proba, y):
        return self.score_labels(proba)[np.arange(len(y)), y]

    monkeypatch.setattr(floors.FlooredScore, "score_true_labels", as_new)
    with pytest.warns(SmallCellWarning):
        coverage, error = overall()
    assert coverage < 0.8 - error


@pytest.mark.parametrize("score", ["lac", "aps"])
def test_the_sets_follow_their_definition_at_every_level(score):
    levels = np.array([0.5, 0.9])
    settings = {"conformity_score": score, "confidence_level": levels}
    clf = calibrate(PROBA, Y, min_label_coverage={5: 0.95, 4: 0.6}, **settings)
    new = neglected(np.random.default_rng(3), 500)[0]
    masks = clf.predict_mask(new)
    assert_array_equal(masks, clf.p_values(new)[:, :, None] > 1 - levels)
    assert np.isneginf(clf.partition_.floor_thresholds_[:4]).all()
    for label, floor in [(5, 0.95), (4, 0.6)]:
        own = calibrate(
            PROBA,
            Y,
            partition="by_label",
            conformity_score=score,
            confidence_level=floor,
        )
        assert (
            clf.partition_.floor_thresholds_[label] == own.partition_.thresholds_[label]
        )
        assert masks[own.predict_mask(new)[:, label], label].all()
    plain = calibrate(PROBA, Y, **settings).partition_.thresholds_
    assert (clf.partition_.thresholds_ < plain).all()
    assert clf.guarantee_ == "overall, and for each label at its min_label_coverage"


@pytest.mark.parametrize(
    "partition",
    [
        Backward(),
        DecideOrDefer(),
        Marginal(mean_size=2),
        EqualSetSize("marginal", mean_size=2),
        Marginal(certainty=0.9),
    ],
    ids=str,
)
def test_other_partitions_refuse_a_floor(partition):
    with pytest.raises(ValueError, match="min_label_coverage"):
        calibrate(PROBA, Y, GROUPS, partition=partition, min_label_coverage=0.5)


@pytest.mark.parametrize("floor", [1, -0.1, 70, {"5": 0.5}, {}])
def test_bad_floors_are_refused(floor):
    with pytest.raises(ValueError, match="min_label_coverage"):
        calibrate(PROBA, Y, min_label_coverage=floor)


def test_rows_that_teach_a_recalibration_set_no_floor(monkeypatch):
    seen = []

    def record(calibration, floors, rows):
        seen.append((calibration.reserved, rows))
        return with_floors(calibration, floors, rows)

    monkeypatch.setattr(_base, "with_floors", record)
    calibrate(PROBA, Y, meta=True, recalibrate=True, min_label_coverage=0.7)
    teaching, setting = seen[0]
    assert len(setting) == 2000
    assert not np.isin(setting, teaching).any()


def test_poor_health_is_covered_at_little_cost(shared_data):
    proba, y, _ = tasks.held_out(tasks.health, tasks.BOOSTING)
    poor, sizes = [], []
    for _, old, new in tasks.halves(len(y), 10):
        mask = calibrate(proba[old], y[old], min_label_coverage=0.7).predict_mask(
            proba[new]
        )
        poor.append(mask[y[new] == 0, 0].mean())
        sizes.append(mask.sum(axis=1).mean())
    assert np.mean(poor) > 0.7 - margin(poor)
    assert np.mean(sizes) < 3.2
