"""Recognize the rows that a model was trained on, without keeping them."""

import pickle
import zlib
from collections.abc import Mapping
from functools import reduce
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.util import hash_array
from scipy import sparse
from sklearn.utils import gen_batches

from fair_mapie._inputs import as_array, factorize, frame_columns
from fair_mapie._models.dominance import share_of_dominant_rows
from fair_mapie._typing import Data, Ints

Hashes: TypeAlias = NDArray[np.uint64]

# Only the smallest hashes are kept. They are a random sample of the distinct rows.
MAX_HASHES = 20_000
_WAY_OUT = (
    "The model does better on those than on new ones, so the sets would cover too "
    "little. Pass rows that fit didn't get, or call fit again to change the settings."
)


class Fingerprint:
    """Hashes of the data given to `fit`, of which the rows `seen` trained a model."""

    def __init__(
        self, X: Data, y: Data, groups: Data = None, seen: Ints | slice = slice(None)
    ) -> None:
        rows = _hash_rows(X, y)
        self._total, self._labels = rows.sum(), _hash_sequence(y)
        self._hashes, self._counts = (
            part[:MAX_HASHES] for part in np.unique(rows[seen], return_counts=True)
        )
        self.dominant_share = share_of_dominant_rows(X)
        self._people = None if groups is None else np.unique(_hash_names(groups)[seen])

    def check_new(self, X: Data, y: Data, groups: Data = None) -> None:
        """Refuse rows, or people, that the model was trained on."""
        rows = _hash_rows(X, y)
        if rows.sum() == self._total:
            raise ValueError(f"X and y are the rows that fit trained on. {_WAY_OUT}")
        if len(self._hashes) == MAX_HASHES:
            rows = rows[rows <= self._hashes[-1]]
        if len(rows) and self._repeats_too_much(rows):
            raise ValueError(
                f"{np.isin(rows, self._hashes).mean():.0%} of the rows of X and y "
                "equal rows that fit trained on, far more than chance explains. "
                f"{_WAY_OUT} If they really are new, wrap the trained model in "
                "FrozenEstimator."
            )
        if groups is not None and self._people is not None:
            shared = np.isin(self._people, _hash_names(groups)).sum()
            if shared:
                raise ValueError(
                    f"groups names {shared} people that fit trained on. {_WAY_OUT} If "
                    "these are other people under the same IDs, give them new IDs."
                )

    @property
    def has_people(self) -> bool:
        """Whether `fit` got `groups`."""
        return self._people is not None

    def has_labels(self, y: Data) -> bool:
        """Tell whether `fit` got these very labels, in an order that is no pattern."""
        codes = factorize(y, "y")[0].astype(np.uint8)
        shuffled = np.random.default_rng(0).permutation(codes)
        own, random = (len(zlib.compress(c.tobytes())) for c in (codes, shuffled))
        return own > max(40, 0.8 * random) and bool(_hash_sequence(y) == self._labels)

    def _repeats_too_much(self, rows: Hashes) -> bool:
        """Compare the overlap of two samples with the repeats within each.

        By Good and Turing's estimate, a sample lacks as large a share of new rows as
        it has rows that occur once. Its rows that occur twice tell the same of those.
        """
        old, (hashes, new) = self._counts, np.unique(rows, return_counts=True)
        n_old, n_new = old.sum(), new.sum()
        old_shared, new_shared = (
            np.isin(self._hashes, hashes),
            np.isin(hashes, self._hashes),
        )
        old_once, new_once = np.sum(old == 1) / n_old, np.sum(new == 1) / n_new
        # Either sample may have been de-duplicated or oversampled, so both are asked.
        unseen = min(old_once, new_once) * n_new
        if unseen > 30 and new[~new_shared].sum() < unseen / 2:
            return True
        unseen = new_once * n_old
        if new_once > 0.5 and unseen > 30 and old[~old_shared].sum() < unseen / 2:
            return True
        scale = n_new / n_old
        by_chance = max(
            6 * np.sum(old == 2) * scale, 1.5 * (1 - new_once) * max(n_old, n_new)
        )
        slack = 10 * (1 + scale) + n_new / 100
        return bool(np.sum(old_shared & (old == 1)) > by_chance + slack)


def _hash_rows(X: Data, y: Data) -> Hashes:
    return hash_array(_hash_table(X) + _hash_names(y))


def _hash_names(values: Data) -> Hashes:
    codes, names = factorize(values, "y")
    # 1, 1.0 and True are one name.
    same = [float(n) if isinstance(n, int) and n == float(n) else n for n in names]
    return hash_array(np.array([str(name) for name in same], dtype=object))[codes]


def _hash_sequence(y: Data) -> np.uint64:
    hashes = _hash_names(y)
    return (hashes * _multipliers(np.arange(len(hashes)))).sum()


def _hash_table(X: Data) -> Hashes:
    """Sum a multiple of each cell's hash, so that sparse and dense tables agree."""
    if sparse.issparse(X):
        X = sparse.csr_array(X)
        cells = _hash_numbers(X.data) * _multipliers(X.indices)
        return np.diff(np.append(np.uint64(0), cells.cumsum())[X.indptr])
    if named := list(X.items()) if isinstance(X, Mapping) else frame_columns(X):
        columns = [column for _, column in named]
        pairs = zip(columns, _multipliers(np.arange(len(columns))), strict=True)
        return reduce(np.add, (_hash_table(column) * m for column, m in pairs))
    if isinstance(X, list | tuple):
        return _hash_objects(np.fromiter(X, dtype=object))
    array = as_array(X, "X")
    array = array.reshape(len(array), -1)
    if array.dtype == object and array.shape[1] > 1:
        return _hash_table(dict(enumerate(array.T)))
    hash_cells = _hash_numbers if array.dtype.kind in "biuf" else _hash_objects
    multipliers = _multipliers(np.arange(array.shape[1]))
    batches = gen_batches(len(array), 1 + 2**20 // array.shape[1])
    return np.concatenate([hash_cells(array[rows]) @ multipliers for rows in batches])


def _hash_numbers(values: np.ndarray[Any, Any]) -> Hashes:
    # At single precision: `transform` and `fit_transform` differ in their last bits.
    bits = (values.astype(np.float64) + 0.0).view(np.uint64)
    return (bits + np.uint64(2**28)) >> np.uint64(29)


def _hash_objects(values: np.ndarray[Any, Any]) -> Hashes:
    flat = values.ravel().astype(object)
    if pd.api.types.infer_dtype(flat) != "string":
        flat = np.fromiter(map(pickle.dumps, flat), dtype=object)
    return hash_array(flat).reshape(values.shape)


def _multipliers(positions: Ints) -> Hashes:
    """Return an odd, random-looking number for each position; 1 for the first."""
    return hash_array(positions.astype(np.uint64)) | np.uint64(1)
