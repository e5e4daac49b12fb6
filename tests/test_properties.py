"""What holds for every score, partition and data set."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from tests.helpers import (
    PARTITIONS,
    SCORES,
    calibrate,
    draw,
    ignore_small_cells,
    with_ties,
)

pytestmark = ignore_small_cells


@st.composite
def problems(choose):
    rng = np.random.default_rng(choose(st.integers(0, 10**6)))
    n_rows = choose(st.sampled_from([3, 30, 120, 600]))
    proba, y, groups = draw(
        rng, n_rows, choose(st.integers(2, 7)), choose(st.integers(1, 4))
    )
    params = {
        "partition": choose(st.sampled_from(PARTITIONS)),
        "conformity_score": choose(st.sampled_from(SCORES)),
    }
    return with_ties(rng, proba) if choose(st.booleans()) else proba, y, groups, params


@given(
    problems(), st.lists(st.floats(0.01, 0.99), min_size=2, max_size=4), st.booleans()
)
def test_sets_nest_as_the_level_rises(problem, levels, allow_empty):
    proba, y, groups, params = problem
    clf = calibrate(
        proba, y, groups, confidence_level=levels, allow_empty=allow_empty, **params
    )
    masks = clf.predict_mask(proba, sensitive_features=groups)[:, :, np.argsort(levels)]
    assert np.all(masks[:, :, :-1] <= masks[:, :, 1:])


@given(problems(), st.randoms(use_true_random=False))
def test_renaming_labels_and_groups_changes_nothing(problem, random):
    proba, y, groups, params = problem
    mask = calibrate(proba, y, groups, **params).predict_mask(
        proba, sensitive_features=groups
    )
    labels = np.array(random.sample("abcdefg", proba.shape[1]))
    renamed = np.array(random.sample("wxyz", 4))[groups]
    # A model sorts its classes, so new names also move the columns.
    order = np.argsort(labels)
    clf = calibrate(
        proba[:, order], labels[y], renamed, classes=labels[order], **params
    )
    assert_array_equal(
        clf.predict_mask(proba[:, order], sensitive_features=renamed), mask[:, order]
    )


@given(problems(), st.booleans(), st.booleans())
def test_a_set_does_not_depend_on_its_batch(problem, allow_empty, meta):
    proba, y, groups, params = problem
    clf = calibrate(proba, y, groups, allow_empty=allow_empty, meta=meta, **params)
    mask = clf.predict_mask(proba, sensitive_features=groups)
    order = np.random.default_rng(0).permutation(len(y))
    # One row, a few, a shuffled batch, and one that spans several blocks.
    for rows in (order[:1], order[1:3], order, np.resize(order, 40_000)):
        assert_array_equal(
            clf.predict_mask(proba[rows], sensitive_features=groups[rows]), mask[rows]
        )


@given(problems())
def test_no_empty_sets_adds_only_the_top_label(problem):
    proba, y, groups, params = problem
    # EqualSetSize moves its thresholds to allow for the added labels.
    if params["partition"] == "equal_set_size":
        params["partition"] = "by_group"
    expected, mask = (
        calibrate(
            proba, y, groups, confidence_level=0.3, allow_empty=allow, **params
        ).predict_mask(proba, sensitive_features=groups)
        for allow in (True, False)
    )
    empty = ~expected.any(axis=1)
    expected[empty, proba[empty].argmax(axis=1)] = True
    assert_array_equal(mask, expected)
