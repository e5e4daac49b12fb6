"""The gap in set size that a fitted partition can be expected to leave."""

import warnings
from collections.abc import Callable
from functools import partial

import numpy as np

from fair_mapie._core.calibration import Calibration
from fair_mapie._core.ranks import rows_for_steady_threshold
from fair_mapie._inputs import count_labels, row_blocks
from fair_mapie._typing import Bools, Floats, Ints
from fair_mapie.exceptions import SizeGapWarning
from fair_mapie.partitions._base import BasePartition, is_blind
from fair_mapie.partitions._equal_size.scale import sample_rows

# A gap below this many labels is not worth a warning.
_NEGLIGIBLE = 0.05


def check_remaining_gap(
    partition: BasePartition, calibration: Calibration, max_gap: float
) -> Floats:
    """Return the expected gap at each level, and warn if most of it stays."""
    everyone, score = np.arange(len(calibration.y)), calibration.score
    groups = calibration.groups.reshape(len(everyone), -1)
    rows = sample_rows(calibration, everyone, groups[:, 0])
    measure = partial(_GroupSizes, calibration, rows)
    left = measure(lambda p, g, out: partition.rule_.select(p, g, score, out))
    expected, shown = left.expected_gap(calibration.rng), left.shown_gap()
    if (shown <= max_gap + _NEGLIGIBLE).all():
        return expected

    pooled = calibration.tabulate(everyone, calibration.scores, 0 * everyone, 1)
    thresholds = pooled.thresholds(calibration.levels).T[..., None]
    before = measure(lambda p, g, out: score.select(p, thresholds, out)).gap()
    stays = np.flatnonzero(shown > np.maximum(max_gap + _NEGLIGIBLE, before / 2))
    if len(stays):
        level = stays[-1]
        cause = (
            "The probabilities reveal too little about the groups, as is usual with "
            "two classes: use blind=False if you may, or TopK(randomized=True) as the "
            "score."
            if is_blind(partition)
            else "Tied scores, or groups with few rows, limit how equal sizes can get."
        )
        warnings.warn(
            f"{partition!r} expects to leave a gap of {expected[level]:.2f} labels at "
            f"level {calibration.levels[level]}, where one threshold for all leaves "
            f"{before[level]:.2f}. {cause}",
            SizeGapWarning,
            stacklevel=2,
        )
    return expected


class _GroupSizes:
    """Each group's mean size and its standard error, of shape (n_levels, n_groups)."""

    def __init__(
        self,
        calibration: Calibration,
        rows: Ints,
        select: Callable[[Floats, Ints, Bools], None],
    ) -> None:
        groups, n_levels = calibration.groups[rows], len(calibration.levels)
        sizes = np.empty((n_levels, len(rows)))
        subset = None if len(rows) == len(calibration.y) else rows
        for part, block in row_blocks(calibration.proba, subset, checked=True):
            masks = np.empty((n_levels, *block.shape), dtype=bool)
            select(block, groups[part], masks)
            sizes[:, part] = [count_labels(mask) for mask in masks]
        sizes = sizes.clip(0 if calibration.allow_empty else 1)

        self._attributes = []
        for column in groups.reshape(len(rows), -1).T:
            n_rows = np.bincount(column)
            counts: Ints = n_rows
            if calibration.people is not None:
                counts = calibration.count_by_group(rows)[: len(counts)] * (n_rows > 0)
            present = counts > 0
            means, squares = (
                np.array([np.bincount(column, s)[present] for s in values])
                / n_rows[present]
                for values in (sizes, sizes**2)
            )
            counts = counts[present]
            errors = np.sqrt((squares - means**2).clip(0) / counts)
            large = counts >= rows_for_steady_threshold(calibration.levels.max())
            self._attributes.append((means, errors, large))

    def gap(self) -> Floats:
        """Return the largest of the attributes' gaps on these rows."""
        return np.max([np.ptp(means, axis=1) for means, *_ in self._attributes], axis=0)

    def expected_gap(self, rng: np.random.Generator) -> Floats:
        """Return its mean when each group's size is off by its sampling error."""
        gaps = [
            np.ptp(means + errors * rng.normal(size=(200, 1, means.shape[1])), axis=2)
            for means, errors, _ in self._attributes
        ]
        return np.max(gaps, axis=0).mean(axis=0)

    def shown_gap(self) -> Floats:
        """Return the part that chance can't explain, among groups that aren't tiny."""
        gaps = [
            (means - 3 * errors).max(axis=1, where=large, initial=0)
            - (means + 3 * errors).min(axis=1, where=large, initial=np.inf)
            for means, errors, large in self._attributes
        ]
        return np.max(gaps, axis=0)
