"""The audit's statistics as one long frame. Tables, gaps and targets are views of it.

It has a row for each quantity in each cell. A cell is one group's rows, or those of
them that have one true label, or that get one decision. The columns are:

- ``quantity``: a position in `QUANTITIES`.
- ``attribute``, ``control``, ``label`` and ``group``: positions among the keys that
  `AuditRows` holds, or `ALL` where that doesn't divide the rows. Within a quantity and
  an attribute, the cells are sorted by the other three. A subgroup that was found has
  the attribute `SUBGROUP`, and its number as the group.
- ``is_complete``: whether the cell's rows have the attribute and the control features.
- ``n_rows`` and ``n_people``: the size of the cell.
- ``value``, and the other columns of `summarize`, from which `limits` gives an
  interval at any level.

It is a NumPy array of records, which `pandas.DataFrame` takes as it is. An audit slices
it some hundred times, and on a DataFrame that took longer than all the statistics.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fair_mapie._inputs.groups import Groups
from fair_mapie._inputs.people import take
from fair_mapie._typing import Data, Ints
from fair_mapie.inspection._means import Columns, Tally, pool, summarize
from fair_mapie.inspection._rows import AuditRows
from fair_mapie.metrics._cells import Cells
from fair_mapie.metrics._outcomes import NEED_TRUTH

Quantities = Sequence[str]
ALL = -1
SUBGROUP = -2
KINDS = ["group", "label", "subgroup"]
MAX_GROUPS = 1_000
OF_SETS: Quantities = [
    "coverage",
    "mean_set_size",
    "singleton_rate",
    "empty_set_rate",
    "full_set_rate",
    "singleton_error",
]
OF_LABELS = [*OF_SETS, "miss_rate"]
OF_DECISIONS = ("decision_rate", "decision_error", "outcome_rate")
CHANGE_OF = {"coverage_change": "coverage", "size_change": "mean_set_size"}
QUANTITIES = [*OF_LABELS, *OF_DECISIONS, *CHANGE_OF]
_NEED_TRUTH = (*NEED_TRUTH, "coverage_change")
_KEYS = ["quantity", "attribute", "control", "label", "group"]
_COUNTS = ["n_rows", "n_people", "smallest", "largest", "floor", "ceiling"]
_DTYPES: Columns = {"is_complete": bool, **dict.fromkeys(_KEYS + _COUNTS, np.int32)}


@dataclass(frozen=True)
class Breakdown:
    """One way to divide the rows into cells. `keys` has the frame's columns of keys."""

    rows: AuditRows
    keys: Columns
    tally: Tally

    @classmethod
    def of(cls, rows: AuditRows, attribute: int, by_label: bool = False) -> Self:
        """Divide the rows by their control stratum, true label if asked, and group."""
        groups = Groups.of_everyone(rows.n_rows)
        if attribute != ALL:
            groups = rows.attributes[attribute]
        n_labels = len(rows.all_labels) if by_label else 1
        strata = rows.y if by_label else None
        if rows.control is not None:
            first_strata = rows.control.codes.astype(np.int64) * n_labels
            strata = first_strata + rows.y if by_label else first_strata

        cells = Cells.from_rows(groups.codes, strata)
        n_cells = len(cells.counts)
        controls, labels = np.divmod(cells.strata, n_labels)
        is_complete = groups.is_complete[cells.groups]
        if rows.control is not None:
            is_complete &= rows.control.is_complete[controls]
        if not by_label:
            _check_number_of_groups(int(is_complete.sum()), rows)
        keys = {
            "attribute": np.full(n_cells, attribute),
            "control": np.full(n_cells, ALL) if rows.control is None else controls,
            "label": labels if by_label else np.full(n_cells, ALL),
            "group": cells.groups,
            "is_complete": is_complete,
        }
        tally = Tally.of(cells.codes, n_cells, rows.weights, rows.people)
        return cls(rows, keys, tally)

    @property
    def heaviest(self) -> float:
        """The largest weight of a row in a complete cell."""
        weights = self.tally.weight_sums.get("heaviest", 1)
        return float(np.max(weights * self.keys["is_complete"]))

    def estimate_sets(self, quantities: Quantities) -> Iterator[Columns]:
        """Yield the frame's columns for each quantity that the rows allow."""
        rows = self.rows
        cells = self.keys | self.tally.counts
        for quantity in quantities:
            if quantity in _NEED_TRUTH and not rows.has_truth:
                continue
            values, counted = rows.measure(quantity)
            tally = self.tally
            if counted is not None:
                among = np.flatnonzero(counted)
                tally, values = tally.take(among), values[among]
            scale = self._scale_of_sizes() if quantity == "mean_set_size" else {}
            if quantity in CHANGE_OF:
                scale = self._scale_of_changes(quantity, values)
            sums = tally.sums(values)
            pooled = pool(sums, cells["is_complete"])
            means = summarize(sums, pooled, self.heaviest, **scale)
            yield {"quantity": QUANTITIES.index(quantity)} | cells | means

    def by_decision(self) -> tuple[Self, Ints]:
        """Divide the decided rows by their label too, and return each cell's group.

        A group that never gets a label has that cell too: a rate of 0 is a finding.
        """
        rows = self.rows
        n_groups = self.tally.n_cells
        labels, groups = np.divmod(np.arange(len(rows.labels) * n_groups), n_groups)
        order = np.argsort(self.keys["control"][groups], kind="stable")
        labels, groups = labels[order], groups[order]
        keys = {name: codes[groups] for name, codes in self.keys.items()}

        unsorted_cells = rows.decisions * n_groups + self.tally.cells[rows.decided]
        cells = np.argsort(order)[unsorted_cells]
        weights = take(rows.weights, rows.decided)
        people = take(rows.people, rows.decided)
        tally = Tally.of(cells, len(order), weights, people)
        return replace(self, keys=keys | {"label": labels}, tally=tally), groups

    def estimate_decisions(self) -> Iterator[Columns]:
        """Yield the frame's columns for each decision's rate, and for its error."""
        rows = self.rows
        decisions, groups = self.by_decision()
        tally = decisions.tally
        cells = decisions.keys | tally.counts

        # A rate is a mean over the whole group, of an x that is 1 in the cell's rows
        # and 0 in the others. So no table of all rows and labels is needed.
        own = tally.weight_sums
        sums = {term: total[groups] for term, total in self.tally.weight_sums.items()}
        sums["wx"] = sums["wxx"] = own["w"]
        if tally.weights is not None:
            sums["wwx"] = sums["wwxx"] = own["ww"]
            sums["XX"] = own["WW"]
            cluster_weights = self.tally.cluster_weights[rows.decided]
            sums["WX"] = tally.add_up(tally.weights * cluster_weights)
        pooled = pool(sums, cells["is_complete"], cells["label"])
        rates = summarize(sums, pooled, self.heaviest)
        yield {"quantity": QUANTITIES.index("decision_rate")} | cells | rates

        if rows.outcomes.y is None:
            return
        is_wrong = ~rows.outcomes.covered[rows.decided]
        shares = {}
        if rows.has_outcome is not None:
            is_known = rows.has_outcome[rows.decided]
            shares["outcome_rate"] = tally.sums(is_known)
            tally, is_wrong = tally.take(np.flatnonzero(is_known)), is_wrong[is_known]
        shares["decision_error"] = tally.sums(is_wrong)
        for quantity, sums in shares.items():
            means = summarize(sums, pool(sums, cells["is_complete"]), self.heaviest)
            yield {"quantity": QUANTITIES.index(quantity)} | cells | means

    def _scale_of_changes(self, quantity: str, changes: Ints) -> Columns:
        """Return the range of the changes seen, and how far they can reach."""
        seen = int(changes.min()), int(changes.max())
        reach = self.rows.outcomes.n_labels if quantity == "size_change" else 1
        reach = max(reach, -seen[0])
        return {"seen": seen, "floor": -reach, "ceiling": reach}

    def _scale_of_sizes(self) -> Columns:
        """Return the range of the sizes seen, and the size of a full set."""
        sizes = self.rows.outcomes.sizes
        is_complete = self.keys["is_complete"]
        compared = sizes if is_complete.all() else sizes[is_complete[self.tally.cells]]
        smallest = np.where(is_complete, compared.min(initial=sizes.max()), sizes.min())
        largest = np.where(is_complete, compared.max(initial=0), sizes.max())
        seen = smallest.astype(int), largest.astype(int)
        return {"seen": seen, "ceiling": self.rows.outcomes.n_labels}


