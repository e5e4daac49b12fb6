"""Guess where the tests should start. A bad guess loses decisions, never the cap.

The guess reads the probabilities and no label, so that every row can be tested.
"""

import numpy as np
from scipy.special import expit, log_ndtr, logit, logsumexp, ndtri

from fair_mapie._typing import Floats
from fair_mapie.partitions._decide.cases import Cases

# A model's log-odds of being right are multiplied by each slope in turn, since it may
# be far too sure. They are then lowered, since it is seldom as good in every group.
_SLOPES = np.array([1, 1 / 2, 1 / 4, 1 / 8])
_SHIFT = 0.4


def log_chances(cases: Cases, cap: float, miss_cap: float, certainty: float) -> Floats:
    """Return the log of the chance to pass, by slope, group and threshold.

    High thresholds decide too few rows to show anything, and low ones err too often.
    """
    trials, weights = cases.trials, cases.weightings[0]
    never = np.full(len(cases.steps), len(cases.thresholds))
    _, counts = trials.effective_counts(cases.steps, never, weights, 1 - certainty)
    decided = trials.add_up(cases.steps, weights)
    unknown = trials.add_up(cases.steps_of(cases.is_unknown), weights)

    # The rows that a threshold adds lie between it and the one before.
    above = np.append(cases.thresholds[0], cases.thresholds[:-1])
    confidence = np.clip((above + cases.thresholds) / 2, 1e-9, 1 - 1e-9)
    error_chances = expit(_SHIFT - _SLOPES[:, None, None] * logit(confidence))
    added = np.diff(decided - unknown, prepend=0)
    wrong = np.cumsum(added * error_chances, axis=2) + unknown

    chances = _log_chance(wrong, decided, counts, cap, certainty)
    if not np.isnan(miss_cap):
        n_other = counts[:, -1:] * _divide(wrong[..., -1:], decided[:, -1:])
        chances += _log_chance(wrong, wrong[..., -1:], n_other, miss_cap, certainty)
    return chances


def _log_chance(
    events: Floats, totals: Floats, counts: Floats, cap: float, certainty: float
) -> Floats:
    """Approximate a binomial test's power, on the arcsine scale of variance 1 / n."""
    counts = np.maximum(counts, 0.5)
    # Half an event more allows for the counts being whole numbers.
    rates = np.minimum(_divide(events, totals) + 0.5 / counts, 1)
    room = 2 * (np.arcsin(np.sqrt(cap)) - np.arcsin(np.sqrt(rates)))
    return log_ndtr(room * np.sqrt(counts) - ndtri(certainty))


def _divide(sums: Floats, totals: Floats) -> Floats:
    return sums / np.where(totals > 0, totals, 1)


def choose_start(chances: Floats) -> int:
    """Return the threshold at which all of some groups are likeliest to pass.

    `chances` are theirs from `log_chances`, and each slope is as likely as any other.
    """
    together = logsumexp(chances.sum(axis=1), axis=0)
    # Where many are nearly as likely, the middle one has room for error on both sides.
    best = np.flatnonzero(together[1:] >= together[1:].max() - 0.01) + 1
    return int(best[len(best) // 2])
