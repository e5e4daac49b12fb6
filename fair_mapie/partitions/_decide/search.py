"""Find the thresholds that are shown to keep the caps, by Learn-then-Test.

Thresholds are tested in falling order, from a start that reads no label, until a test
fails. Such a fixed sequence needs no correction for the number of tests. With two
starts, the risk is split between them, and the first hands its share on if it reaches
the second. That is Wiens's fallback procedure.
"""

import warnings

import numpy as np
import pandas as pd

from fair_mapie._core.calibration import Calibration, groups_to_cover
from fair_mapie._inputs.columns import describe_key
from fair_mapie._typing import Bools, Floats, Ints
from fair_mapie.exceptions import DeferralWarning
from fair_mapie.partitions._decide.cases import Cases
from fair_mapie.partitions._decide.start import choose_starts, log_chances

_MAX_EXPLAINED = 3
# The share of the risk that the early start gets. Models are often too sure, and seldom
# at their worst where they are surest.
_EARLY_SHARE = 0.9


class FixedSequence:
    """The tests of one label's thresholds.

    A step is a position among those thresholds. Step 0 decides nothing.
    """

    def __init__(
        self,
        cases: Cases,
        max_error: float,
        max_miss: float,
        certainty: float,
        calibration: Calibration,
        small_groups: Ints,
    ) -> None:
        self.cases = cases
        self.max_miss = max_miss
        self.certainty = certainty
        # How many of the thresholds may be tried.
        self.n_allowed = len(cases.thresholds)
        if len(calibration.classes) == 2 and max_error <= 0.5:
            # Slack in such a cap must not go to cases that are likelier to be wrong.
            self.n_allowed = int(np.sum(cases.thresholds >= 0.5))
        if max_error == 0 or max_miss == 0 or not len(cases.steps):
            self.n_allowed = 1
        self.tallies = [cases.errors(max_error, certainty)]
        if not np.isnan(max_miss):
            self.tallies.append(cases.misses(max_miss, certainty))
        self.p_values = np.max([tally.p_values() for tally in self.tallies], axis=0)
        self.chances = log_chances(cases, max_error, max_miss, certainty)
        # The last threshold decides every row.
        self.counts = cases.trials.add_up(cases.steps)
        rate = max(max_error, 1e-9)
        self.is_tested = groups_to_cover(
            calibration, self.counts[:, -1], rate, small_groups
        )

    def passes(self, groups: Ints, lowest: int | None = None) -> Bools:
        """Mark the thresholds that pass in all these groups, down to the `lowest`."""
        groups = groups[self.is_tested[groups]]
        passes = np.zeros(len(self.cases.thresholds), dtype=bool)
        passes[0] = True
        end = self.n_allowed if lowest is None else min(self.n_allowed, lowest + 1)
        if end > 1:
            early, late = self.starts(groups, end)
            p = self.p_values[groups].max(axis=0, initial=0)
            risk = 1 - self.certainty
            early_risk = _EARLY_SHARE * risk
            passes[early:late] = np.logical_and.accumulate(p[early:late] <= early_risk)
            if not passes[early:late].all():
                risk *= 1 - _EARLY_SHARE
            passes[late:end] = np.logical_and.accumulate(p[late:end] <= risk)
        return passes

    def starts(self, groups: Ints, end: int) -> tuple[int, int]:
        """Return the two thresholds at which these groups' tests start."""
        return choose_starts(self.chances[:, groups, :end], self.counts[groups])

    def to_frame(self, steps: Ints) -> pd.DataFrame:
        """Give each group's threshold, with the evidence for it."""
        chosen = np.arange(len(steps)), steps
        wrong = self.cases.trials.add_up(self.cases.steps_of(self.cases.is_wrong))
        has_bound = self.is_tested & (steps > 0)
        bounds = [tally.bounds(steps, self.certainty) for tally in self.tallies]
        has_miss_bound = has_bound & (len(bounds) > 1)
        return pd.DataFrame(
            {
                "max_error": self.tallies[0].cap,
                "threshold": np.where(steps > 0, self.cases.thresholds[steps], np.inf),
                "count": self.counts[:, -1].astype(np.intp),
                "decided": self.counts[chosen].astype(np.intp),
                "wrong": wrong[chosen].astype(np.intp),
                "bound": np.where(has_bound, bounds[0], np.nan),
                "max_miss": self.max_miss,
                "miss_bound": np.where(has_miss_bound, bounds[-1], np.nan),
            }
        )


