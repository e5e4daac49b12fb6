"""How much each score counts in its cell, where people have several rows.

"Covered" can then mean several things. Each is a weighting of the scores, and a
threshold is the largest that any of them asks for.
"""

from dataclasses import dataclass

import numpy as np

from fair_mapie._typing import Floats, Ints


@dataclass(frozen=True)
class Weighting:
    """Each score's weight, and their sums in each cell."""

    weights: Floats
    totals: Floats
    # The sum of the squares of the people's weights. None counts all as equally heavy.
    squares: Floats | None = None


def effective_counts(n_people: Ints, totals: Floats, squares: Floats | None) -> Floats:
    """Return the n of the rank rule: how many people of equal weight a cell is worth.

    The rule holds one place free for the new person. Where weights differ, that place
    has the weight of the person behind a random score, which is squares / totals.
    """
    if squares is None:
        return n_people.astype(np.float64)
    counts = np.divide(totals**2, squares, out=np.zeros_like(totals), where=squares > 0)
    # Equal weights must give a whole number.
    return counts.round(7)


@dataclass(frozen=True)
class People:
    """What the weightings need to know of the people in some cells. It holds no ID."""

    # For each score, how many rows its person has in its cell.
    rows_in_cell: Ints
    # For each cell, the number of people.
    counts: Ints

    @classmethod
    def of(cls, people: Ints, cells: Ints, n_cells: int) -> "People":
        """Count the rows of the person behind each score."""
        pairs = people.astype(np.int64) * n_cells + cells
        distinct, pair_of, n_rows = np.unique(
            pairs, return_inverse=True, return_counts=True
        )
        counts = np.bincount(distinct % n_cells, minlength=n_cells)
        return cls(narrow(n_rows)[pair_of], counts)

    def weightings(self, cells: Ints) -> list[Weighting]:
        """Return the weightings, given the cell of each score."""

        def weigh(weights: Floats) -> Weighting:
            return Weighting(weights, np.bincount(cells, weights, len(self.counts)))

        return [
            # A random row of a new person in this cell. This one is proved.
            weigh(1 / self.rows_in_cell),
            # The average row, as metrics count: frequent people may be the hardest.
            weigh(np.ones(len(cells))),
        ]


def narrow(counts: Ints) -> Ints:
    """Use the smallest integer type, since these are saved with the estimator."""
    return counts.astype(np.min_scalar_type(counts.max(initial=0)))
