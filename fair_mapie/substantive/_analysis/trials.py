"""A table of trials, from any source, checked and encoded."""

from collections.abc import Hashable, Mapping

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse import csgraph

from fair_mapie._inputs.columns import check_aligned, check_spellings, preview
from fair_mapie._inputs.containers import category_order, frame_columns, list_values
from fair_mapie._inputs.encoding import encode_groups
from fair_mapie._typing import Bools, Data, Floats, Ints

_OPTIONAL = ("adopted", "invalid", "answer", "simulated", "first_copy")


class Trials:
    """A frame, or a dict of columns, as arrays over the trials. Control is arm 0.

    A cell is one group in one arm, and has the code ``arm * n_groups + group``. Answers
    within a `cluster` may be correlated. Repeats and copies of an item, where the table
    records them, are one `question`.
    """

    def __init__(self, table: Data, control: Hashable, cluster: Hashable) -> None:
        frame = _read_frame(table, ["arm", "group", "correct", "difficulty", cluster])
        self.arms = _read_arms(frame["arm"], control)
        groups = encode_groups(frame["group"], len(frame), "trials")
        if len(groups.keys) < 2:
            raise ValueError(
                f"trials has only one group, {preview(groups.keys)}. maxROR compares "
                "groups, so it needs at least two."
            )
        self.groups = groups.index
        self.shape = (len(self.arms), len(self.groups))
        self.n_cells = len(self.arms) * len(self.groups)
        self.treated_cells = pd.MultiIndex.from_product([self.arms[1:], self.groups])

        arm = self.arms.get_indexer(frame["arm"])
        self.cell = arm * len(self.groups) + groups.codes
        self.cluster = _read_clusters(frame, cluster)
        # Without a record of copies, each trial is a question of its own.
        questions = frame.get("first_copy", default=frame.index)
        self.question, _ = pd.factorize(questions, use_na_sentinel=False)
        self.correct = _read_numbers(frame["correct"], binary=True)
        self.difficulty = _read_numbers(frame["difficulty"], binary=False)

        self.adopted = _read_adopted(frame, arm == 0) if "adopted" in frame else None
        self.invalid = None
        if "invalid" in frame:
            self.invalid = _read_numbers(frame["invalid"], binary=True)
        elif "answer" in frame:
            self.invalid = frame["answer"].isna().to_numpy(float)
        is_simulated = "simulated" in frame and frame["simulated"].dropna().any()
        self.simulated = bool(is_simulated)

    def total(self, values: Floats | None = None) -> pd.DataFrame:
        """Sum `values`, or count the trials, by arm and group."""
        sums = np.bincount(self.cell, weights=values, minlength=self.n_cells)
        return pd.DataFrame(sums.reshape(self.shape), self.arms, self.groups)

    def mean(self, values: Floats) -> pd.DataFrame:
        """Average `values` by arm and group."""
        return self.total(values) / self.total()

    def deviations(self, values: Floats) -> sparse.csr_array:
        """Sum the deviations from each cell's mean, by cluster and cell."""
        cell_means = self.mean(values).to_numpy().ravel()
        centred = values - cell_means[self.cell]
        # A sparse array adds up the entries that share a position.
        return sparse.csr_array((centred, (self.cluster, self.cell)))

    def count_distinct(self, codes: Ints) -> Ints:
        """Count the codes that reach each cell, with shape (n_arms, n_groups)."""
        # One integer stands for each (code, cell) pair, and its remainder is the cell.
        distinct_pairs = np.unique(codes * self.n_cells + self.cell)
        cells = distinct_pairs % self.n_cells
        return np.bincount(cells, minlength=self.n_cells).reshape(self.shape)

    def name_cells(self, chosen: Data) -> str:
        """List the (arm, group) pairs where `chosen` is true."""
        cells = pd.MultiIndex.from_product([self.arms, self.groups])
        return preview(cells[np.ravel(chosen)])


def _read_frame(table: Data, needed: list[Hashable]) -> pd.DataFrame:
    """Copy the columns that the analysis uses into a pandas frame."""
    check_aligned(trials=table)
    # What is no frame has no columns, and gets the error below.
    columns = dict(table if isinstance(table, Mapping) else frame_columns(table) or [])
    absent = [name for name in needed if name not in columns]
    if absent:
        raise ValueError(
            f"trials lacks the column(s) {preview(absent)}. It must be a table with "
            "'arm', 'group', 'correct', 'difficulty' (a constant, to leave that out of "
            "the model) and the column that `cluster` names."
        )
    used = [name for name in (*needed, *_OPTIONAL) if name in columns]
    frame = pd.DataFrame({name: pd.Series(list_values(columns[name])) for name in used})
    for name in needed:
        _check_complete(frame[name])
    # The copy lost any order of the groups, which the results should follow.
    order = category_order(columns["group"])
    if order:
        frame["group"] = pd.Categorical(frame["group"], order, ordered=True)
    return frame


def _read_clusters(frame: pd.DataFrame, cluster: Hashable) -> Ints:
    codes, _ = pd.factorize(frame[cluster])
    if cluster != "item" or "first_copy" not in frame:
        return codes
    # Identical items share their replies, so their clusters are joined. In a table of
    # several studies an item can have several first copies, so the joins can chain.
    _check_complete(frame["first_copy"])
    first_copies, _ = pd.factorize(frame["first_copy"])
    item_by_copy = sparse.csr_matrix((np.ones(len(codes)), (codes, first_copies)))
    share_a_copy = item_by_copy @ item_by_copy.T
    _, joined = csgraph.connected_components(share_a_copy)
    return joined[codes].astype(np.intp)


def _read_arms(column: pd.Series, control: Hashable) -> pd.Index:
    """Return control, and then the other arms as they come."""
    found = column.unique().tolist()
    if control not in found:
        raise ValueError(
            f"trials has no control arm {control!r}; its arms are {preview(found)}. "
            "Pass the name of the unaided arm as `control`."
        )
    if len(found) < 2:
        raise ValueError("trials has only the control arm. Add a method's trials.")
    check_spellings(found, "The column 'arm'", fold_case=True)
    # The table's own value is kept for control, since 0 also equals False and 0.0.
    control_arm = found.pop(found.index(control))
    return pd.Index([control_arm, *found], name="arm", tupleize_cols=False)


def _read_adopted(frame: pd.DataFrame, in_control: Bools) -> Floats:
    # Where there was no set, a blank is as natural as a 0.
    column = frame["adopted"].astype(object)
    adopted = _read_numbers(column.mask(column.isna() & in_control, 0), binary=True)
    if adopted[in_control].any():
        raise ValueError(
            "The column 'adopted' must be 0 in the control arm, which has no set to "
            "adopt. Set it to 0 there, or check `control`."
        )
    return adopted


def _read_numbers(column: pd.Series, *, binary: bool) -> Floats:
    values = pd.to_numeric(column, errors="coerce").to_numpy(float)
    is_valid = np.isin(values, [0, 1]) if binary else np.isfinite(values)
    if not is_valid.all():
        expected = "0 and 1, or False and True" if binary else "finite numbers"
        raise ValueError(
            f"The column {column.name!r} must hold {expected}, with one row for each "
            f"trial; got {preview(column[~is_valid].unique())}."
        )
    return values


def _check_complete(column: pd.Series) -> None:
    if column.hasnans:
        raise ValueError(
            f"The column {column.name!r} of trials has {column.isna().sum()} missing "
            "value(s). Fill them in, or drop those trials."
        )
