"""How much each score counts in its cell, given survey weights or repeated people.

"Covered" can then mean several things. Each is a weighting of the scores, and a
threshold is the largest that any of them asks for.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fair_mapie._core.proportions import kish_count
from fair_mapie._typing import Floats, Ints


class Weighting(NamedTuple):
    """One weighting of scores that are sorted within their cells."""

    # The weight from each score to the end of its cell, and a last 0.
    tails: Floats
    # For each cell: the weight of its scores, and the sum of its people's weights and
    # of their squares.
    totals: Floats
    sums: Floats
    squares: Floats


def effective_counts(sums: Floats, squares: Floats) -> Floats:
    """Return the n of the rank rule: how many people of equal weight a cell is worth.

    The rule holds one place free for the new person. Where weights differ, that place
    has the weight of the person behind a random score, which is squares / sums.
    """
    # Equal weights must give a whole number.
    return kish_count(sums, squares).round(7)


def weigh_rows(
    sample_weights: Sequence[Floats | None], cells: Ints, n_cells: int
) -> list[Weighting]:
    """Return the weightings of scores that each come from a person of their own."""
    ones = np.ones(len(cells))
    all_weights = [ones if own is None else own for own in sample_weights]
    return [_weigh(own, cells, own, cells, n_cells) for own in all_weights]


def weigh_people(
    sample_weights: Sequence[Floats | None],
    cells: Ints,
    n_cells: int,
    people: Ints,
    rows_of_person: Ints,
) -> tuple[list[Weighting], Ints, Floats]:
    """Return the weightings, each cell's people, and Kish's count of their rows."""
    # A pair is a person in a cell.
    keys = cells.astype(np.int64) * (people.max(initial=0) + 1) + people
    pairs, pair_of = np.unique(keys, return_inverse=True)
    cell_of_pair = pairs // (people.max(initial=0) + 1)
    pair_sizes = np.bincount(pair_of)
    rows_in_cell = pair_sizes[pair_of]

    weightings = []
    for given in sample_weights:
        weights = np.ones(len(cells)) if given is None else given
        within_cell = weights / rows_in_cell
        over_all_cells = weights / rows_of_person
        for of_score, of_person in [
            # A random row of a new person in this cell. This one is proved.
            (within_cell, within_cell),
            # The average person, over all cells. Under the first weighting alone,
            # someone with rows in ten cells would count ten times.
            (over_all_cells, over_all_cells),
            # The average row, as metrics count: frequent people may be the hardest.
            (weights, within_cell),
        ]:
            by_pair = np.bincount(pair_of, of_person).astype(np.float64)
            weightings.append(_weigh(of_score, cells, by_pair, cell_of_pair, n_cells))

    n_rows = np.bincount(cells, minlength=n_cells).astype(np.float64)
    squares = np.bincount(cell_of_pair, pair_sizes**2, n_cells).astype(np.float64)
    counts = np.bincount(cell_of_pair, minlength=n_cells)
    return weightings, counts, effective_counts(n_rows, squares)


def _weigh(
    of_score: Floats, cells: Ints, of_person: Floats, person_cells: Ints, n_cells: int
) -> Weighting:
    # Extra precision, since a small cell's sums are differences of large ones.
    before = np.append(0, of_score).cumsum(dtype=np.longdouble)
    ends = np.bincount(cells, minlength=n_cells).cumsum()
    tails = (before[ends[cells]] - before[:-1]).astype(np.float64)
    # Without any scores, `bincount` gives integers.
    return Weighting(
        tails=np.append(tails, 0),
        totals=np.bincount(cells, of_score, n_cells).astype(np.float64),
        sums=np.bincount(person_cells, of_person, n_cells).astype(np.float64),
        squares=np.bincount(person_cells, of_person**2, n_cells).astype(np.float64),
    )
