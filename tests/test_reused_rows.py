"""`conformalize` refuses the rows that we trained on, and no others."""

import copy

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.dummy import DummyClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, TargetEncoder

from fair_mapie import (
    FairConformalClassifier,
    FairSplitConformalClassifier,
    conformalize,
)
from fair_mapie.datasets import load_adult_occupation

REFUSED = "rows that fit didn't get"
CONTAINERS = {
    "frame": lambda X: X,
    "array": np.asarray,
    "images": lambda X: np.asarray(X)[:, :6].reshape(-1, 2, 3),
    "sparse": sparse.csr_array,
    "polars": lambda X: pl.DataFrame(X.astype({"u": str}).to_dict("list")),
    "objects": lambda X: X.astype({"u": str}).to_numpy(),
    "texts": lambda X: [f"text {value}" for value in X["u"]],
    "dicts": lambda X: X.to_dict("records"),
}


def trained(X, y, kind):
    if kind == "split":
        return FairSplitConformalClassifier(DummyClassifier(), prefit=False).fit(X, y)
    return FairConformalClassifier(DummyClassifier(), cv=kind, random_state=0).fit(X, y)


@pytest.mark.parametrize("kind", ["split", None, 3])
@pytest.mark.parametrize("convert", CONTAINERS.values(), ids=CONTAINERS)
def test_all_or_some_of_the_training_rows_are_refused(table, convert, kind):
    X, y, _ = table
    clf = copy.deepcopy(trained(convert(X[:800]), y[:800], kind))
    clf.conformalize(convert(X[800:]), y[800:])
    before = clf.partition_
    for rows in (slice(800), slice(799, None, -1), slice(60), slice(700, None)):
        with pytest.raises(ValueError, match=REFUSED):
            clf.conformalize(convert(X[rows]), y[rows])
    assert clf.partition_ is before


def test_a_cache_hit_refuses_what_a_miss_does(table, tmp_path):
    X, y, _ = table
    people = np.arange(1500) // 5
    clf = FairConformalClassifier(GaussianNB(), cv=3, memory=str(tmp_path))
    for _ in ("miss", "hit"):
        clf.fit(X[:800], y[:800], groups=people[:800])
        with pytest.raises(ValueError, match="100% of the rows"):
            clf.conformalize(X[:300], y[:300], groups=range(1000, 1300))
        with pytest.raises(ValueError, match="10 people"):
            clf.conformalize(X[800:], y[800:], groups=people[800:] - 10)


def test_a_pipeline_knows_its_rows_by_their_labels(table):
    X, y, _ = table
    pipe = make_pipeline(TargetEncoder(), FairConformalClassifier(DummyClassifier()))
    conformalize(pipe.fit(X[:750], y[:750]), X[750:], y[750:])
    with pytest.raises(ValueError, match="the very labels"):
        conformalize(pipe, X[:750], y[:750])


def test_another_container_or_a_pipeline_hides_nothing(table):
    X, y, _ = table
    for other in (X.to_numpy(), X.astype(np.float64)):
        with pytest.raises(ValueError, match=REFUSED):
            trained(X, y, None).conformalize(other, y.tolist())
    pipe = make_pipeline(StandardScaler(), FairConformalClassifier(GaussianNB()))
    with pytest.raises(ValueError, match=REFUSED):
        conformalize(pipe.fit(X, y), X[:300], y[:300])


@pytest.mark.parametrize("n_columns", [1, 3, 6, 13])
@pytest.mark.parametrize("n_rows", [300, 30_000])
def test_rows_that_merely_repeat_are_welcome(n_rows, n_columns):
    adult = load_adult_occupation()
    X, y = adult.data.iloc[:, -n_columns:], adult.data["age"] > 40
    clf = trained(X[:n_rows], y[:n_rows], None)
    assert (
        clf.conformalize(X[n_rows:], y[n_rows:]).partition_.counts_ == len(y) - n_rows
    )
    with pytest.raises(ValueError, match=REFUSED):
        clf.conformalize(X[:n_rows], y[:n_rows])


def test_people_who_trained_the_model_are_refused(table):
    X, y, _ = table
    people = pd.Series(np.arange(1500) // 5)
    clf = FairConformalClassifier(GaussianNB(), cv=3)
    clf.fit(X[:800], y[:800], groups=people[:800])
    assert (
        clf.conformalize(X[800:], y[800:], groups=people[800:]).partition_.counts_
        == 140
    )
    with pytest.raises(ValueError, match="10 people that fit trained on"):
        clf.conformalize(X[800:], y[800:], groups=people[800:] - 10)


@pytest.mark.parametrize("kind", ["split", None])
@pytest.mark.parametrize(
    "rows",
    [
        np.r_[:1000, :300],
        np.r_[:1000, :1000],
        np.random.default_rng(0).integers(1000, size=1000),
    ],
    ids=["oversampled", "doubled", "bootstrap"],
)
def test_duplicates_in_training_hide_nothing(table, rows, kind):
    X, y = (np.asarray(column) for column in table[:2])
    clf = trained(X[rows], y[rows], kind).conformalize(X[1000:], y[1000:])
    # Where every row is a copy, only the whole table or its distinct rows show reuse.
    for again in (np.unique(rows), rows if len(rows) == 2000 else rows[1:]):
        with pytest.raises(ValueError, match=REFUSED):
            clf.conformalize(X[again], y[again])


@pytest.mark.parametrize("n_columns", [3, 6, 13])
def test_new_rows_are_welcome_after_training_without_duplicates(n_columns):
    adult = load_adult_occupation()
    table = adult.data.iloc[:, -n_columns:].assign(y=adult.data["age"] > 40)
    old, new = table[:20_000].drop_duplicates(), table[-5000:]
    clf = trained(old.drop(columns="y"), old["y"], None)
    assert clf.conformalize(new.drop(columns="y"), new["y"]).partition_.counts_ == 5000
