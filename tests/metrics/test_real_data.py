"""The metrics on missing attributes, weights of 0 and new labels."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from fairlearn.metrics import MetricFrame
from pandas.io.stata import StataMissingValue

from fair_mapie import metrics
from fair_mapie._inputs.encoding import encode_groups
from fair_mapie.exceptions import MissingAttributeWarning, NewLabelWarning
from fair_mapie.inspection import audit
from tests.helpers import covered, draw

PROBA, Y, CODES = draw(np.random.default_rng(0), 600, 3, 3)
MASK = PROBA > 0.2
ROWS = np.arange(600)
LABELS = [0, 1, 2]
# Those who didn't answer differ from the others.
HIDDEN = (MASK.sum(axis=1) > 1) & (ROWS % 3 > 0)
RACE = np.where(HIDDEN, np.nan, CODES)
SEX = np.where(ROWS < 200, np.nan, ROWS % 2)
# The first two hundred rows hold only new labels.
NEW_Y = np.select([ROWS < 100, ROWS < 200, ROWS % 7 == 0], [9, 8, 9], Y)
GAPS = [
    getattr(metrics, name)
    for name in metrics.__all__
    if name.endswith(("difference", "ratio", "group_min"))
]


def warns_once(category, function, *args, **kwargs):
    with pytest.warns(category) as caught:
        result = function(*args, **kwargs)
    assert len(caught) == 1
    return result


@pytest.mark.parametrize("method", ["between_groups", "to_overall"])
@pytest.mark.parametrize("metric", GAPS)
def test_gaps_are_those_of_the_rows_that_answered(metric, method):
    params = {} if metric is metrics.coverage_group_min else {"method": method}
    both = pd.DataFrame({"race": RACE, "sex": SEX})

    def of_answered(columns):
        rows = both[columns].notna().all(axis=1)
        groups = both.loc[rows, columns]
        return metric(Y[rows], MASK[rows], sensitive_features=groups, **params)

    def of_all(intersect):
        given = {"sensitive_features": both, "intersect": intersect, **params}
        return warns_once(MissingAttributeWarning, metric, Y, MASK, **given)

    worst = max if metric.__name__.endswith("difference") else min
    assert of_all(True) == pytest.approx(of_answered(["race", "sex"]))
    apart = worst(of_answered(["race"]), of_answered(["sex"]))
    assert of_all(False) == pytest.approx(apart)


WITH_NONE = [None if np.isnan(code) else int(code) for code in RACE]
STATA = [StataMissingValue(102) if code is None else code for code in WITH_NONE]


@pytest.mark.parametrize(
    "groups",
    [
        WITH_NONE,
        pd.Series(RACE),
        pd.Series(WITH_NONE, dtype="Int64"),
        pd.Series(WITH_NONE, dtype=object).fillna(pd.NA),
        pd.Categorical(RACE),
        pd.Categorical(WITH_NONE, ordered=True),
        pl.Series(WITH_NONE),
        pl.Series(RACE),
        pa.array(WITH_NONE),
        pa.array(WITH_NONE).dictionary_encode(),
        np.ma.masked_array(CODES, HIDDEN),
        pd.Series(STATA),
    ],
    ids=lambda groups: type(groups).__name__,
)
def test_every_kind_of_missing_value_gives_the_same_result(groups):
    sizes = pd.Series(MASK.sum(axis=1)).groupby(RACE, dropna=False).mean().to_numpy()
    params = {"y_true": Y, "y_pred": MASK, "sensitive_features": groups}
    gap = warns_once(MissingAttributeWarning, metrics.set_size_difference, **params)
    assert gap == pytest.approx(np.ptp(sizes[:3]))
    table = warns_once(MissingAttributeWarning, audit, **params).by_group
    assert list(map(str, table.index)) == ["0", "1", "2", "(missing)"]
    assert table["mean_set_size"].to_numpy() == pytest.approx(sizes)


@pytest.mark.parametrize("function", [metrics.coverage_difference, audit])
@pytest.mark.parametrize(
    ("groups", "weights", "message"),
    [
        ({"a": CODES, "b": [None] * 600}, None, "'b' is missing in every row"),
        (RACE, HIDDEN, "missing in every row"),
        ({"a": RACE, "b": np.where(HIDDEN, 1, np.nan)}, None, "No row has all"),
        (CODES, np.zeros(600), "zero in every row"),
        (CODES, ROWS - 1, "at least 0"),
        (CODES, np.where(HIDDEN, np.inf, 1), "finite"),
        (CODES, RACE, "missing value"),
        (CODES, ROWS[1:], "599 values"),
    ],
)
def test_input_that_leaves_nothing_to_measure(function, groups, weights, message):
    with pytest.raises(ValueError, match=message):
        function(Y, MASK, sensitive_features=groups, sample_weight=weights)


def test_groups_that_are_already_read_and_codes_past_the_labels():
    groups = encode_groups(RACE, 600, allow_missing=True)
    params = {"sensitive_features": groups, "labels": range(3)}
    found = warns_once(
        NewLabelWarning, metrics.coverage_group_min, NEW_Y, MASK, **params
    )
    hits = pd.Series(covered(MASK, Y) & (NEW_Y < 3))
    assert found == pytest.approx(hits.groupby(RACE).mean().min())


@pytest.mark.parametrize("metric", GAPS)
def test_a_weight_of_zero_drops_the_row_and_its_warnings(metric):
    kept = ~HIDDEN & (NEW_Y < 3) & (CODES != 1)
    weights = kept * (1 + ROWS % 5)
    found = metric(
        NEW_Y, MASK, sensitive_features=RACE, labels=LABELS, sample_weight=weights
    )
    rows = ROWS.repeat(weights)
    expected = metric(Y[rows], MASK[rows], sensitive_features=CODES[rows])
    assert found == pytest.approx(expected)


@pytest.mark.parametrize(
    ("sets", "labels"),
    [
        (MASK, LABELS),
        (pd.DataFrame(MASK, columns=LABELS), None),
        (pl.DataFrame(MASK, schema=["0", "1", "2"]), None),
        ([set(np.flatnonzero(row).tolist()) for row in MASK], LABELS),
    ],
    ids=["mask", "pandas", "polars", "sets"],
)
def test_a_new_label_is_a_miss_and_leaves_full_sets_full(sets, labels):
    with pytest.warns(NewLabelWarning, match="holds 8, 9, .* 42.8% of") as caught:
        coverage = metrics.coverage_score(NEW_Y, sets, labels=labels)
    assert len(caught) == 1
    assert coverage == np.mean(covered(MASK, Y) & (NEW_Y < 3))
    full = metrics.full_set_rate(NEW_Y, sets, labels=labels)
    assert full == MASK.all(axis=1).mean() > 0


@pytest.mark.parametrize("function", [metrics.coverage_difference, audit])
@pytest.mark.parametrize(
    ("y", "header", "params", "message"),
    [
        (Y, [0, 1, "other"], {}, "holds 2, for which.*never 'other'.*renamed"),
        (Y + 1, LABELS, {}, "holds 3, for which.*never 0.*renamed"),
        (Y, ["x", "y", "z"], {}, "but the known labels"),
        (Y + 5, LABELS, {"labels": LABELS}, "but the known labels"),
        (NEW_Y, LABELS, {"sample_weight": NEW_Y > 2}, "but the known labels"),
    ],
)
def test_labels_that_only_look_new_are_refused(function, y, header, params, message):
    sets = pd.DataFrame(MASK, columns=header)
    with pytest.raises(ValueError, match=message):
        function(y, sets, sensitive_features=CODES, **params)


def test_a_metric_frames_group_may_have_a_new_label_alone_or_no_weight():
    def by_group(y):
        return MetricFrame(
            metrics=metrics.set_metrics(LABELS)["coverage"],
            y_true=y,
            y_pred=MASK,
            sensitive_features=NEW_Y,
            sample_params={"sample_weight": 1.0 * (NEW_Y != 8)},
        ).by_group

    with pytest.warns(NewLabelWarning, match="holds 9,"):
        coverages = by_group(NEW_Y)
    assert coverages[0] == pytest.approx(MASK[NEW_Y == 0, 0].mean())
    assert np.isnan(coverages[8])
    assert coverages[9] == 0
    with pytest.raises(ValueError, match="but the known labels"):
        by_group(Y + 5)


def lazy_arguments(weights):
    table = pd.DataFrame(MASK, columns=["0", "1", "2"])
    table = table.assign(y=NEW_Y, race=RACE, sex=SEX, weight=weights)
    for frame in (table, dd.from_pandas(table, npartitions=6)):
        yield {
            "y_true": frame["y"],
            "y_pred": frame[["0", "1", "2"]],
            "sensitive_features": frame[["race", "sex"]],
            "sample_weight": frame["weight"],
            "labels": LABELS,
        }


@pytest.mark.parametrize("intersect", [True, False])
def test_dask_partitions_may_lack_an_attribute_known_labels_or_weight(intersect):
    results = []
    for arguments in lazy_arguments(weights=(ROWS < 500) * (ROWS % 4)):
        with pytest.warns((MissingAttributeWarning, NewLabelWarning)) as caught:
            gap = metrics.label_coverage_difference(
                **arguments, intersect=intersect, agg="mean"
            )
        assert len(caught) == 2
        # The new labels are named in the order in which they turn up.
        messages = [str(each.message).replace("9, 8", "8, 9") for each in caught]
        results.append((gap, messages))
    (gap, messages), (lazy_gap, lazy_messages) = results
    assert lazy_gap == pytest.approx(gap)
    assert lazy_messages == messages


@pytest.mark.parametrize(
    ("weights", "message"), [(0, "zero in every"), (1 * (ROWS < 200), "known labels")]
)
def test_dask_refuses_what_all_partitions_lack(weights, message):
    _, arguments = lazy_arguments(weights)
    with pytest.raises(ValueError, match=message):
        metrics.coverage_difference(**arguments)
