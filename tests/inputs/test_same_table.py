"""One table gives the same sets, metrics and errors in every library."""

import re
from dataclasses import dataclass
from functools import partial
from inspect import signature

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fair_mapie import metrics
from tests.helpers import calibrate, covered, draw, ignore_small_cells

N_ROWS = 60
PROBA = ["V1", "V2", "V3"]
KINDS = [["low", "mid", "high"], [30, -1, 7], [0.5, 7.0, 6.0]]
METRICS = [
    metrics.coverage_score,
    metrics.coverage_difference,
    metrics.set_size_difference,
]
FAULTS = {
    "label": "y(_true)? has N missing",
    "V2": "row N holds NaN",
    "spelling": "both (' b' and 'b'|'b' and ' b')",
}


@dataclass
class Table:
    columns: dict
    classes: list
    categories: str  # "none", "unordered" or "ordered"
    cuts: list

    def categorical(self, name):
        """The column, with its categories out of order and one of them unused."""
        values = self.columns[name]
        if self.categories == "none" or name not in ("label", "site", "band"):
            return None
        used = sorted(set(values) - {None}, reverse=True)
        unused = "unused" if isinstance(used[0], str) else 99
        return pd.Categorical(values, [unused, *used], self.categories == "ordered")

    def chunks(self, frame):
        ends = [0, *self.cuts, N_ROWS]
        return [frame[ends[i] : ends[i + 1]] for i in range(len(ends) - 1)]


@st.composite
def tables(pick, fault):
    rng = np.random.default_rng(pick(st.integers(0, 1000)))
    proba, y, site = draw(rng, N_ROWS, 3)
    classes, bands = pick(st.sampled_from(KINDS)), pick(st.sampled_from(KINDS))
    columns = {
        **dict(zip(PROBA, proba.T.tolist(), strict=True)),
        "label": [classes[code] for code in y],
        "site": ["ab"[code] for code in site],
        "band": [bands[code] for code in rng.integers(2, size=N_ROWS)],
        "weight": rng.integers(1, 4, size=N_ROWS).tolist(),
    }
    row = pick(st.integers(0, N_ROWS - 1))
    if fault == "spelling":
        columns["site"][row] = " b"
    elif fault:
        columns[fault][row] = None
    categories = pick(st.sampled_from(["none", "unordered", "ordered"]))
    cuts = sorted(pick(st.lists(st.integers(0, N_ROWS), max_size=3)))
    return Table(columns, classes, categories, cuts)


def in_pandas(table):
    columns = {name: table.categorical(name) for name in table.columns}
    return pd.DataFrame(
        table.columns | {k: v for k, v in columns.items() if v is not None}
    )


def in_arrow(table):
    return pa.concat_tables(table.chunks(pa.table(in_pandas(table))))


def in_polars(table):
    frame = pl.DataFrame(table.columns)
    for name in frame.select(pl.col(pl.String)).columns:
        if (column := table.categorical(name)) is not None:
            dtype = (
                pl.Enum(list(column.categories)) if column.ordered else pl.Categorical
            )
            frame = frame.cast({name: dtype})
    return pl.concat(table.chunks(frame), rechunk=False)


def in_dask(table):
    frame = in_pandas(table)
    return dd.from_delayed([*map(dask.delayed, table.chunks(frame))], meta=frame[:0])


def from_frame(frame, names):
    is_arrow = isinstance(frame, pa.Table) and isinstance(names, list)
    return frame.select(names) if is_arrow else frame[names]


def from_arrays(columns, names):
    if isinstance(names, str):
        return np.array(columns[names])
    dtype = float if names == PROBA else object
    return np.array([columns[name] for name in names], dtype=dtype).T


LIBRARIES = {
    "pandas": in_pandas,
    "pandas on Arrow": lambda table: in_arrow(table).to_pandas(
        types_mapper=pd.ArrowDtype
    ),
    "polars": in_polars,
    "Arrow": in_arrow,
    "Dask": in_dask,
}


def outcome(call):
    """The result, or the error without the names and numbers that containers change."""
    try:
        return call()
    except ValueError as error:
        return re.sub(
            r"column \S+", "column C", re.sub(r"\d+ (?=[hm])", "N ", str(error))
        )


def use(take, fitted, table, **params):
    """Return the outcomes of prediction, of the metrics and of calibration."""
    X, y, groups = take(PROBA), take("label"), take(["site", "band"])
    given = {"labels": table.classes, "sample_weight": take("weight")}

    def predict(clf):
        return clf.predict_mask(X, sensitive_features=groups)

    def measure(metric):
        by_group = "sensitive_features" in signature(metric).parameters
        extra = {"sensitive_features": groups} if by_group else {}
        return round(metric(y, predict(fitted), **given, **extra), 10)

    calls = {
        "sets": lambda: np.asarray(predict(fitted)).tolist(),
        **{metric.__name__: partial(measure, metric) for metric in METRICS},
    }
    if not dask.is_dask_collection(X):
        calls["calibration"] = lambda: predict(
            calibrate(X, y, groups, classes=table.classes, **params)
        ).tolist()
    return {name: outcome(call) for name, call in calls.items()}


@ignore_small_cells
@pytest.mark.filterwarnings("ignore::fair_mapie.exceptions.MissingAttributeWarning")
@pytest.mark.parametrize("fault", [None, "site", "band", *FAULTS])
@settings(max_examples=8)
@given(data=st.data(), meta=st.booleans(), score=st.sampled_from(["lac", "aps"]))
def test_every_library_gives_the_same_outcome(fault, data, meta, score):
    table = data.draw(tables(fault))
    params = {
        "meta": meta,
        "partition": "by_group",
        "conformity_score": score,
        "confidence_level": 0.7,
    }
    proba, y, site = draw(np.random.default_rng(0), 200, 3)
    known = [["ab"[code] for code in site], table.columns["band"] * 4]
    known = list(zip(*known, strict=False))
    labels = [table.classes[code] for code in y]
    fitted = calibrate(proba, labels, known, classes=table.classes, **params)

    expected = use(partial(from_arrays, table.columns), fitted, table, **params)
    if fault in FAULTS:
        assert re.search(FAULTS[fault], expected["calibration"])
        assert re.search(FAULTS[fault], expected["coverage_difference"])
    else:
        codes = [table.classes.index(label) for label in table.columns["label"]]
        hits = covered(np.array(expected["sets"]), codes)
        share = np.average(hits, weights=table.columns["weight"])
        assert expected["coverage_score"] == pytest.approx(share)
    for library, build in LIBRARIES.items():
        with dask.config.set(scheduler="synchronous"):
            found = use(partial(from_frame, build(table)), fitted, table, **params)
        assert found == {name: expected[name] for name in found}, library
