"""Sentences on whether the targets are met."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fair_mapie.inspection._report.findings import Findings
from fair_mapie.inspection._report.naming import (
    GAP_TITLES,
    name_group,
    name_label,
    name_stratum,
    start_sentence,
)
from fair_mapie.inspection._statistics.breakdown import Cell
from fair_mapie.inspection._statistics.checks import Check
from fair_mapie.inspection._statistics.gaps import GAP_KINDS
from fair_mapie.inspection._statistics.rows import DECISION_LEVEL
from fair_mapie.inspection._statistics.targets import Target


@dataclass(frozen=True)
class Verdicts:
    """What the wording of an audit's verdicts depends on."""

    findings: Findings
    labels: list[Any]
    overall_coverage: float

    def describe(self, check: Check) -> str:
        """Give the verdict on one target, with the figures behind it."""
        target = check.target
        if check.has_no_decisions:
            return (
                "No such decision is made in any row, so nothing can show that "
                f"{self.demand(target)}."
            )
        if check.cell is None:
            return f"No two groups can be compared to tell if {self.demand(target)}."
        if target.argument == "confidence_level":
            return self._on_level(check, check.cell)
        if target.argument == "max_error":
            return self._on_cap(check, check.cell)
        if target.argument == "min_ratio":
            return self._on_ratio(check)
        return self._on_gap(check)

    def demand(self, target: Target) -> str:
        """Say what a target asks, as a clause."""
        percent = f"{100 * target.limit:g}%"
        if target.argument == "confidence_level":
            return (
                f"in every group the set holds the true label at least {percent} of "
                "the time"
            )
        if target.argument == "max_error":
            decision = "each decision"
            if target.label is not None:
                decision = f"the decision {name_label(self.labels[target.label])}"
            return f"in every group {decision} is wrong at most {percent} of the time"
        if target.argument == "min_ratio":
            return (
                f"{self._share(target)} is in every group at least {target.limit:g} "
                "times that in any other"
            )
        return f"the gap in {GAP_TITLES[target.figure]} is within {_accepted(target)}"

    def _share(self, target: Target) -> str:
        """Name the share that a ratio compares."""
        title = GAP_TITLES[target.figure]
        if target.label is not None:
            which = name_label(self.labels[target.label])
        elif target.exempt:
            which = "each other label"
        else:
            return title
        if target.figure == "label_coverage":
            return f"coverage of {which}"
        return title.replace("each decision", f"deciding {which}")

    def _on_level(self, check: Check, cell: Cell) -> str:
        level = f"{100 * check.target.limit:g}%"
        low, high = check.interval
        who = name_group(cell)
        if check.verdict == "missed":
            text = (
                f"Target missed: the set should hold the true label {level} of the "
                f"time, but for {who} it does so {check.value:.1%} of the time (at "
                f"most {high:.1%}, allowing for chance)."
            )
            if not cell.is_everyone:
                text += f" For all rows it is {self.overall_coverage:.1%}."
            return text
        if check.verdict == "met":
            return (
                f"Target met: {self.demand(check.target)}. The closest call is {who}, "
                f"with {check.value:.1%} (at least {low:.1%}, allowing for chance)."
            )
        return (
            f"No group is shown to miss the target of {level} coverage, but there are "
            f"too few rows to show that all meet it: for {who} it may be anywhere "
            f"from {low:.1%} to {high:.1%}. {_rows_that_would_tell(check)}"
        )

    def _on_cap(self, check: Check, cell: Cell) -> str:
        demand = self.demand(check.target)
        low, high = check.interval
        who = name_group(cell)
        decision = f"the decision {name_label(cell.label)}"
        n_decisions = cell.breakdown.counts[cell.position]
        seen = f"{check.value:.1%} of {n_decisions:,}"

        if check.verdict == "missed":
            return (
                f"Target missed: {decision} should be wrong at most "
                f"{100 * check.target.limit:g}% of the time, but for {who} it is wrong "
                f"in {seen} cases (at least {low:.1%}, allowing for chance)."
            )
        if check.verdict == "met":
            text = (
                f"Target met: {demand}. The closest call is {who}, for which "
                f"{decision} is wrong in {seen} cases (at most {high:.1%}, allowing "
                "for chance)."
            )
            if check.has_absent:
                text += (
                    " Where a group never gets a decision, there is no error to cap."
                )
            return text

        if n_decisions == 0:
            doubt = f"{decision} was never made, which may be chance"
        else:
            times = "once" if n_decisions == 1 else f"{n_decisions:,} times"
            doubt = (
                f"{decision} was made {times}, and its error may be anywhere from "
                f"{low:.1%} to {high:.1%}"
            )
        return (
            f"Too few rows to tell if {demand}. For {who}, {doubt}. "
            f"{_rows_that_would_tell(check)}"
        )

    def _on_ratio(self, check: Check) -> str:
        demand = self.demand(check.target)
        low, high = check.interval
        if check.verdict == "missed":
            return (
                f"Target missed: {self._share(check.target)} should be in every group "
                f"at least {check.target.limit:g} times that in any other. "
                f"{_two_shares(check)} Allowing for chance, the ratio is at most "
                f"{high:.2f}."
            )
        if check.verdict == "met":
            return (
                f"Target met: {demand}. {_two_shares(check)} Allowing for chance, no "
                f"ratio is below {low:.2f}."
            )
        return (
            f"Too few rows to tell if {demand}: the lowest ratio may be anywhere from "
            f"{low:.2f} to {high:.2f}. {_two_shares(check)} "
            f"{_rows_that_would_tell(check)}"
        )

    def _on_gap(self, check: Check) -> str:
        name = check.target.figure
        gap = f"the gap in {GAP_TITLES[name]}"
        limit = _accepted(check.target)
        if check.verdict == "missed":
            finding = self.findings.describe(self.findings.clearest(name))
            return f"Target missed: {gap} is above {limit}. {finding}"

        scale, digits = (1, 3) if GAP_KINDS[name].is_size else (100, 1)
        low, high = [f"{scale * bound:.{digits}f}" for bound in check.interval]
        is_informative = self.findings.is_informative(name, check.interval[1])
        if check.verdict == "met":
            bound = f"at most {high}, " if is_informative else ""
            return f"Target met: {gap} is {bound}within {limit}."
        span = f": it may be anywhere from {low} to {high}" if is_informative else ""
        return (
            f"Too few rows to tell if {gap} is within {limit}{span}. "
            f"{_rows_that_would_tell(check)}"
        )


