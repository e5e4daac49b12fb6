"""What a pickle holds of the calibration rows, and of our version."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.exceptions import InconsistentVersionWarning

import fair_mapie
from fair_mapie import FairConformalClassifier
from fair_mapie.partitions import EqualSetSize
from tests.helpers import (
    APART,
    PARTITIONS,
    PassThrough,
    calibrate,
    draw,
    ignore_small_cells,
    two_attributes,
)

pytestmark = ignore_small_cells
N_ROWS = 20_000
PROBA, Y, GROUPS = draw(np.random.default_rng(0), 2 * N_ROWS, n_groups=4)
ATTRIBUTES = two_attributes(GROUPS)


def used(clf):
    """Fill every cache, and return the sets."""
    if clf.partition_.rule_.ranks:
        clf.p_values(PROBA[:50], sensitive_features=ATTRIBUTES[:50])
    return clf.predict_mask(PROBA[:500], sensitive_features=ATTRIBUTES[:500])


def bytes_per_row(fit):
    sizes = []
    for n_rows in (N_ROWS, 2 * N_ROWS):
        clf = fit(slice(n_rows))
        mask, saved = used(clf), pickle.dumps(clf)
        assert_array_equal(used(pickle.loads(saved)), mask)
        sizes.append(len(saved))
    return (sizes[1] - sizes[0]) / N_ROWS


@pytest.mark.parametrize("meta", [False, True])
@pytest.mark.parametrize(
    "partition", [*PARTITIONS, *APART, EqualSetSize("marginal")], ids=str
)
def test_a_pickle_takes_one_float_for_each_row_in_each_cell(partition, meta):
    def fit(rows):
        old = PROBA[rows], Y[rows], ATTRIBUTES[rows]
        return calibrate(*old, partition=partition, meta=meta)

    assert bytes_per_row(fit) < 8.1 * (2 if partition in APART else 1)


@pytest.mark.parametrize("partition", ["by_label", "equal_set_size"])
def test_folds_add_nothing_and_people_a_float_for_each_weighting(partition):
    def fit(rows):
        clf = FairConformalClassifier(PassThrough(5), partition, cv=3, random_state=0)
        metadata = {"sensitive_features": ATTRIBUTES[rows]}
        metadata["groups"] = np.arange(2 * N_ROWS)[rows] // 3
        return clf.fit(PROBA[rows], Y[rows], **metadata)

    assert bytes_per_row(fit) < 8.1 * (1 + 3)


def test_the_rows_own_scores_are_not_saved():
    clf = calibrate(PROBA[:100], Y[:100])
    loaded = pickle.loads(pickle.dumps(clf))
    assert clf.conformity_scores.shape == (100, 1)
    with pytest.raises(AttributeError, match="not saved"):
        _ = loaded.conformity_scores
    assert loaded.conformalize(PROBA[:50], Y[:50]).conformity_scores.shape == (50, 1)


@pytest.mark.parametrize("meta", [False, True])
def test_another_version_gives_scikit_learns_warning(meta, monkeypatch):
    saved = pickle.dumps(calibrate(PROBA[:100], Y[:100], meta=meta))
    version = fair_mapie.__version__
    monkeypatch.setattr(fair_mapie, "__version__", "99.0")
    with pytest.warns(InconsistentVersionWarning, match=f"{version} of fair_mapie.*99"):
        loaded = pickle.loads(saved)
    assert loaded.predict_mask(PROBA[:2]).shape == (2, 5)
