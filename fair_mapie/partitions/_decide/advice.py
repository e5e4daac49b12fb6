"""Say why a label is never decided, and what would help."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from fair_mapie._inputs import describe_key
from fair_mapie._typing import Bools, Floats
from fair_mapie.exceptions import DeferralWarning
from fair_mapie.partitions._decide.cases import Tally
from fair_mapie.partitions._decide.search import upper_bounds

_MAX_EXPLAINED = 3
# How many times the present rows are tried, as advice.
_MULTIPLES = (2, 3, 5, 10, 20, 50, 100)


@dataclass(frozen=True)
class Blocked:
    """A label that some groups can't be given, with the rows that were tested."""

    label: Any
    cap: float
    tally: Tally
    is_blocked: Bools


def warn_of_blocked(
    blocked: list[Blocked], groups: list[Any], certainty: float, shared: bool
) -> None:
    """Give one warning for all labels."""
    if not blocked:
        return
    shown = blocked[:_MAX_EXPLAINED]
    sentences = [_explain(own, groups, certainty, shared) for own in shown]
    if len(blocked) > len(shown):
        sentences.append(f"In all, {len(blocked)} labels are deferred in this way.")
    if len(groups) > 1:
        sentences.append("Merging groups, or guarantee='marginal', promises less.")
    warnings.warn(" ".join(sentences), DeferralWarning, stacklevel=2)


def _explain(
    blocked: Blocked, groups: list[Any], certainty: float, shared: bool
) -> str:
    # The advice picks the best of many thresholds, so it leaves room for that luck.
    strict = 1 - (1 - certainty) / 10
    tally = blocked.tally
    candidates = np.flatnonzero(blocked.is_blocked)
    wrong, decided = tally.wrong[candidates], tally.decided[candidates]
    bounds = upper_bounds(wrong, decided, strict)
    worst = bounds.min(axis=1).argmax()
    lowest_cap = bounds.max(axis=0).min() if shared else bounds[worst].min()

    whose = "its error"
    if len(groups) > 1:
        whose += f" in the group {describe_key(groups[candidates[worst]])}"
    where = "never decided"
    if not blocked.is_blocked.all():
        where += f" in {len(candidates)} of the {len(groups)} groups"
    cause = (
        f"The label {blocked.label!r} is {where}, because {whose} can't be shown to be "
        f"within {blocked.cap:.3g}."
    )
    n_rows = int(decided[worst, -1])
    if n_rows == 0:
        return f"{cause} No tested row there has it as the top label: add such rows."

    ways_out = []
    multiple = _multiple_needed(wrong[worst], decided[worst], blocked.cap, strict)
    if multiple is None:
        ways_out.append("a better model")
    else:
        ways_out.append(f"about {multiple * n_rows:,} such rows")
    if lowest_cap < 0.99:
        ways_out.append(f"a cap of about {lowest_cap:.2g}")
    return (
        f"{cause} It is the top label of {n_rows:,} tested rows there. That takes "
        f"{', or '.join(ways_out)}."
    )


def _multiple_needed(
    wrong: Floats, decided: Floats, cap: float, certainty: float
) -> int | None:
    """Return how many times these rows would pass, if they erred as often."""
    # Thresholds that decide few rows would promise too much by luck.
    steady = decided >= decided[-1] / 4
    for multiple in _MULTIPLES:
        bounds = upper_bounds(multiple * wrong, multiple * decided, certainty)
        if bounds[steady].min() <= cap:
            return multiple
    return None
