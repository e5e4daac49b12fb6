import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from fair_mapie.conformity_scores import LAC
from fair_mapie.exceptions import SmallCellWarning
from fair_mapie.metrics import set_size_difference
from fair_mapie.partitions import Calibration, EqualSetSize, _sampling
from tests.helpers import (
    SCORES,
    calibrate,
    covered,
    draw,
    ignore_small_cells,
    margin,
    with_ties,
)


@pytest.mark.parametrize("allow_empty", [True, False])
@pytest.mark.parametrize("tied", [False, True])
def test_curves_agree_with_the_definition(tied, allow_empty):
    rng = np.random.default_rng(0)
    # Few enough rows that every score is a knot.
    proba, y, groups = draw(rng, 160)
    proba = with_ties(rng, proba, 16) if tied else proba
    settings = (list(range(5)), [0, 1], LAC(), np.array([0.75]))
    fitted = EqualSetSize().fit(
        Calibration(proba, y, groups, *settings, np.random.default_rng(1), allow_empty)
    )
    scores = 1 - proba

    def size(group, threshold):
        sizes = (scores[groups == group] < threshold).sum(axis=1)
        return np.maximum(sizes, 0 if allow_empty else 1).mean()

    def quantile(values):
        return np.sort(values)[int(np.ceil((len(values) + 1) * 0.75)) - 1]

    sizes = np.array(
        [[size(g, s) for s in row] for g, row in zip(groups, scores, strict=True)]
    )
    q = max(quantile(covered(sizes, y)[groups == g]) for g in (0, 1))
    expected = sizes <= q
    if not allow_empty:
        expected[np.arange(160), proba.argmax(axis=1)] = True
    assert fitted.target_size_ == pytest.approx([q])
    masks = fitted.rule_.predict_masks([proba], groups)
    assert_array_equal(masks[:, :, 0], expected)


