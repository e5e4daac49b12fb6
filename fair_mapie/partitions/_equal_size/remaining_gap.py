"""The gap in set size that a fitted rule can be expected to leave."""

import warnings
from typing import Any

import numpy as np

from fair_mapie._core.calibration import Calibration
from fair_mapie._core.ranks import rows_for_steady_threshold
from fair_mapie._core.rule import Rule
from fair_mapie._inputs.blocks import read_rows
from fair_mapie._inputs.columns import describe_key
from fair_mapie._typing import Bools, Floats, Ints
from fair_mapie.exceptions import SizeGapWarning
from fair_mapie.partitions._equal_size.group_means import GroupMeans
from fair_mapie.partitions._equal_size.solver import Stop
from fair_mapie.partitions._sampling import sample_by_group, score_rows

# This many labels, or this share of a mean size, are not worth a warning.
_NEGLIGIBLE = 0.05
_N_DRAWS = 200


def check_remaining_gap(
    partition: Any, calibration: Calibration, optimism: Floats | None, stops: list[Stop]
) -> Floats:
    """Return the gap to expect in a new batch at each level, and warn if it is a fault.

    The rule that is served gives the calibration rows their sets. A parametric
    bootstrap then resamples the groups' mean sizes. `stops` has one for each level.
    """
    max_gap = partition.max_gap
    per_group = partition.guarantee == "per_group"
    all_rows = np.arange(len(calibration.y))
    rows = sample_by_group(calibration, all_rows)
    means = GroupMeans(calibration, rows)
    masks = _served_sets(partition.rule_, calibration, rows)
    hits = masks[np.arange(len(rows)), calibration.y[rows]]
    hits[calibration.has_new_label(rows)] = False
    # One threshold for all is compared at the rule's own coverage, so that its luck
    # doesn't count. Covering each group is meant to cover more.
    plain_levels = calibration.levels if per_group else means.row_shares @ hits
    pooled = calibration.tabulate(all_rows, calibration.scores, 0 * all_rows, 1)
    plain_thresholds = pooled.thresholds(plain_levels)[0]
    scores = score_rows(calibration, rows)

    expected = np.empty(len(calibration.levels))
    message = ""
    for i, (level, stop) in enumerate(zip(calibration.levels, stops, strict=True)):
        sizes = masks[:, :, i].sum(axis=1)
        plain = (scores <= plain_thresholds[i]).sum(axis=1)
        change = _Change(means, plain, sizes)
        if optimism is not None:
            change.after += optimism[means.present, i]
        expected[i] = change.expected_gap(calibration.rng)

        accepted = stop.accepted_gap if max_gap == "auto" else max_gap
        fault, shown = change.find_fault(per_group, accepted, calibration.levels.max())
        if not fault:
            continue
        span = change.describe(shown, calibration.group_keys)
        message = (
            f"{partition!r} {fault} at level {level}. Mean sizes run {span}. Groups "
            "may have too few rows, scores may be tied, or the probabilities may "
            "reveal too little to a blind rule. Add rows, merge small groups, or try "
            "guarantee='marginal' or blind=False."
        )
        if max_gap == "auto":
            message += f" It went {stop.share:.0%} of the way to parity. {stop.reason}"
    if message:
        warnings.warn(message, SizeGapWarning, stacklevel=2)
    return expected


class _Change:
    """The groups' mean sizes at one level: before, with one threshold, and after."""

    def __init__(self, means: GroupMeans, plain: Floats, sizes: Floats) -> None:
        self.means = means
        self.before = means.of(plain)
        self.after = means.of(sizes)
        self.errors = means.standard_errors(sizes)
        # The plain sets show how much of each group's size is the luck of the draw.
        self.luck = means.chance_deviations(plain)
        self.shrinkage = means.shrinkage(plain)
        self.negligible = _NEGLIGIBLE * max(float(means.overall(sizes)), 1)

    def expected_gap(self, rng: np.random.Generator) -> float:
        # The true means are uncertain by a part of a sampling variance. A new batch as
        # large as this one adds a whole one.
        spread = self.errors * np.sqrt(2 - self.shrinkage)
        draws = rng.normal(self.after - self.luck, spread, (_N_DRAWS, len(spread)))
        return float(self.means.gap(draws).mean())

    def find_fault(
        self, per_group: bool, accepted: float, level: float
    ) -> tuple[str, Ints]:
        """Return what is wrong, if anything, and the groups that show it."""
        means, before, after = self.means, self.before, self.after
        is_large = means.counts >= rows_for_steady_threshold(level)
        margins = np.where(is_large, 3 * self.errors, np.inf)
        staying = _stays(means, before, after, margins, accepted)
        shown = staying if len(staying) else np.arange(len(after))
        allowed = max(float(means.gap(before - self.luck)), accepted) + self.negligible
        if per_group and means.gap(after - self.luck) > allowed:
            return "widens the gap", shown
        if len(staying):
            return "leaves most of the gap", shown
        if not per_group and _all_lose(before[is_large], after[is_large]):
            return "helps no group", shown
        return "", shown

    def describe(self, groups: Ints, keys: list[Any]) -> str:
        """Name the two of these groups with the smallest and the largest sets."""
        rising = groups[self.after[groups].argsort()]
        ends = []
        for group in (rising[0], rising[-1]):
            name = describe_key(keys[self.means.present[group]])
            was = f"{self.before[group]:.2f} with one threshold for all"
            ends.append(f"{self.after[group]:.2f} for {name} ({was})")
        return f"from {ends[0]} to {ends[1]}"


def _served_sets(rule: Rule, calibration: Calibration, rows: Ints) -> Bools:
    """Return the sets that prediction gives to these rows' probabilities.

    With folds, only one model hasn't seen a row, and the others may have memorized it.
    So that model's probabilities take the place of every fold's. They go through each
    fold's recalibration, as those differ more than the models do.
    """
    n_models = 1 if calibration.folds is None else calibration.folds.max() + 1
    probas = [read_rows(calibration.proba, rows)] * n_models
    if calibration.proba_by_fold is not None:
        probas = calibration.proba_by_fold(rows)
    candidates = calibration.candidates and calibration.candidates.take(rows)
    return rule.predict_masks(probas, calibration.groups[rows], candidates)


def _stays(
    means: GroupMeans, before: Floats, after: Floats, margins: Floats, max_gap: float
) -> Ints:
    """Return the groups of an attribute that keeps half its gap, beyond the margins.

    Each attribute is judged apart, or one's gap would hide another's.
    """
    for own in means.attributes:
        was, stays = (
            (sizes - margins)[own].max() - (sizes + margins)[own].min()
            for sizes in (before, after)
        )
        if stays > max(was / 2, max_gap + _NEGLIGIBLE):
            return own
    return np.empty(0, dtype=np.intp)


def _all_lose(before: Floats, after: Floats) -> bool:
    """Tell whether each group's mean size is above the largest that any had."""
    return len(after) > 0 and after.min() > (1 + _NEGLIGIBLE) * before.max()
