"""What a fitted partition tells its user: the guarantee, and where rows are too few."""

import warnings
from typing import Any

import numpy as np

from fair_mapie._core.calibration import Calibration
from fair_mapie._core.ranks import rows_needed
from fair_mapie._core.rule import Rule
from fair_mapie._core.table import ScoreTable
from fair_mapie._inputs import preview
from fair_mapie._typing import Floats, Ints
from fair_mapie.exceptions import SizeCapWarning, SmallCellWarning, UnevenRowsWarning

AT_THE_BOUND = "overall, not at the level but at coverage_bound_, with 95% confidence"


def qualify_guarantee(
    where: str, calibration: Calibration, proved_across_folds: bool
) -> str:
    """Add to `where` what the guarantee rests on, and what of it is proved."""
    text = where
    if calibration.people is not None:
        text += ", for new people, each counting once"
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
    spanning = ""
    if calibration.people is not None:
        spanning = " Someone whose rows lie mostly in other cells counts for less."
    warnings.warn(
        f"{rule.placement.name} needs {needed} {unit} in a cell to set a threshold at "
        f"confidence level {level}. The cell(s) {preview(cells[i] for i in small)} "
        f"have {preview(counts[small])}, so {effect}.{spanning} Add calibration "
        f"{unit}, set cv=5 so that all of them calibrate, or choose coarser cells.",
        SmallCellWarning,
        stacklevel=2,
    )


def warn_of_uneven_rows(
    table: ScoreTable, cells: list[Any], calibration: Calibration
) -> None:
    """Name the cells where so few people carry the rows that rows may be missed."""
    if calibration.people is None:
        return
    level = calibration.levels.max()
    carriers = table.carriers
    # The rank rule leaves room for one new person among all, but the rows would need
    # room for one among the carriers. This is about what they lose by it.
    shortfall = level / (carriers + 1) - level / (table.counts + 1)
    matters = shortfall > (1 - level) / 5
    uneven = np.flatnonzero(matters & (carriers < table.counts / 2))
    if not len(uneven):
        return
    worst = uneven[shortfall[uneven].argmax()]
    warnings.warn(
        "A few people have most of the calibration rows in the cell(s) "
        f"{preview(cells[i] for i in uneven)}. At worst, {table.counts[worst]} people "
        f"weigh like {carriers[worst]:.0f}. New people are covered, but the average "
        "row, which is what the metrics count, may be covered far less. Add people, or "
        "keep a similar number of rows for each.",
        UnevenRowsWarning,
        stacklevel=2,
    )


def warn_if_short(setting: str, reached: float, levels: Floats) -> None:
    """Warn of a size that the user fixed, if it covers less than the level."""
    if reached < levels.max():
        warnings.warn(
            f"{setting} covers {reached:.3f} of the calibration rows, below the "
            f"confidence level {levels.max()}. Raise it, or leave it out so that the "
            "level sets the size.",
            SizeCapWarning,
            stacklevel=2,
        )
