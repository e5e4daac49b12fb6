import io
from enum import Enum

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from sklearn.frozen import FrozenEstimator
from sklearn.naive_bayes import GaussianNB

from fair_mapie import FairConformalClassifier
from fair_mapie.exceptions import MissingAttributeWarning, SmallCellWarning
from fair_mapie.inspection import audit
from fair_mapie.metrics import coverage_score, set_size_difference
from tests.helpers import GROUP_PARTITIONS, draw, ignore_small_cells

PROBA, Y, CODES = draw(np.random.default_rng(0), 1200, n_groups=4)
MASK = PROBA > 0.1
NAMES = np.array(list("dcba"))[CODES].tolist()
# Joined with a comma, the second and third of these pairs would be one group.
FIRST = np.array(["x", "x", "x,y", "x,y"])[CODES].tolist()
SECOND = np.array(["z", "y,z", "z", "y,z"])[CODES].tolist()
COLUMNS = {"first": FIRST, "second": SECOND}
Colour = Enum("Colour", "red green blue grey")
CONTAINERS = {
    "list": NAMES,
    "array": np.array(NAMES),
    "column": np.array(NAMES)[:, None],
    "series": pd.Series(NAMES, index=np.arange(1200) + 5000),
    "categorical": pd.Categorical(NAMES, categories=list("edcba")),
    "nullable": pd.Series(CODES, dtype="Int64"),
    "negative": CODES - 2,
    "float codes": CODES / 2,
    "enums": [Colour(code + 1) for code in CODES],
    "multi-index": pd.Series(
        NAMES, index=pd.MultiIndex.from_arrays([FIRST, range(1200)])
    ),
    "bins": pd.cut(CODES, 4),
    "polars": pl.Series(NAMES),
    "polars categorical": pl.Series(NAMES, dtype=pl.Categorical),
    "frame": pd.DataFrame(COLUMNS),
    "polars frame": pl.DataFrame(COLUMNS),
    "arrow": pa.array(NAMES),
    "arrow table": pa.table(COLUMNS),
    "arrow batch": pa.record_batch(COLUMNS),
    "list of series": [pd.Series(FIRST), pl.Series(SECOND)],
    "list of rows": [row for _, row in pd.DataFrame(COLUMNS).iterrows()],
    "index of two levels": pd.MultiIndex.from_arrays([FIRST, SECOND]),
    "times": CODES.astype("datetime64[ns]"),
    "dict": COLUMNS,
    "tuples": list(zip(FIRST, SECOND, strict=True)),
    "matrix": np.column_stack([FIRST, SECOND]),
}


@pytest.mark.parametrize("groups", CONTAINERS.values(), ids=CONTAINERS)
def test_any_container_gives_the_same_result(fit, groups):
    masks = [
        fit(PROBA, pd.Series(Y), g, partition="by_group").predict_mask(
            PROBA, sensitive_features=g
        )
        for g in (groups, CODES)
    ]
    assert_array_equal(*masks)
    assert set_size_difference(Y, MASK, sensitive_features=groups) == (
        set_size_difference(Y, MASK, sensitive_features=CODES)
    )


