"""What a fitted partition tells its user: the guarantee, and where rows are too few."""

import warnings
from typing import Any

import numpy as np

from fair_mapie._core.calibration import Calibration
from fair_mapie._core.ranks import rows_needed
from fair_mapie._core.rule import Rule
from fair_mapie._inputs import preview
from fair_mapie._typing import Ints
from fair_mapie.exceptions import SmallCellWarning


def qualify_guarantee(
    where: str, calibration: Calibration, proved_across_folds: bool
) -> str:
    """Add to `where` what the guarantee rests on, and what of it is proved."""
    text = where
    if calibration.people is not None:
        text += ", for new people"
    text += calibration.condition
    if calibration.folds is None:
        return text
    if not proved_across_folds:
        return f"{text}: about the level in practice, but nothing is proved"
    worst = ", ".join(f"{max(0, 2 * level - 1):.4g}" for level in calibration.levels)
    return f"{text}: about the level in practice, and about {worst} at worst"


def warn_of_small_cells(
    rule: Rule, cells: list[Any], counts: Ints, calibration: Calibration
) -> None:
    """Name the cells that have no finite threshold for want of rows."""
    level = calibration.levels.max()
    needed = rows_needed(level)
    unbounded = np.isposinf(rule.target.thresholds).any(axis=1)
    small = np.flatnonzero(unbounded & (counts < needed))
    if not len(small):
        return
    unit = "rows" if calibration.people is None else "people"
    if rule.placement.blind:
        effect = "everyone's set is full, since a blind rule can't tell them apart"
    else:
        effect = "all their labels are always in the set"
    warnings.warn(
        f"{rule.placement.name} needs {needed} {unit} in a cell to set a threshold at "
        f"confidence level {level}. The cell(s) {preview(cells[i] for i in small)} "
        f"have {preview(counts[small])}, so {effect}. Add calibration {unit}, set "
        "cv=5 so that all of them calibrate, or choose coarser cells.",
        SmallCellWarning,
        stacklevel=2,
    )
