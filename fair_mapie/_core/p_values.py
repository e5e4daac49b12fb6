"""P-values from ranks, and the cross-conformal sets that follow from them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from fair_mapie._core.ranks import distinct_rows
from fair_mapie._core.scorer import CellScorer
from fair_mapie._core.table import ScoreTable, p_values, pooled_thresholds
from fair_mapie._core.targets import Quantiles, comparisons
from fair_mapie._typing import Bools, Floats, Ints


class _Comparison(NamedTuple):
    """A label is in the set if its z plus `slack` ranks low enough in these cells."""

    # One array for each fold.
    cells: list[Ints]
    slack: float


@dataclass(frozen=True)
class PValues:
    """Ranks new rows among the calibration rows of each model.

    The methods take `blocks`, with a few rows' probabilities from each model.
    """

    scorers: Sequence[CellScorer]
    tables: Sequence[ScoreTable]
    target: Quantiles
    levels: Floats
    # Thresholds by a label's cell in each fold. As text: skops can't save tuple keys.
    _pooled: dict[str, Floats] = field(default_factory=dict)

    def compute(self, blocks: Sequence[Floats], groups: Ints) -> Floats:
        """Return the largest p-value that the target's comparisons give."""
        z = self._z(blocks, groups)
        largest = np.zeros(blocks[0].shape)
        for cells, slack in self._comparisons(blocks, groups):
            np.maximum(largest, p_values(self.tables, z + slack, cells), out=largest)
        return largest

    def write_sets(self, blocks: Sequence[Floats], groups: Ints, out: Bools) -> None:
        """Mark the labels whose p-value is above 1 - level, without finding most.

        Take the threshold that would apply if all models gave a label the same z. The
        label is in the set if every model's z is within it, and out if none is.
        """
        compared = self._comparisons(blocks, groups)
        thresholds = [self._pool(cells) - slack for cells, slack in compared]
        # The small arrays go first, so that they aren't each compared with all rows.
        largest = reduce(np.maximum, sorted(thresholds, key=np.size))
        z = self._z(blocks, groups)
        np.less_equal(z.max(axis=0), largest, out=out)
        is_disputed = (z.min(axis=0) <= largest) != out
        rows, labels = np.nonzero(is_disputed.any(axis=0))
        z = z[:, rows, labels]
        lowest = z.min(axis=0)

        p = np.zeros(len(rows))
        # The most generous first, since a label that passes needs no more comparisons.
        for i in np.argsort([-own.min() for own in thresholds]):
            reach = _pick(thresholds[i].max(axis=0), rows, labels)
            is_open = (p <= 1 - self.levels.min()) & (lowest <= reach)
            near = np.flatnonzero(is_open)
            cells = [_pick(own, rows[near], labels[near]) for own in compared[i].cells]
            found = p_values(self.tables, z[:, near] + compared[i].slack, cells)
            p[near] = np.maximum(p[near], found)
        out[:, rows, labels] = p > 1 - self.levels[:, None]

    def _z(self, blocks: Sequence[Floats], groups: Ints) -> Floats:
        pairs = zip(self.scorers, blocks, strict=True)
        return np.array([scorer.z(proba, groups) for scorer, proba in pairs])

    def _comparisons(self, blocks: Sequence[Floats], groups: Ints) -> list[_Comparison]:
        by_fold = [
            comparisons(self.target, scorer.cells(proba, groups))
            for scorer, proba in zip(self.scorers, blocks, strict=True)
        ]
        return [
            _Comparison([cells for cells, _ in pairs], slack=pairs[0][1])
            for pairs in zip(*by_fold, strict=True)
        ]

    def _pool(self, cells_by_fold: list[Ints]) -> Floats:
        """Return the thresholds for one z from all models, with the levels first."""
        stacked = np.stack(np.broadcast_arrays(*cells_by_fold), axis=-1)
        distinct, place = distinct_rows(stacked.reshape(-1, len(cells_by_fold)))
        keys = [str(cells) for cells in distinct.tolist()]
        new = [i for i, key in enumerate(keys) if key not in self._pooled]
        if new:
            found = pooled_thresholds(self.tables, distinct[new].T, self.levels)
            self._pooled.update(zip([keys[i] for i in new], found.T, strict=True))
        thresholds = np.transpose([self._pooled[key] for key in keys])
        return thresholds.take(place.reshape(stacked.shape[:-1]), axis=1)


def _pick(
    values: np.ndarray[Any, Any], rows: Ints, labels: Ints
) -> np.ndarray[Any, Any]:
    """Index an array of shape (n_samples or 1, n_classes or 1). One value stays one."""
    if values.size == 1:
        return values[0]
    n_rows, n_classes = values.shape
    return values[rows if n_rows > 1 else 0, labels if n_classes > 1 else 0]
