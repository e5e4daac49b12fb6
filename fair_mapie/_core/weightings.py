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
    counts = np.zeros(totals.shape)
    np.divide(totals**2, squares, out=counts, where=squares > 0)
    # Equal weights must give a whole number.
    return counts.round(7)


@dataclass(frozen=True)
class People:
    """What the weightings need to know of the people in some cells. It holds no ID."""

    # For each score: how many rows its person has in its cell, and in all cells.
    rows_in_cell: Ints
    rows_in_all: Ints
    # For each cell: the number of people, and the sum of the squares of the shares
    # that it holds of their rows.
    counts: Ints
    squared_shares: Floats

    @classmethod
    def of(cls, people: Ints, rows_in_all: Ints, cells: Ints, n_cells: int) -> "People":
        """Count the rows of the person behind each score."""
        pairs = people.astype(np.int64) * n_cells + cells
        _, first, pair_of, rows_in_cell = np.unique(
            pairs, return_index=True, return_inverse=True, return_counts=True
        )
        shares = rows_in_cell / rows_in_all[first]
        return cls(
            rows_in_cell=narrow(rows_in_cell)[pair_of],
            rows_in_all=narrow(rows_in_all),
            counts=np.bincount(cells[first], minlength=n_cells),
            squared_shares=_sum_by_cell(shares**2, cells[first], n_cells),
        )

    def weightings(self, cells: Ints) -> list[Weighting]:
        """Return the weightings, given the cell of each score."""

        def weigh(weights: Floats, squares: Floats | None = None) -> Weighting:
            totals = _sum_by_cell(weights, cells, len(self.counts))
            return Weighting(weights, totals, squares)

        return [
            # A random row of a new person in this cell. This one is proved.
            weigh(1 / self.rows_in_cell),
            # The average person, over all cells. Under the first weighting alone,
            # someone with rows in ten cells would count ten times.
            weigh(1 / self.rows_in_all, self.squared_shares),
            # The average row, as metrics count: frequent people may be the hardest.
            weigh(np.ones(len(cells))),
        ]

    def count_carriers(self, cells: Ints) -> Floats:
        """Return how many people with equal numbers of rows each cell is worth."""
        n_rows = np.bincount(cells, minlength=len(self.counts)).astype(np.float64)
        # A person with m rows adds m for each of them, which makes m squared.
        squares = _sum_by_cell(self.rows_in_cell, cells, len(self.counts))
        return effective_counts(self.counts, n_rows, squares)


def _sum_by_cell(values: Floats | Ints, cells: Ints, n_cells: int) -> Floats:
    # Without any cells, `bincount` gives integers.
    return np.bincount(cells, values, n_cells).astype(np.float64)


def narrow(counts: Ints) -> Ints:
    """Use the smallest integer type, since these are saved with the estimator."""
    return counts.astype(np.min_scalar_type(counts.max(initial=0)))
