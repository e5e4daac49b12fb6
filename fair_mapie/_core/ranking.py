"""P-values from ranks, and the sets of several folds, which follow from them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np

from fair_mapie._core.placement import Placement
from fair_mapie._core.ranks import distinct_rows
from fair_mapie._core.table import ScoreTable, p_values, pooled_thresholds
from fair_mapie._core.targets import Quantiles
from fair_mapie._core.transform import apply_to_new
from fair_mapie._typing import Bools, Floats, Ints
from fair_mapie.conformity_scores import BaseScore


@dataclass(frozen=True)
class Ranking:
    """The z of the rows that a model left out, and what places new rows among them."""

    placement: Placement
    table: ScoreTable


@dataclass(frozen=True)
class _Comparison:
    """A label passes if its z plus `slack` ranks low enough in these cells."""

    # One array for each fold.
    cells: list[Ints]
    slack: float


class Ranker:
    """Ranks new rows. Its methods take a block of probabilities from each model."""

    def __init__(
        self, rankings: Sequence[Ranking], target: Quantiles, levels: Floats
    ) -> None:
        self._placements = [ranking.placement for ranking in rankings]
        self._tables = [ranking.table for ranking in rankings]
        self._target = target
        self._levels = levels
        # The thresholds of labels that the folds put in different cells. The keys are
        # text, since skops can't save tuples as keys.
        self._solved: dict[str, Floats] = {}

    def p_values(
        self, blocks: Sequence[Floats], groups: Ints, score: BaseScore
    ) -> Floats:
        """Return the largest p-value that the target's comparisons give."""
        z_by_fold = self._apply(blocks, groups, score)
        largest = np.zeros(blocks[0].shape)
        for comparison in self._comparisons(blocks, groups):
            shifted = [z + comparison.slack for z in z_by_fold]
            p = p_values(self._tables, shifted, comparison.cells)
            np.maximum(largest, p, out=largest)
        return largest

    def write_sets(
        self, blocks: Sequence[Floats], groups: Ints, score: BaseScore, out: Bools
    ) -> None:
        """Mark the labels whose p-value is above 1 - level, without finding most.

        Take the threshold that would apply if all models gave a label the same z. The
        label is in the set if every model's z is within it, and out if none is.
        """
        comparisons = self._comparisons(blocks, groups)
        thresholds = [self._pool(own.cells) - own.slack for own in comparisons]
        # The small arrays go first, so that they aren't each compared with all rows.
        largest = reduce(np.maximum, sorted(thresholds, key=np.size))

        by_one = np.empty(out.shape, dtype=bool)
        by_any = np.zeros(out.shape, dtype=bool)
        out[:] = True
        for placement, proba in zip(self._placements, blocks, strict=True):
            placement.transform.select(proba, groups, score, largest, by_one)
            by_any |= by_one
            out &= by_one

        disputed = np.flatnonzero(np.any(by_any != out, axis=0))
        if not len(disputed):
            return
        rows, labels = np.divmod(disputed, out.shape[2])
        # Each row is scored once, however many of its labels are disputed.
        distinct, positions = np.unique(rows, return_inverse=True)
        disputed_blocks = [proba[distinct] for proba in blocks]
        entries = positions, labels
        z = np.array(self._apply(disputed_blocks, groups[distinct], score, entries))
        p = self._settle(z, rows, labels, comparisons, thresholds)
        out[:, rows, labels] = p > 1 - self._levels[:, None]

    def _settle(
        self,
        z: Floats,
        rows: Ints,
        labels: Ints,
        comparisons: list[_Comparison],
        thresholds: list[Floats],
    ) -> Floats:
        """Return, for some labels, p-values that pass the same levels as their own."""
        lowest = z.min(axis=0)
        largest = np.zeros(len(rows))
        # The most generous first, since a label that passes needs no more comparisons.
        pairs = zip(comparisons, thresholds, strict=True)
        for comparison, by_level in sorted(pairs, key=lambda pair: -pair[1].min()):
            reach = _pick(by_level.max(axis=0), rows, labels)
            is_open = largest <= 1 - self._levels.min()
            near = np.flatnonzero(is_open & (lowest <= reach))
            if not len(near):
                continue
            cells = [_pick(own, rows[near], labels[near]) for own in comparison.cells]
            shifted = list(z[:, near] + comparison.slack)
            p = p_values(self._tables, shifted, cells)
            largest[near] = np.maximum(largest[near], p)
        return largest

    def _apply(
        self,
        blocks: Sequence[Floats],
        groups: Ints,
        score: BaseScore,
        wanted: tuple[Ints, Ints] | None = None,
    ) -> list[Floats]:
        return [
            apply_to_new(placement.transform, proba, groups, score, wanted)
            for placement, proba in zip(self._placements, blocks, strict=True)
        ]

    def _comparisons(self, blocks: Sequence[Floats], groups: Ints) -> list[_Comparison]:
        by_fold = [
            self._target.comparisons(placement.cells(proba, groups))
            for placement, proba in zip(self._placements, blocks, strict=True)
        ]
        return [
            _Comparison([cells for cells, _ in pairs], slack=pairs[0][1])
            for pairs in zip(*by_fold, strict=True)
        ]

    def _pool(self, cells_by_fold: list[Ints]) -> Floats:
        """Return the thresholds for one z from all models, with the levels first."""
        first = cells_by_fold[0]
        is_common = first.max() < self._common_thresholds.shape[1]
        if is_common and all(np.array_equal(first, own) for own in cells_by_fold[1:]):
            return self._common_thresholds.take(first, axis=1)

        stacked = np.stack(np.broadcast_arrays(*cells_by_fold), axis=-1)
        distinct, place = distinct_rows(stacked.reshape(-1, len(cells_by_fold)))
        keys = [str(cells) for cells in distinct.tolist()]
        new = [i for i, key in enumerate(keys) if key not in self._solved]
        if new:
            found = pooled_thresholds(self._tables, distinct[new].T, self._levels)
            self._solved.update(zip([keys[i] for i in new], found.T, strict=True))
        thresholds = np.transpose([self._solved[key] for key in keys])
        return thresholds.take(place.reshape(stacked.shape[:-1]), axis=1)

    @cached_property
    def _common_thresholds(self) -> Floats:
        """The thresholds of labels that all folds put in the same cell."""
        n_cells = min(placement.n_cells for placement in self._placements)
        cells = np.tile(np.arange(n_cells), (len(self._tables), 1))
        return pooled_thresholds(self._tables, cells, self._levels)


def _pick(
    values: np.ndarray[Any, Any], rows: Ints, labels: Ints
) -> np.ndarray[Any, Any]:
    """Index an array of shape (n_samples or 1, n_classes or 1). One value stays one."""
    if values.size == 1:
        return values[0]
    n_rows, n_classes = values.shape
    return values[rows if n_rows > 1 else 0, labels if n_classes > 1 else 0]
