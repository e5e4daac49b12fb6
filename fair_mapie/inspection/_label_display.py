"""The Display with a row for each true label, and a marker for each group."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import cycle
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from fair_mapie._plotting import COLORS, MARKERS, get_axes_pair, plain_text
from fair_mapie._typing import Ints
from fair_mapie.inspection._breakdown import LABEL_LEVEL, Breakdown, tabulate
from fair_mapie.inspection._group_displays import ByGroupDisplay, draw_panels
from fair_mapie.inspection._rows import AuditRows

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class LabelMetricsDisplay(ByGroupDisplay):
    """Coverage and mean set size by true label and group, with 95% intervals.

    Parameters
    ----------
    by_label : DataFrame
        As in :class:`Audit`, or one attribute's part of it.

    Attributes
    ----------
    ax_ : ndarray of shape (2,) of matplotlib Axes
        The axes of coverage and of size.
    figure_ : matplotlib Figure
        Their figure.

    Examples
    --------
    >>> from fair_mapie.inspection import LabelMetricsDisplay
    >>> display = LabelMetricsDisplay.from_predictions(
    ...     [0, 1, 1, 0], [{0}, {0, 1}, {0}, {0}], sensitive_features=list("FFMM")
    ... )
    >>> display.by_label["coverage"].loc[1].to_dict()
    {'F': 1.0, 'M': 0.0}
    """

    def __init__(self, by_label: pd.DataFrame) -> None:
        self.by_label = by_label

    @classmethod
    def _from_rows(cls, rows: AuditRows) -> Self:
        if rows.outcomes.y is None:
            raise ValueError("A plot by true label needs y_true; got None.")
        return cls(tabulate(Breakdown.of_attributes(rows, by_label=True)))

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
        display : LabelMetricsDisplay
            This Display.
        """
        (rows, labels), (series, groups) = rows_and_series(self.by_label)
        names = [plain_text(label, 24) for label in labels]
        legend = [plain_text(group, 24) for group in groups]
        n_lines = 1 + max(name.count("\n") for name in names)
        row_height = 0.15 + max(0.1 * len(groups), 0.17 * n_lines)
        legend_height = sum(0.08 + 0.17 * (1 + name.count("\n")) for name in legend)
        height = 1 + max(len(names) * row_height, legend_height, 1)
        self.ax_ = get_axes_pair(ax, (9, height))
        self.figure_ = self.ax_[0].figure
        places = rows + 0.8 * ((series + 0.5) / len(groups) - 0.5)
        marks = [
            (self.by_label[series == i], places[series == i], color, marker)
            for i, color, marker in zip(
                range(len(groups)), cycle(COLORS), cycle(MARKERS)
            )
        ]
        handles = draw_panels(self.ax_, names, marks, confidence_level)
        for axes in self.ax_:
            for row in range(1, len(names), 2):
                axes.axhspan(row - 0.5, row + 0.5, color="0.95", zorder=0)
        self.ax_[0].set_ylabel("True label")
        self.ax_[1].legend(
            handles,
            legend,
            title=plain_text(tuple(self.by_label.index.names[len(labels[0]) :]), 24),
            loc="upper left",
            bbox_to_anchor=(1, 1),
            frameon=False,
        )
        return self


def rows_and_series(by_label: pd.DataFrame) -> list[tuple[Ints, list[tuple[Any, ...]]]]:
    """Split the index after the true label, and give each half's codes and keys."""
    index = by_label.index
    halves: list[tuple[Ints, list[tuple[Any, ...]]]] = []
    split = index.names.index(LABEL_LEVEL) + 1
    for levels in (range(split), range(split, index.nlevels)):
        codes = np.column_stack([index.codes[level] for level in levels])
        distinct, inverse = np.unique(codes, axis=0, return_inverse=True)
        values = (
            index.levels[i][own] for i, own in zip(levels, distinct.T, strict=True)
        )
        halves.append((inverse.ravel(), list(zip(*values, strict=True))))
    return halves
