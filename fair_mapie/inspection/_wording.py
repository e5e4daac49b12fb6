"""One sentence for a finding or a verdict, from one template."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fair_mapie._plotting import printable
from fair_mapie._typing import Data
from fair_mapie.inspection._estimates import ALL, OF_DECISIONS, SUBGROUP
from fair_mapie.inspection._gaps import FIGURES, SIZES
from fair_mapie.inspection._rows import AuditRows
from fair_mapie.inspection._subgroups import Subgroup
from fair_mapie.inspection._targets import Target

TITLES = {
    "set_size": "set size",
    "coverage": "coverage",
    "singleton_rate": "the share of one-label sets",
    "label_coverage": "coverage by true label",
    "singleton_error": "the error of one-label sets",
    "label_set_size": "set size by true label",
    "decision_rate": "the rate of each decision",
    "decision_error": "the error of each decision",
    "miss_rate": "the share of each true label's cases that get another decision",
    "coverage_change": "coverage",
}
_STATEMENTS = {
    "coverage": "the set holds the true label {value} of the time",
    "mean_set_size": "the set holds {value} labels on average",
    "singleton_rate": "the set has just one label {value} of the time",
    "singleton_error": "a one-label set is wrong {value} of the time",
    "decision_rate": "the decision is {label} {value} of the time",
    "decision_error": "the decision {label} is wrong {value} of the time",
    "miss_rate": "another decision is made {value} of the time",
    "coverage_change": "coverage changes by {value}",
}
# Where every set is one label or all.
_OF_DECISIONS = {
    "coverage": "the case is decided rightly or referred {value} of the time",
    "mean_set_size": "the case is referred {value} of the time",
    "singleton_error": "a decision is wrong {value} of the time",
}
_DEMANDS = {
    "confidence_level": "{title} should be at least {percent:g}% in every group",
    "max_error": "{title} should be at most {percent:g}% in every group",
    "max_miss": "{title} should be at most {percent:g}% in every group",
    "min_label_coverage": "{title} should be at least {percent:g}%",
    "max_loss": "no {who} should lose over {gap} of {title}",
    "min_ratio": "{title} should be at least {limit:g} times the highest group's",
    "max_gap": "the gap in {title} should be at most {gap}",
}
_OBSTACLES = {
    "no decision": "no such decision is made in any row",
    "no pair": "no two groups can be compared",
    "alone": "no other group has cases like those of {group}",
    "one label": "an attribute is recorded for one true label only",
    "no cases": "a true label has no cases, in all rows or in a group",
    "missing outcomes": "it needs every row's outcome, and some are missing",
    "no outcome": "a group gets a decision of which no outcome is known",
}


@dataclass(frozen=True)
class Wording:
    """Words the estimates of one audit. A `cell` is a record of the long frame."""

    rows: AuditRows
    subgroups: list[Subgroup]

    def finding(self, name: str, cell: Data, other: Data, at_least: float) -> str:
        """State a gap of one kind, with its lower limit."""
        limits = f"a gap of at least {self.amount(name, at_least)}"
        text = self._compare(name, cell, other, limits)
        if name == "decision_rate":
            text += "; their true labels may differ too"
        # `capitalize` would put users' names in lower case.
        return f"{text[0].upper()}{text[1:]}."

    def verdict(self, target: Target) -> str:
        """Say what a target asks, and give the figures that decide it."""
        title = TITLES[target.figure]
        if target.label != ALL:
            label = quote(self.rows.labels[target.label])
            decision = self.decision(target.label)
            title = title.replace("each decision", f"the decision {decision}")
            title = title.replace("each true label's cases", f"the cases of {label}")
            title = title.replace("by true label", f"of {label}")
        elif target.exempt:
            title += ", for the other labels,"
        if (target.argument, target.figure) == ("max_error", "decision_rate"):
            return (
                f"Target {target.verdict}: {title} should be 0, as its cap on errors "
                f"is. It is {target.value:.2%}, or {target.cell['n_rows']:,} rows."
            )
        limit, percent = target.limit, 100 * target.limit
        gap = f"{limit:g} labels" if target.figure in SIZES else f"{percent:g} points"
        who = "whole group or label"
        if self.subgroups:
            who += ", nor any subgroup that was found,"
        fields = {"title": title, "limit": limit, "percent": percent, "gap": gap}
        demand = _DEMANDS[target.argument].format(who=who, **fields)
        return f"Target {target.verdict}: {demand}. {self._evidence(target)}."

    def _evidence(self, target: Target) -> str:
        if target.obstacle is not None:
            group = "" if target.cell is None else self.name_in_stratum(target.cell)
            cause = _OBSTACLES[target.obstacle].format(group=group)
            return f"It can't be checked, as {cause}"
        lead = "The worst case" if target.verdict == "missed" else "The closest call"
        if np.isfinite(target.rows_needed):
            lead = f"It would take about {target.rows_needed:,.0f} rows to tell"
        cell, other = target.cell, target.other_cell
        if np.isnan(cell["value"]):
            decision = self.decision(cell["label"]) or "a label"
            return f"{lead}: {self.name_in_stratum(cell)} never gets {decision} alone"

        low, high = target.interval
        limits = f"{low:.1%} to {high:.1%}"
        if target.argument == "min_ratio":
            limits = f"the lowest ratio is {low:.2f} to {high:.2f}"
        elif target.figure in SIZES:
            limits = f"the largest gap is {low:.2f} to {high:.2f} labels"
        elif target.argument == "max_loss":
            limits = f"{-100 * high:+.1f} to {-100 * low:+.1f}"
        elif target.argument == "max_gap":
            limits = f"the largest gap is {100 * low:.1f} to {100 * high:.1f} points"
        return f"{lead}: {self._compare(target.figure, cell, other, limits)}"

    def _compare(self, name: str, cell: Data, other: Data, limits: str) -> str:
        """Fill in the template, which ends this method."""
        quantity = FIGURES[name].quantity
        conditions = []
        if cell["control"] != ALL:
            conditions.append(_name_key(self.rows.control, cell["control"], True))
        # A decided label is no condition on the cases: the statement itself names it.
        if cell["label"] != ALL and quantity not in OF_DECISIONS:
            conditions.append(f"the true label {self._label(cell)}")
        if quantity == "decision_error" and self.rows.has_outcome is not None:
            conditions.append("an outcome")
        among = f"among cases with {join(conditions)}, " if conditions else ""

        who = f" for {self._name_group(cell)}"
        if other is None and cell["attribute"] == ALL and among:
            who = ""
        elif other is not None and cell["attribute"] == ALL:
            who = f", against {self._value(name, other)} for all labels together"
        elif other is not None:
            who += f", against {self._value(name, other)} for {self._name_group(other)}"
        templates = _STATEMENTS | (_OF_DECISIONS if self.rows.decides_or_defers else {})
        decision = self.decision(cell["label"]) if quantity in OF_DECISIONS else ""
        what = templates[quantity].format(value=self._value(name, cell), label=decision)
        return f"{among}{what}{who} ({limits}, allowing for chance)"

    def _defers(self, name: str) -> bool:
        """Tell whether a size only restates the share deferred, and is told as that."""
        return name in SIZES and self.rows.decides_or_defers

    def _value(self, name: str, cell: Data) -> str:
        if name == "coverage_change":
            return f"{100 * cell['value']:+.1f} points"
        if self._defers(name):
            return f"{(cell['value'] - 1) / (self.rows.outcomes.n_labels - 1):.1%}"
        return f"{cell['value']:.2f}" if name in SIZES else f"{cell['value']:.1%}"

    def amount(self, name: str, difference: float) -> str:
        """Return a gap with its unit."""
        if self._defers(name):
            difference /= self.rows.outcomes.n_labels - 1
        elif name in SIZES:
            digits = ".1g" if 0 < difference < 0.005 else ".2f"
            return f"{difference:{digits}} labels"
        return f"{100 * difference:.1f} points"

    def _label(self, cell: Data) -> str:
        return quote(self.rows.all_labels[cell["label"]])

    def decision(self, label: int) -> str:
        """Quote the decision for a label."""
        return "" if label == ALL else quote(self.rows.decision_names[label])

    def _name_group(self, cell: Data) -> str:
        """Name a cell's group, with its column if that could be one of several."""
        if cell["attribute"] == ALL:
            return "all rows"
        if cell["attribute"] == SUBGROUP:
            return f"the subgroup where {self.subgroups[cell['group']].rule}"
        groups = self.rows.attributes[cell["attribute"]]
        return _name_key(groups, cell["group"], len(self.rows.attributes) > 1)

    def name_affected(self, cell: Data) -> str:
        """Name a group, a true label, a group within one, or a subgroup."""
        if cell["label"] == ALL:
            return self._name_group(cell)
        label = f"the true label {self._label(cell)}"
        if cell["attribute"] == ALL:
            return label
        return f"{self._name_group(cell)} with {label}"

    def name_in_stratum(self, cell: Data) -> str:
        """Name a cell's group, and its control features if there are any."""
        if cell["control"] == ALL:
            return self._name_group(cell)
        control = _name_key(self.rows.control, cell["control"], with_column=True)
        return f"{self._name_group(cell)} with {control}"


def _name_key(groups: Data, code: int, with_column: bool) -> str:
    """Quote a key. A value that isn't text means little without its column."""
    values = groups.key_tuples[code]
    if not with_column and all(isinstance(value, str) for value in values):
        return quote(values)
    pairs = zip(column_names(groups, "the value"), values, strict=True)
    return " and ".join(f"{column} {quote(value)}" for column, value in pairs)


def column_names(groups: Data, if_unnamed: str = "an unnamed column") -> list[str]:
    """Name the columns of an attribute, or of the control features."""
    if groups.names == (None,):
        return [if_unnamed]
    return [printable(n if isinstance(n, str) else f"column {n}") for n in groups.names]


def quote(name: object) -> str:
    """Quote a user's label or group."""
    return f'"{printable(name)}"'


def join(items: Sequence[str], at_most: int | None = None) -> str:
    """List items as in "a, b and c", or "a, b and 5 more"."""
    # A single further item is as quickly named as counted.
    if at_most is not None and len(items) > at_most + 1:
        items = [*items[:at_most], f"{len(items) - at_most:,} more"]
    *others, last = items
    return f"{', '.join(others)} and {last}" if others else last