def _check_number_of_groups(n_groups: int, rows: AuditRows) -> None:
    if n_groups > MAX_GROUPS:
        where = "" if rows.control is None else " within control_features"
        raise ValueError(
            f"sensitive_features has {n_groups:,} groups{where}; the limit is "
            f"{MAX_GROUPS:,}. For an ID or a fine column, pass a coarser one."
        )


def estimate_all(rows: AuditRows) -> Data:
    """Return the frame of an audit."""
    whole = rows if rows.control is None else replace(rows, control=None)
    changes = list(rows.changes)
    of_labels = ["coverage", "mean_set_size", "miss_rate", *changes]
    blocks = _estimate(whole, ALL, [*OF_SETS, *changes], of_labels)
    # Of a group within a label, only a loss of coverage is reported.
    losses = ["coverage_change"] if changes else []
    for attribute in range(len(rows.attributes)):
        if rows.control is None:
            of_labels = [*OF_LABELS, *losses]
            blocks += _estimate(rows, attribute, [*OF_SETS, *changes], of_labels)
            continue
        blocks += _estimate(rows, attribute, OF_SETS, OF_LABELS)
        # A level, a cap or a change concerns whole groups, and not each stratum.
        of_groups = ["coverage", "mean_set_size", *changes]
        of_labels = ["coverage", "miss_rate", *losses]
        blocks += _estimate(whole, attribute, of_groups, of_labels)
    return as_records(blocks)


