"""Recognize the rows that a model was trained on.

Whoever holds a row's hash can test guesses against it, and a table of categories is
soon guessed. So the hashes stay in memory: no pickle or cache holds them.
"""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.util import hash_array, hash_pandas_object
from scipy import sparse

from fair_mapie._inputs.columns import factorize
from fair_mapie._inputs.containers import as_array, frame_columns
from fair_mapie._typing import Data, Ints

Hashes: TypeAlias = NDArray[np.uint64]

# A shortfall among fewer expected rows than this may be chance.
_MIN_EXPECTED = 30
_WAY_OUT = (
    "The model does better on those than on new ones, so the sets would cover too "
    "little. Pass rows that fit didn't get, or call fit again to change the settings."
)


@dataclass(frozen=True)
class _Seen:
    """The hashes of what `fit` got."""

    labels: Hashes
    rows: Hashes
    # The positions of the rows that trained a model.
    training: Ints | slice
    people: Hashes | None


class Fingerprint:
    """What is noted of the data given to `fit`, of which some rows trained a model."""

    def __init__(
        self,
        X: Data,
        y: Data,
        groups: Data = None,
        training: Ints | slice = slice(None),
        in_time_order: bool = False,
    ) -> None:
        self.has_people = groups is not None
        # Whether every calibration row came after every training row.
        self.in_time_order = in_time_order
        labels = hash_names(y)
        people = None if groups is None else hash_names(groups)[training]
        self._seen: _Seen | None = _Seen(labels, hash_rows(X, labels), training, people)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_seen": None}

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        # A copy stays in memory, so it keeps the hashes that pickling would drop.
        return self

    def check_new(self, X: Data, y: Data, groups: Data = None) -> None:
        """Refuse rows, or people, that the model was trained on."""
        if self._seen is None:
            return
        rows = hash_rows(X, hash_names(y))
        if rows.sum() == self._seen.rows.sum():
            raise ValueError(f"X and y are the rows that fit trained on. {_WAY_OUT}")

        trained = self._seen.rows[self._seen.training]
        if _overlap_exceeds_chance(trained, rows):
            share = np.isin(rows, trained).mean()
            raise ValueError(
                f"{share:.0%} of the rows of X and y equal rows that fit trained on, "
                f"far more than chance explains. {_WAY_OUT} If they really are new, "
                "wrap the trained model in FrozenEstimator."
            )

        if groups is None or self._seen.people is None:
            return
        shared = np.intersect1d(self._seen.people, hash_names(groups))
        if len(shared):
            raise ValueError(
                f"groups names {len(shared)} people that fit trained on. {_WAY_OUT} If "
                "these are other people under the same IDs, give them new IDs."
            )

    def has_labels(self, y: Data) -> bool:
        """Tell whether `fit` got these very labels, in an order that is no pattern."""
        if self._seen is None or not np.array_equal(hash_names(y), self._seen.labels):
            return False
        # Sorted or alternating labels may well be those of other rows too. They
        # compress far better than the same labels shuffled.
        codes = factorize(y, "y")[0].astype(np.uint8)
        shuffled = np.random.default_rng(0).permutation(codes)
        n_bytes = len(zlib.compress(codes.tobytes()))
        n_bytes_shuffled = len(zlib.compress(shuffled.tobytes()))
        return n_bytes > 40 and n_bytes > 0.8 * n_bytes_shuffled


def hash_names(values: Data) -> Hashes:
    """Hash each label, or each person's ID. 1, 1.0 and True are one name."""
    codes, names = factorize(values, "y", allow_missing=True)
    # Integers too long for a float keep their digits.
    numbers = [float(n) if isinstance(n, int) and n == float(n) else n for n in names]
    return hash_array(np.array([*map(str, numbers), "missing"], dtype=object))[codes]


def hash_rows(X: Data, labels: Hashes) -> Hashes:
    """Hash each row of any container, together with its label's hash."""
    table = {0: labels}
    for values in _columns(X):
        column = values if isinstance(values, pd.Series) else pd.Series(values)
        if column.dtype.kind in "biuf":
            # A step's `transform` and `fit_transform` differ in a double's last bits.
            with np.errstate(over="ignore"):
                table[len(table)] = column.to_numpy(np.float32, na_value=np.nan)
        elif isinstance(column.dtype, pd.CategoricalDtype | pd.StringDtype):
            table[len(table)] = column.array
        else:
            table[len(table)] = np.array(list(map(str, column)), dtype=object)
    return hash_pandas_object(pd.DataFrame(table, copy=False), index=False).to_numpy()


def _columns(X: Data) -> list[Data]:
    """Return X as pandas columns, or as arrays or lists with a value for each row."""
    if sparse.issparse(X):
        # A few random sums of its columns tell a wide table's rows apart.
        factors = np.random.default_rng(0).normal(size=(X.shape[1], 3))
        return list((sparse.csr_array(X, dtype=np.float32) @ factors).T)
    if isinstance(X, list | tuple):
        return [X]
    if isinstance(X, pd.DataFrame):
        return [column for _, column in X.items()]
    named = X.items() if isinstance(X, Mapping) else frame_columns(X)
    if named:
        return [own for _, values in named for own in _columns(values)]
    array = as_array(X, "X")
    return list(array.reshape(len(array), -1).T)


def _overlap_exceeds_chance(old_rows: Hashes, new_rows: Hashes) -> bool:
    """Compare the overlap of two samples with the repeats within each.

    Let a sample of n rows have n1 that occur once, and n2 that occur twice. By Good and
    Turing, a new row is unlike them all with chance n1 / n, and equals one of the n1
    with chance 2 * n2 / n.
    """
    old, old_counts = np.unique(old_rows, return_counts=True)
    new, new_counts = np.unique(new_rows, return_counts=True)
    n_old, n_new = len(old_rows), len(new_rows)
    old_once_share = np.sum(old_counts == 1) / n_old
    new_once_share = np.sum(new_counts == 1) / n_new
    old_recurs = np.isin(old, new)
    new_recurs = np.isin(new, old)

    # Too few of the new rows are unlike every old one. Either sample may have been
    # de-duplicated, which inflates its share, so the smaller share is used.
    expected = min(old_once_share, new_once_share) * n_new
    if expected > _MIN_EXPECTED and new_counts[~new_recurs].sum() < expected / 2:
        return True

    # Too few of the old rows are unlike every new one. This finds oversampled training
    # rows, of which few occur once.
    expected = new_once_share * n_old
    is_short = expected > _MIN_EXPECTED and old_counts[~old_recurs].sum() < expected / 2
    if new_once_share > 0.5 and is_short:
        return True

    # Over three times as many of the n1 return as expected: a partial reuse. If the
    # old rows were de-duplicated, the new rows' repeats tell instead.
    expected = 2 * np.sum(old_counts == 2) / n_old * n_new
    by_new_repeats = 1.5 * (1 - new_once_share) * max(n_old, n_new)
    slack = 10 * (1 + n_new / n_old) + n_new / 100
    n_returned = np.sum(old_recurs & (old_counts == 1))
    return bool(n_returned > max(3 * expected, by_new_repeats) + slack)
