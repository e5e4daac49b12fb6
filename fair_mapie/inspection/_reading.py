"""Which sentences an audit's reading has, and in what order."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fair_mapie._typing import Data, Floats
from fair_mapie.inspection._estimates import (
    ALL,
    CHANGE_OF,
    KINDS,
    kind_of,
    select,
    select_affected,
    select_subgroups,
)
from fair_mapie.inspection._gaps import GAP_KINDS, SIZES, Gap, extremes
from fair_mapie.inspection._means import ALPHA, limits
from fair_mapie.inspection._rows import MISSING, AuditRows, missing_share
from fair_mapie.inspection._targets import Target, alone_in_stratum
from fair_mapie.inspection._wording import TITLES, Wording, column_names, join, quote

# An interval that spans more than this share rules out too little to be worth quoting.
UNINFORMATIVE = 0.5
# How much worse than all rows a label must be shown to fare, to be a finding.
_NEGLECT = 0.05
_MAX_NAMED = 3
_VERDICT_ORDER = ["missed", "undecided", "met"]
# A quantity, the sign of its change, and the words for it. The losses come first.
_DIRECTIONS = [
    ("coverage_change", -1, "coverage falls"),
    ("size_change", 1, "the mean set size grows"),
    ("coverage_change", 1, "coverage rises"),
    ("size_change", -1, "the mean set size shrinks"),
]
_USELESS_SETS = {"full_set_rate": "hold every label", "empty_set_rate": "are empty"}


@dataclass(frozen=True)
class Reader:
    """All that an audit's reading is written from."""

    rows: AuditRows
    wording: Wording
    estimates: Data
    overall: pd.Series

    def read(self, gaps: dict[str, list[Gap]], targets: list[Target]) -> list[str]:
        """Return any changes, the verdicts, what is wrong, and what stays open."""
        targets = sorted(targets, key=lambda own: _VERDICT_ORDER.index(own.verdict))
        if self.rows.decides_or_defers:
            # It would repeat the gap in size, which is told as the share deferred.
            gaps = {name: gaps[name] for name in gaps if name != "singleton_rate"}
        return [
            *self._changes(),
            *map(self.wording.verdict, targets),
            *self._faults(),
            *self._missing_outcomes(),
            *self._subgroups(),
            *self._gaps(gaps),
            *self._worst_label("label_coverage", overall="coverage"),
            *self._worst_label("decision_error", overall="singleton_error"),
            self._summary(),
            *self._left_out(),
            *self._doubts(gaps),
        ]

    def _changes(self) -> Iterator[str]:
        """Name the group, the label and the subgroup that lose or gain most."""
        for change, sign, words in _DIRECTIONS:
            cells = select_affected(self.estimates, change)
            if len(cells) == 0:
                continue
            after = select_affected(self.estimates, CHANGE_OF[change])
            parts = list(self._most_changed(change, sign, cells, after["value"]))
            who = f"most for {join(parts)}" if parts else "for nobody, beyond chance"
            yield f"Against the baseline, {words} {who}."

        cells = select(self.estimates, "coverage_change", by_label=True, whole=True)
        after = select(self.estimates, "coverage", by_label=True, whole=True)
        if len(cells) > 0:
            is_group = cells["attribute"] != ALL
            cells, after = cells[is_group], after["value"][is_group]
            for part in self._most_changed("coverage_change", -1, cells, after):
                yield f"Within the groups, coverage falls most for {part}."

    def _most_changed(
        self, change: str, sign: int, cells: Data, after: Floats
    ) -> Iterator[str]:
        """Describe the largest change of each kind of cell, if it is beyond chance."""
        before = np.maximum(after - cells["value"], 0)
        form = ".2f" if change == "size_change" else ".1%"
        # The largest of many changes is large by chance, so they share alpha.
        ends = np.array(limits(cells, ALPHA / len(cells) / len(CHANGE_OF)))
        is_shown = np.all(sign * ends > 0, axis=0)
        for kind in KINDS:
            amounts = sign * cells["value"] * (is_shown & (kind_of(cells) == kind))
            most = amounts.argmax()
            if amounts[most] > 0:
                name = self.wording.name_affected(cells[most])
                yield f"{name} ({before[most]:{form}} to {after[most]:{form}})"

    def _subgroups(self) -> Iterator[str]:
        """State each subgroup that the search confirmed."""
        if self.rows.features is None:
            return
        cells = select_subgroups(self.estimates, "coverage")
        changes = select_subgroups(self.estimates, "coverage_change")["value"]
        _, highs = limits(cells)
        for i, subgroup in enumerate(self.wording.subgroups):
            text = (
                f"Where {subgroup.rule} ({_percent(subgroup.share)} of the cases), "
                f"coverage is {cells['value'][i]:.1%} (at most {highs[i]:.1%}, "
                "allowing for chance)"
            )
            if self.rows.changes:
                text += f"; with the baseline, {cells['value'][i] - changes[i]:z.1%}"
            yield f"{text}."
        if len(cells) == 0:
            yield (
                "The search of the features confirmed no subgroup that fares worse "
                "than the rest, which doesn't prove that there is none."
            )

    def _missing_outcomes(self) -> Iterator[str]:
        """Say what share of each decision has an outcome."""
        if self.rows.has_outcome is None:
            return
        share = np.average(self.rows.has_outcome, weights=self.rows.weights)
        cells = select(self.estimates, "outcome_rate", by_label=True, whole=True)
        cells = cells[(cells["attribute"] == ALL) & (cells["n_rows"] > 0)]
        parts = [f"{share:.1%} of all cases"]
        for cell in cells:
            decision = self.wording.decision(cell["label"])
            parts.append(f"{cell['value']:.1%} of the decisions {decision}")
        yield (
            f"The outcome is known for {join(parts, _MAX_NAMED)}. Errors are among "
            "those, which may be unlike the rest; all other figures are of all cases."
        )

    def _faults(self) -> Iterator[str]:
        """Say what makes the gaps misleading, before any of them is read."""
        rows = self.rows
        for attribute, label in rows.only_recorded_for.items():
            name = join(column_names(rows.attributes[attribute], "given"))
            yield (
                f"The attribute {name} is recorded only for the true label "
                f"{quote(rows.all_labels[label])}, so in its groups any other decision "
                "is always wrong: record it whatever the outcome, or leave it out."
            )
        # A rule that defers is meant to leave hard cases open, even if they are most.
        too_many = 0.9 if rows.decides_or_defers else 0.5
        for quantity, fault in _USELESS_SETS.items():
            if self.overall[quantity] > too_many:
                yield (
                    f"{self.overall[quantity]:.1%} of the sets {fault}, and so say "
                    "nothing: a small gap between such sets is no sign of fairness."
                )
        if rows.outcomes.new_labels:
            share = _percent(rows.outcomes.share_of_new(rows.weights))
            names = join(list(map(quote, rows.outcomes.new_labels)), _MAX_NAMED)
            yield f"{share} of the cases have a label that no set can hold: {names}."

    def _gaps(self, gaps: dict[str, list[Gap]]) -> Iterator[str]:
        """State the largest real gap of each kind, and that of each attribute."""
        real = [gap for own in gaps.values() for gap in own if _is_real(gap)]
        told: set[str | int] = set()
        for gap in sorted(real, key=self._order):
            if not told >= {gap.name, gap.attribute}:
                cells = gap.clearest.worse_and_better(gap.name)
                yield self.wording.finding(gap.name, *cells, gap.clearest.difference)
            told |= {gap.name, gap.attribute}

    def _order(self, gap: Gap) -> tuple[bool, float]:
        """Put the largest first, but the rates of decisions last.

        Even decisions that are always right differ as the groups' true labels do.
        """
        size = self._as_share(gap.name, gap.clearest.difference)
        return gap.name == "decision_rate", -size

    def _as_share(self, name: str, difference: float) -> float:
        """Put a difference in size on the scale of the others, which are shares."""
        if name not in SIZES:
            return difference
        if self.rows.decides_or_defers:
            return difference / (self.rows.outcomes.n_labels - 1)
        # Sets may all be empty.
        return float(difference / max(self.overall["mean_set_size"], 1))

    def _worst_label(self, name: str, overall: str) -> Iterator[str]:
        """State the labels that fare worse than the others, in all groups together."""
        cells = select(self.estimates, GAP_KINDS[name].quantity, True, whole=True)
        cells = cells[cells["attribute"] == ALL]
        if not self.rows.has_truth:
            return
        everyone = select(self.estimates, overall, whole=True)[0]
        # The worst of many labels is bad by chance, so the labels share alpha.
        low, high = limits(cells, ALPHA / len(cells))
        mean = everyone["value"]
        excess = mean - high if overall == "coverage" else low - mean
        # A new label has a sentence of its own.
        excess[np.isnan(excess) | (cells["label"] >= len(self.rows.labels))] = 0
        worst, *rest = np.argsort(-excess, kind="stable")
        if excess[worst] > _NEGLECT:
            yield self.wording.finding(name, cells[worst], everyone, excess[worst])
        others = cells[rest][excess[rest] > _NEGLECT]
        if overall == "coverage" and len(others) > 0:
            parts = [
                f"{quote(self.rows.labels[cell['label']])} ({cell['value']:.1%})"
                for cell in np.sort(others, order="value")
            ]
            yield f"Coverage is also low for the true label(s) {join(parts)}."

    def _summary(self) -> str:
        overall = self.overall
        if self.rows.decides_or_defers:
            share = overall["full_set_rate"]
            return f"Of all {describe_rows(overall)}, {share:.1%} are referred."
        parts = [f"a set holds {overall['mean_set_size']:.2f} labels on average"]
        unknown = "; coverage is unknown without every outcome"
        if self.rows.has_truth:
            parts.append(f"the true label {overall['coverage']:.1%} of the time")
            unknown = ""
        parts.append(f"just one label {overall['singleton_rate']:.1%} of the time")
        return f"Over all {describe_rows(overall)}, {join(parts)}{unknown}."

    def _left_out(self) -> Iterator[str]:
        """Say which rows are in no gap."""
        parts = []
        for groups in [*self.rows.attributes, self.rows.control]:
            if groups is not None and not groups.is_complete.all():
                some = "one or more of " if len(groups.names) > 1 else ""
                share = _percent(missing_share(groups))
                parts.append(f"{some}{join(column_names(groups))} in {share}")
        if parts:
            yield (
                f"Values are missing for {join(parts)} of the rows: those are shown as "
                f"{MISSING}, are outside the gaps, and may differ from the others."
            )
        cells = alone_in_stratum(self.estimates)
        alone = [self.wording.name_in_stratum(cell) for cell in cells]
        if alone:
            yield (
                f"No other group has cases like those of {join(alone, _MAX_NAMED)}, "
                "so no gap includes them: make control_features coarser."
            )

    def _doubts(self, gaps: dict[str, list[Gap]]) -> Iterator[str]:
        """Say how large the kinds of gap without a finding may still be."""
        bounds, unknown = [], []
        for name, own in gaps.items():
            if not own or any(map(_is_real, own)):
                continue
            _, _, (bound, _, _) = extremes(own)
            title = TITLES[name]
            if self.rows.decides_or_defers:
                title = title.replace("set size", "referrals")
                title = title.replace("one-label sets", "decisions")
            if self._as_share(name, bound) < UNINFORMATIVE:
                bounds.append(f"{self.wording.amount(name, bound)} in {title}")
            else:
                unknown.append(title)
        if unknown:
            yield f"There are too few rows to tell the gap in {join(unknown)}."
        if bounds:
            yield f"Gaps that chance can explain may still reach {join(bounds)}."


def _is_real(gap: Gap) -> bool:
    return gap.clearest.difference > 0


def describe_rows(overall: pd.Series) -> str:
    """Count the rows, what `groups` names, and what the weights leave of them."""
    text = f"{overall['count']:,.0f} rows"
    if "people" in overall:
        text += f" of {overall['people']:,.0f} people or clusters"
    if "effective_count" in overall:
        text += f" (weighted, with {overall['effective_count']:,.0f} effective rows)"
    return text


def _percent(share: float) -> str:
    # A few rows in many must not read as none.
    return "<0.1%" if share < 0.001 else f"{share:.1%}"
