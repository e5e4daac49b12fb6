"""An audit in sentences, the worst finding first."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from fair_mapie.inspection._report.findings import Findings
from fair_mapie.inspection._report.naming import (
    join_with_and,
    name_group_and_control,
    name_stratum,
)
from fair_mapie.inspection._report.verdicts import describe_check
from fair_mapie.inspection._statistics.breakdown import Breakdown
from fair_mapie.inspection._statistics.gaps import Gap
from fair_mapie.inspection._statistics.intervals import ALPHA
from fair_mapie.inspection._statistics.rows import AuditRows
from fair_mapie.inspection._statistics.targets import LEVEL, Check
from fair_mapie.metrics._outcomes import Quantity

_SMALL_GROUP = 30
_MAX_NAMED_GROUPS = 3
# How far below the overall coverage a label must be shown to lie, to be mentioned.
_NEGLECT = 0.05
_USELESS_SETS: dict[Quantity, str] = {
    "full_set_rate": "hold every label",
    "empty_set_rate": "are empty",
}


def write_reading(
    rows: AuditRows,
    overall: pd.Series,
    by_group: Sequence[Breakdown],
    gaps: dict[str, list[Gap]],
    checks: Sequence[Check],
) -> list[str]:
    """Return what is wrong, then what is known, and then what remains in doubt."""
    decides_or_defers = rows.outcomes.n_labels == 2 and overall["empty_set_rate"] == 0
    findings = Findings(gaps, overall["mean_set_size"], decides_or_defers)

    missed = [check for check in checks if check.verdict == "missed"]
    not_missed = [check for check in checks if check.verdict != "missed"]
    # The verdict on a missed gap describes it, so the findings leave it out.
    told = [findings.clearest(check.name) for check in missed if check.name != LEVEL]

    sentences = [describe_check(check, findings, overall) for check in missed]
    sentences += _useless_sets(overall)
    sentences += findings.proven(already_told=told)
    sentences += _neglected_label(rows, overall)
    sentences += [describe_check(check, findings, overall) for check in not_missed]
    sentences.append(_summary(overall))
    sentences += findings.unproven()
    sentences += _groups_with_useless_sets(by_group, overall)
    sentences += _small_groups(rows, by_group)
    return sentences


def _useless_sets(overall: pd.Series) -> list[str]:
    return [
        f"{overall[quantity]:.1%} of the sets {fault}, and so say nothing. A small "
        "gap between such sets is no sign of fairness."
        for quantity, fault in _USELESS_SETS.items()
        if overall[quantity] > 0.5
    ]


def _neglected_label(rows: AuditRows, overall: pd.Series) -> list[str]:
    """Name a label that the sets fail in all groups alike, which is no gap."""
    if not rows.has_truth:
        return []
    labels = Breakdown.of_everyone(rows, by_label=True)
    coverages = labels.estimate("coverage")
    # The worst of many labels is low by chance, so the labels share alpha.
    _, high = coverages.interval(ALPHA / labels.n_cells)
    worst = int(high.argmin())
    if high[worst] >= overall["coverage"] - _NEGLECT:
        return []
    return [
        f"Labels are not covered alike: {name_stratum(labels, worst)}the set holds "
        f"it only {coverages.means[worst]:.1%} of the time."
    ]


def _summary(overall: pd.Series) -> str:
    who = f"all {overall['count']:,.0f} rows"
    if "people" in overall:
        who += f" of {overall['people']:,.0f} people"
    size = f"{overall['mean_set_size']:.2f} labels on average"
    if "coverage" not in overall:
        return (
            f"Over {who}, a set holds {size}. Without true labels, coverage is unknown."
        )

    text = (
        f"Over {who}, a set holds the true label {overall['coverage']:.1%} of the time "
        f"(likely {overall['coverage_ci_low']:.1%} to "
        f"{overall['coverage_ci_high']:.1%}), and {size}."
    )
    if overall["singleton_rate"] >= 0.01:
        text += (
            f" {overall['singleton_rate']:.1%} of the sets have just one label, and "
            f"{overall['singleton_error']:.1%} of those are wrong."
        )
    return text


def _groups_with_useless_sets(
    by_group: Sequence[Breakdown], overall: pd.Series
) -> list[str]:
    sentences = []
    for quantity, fault in _USELESS_SETS.items():
        # `_useless_sets` has then said it of all rows.
        if overall[quantity] > 0.5:
            continue
        names = []
        for breakdown in by_group:
            cells = np.flatnonzero(breakdown.estimate(quantity).means > 0.5)
            names += [name_group_and_control(breakdown, int(cell)) for cell in cells]

        n_more = len(names) - _MAX_NAMED_GROUPS
        if n_more > 0:
            names = [*names[:_MAX_NAMED_GROUPS], f"{n_more} more groups"]
        if names:
            sentences.append(f"Most sets {fault} for {join_with_and(names)}.")
    return sentences


def _small_groups(rows: AuditRows, by_group: Sequence[Breakdown]) -> list[str]:
    counts = np.concatenate([breakdown.n_units for breakdown in by_group])
    n_small = np.count_nonzero(counts < _SMALL_GROUP)
    if n_small == 0:
        return []
    units = "rows" if rows.people is None else "people"
    return [
        f"{n_small} of the {len(counts)} groups had fewer than {_SMALL_GROUP} "
        f"{units}, which is too few to tell much."
    ]
