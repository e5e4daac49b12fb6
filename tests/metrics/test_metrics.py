import pickle
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
from fairlearn.metrics import MetricFrame, equalized_odds_difference
from scipy.stats import gmean

from fair_mapie import metrics
from tests.helpers import draw

LABELS = ["ant", "bee", "cat", "dog"]
RNG = np.random.default_rng(0)
PROBA, CODES, GROUPS = draw(RNG, 600, 4, n_groups=3)
CODES[(GROUPS == 2) & (CODES == 0)] = 1  # A group that lacks a class.
Y, MASK, WEIGHTS = np.array(LABELS)[CODES], PROBA > 0.35, RNG.uniform(size=600)
MASK[:20] = True
SETS = [set(np.array(LABELS)[row].tolist()) for row in MASK]
# One of the six combinations has no rows.
INTERSECTION = pd.DataFrame(
    {"group": GROUPS, "old": (np.arange(600) % 2) * (GROUPS > 0)}
)
FORMS = {
    "mask": MASK,
    "mapie": MASK[:, :, None],
    "ints": MASK.astype(int),
    "lists": MASK.tolist(),
    "frame": pd.DataFrame(MASK, columns=LABELS).iloc[:, ::-1],
    "unnamed frame": pd.DataFrame(MASK),
    "polars": pl.DataFrame(MASK, schema=LABELS),
    "sets": SETS,
    "series of sets": pd.Series(SETS),
}


@pytest.mark.parametrize("weights", [None, WEIGHTS])
@pytest.mark.parametrize("labels", [None, LABELS])
@pytest.mark.parametrize("y_pred", FORMS.values(), ids=FORMS)
def test_each_form_of_sets_gives_the_definition(y_pred, labels, weights):
    expected = {
        metrics.coverage_score: [y in s for y, s in zip(Y, SETS, strict=True)],
        metrics.mean_set_size: [len(s) for s in SETS],
        metrics.singleton_rate: [len(s) == 1 for s in SETS],
        metrics.empty_set_rate: [not s for s in SETS],
        metrics.full_set_rate: [len(s) == 4 for s in SETS],
    }
    for metric, values in expected.items():
        value = metric(Y, y_pred, labels=labels, sample_weight=weights)
        assert type(value) is float
        assert value == pytest.approx(np.average(values, weights=weights))
    decided = [i for i, s in enumerate(SETS) if len(s) == 1]
    error = np.average(
        [Y[i] not in SETS[i] for i in decided],
        weights=None if weights is None else weights[decided],
    )
    assert metrics.singleton_error(
        Y, y_pred, labels=labels, sample_weight=weights
    ) == pytest.approx(error)
    assert not all(SETS)
    typical = gmean([len(s) or 4 for s in SETS], weights=weights)
    assert metrics.typical_set_size(
        Y, y_pred, labels=labels, sample_weight=weights
    ) == pytest.approx(typical)


@pytest.mark.parametrize("weights", [None, WEIGHTS])
@pytest.mark.parametrize("groups", [GROUPS, INTERSECTION], ids=["one", "intersection"])
@pytest.mark.parametrize("method", ["between_groups", "to_overall"])
def test_parity_metrics_equal_metric_frame(method, groups, weights):
    named = pickle.loads(pickle.dumps(metrics.set_metrics(LABELS)))
    frame = MetricFrame(
        metrics=named,
        y_true=Y,
        y_pred=MASK,
        sensitive_features=groups,
        sample_params={name: {"sample_weight": weights} for name in named},
    )
    differences, ratios = frame.difference(method=method), frame.ratio(method=method)
    params = {"sensitive_features": groups, "sample_weight": weights}
    for metric, expected in {
        metrics.coverage_difference: differences["coverage"],
        metrics.coverage_ratio: ratios["coverage"],
        metrics.set_size_difference: differences["mean_set_size"],
        metrics.set_size_ratio: ratios["mean_set_size"],
        metrics.singleton_rate_difference: differences["singleton_rate"],
        metrics.singleton_error_difference: differences["singleton_error"],
    }.items():
        assert metric(Y, MASK, method=method, **params) == pytest.approx(expected)
    worst = metrics.coverage_group_min(Y, MASK, **params)
    assert worst == pytest.approx(frame.group_min()["coverage"])


@pytest.mark.parametrize("weights", [None, WEIGHTS])
@pytest.mark.parametrize("groups", [GROUPS, INTERSECTION], ids=["one", "intersection"])
@pytest.mark.parametrize("method", ["between_groups", "to_overall"])
def test_the_gap_by_label_equals_metric_frame(method, groups, weights):
    by_label = MetricFrame(
        metrics=metrics.set_metrics(LABELS)["coverage"],
        y_true=Y,
        y_pred=MASK,
        sensitive_features=groups,
        control_features=Y,
        sample_params={"sample_weight": weights},
    ).difference(method=method)
    params = {"sensitive_features": groups, "sample_weight": weights, "method": method}
    for agg, expected in {
        "worst_case": by_label.max(),
        "mean": by_label.mean(),
    }.items():
        gap = metrics.label_coverage_difference(Y, MASK, agg=agg, **params)
        assert gap == pytest.approx(expected)