def choose_steps(
    walks: list[FixedSequence], missing_value_groups: Ints, blind: bool
) -> Ints:
    """Return the position of the threshold in effect, for each label and group."""
    groups: Ints = np.arange(len(walks[0].is_tested))
    real = np.delete(groups, missing_value_groups)
    steps = np.zeros((len(walks), len(groups)), dtype=np.intp)
    for together in [groups] if blind else real[:, None]:
        passes = [walk.passes(together) for walk in walks]
        if len(walks) == 2:
            chosen = _without_crossing(passes[0], passes[1], walks[0].cases.thresholds)
        else:
            chosen = [np.flatnonzero(own)[-1] for own in passes]
        steps[:, together] = np.array(chosen)[:, None]

    if not blind and len(missing_value_groups):
        # Rows without the attribute must be above every group's threshold.
        for walk, by_group in zip(walks, steps, strict=True):
            passed = walk.passes(missing_value_groups, lowest=by_group[real].min())
            by_group[missing_value_groups] = np.flatnonzero(passed)[-1]
    return steps


def _without_crossing(first: Bools, second: Bools, thresholds: Floats) -> list[np.intp]:
    """Choose a threshold that passed for each of two labels, so that they don't cross.

    Both labels cut at the same places, in opposite orders; `thresholds` are the
    first's. The pair that defers least wins, and of equal ones that nearest one half,
    which errs least.
    """
    own, other = np.meshgrid(np.flatnonzero(first), np.flatnonzero(second))
    steps_between = (len(thresholds) - 1 - other) - own
    costs = steps_between + np.abs(thresholds[own] - 0.5)
    best = np.where(steps_between >= 0, costs, np.inf).argmin()
    return [own.flat[best], other.flat[best]]


def warn_of_blocked(
    walks: list[FixedSequence], steps: Ints, calibration: Calibration, blind: bool
) -> None:
    """Give one warning for all labels whose first test failed."""
    sentences = []
    for label, walk, by_group in zip(calibration.classes, walks, steps, strict=True):
        blocked = np.flatnonzero((by_group == 0) & walk.is_tested)
        # A label that the model never puts first has no decisions to lose.
        if walk.n_allowed <= 1 or not len(blocked):
            continue
        together = blocked if blind else blocked[:1]
        if walk.passes(together)[1:].any():
            # It gave way to the other label.
            continue
        where = "" if blind or len(by_group) == 1 else f" in {len(blocked)} group(s)"
        sentence = f"The label {label!r} is never decided{where}. "
        sentences.append(sentence + _explain(walk, calibration, together))
    if not sentences:
        return

    message = " ".join(sentences[:_MAX_EXPLAINED])
    if len(sentences) > _MAX_EXPLAINED:
        message += f" In all, {len(sentences)} labels are deferred in this way."
    if calibration.is_new is not None:
        message += " Rows with a missing or new outcome count as wrong."
    if blind and len(calibration.group_keys) > 1:
        message += " If that group is small, min_group_size exempts it."
    warnings.warn(message, DeferralWarning, stacklevel=2)


def _explain(walk: FixedSequence, calibration: Calibration, groups: Ints) -> str:
    """Give the counts of a group that no threshold suits, or of the failed test."""
    p = walk.p_values[groups, : walk.n_allowed]
    hardest = p.min(axis=1).argmax()
    step = p[hardest, 1:].argmin() + 1
    if p[hardest, step] <= 1 - walk.certainty:
        step = np.intp(walk.starts(groups, walk.n_allowed)[0])
        hardest = p[:, step].argmax()
    group = groups[hardest]

    p_values = [tally.p_values()[group, step] for tally in walk.tallies]
    tally = walk.tallies[np.argmax(p_values)]
    events, count = tally.events[group, step], tally.counts[group, step]
    bound = tally.bounds(np.full(len(tally.counts), step), walk.certainty)[group]
    whose = ""
    if len(calibration.group_keys) > 1:
        whose = f" in the group {describe_key(calibration.group_keys[group])}"
    kind = "decisions" if tally is walk.tallies[0] else "cases of the other label"
    if events < tally.cap * count or count == 0:
        verdict = "More rows could show that the cap holds."
    else:
        verdict = "That isn't below the cap, so more rows may not help."
    return (
        f"At the threshold {walk.cases.thresholds[step]:.3g}, "
        f"{events:,.0f} of {count:,.0f} {kind} were wrong{whose}, so their share may "
        f"be {bound:.2g}, against a cap of {tally.cap:.3g}. {verdict}"
    )
