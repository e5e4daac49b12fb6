"""A table of trials, from any source, checked and encoded."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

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
from fair_mapie._typing import Data, Floats, Ints

_OPTIONAL = ("adopted", "invalid", "answer", "simulated", "first_copy")


@dataclass(frozen=True)
class Trials:
    """One entry for each trial. Control is arm 0; cells count arms, then groups.

    Repeats and copies of an item, where the table records them, are one `question`.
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

    def total(self, values: Floats | None = None) -> pd.DataFrame:
        """Sum `values`, or count the trials, by arm and group."""
        sums = np.bincount(self.cell, values, len(self.arms) * len(self.groups))
        return pd.DataFrame(sums.reshape(self.shape), self.arms, self.groups)

    def mean(self, values: Floats) -> pd.DataFrame:
        return self.total(values) / self.total()

    def deviations(self, values: Floats) -> sparse.csr_array:
        """Sum the deviations from each cell's mean, by cluster and cell."""
        centred = values - self.mean(values).to_numpy().ravel()[self.cell]
        return sparse.csr_array((centred, (self.cluster, self.cell)))

    def count_distinct(self, codes: Ints) -> Ints:
        """Count the codes that reach each cell, with shape (n_arms, n_groups)."""
        n_cells = len(self.arms) * len(self.groups)
        cells = np.unique(codes * n_cells + self.cell) % n_cells
        return np.bincount(cells).reshape(self.shape)

    def name_cells(self, chosen: Data) -> str:
        """List the (arm, group) pairs where `chosen` is true."""
        arms, groups = self.arms.tolist(), self.groups.tolist()
        return preview((arms[a], groups[g]) for a, g in np.argwhere(np.asarray(chosen)))


def read_trials(table: Data, control: Hashable, cluster: Hashable) -> Trials:
    """Read a frame, or a dict of columns."""
    frame = _read_frame(table, ["arm", "group", "correct", "difficulty", cluster])
    arm, arms = _read_arms(frame["arm"], control)
    groups = encode_groups(_complete(frame["group"]), len(frame), "trials")
    if len(groups.keys) < 2:
        raise ValueError(
            f"trials has only one group, {preview(groups.keys)}. maxROR compares "
            "groups, so it needs at least two."
        )
    return Trials(
        arms=pd.Index(arms, name="arm", tupleize_cols=False),
        groups=groups.index,
        cell=arm * len(groups.keys) + groups.codes,
        cluster=_read_clusters(frame, cluster),
        question=pd.factorize(
            frame.get("first_copy", frame.index), use_na_sentinel=False
        )[0],
        correct=_read_flags(frame["correct"]),
        difficulty=_read_numbers(frame["difficulty"]),
        adopted=_read_adopted(frame["adopted"], arm) if "adopted" in frame else None,
        invalid=_read_invalid(frame),
        simulated="simulated" in frame and bool(frame["simulated"].dropna().any()),
    )


def _read_frame(table: Data, needed: list[Hashable]) -> pd.DataFrame:
    check_aligned(trials=table)
    columns = dict(table if isinstance(table, Mapping) else frame_columns(table) or {})
    if absent := [name for name in needed if name not in columns]:
        raise ValueError(
            f"trials lacks the column(s) {preview(absent)}. It must be a table with "
            "'arm', 'group', 'correct', 'difficulty' (a constant, to leave that out of "
            "the model) and the column that `cluster` names."
        )
    used = [name for name in (*needed, *_OPTIONAL) if name in columns]
    frame = pd.DataFrame({name: pd.Series(list_values(columns[name])) for name in used})
    if order := category_order(columns["group"]):
        frame["group"] = pd.Categorical(frame["group"], order, ordered=True)
    return frame


def _read_clusters(frame: pd.DataFrame, cluster: Hashable) -> Ints:
    codes = pd.factorize(_complete(frame[cluster]))[0]
    if cluster != "item" or "first_copy" not in frame:
        return codes
    # Identical items share their replies, so their clusters are joined.
    copies = pd.factorize(_complete(frame["first_copy"]))[0]
    links = sparse.csr_matrix((np.ones(len(codes)), (codes, copies)))
    return csgraph.connected_components(links @ links.T)[1][codes].astype(np.intp)


def _read_arms(column: pd.Series, control: Hashable) -> tuple[Ints, list[Any]]:
    found = _complete(column).unique().tolist()
    if control not in found:
        raise ValueError(
            f"trials has no control arm {control!r}; its arms are {preview(found)}. "
            "Pass the name of the unaided arm as `control`."
        )
    if len(found) < 2:
        raise ValueError("trials has only the control arm. Add a method's trials.")
    if len({str(arm).strip().casefold() for arm in found}) < len(found):
        raise ValueError(
            f"Some of the arms {preview(found)} differ only in letter case, outer "
            "spaces or type. Spell each arm one way."
        )
    arms = sorted(found, key=lambda arm: arm != control)
    return pd.Index(arms, tupleize_cols=False).get_indexer(column), arms


def _read_adopted(column: pd.Series, arm: Ints) -> Floats:
    # Where there was no set, a blank is as natural as a 0.
    adopted = _read_flags(column.astype(object).mask(column.isna() & (arm == 0), 0))
    if adopted[arm == 0].any():
        raise ValueError(
            "The column 'adopted' must be 0 in the control arm, which has no set to "
            "adopt. Set it to 0 there, or check `control`."
        )
    return adopted


def _read_invalid(frame: pd.DataFrame) -> Floats | None:
    if "invalid" in frame:
        return _read_flags(frame["invalid"])
    return frame["answer"].isna().to_numpy(float) if "answer" in frame else None


def _read_flags(column: pd.Series) -> Floats:
    if (other := ~_complete(column).isin([0, 1, False, True])).any():
        raise ValueError(
            f"The column {column.name!r} must hold 0 and 1, or False and True, with "
            f"one row for each trial; got {preview(column[other].unique())}."
        )
    return column.to_numpy(float)


def _read_numbers(column: pd.Series) -> Floats:
    values = pd.to_numeric(_complete(column), errors="coerce").to_numpy(float)
    if (other := ~np.isfinite(values)).any():
        raise ValueError(
            f"The column {column.name!r} must hold finite numbers; got "
            f"{preview(column[other].unique())}."
        )
    return values


def _complete(column: pd.Series) -> pd.Series:
    if n_missing := column.isna().sum():
        raise ValueError(
            f"The column {column.name!r} of trials has {n_missing} missing value(s). "
            "Fill them in, or drop those trials."
        )
    return column
