"""Guess where the tests should start. A bad guess loses decisions, never the cap.

The guess reads the probabilities and no label, so that every row can be tested.
"""

import numpy as np
from scipy.special import expit, log_ndtr, logit, logsumexp, ndtri

from fair_mapie._typing import Floats
from fair_mapie.partitions._decide.cases import Cases

# A model's log-odds of being right are multiplied by each slope in turn, since it may
# be too unsure or far too sure. They are then lowered, since it is seldom as good in
# every group.
_SLOPES = np.array([1, 2, 1 / 2, 1 / 4, 1 / 8])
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


def choose_starts(chances: Floats, counts: Floats) -> tuple[int, int]:
    """Return two thresholds at which some groups are likeliest to pass together.

    `chances` are theirs from `log_chances`, and `counts` their rows at each threshold.
    The first start takes each slope to be as likely as any other. The second trusts the
    model, and saves one that errs on its very surest cases. It is the first too, unless
    it decides over twice the rows.
    """
    # Rounded, since the order of the rows moves a sum's last bits.
    together = chances.sum(axis=1).round(8)[:, 1:]
    early = int(logsumexp(together, axis=0).argmax()) + 1
    # Of equally likely ones, the last.
    late = together.shape[1] - int(together[0, ::-1].argmax())
    return early, late if counts[:, late].sum() > 2 * counts[:, early].sum() else early
