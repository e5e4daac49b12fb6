"""The decisions that a model would make, counted at each threshold."""

from typing import NamedTuple

import numpy as np
from scipy.special import betainc

from fair_mapie._core.bounds import Trials, row_and_person_weights
from fair_mapie._core.calibration import Calibration
from fair_mapie._core.proportions import upper_limit
from fair_mapie._core.transform import ROUNDING, Transform
from fair_mapie._inputs.people import take
from fair_mapie._typing import Bools, Floats, Ints
from fair_mapie.conformity_scores._places import round_off_noise

# In simulations, a finer grid decided no more cases.
_N_THRESHOLDS = 200


def top_labels(proba: Floats) -> Ints:
    """Return each row's most probable label; of several that tie, the first."""
    return round_off_noise(proba).argmax(axis=1)


class Confidence(Transform):
    """Gives every label but the top one the top probability as its z.

    So they enter the set together, unless that probability is above the threshold. The
    top label is always in the set.
    """

    def apply(self, scores: Floats, proba: Floats, groups: Ints) -> Floats:
        top = np.arange(len(proba)), top_labels(proba)
        z = np.repeat(proba[top][:, None], proba.shape[1], axis=1)
        z[top] = -np.inf
        return z


def choose_thresholds(confidence: Floats) -> Floats:
    """Return falling thresholds, at quantiles of the confidence.

    Each lies halfway between two rows, so that no rounding moves a row across. The
    first and last lie just outside the rows, of which nothing beyond is known.
    """
    ordered = np.sort(confidence) if len(confidence) else np.ones(1)
    # The rows that are clearly below the next one. A cut may follow only those.
    allowed = np.flatnonzero(np.diff(ordered) > 4 * ROUNDING)
    quantiles = np.arange(1, _N_THRESHOLDS) * len(ordered) // _N_THRESHOLDS
    # A cut at one half is where the top label of two changes.
    wanted = np.append(quantiles, ordered.searchsorted(0.5)) - 1

    # A wanted row among ties takes the allowed one on each side.
    after = allowed.searchsorted(wanted)
    before = allowed.searchsorted(wanted, side="right") - 1
    rows = allowed[np.union1d(after[after < len(allowed)], before[before >= 0])]

    below, above = ordered[rows], ordered[rows + 1]
    holds_half = (below < 0.5 - 2 * ROUNDING) & (above > 0.5 + 2 * ROUNDING)
    cuts = np.where(holds_half, 0.5, (below + above) / 2)
    rising = [ordered[0] - 2 * ROUNDING, *cuts, ordered[-1] + 2 * ROUNDING]
    return np.array(rising[::-1])


class Tally(NamedTuple):
    """The evidence on one cap, of shape (n_groups, n_thresholds).

    Weighted or repeated rows count as the independent ones that they are worth.
    """

    events: Floats
    counts: Floats
    cap: float

    def p_values(self) -> Floats:
        """Return the binomial chance of so few events, if their rate were the cap."""
        others = self.counts - self.events
        return np.where(others > 0, betainc(others, self.events + 1, 1 - self.cap), 1)

    def bounds(self, steps: Ints, certainty: float) -> Floats:
        """Return the lowest cap that each group passes at its own threshold."""
        chosen = np.arange(len(steps)), steps
        counts = self.counts[chosen]
        rates = self.events[chosen] / np.where(counts > 0, counts, 1)
        return np.where(counts > 0, upper_limit(rates, counts, 1 - certainty), 1)


class Cases:
    """The calibration rows for which one label could be decided."""

    def __init__(
        self,
        calibration: Calibration,
        rows: Ints,
        label: int,
        confidence: Floats,
        groups: Ints,
        thresholds: Floats,
    ) -> None:
        """Take some rows, given their confidence in the label and their groups."""
        self.thresholds = thresholds
        n_passed = np.searchsorted(thresholds[::-1] + ROUNDING, confidence)
        # The first threshold that each row is above, or their number if there is none.
        self.steps: Ints = len(thresholds) - n_passed
        self.is_unknown = calibration.has_new_label(rows)
        # A row whose outcome is unknown counts as wrong.
        self.is_wrong = (calibration.y[rows] != label) | self.is_unknown
        shape = len(calibration.group_keys), len(thresholds)
        self.trials = Trials(groups, shape, take(calibration.people, rows))
        self.weightings = row_and_person_weights(calibration, rows)

    def steps_of(self, is_counted: Bools) -> Ints:
        """Return the steps of some rows, and let the others never count."""
        return np.where(is_counted, self.steps, len(self.thresholds))

    def errors(self, cap: float, certainty: float) -> Tally:
        """Count the wrong decisions among all decisions."""
        return self._tally(self.steps, cap, certainty)

    def misses(self, cap: float, certainty: float) -> Tally:
        """Count them among the rows of the other class.

        At worst, an unknown outcome is of that class just where it is decided.
        """
        is_other = self.is_wrong & ~self.is_unknown
        steps = np.where(is_other, 0, self.steps_of(self.is_unknown))
        return self._tally(steps, cap, certainty)

    def _tally(self, steps: Ints, cap: float, certainty: float) -> Tally:
        """Count under the weighting that is hardest to pass."""
        event_steps, risk = self.steps_of(self.is_wrong), 1 - certainty
        tallies = []
        for weights in self.weightings:
            sums = self.trials.effective_counts(steps, event_steps, weights, risk)
            tallies.append(Tally(*sums, cap))
        hardest = np.argmax([tally.p_values() for tally in tallies], axis=0)
        events = np.choose(hardest, [tally.events for tally in tallies])
        counts = np.choose(hardest, [tally.counts for tally in tallies])
        return Tally(events, counts, cap)
