"""Exact bounds on a share, for rules whose coverage is measured and not set."""

import numpy as np
from scipy.stats import beta

from fair_mapie._core.calibration import Calibration
from fair_mapie._typing import Bools, Floats, Ints

# The chance that coverage is below `coverage_bound_`.
RISK = 0.05


def one_row_per_person(calibration: Calibration, rows: Ints) -> Ints:
    """Return positions in `rows` of independent draws: a random row of each person."""
    if calibration.people is None:
        return np.arange(len(rows))
    shuffled = calibration.rng.permutation(len(rows))
    _, first = np.unique(calibration.people[rows[shuffled]], return_index=True)
    return shuffled[first]


def lower_bound(hits: Bools, risk: float = RISK) -> Floats:
    """Return Clopper and Pearson's bound on the chance of a hit, by the last axis."""
    n_hits = hits.sum(axis=-1)
    n_misses = hits.shape[-1] - n_hits
    return np.where(n_hits > 0, beta.ppf(risk, n_hits, n_misses + 1), 0)
