"""Confidence bounds from calibration rows: on a coverage, or on a decision's errors.

They are exact for independent rows of equal weight. With weights or repeated people
they are approximate, and must hold under each of `row_and_person_weights`.
"""

from dataclasses import dataclass
from typing import Any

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
    """Rows that count from some step on, as a falling threshold adds them.

    A row whose step is the number of steps never counts.
    """

    # Of shape (n_rows, n_attributes).
    cells: Ints
    # The numbers of cells and of steps, which is the shape of every result.
    shape: tuple[int, int]
    people: Ints | None

    def add_up(self, steps: Ints, values: Floats | None = None) -> Floats:
        """Sum the values of the rows that count. None counts the rows."""
        by_attribute = [self._add_column(own, steps, values) for own in self.cells.T]
        return np.sum(by_attribute, axis=0)

    def effective_counts(
        self, steps: Ints, event_steps: Ints, weights: Floats | None, risk: float
    ) -> tuple[Floats, Floats]:
        """Return the numbers of events and of independent rows that these are worth.

        A row is a trial from its step on, and an event from its event step on.
        """
        if weights is None and self.people is None:
            return self.add_up(event_steps), self.add_up(steps)
        if weights is None:
            weights = np.ones(len(steps))
        totals = self.add_up(steps, weights)
        shares = self.add_up(event_steps, weights) / np.where(totals > 0, totals, 1)

        row_squares = self.add_up(steps, weights**2)
        if self.people is None:
            squares = row_squares
            products = event_squares = self.add_up(event_steps, weights**2)
        else:
            by_attribute = [
                self._add_by_person(cells, self.people, steps, event_steps, weights)
                for cells in self.cells.T
            ]
            squares, products, event_squares = np.sum(by_attribute, axis=0)
        # The sum over people of (their events - share * their weight)², multiplied out.
        residual_squares = event_squares - 2 * shares * products + shares**2 * squares
        heaviest = np.zeros((self.shape[0], 1))
        for cells in self.cells.T:
            np.maximum.at(heaviest[:, 0], cells, weights)
        # The sample may lack a cluster of such rows, and it may be a bad one.
        heavier_by = heaviest * totals / np.where(totals > 0, row_squares, 1)
        residual_squares = residual_squares.clip(min=0)
        sums = SurveySums(
            totals, row_squares, squares, residual_squares, heaviest, heavier_by
        )
        # Rounded, so that equal weights give a whole number.
        counts = effective_count(shares, sums, risk).round(7)
        return shares * counts, counts

    def _add_column(self, cells: Ints, steps: Ints, values: Floats | None) -> Any:
        n_cells, n_bins = self.shape[0], self.shape[1] + 1
        sums = np.bincount(cells * n_bins + steps, values, n_cells * n_bins)
        return sums.reshape(n_cells, n_bins)[:, :-1].cumsum(axis=1, dtype=np.float64)

    def _add_by_person(
        self, cells: Ints, people: Ints, steps: Ints, event_steps: Ints, weights: Floats
    ) -> Any:
        """Sum, over people, their weight², weight * events, and events²."""
        person_in_cell = people.astype(np.int64) * self.shape[0] + cells
        rows = pd.DataFrame({"person": person_in_cell, "cell": cells})
        trials = rows.assign(step=steps, weight=weights, events=0.0)
        events = rows.assign(step=event_steps, weight=0.0, events=weights)
        events = events[event_steps < self.shape[1]]
        table = pd.concat([trials, events], ignore_index=True)
        table = table.sort_values("step", kind="stable")
        after = table.groupby("person", sort=False)[["weight", "events"]].cumsum()
        before = after - table[["weight", "events"]]
        own_cells, own_steps = table[["cell", "step"]].to_numpy().T
        # Each entry adds what it changes in its person's products.
        sums = []
        for a, b in [("weight", "weight"), ("weight", "events"), ("events", "events")]:
            changes = (after[a] * after[b] - before[a] * before[b]).to_numpy()
            sums.append(self._add_column(own_cells, own_steps, changes))
        return np.array(sums)


def measure_coverage(
    calibration: Calibration, rows: Ints, hits: Bools, risk: float = RISK
) -> tuple[float, float]:
    """Return the share of some rows that are covered, and its lower bound."""
    is_missed = ~hits | calibration.has_new_label(rows)
    zeros = np.zeros_like(rows)
    trials = Trials(zeros[:, None], (1, 1), take(calibration.people, rows))
    shares, bounds = [], []
    for weights in row_and_person_weights(calibration, rows):
        n_hits, count = trials.effective_counts(zeros, zeros + is_missed, weights, risk)
        shares.append((n_hits / count).item())
        bounds.append(lower_limit(n_hits / count, count, risk).item())
    return min(shares), min(bounds)
