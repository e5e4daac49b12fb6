"""The Display of each group's coverage and mean set size."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd

from fair_mapie._plotting import COLORS, MARKERS, get_axes_pair
from fair_mapie.inspection._plots.base import ByGroupDisplay, figure_height, name_groups
from fair_mapie.inspection._plots.panels import Marks, draw_panels
from fair_mapie.inspection._statistics.breakdown import Breakdown
from fair_mapie.inspection._statistics.rows import AuditRows
from fair_mapie.inspection._statistics.tables import tabulate

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class GroupMetricsDisplay(ByGroupDisplay):
    """Coverage and mean set size by group, with 95% intervals.

    Parameters
    ----------
    by_group : DataFrame
        As in :class:`Audit`. Without true labels, the share of one-label sets takes the
        place of coverage.

    Attributes
    ----------
    ax_ : ndarray of shape (2,) of matplotlib Axes
        The axes of coverage and of size.
    figure_ : matplotlib Figure
        Their figure.

    Examples
    --------
    >>> from fair_mapie.inspection import GroupMetricsDisplay
    >>> display = GroupMetricsDisplay.from_predictions(
    ...     [0, 1, 1, 0], [{0}, {0, 1}, {0}, {0}], sensitive_features=list("FFMM")
    ... )
    >>> display.by_group["coverage"].tolist()
    [1.0, 0.5]
    """

    def __init__(self, by_group: pd.DataFrame) -> None:
        self.by_group = by_group

    @classmethod
    def _from_rows(cls, rows: AuditRows) -> Self:
        return cls(tabulate(Breakdown.of_attributes(rows)))

    def plot(
        self, ax: Sequence[Axes] | None = None, *, confidence_level: float | None = None
    ) -> Self:
        """Draw the two panels.

        Parameters
        ----------
        ax : sequence of two matplotlib Axes, default=None
            Where to draw. None makes a new figure.
        confidence_level : float, default=None
            If given, a dashed line marks it.

        Returns
        -------
        display : GroupMetricsDisplay
            This Display.
        """
        names = name_groups(self.by_group["count"])
        self.ax_ = get_axes_pair(ax, figsize=(9, figure_height(names)))
        self.figure_ = self.ax_[0].figure

        positions = np.arange(len(names), dtype=float)
        marks = Marks(self.by_group, positions, COLORS[0], MARKERS[0])
        draw_panels(self.ax_, names, [marks], confidence_level)
        for axes in self.ax_:
            axes.grid(axis="y", color="0.9")
        return self
