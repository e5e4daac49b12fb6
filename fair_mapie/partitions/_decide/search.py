"""Find the lowest threshold that is shown to keep a cap, by Learn-then-Test.

Thresholds are tested in falling order, from a start that other rows chose, until a
test fails. Such a fixed sequence needs no correction for the number of tests.
"""

import numpy as np
from scipy.special import log_ndtr, ndtri
from scipy.stats import beta, binom

from fair_mapie._typing import Bools, Floats, Ints
from fair_mapie.partitions._decide.cases import Tally

# The belief that the model is right about a group weighs as much as this many errors.
_PRIOR_ERRORS = 4


def choose_starts(
    tally: Tally, cap: float, certainty: float, scale: float, shared: bool
) -> Ints:
    """Return each group's start: the threshold that is likeliest to pass its test.

    Higher ones decide too few rows to show anything, and lower ones err too often. The
    tests will get `scale` times these rows. A bad start loses decisions, not the cap.
    """
    # Each group errs some multiple of what the model predicts, judged on all its rows.
    n_errors = tally.wrong[:, -1:] + _PRIOR_ERRORS
    multiple = n_errors / (tally.predicted[:, -1:] + _PRIOR_ERRORS)
    # That forecast is steady but may be biased, and the count is the reverse.
    error = (multiple * tally.predicted + tally.wrong) / 2
    error /= np.maximum(tally.decided, 1)

    n_tested = scale * np.maximum(tally.decided, 0.5)
    # Half an error more allows for the counts being whole numbers.
    room = _angle(cap) - _angle(error + 0.5 / n_tested)
    margin = ndtri(certainty) / np.sqrt(n_tested)
    # The test's own noise, and that of the multiple.
    spread = np.sqrt(1 / n_tested + error / n_errors)
    log_chances = log_ndtr((room - margin) / spread)
    if shared:
        return np.full(len(log_chances), log_chances.sum(axis=0).argmax())
    return log_chances.argmax(axis=1)


def walk_down(
    tally: Tally, starts: Ints, cap: float, certainty: float, shared: bool
) -> Ints:
    """Return the position of each group's last threshold that passed, or -1."""
    passes = _passes(tally, cap, certainty)
    if shared:
        passes[:] = passes.all(axis=0)
    before_start = np.arange(len(tally.thresholds)) < starts[:, None]
    unbroken = np.logical_and.accumulate(passes | before_start, axis=1)
    last = unbroken.sum(axis=1) - 1
    return np.where(last >= starts, last, -1)


def upper_bounds(
    wrong: Floats | Ints, decided: Floats | Ints, certainty: float
) -> Floats:
    """Return Clopper and Pearson's bound: the lowest cap that these counts pass."""
    bounds = beta.ppf(certainty, wrong + 1, decided - wrong)
    return np.where(wrong < decided, bounds, 1)


def _passes(tally: Tally, cap: float, certainty: float) -> Bools:
    """Tell where so few errors would be unlikely, if their chance were the cap."""
    return binom.cdf(tally.wrong, tally.decided, cap) <= 1 - certainty


def _angle(share: Floats | float) -> Floats:
    """Put a share of n rows on the scale where its variance is 1 / n."""
    return 2 * np.arcsin(np.sqrt(np.minimum(share, 1)))
