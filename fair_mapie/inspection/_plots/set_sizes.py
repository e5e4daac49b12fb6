"""The Display of each group's histogram of set sizes."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd

from fair_mapie._plotting import COLORS, get_axes
from fair_mapie._typing import Floats
from fair_mapie.inspection._plots.base import ByGroupDisplay, figure_height, name_groups
from fair_mapie.inspection._statistics.breakdown import Breakdown
from fair_mapie.inspection._statistics.rows import AuditRows
from fair_mapie.inspection._statistics.tables import tabulate_sizes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_BARS = 40


class SetSizeDistributionDisplay(ByGroupDisplay):
    """The share of sets of each size in each group, with the groups' means.

    Parameters
    ----------
    size_counts : DataFrame of shape (n_groups, n_classes + 1)
        As in :class:`Audit`.

    Attributes
    ----------
    ax_ : matplotlib Axes
        The axes.
    figure_ : matplotlib Figure
        Their figure.

    Examples
    --------
    >>> from fair_mapie.inspection import SetSizeDistributionDisplay
    >>> display = SetSizeDistributionDisplay.from_predictions(
    ...     [0, 1, 1, 0], [{0}, {0, 1}, {0}, {0}], sensitive_features=list("FFMM")
    ... )
    >>> display.size_counts.loc["F"].tolist()
    [0, 1, 1]
    """

    def __init__(self, size_counts: pd.DataFrame) -> None:
        self.size_counts = size_counts

    @classmethod
    def _from_rows(cls, rows: AuditRows) -> Self:
        return cls(tabulate_sizes(Breakdown.of_attributes(rows)))

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw one histogram for each group, all to the same scale.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw. None makes a new figure.

        Returns
        -------
        display : SetSizeDistributionDisplay
            This Display.
        """
        counts = self.size_counts.sum(axis=1)
        shares = self.size_counts.div(counts, axis=0).to_numpy()
        largest_size = np.flatnonzero(shares.any(axis=0))[-1]
        sizes = np.arange(largest_size + 1)
        shares = shares[:, sizes]
        mean_sizes = shares @ sizes

        # With many sizes, each bar holds several neighbouring ones.
        sizes_per_bar = math.ceil(len(sizes) / _MAX_BARS)
        first_sizes = sizes[::sizes_per_bar]
        bar_shares = np.add.reduceat(shares, first_sizes, axis=1)
        tallest = bar_shares.max()
        centres = first_sizes + (sizes_per_bar - 1) / 2
        half_width = 0.45 * sizes_per_bar
        edges = np.column_stack([centres - half_width, centres + half_width]).ravel()

        names = name_groups(counts)
        ax = get_axes(ax, figsize=(9, figure_height(names) + 0.4))
        self.ax_ = ax
        self.figure_ = ax.figure

        # Each group has one unit of the y axis, of which its bars fill up to 0.8.
        rows = np.arange(len(names))
        heights = 0.8 * bar_shares / tallest
        for row in rows:
            _draw_histogram(ax, edges, heights[row], baseline=row + 0.4)
        ax.plot(mean_sizes, rows + 0.25, "v", color="black", label="Mean")

        padding = 0.15 * sizes_per_bar
        ax.set_yticks(rows, names)
        ax.set(
            xlabel=f"Set size (the tallest bar is {tallest:.0%} of its group)",
            xlim=(edges[0] - padding, edges[-1] + padding),
            ylim=(len(rows) - 0.5, -0.5),
        )
        ax.locator_params(axis="x", integer=True, nbins=15)
        ax.legend(loc="lower right", bbox_to_anchor=(1, 1), frameon=False, borderpad=0)
        return self


def _draw_histogram(ax: Axes, edges: Floats, heights: Floats, baseline: float) -> None:
    """Draw the bars as one outline: a patch for each bar takes seconds to draw."""
    # The steps are the bars and the spaces between them, in turn. The y axis runs
    # downwards, so a bar's top is less than its baseline.
    steps = np.full(len(edges) - 1, baseline)
    steps[::2] = baseline - heights
    ax.stairs(steps, edges, baseline=baseline, fill=True, color=COLORS[5])
    ax.axhline(baseline, color="0.8", linewidth=0.8)
