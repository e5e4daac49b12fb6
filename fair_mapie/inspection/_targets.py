"""Whether the sets are shown to meet a target, or to miss it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np
import pandas as pd

from fair_mapie._inputs import check_option, check_real
from fair_mapie._typing import Floats
from fair_mapie.inspection._breakdown import Breakdown
from fair_mapie.inspection._gaps import GAPS, Gap
from fair_mapie.inspection._intervals import ALPHA, Rates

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
    if confidence_level is not None:
        check_real(confidence_level, LEVEL, 0, 1)
    if max_gap is None:
        max_gap = {}
    limits = dict(max_gap) if isinstance(max_gap, Mapping) else {"set_size": max_gap}
    for name, limit in limits.items():
        check_option(name, "A key of max_gap", GAPS)
        # A share of 5 would be meant as 5%, and would accept any gap.
        high = np.inf if GAPS[name][0] == "mean_set_size" else 1
        check_real(limit, f"max_gap for {name}", 0, high, closed="both")
    need_truth = [LEVEL] * (confidence_level is not None) + [
        f"max_gap for {name}" for name in limits.keys() - {"set_size", "singleton_rate"}
    ]
    if need_truth and not has_truth:
        raise ValueError(
            f"{need_truth[0]} can't be checked without the true labels. Pass y_true, "
            "or leave this target out until they are known."
        )
    return limits


def check_level(level: float, breakdowns: Sequence[Breakdown], n_rows: int) -> Check:
    """Hold the coverage of every cell to the level, with simultaneous intervals."""
    cells = [(b, i) for b in breakdowns for i in range(len(b.cells.counts))]
    own = [breakdown.estimate("coverage") for breakdown in breakdowns]
    means = np.concatenate([rates.means for rates in own])
    counts = np.concatenate([rates.counts for rates in own])

    def interval(times: float) -> tuple[Floats, Floats]:
        return Rates(means, times * counts).interval(ALPHA / len(cells))

    def decide(times: float) -> Verdict:
        low, high = interval(times)
        return _verdict(missed=high.min() < level, met=low.min() >= level)

    (low, high), verdict = interval(1), decide(1)
    i = int((high if verdict == "missed" else low).argmin())
    needed = _rows_needed(decide, n_rows)
    return Check(LEVEL, level, means[i], (low[i], high[i]), verdict, needed, cells[i])


def check_gap(name: str, limit: float, gaps: list[Gap], n_rows: int) -> Check:
    """Hold the largest of the attributes' gaps to a limit."""
    check = Check(name, limit, np.nan, (np.nan, np.nan), "undecided", np.nan)
    if not gaps:
        return check

    def interval(times: float) -> tuple[float, float]:
        low, high = np.max([gap.interval_with(times) for gap in gaps], axis=0)
        return low, high

    def decide(times: float) -> Verdict:
        low, high = interval(times)
        return _verdict(missed=low > limit, met=high <= limit)

    return replace(
        check,
        value=max(gap.widest[0] for gap in gaps),
        interval=interval(1),
        verdict=decide(1),
        rows_needed=_rows_needed(decide, n_rows),
    )


def tabulate_checks(checks: Sequence[Check]) -> pd.DataFrame:
    """Return a row for each target."""
    return pd.DataFrame(
        [(c.target, c.value, *c.interval, c.verdict, c.rows_needed) for c in checks],
        [check.name for check in checks],
        ["target", "value", "ci_low", "ci_high", "verdict", "rows_needed"],
    )


def _verdict(missed: bool, met: bool) -> Verdict:
    return "missed" if missed else "met" if met else "undecided"


def _rows_needed(decide: Callable[[float], Verdict], n_rows: int) -> float:
    """Return the rows that would decide if the means stayed, to two digits."""
    too_few, enough = 1.0, float(_MAX_TIMES_THE_ROWS)
    if decide(too_few) != "undecided":
        return np.nan
    if decide(enough) == "undecided":
        return np.inf
    while enough > 1.02 * too_few:
        middle = np.sqrt(too_few * enough)
        if decide(middle) == "undecided":
            too_few = middle
        else:
            enough = middle
    unit = 10 ** max(np.floor(np.log10(enough * n_rows)) - 1, 0)
    return float(np.ceil(enough * n_rows / unit) * unit)
