import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

from fair_mapie._inputs import category_order, row_blocks, take_rows

ORDER = ["low", "mid", "unused", "high"]
VALUES = ["high", "low", "mid", "low"]
ORDERED = pd.Categorical(VALUES, ORDER, ordered=True)
ARROW = pa.array(ORDERED)
ORDERED_COLUMNS = {
    "categorical": ORDERED,
    "series": pd.Series(ORDERED),
    "index": pd.CategoricalIndex(ORDERED),
    "frame": pd.DataFrame({"band": ORDERED}),
    "arrow-backed series": pd.Series(ARROW, dtype=pd.ArrowDtype(ARROW.type)),
    "polars": pl.Series(VALUES, dtype=pl.Enum(ORDER)),
    "polars frame": pl.Series(VALUES, dtype=pl.Enum(ORDER)).to_frame(),
    "arrow": ARROW,
    "arrow chunks": pa.chunked_array([ARROW[:1], ARROW[1:]]),
    "arrow table": pa.table({"band": ARROW}),
}
ordered_columns = pytest.mark.parametrize(
    "column", ORDERED_COLUMNS.values(), ids=ORDERED_COLUMNS
)


@ordered_columns
def test_the_order_of_categories_is_read(column):
    assert category_order(column) == ORDER


def test_other_columns_have_no_order():
    for column in (
        VALUES,
        np.array(VALUES),
        pd.Series(VALUES),
        ORDERED.as_unordered(),
        pl.Series(VALUES, dtype=pl.Categorical),
        pa.array(VALUES).dictionary_encode(),
    ):
        assert category_order(column) is None


@pytest.mark.parametrize(
    "container", [list, np.array, pd.Series, pl.Series, lambda v: pa.chunked_array([v])]
)
def test_rows_of_a_column(container):
    column = container([10, 11, 12])
    taken = take_rows(column, np.array([2, 0, 2]))
    assert type(taken) is type(column)
    assert np.asarray(taken).tolist() == [12, 10, 12]


@pytest.mark.parametrize("container", [pd.DataFrame, pl.DataFrame, pa.table])
def test_rows_of_a_frame(container):
    frame = container({"a": [10, 11, 12], "b": [0, 1, 2]})
    taken = take_rows(frame, np.array([2, 0]))
    assert type(taken) is type(frame)
    assert np.asarray(taken).tolist() == [[12, 2], [10, 0]]
    assert take_rows(frame, np.array([], dtype=int)).shape == (0, 2)


def test_rows_of_a_sparse_matrix_that_has_no_indexing():
    taken = take_rows(sparse.coo_matrix(np.eye(3)), np.array([2]))
    assert taken.toarray().tolist() == [[0, 0, 1]]


def test_a_bad_row_keeps_its_number_in_a_slice_or_subset():
    proba = np.full((100, 2), 0.5)
    proba[77] = np.nan
    for blocks in (
        row_blocks(proba[50:], start=50),
        row_blocks(proba, np.array([3, 77])),
    ):
        with pytest.raises(ValueError, match="row 77 "):
            list(blocks)
