"""Find the lowest threshold that is shown to keep a cap, by Learn-then-Test.

Thresholds are tested in falling order, from a start that other rows chose, until a
test fails. Such a fixed sequence needs no correction for the number of tests.
"""

import numpy as np
import pandas as pd
from scipy.stats import beta

from fair_mapie._typing import Bools, Floats, Ints
from fair_mapie.partitions._decide.cases import Tally


def walk_down(
    tally: Tally,
    starts: Ints,
    cap: float,
    certainty: float,
    blind: bool,
    is_tested: Bools,
    missing_value_groups: Ints,
) -> Ints:
    """Return the position of each group's last threshold that passed, or -1."""
    passes = _passes(tally, cap, certainty)
    passes[~is_tested] = True
    if blind:
        passes[:] = passes.all(axis=0)
    last = _last_unbroken(passes, starts)
    if blind or not len(missing_value_groups):
        return last

    # Rows without the attribute must reach every group's threshold. So that is the
    # lowest at which they are tested.
    strictest = np.delete(last, missing_value_groups).min()
    own_starts = np.minimum(starts[missing_value_groups], max(strictest, 0))
    own_last = _last_unbroken(passes[missing_value_groups], own_starts)
    last[missing_value_groups] = np.minimum(own_last, strictest)
    return last


def _last_unbroken(passes: Bools, starts: Ints) -> Ints:
    before_start = np.arange(passes.shape[1]) < starts[:, None]
    unbroken = np.logical_and.accumulate(passes | before_start, axis=1)
    last = unbroken.sum(axis=1) - 1
    return np.where(last >= starts, last, -1)


def upper_bounds(
    wrong: Floats | Ints, decided: Floats | Ints, certainty: float
) -> Floats:
    """Return Clopper and Pearson's bound: the lowest cap that these counts pass."""
    # Small groups repeat the same counts, and each quantile takes microseconds.
    wrong_codes, wrong_values = pd.factorize(wrong.ravel())
    decided_codes, decided_values = pd.factorize(decided.ravel())
    pair_of, pairs = pd.factorize(wrong_codes * len(decided_values) + decided_codes)
    n_wrong = wrong_values[pairs // len(decided_values)]
    n_decided = decided_values[pairs % len(decided_values)]
    bounds = beta.ppf(certainty, n_wrong + 1, n_decided - n_wrong)
    return np.where(wrong < decided, bounds[pair_of].reshape(wrong.shape), 1)


def _passes(tally: Tally, cap: float, certainty: float) -> Bools:
    """Tell where so few errors would be unlikely, if their chance were the cap."""
    return tally.p_values(cap) <= 1 - certainty
