"""In calibration, a true label that the model doesn't know is a miss."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fair_mapie import PrecomputedProbabilities
from fair_mapie.exceptions import DeferralWarning, NewLabelWarning
from fair_mapie.model_selection import compare_partitions
from fair_mapie.partitions import Backward, DecideOrDefer, Marginal
from tests.helpers import (
    APART,
    calibrate,
    coverage_margin,
    covered,
    draw,
    ignore_small_cells,
    two_attributes,
)

pytestmark = pytest.mark.filterwarnings("ignore::fair_mapie.exceptions.NewLabelWarning")
N_ROWS = 8000


def batch(seed, share=0.05):
    """The first rows have the new label 5."""
    proba, y, groups = draw(np.random.default_rng(seed), N_ROWS, n_groups=4)
    y[: int(share * N_ROWS)] = 5
    return proba, y, two_attributes(groups)


def hits(mask, y):
    return covered(np.pad(mask, [(0, 0), (0, 1)]), y)


@ignore_small_cells
@pytest.mark.parametrize("recalibrate", [False, True])
@pytest.mark.parametrize(
    "partition",
    ["marginal", "by_group", "group_clustered", "equal_set_size", "backward", *APART],
    ids=str,
)
def test_sets_make_up_for_the_misses(partition, recalibrate):
    clf = calibrate(*batch(0), partition=partition, meta=True, recalibrate=recalibrate)
    proba, y, groups = batch(1)
    mask = clf.predict_mask(proba, sensitive_features=groups)
    assert hits(mask, y).mean() > 0.9 - coverage_margin(0.9, N_ROWS / 4, N_ROWS)
    # With five labels, the only cap that reaches 0.95 of the other rows is five.
    assert mask.all() == (partition == "backward")


def test_a_new_label_ranks_above_every_score():
    proba, y, _ = batch(0)
    scores = np.sort(1 - covered(proba[400:], y[400:]))
    rank = int(np.ceil(0.9 * (N_ROWS + 1)))
    assert calibrate(proba, y).partition_.thresholds_[0, 0] == scores[rank - 1]
    assert calibrate(*batch(0, share=0.2)).predict_mask(proba).all()


@pytest.mark.parametrize("partition", ["by_label", "by_group_and_label"])
def test_it_is_in_no_known_labels_cell(partition):
    proba, y, groups = batch(0)
    fitted = calibrate(proba, y, groups, partition=partition).partition_
    known = calibrate(proba[400:], y[400:], groups[400:], partition=partition)
    assert_array_equal(fitted.thresholds_, known.partition_.thresholds_)


@pytest.mark.parametrize("partition", [Backward(5), Marginal(mean_size=5)], ids=str)
def test_even_a_full_set_misses_it(partition):
    bound = calibrate(*batch(0), partition=partition).partition_.coverage_bound_
    assert 0.95 - coverage_margin(0.95, N_ROWS / 2) < bound < 0.955


def test_deciding_such_a_row_is_an_error():
    # Such a row is coded as its least probable label, which a high cap can decide.
    y = np.where(np.arange(2000) < 1000, 0, 2)
    partition = DecideOrDefer({0: 0, 1: 0.7}, guarantee="marginal")
    with pytest.warns(DeferralWarning, match="1 is never decided"):
        calibrate(np.tile([0.6, 0.4], (2000, 1)), y, partition=partition)


def test_label_clusters_promise_nothing_overall():
    clf = calibrate(*batch(0), partition="label_clustered")
    assert "overall" not in clf.guarantee_


def test_one_warning_names_it():
    proba, y, groups = batch(0)
    message = "holds 5, which the model doesn't know, in 5% of the rows"
    with pytest.warns(NewLabelWarning, match=message) as caught:
        calibrate(proba, y)
    assert len(caught) == 1
    with pytest.warns(NewLabelWarning, match=message) as caught:
        table = compare_partitions(
            PrecomputedProbabilities(range(5)),
            proba,
            y,
            "marginal",
            sensitive_features=groups,
            n_splits=3,
            random_state=0,
        )
    assert len(caught) == 1
    assert abs(table["coverage"][0] - 0.9) < coverage_margin(0.9, 4000, 4000)


@pytest.mark.parametrize(
    ("label", "message"),
    [
        ("very good", "letter case"),
        ("Very good ", "spaces or a final full stop"),
        ("Very_good", "marks between words"),
        ("Very  good", "spaces"),
        ("Very.good", "marks between words"),
    ],
)
def test_a_second_spelling_is_refused(label, message):
    proba, y, _ = draw(np.random.default_rng(3), 100, 2)
    classes = ["Poor", "Very good"]
    with pytest.raises(ValueError, match=message):
        calibrate(proba, [label, *np.take(classes, y[1:])], classes=classes)
    with pytest.raises(ValueError, match="known labels are 'Poor'"):
        calibrate(proba, y, classes=classes)