def _accepted(target: Target) -> str:
    if not GAP_KINDS[target.figure].is_size:
        amount, unit = 100 * target.limit, "point"
    else:
        amount, unit = target.limit, "label"
    plural = "" if amount == 1 else "s"
    return f"the accepted {amount:g} {unit}{plural}"


def _two_shares(check: Check) -> str:
    """Quote the two shares that decide the verdict on a ratio."""
    lower, higher = check.cell, check.other_cell
    if lower is None or higher is None:
        return ""
    figure = check.target.figure
    quantity = GAP_KINDS[figure].quantity
    subject = "it"
    if GAP_KINDS[figure].within == DECISION_LEVEL and check.target.label is None:
        decision = f"deciding {name_label(lower.label)}"
        subject = GAP_TITLES[figure].replace("each decision", decision)
    return start_sentence(
        f"{name_stratum(lower)}{subject} is {lower.mean(quantity):.1%} for "
        f"{name_group(lower)}, against {higher.mean(quantity):.1%} for "
        f"{name_group(higher)}."
    )


def _rows_that_would_tell(check: Check) -> str:
    if np.isinf(check.rows_needed):
        return "The figures are too near the target for more rows to be likely to tell."
    return (
        f"If the figures stay, about {check.rows_needed:,.0f} rows in all would tell."
    )
