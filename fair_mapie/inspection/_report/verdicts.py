"""Sentences on whether the targets are met."""

import numpy as np
import pandas as pd

from fair_mapie.inspection._report.findings import Findings
from fair_mapie.inspection._report.naming import GAP_TITLES, name_group
from fair_mapie.inspection._statistics.breakdown import Breakdown
from fair_mapie.inspection._statistics.gaps import GAP_KINDS
from fair_mapie.inspection._statistics.targets import Check


def describe_check(check: Check, findings: Findings, overall: pd.Series) -> str:
    """Give the verdict on one target, with the figures behind it."""
    if check.cell is None:
        return _gap_verdict(check, findings)
    breakdown, cell = check.cell
    return _level_verdict(check, breakdown, cell, overall)


def _gap_verdict(check: Check, findings: Findings) -> str:
    if GAP_KINDS[check.name].is_size:
        unit, scale, digits = "labels", 1, 3
    else:
        unit, scale, digits = "points", 100, 1
    gap = f"the gap in {GAP_TITLES[check.name]}"
    limit = f"the accepted {scale * check.target:g} {unit}"

    if check.verdict == "missed":
        finding = findings.describe(findings.clearest(check.name))
        return f"Target missed: {gap} is above {limit}. {finding}"
    if np.isnan(check.value):
        return f"No two groups can be compared to tell if {gap} is within {limit}."

    low, high = [f"{scale * bound:.{digits}f}" for bound in check.interval]
    if check.verdict == "met":
        return f"Target met: {gap} is at most {high}, within {limit}."
    return (
        f"Too few rows to tell if {gap} is within {limit}: it may be anywhere "
        f"from {low} to {high}. {_rows_that_would_tell(check)}"
    )


def _level_verdict(
    check: Check, breakdown: Breakdown, cell: int, overall: pd.Series
) -> str:
    level = f"{100 * check.target:g}%"
    low, high = check.interval
    is_everyone = breakdown.cells.counts[cell] == overall["count"]
    who = "all rows" if is_everyone else name_group(breakdown, cell)

    if check.verdict == "missed":
        text = (
            f"Target missed: the set should hold the true label {level} of the "
            f"time, but for {who} it does so {check.value:.1%} of the time (at "
            f"most {high:.1%}, allowing for chance)."
        )
        if not is_everyone:
            text += f" For all rows it is {overall['coverage']:.1%}."
        return text
    if check.verdict == "met":
        return (
            "Target met: in every group the set holds the true label at least "
            f"{level} of the time, allowing for chance."
        )
    return (
        f"No group is shown to miss the target of {level} coverage, but there are "
        f"too few rows to show that all meet it: for {who} it may be anywhere "
        f"from {low:.1%} to {high:.1%}. {_rows_that_would_tell(check)}"
    )


def _rows_that_would_tell(check: Check) -> str:
    if np.isinf(check.rows_needed):
        return "The figures are too near the target for more rows to be likely to tell."
    return (
        f"If the figures stay, about {check.rows_needed:,.0f} rows in all would tell."
    )