@pytest.mark.parametrize("allow_empty", [True, False])
@pytest.mark.parametrize("score", SCORES)
def test_intersections_get_one_size_at_each_level(score, allow_empty):
    rng = np.random.default_rng(0)
    proba, y, groups = draw(rng, 24_000, 8, n_groups=4)
    columns = np.column_stack([groups // 2, groups % 2])
    clf = calibrate(
        proba[:16_000],
        y[:16_000],
        columns[:16_000],
        partition="equal_set_size",
        conformity_score=score,
        confidence_level=[0.3, 0.9],
        allow_empty=allow_empty,
    )
    sizes = clf.predict_mask(proba[16_000:], sensitive_features=columns[16_000:]).sum(1)
    for group in range(4):
        own = sizes[groups[16_000:] == group]
        # The curve has twice the rows of this sample, and adds to its error.
        # Top-k rounds the target up to a whole label.
        slack = np.sqrt(1.5) * margin(own) + (score == "top_k")
        assert np.all(np.abs(own.mean(axis=0) - clf.partition_.target_size_) <= slack)


@ignore_small_cells
@pytest.mark.parametrize("score", ["lac", "aps"])
@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("guarantee", ["per_group", "marginal"])
def test_coverage_with_unequal_groups_one_of_15_rows(guarantee, tied, score):
    rng, runs = np.random.default_rng(0), []
    groups = np.repeat([0, 1, 2], [400, 60, 15])

    def rows(groups):
        proba, y, _ = draw(rng, len(groups), groups=groups)
        return with_ties(rng, proba, 20) if tied else proba, y, groups

    for seed in range(120):
        clf = calibrate(
            *rows(groups),
            partition=EqualSetSize(guarantee),
            conformity_score=score,
            random_state=seed,
        )
        proba, y, test = rows(np.tile(groups, 2))
        hits = covered(clf.predict_mask(proba, sensitive_features=test), y)
        by_group = [hits[test == g].mean() for g in range(3)]
        runs.append(by_group if guarantee == "per_group" else [hits.mean()])
    assert np.all(np.mean(runs, axis=0) >= 0.9 - margin(runs))


@ignore_small_cells
@given(st.integers(0, 1000), st.sampled_from(SCORES), st.booleans(), st.booleans())
def test_sets_contain_those_of_by_group(seed, score, tied, allow_empty):
    rng = np.random.default_rng(seed)
    proba, y, groups = draw(rng, 150, n_groups=3)
    proba = with_ties(rng, proba) if tied else proba
    equal, by_group = (
        calibrate(
            proba[:90],
            y[:90],
            groups[:90],
            partition=partition,
            conformity_score=score,
            allow_empty=allow_empty,
            confidence_level=[0.5, 0.9],
        ).predict_mask(proba, sensitive_features=groups)
        for partition in ("equal_set_size", "by_group")
    )
    assert np.all(equal >= by_group)


@ignore_small_cells
@pytest.mark.parametrize("levels", [[0.9], [0.85, 0.9], [0.5, 0.9]])
def test_a_tiny_group_keeps_its_own_threshold_and_costs_the_others_nothing(levels):
    rng = np.random.default_rng(0)
    groups = np.repeat([0, 1, 2], [1000, 1000, 15])
    proba, y, _ = draw(rng, 2015, 20, groups=np.where(groups == 2, 0.7, groups / 4))

    def masks(n_rows, partition):
        rows = (column[:n_rows] for column in (proba, y, groups))
        clf = calibrate(*rows, partition=partition, confidence_level=levels)
        return clf.predict_mask(proba[:n_rows], sensitive_features=groups[:n_rows])

    equal = masks(2015, "equal_set_size")
    assert_array_equal(equal[:2000], masks(2000, "equal_set_size"))
    assert_array_equal(equal[2000:], masks(2015, "by_group")[2000:])
    assert not equal[2000:].all()


@ignore_small_cells
def test_only_a_group_without_a_quantile_gets_full_sets():
    proba, y, groups = draw(np.random.default_rng(0), 2000)
    groups[:8] = 2
    with pytest.warns(SmallCellWarning, match=r"9 rows.*cell\(s\) 2 have 8"):
        clf = calibrate(proba, y, groups, partition="equal_set_size")
    assert clf.predict_mask(proba, sensitive_features=groups)[:8].all()
    assert clf.partition_.target_size_ == clf.partition_.needed_sizes_[:2].max() < 5


@ignore_small_cells
def test_sets_nest_where_a_hard_group_is_tiny_at_the_higher_level_only():
    groups = np.repeat([0, 1], [2000, 15])
    proba, y, _ = draw(np.random.default_rng(0), 2015, 20, groups=50 * groups)
    clf = calibrate(
        proba, y, groups, partition="equal_set_size", confidence_level=[0.85, 0.9]
    )
    masks = clf.predict_mask(proba, sensitive_features=groups)
    assert np.all(masks[..., 0] <= masks[..., 1])


@ignore_small_cells
def test_every_group_keeps_rows_for_its_curve(monkeypatch):
    # As with 10,000 classes: the curves have room for few of the rows.
    monkeypatch.setattr(_sampling, "MAX_SCORES", 50 * 420)
    groups = np.append(np.zeros(20_000, int), 1 + np.arange(500) // 25)
    proba, y, _ = draw(np.random.default_rng(0), len(groups), 50, groups=0 * groups)
    calibration = Calibration(
        proba, y, groups, [0] * 50, [], None, None, np.random.default_rng(0)
    )
    rows = _sampling.sample_by_group(calibration, np.arange(len(y)))
    assert_array_equal(np.bincount(groups[rows]), [20] * 21)
    fitted = calibrate(proba, y, groups, partition="equal_set_size").partition_
    assert fitted.counts_.min() == 25
    assert np.isfinite(fitted.thresholds_).all()


def test_the_gap_on_adult_closes(adult):
    gaps = {}
    for partition in ["marginal", "equal_set_size"]:
        clf = calibrate(
            adult.proba[::2],
            adult.y[::2],
            adult.sex[::2],
            classes=adult.model.classes_,
            partition=partition,
        )
        mask = clf.predict_mask(adult.proba[1::2], sensitive_features=adult.sex[1::2])
        gaps[partition] = set_size_difference(
            None, mask, sensitive_features=adult.sex[1::2]
        )
    # The women's curve and their test rows, about 4,000 each, make most of the error.
    assert (
        gaps["equal_set_size"] < 2 * margin(mask.sum(axis=1)[:4000]) < gaps["marginal"]
    )


def test_a_bad_guarantee_is_refused():
    with pytest.raises(ValueError, match="'guarantee' parameter"):
        calibrate(*draw(np.random.default_rng(0), 50), partition=EqualSetSize("group"))
