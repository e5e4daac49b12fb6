from functools import partial

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from sklearn.naive_bayes import GaussianNB

from fair_mapie import FairConformalClassifier
from fair_mapie.inspection import audit
from fair_mapie.metrics import coverage_group_min, coverage_score, full_set_rate
from fair_mapie.model_selection import fairness_scorers
from tests.helpers import covered, draw

PROBA, Y, GROUPS = draw(np.random.default_rng(0), 600, 3, 3)
MASK = PROBA > 0.2
KEPT = GROUPS != 2
SAS_ZERO = 5.397605346934028e-79


@pytest.mark.parametrize("scale", [1e-100, 1, 1e100])
def test_a_negligible_weight_is_zero_at_any_scale(scale):
    weights = scale * np.where(KEPT, 1, SAS_ZERO)
    given = weights.copy()
    mask = MASK & KEPT[:, None]
    found = coverage_group_min(Y, mask, sensitive_features=GROUPS, sample_weight=given)
    hits = covered(MASK, Y)
    assert found == pytest.approx(min(hits[group == GROUPS].mean() for group in (0, 1)))
    assert_array_equal(given, weights)


@pytest.mark.parametrize("container", [list, pd.Series, pl.Series])
@pytest.mark.parametrize("blank", [None, "", "b "])
@pytest.mark.parametrize("labels", [None, ["a", "b", "c"]])
def test_a_row_of_weight_zero_needs_no_outcome(container, blank, labels):
    y = container(np.where(KEPT, np.array([*"abc"], dtype=object)[Y], blank).tolist())
    given = {"labels": labels, "sample_weight": np.where(KEPT, 2, SAS_ZERO)}
    sets = [set(np.array([*"abc"])[row].tolist()) for row in MASK]
    for form in MASK, pd.DataFrame(MASK, columns=[*"abc"]), sets:
        assert coverage_score(y, form, **given) == covered(MASK, Y)[KEPT].mean()
        assert full_set_rate(y, form, **given) == MASK[KEPT].all(axis=1).mean()


def test_dropped_rows_still_tell_the_labels_of_a_bare_mask():
    found = coverage_score(Y, MASK, sample_weight=Y == 1)
    assert found == MASK[Y == 1, 1].mean()


def test_a_scorer_needs_no_outcome_for_a_row_of_weight_zero(fit, routing):
    score = partial(fairness_scorers(), fit(PROBA, Y))
    y = np.where(KEPT, Y, np.nan)
    found = score(PROBA, y, sensitive_features=GROUPS, sample_weight=KEPT)
    expected = score(PROBA[KEPT], Y[KEPT], sensitive_features=GROUPS[KEPT])
    assert found == pytest.approx(expected)


def test_a_dask_partition_may_hold_only_negligible_weights():
    table = pd.DataFrame(MASK & KEPT[:, None]).add_prefix("p")
    table = table.assign(y=Y, group=GROUPS, weight=np.where(KEPT, 1, SAS_ZERO))
    lazy = dd.from_delayed([dask.delayed(table[rows]) for rows in (KEPT, ~KEPT)])
    found = coverage_group_min(
        lazy["y"],
        lazy[["p0", "p1", "p2"]],
        labels=[0, 1, 2],
        sensitive_features=lazy["group"],
        sample_weight=lazy["weight"],
    )
    expected = coverage_group_min(Y[KEPT], MASK[KEPT], sensitive_features=GROUPS[KEPT])
    assert found == pytest.approx(expected)


@pytest.mark.parametrize("make_index", [pd.Index, pd.CategoricalIndex])
def test_people_may_be_an_index_beside_a_weight_of_zero(make_index):
    proba, y, sex = draw(np.random.default_rng(0), 600)
    people = [f"person {row // 2}" for row in range(600)]
    frame = pd.DataFrame(proba, make_index(people))
    weights = np.where(np.arange(600) % 7 == 0, 0, 1)

    def fit_and_audit(groups):
        design = {"groups": groups, "sample_weight": weights}
        clf = FairConformalClassifier(GaussianNB(), random_state=0)
        mask = clf.fit(frame, y, **design).predict_mask(frame)
        return mask, audit(y, mask, sensitive_features=sex, **design).by_group

    mask, table = fit_and_audit(frame.index)
    expected_mask, expected_table = fit_and_audit(people)
    assert_array_equal(mask, expected_mask)
    pd.testing.assert_frame_equal(table, expected_table)