@pytest.mark.parametrize("agg", ["worst_case", "mean"])
def test_for_one_label_sets_the_gap_by_label_is_equalized_odds(agg):
    y, guess = CODES % 2, PROBA.argmax(axis=1) % 2
    params = {"sensitive_features": GROUPS, "agg": agg}
    gap = metrics.label_coverage_difference(y, np.eye(2)[guess], **params)
    assert gap == pytest.approx(equalized_odds_difference(y, guess, **params))


@pytest.mark.parametrize(
    "name",
    [n for n in metrics.__all__ if n.endswith(("difference", "ratio", "group_min"))],
)
def test_attributes_apart_give_the_worst_of_their_own_results(name):
    metric = partial(getattr(metrics, name), Y, MASK, sample_weight=WEIGHTS)
    own = [metric(sensitive_features=column) for _, column in INTERSECTION.items()]
    expected = max(own) if name.endswith("difference") else min(own)
    for groups in (INTERSECTION, INTERSECTION.iloc[:, ::-1]):
        apart = metric(sensitive_features=groups, intersect=False)
        assert apart == pytest.approx(expected)
    assert metric(sensitive_features=GROUPS, intersect=False) == pytest.approx(own[0])
    dd = pytest.importorskip("dask.dataframe")
    rows = INTERSECTION.assign(y=Y, w=WEIGHTS, **dict(zip(LABELS, MASK.T, strict=True)))
    lazy = dd.from_pandas(rows.sort_values("group", ignore_index=True), npartitions=3)
    assert getattr(metrics, name)(
        lazy.y,
        lazy[LABELS],
        labels=LABELS,
        sample_weight=lazy.w,
        sensitive_features=lazy[["group", "old"]],
        intersect=False,
    ) == pytest.approx(expected)


def test_a_group_without_one_label_sets_has_no_error_to_compare():
    y, sets = [0, 1, 0, 0, 0], [{0}, {0}, {1}, {0, 1}, {0, 1}]
    gap = partial(metrics.singleton_error_difference, sample_weight=[1] * 5)
    assert gap(y, sets, sensitive_features=list("aabcc")) == 0.5
    assert np.isnan(gap(y, [{0, 1}] * 5, sensitive_features=list("aabcc")))
    assert np.isnan(metrics.singleton_error(y, [{0, 1}] * 5))


def test_a_label_that_no_python_set_holds_keeps_them_from_being_full():
    assert metrics.full_set_rate(["a", "c"], [{"a"}, {"a", "b"}]) == 0
    assert metrics.full_set_rate(None, [{"a"}, {"a"}]) == 0


def test_many_labels_and_groups_need_no_table_of_all_their_pairs():
    y = np.repeat(np.arange(1500), 2)
    groups = np.minimum(np.arange(3000) // 3, 999)
    mask = np.ones((3000, 1500), bool)
    assert metrics.label_coverage_difference(y, mask, sensitive_features=groups) == 0
    mask[-4, y[-4]] = False  # The two rows of this label are in different groups.
    assert metrics.label_coverage_difference(y, mask, sensitive_features=groups) == 1


def test_large_sets_are_counted_without_overflow():
    assert (
        metrics.mean_set_size([0, 1], np.ones((2, 255), bool), sample_weight=[9, 9])
        == 255
    )
    assert metrics.mean_set_size([0, 1], np.ones((2, 300), bool)) == 300


def test_a_ratio_of_zeros_is_nan():
    assert np.isnan(metrics.set_size_ratio(Y, MASK & False, sensitive_features=GROUPS))


def test_labels_are_never_guessed():
    with pytest.raises(ValueError, match="positions are not labels"):
        metrics.coverage_score(["cat", "dog"], [{0}, {1}])
    rows = GROUPS == 2
    with pytest.raises(ValueError, match="Pass labels="):
        metrics.coverage_score(CODES[rows], MASK[rows])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y_pred": PROBA}, "not probabilities"),
        ({"y_pred": [list(labels) for labels in SETS]}, "set per row"),
        ({"y_pred": [[1]] * 600}, "set per row"),
        ({"y_pred": Y}, "not of `predict`"),
        ({"y_pred": np.dstack([MASK, MASK])}, "2 confidence levels"),
        ({"y_pred": MASK[1:]}, "599"),
        ({"y_pred": (Y, MASK[:, :, None])}, "predict_set"),
        ({"y_true": Y[:0], "y_pred": MASK[:0], "labels": LABELS}, "no rows"),
        ({"labels": LABELS[1:]}, "labels has 3"),
        ({"labels": ["ant"] * 4}, "each label once"),
        ({"sample_weight": -WEIGHTS}, "sample_weight must"),
        ({"sample_weight": 0 * WEIGHTS}, "zero in every row"),
        ({"intersect": "no"}, "intersect must"),
        ({"method": "overall"}, "method must"),
    ],
)
@pytest.mark.parametrize(
    "metric", [metrics.coverage_ratio, metrics.set_size_difference]
)
def test_bad_input_is_refused(metric, changes, message):
    with pytest.raises(ValueError, match=message):
        metric(**{"y_true": Y, "y_pred": MASK, "sensitive_features": GROUPS, **changes})
