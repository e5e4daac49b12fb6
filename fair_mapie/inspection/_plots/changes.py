"""The Display of who gains and who loses against a baseline."""

from collections.abc import Sequence
from itertools import cycle
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils import check_scalar

from fair_mapie._plotting import COLORS, check_axes, legend_height, plain_text
from fair_mapie._typing import Axes

_NAME_WIDTH = 36
# A triangle would pass for the head of an arrow.
_MARKERS = "osXDP"


class ChangeDisplay:
    """An arrow for each group, subgroup and true label, from the baseline to the sets.

    It starts at a marker, in the plane of mean set size and coverage. Up and to the
    left is a gain. It is dotted if both of its 95% intervals allow for no change.

    Parameters
    ----------
    changes : DataFrame
        As in :class:`Audit`, or some of its rows.

    Attributes
    ----------
    ax_ : ndarray of shape (n_panels,) of matplotlib Axes
        A panel for the groups and subgroups, and one for the labels, if there are any.
    figure_ : matplotlib Figure
        Their figure.

    Examples
    --------
    >>> from fair_mapie.inspection import ChangeDisplay, audit
    >>> before, after = [{0}, {0}, {0}, {1}], [{0}, {0, 1}, {0}, {1}]
    >>> result = audit(
    ...     [0, 1, 0, 1], after, sensitive_features=list("FFMM"), baseline=before
    ... )
    >>> display = ChangeDisplay(result.changes).plot()
    >>> float(display.changes.loc["F", "coverage_change"])
    0.5
    """

    def __init__(self, changes: pd.DataFrame) -> None:
        self.changes = changes

    def plot(
        self,
        ax: Sequence[Axes] | None = None,
        *,
        confidence_level: float | None = None,
        max_names: int = 16,
    ) -> Self:
        """Draw the panels.

        Parameters
        ----------
        ax : sequence of matplotlib Axes, default=None
            Where to draw, one for each panel. None makes a new figure.
        confidence_level : float, default=None
            If given, a dashed line marks it.
        max_names : int, default=16
            The most arrows of a panel that get a colour and a name: those that most
            surely move far. The others are grey.

        Returns
        -------
        display : ChangeDisplay
            This Display.
        """
        if self.changes is None or "coverage" not in self.changes:
            raise ValueError("The arrows need an audit with baseline and every y_true.")
        check_scalar(max_names, "max_names", Integral, min_val=1)
        is_label = self.changes["kind"] == "label"
        panels = {
            "Groups": self.changes[~is_label],
            "True labels": self.changes[is_label],
        }
        panels = {title: table for title, table in panels.items() if len(table)}
        if ax is None:
            ax = _new_axes([_name_arrows(own, max_names) for own in panels.values()])
        self.ax_ = check_axes(ax, len(panels))
        self.figure_ = self.ax_[0].figure

        for axes, (title, table) in zip(self.ax_, panels.items(), strict=True):
            _draw_arrows(axes, table, _name_arrows(table, max_names))
            if confidence_level is not None:
                axes.axhline(confidence_level, color="0.3", linestyle="--", zorder=0)
            if len(table) > max_names:
                title += f" ({max_names} of {len(table):,} named)"
            title += ": from the baseline, at the marker, to the sets"
            axes.set_title(title, fontsize="medium", loc="left")
            axes.set(xlabel="Mean set size", ylabel="Coverage")
            if np.any(_sure_changes(table) == 0):
                axes.plot([], [], ":", color="0.3", label="May be chance")
            axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
        return self


def _new_axes(names: list[dict[int, str]]) -> Any:
    import matplotlib.pyplot as plt

    heights = [max(3.2, 0.4 + legend_height(list(own.values()))) for own in names]
    figure = plt.figure(figsize=(9, sum(heights) + 0.4), layout="constrained")
    return figure.subplots(len(names), height_ratios=heights)


def _sure_changes(table: pd.DataFrame) -> Any:
    """Return how long each arrow is at least, with both axes on a like scale."""
    lengths = np.zeros(len(table))
    for name, column in [("coverage", "coverage"), ("size", "mean_set_size")]:
        low, high = table[f"{name}_change_ci_low"], table[f"{name}_change_ci_high"]
        span = np.ptp(table[[f"baseline_{column}", column]].to_numpy())
        lengths = np.hypot(lengths, np.clip(0, low.array, high.array) / (span or 1))
    return np.asarray(lengths)


def _name_arrows(table: pd.DataFrame, max_names: int) -> dict[int, str]:
    """Return the positions of the rows that move most, and their names."""
    named = np.argsort(-_sure_changes(table), kind="stable")[:max_names]
    return {row: plain_text(table.index[row], _NAME_WIDTH) for row in sorted(named)}


def _draw_arrows(ax: Axes, table: pd.DataFrame, names: dict[int, str]) -> None:
    starts = table[["baseline_mean_set_size", "baseline_coverage"]].to_numpy()
    ends = table[["mean_set_size", "coverage"]].to_numpy()
    # An annotation doesn't widen the axes by itself.
    ax.update_datalim([*starts, *ends])
    styles = dict(zip(names, zip(cycle(COLORS), cycle(_MARKERS)), strict=False))
    for row, length in enumerate(_sure_changes(table)):
        color, marker = styles.get(row, ("0.8", "."))
        layer: dict[str, Any] = {"color": color, "zorder": 3 if row in names else 1}
        ax.plot(*starts[row], marker, markersize=5, label=names.get(row), **layer)
        line = "-" if length > 0 else ":"
        arrow = {"arrowstyle": "->", "linestyle": line, "shrinkA": 0, "shrinkB": 0}
        ax.annotate("", ends[row], starts[row], arrowprops=arrow | layer, **layer)
