"""What a fitted partition tells its user: the guarantee, and where rows are too few."""

import warnings
from math import floor
from typing import Any

import numpy as np

from fair_mapie._core.calibration import Calibration
from fair_mapie._core.ranks import rows_needed
from fair_mapie._core.rule import Rule
from fair_mapie._core.table import ScoreTable
from fair_mapie._inputs import preview
from fair_mapie._typing import Bools, Floats, Ints
from fair_mapie.exceptions import SizeCapWarning, SmallCellWarning, UnevenRowsWarning

AT_THE_BOUND = "overall, not at the level but at coverage_bound_, with 95% confidence"


def qualify_guarantee(where: str, calibration: Calibration, counts: Ints | None) -> str:
    """Add to `where` what the guarantee rests on, and what of it is proved.

    `counts` are those of the cells, or None if nothing is proved for several folds.
    """
    text = where
    if calibration.people is not None:
        text += ", for new people, each counting once"
    if len(calibration.readings) > 1:
        text += ", for rows like these and, approximately, for the weights' population"
    elif calibration.weights is not None:
        text += ", approximately, for the weights' population"
    if len(calibration.stand_ins) and not where.startswith("overall"):
        text += ", among those who answered"
    if calibration.is_new is not None:
        text += ", as far as new labels allow"
    text += calibration.condition
    if calibration.folds is None:
        return text
    if counts is None:
        return f"{text}: about the level in practice, but nothing is proved"
    n_folds = calibration.folds.max() + 1
    bounds = [_bound_with_folds(counts, n_folds, level) for level in calibration.levels]
    worst = ", ".join(f"{floor(100 * bound) / 100:g}" for bound in bounds)
    return f"{text}: about the level in practice, and {worst} at worst"


def _bound_with_folds(counts: Ints, n_folds: int, level: float) -> float:
    """Return the lowest coverage of any cell that Vovk and Wang (2020) allow."""
    # A cell without a threshold is always covered.
    n = counts[counts >= rows_needed(level)]
    misses = 2 * (n_folds - 1 + (n + 1) * (1 - level)) / (n + n_folds)
    return max(0, min(level, 1 - misses.max(initial=0)))


def warn_of_small_cells(
    rule: Rule, cells: list[Any], counts: Ints, calibration: Calibration
) -> None:
    """Name the cells that have no finite threshold for want of rows."""
    level = calibration.levels.max()
    needed = rows_needed(level)
    unbounded = np.isposinf(rule.target.thresholds).any(axis=1)
    target = rule.target
    if target.cells is None or target.counts is None:
        small = _find_small(cells, unbounded & (counts < needed))
    else:
        # Its thresholds are for other cells. Name those only if no group is the cause.
        small = _find_small(cells, unbounded.any() & (counts < needed))
        if not small:
            cells, counts = target.cells, target.counts
            small = _find_small(cells, unbounded & (counts < needed))
    if not small:
        return
    unit = "rows" if calibration.people is None else "people"
    if rule.placement.blind:
        effect = "everyone's set is full, since a blind rule can't tell them apart"
    else:
        effect = "all their labels are always in the set"
    notes = ""
    if calibration.people is not None:
        notes += " Someone whose rows lie mostly in other cells counts for less."
    if calibration.weights is not None:
        notes += f" With unequal weights, {unit} count for less."
    if calibration.possibilities is not None:
        effect += ", as for rows that lack an attribute and so could be there"
    warnings.warn(
        f"{rule.placement.name} needs {needed} {unit} in a cell to set a threshold at "
        f"confidence level {level}. The cell(s) {preview(cells[i] for i in small)} "
        f"have {preview(counts[small])}, so {effect}.{notes} Add calibration "
        f"{unit}, set cv=5 so that all of them calibrate, or choose coarser cells.",
        SmallCellWarning,
        stacklevel=2,
    )


def _find_small(cells: list[Any], has_too_few: Bools) -> list[int]:
    """Leave out the stand-ins: one with too few rows has no say, and fills no set."""
    too_few = np.flatnonzero(has_too_few).tolist()
    return [cell for cell in too_few if not _is_stand_in(cells[cell])]


def _is_stand_in(cell: Any) -> bool:
    """Tell whether a cell is named for a missing value."""
    if isinstance(cell, tuple):
        return any(map(_is_stand_in, cell))
    return cell is None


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