def test_intersections_are_tuples_matched_by_column_name(fit):
    clf = fit(PROBA, Y, COLUMNS, partition="by_group")
    assert clf.partition_.cells_[0] == ("x", "y,z")
    assert_array_equal(
        clf.predict_mask(PROBA, sensitive_features={"second": SECOND, "first": FIRST}),
        clf.predict_mask(PROBA, sensitive_features=COLUMNS),
    )
    with pytest.raises(ValueError, match="Pass the same columns"):
        clf.predict_mask(PROBA, sensitive_features=FIRST)


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        (["A", *NAMES[1:]], "'A' and 'a'"),
        (["a ", *NAMES[1:]], "'a' and 'a '"),
        (["a.", *NAMES[1:]], "'a' and 'a.'"),
        (pl.LazyFrame(COLUMNS), "Collect the whole frame"),
        ([pd.Series(FIRST), pd.Series(SECOND)[::-1]], "different orders"),
        (PROBA[:, 0] * 90, "distinct floats. Bin it"),
        (PROBA[:, 0], "continuous.*BISG, aren't supported.*biases"),
        (PROBA, "continuous.*BISG, aren't supported.*biases"),
        (pd.DataFrame(PROBA * 100).assign(sex=NAMES), "BISG"),
        (PROBA[CODES], "like probabilities"),  # As from four surnames.
        (pd.Series(list(PROBA)), "BISG, aren't supported"),
        ([["a", "b"], *([name] for name in NAMES[1:])], "Boolean.*intersect=False"),
        (pl.Series([[name, "e"] for name in NAMES]), "Boolean.*intersect=False"),
        (NAMES[1:], "1199 rows"),
        (None, "sensitive_features"),
        ("sex", "use sensitive_columns"),
    ],
)
def test_bad_groups_are_refused_and_change_nothing(fit, groups, message):
    clf = fit(PROBA, Y, NAMES, partition="by_group")
    before = clf.predict_mask(PROBA, sensitive_features=NAMES)
    for call in (
        lambda: fit(PROBA, Y, groups, partition="by_group"),
        lambda: clf.conformalize(PROBA, Y, sensitive_features=groups),
        lambda: clf.predict_set(PROBA, sensitive_features=groups),
        lambda: set_size_difference(Y, MASK, sensitive_features=groups),
        lambda: audit(Y, MASK, sensitive_features=groups),
    ):
        with pytest.raises((ValueError, TypeError), match=message):
            call()
    assert_array_equal(clf.predict_mask(PROBA, sensitive_features=NAMES), before)


@pytest.mark.parametrize("partition", GROUP_PARTITIONS)
def test_a_group_that_fit_never_saw(fit, partition):
    groups = ["new", *NAMES[1:]]
    clf = fit(PROBA, Y, NAMES, partition=partition)
    with pytest.raises(ValueError, match="holds 'new'.*full_set"):
        clf.predict_mask(PROBA, sensitive_features=groups)
    expected = clf.predict_mask(PROBA, sensitive_features=NAMES)
    expected[0] = True
    clf = fit(PROBA, Y, NAMES, partition=partition, handle_unknown="full_set")
    assert_array_equal(clf.predict_mask(PROBA, sensitive_features=groups), expected)
    with pytest.raises(ValueError, match="'a' and 'A'"):
        clf.predict_mask(PROBA[:1], sensitive_features=["A"])


@pytest.mark.parametrize("partition", GROUP_PARTITIONS)
def test_a_group_that_only_training_saw_gets_full_sets(partition):
    clf = FairConformalClassifier(GaussianNB(), partition, random_state=0)
    with pytest.warns(SmallCellWarning, match="lone"):
        clf.fit(PROBA, Y, sensitive_features=["lone", *NAMES[1:]])
    assert clf.predict_mask(PROBA[:9], sensitive_features=["lone"] * 9).all()
    with pytest.warns(SmallCellWarning, match="lone"):
        clf.conformalize(PROBA[:, ::-1], Y, sensitive_features=NAMES)
    assert clf.predict_mask(PROBA[:9], sensitive_features=["lone"] * 9).all()


