import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from fairlearn.metrics import MetricFrame

from fair_mapie import metrics
from tests.helpers import draw

LABELS = ["ant", "bee", "cat", "dog"]
RNG = np.random.default_rng(0)
PROBA, CODES, GROUPS = draw(RNG, 600, 4, n_groups=3)
CODES[(GROUPS == 2) & (CODES == 0)] = 1  # A group that lacks a class.
Y, MASK, WEIGHTS = np.array(LABELS)[CODES], PROBA > 0.35, RNG.uniform(size=600)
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
    }
    for metric, values in expected.items():
        value = metric(Y, y_pred, labels=labels, sample_weight=weights)
        assert type(value) is float
        assert value == pytest.approx(np.average(values, weights=weights))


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
    }.items():
        assert metric(Y, MASK, method=method, **params) == pytest.approx(expected)
    worst = metrics.coverage_group_min(Y, MASK, **params)
    assert worst == pytest.approx(frame.group_min()["coverage"])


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
        ({"sample_weight": GROUPS}, "0 throughout"),
        ({"method": "overall"}, "method must"),
    ],
)
@pytest.mark.parametrize(
    "metric", [metrics.coverage_ratio, metrics.set_size_difference]
)
def test_bad_input_is_refused(metric, changes, message):
    with pytest.raises(ValueError, match=message):
        metric(**{"y_true": Y, "y_pred": MASK, "sensitive_features": GROUPS, **changes})
