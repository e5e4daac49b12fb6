"""The two cells of a stratum that differ most, without trying every pair.

A thousand groups within each of a hundred labels make fifty million pairs, and a
p-value repeats the search at many levels.
"""

from typing import Literal, NamedTuple

import numpy as np

from fair_mapie._typing import Bools, Floats, Ints


class Pair(NamedTuple):
    """The positions of two cells, and their difference or a bound on it."""

    difference: float
    higher: int
    lower: int


def best_pair(
    means: Floats,
    strata: Ints,
    margin_if_higher: Floats,
    margin_if_lower: Floats,
    sign: Literal[-1, 1],
) -> Pair:
    """Maximize a pair's difference plus `sign` times its joint margin.

    The joint margin adds those of the two cells in quadrature (Newcombe's method). A
    cell's interval is not symmetric, so its margin depends on its side of the pair.
    """
    high_cells = _contenders(strata, means, sign * margin_if_higher)
    low_cells = _contenders(strata, -means, sign * margin_if_lower)
    i, j = _pairs_within_strata(strata[high_cells], strata[low_cells])
    higher = high_cells[i]
    lower = low_cells[j]

    joint_margins = np.hypot(margin_if_higher[higher], margin_if_lower[lower])
    bounds = means[higher] - means[lower] + sign * joint_margins
    bounds[higher == lower] = -np.inf
    best = bounds.argmax()
    return Pair(float(bounds[best]), int(higher[best]), int(lower[best]))


def _contenders(strata: Ints, means: Floats, margins: Floats) -> Ints:
    """Return the cells that can be one side of a best pair, in the order of strata.

    The signs are such that a higher mean and a higher margin are both better. A cell
    is out if two others of its stratum are at least as high in both: one of them is
    not its partner, and would do as well.
    """
    # By stratum, then by falling mean. So only an earlier cell can beat a later one,
    # and it does if its margin is at least as high.
    cells = np.lexsort((-margins, -means, strata))
    cells = cells[~np.isnan(means[cells])]

    # Each stratum's ranks are lifted above those of the strata before it, so that one
    # running maximum starts afresh in each.
    _, margin_ranks = np.unique(margins[cells], return_inverse=True)
    ranks = strata[cells].astype(np.int64) * len(cells) + margin_ranks

    unbeaten = _is_record(ranks)
    # A cell that one of the rest beats is beaten by an unbeaten cell too: two in all.
    unbeaten_among_the_rest = _is_record(np.where(unbeaten, -1, ranks))
    return cells[unbeaten | unbeaten_among_the_rest]


def _is_record(ranks: Ints) -> Bools:
    """Tell which ranks are above all earlier ones. A rank of -1 never is."""
    highest_so_far = np.maximum.accumulate(ranks)
    return np.diff(highest_so_far, prepend=-1) > 0


def _pairs_within_strata(left: Ints, right: Ints) -> tuple[Ints, Ints]:
    """Return all positions i and j where ``left[i] == right[j]``; `right` is sorted."""
    first_partner = np.searchsorted(right, left, side="left")
    n_partners = np.searchsorted(right, left, side="right") - first_partner
    i = np.repeat(np.arange(len(left)), n_partners)

    # Count 0, 1, 2, ... along the pairs of each i.
    n_earlier_pairs = np.cumsum(n_partners) - n_partners
    partner_number = np.arange(len(i)) - n_earlier_pairs[i]
    return i, first_partner[i] + partner_number
