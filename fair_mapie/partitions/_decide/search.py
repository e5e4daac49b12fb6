"""Find the lowest threshold that is shown to keep a cap, by Learn-then-Test.

Thresholds are tested in falling order, from a start that other rows chose, until a
test fails. Such a fixed sequence needs no correction for the number of tests.
"""

import numpy as np
from scipy.stats import beta, binom

from fair_mapie._typing import Bools, Floats, Ints
from fair_mapie.partitions._decide.cases import Tally


def walk_down(
    tally: Tally, starts: Ints, cap: float, certainty: float, blind: bool
) -> Ints:
    """Return the position of each group's last threshold that passed, or -1."""
    passes = _passes(tally, cap, certainty)
    if blind:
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
