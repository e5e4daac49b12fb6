"""The sets of exactly one label, which decide a case, by that label and by group."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from fair_mapie._inputs import Groups
from fair_mapie._inputs.people import take
from fair_mapie._typing import Bools, Data, Floats, Ints
from fair_mapie.inspection._statistics.breakdown import (
    BaseBreakdown,
    Breakdown,
    PeopleInCells,
    find_people,
)
from fair_mapie.inspection._statistics.intervals import Rates, effective_counts
from fair_mapie.inspection._statistics.rows import DECISION_LEVEL
from fair_mapie.inspection._statistics.weights import (
    NO_EFFECT,
    CellWeights,
    DesignEffect,
    design_effect,
    design_effects_of_shares,
)
from fair_mapie.metrics._cells import Cells
from fair_mapie.metrics._outcomes import Quantity


class DecisionBreakdown(BaseBreakdown):
    """A cell for each label and each of the `whole` groups. It counts the decisions.

    A group that never gets a label has that cell too, since a rate of 0 is a finding.
    Here ``singleton_rate`` is the share of the whole group that gets the cell's label
    alone, and ``singleton_error`` the share of those that are wrong.
    """

    def __init__(self, whole: Breakdown) -> None:
        super().__init__(whole.rows)
        self._whole = whole
        labels = self.rows.labels
        decided = self.rows.decided

        # Every pair of a label and a whole group, then sorted by stratum.
        pairs = np.arange(len(labels) * whole.n_cells)
        label_of_pair, whole_of_pair = np.divmod(pairs, whole.n_cells)
        control_of_pair = whole.cells.strata[whole_of_pair]
        stratum_of_pair = control_of_pair * len(labels) + label_of_pair
        pair_of_cell = np.argsort(stratum_of_pair, kind="stable")
        cell_of_pair = np.argsort(pair_of_cell)

        whole_of_decision = whole.cells.codes[decided.rows]
        pair_of_decision = decided.labels * whole.n_cells + whole_of_decision
        self.cell_of_decision = cell_of_pair[pair_of_decision]
        self._whole_of_cell = whole_of_pair[pair_of_cell]
        self.label_of_cell = label_of_pair[pair_of_cell]

        self._shared_strata = stratum_of_pair[pair_of_cell]
        self.counts = np.bincount(self.cell_of_decision, minlength=len(pairs))
        self.label = Groups(self.label_of_cell, labels, (DECISION_LEVEL,))
        self.group = whole.group.take(self._whole_of_cell)
        if whole.control is not None:
            self.control = whole.control.take(self._whole_of_cell)

    @property
    def group_weights(self) -> Floats:
        """The weight of each cell's whole group, or else its number of rows."""
        return self._whole.cells.add_up(self.rows.weights)[self._whole_of_cell]

    @cached_property
    def error_effect(self) -> DesignEffect:
        """The design effect that the weights have on the error of all decisions."""
        if self._weights is None:
            return NO_EFFECT
        compared = self.is_complete[self.cell_of_decision]
        return design_effect(
            self._is_wrong[compared], self._weights[compared], self._whole.heaviest
        )

    def true_share(self, cell: int) -> float:
        """Return the share of a cell's whole group whose true label is the cell's."""
        in_group = self._whole.cells.codes == self._whole_of_cell[cell]
        is_true = self.rows.true_labels().codes[in_group] == self.label_of_cell[cell]
        weights = None if self.rows.weights is None else self.rows.weights[in_group]
        return float(np.average(is_true, weights=weights))

    @cached_property
    def _weights(self) -> Floats | None:
        """The weight of each decision."""
        if self.rows.weights is None:
            return None
        return self.rows.weights[self.rows.decided.rows]

    @cached_property
    def _is_wrong(self) -> Bools:
        return ~self.rows.outcomes.covered[self.rows.decided.rows]

    @cached_property
    def _decided_weights(self) -> Floats:
        """The weight of each cell's decisions, or else their number."""
        if self._weights is None:
            return self.counts.astype(float)
        return self._add_up(self.cell_of_decision, self._weights)

    def _estimate(self, quantity: Quantity) -> Rates:
        if quantity == "singleton_rate":
            return self._rates()
        return self._errors()

    def _rates(self) -> Rates:
        n_rows = self.group_weights
        rates = Rates(self._decided_weights / n_rows, n_rows)
        people = self._whole.people
        if people is None:
            return rates

        # All of a group's people count, also those who never get the label.
        person_rows = people.by_person.add_up(self.rows.weights)
        squared_rows = people.by_cell.add_up(person_rows**2)[self._whole_of_cell]
        weights = self._whole.weights
        return self._discount(
            rates,
            person_sums=self._by_person.add_up(self._weights),
            person_counts=self._rows_of_deciders(people, person_rows),
            squared_counts=squared_rows,
            weights=None if weights is None else weights.take(self._whole_of_cell),
            overall_effect=self._rate_effects(),
        )

    def _rate_effects(self) -> DesignEffect:
        """Return the design effect on the rate of each cell's label, in all rows."""
        if self.rows.weights is None or self._weights is None:
            return NO_EFFECT
        weights = self.rows.weights[self._whole.compared_rows]
        everyone = CellWeights.of(np.zeros(len(weights), dtype=np.intp), 1, weights)
        compared = self.is_complete[self.cell_of_decision]
        labels = self.rows.decided.labels[compared]
        by_label = CellWeights.of(
            labels, len(self.rows.labels), self._weights[compared]
        )
        return design_effects_of_shares(by_label, everyone, self.label_of_cell)

    def _errors(self) -> Rates:
        wrong: Data = self._is_wrong
        weights = None
        if self._weights is not None:
            wrong = wrong * self._weights
            weights = CellWeights.of(self.cell_of_decision, self.n_cells, self._weights)
        n_wrong = self._add_up(self.cell_of_decision, wrong)
        # A cell without decisions has no error rate: its mean is NaN.
        with np.errstate(invalid="ignore"):
            errors = Rates(n_wrong / self._decided_weights, self._decided_weights)
        if self._whole.people is None:
            return errors

        person_counts = self._by_person.add_up(self._weights)
        return self._discount(
            errors,
            person_sums=self._by_person.add_up(wrong),
            person_counts=person_counts,
            squared_counts=self._add_up(self._by_person.strata, person_counts**2),
            weights=weights,
            overall_effect=self.error_effect,
        )

    @cached_property
    def _by_person(self) -> Cells:
        """Each person's decisions within a cell."""
        people = take(self.rows.people, self.rows.decided.rows)
        return find_people(people, self.cell_of_decision)

    def _rows_of_deciders(self, people: PeopleInCells, person_rows: Floats) -> Floats:
        """Return how many rows in their whole group the people of `_by_person` have."""
        person_of_decision = people.by_person.codes[self.rows.decided.rows]
        rows_of_person = person_rows[person_of_decision]
        # It is the same for all of a person's decisions, so their mean gives it.
        return self._by_person.add_up(rows_of_person) / self._by_person.counts

    def _discount(
        self,
        rates: Rates,
        person_sums: Floats,
        person_counts: Floats,
        squared_counts: Floats,
        weights: CellWeights | None,
        overall_effect: DesignEffect,
    ) -> Rates:
        """Return the rates with as many rows as their people and weights are worth."""
        # The sum of (sum - mean * count)², multiplied out. Only the last term involves
        # people without a decision in the cell, so no table of all people and labels
        # is needed.
        cells = self._by_person.strata
        squared_residuals = (
            self._add_up(cells, person_sums**2)
            - 2 * rates.means * self._add_up(cells, person_sums * person_counts)
            + rates.means**2 * squared_counts
        )
        counts = effective_counts(
            rates, squared_residuals, squared_counts, weights, overall_effect
        )
        return replace(rates, counts=counts)

    def _add_up(self, cells: Ints, values: Data) -> Floats:
        return np.bincount(cells, weights=values, minlength=self.n_cells).astype(float)
