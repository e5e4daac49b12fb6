"""The fitted rule: a label is in the set if its z is within its threshold."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from fair_mapie._core.candidates import IGNORED, Candidates
from fair_mapie._core.p_values import PValues
from fair_mapie._core.scorer import CellScorer
from fair_mapie._core.targets import Target
from fair_mapie._inputs.blocks import average, for_each_block
from fair_mapie._inputs.sets import count_labels
from fair_mapie._typing import Bools, Floats, Ints


def no_groups(n_rows: int) -> Ints:
    """Return zeros in no memory. Writing them would add a third to LAC's time."""
    return np.ndarray(n_rows, np.intp, buffer=bytes(8), strides=0)


@dataclass(frozen=True)
class Rule:
    """All that sets and p-values depend on, beside the probabilities.

    The methods take `probas`, a list with each model's probabilities, of shape
    (n_samples, n_classes), and `groups` and `candidates` as in `Calibration`.
    """

    scorer: CellScorer
    target: Target
    levels: Floats
    allow_empty: bool
    missing_value_groups: Ints
    # Whether each fold's model has a say. If not, several models count as their mean.
    has_folds: bool = False
    # None unless the thresholds are conformal quantiles.
    ranks: PValues | None = None

    def predict_masks(
        self,
        probas: Sequence[Floats],
        groups: Ints,
        candidates: Candidates | None = None,
        n_jobs: int | None = None,
    ) -> Bools:
        """Return the sets, of shape (n_samples, n_classes, n_levels)."""
        if not self.has_folds:
            probas = [average(probas)]
        if self.scorer.blind:
            groups = no_groups(len(groups))
        # Levels come first in memory, so that each level's sets are contiguous.
        masks = np.empty((len(self.levels), *probas[0].shape), dtype=bool)

        def fill(rows: slice, blocks: Sequence[Floats]) -> None:
            out = masks[:, rows]
            own = None if candidates is None else candidates.take(rows)
            self.write_sets(blocks, groups[rows], own, out)
            if not self.allow_empty:
                # At every level, so that the sets nest.
                empty = np.flatnonzero(count_labels(out[self.levels.argmin()]) == 0)
                summed = np.sum([proba[empty] for proba in blocks], axis=0)
                out[:, empty, summed.argmax(axis=1)] = True

        # Folds take many small steps for each block, and so do missing attributes.
        scale = 4 if self.has_folds or candidates is not None else 1
        for_each_block(fill, probas, n_jobs, scale)
        return masks.transpose(1, 2, 0)

    def p_values(
        self,
        probas: Sequence[Floats],
        groups: Ints,
        candidates: Candidates | None = None,
        n_jobs: int | None = None,
    ) -> Floats:
        """Return the p-values, of shape (n_samples, n_classes)."""
        ranks = self.ranks
        if ranks is None:
            raise ValueError(
                f"The partition {self.scorer.name} has no p-values with these "
                "settings, because its sets don't come from ranks among the "
                "calibration scores. Use predict_mask, with a list of confidence "
                "levels if you need several."
            )
        if not self.has_folds:
            probas = [average(probas)]
        p = np.empty(probas[0].shape)

        def fill(rows: slice, blocks: Sequence[Floats]) -> None:
            def try_p_values(some: Ints, supposed: Ints) -> Floats:
                own = [proba[some] for proba in blocks]
                thresholds = self.thresholds_for(own[0], supposed)
                is_ignored = self._is_ignored(thresholds, supposed)
                return np.where(is_ignored, IGNORED, ranks.compute(own, supposed))

            p[rows] = ranks.compute(blocks, groups[rows])
            if candidates is not None:
                candidates.take(rows).widen(p[rows], try_p_values)

        for_each_block(fill, probas, n_jobs)
        return p

    def write_sets(
        self,
        blocks: Sequence[Floats],
        groups: Ints,
        candidates: Candidates | None,
        out: Bools,
    ) -> None:
        """Write a block's sets, with the levels first. Some may be empty."""
        thresholds = self.thresholds_for(blocks[0], groups)
        self._write_for_groups(blocks, groups, thresholds, out)
        if candidates is not None:
            candidates.widen(out.swapaxes(0, 1), partial(self._try_sets, blocks))

    def thresholds_for(self, proba: Floats, groups: Ints) -> Floats:
        """Return the thresholds on z, as `Target.for_rows` does."""
        return self.target.for_rows(proba, groups, self.scorer.cells(proba, groups))

    def including_last_label(self) -> Self:
        """Return the rule under MAPIE's ``include_last_label=True``."""
        score = self.scorer.score.including_last_label()
        ranks = self.ranks
        if ranks is not None:
            scorers = [replace(scorer, score=score) for scorer in ranks.scorers]
            ranks = replace(ranks, scorers=scorers)
        return replace(self, scorer=replace(self.scorer, score=score), ranks=ranks)

    def _write_for_groups(
        self, blocks: Sequence[Floats], groups: Ints, thresholds: Floats, out: Bools
    ) -> None:
        """Write the sets that rows get in these groups. One model uses `thresholds`."""
        if len(blocks) == 1:
            self.scorer.select(blocks[0], groups, thresholds, out)
        elif self.ranks is not None:
            self.ranks.write_sets(blocks, groups, out)
        else:
            # Without p-values, a label needs the votes of half of the models.
            votes = np.empty((len(blocks), *out.shape), dtype=bool)
            for proba, own in zip(blocks, votes, strict=True):
                thresholds = self.thresholds_for(proba, groups)
                self.scorer.select(proba, groups, thresholds, own)
            out[:] = 2 * votes.sum(axis=0) >= len(blocks)

    def _try_sets(self, blocks: Sequence[Floats], rows: Ints, groups: Ints) -> Ints:
        """Return the sets that some rows would get in these groups, by row."""
        blocks = [proba.take(rows, axis=0) for proba in blocks]
        thresholds = self.thresholds_for(blocks[0], groups)
        sets = np.empty((len(self.levels), *blocks[0].shape), dtype=bool)
        self._write_for_groups(blocks, groups, thresholds, sets)
        is_ignored = self._is_ignored(thresholds, groups)
        return np.where(is_ignored, np.int8(IGNORED), sets).swapaxes(0, 1)

    def _is_ignored(self, thresholds: Floats, groups: Ints) -> Bools:
        """Mark the labels whose candidate has no threshold, and is promised none.

        That is a group for a missing value with too few rows, or a combination of large
        groups that hardly anyone is in, such as children with a degree.
        """
        is_infinite = np.isposinf(thresholds).any(axis=0)
        if not is_infinite.any() or not self.target.aims_at_coverage:
            return np.zeros((1, 1), dtype=bool)
        columns = groups.reshape(len(groups), -1)
        is_missing = np.isin(columns, self.missing_value_groups)
        has_no_promise: Bools = np.any(is_missing, axis=1)
        if self.target.large_groups is not None:
            has_no_promise |= self.target.large_groups[columns].all(axis=1)
        return is_infinite & has_no_promise[:, None]
