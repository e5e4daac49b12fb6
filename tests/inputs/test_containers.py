import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from fair_mapie._inputs.blocks import row_blocks
from fair_mapie._inputs.containers import category_order, take_rows
from fair_mapie._inputs.encoding import encode_groups
from fair_mapie.exceptions import MissingAttributeWarning
from fair_mapie.inspection import audit
from fair_mapie.metrics import coverage_difference, coverage_score, set_size_difference
from tests.helpers import draw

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


@ordered_columns
def test_a_bare_mask_needs_labels_if_the_categories_are_not_sorted(column):
    used = ["low", "mid", "high"]
    mask = np.array(VALUES)[:, None] == used
    with pytest.raises(ValueError, match="'low', 'mid', 'high'.*Pass labels="):
        coverage_score(column, mask)
    assert coverage_score(column, mask, labels=used) == 1


def test_categories_in_sorted_order_need_no_labels():
    y = pd.Categorical(["b", "a"], ["z", "a", "b"], ordered=True)
    assert coverage_score(y, [[False, True], [True, False]]) == 1


@ordered_columns
def test_ordered_groups_keep_their_order(column):
    alone = encode_groups(column, 4)
    # The first attribute's groups each lack a band, so the pairs don't show the order.
    both = encode_groups({"site": list("abab"), "band": column}, 4)
    swapped = encode_groups({"band": VALUES, "site": list("abab")}, 4)
    assert both.keys == [("a", "mid"), ("a", "high"), ("b", "low")]
    for groups in (alone, both.apart()[1], swapped.apart(like=both)[1]):
        assert groups.keys == ["low", "mid", "high"]
        assert [groups.keys[code] for code in groups.codes] == VALUES


def test_the_audit_lists_ordered_groups_in_their_order():
    proba, y, codes = draw(np.random.default_rng(0), 300, n_groups=4)
    bands = pd.Categorical.from_codes(codes, ORDER, ordered=True)
    table = audit(y, proba > 0.1, sensitive_features=bands).by_group
    assert table.index.tolist() == ORDER


@pytest.mark.parametrize(
    "read",
    [
        lambda path: pq.read_table(path)["sex"],
        lambda path: pq.read_table(path)["sex"].combine_chunks(),
        lambda path: pq.read_table(path),
        lambda path: pd.read_parquet(path, dtype_backend="pyarrow")["sex"],
        lambda path: pl.read_parquet(path)["sex"],
    ],
)
def test_nulls_in_a_parquet_category_stay_missing(fit, tmp_path, read):
    sex = pd.Categorical(["F", "M", None] * 500)
    pd.DataFrame({"sex": sex}).to_parquet(tmp_path / "people")
    column = read(tmp_path / "people")
    proba, y, _ = draw(np.random.default_rng(0), 1500, 2)
    for call in (
        lambda: fit(proba, column, classes=["F", "M"]),
        lambda: coverage_score(column, proba > 0.3),
    ):
        with pytest.raises(ValueError, match="has 500 missing"):
            call()
    with pytest.warns(MissingAttributeWarning, match="33.3%"):
        set_size_difference(y, proba > 0.3, sensitive_features=column)
    with pytest.warns(MissingAttributeWarning, match="33.3%"):
        clf = fit(proba, y, column, partition="by_group")
    assert clf.partition_.cells_ == ["F", "M", None]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_tensors_are_read_as_arrays(fit, dtype):
    torch = pytest.importorskip("torch")
    proba, y, codes = draw(np.random.default_rng(0), 600, n_groups=4)
    groups = np.column_stack(np.divmod(codes, 2))
    tensor = torch.tensor(proba, dtype=getattr(torch, dtype), requires_grad=True)
    proba = tensor.detach().float().numpy()
    clf = fit(proba, y, groups, partition="by_group")
    expected = clf.predict_mask(proba, sensitive_features=groups)
    gap = coverage_difference(y, expected, sensitive_features=groups)
    # A loop over batches that extends a list fills it with tensors.
    for convert in (torch.tensor, lambda values: list(torch.tensor(values))):
        labels, people = convert(y), convert(groups)
        clf = fit(tensor, labels, people, partition="by_group")
        mask = clf.predict_mask(tensor, sensitive_features=people)
        assert_array_equal(mask, expected)
        mask = convert(mask)
        assert coverage_difference(labels, mask, sensitive_features=people) == gap
