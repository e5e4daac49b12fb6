"""A subclass states its rule once, and sets, p-values and folds all follow it."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fair_mapie import FairConformalClassifier, conformity_scores, partitions
from fair_mapie.conformity_scores import APS, LAC, BaseScore
from fair_mapie.partitions import (
    BasePartition,
    ByGroup,
    Marginal,
    Quantiles,
    Target,
    Transform,
)
from tests.helpers import (
    PassThrough,
    calibrate,
    coverage_margin,
    covered,
    draw,
    ignore_small_cells,
    two_attributes,
)

N_ROWS = 3000
OLD, NEW = (draw(np.random.default_rng(seed), N_ROWS) for seed in (0, 1))


def built_in(module, base):
    kinds = [getattr(module, name) for name in module.__all__]
    return [kind for kind in kinds if issubclass(kind, base) and kind is not base]


# DecideOrDefer takes no folds. Its own tests subclass it.
PARTITIONS = built_in(partitions, BasePartition)
PARTITIONS.remove(partitions.DecideOrDefer)


def fit(cv, partition="marginal", **params):
    clf = FairConformalClassifier(PassThrough(5), partition, cv=cv, random_state=0)
    return clf.set_params(**params).fit(*OLD[:2], sensitive_features=OLD[2])


def predict(clf):
    return clf.predict_mask(NEW[0], sensitive_features=NEW[2])


def error(cv):
    # One split calibrates on a quarter of the rows, and may learn on half of those.
    return coverage_margin(0.9, N_ROWS if cv else N_ROWS / 8, N_ROWS)


@pytest.mark.parametrize("cv", [None, 5])
@pytest.mark.parametrize("shift", [-0.4, 3])
@pytest.mark.parametrize("parent", built_in(conformity_scores, BaseScore))
def test_a_subclass_of_a_score_that_overrides_score_labels(parent, shift, cv):
    class Shifted(parent):
        def score_labels(self, proba):
            return super().score_labels(proba) + shift - proba / 100

    clf = fit(cv, conformity_score=Shifted())
    mask = predict(clf)
    assert covered(mask, NEW[1]).mean() == pytest.approx(0.9, abs=error(cv))
    assert_array_equal(mask, clf.p_values(NEW[0]) > 0.1)


def test_a_subclass_inherits_no_fast_path_through_a_mixin_or_another_method():
    class Mixin:
        def score_labels(self, proba):
            return -np.log(proba)

    class Mixed(Mixin, LAC):
        pass

    class Places(APS):
        def score_places(self, ranked):
            return -ranked

    for score in (Mixed(), Places()):
        assert_array_equal(predict(fit(5, conformity_score=score)), predict(fit(5)))


@pytest.mark.parametrize("fast_path", ["select", "score_true_labels"])
def test_a_fast_path_that_disagrees_is_refused(fast_path):
    members = {
        "score_labels": lambda self, proba: -np.log(proba),
        fast_path: getattr(LAC, fast_path),
    }
    with pytest.raises(ValueError, match=f"{fast_path} that disagrees"):
        fit(None, conformity_score=type("Wrong", (LAC,), members)())


class Stretch(Transform):
    def apply(self, scores, proba, groups):
        return 10 * scores * proba.max(axis=1, keepdims=True)


@ignore_small_cells
@pytest.mark.parametrize("parent", PARTITIONS)
def test_a_subclass_of_a_partition_that_overrides_assign_cells(parent):
    class Shuffled(parent):
        def assign_cells(self, proba, groups):
            cells = super().assign_cells(proba, groups)
            return (cells + (proba[:, :1] > 0.1)) % len(self.get_cells())

    hits = covered(predict(fit(5, Shuffled())), NEW[1])
    assert hits.mean() > 0.9 - error(5)
    assert not hits.all()


@ignore_small_cells
@pytest.mark.parametrize("parent", PARTITIONS)
def test_a_subclass_of_a_partition_that_overrides_set_thresholds(parent):
    class Stricter(parent):
        def set_thresholds(self, table, calibration, rows):
            super().set_thresholds(table, calibration, rows)
            return Target(table.thresholds(np.array([0.99])))

    clf = fit(5, Stricter())
    hits = covered(predict(clf), NEW[1])
    assert hits.mean() > 0.99 - coverage_margin(0.99, N_ROWS / 2, N_ROWS)
    assert "nothing is proved" in clf.guarantee_
    with pytest.raises(ValueError, match="has no p-values"):
        clf.p_values(NEW[0], sensitive_features=NEW[2])


@ignore_small_cells
@pytest.mark.parametrize("cv", [None, 5])
@pytest.mark.parametrize("parent", [Marginal, ByGroup, partitions.EqualSetSize])
def test_a_transform_serves_sets_p_values_and_folds(parent, cv):
    class Stretched(parent):
        def learn(self, calibration, rows):
            super().learn(calibration, rows)
            return Stretch()

    clf = fit(cv, Stretched())
    mask = predict(clf)
    assert covered(mask, NEW[1]).mean() > 0.9 - error(cv)
    assert_array_equal(mask, clf.p_values(NEW[0], sensitive_features=NEW[2]) > 0.1)
    assert (mask != predict(fit(cv, parent()))).any()


class Generous(Quantiles):
    def for_rows(self, proba, groups, cells):
        return super().for_rows(proba, groups, cells) + 0.05


@pytest.mark.parametrize("cv", [None, 5])
@pytest.mark.parametrize("change", ["levels", "table", "subclass"])
def test_quantiles_that_dont_follow_the_ranks_still_make_the_sets(change, cv):
    class Stricter(Marginal):
        def set_thresholds(self, table, calibration, rows):
            if change == "levels":
                return Quantiles(table, np.array([0.98]))
            if change == "subclass":
                return Generous(table, calibration.levels)
            scores, cells = calibration.scores[rows] + 0.05, np.zeros(len(rows), int)
            own = calibration.tabulate(rows, scores, cells, 1)
            return Quantiles(own, calibration.levels)

    clf = fit(cv, Stricter())
    extra = 0.05 if change == "subclass" else 0
    expected = 1 - NEW[0] <= clf.partition_.thresholds_ + extra + 1e-12
    assert_array_equal(predict(clf), expected)
    assert expected.sum() > predict(fit(cv)).sum()
    with pytest.raises(ValueError, match="has no p-values"):
        clf.p_values(NEW[0])


def test_a_subclass_on_overlapping_groups_keeps_its_transform():
    class Stretched(ByGroup):
        def learn(self, calibration, rows):
            return Stretch()

    (proba, y, groups), new = (
        draw(np.random.default_rng(s), 3000, 5, 4) for s in (0, 1)
    )
    clf = calibrate(
        proba, y, two_attributes(groups), partition=Stretched(intersect=False)
    )
    mask = clf.predict_mask(new[0], sensitive_features=two_attributes(new[2]))
    assert covered(mask, new[1]).mean() > 0.9 - coverage_margin(0.9, 3000, 3000)


@ignore_small_cells
@pytest.mark.parametrize("partition", ["marginal", "equal_set_size"])
def test_thresholds_cant_be_changed_to_no_effect(partition):
    fitted = fit(None, partition).partition_
    with pytest.raises(AttributeError, match="Return Target"):
        fitted.thresholds_ = np.ones((1, 1))
    with pytest.raises(ValueError, match="read-only"):
        fitted.thresholds_[:] = 1


def test_folds_that_vote_get_thresholds_from_rows_that_taught_nothing():
    seen = {}

    class Learner(Marginal):
        def split_rows(self, calibration):
            return calibration.split(1000)

        def learn(self, calibration, rows):
            seen["learning"] = rows

        def set_thresholds(self, table, calibration, rows):
            seen["setting"] = rows
            return Target(table.thresholds(calibration.levels))

    fit(5, Learner())
    assert len(seen["setting"]) == N_ROWS - 1000
    assert not np.isin(seen["setting"], seen["learning"]).any()


def test_any_partition_takes_attributes_apart():
    class Apart(BasePartition):
        uses_groups, intersect = True, False
        assign_cells = ByGroup.assign_cells

        def get_cells(self):
            return self.groups_

    proba, y, groups = draw(np.random.default_rng(0), 800, n_groups=4)
    attributes = two_attributes(groups)
    clf = calibrate(proba, y, attributes, partition=Apart())
    each = [
        calibrate(proba, y, a, partition="by_group").p_values(
            proba, sensitive_features=a
        )
        for a in attributes.T
    ]
    p = clf.p_values(proba, sensitive_features=attributes)
    assert_array_equal(p, np.maximum(*each))
    assert_array_equal(clf.predict_mask(proba, sensitive_features=attributes), p > 0.1)


def test_a_blind_transform_gets_no_groups_at_calibration_either():
    class Peeking(Transform):
        def apply(self, scores, proba, groups):
            return scores - groups[:, None]

    class Blind(Marginal):
        uses_groups = blind = True

        def learn(self, calibration, rows):
            return Peeking()

    assert_array_equal(predict(fit(None, Blind())), predict(fit(None)))


def test_nothing_that_is_set_later_changes_a_rule():
    class ByConfidence(BasePartition):
        def __init__(self, cut=0.5):
            self.cut = cut

        def get_cells(self):
            return ["unsure", "sure"]

        def assign_cells(self, proba, groups):
            return proba.max(axis=1, keepdims=True) > self.cut

    clf = fit(None, ByConfidence())
    before = predict(clf)
    clf.partition_.set_params(cut=0)
    with pytest.raises(ValueError, match="read-only"):
        clf.partition_.thresholds_[:] = 0
    assert_array_equal(predict(clf), before)


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (lambda table, levels: None, "must return Target"),
        (lambda table, levels: Target([0.5]), "for each cell and level"),
        (lambda table, levels: Quantiles(table, levels, own=False), "some shared"),
    ],
)
def test_bad_targets_are_refused(result, message):
    class Bad(Marginal):
        def set_thresholds(self, table, calibration, rows):
            return result(table, calibration.levels)

    with pytest.raises((TypeError, ValueError), match=message):
        fit(None, Bad())


@pytest.mark.parametrize(
    ("apply", "message"),
    [
        (lambda scores: scores - scores.min(), "another in a batch"),
        (lambda scores: scores[:, :1], "for each label of each row"),
    ],
)
def test_bad_transforms_are_refused(apply, message):
    class Bad(Transform):
        def apply(self, scores, proba, groups):
            return apply(scores)

    class Learner(Marginal):
        def learn(self, calibration, rows):
            return Bad()

    with pytest.raises(ValueError, match=message):
        fit(None, Learner())
