"""A table of trials, from any source, checked and encoded."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse import csgraph

from fair_mapie._inputs import (
    category_order,
    check_aligned,
    encode_groups,
    frame_columns,
    list_values,
    preview,
)
from fair_mapie._typing import Bools, Data, Floats, Ints

_OPTIONAL = ("adopted", "invalid", "answer", "simulated", "first_copy")


@dataclass(frozen=True)
class Trials:
    """The arrays have one entry for each trial. Control is arm 0.

    A cell is one group in one arm, and has the code ``arm * n_groups + group``. Answers
    within a `cluster` may be correlated. Repeats and copies of an item, where the table
    records them, are one `question`.
    """

    arms: pd.Index
    groups: pd.Index
    cell: Ints
    cluster: Ints
    question: Ints
    correct: Floats
    difficulty: Floats
    adopted: Floats | None
    invalid: Floats | None
    simulated: bool

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.arms), len(self.groups)

    @property
    def n_cells(self) -> int:
        return len(self.arms) * len(self.groups)

    @property
    def treated_cells(self) -> pd.MultiIndex:
        """The (arm, group) pairs outside control, as the index of a table."""
        return pd.MultiIndex.from_product([self.arms[1:], self.groups])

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
        return np.bincount(cells).reshape(self.shape)

    def name_cells(self, chosen: Data) -> str:
        """List the (arm, group) pairs where `chosen` is true."""
        arms = self.arms.tolist()
        groups = self.groups.tolist()
        positions = np.argwhere(np.asarray(chosen))
        return preview((arms[arm], groups[group]) for arm, group in positions)


def read_trials(table: Data, control: Hashable, cluster: Hashable) -> Trials:
    """Read a frame, or a dict of columns."""
    frame = _read_frame(table, ["arm", "group", "correct", "difficulty", cluster])
    arm_codes, arms = _read_arms(frame["arm"], control)
    groups = encode_groups(_complete(frame["group"]), len(frame), "trials")
    if len(groups.keys) < 2:
        raise ValueError(
            f"trials has only one group, {preview(groups.keys)}. maxROR compares "
            "groups, so it needs at least two."
        )
    return Trials(
        arms=arms,
        groups=groups.index,
        cell=arm_codes * len(groups.keys) + groups.codes,
        cluster=_read_clusters(frame, cluster),
        question=_read_questions(frame),
        correct=_read_flags(frame["correct"]),
        difficulty=_read_numbers(frame["difficulty"]),
        adopted=_read_adopted(frame, in_control=arm_codes == 0),
        invalid=_read_invalid(frame),
        simulated=_any_simulated(frame),
    )


def _read_frame(table: Data, needed: list[Hashable]) -> pd.DataFrame:
    """Copy the columns that the analysis uses into a pandas frame."""
    check_aligned(trials=table)
    if isinstance(table, Mapping):
        columns = dict(table)
    else:
        # What is no frame has no columns, and gets the error below.
        columns = dict(frame_columns(table) or [])
    absent = [name for name in needed if name not in columns]
    if absent:
        raise ValueError(
            f"trials lacks the column(s) {preview(absent)}. It must be a table with "
            "'arm', 'group', 'correct', 'difficulty' (a constant, to leave that out of "
            "the model) and the column that `cluster` names."
        )
    used = [name for name in (*needed, *_OPTIONAL) if name in columns]
    frame = pd.DataFrame({name: pd.Series(list_values(columns[name])) for name in used})
    # The copy lost any order of the groups, which the results should follow.
    order = category_order(columns["group"])
    if order:
        frame["group"] = pd.Categorical(frame["group"], order, ordered=True)
    return frame


def _read_clusters(frame: pd.DataFrame, cluster: Hashable) -> Ints:
    codes, _ = pd.factorize(_complete(frame[cluster]))
    if cluster != "item" or "first_copy" not in frame:
        return codes
    # Identical items share their replies, so their clusters are joined. In a table of
    # several studies an item can have several first copies, so the joins can chain.
    first_copies, _ = pd.factorize(_complete(frame["first_copy"]))
    item_by_copy = sparse.csr_matrix((np.ones(len(codes)), (codes, first_copies)))
    share_a_copy = item_by_copy @ item_by_copy.T
    _, joined = csgraph.connected_components(share_a_copy)
    return joined[codes].astype(np.intp)


def _read_questions(frame: pd.DataFrame) -> Ints:
    """Without a record of copies, each trial is a question of its own."""
    questions = frame.get("first_copy", default=frame.index)
    codes, _ = pd.factorize(questions, use_na_sentinel=False)
    return codes


def _read_arms(column: pd.Series, control: Hashable) -> tuple[Ints, pd.Index]:
    """Return each trial's code, and the arms: control, then the others as they come."""
    found = _complete(column).unique().tolist()
    if control not in found:
        raise ValueError(
            f"trials has no control arm {control!r}; its arms are {preview(found)}. "
            "Pass the name of the unaided arm as `control`."
        )
    if len(found) < 2:
        raise ValueError("trials has only the control arm. Add a method's trials.")
    loose_spellings = {str(arm).strip().casefold() for arm in found}
    if len(loose_spellings) < len(found):
        raise ValueError(
            f"Some of the arms {preview(found)} differ only in letter case, outer "
            "spaces or type. Spell each arm one way."
        )
    # The table's own value is kept for control, since 0 also equals False and 0.0.
    control_arm = found.pop(found.index(control))
    arms = pd.Index([control_arm, *found], name="arm", tupleize_cols=False)
    return arms.get_indexer(column), arms


def _read_adopted(frame: pd.DataFrame, in_control: Bools) -> Floats | None:
    if "adopted" not in frame:
        return None
    # Where there was no set, a blank is as natural as a 0.
    column = frame["adopted"].astype(object)
    column = column.mask(column.isna() & in_control, 0)
    adopted = _read_flags(column)
    if adopted[in_control].any():
        raise ValueError(
            "The column 'adopted' must be 0 in the control arm, which has no set to "
            "adopt. Set it to 0 there, or check `control`."
        )
    return adopted


def _read_invalid(frame: pd.DataFrame) -> Floats | None:
    if "invalid" in frame:
        return _read_flags(frame["invalid"])
    if "answer" in frame:
        return frame["answer"].isna().to_numpy(float)
    return None


def _any_simulated(frame: pd.DataFrame) -> bool:
    if "simulated" not in frame:
        return False
    return bool(frame["simulated"].dropna().any())


def _read_flags(column: pd.Series) -> Floats:
    is_flag = _complete(column).isin([0, 1, False, True])
    if not is_flag.all():
        raise ValueError(
            f"The column {column.name!r} must hold 0 and 1, or False and True, with "
            f"one row for each trial; got {preview(column[~is_flag].unique())}."
        )
    return column.to_numpy(float)


def _read_numbers(column: pd.Series) -> Floats:
    values = pd.to_numeric(_complete(column), errors="coerce").to_numpy(float)
    is_finite = np.isfinite(values)
    if not is_finite.all():
        raise ValueError(
            f"The column {column.name!r} must hold finite numbers; got "
            f"{preview(column[~is_finite].unique())}."
        )
    return values


def _complete(column: pd.Series) -> pd.Series:
    """Return the column, or refuse it if a value is missing."""
    n_missing = column.isna().sum()
    if n_missing:
        raise ValueError(
            f"The column {column.name!r} of trials has {n_missing} missing value(s). "
            "Fill them in, or drop those trials."
        )
    return column
