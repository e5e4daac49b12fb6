"""The gap in set size that a fitted rule can be expected to leave."""

import warnings
from collections.abc import Callable

import numpy as np

from fair_mapie._core.calibration import Calibration, no_groups
from fair_mapie._core.ranks import rows_for_steady_threshold
from fair_mapie._core.rule import Rule
from fair_mapie._inputs import count_labels, describe_key, row_blocks
from fair_mapie._typing import Bools, Floats, Ints
from fair_mapie.exceptions import SizeGapWarning
from fair_mapie.partitions._equal_size.group_means import GroupMeans
from fair_mapie.partitions._sampling import sample_by_group

# A gap below this many labels is not worth a warning, nor is one that widens by less
# than this share of the mean size.
_NEGLIGIBLE = 0.05
_NEGLIGIBLE_SHARE = 0.05
_N_DRAWS = 200

Select = Callable[[Floats, Ints, Bools], None]


class RemainingGap:
    """Measures a rule's sets on the calibration rows, by level and then group."""

    def __init__(
        self, rule: Rule, calibration: Calibration, optimism: Floats | float
    ) -> None:
        self._rule = rule
        self._calibration = calibration
        self._rows = sample_by_group(calibration, np.arange(len(calibration.y)))
        self._groups = GroupMeans(calibration, self._rows)

        def select(proba: Floats, groups: Ints, out: Bools) -> None:
            rule.select(proba, groups, calibration.score, out)

        sizes = self._measure(select)
        self._mean_size = sizes.mean(axis=1)
        shape = len(calibration.levels), len(calibration.group_keys)
        self._means = self._groups.of(sizes.T).T
        self._means += np.broadcast_to(optimism, shape)[:, self._groups.present]
        self._errors = np.array([self._groups.errors(own) for own in sizes])

        # The mean gap in a new batch that is as large as the calibration. Both are off
        # from the truth by a sampling error.
        noise = calibration.rng.normal(size=(_N_DRAWS, *self._means.shape))
        draws = self._means + np.sqrt(2) * self._errors * noise
        self.expected = self._groups.gap(draws).mean(axis=0)

    def warn(self, partition: object, max_gap: float, per_group: bool) -> None:
        """Warn if the rule widens the gap of one threshold for all, or leaves most."""
        negligible = np.maximum(_NEGLIGIBLE, _NEGLIGIBLE_SHARE * self._mean_size)
        # A group that must be covered can widen the gap however few its rows are, and
        # so also by the error in its size. Otherwise only a gap beyond doubt counts.
        may_widen = per_group & (self.expected > max_gap + negligible)
        shown = self._shown_gap()
        may_stay = shown > max_gap + _NEGLIGIBLE
        if not (may_widen | may_stay).any():
            return

        before = self._groups.gap(self._groups.of(self._plain_sizes().T).T)
        widens = may_widen & (self.expected > before + negligible)
        stays = may_stay & (shown > before / 2)
        if not (widens | stays).any():
            return
        level = np.flatnonzero(widens | stays)[-1]
        cause = self._why_it_widens(level) if widens[level] else self._why_it_stays()
        warnings.warn(
            f"{partition!r} expects to leave a gap of {self.expected[level]:.2f} "
            f"labels at level {self._calibration.levels[level]}, where one threshold "
            f"for all leaves {before[level]:.2f}. {cause}",
            SizeGapWarning,
            stacklevel=2,
        )

    def _why_it_widens(self, level: int) -> str:
        calibration = self._calibration
        distances = np.abs(self._means[level] - self._mean_size[level])
        group = self._groups.present[(distances + self._errors[level]).argmax()]
        count = calibration.count_by_group(np.arange(len(calibration.y)))[group]
        unit = "rows" if calibration.people is None else "people"
        return (
            "Covering each group widens the gap, most of all for the group "
            f"{describe_key(calibration.group_keys[group])}, which has {count} "
            f"calibration {unit}. Add {unit} of that group, merge it with another, or "
            "promise coverage overall with guarantee='marginal'."
        )

    def _why_it_stays(self) -> str:
        if not self._rule.placement.blind:
            return (
                "Tied scores, or groups with few rows, limit how equal sizes can get."
            )
        if len(self._calibration.classes) == 2:
            return (
                "With two classes, the probabilities reveal too little about the "
                "groups for a rule that keeps the order of risk: use blind=False if "
                "you may."
            )
        return (
            "The probabilities reveal too little about the groups: use blind=False if "
            "you may, or TopK(randomized=True) as the score."
        )

    def _shown_gap(self) -> Floats:
        """Return the part that chance can't explain, among groups that aren't tiny."""
        enough = rows_for_steady_threshold(self._calibration.levels.max())
        large = self._groups.counts >= enough
        at_least = np.where(large, self._means - 3 * self._errors, 0)
        at_most = np.where(large, self._means + 3 * self._errors, np.inf)
        gaps = [
            at_least[:, own].max(axis=1) - at_most[:, own].min(axis=1)
            for own in self._groups.attributes
        ]
        return np.max(gaps, axis=0)

    def _plain_sizes(self) -> Floats:
        """Return the sizes that one conformal threshold for all would give."""
        calibration = self._calibration
        everyone = np.arange(len(calibration.y))
        one_cell = no_groups(len(everyone))
        table = calibration.tabulate(everyone, calibration.scores, one_cell, 1)
        thresholds = table.thresholds(calibration.levels).T[:, :, None]

        def select(proba: Floats, groups: Ints, out: Bools) -> None:
            calibration.score.select(proba, thresholds, out)

        return self._measure(select)

    def _measure(self, select: Select) -> Floats:
        """Return the sizes of the rows' sets, of shape (n_levels, n_rows)."""
        calibration = self._calibration
        n_levels = len(calibration.levels)
        groups = calibration.groups[self._rows]
        if self._rule.placement.blind:
            groups = no_groups(len(groups))
        # All rows are read without a copy.
        subset = None if len(self._rows) == len(calibration.y) else self._rows
        sizes = np.empty((n_levels, len(self._rows)))
        for part, proba in row_blocks(calibration.proba, subset, checked=True):
            masks = np.empty((n_levels, *proba.shape), dtype=bool)
            select(proba, groups[part], masks)
            sizes[:, part] = [count_labels(mask) for mask in masks]
        return sizes if calibration.allow_empty else np.maximum(sizes, 1)
