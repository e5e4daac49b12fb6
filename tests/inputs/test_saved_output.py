"""Probabilities and sets, as other tools save them."""

import ast
import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from sklearn.naive_bayes import GaussianNB

from fair_mapie import FairConformalClassifier, PrecomputedProbabilities
from fair_mapie.inspection import audit
from fair_mapie.metrics import coverage_score, mean_set_size
from tests.helpers import covered, draw

PROBA, Y, GROUPS = draw(np.random.default_rng(0), 200, 3)
CLASSES = ["cat", "dog", "eel"]
NAMES = np.array(CLASSES)[Y]
MASK = PROBA > 0.45
LISTS = [np.array(CLASSES)[row].tolist() for row in MASK]
# The keys are in another order than the classes.
DICTS = [{"eel": eel, "cat": cat, "dog": dog} for cat, dog, eel in PROBA.tolist()]
COLUMNS = {
    "list": list,
    "pandas": pd.Series,
    "parquet": lambda rows: pa.table({"a": rows}).to_pandas()["a"],
    "frame": lambda rows: pd.DataFrame({"probability": rows}),
    "polars": pl.Series,
    "arrow": pa.array,
}
each_column = pytest.mark.parametrize("column", COLUMNS.values(), ids=COLUMNS)


@pytest.mark.parametrize(
    ("labels", "header"),
    [
        (["Poor", "Very good"], ["p_Poor", "p_Very_good"]),
        (["Poor", "Very good"], ["prob.Poor", "prob.Very.good"]),
        (["Poor", "Very good"], ["poor", "very_good"]),
        (["Good", "Very good"], ["P_GOOD", "P_VERY_GOOD"]),
        (["<=50K", ">50K"], ["X..50K", "X.50K"]),
        (["AA", "Aa"], ["p_AA", "p_Aa"]),
        ([-1, 1], ["X.1", "X1"]),
        ([False, True], [False, True]),
        ([False, True], ["p_0", "p_1"]),
        ([0, 1], ["FALSE", "TRUE"]),
    ],
    ids=str,
)
def test_renamed_columns_are_matched_by_name(labels, header):
    model = PrecomputedProbabilities(labels)
    frame = pd.DataFrame([[0.9, 0.1], [0.2, 0.8]], columns=header)
    for given in frame.iloc[:, ::-1], frame:
        assert_array_equal(model.predict_proba(given), frame.to_numpy())
        assert coverage_score(labels, given > 0.5, labels=labels) == 1


@pytest.mark.parametrize(
    ("labels", "header"),
    [
        (["Poor", "Very good"], ["p_VG", "p_Poor"]),
        (["Poor", "Very good"], ["pverygood", "ppoor"]),
        (["Café", "Thé"], ["p_the", "p_cafe"]),
        (["A+", "A-"], ["A_neg", "A_pos"]),
        (["<5", ">=5"], ["p_>5", "p_<=5"]),
        (["+", "-"], ["p_-", "p_plus"]),
        ([1, 2], ["p_1", "p_0"]),
        ([1, 2], ["0", "1"]),
        ([1.0, 0.5], ["p0", "p1"]),
        (["1", "none"], ["p_0", "p_1"]),
    ],
    ids=str,
)
def test_a_header_that_names_some_labels_is_never_read_by_position(labels, header):
    frame = pd.DataFrame([[0.1, 0.9], [0.8, 0.2]], columns=header)
    with pytest.raises(ValueError, match="don't name all the labels"):
        PrecomputedProbabilities(labels).predict_proba(frame)
    with pytest.raises(ValueError, match="don't name all the labels"):
        coverage_score(labels, frame > 0.5, labels=labels)


def test_a_header_that_only_counts_is_read_by_position():
    named = pd.DataFrame(PROBA).add_prefix("prob_")
    assert_array_equal(PrecomputedProbabilities([*"abc"]).predict_proba(named), PROBA)
    unnamed = pl.DataFrame(PROBA)
    assert_array_equal(
        PrecomputedProbabilities([1, 2, 3]).predict_proba(unnamed), PROBA
    )


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_prefixed_columns_beside_others(fit, frame):
    columns = {f"p_{label}": PROBA[:, CLASSES.index(label)] for label in DICTS[0]}
    X = frame({"id": np.arange(200), **columns, "predicted": NAMES})
    clf = fit(X, NAMES, classes=CLASSES)
    for later in X, frame(columns), frame({"batch": GROUPS, **columns}):
        assert_array_equal(clf.predict_mask(later), fit(PROBA, Y).predict_mask(PROBA))


def test_two_columns_for_a_label_are_refused():
    model = PrecomputedProbabilities(["cat", "dog"])
    X = pd.DataFrame([[0.2, 0.8, 0.6, 0.4]])
    with pytest.raises(ValueError, match="'old_cat', 'old_dog'.*'new_Cat', 'new_Dog'"):
        model.predict(X.set_axis(["old_cat", "old_dog", "new_Cat", "new_Dog"], axis=1))
    with pytest.raises(ValueError, match="each once"):
        model.predict(X.set_axis(["cat", "dog", "cat", "dog"], axis=1))


