"""What a fitted partition tells its user: the guarantee, and where rows are too few."""

import warnings
from math import floor
from typing import Any

import numpy as np

from fair_mapie._core.calibration import Calibration
from fair_mapie._core.ranks import rows_needed
from fair_mapie._core.rule import Rule
from fair_mapie._core.table import ScoreTable
from fair_mapie._inputs.columns import describe_key, preview
from fair_mapie._typing import Bools, Floats, Ints
from fair_mapie.exceptions import SizeCapWarning, SmallCellWarning, UnevenRowsWarning

AT_THE_BOUND = "overall, not at the level but at coverage_bound_, with 95% confidence"


def describe_certainty(where: str, certainty: float | None) -> str:
    """Add to `where` how sure the guarantee is."""
    if certainty is None:
        return where
    return f"{where}, with certainty {certainty} for this calibration"


def describe_design(
    where: str, calibration: Calibration, small_groups: Ints, aims_at_coverage: bool
) -> str:
    """Add to `where` whom the guarantee is for."""
    text = where
    if calibration.people is not None and aims_at_coverage:
        text += ", for new people, each counting once"
    elif calibration.people is not None:
        text += ", approximately, for new people and for their rows"
    if len(calibration.weightings) > 1:
        text += ", for rows like these and, approximately, for the weights' population"
    elif calibration.weights is not None:
        text += ", approximately, for the weights' population"
    if len(calibration.missing_value_groups) and not where.startswith("overall"):
        text += ", among those who answered"
    if calibration.is_new is not None and aims_at_coverage:
        text += ", as far as new labels allow"
    names = [describe_key(calibration.group_keys[group]) for group in small_groups]
    if names:
        text += f", but not in the groups under min_group_size ({'; '.join(names)})"
    if calibration.floors is not None:
        text += ", and for each label at its min_label_coverage"
    return text


def describe_folds(calibration: Calibration, table: ScoreTable, is_proved: bool) -> str:
    """Give the lowest coverage of any cell that Vovk and Wang (2020) allow."""
    if not is_proved or calibration.folds is None:
        return ": about the level in practice, but nothing is proved"
    n_folds = calibration.folds.max() + 1
    bounds = []
    for level in calibration.levels:
        # A cell without a threshold is always covered.
        n = table.effective_counts[table.effective_counts >= rows_needed(level)]
        misses = 2 * (n_folds - 1 + (n + 1) * (1 - level)) / (n + n_folds)
        bound = np.clip(1 - misses.max(initial=0), 0, level)
        bounds.append(f"{floor(100 * bound) / 100:g}")
    return f": about the level in practice, and {', '.join(bounds)} at worst"


def warn_of_small_cells(
    rule: Rule, cells: list[Any], counts: Ints, needed: int, calibration: Calibration
) -> None:
    """Name the cells that have no finite threshold for want of rows."""
    unbounded = np.isposinf(rule.target.thresholds).any(axis=1)
    level = calibration.levels.max()
    target = rule.target
    if target.cells is None or target.counts is None:
        small = _find_small(cells, unbounded & (counts < needed))
    else:
        # Its thresholds are for other cells. Name those only if no group is the cause.
        small = _find_small(cells, counts < needed)
        if not small:
            cells, counts = target.cells, target.counts
            small = _find_small(cells, unbounded & (counts < needed))
    if not small:
        return
    unit = "rows" if calibration.people is None else "people"
    if rule.scorer.blind:
        effect = "everyone's set is full, since a blind rule can't tell them apart"
    else:
        effect = "all their labels are always in the set"
    notes = ""
    if calibration.people is not None:
        notes += " Someone whose rows lie mostly in other cells counts for less."
    if calibration.weights is not None:
        notes += f" With unequal weights, {unit} count for less."
    if calibration.candidates is not None:
        effect += ", as for rows that lack an attribute and so could be there"
    warnings.warn(
        f"{rule.scorer.name} needs {needed} {unit} in a cell to set a threshold at "
        f"confidence level {level}. The cell(s) {preview(cells[i] for i in small)} "
        f"have {preview(counts[small])}, so {effect}.{notes} Add calibration "
        f"{unit}, set cv=5 so that all of them calibrate, or choose coarser cells.",
        SmallCellWarning,
        stacklevel=2,
    )


def _find_small(cells: list[Any], has_too_few: Bools) -> list[int]:
    """Leave out those for a missing value: with too few rows, they fill no set."""
    too_few = np.flatnonzero(has_too_few).tolist()
    return [cell for cell in too_few if not _is_missing_value(cells[cell])]


def _is_missing_value(cell: Any) -> bool:
    """Tell whether a cell is named for a missing value."""
    if isinstance(cell, tuple):
        return any(map(_is_missing_value, cell))
    return cell is None


def warn_of_rare_labels(floor_thresholds: Floats, calibration: Calibration) -> None:
    """Name the labels that have too few rows for a threshold at their floor."""
    rare = [calibration.classes[i] for i in np.flatnonzero(floor_thresholds == np.inf)]
    if rare:
        warnings.warn(
            f"The label(s) {preview(rare)} have too few calibration rows for their "
            "min_label_coverage, so they are in every set. Add rows, or pass a dict "
            "that leaves them out.",
            SmallCellWarning,
            stacklevel=2,
        )


def warn_of_uneven_rows(
    table: ScoreTable, cells: list[Any], calibration: Calibration
) -> None:
    """Name the cells where so few people have the rows that rows may be missed."""
    level = calibration.levels.max()
    even_counts = table.even_counts
    # The rank rule leaves room for one new person among all, but the rows would need
    # room for one among Kish's count of them. This is about what they lose by it.
    shortfall = level / (even_counts + 1) - level / (table.counts + 1)
    matters = shortfall > (1 - level) / 5
    uneven = np.flatnonzero(matters & (even_counts < table.counts / 2))
    if not len(uneven):
        return
    worst = uneven[shortfall[uneven].argmax()]
    warnings.warn(
        "A few people have most of the calibration rows in the cell(s) "
        f"{preview(cells[i] for i in uneven)}. At worst, {table.counts[worst]} people "
        f"weigh like {even_counts[worst]:.0f}. New people are covered, but the average "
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
