"""The decisions that a model would make, counted at each threshold."""

from dataclasses import dataclass

import numpy as np
from scipy.special import betainc

from fair_mapie._core.bounds import Trials
from fair_mapie._core.ranks import sort_into_spans
from fair_mapie._core.transform import ROUNDING, Transform
from fair_mapie._typing import Bools, Data, Floats, Ints
from fair_mapie.conformity_scores._places import round_off_noise

# In simulations, a finer grid decided no more cases.
_N_THRESHOLDS = 200


def top_labels(proba: Floats) -> Ints:
    """Return each row's most probable label; of several that tie, the first."""
    return round_off_noise(proba).argmax(axis=1)


class Confidence(Transform):
    """Gives every label but the top one the top probability as its z.

    So they enter the set together, when that probability is below the threshold. The
    top label is always in the set.
    """

    def apply(self, scores: Floats, proba: Floats, groups: Ints) -> Floats:
        top = np.arange(len(proba)), top_labels(proba)
        z = np.repeat(proba[top][:, None], proba.shape[1], axis=1)
        z[top] = -np.inf
        return z


@dataclass(frozen=True)
class Tally:
    """What each of some falling thresholds decides in each group."""

    thresholds: Floats
    # These have shape (n_groups, n_thresholds). They count rows as independent ones.
    decided: Floats
    wrong: Floats

    def p_values(self, cap: float) -> Floats:
        """Return the binomial chance of so few errors, if their rate were the cap."""
        right = self.decided - self.wrong
        return np.where(right > 0, betainc(right, self.wrong + 1, 1 - cap), 1)


@dataclass(frozen=True)
class Cases:
    """Calibration rows, each with its top label's probability."""

    confidence: Floats
    is_wrong: Bools
    # Of shape (n_rows, n_attributes).
    groups: Ints
    n_groups: int
    people: Ints | None
    weightings: list[Floats | None]

    def by_label(self, labels: Ints, n_classes: int) -> list["Cases"]:
        """Sort the rows by their top labels."""
        order, spans = sort_into_spans(labels, n_classes)
        return [self._take(order[span]) for span in spans]

    def choose_thresholds(self) -> Floats:
        """Return quantiles of the confidence, the highest first, and then 0."""
        ordered = np.sort(self.confidence)
        places = np.arange(_N_THRESHOLDS) * len(ordered) // _N_THRESHOLDS
        quantiles = ordered[places] if len(ordered) else ordered
        return np.unique(np.append(quantiles, 0))[::-1]

    def trials(self, thresholds: Floats) -> Trials:
        """Let each row count in each of its groups, from the threshold that it reaches.

        Values of the rows must be repeated by `in_each_group`.
        """
        n_reached = np.searchsorted(thresholds[::-1] - ROUNDING, self.confidence)
        first = self.in_each_group(len(thresholds) - n_reached)
        shape = self.n_groups, len(thresholds)
        return Trials(
            self.groups.ravel(), first, shape, self.in_each_group(self.people)
        )

    def in_each_group(self, values: Data) -> Data:
        """Repeat each row's value for each attribute."""
        return None if values is None else values.repeat(self.groups.shape[1])

    def tally(self, thresholds: Floats, cap: float, certainty: float) -> Tally:
        """Count decisions and errors, under the weighting that is hardest to pass."""
        trials = self.trials(thresholds)
        is_wrong = self.in_each_group(self.is_wrong)
        tallies = []
        for weights in map(self.in_each_group, self.weightings):
            wrong, decided = trials.effective_counts(is_wrong, weights, 1 - certainty)
            tallies.append(Tally(thresholds, decided, wrong))
        hardest = np.argmax([tally.p_values(cap) for tally in tallies], axis=0)
        decided = np.choose(hardest, [tally.decided for tally in tallies])
        wrong = np.choose(hardest, [tally.wrong for tally in tallies])
        return Tally(thresholds, decided, wrong)

    def _take(self, rows: Ints) -> "Cases":
        return Cases(
            confidence=self.confidence[rows],
            is_wrong=self.is_wrong[rows],
            groups=self.groups.take(rows, axis=0),
            n_groups=self.n_groups,
            people=None if self.people is None else self.people[rows],
            weightings=[None if own is None else own[rows] for own in self.weightings],
        )