@pytest.mark.parametrize("cv", [None, 3])
@pytest.mark.parametrize("convert", [pd.DataFrame, list], ids=["frame", "dicts"])
def test_a_models_named_output_is_matched_by_name(convert, cv):
    class Named(GaussianNB):
        def predict_proba(self, X):
            rows = super().predict_proba(X)[:, ::-1]
            labels = self.classes_[::-1]
            return convert([dict(zip(labels, row, strict=True)) for row in rows])

    y = ["ant", *NAMES[1:]]  # Too rare to train on, so the models lack its column.
    for labels in NAMES, y:
        named, plain = (
            FairConformalClassifier(model, cv=cv, recalibrate=False, random_state=0)
            .fit(PROBA, labels)
            .predict_proba(PROBA)
            for model in (Named(), GaussianNB())
        )
        assert_array_equal(named, plain)


@each_column
@pytest.mark.parametrize("rows", [PROBA.tolist(), DICTS], ids=["vectors", "dicts"])
def test_a_vector_or_a_dict_in_each_row(fit, column, rows):
    mask = fit(column(rows), NAMES, classes=CLASSES).predict_mask(column(rows))
    assert_array_equal(mask, fit(PROBA, Y).predict_mask(PROBA))


def test_the_rows_of_a_frame_are_matched_by_name():
    rows = [row for _, row in pd.DataFrame(DICTS).iterrows()]
    assert_array_equal(PrecomputedProbabilities(CLASSES).predict_proba(rows), PROBA)


def test_numbers_as_keys_are_labels():
    assert PrecomputedProbabilities([1, 0]).predict([{0: 0.9, 1: 0.1}]).tolist() == [0]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{0: 0.2, 1: 0.8}], "0, 1, don't name all the labels 'cat', 'dog'"),
        ([{1: 0.2, 0: 0.8}], "1, 0, don't name all the labels 'cat', 'dog'"),
        ([{"cat": 0.2, "dog": 0.8}, {"cat": 1.0}], "row 1 holds NaN"),
        ([{"cat": 0.2, "dog": 0.8}, None], "None in row 1"),
        ([[0.2, 0.8], None], "None in row 1"),
        ([[0.2, 0.8], [1.0]], "Row 1 of X has 1 probabilities"),
    ],
)
def test_a_bad_vector_or_dict_is_named(rows, message):
    with pytest.raises(ValueError, match=message):
        PrecomputedProbabilities(["cat", "dog"]).predict(pd.Series(rows))


@pytest.mark.parametrize("kind", [list, set, tuple])
def test_sets_read_back_from_csv(kind):
    text = pd.DataFrame({"sets": map(kind, LISTS)}).to_csv()
    saved = pd.read_csv(io.StringIO(text))["sets"]
    for sets in saved, [set(row) for row in saved]:
        for labels in None, CLASSES:
            with pytest.raises(ValueError, match="CSV file keeps a set as text"):
                coverage_score(NAMES, sets, labels=labels)
        with pytest.raises(ValueError, match="CSV file keeps a set as text"):
            mean_set_size(None, sets)
    parsed = saved.map(ast.literal_eval)
    assert coverage_score(NAMES, parsed, labels=CLASSES) == covered(MASK, Y).mean()


def test_joined_labels_split_into_characters_are_refused():
    with pytest.raises(ValueError, match="single characters"):
        coverage_score(NAMES, [set("|".join(row)) for row in LISTS])


def test_brackets_can_be_labels():
    assert coverage_score(["["], [{"[", "]"}], labels=["[", "]"]) == 1
    assert coverage_score(["[", "a"], [{"[", "]"}, {"b"}]) == 0.5


@each_column
@pytest.mark.parametrize("labels", [CLASSES, [2, 0, 1], [0.0, 1.0, 2.0]], ids=str)
def test_a_column_of_label_lists(column, labels):
    classes = np.array(labels)
    top_two = PROBA.min(axis=1, keepdims=True) < PROBA
    for mask in MASK, top_two:
        sets = column([classes[row].tolist() for row in mask])
        assert (
            coverage_score(classes[Y], sets, labels=labels) == covered(mask, Y).mean()
        )
        assert mean_set_size(None, sets, labels=labels) == mask.sum(axis=1).mean()


def test_the_audit_takes_label_lists():
    found, expected = (
        audit(NAMES, sets, sensitive_features=GROUPS, labels=CLASSES)
        for sets in (pd.Series(LISTS), MASK)
    )
    pd.testing.assert_frame_equal(found.by_group, expected.by_group)


@each_column
def test_a_mask_in_each_row_is_not_read_as_labels(column):
    expected = covered(MASK, Y).mean()
    for mask in MASK, MASK.astype(int):
        assert coverage_score(Y, column(mask.tolist()), labels=[0, 1, 2]) == expected
        assert coverage_score(Y, column(mask.tolist())) == expected
    records = pd.DataFrame(MASK, columns=CLASSES).iloc[:, ::-1].to_dict("records")
    assert coverage_score(NAMES, column(records), labels=CLASSES) == expected
    assert coverage_score(NAMES, column(records)) == expected


@pytest.mark.parametrize("labels", [[0, 1], [False, True], [0.0, 1.0]], ids=str)
def test_lists_that_may_be_a_mask_or_full_sets_are_refused(labels):
    with pytest.raises(ValueError, match="may be a mask, or a list of both labels"):
        mean_set_size(None, pd.Series([labels, labels[::-1]]), labels=labels)
