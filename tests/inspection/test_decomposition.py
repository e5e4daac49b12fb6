import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fair_mapie.inspection import decompose_set_size_gap
from fair_mapie.partitions import LabelClustered
from tests.helpers import calibrate, draw

LABELS = range(5)
# Rows as (label, set size), so short that groups often lack labels and clusters.
ROWS = st.lists(
    st.tuples(st.integers(0, 4), st.integers(0, 5)), min_size=1, max_size=25
)


@given(ROWS, ROWS, st.lists(st.integers(0, 2), min_size=5, max_size=5))
def test_the_split_is_exact_and_the_bound_holds(a, b, clusters):
    y, sizes = np.transpose(a + b)
    parts = decompose_set_size_gap(
        y,
        np.arange(5) < sizes[:, None],
        sensitive_features=["a"] * len(a) + ["b"] * len(b),
        groups=("a", "b"),
        clustering=dict(enumerate(clusters)),
        labels=LABELS,
    )
    assert parts.gap == pytest.approx(sizes[: len(a)].mean() - sizes[len(a) :].mean())
    assert parts.label_mix + parts.same_label == pytest.approx(parts.gap, abs=1e-12)
    assert abs(parts.gap) <= parts.bound + 1e-12
    assert set(parts.missing_labels) == set(y[len(a) :]) - set(y[: len(a)])


def test_the_terms_of_a_fitted_clustering_follow_their_definitions():
    proba, y, groups = draw(np.random.default_rng(0), 3000, n_groups=3)
    clf = calibrate(proba, y, partition=LabelClustered(2))
    mask = clf.predict_mask(proba)
    parts = decompose_set_size_gap(
        y, mask, sensitive_features=groups, clustering=clf.partition_
    )

    rows = pd.DataFrame({"y": y, "n": mask.sum(axis=1)})
    clusters = clf.partition_.clusters_
    assert parts.groups == (rows.n.groupby(groups).mean().idxmax(), 0)
    a, b = (rows[groups == g] for g in parts.groups)
    r_a, r_b = (part.groupby("y").n.mean() for part in (a, b))
    assert parts.within_clusters == pytest.approx(
        r_a.groupby(clusters).agg(np.ptp).max()
    )
    assert parts.across_clusters == pytest.approx(
        np.ptp(a.groupby(a.y.map(clusters)).n.mean())
    )
    assert parts.same_label == pytest.approx(
        (b.y.value_counts(normalize=True) * (r_a - r_b)).sum()
    )


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"groups": (0, 7)}, "groups must be two of 0, 1"),
        ({"clustering": LabelClustered()}, "fitted LabelClustered"),
        ({"clustering": {0: "a"}}, "no cluster for 1, 2"),
    ],
)
def test_bad_arguments_are_refused(params, message):
    proba, y, groups = draw(np.random.default_rng(0), 99)
    with pytest.raises((ValueError, TypeError), match=message):
        decompose_set_size_gap(y, proba > 0.2, sensitive_features=groups, **params)
