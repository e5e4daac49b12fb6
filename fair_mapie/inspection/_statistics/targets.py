"""Whether the sets are shown to meet a target, or to miss it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from fair_mapie._inputs import check_option, check_real
from fair_mapie._typing import Floats
from fair_mapie.inspection._statistics.breakdown import Breakdown
from fair_mapie.inspection._statistics.gaps import GAP_KINDS, Gap, widest_of
from fair_mapie.inspection._statistics.intervals import ALPHA, Rates
from fair_mapie.inspection._statistics.rows import AuditRows

Verdict: TypeAlias = Literal["missed", "undecided", "met"]
LEVEL = "confidence_level"
_MAX_TIMES_THE_ROWS = 10_000


@dataclass(frozen=True)
class Check:
    """A target, the figure that is held to it, and the verdict.

    For the level, `cell` is the group that the figure is of.
    """

    name: str
    target: float
    value: float
    interval: tuple[float, float]
    verdict: Verdict
    rows_needed: float
    cell: tuple[Breakdown, int] | None = None


def read_targets(
    confidence_level: float | None,
    max_gap: float | Mapping[str, float] | None,
    has_truth: bool,
) -> dict[str, float]:
    """Return the accepted size of each kind of gap, having checked both targets."""
    need_truth = []
    if confidence_level is not None:
        check_real(confidence_level, LEVEL, 0, 1)
        need_truth.append(LEVEL)

    if max_gap is None:
        max_gap = {}
    limits = dict(max_gap) if isinstance(max_gap, Mapping) else {"set_size": max_gap}
    for name, limit in limits.items():
        check_option(name, "A key of max_gap", GAP_KINDS)
        kind = GAP_KINDS[name]
        # A share of 5 would be meant as 5%, and would accept any gap.
        largest = np.inf if kind.is_size else 1
        check_real(limit, f"max_gap for {name}", 0, largest, closed="both")
        if kind.needs_truth:
            need_truth.append(f"max_gap for {name}")

    if need_truth and not has_truth:
        raise ValueError(
            f"{need_truth[0]} can't be checked without the true labels. Pass y_true, "
            "or leave this target out until they are known."
        )
    return limits


def check_level(level: float, everyone: Breakdown, rows: AuditRows) -> Check:
    """Hold all rows and each group to the level, with simultaneous intervals."""
    # Coverage is promised to whole groups, and not within the control strata.
    breakdowns = [everyone, *Breakdown.of_attributes(rows.without_control())]
    cells = [
        (breakdown, cell)
        for breakdown in breakdowns
        for cell in range(breakdown.n_cells)
    ]
    coverages = [breakdown.estimate("coverage") for breakdown in breakdowns]
    means = np.concatenate([rates.means for rates in coverages])
    counts = np.concatenate([rates.counts for rates in coverages])

    def interval_with(times_the_rows: float) -> tuple[Floats, Floats]:
        return Rates(means, times_the_rows * counts).interval(ALPHA / len(cells))

    def verdict_with(times_the_rows: float) -> Verdict:
        low, high = interval_with(times_the_rows)
        if high.min() < level:
            return "missed"
        return "met" if low.min() >= level else "undecided"

    verdict = verdict_with(1)
    low, high = interval_with(1)
    # Report the cell that most clearly misses, or else the one most in doubt.
    worst = int(high.argmin() if verdict == "missed" else low.argmin())
    return Check(
        name=LEVEL,
        target=level,
        value=means[worst],
        interval=(low[worst], high[worst]),
        verdict=verdict,
        rows_needed=_rows_needed(verdict_with, rows.n_rows),
        cell=cells[worst],
    )


def check_gap(name: str, limit: float, gaps: Sequence[Gap], n_rows: int) -> Check:
    """Hold the largest of the attributes' gaps to a limit."""
    if not gaps:
        return Check(
            name=name,
            target=limit,
            value=np.nan,
            interval=(np.nan, np.nan),
            verdict="undecided",
            rows_needed=np.nan,
        )

    def interval_with(times_the_rows: float) -> tuple[float, float]:
        intervals = [gap.interval_with(times_the_rows) for gap in gaps]
        low, high = np.max(intervals, axis=0)
        return low, high

    def verdict_with(times_the_rows: float) -> Verdict:
        low, high = interval_with(times_the_rows)
        if low > limit:
            return "missed"
        return "met" if high <= limit else "undecided"

    return Check(
        name=name,
        target=limit,
        value=widest_of(gaps).widest.difference,
        interval=interval_with(1),
        verdict=verdict_with(1),
        rows_needed=_rows_needed(verdict_with, n_rows),
    )


def _rows_needed(verdict_with: Callable[[float], Verdict], n_rows: int) -> float:
    """Return the rows that would decide if the means stayed, to two digits.

    That is NaN if the present rows decide, and infinite if far more would not.
    """
    too_few = 1.0
    enough = float(_MAX_TIMES_THE_ROWS)
    if verdict_with(too_few) != "undecided":
        return np.nan
    if verdict_with(enough) == "undecided":
        return np.inf

    # Bisect the multiple of the present rows on a log scale, to within 2%.
    while enough > 1.02 * too_few:
        middle = np.sqrt(too_few * enough)
        if verdict_with(middle) == "undecided":
            too_few = middle
        else:
            enough = middle
    return _round_up_to_two_digits(enough * n_rows)


def _round_up_to_two_digits(count: float) -> float:
    n_digits = np.floor(np.log10(count)) + 1
    unit = 10 ** max(n_digits - 2, 0)
    return float(np.ceil(count / unit) * unit)
