"""Confidence bounds from calibration rows: on a coverage, or on a decision's errors.

They are exact for independent rows of equal weight. With weights or repeated people
they are approximate, and must hold under each of `row_and_person_weights`.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fair_mapie._core.calibration import Calibration
from fair_mapie._core.proportions import SurveySums, effective_count, lower_limit
from fair_mapie._inputs.people import take
from fair_mapie._typing import Bools, Floats, Ints

# The chance that coverage is below `coverage_bound_`.
RISK = 0.05


def row_and_person_weights(calibration: Calibration, rows: Ints) -> list[Floats | None]:
    """Weigh some rows for the average row and, with `groups`, the average person."""
    by_row = [take(own, rows) for own in calibration.weightings]
    if calibration.people is None:
        return by_row
    shares = 1 / np.bincount(calibration.people)[calibration.people[rows]]
    return by_row + [shares if own is None else own * shares for own in by_row]


@dataclass(frozen=True)
class Trials:
    """Rows that count in a cell from some step on, as a falling threshold adds them."""

    cells: Ints
    steps: Ints
    # The numbers of cells and of steps, which is the shape of every result.
    shape: tuple[int, int]
    people: Ints | None

    def add_up(self, values: Floats | Bools | None = None) -> Floats:
        """Sum the values of the rows that count. None counts the rows."""
        n_cells, n_steps = self.shape
        sums = np.bincount(self.cells * n_steps + self.steps, values, n_cells * n_steps)
        return sums.reshape(self.shape).cumsum(axis=1, dtype=np.float64)

    def effective_counts(
        self, is_event: Bools, weights: Floats | None, risk: float
    ) -> tuple[Floats, Floats]:
        """Return the numbers of events and of independent rows that these are worth."""
        if weights is None and self.people is None:
            return self.add_up(is_event), self.add_up()
        if weights is None:
            weights = np.ones(len(is_event))
        events = weights * is_event
        totals = self.add_up(weights)
        shares = self.add_up(events) / np.where(totals > 0, totals, 1)

        # The sum over people of (their events - share * their weight)², multiplied out.
        weight_squares = self._add_products(weights, weights)
        residual_squares = (
            self._add_products(events, events)
            - 2 * shares * self._add_products(events, weights)
            + shares**2 * weight_squares
        )
        heaviest = np.zeros(self.shape[0])
        np.maximum.at(heaviest, self.cells, weights)
        sums = SurveySums(
            weights=totals,
            squared_weights=self.add_up(weights**2),
            squared_cluster_weights=weight_squares,
            squared_residuals=residual_squares.clip(min=0),
            heaviest=heaviest[:, None],
        )
        # Rounded, so that equal weights give a whole number.
        counts = effective_count(shares, sums, risk).round(7)
        return shares * counts, counts

    def _add_products(self, a: Floats, b: Floats) -> Floats:
        """Sum, over people, the product of their total of `a` and that of `b`."""
        if self.people is None:
            return self.add_up(a * b)
        order = np.argsort(self.steps, kind="stable")
        person_in_cell = self.people.astype(np.int64) * self.shape[0] + self.cells
        values = pd.DataFrame({"a": a[order], "b": b[order]})
        totals = np.empty((len(order), 2))
        totals[order] = values.groupby(person_in_cell[order], sort=False).cumsum()
        # Each row adds what it changes in its person's product.
        a_total, b_total = totals.T
        return self.add_up(a_total * b_total - (a_total - a) * (b_total - b))


def measure_coverage(
    calibration: Calibration, rows: Ints, hits: Bools, risk: float = RISK
) -> tuple[float, float]:
    """Return the share of some rows that are covered, and its lower bound."""
    hits = hits & ~calibration.has_new_label(rows)
    zeros = np.zeros(len(rows), dtype=np.intp)
    trials = Trials(zeros, zeros, (1, 1), take(calibration.people, rows))
    shares, bounds = [], []
    for weights in row_and_person_weights(calibration, rows):
        n_hits, count = trials.effective_counts(hits, weights, risk)
        shares.append((n_hits / count).item())
        bounds.append(lower_limit(n_hits / count, count, risk).item())
    return min(shares), min(bounds)
