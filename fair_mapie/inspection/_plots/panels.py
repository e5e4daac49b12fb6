"""Two panels with the same rows: coverage and mean set size, with their intervals."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd

from fair_mapie._typing import Floats

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D


@dataclass(frozen=True)
class Marks:
    """Cells that are drawn alike: their table, and their positions on the y axis."""

    table: pd.DataFrame
    positions: Floats
    color: str
    marker: str


def draw_panels(
    ax: Sequence[Axes],
    names: list[str],
    series: list[Marks],
    confidence_level: float | None,
) -> list[Line2D]:
    """Draw both panels, in named rows, and return a legend handle for each series."""
    left, right = ax
    if "coverage" in series[0].table:
        _draw_panel(left, names, series, "coverage", "Coverage")
    elif confidence_level is None:
        _draw_panel(left, names, series, "singleton_rate", "One label")
    else:
        raise ValueError("confidence_level can't be drawn without the true labels.")

    handles = _draw_panel(right, names, series, "mean_set_size", "Mean set size")
    right.tick_params(labelleft=False)
    if confidence_level is not None:
        _draw_target(left, confidence_level)
    return handles


def _draw_panel(
    ax: Axes, names: list[str], series: list[Marks], column: str, title: str
) -> list[Line2D]:
    handles = []
    for marks in series:
        means = marks.table[column]
        low = marks.table[f"{column}_ci_low"]
        high = marks.table[f"{column}_ci_high"]
        ax.hlines(marks.positions, low, high, color=marks.color)
        (points,) = ax.plot(
            means, marks.positions, marks.marker, color=marks.color, markersize=5
        )
        handles.append(points)
    # The y axis runs downwards, so that the rows are in the order of the table.
    ax.set(xlabel=f"{title} (95% interval)", ylim=(len(names) - 0.5, -0.5))
    ax.set_yticks(range(len(names)), names)
    ax.locator_params(axis="x", nbins=5)
    return handles


def _draw_target(ax: Axes, confidence_level: float) -> None:
    ax.axvline(confidence_level, color="0.3", linestyle="--", zorder=1)
    ax.annotate(
        f"Target {confidence_level:g}",
        (confidence_level, 1),
        xycoords=("data", "axes fraction"),
        xytext=(0, 3),
        textcoords="offset points",
        ha="center",
    )