def _estimate(
    rows: AuditRows, attribute: int, by_group: Quantities, by_label: Quantities
) -> list[Columns]:
    """Return these quantities for one attribute, and those of its decisions."""
    groups = Breakdown.of(rows, attribute)
    blocks = [*groups.estimate_sets(by_group), *groups.estimate_decisions()]
    # Its arrays have an entry for each row, so two at once would raise the peak.
    del groups
    if rows.has_truth:
        blocks += Breakdown.of(rows, attribute, by_label=True).estimate_sets(by_label)
    return blocks


def estimate_sets(rows: AuditRows, by_label: bool = False) -> Data:
    """Return only the part of the frame that one table, by group or label, shows."""
    blocks: list[Columns] = []
    quantities = OF_LABELS if by_label else OF_SETS
    for attribute in range(len(rows.attributes)):
        blocks += Breakdown.of(rows, attribute, by_label).estimate_sets(quantities)
    return as_records(blocks)


def as_records(blocks: list[Columns]) -> Data:
    """Join blocks of columns. A single number stands for all of its block's cells."""
    ends = np.cumsum([len(block["group"]) for block in blocks])
    dtype = [(name, _DTYPES.get(name, float)) for name in blocks[0]]
    records = np.empty(ends[-1], dtype)
    for part, block in zip(np.split(records, ends[:-1]), blocks, strict=True):
        for name, column in block.items():
            part[name] = column
    return records


def select(
    estimates: Data, quantity: str, by_label: bool = False, whole: bool = False
) -> Data:
    """Return one quantity's estimates for the groups, within any control strata.

    With `whole`, they are those of all rows and of the whole groups.
    """
    is_chosen = estimates["quantity"] == QUANTITIES.index(quantity)
    is_chosen &= estimates["attribute"] != SUBGROUP
    cells = estimates[is_chosen & ((estimates["label"] != ALL) == by_label)]
    in_stratum = cells["control"] != ALL
    if whole:
        return cells[~in_stratum]
    return cells[in_stratum if in_stratum.any() else cells["attribute"] != ALL]


def select_affected(estimates: Data, quantity: str) -> Data:
    """Return a quantity for each whole group, each true label and each subgroup."""
    cells = estimates[estimates["quantity"] == QUANTITIES.index(quantity)]
    cells = cells[cells["control"] == ALL]
    # Neither all rows, nor a group within a label.
    cells = cells[(cells["attribute"] == ALL) != (cells["label"] == ALL)]
    return np.concatenate([cells[kind_of(cells) == kind] for kind in KINDS])


def select_subgroups(estimates: Data, quantity: str) -> Data:
    """Return a quantity for each subgroup."""
    is_chosen = estimates["quantity"] == QUANTITIES.index(quantity)
    return estimates[is_chosen & (estimates["attribute"] == SUBGROUP)]


def kind_of(cells: Data) -> Data:
    """Tell which of the `KINDS` each of those cells is."""
    attributes = cells["attribute"]
    return np.select([attributes >= 0, attributes == ALL], KINDS[:2], KINDS[2])


def stratum_of(cells: Data) -> Ints:
    """Number the runs of cells that differ only in their group, and so are compared."""
    keys = cells[["attribute", "control", "label"]]
    starts_stratum = np.ones(len(cells), dtype=bool)
    starts_stratum[1:] = keys[1:] != keys[:-1]
    return np.cumsum(starts_stratum) - 1


def has_partner(cells: Data) -> Data:
    """Tell which cells share their stratum with another of them."""
    strata = stratum_of(cells)
    return np.bincount(strata)[strata] > 1
