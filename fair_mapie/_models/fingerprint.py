"""Recognize the rows that a model was trained on, without giving them away.

Whoever holds a row's hash can test guesses against it, and a table of categories is
soon guessed. So such hashes stay in memory. A pickle keeps only checksums of the whole
table, which are too short to hold a row.
"""

import zlib
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from fair_mapie._inputs import factorize
from fair_mapie._models.hashing import Hashes, hash_names, hash_rows, hash_sequence
from fair_mapie._typing import Data, Ints

# Only the smallest hashes are kept. They are a random sample of the distinct rows.
MAX_HASHES = 20_000
# A table with fewer rows could be guessed whole, so no digest of one is written down.
MIN_ROWS_TO_SAVE = 30
# Two bytes. One in this many other tables of the same length is taken for the same.
_N_CHECKSUMS = 2**16
# A shortfall among fewer expected rows than this may be chance.
_MIN_EXPECTED = 30
_WAY_OUT = (
    "The model does better on those than on new ones, so the sets would cover too "
    "little. Pass rows that fit didn't get, or call fit again to change the settings."
)


@dataclass(frozen=True)
class RowHashes:
    """The part of a fingerprint that could give away a row or a person."""

    # The sum over all the rows that `fit` got.
    total: int
    # The training rows' distinct hashes, in order, and how often each occurs.
    distinct: Hashes
    counts: Ints
    people: Hashes | None


class Fingerprint:
    """What is noted of the data given to `fit`, whose rows `seen` trained a model."""

    def __init__(
        self,
        X: Data,
        y: Data,
        groups: Data = None,
        seen: Ints | slice = slice(None),
        in_time_order: bool = False,
    ) -> None:
        self.has_people = groups is not None
        # Whether every calibration row came after every training row.
        self.in_time_order = in_time_order

        rows = hash_rows(X, y)
        distinct, counts = np.unique(rows[seen], return_counts=True)
        self.hashes: RowHashes | None = RowHashes(
            total=int(rows.sum()),
            # Copies, so that the longer arrays are freed.
            distinct=distinct[:MAX_HASHES].copy(),
            counts=counts[:MAX_HASHES].copy(),
            people=None if groups is None else np.unique(hash_names(groups)[seen]),
        )
        may_save = len(rows) >= MIN_ROWS_TO_SAVE
        self._table_checksum = _table_checksum(rows) if may_save else None
        self._label_checksum = _label_checksum(y) if _is_irregular(y) else None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"hashes": None}

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        # A copy stays in memory, so it keeps the hashes that pickling would drop.
        return self

    def check_new(self, X: Data, y: Data, groups: Data = None) -> None:
        """Refuse rows, or people, that the model was trained on."""
        rows = hash_rows(X, y)
        if self._is_whole_table(rows):
            raise ValueError(f"X and y are the rows that fit trained on. {_WAY_OUT}")
        if self.hashes is None:
            return
        _check_rows(self.hashes, rows)
        if groups is not None and self.hashes.people is not None:
            _check_people(self.hashes.people, hash_names(groups))

    def has_labels(self, y: Data) -> bool:
        """Tell whether `fit` got these very labels, in an order that is no pattern."""
        return _label_checksum(y) == self._label_checksum

    def _is_whole_table(self, rows: Hashes) -> bool:
        if self.hashes is None:
            return _table_checksum(rows) == self._table_checksum
        return int(rows.sum()) == self.hashes.total


def _table_checksum(rows: Hashes) -> tuple[int, int]:
    """Return the number of rows, and two bytes that don't depend on their order."""
    return len(rows), int(rows.sum()) % _N_CHECKSUMS


def _label_checksum(y: Data) -> tuple[int, int]:
    """Return the number of labels, and two bytes that depend on their order."""
    n_labels = len(factorize(y, "y")[0])
    return n_labels, hash_sequence(y) % _N_CHECKSUMS


def _is_irregular(y: Data) -> bool:
    """Tell whether these labels are too many and too mixed to be guessed, or to recur.

    Sorted or alternating labels may well be those of other rows too. They compress
    far better than the same labels shuffled.
    """
    codes = factorize(y, "y")[0].astype(np.uint8)
    shuffled = np.random.default_rng(0).permutation(codes)
    n_bytes = len(zlib.compress(codes.tobytes()))
    n_bytes_shuffled = len(zlib.compress(shuffled.tobytes()))
    return n_bytes > 40 and n_bytes > 0.8 * n_bytes_shuffled


def _check_people(trained: Hashes, people: Hashes) -> None:
    n_shared = np.isin(trained, people).sum()
    if n_shared:
        raise ValueError(
            f"groups names {n_shared} people that fit trained on. {_WAY_OUT} If "
            "these are other people under the same IDs, give them new IDs."
        )


def _check_rows(trained: RowHashes, rows: Hashes) -> None:
    if len(trained.distinct) == MAX_HASHES:
        # Sample the new rows as the training rows were sampled.
        rows = rows[rows <= trained.distinct[-1]]
    if len(rows) and _overlaps_too_much(trained, rows):
        share = np.isin(rows, trained.distinct).mean()
        raise ValueError(
            f"{share:.0%} of the rows of X and y equal rows that fit trained on, far "
            f"more than chance explains. {_WAY_OUT} If they really are new, wrap the "
            "trained model in FrozenEstimator."
        )


def _overlaps_too_much(trained: RowHashes, rows: Hashes) -> bool:
    """Compare the overlap of two samples with the repeats within each.

    By Good and Turing's estimate, a sample lacks as large a share of new rows as it
    has rows that occur once. Its rows that occur twice tell the same of those.
    """
    old, old_counts = trained.distinct, trained.counts
    new, new_counts = np.unique(rows, return_counts=True)
    n_old = old_counts.sum()
    n_new = new_counts.sum()
    old_once_share = np.sum(old_counts == 1) / n_old
    new_once_share = np.sum(new_counts == 1) / n_new
    old_recurs = np.isin(old, new)
    new_recurs = np.isin(new, old)

    # Too few of the new rows are unlike every old one. Either sample may have been
    # de-duplicated, which inflates its share, so the smaller share is used.
    expected = min(old_once_share, new_once_share) * n_new
    if _falls_short(new_counts[~new_recurs].sum(), expected):
        return True

    # Too few of the old rows are unlike every new one. This finds oversampled training
    # rows, of which few occur once.
    if new_once_share > 0.5:
        expected = new_once_share * n_old
        if _falls_short(old_counts[~old_recurs].sum(), expected):
            return True

    # Too many of the rows that occurred once turn up again. This finds a partial reuse.
    # Chance brings back two for each row that occurred twice, and we allow three times
    # that. If the old rows were de-duplicated, the new rows' repeats tell instead.
    size_ratio = n_new / n_old
    by_old_repeats = 6 * np.sum(old_counts == 2) * size_ratio
    by_new_repeats = 1.5 * (1 - new_once_share) * max(n_old, n_new)
    slack = 10 * (1 + size_ratio) + n_new / 100
    n_returned = np.sum(old_recurs & (old_counts == 1))
    return bool(n_returned > max(by_old_repeats, by_new_repeats) + slack)


def _falls_short(count: int, expected: float) -> bool:
    return expected > _MIN_EXPECTED and count < expected / 2