def test_another_column_with_the_same_codes_is_refused(fit):
    sex, race = pd.Series(CODES % 2, name="sex"), pd.Series(CODES // 2, name="race")
    clf = fit(PROBA, Y, sex, partition="by_group")
    with pytest.raises(ValueError, match="'race'.*'sex'"):
        clf.predict_mask(PROBA, sensitive_features=race)
    assert clf.conformalize(PROBA, Y, sensitive_features=race).partition_.cells_ == [
        0,
        1,
    ]


def test_a_partition_without_groups_ignores_them(fit):
    mask = fit(PROBA, Y, [None]).predict_mask(PROBA, sensitive_features=PROBA[:, 0])
    assert_array_equal(mask, fit(PROBA, Y).predict_mask(PROBA))


def test_the_same_index_in_another_order_is_refused(fit):
    X, y, groups = pd.DataFrame(PROBA), pd.Series(Y), pd.Series(NAMES)
    clf = fit(X, y, groups, partition="by_group")
    for call in (
        lambda: fit(X, y[::-1]),
        lambda: fit(PROBA, y, groups[::-1], partition="by_group"),
        lambda: clf.predict_mask(X, sensitive_features={"g": groups[::-1]}),
        lambda: coverage_score(y[::-1], X > 0.1),
        lambda: coverage_score(y, MASK, sample_weight=y[::-1]),
        lambda: set_size_difference(y, MASK, sensitive_features=groups[::-1]),
    ):
        with pytest.raises(ValueError, match="different orders"):
            call()
    assert_array_equal(
        clf.predict_mask(X, sensitive_features=groups.set_axis(X.index + 1)),
        clf.predict_mask(X, sensitive_features=groups),
    )


@ignore_small_cells
def test_results_that_cannot_fit_are_refused_with_the_limit(fit):
    with pytest.raises(ValueError, match="ID column. The limit is 1,000"):
        fit(PROBA, Y, np.arange(1200), partition="by_group_and_label")
    proba, y, _ = draw(np.random.default_rng(0), 1000, 1001)
    with pytest.raises(ValueError, match="1,001,000 cells. The limit is 1,000,000"):
        fit(proba, y, np.arange(1000), partition="by_group_and_label")
    with pytest.raises(ValueError, match="1,200 groups"):
        audit(Y, MASK, sensitive_features=np.arange(1200))


TWO_LEVELS = pd.concat(
    {"p": pd.DataFrame(PROBA), "who": pd.DataFrame({"a": CODES % 2, "b": CODES // 2})},
    axis=1,
).rename(columns=str)
FLAT = TWO_LEVELS.droplevel(0, axis=1)


@pytest.mark.parametrize(
    ("X", "columns", "groups"),
    [
        (TWO_LEVELS, ("who", "a"), CODES % 2),
        (TWO_LEVELS, [("who", "b"), ("who", "a")], CODES),
        (FLAT, ("b", "a"), CODES),
        (FLAT, np.array([6, 5]), CODES),
        (pl.from_pandas(FLAT), ["b", -2], CODES),
        (pa.table(FLAT), ["b", 5], CODES),
    ],
)
def test_sensitive_columns_of_any_frame(X, columns, groups):
    frozen = FrozenEstimator(GaussianNB().fit(X, Y))
    named = FairConformalClassifier(frozen, "by_group", sensitive_columns=columns)
    given = FairConformalClassifier(frozen, "by_group")
    assert_array_equal(
        named.fit(X, Y).predict_mask(X),
        given.fit(X, Y, sensitive_features=groups).predict_mask(
            X, sensitive_features=groups
        ),
    )
    with pytest.raises(ValueError, match="doesn't hold"):
        named.set_params(sensitive_columns="nobody").fit(X, Y)


def test_a_list_of_series_keeps_their_names(fit):
    frame = pd.DataFrame(COLUMNS)
    clf = fit(PROBA, Y, [frame["first"], frame["second"]], partition="by_group")
    assert_array_equal(
        clf.predict_mask(PROBA, sensitive_features=frame[["second", "first"]]),
        clf.predict_mask(PROBA, sensitive_features=frame),
    )


def test_statas_missing_values_are_named():
    file = io.BytesIO()
    race = pd.DataFrame({"race": np.array([1, 2, 99, 99], dtype=np.int8)})
    race.to_stata(file, write_index=False)
    # pandas can't write these codes. In one byte, 102 is ".a" and 103 is ".b".
    data = file.getvalue().replace(bytes([1, 2, 99, 99]), bytes([1, 2, 102, 103]))
    race = pd.read_stata(io.BytesIO(data), convert_missing=True)["race"]
    sets = np.array([[1, 0], [1, 0], [1, 1], [1, 0]], dtype=bool)
    with pytest.warns(MissingAttributeWarning, match="50%"):
        assert set_size_difference(None, sets, sensitive_features=race) == 0
    assert set_size_difference(None, sets, sensitive_features=race.map(str)) == 1


@pytest.mark.parametrize("column", [list, pd.Series, pl.Series, pa.array])
def test_records_are_read_as_a_frame(fit, column):
    frame = pd.DataFrame({"sex": CODES % 2, "old": CODES // 2})
    records = column(frame[["old", "sex"]].to_dict("records"))
    clf = fit(PROBA, Y, frame, partition="by_group")
    expected = clf.predict_mask(PROBA, sensitive_features=frame)
    assert_array_equal(clf.predict_mask(PROBA, sensitive_features=records), expected)
    clf = fit(PROBA, Y, records, partition="by_group")
    assert_array_equal(clf.predict_mask(PROBA, sensitive_features=frame), expected)


def test_one_hot_floats_are_groups_and_not_probabilities():
    gap = set_size_difference(Y, MASK, sensitive_features=np.eye(4)[CODES])
    assert gap == pytest.approx(set_size_difference(Y, MASK, sensitive_features=CODES))
