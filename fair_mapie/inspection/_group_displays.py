"""Displays with a row for each group."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from fair_mapie._inputs import check_aligned
from fair_mapie._plotting import COLORS, get_axes, get_axes_pair, plain_text
from fair_mapie._typing import Data, Floats
from fair_mapie.inspection._breakdown import Breakdown, tabulate, tabulate_sizes
from fair_mapie.inspection._rows import AuditRows
from fair_mapie.model_selection._pipelines import predict_to_judge

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_BARS = 40


class ByGroupDisplay(ABC):
    """The constructors that the Displays of groups share."""

    @classmethod
    @abstractmethod
    def _from_rows(cls, rows: AuditRows) -> Self: ...

    @abstractmethod
    def plot(self, ax: Any = None) -> Self: ...

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Data,
        y: Data,
        *,
        sensitive_features: Data,
        intersect: bool = True,
        **plot_params: Any,
    ) -> Self:
        """Predict the sets, and plot them.

        Parameters
        ----------
        estimator : estimator
            Anything that :func:`~fair_mapie.predict_mask` takes.
        X : array-like of shape (n_samples, n_features)
            Rows that took no part in training or calibration.
        y : array-like of shape (n_samples,)
            The true labels.
        sensitive_features : array-like of shape (n_samples,) or (n_samples, n_columns)
            The groups to show. The partition gets them too, unless the estimator has
            `sensitive_columns`.
        intersect : bool, default=True
            Whether several columns mean their intersection, or are shown apart.
        **plot_params : dict
            Passed to `plot`.

        Returns
        -------
        display : object
            The Display, with its numbers.
        """
        check_aligned(X=X, y=y, sensitive_features=sensitive_features)
        mask, labels = predict_to_judge(estimator, X, sensitive_features)
        return cls.from_predictions(
            y,
            mask,
            sensitive_features=sensitive_features,
            labels=labels,
            intersect=intersect,
            **plot_params,
        )

    @classmethod
    def from_predictions(
        cls,
        y_true: Data,
        y_pred: Data,
        *,
        sensitive_features: Data,
        labels: Data = None,
        intersect: bool = True,
        **plot_params: Any,
    ) -> Self:
        """Plot sets from any library.

        Parameters
        ----------
        y_true : array-like of shape (n_samples,)
            The true labels.
        y_pred : array-like of shape (n_samples, n_classes)
            The sets, as for :func:`audit`.
        sensitive_features : array-like of shape (n_samples,) or (n_samples, n_columns)
            The groups.
        labels : array-like of shape (n_classes,), default=None
            The label of each column.
        intersect : bool, default=True
            Whether several columns mean their intersection, or are shown apart.
        **plot_params : dict
            Passed to `plot`.

        Returns
        -------
        display : object
            The Display, with its numbers.
        """
        rows = AuditRows.read(y_true, y_pred, sensitive_features, labels, intersect)
        return cls._from_rows(rows).plot(**plot_params)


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
        table = self.by_group
        names, height = _name_rows(table["count"])
        self.ax_ = get_axes_pair(ax, (9, height))
        self.figure_ = self.ax_[0].figure
        marks = [(table, np.arange(len(table), dtype=float), COLORS[0], "o")]
        draw_panels(self.ax_, names, marks, confidence_level)
        for axes in self.ax_:
            axes.grid(axis="y", color="0.9")
        return self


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
        sizes = np.arange(np.flatnonzero(shares.any(axis=0))[-1] + 1)
        means = shares[:, sizes] @ sizes
        width = -(-len(sizes) // _MAX_BARS)
        shares = np.add.reduceat(shares[:, sizes], sizes[::width], axis=1)
        centres = sizes[::width] + (width - 1) / 2
        names, height = _name_rows(counts)
        self.ax_ = ax = get_axes(ax, (9, height + 0.4))
        self.figure_ = ax.figure
        rows = np.arange(len(counts))
        # One outline for each group: a patch for each bar takes seconds to draw.
        edges = (centres[:, None] + [-0.45 * width, 0.45 * width]).ravel()
        for base, heights in zip(rows + 0.4, 0.8 * shares / shares.max(), strict=True):
            tops = np.column_stack([base - heights, np.full(len(heights), base)])
            ax.stairs(
                tops.ravel()[:-1], edges, baseline=base, fill=True, color=COLORS[5]
            )
            ax.axhline(base, color="0.8", linewidth=0.8)
        ax.plot(means, rows + 0.25, "v", color="black", label="Mean")
        ax.set_yticks(rows, names)
        ax.set(
            xlabel=f"Set size (the tallest bar is {shares.max():.0%} of its group)",
            xlim=(edges[0] - 0.15 * width, edges[-1] + 0.15 * width),
            ylim=(len(rows) - 0.5, -0.5),
        )
        ax.locator_params(axis="x", integer=True, nbins=15)
        ax.legend(loc="lower right", bbox_to_anchor=(1, 1), frameon=False, borderpad=0)
        return self


def draw_panels(
    ax: Sequence[Axes],
    names: list[str],
    marks: list[tuple[pd.DataFrame, Floats, str, str]],
    confidence_level: float | None,
) -> list[Any]:
    """Draw coverage and size in named rows, and return a handle for each of `marks`.

    A mark is a table of cells, their places on the y axis, a colour and a marker.
    """
    has_truth = "coverage" in marks[0][0]
    if confidence_level is not None and not has_truth:
        raise ValueError("confidence_level can't be drawn without the true labels.")
    panels = {"coverage": "Coverage"} if has_truth else {"singleton_rate": "One label"}
    panels["mean_set_size"] = "Mean set size"
    for axes, (column, title) in zip(ax, panels.items(), strict=True):
        handles = []
        for table, places, color, marker in marks:
            low, high = table[f"{column}_ci_low"], table[f"{column}_ci_high"]
            axes.hlines(places, low, high, color=color)
            handles += axes.plot(table[column], places, marker, color=color, ms=5)
        axes.set(xlabel=f"{title} (95% interval)", ylim=(len(names) - 0.5, -0.5))
        axes.set_yticks(range(len(names)), names)
        axes.locator_params(axis="x", nbins=5)
    ax[1].tick_params(labelleft=False)
    if confidence_level is not None:
        ax[0].axvline(confidence_level, color="0.3", linestyle="--", zorder=1)
        ax[0].annotate(
            f"Target {confidence_level:g}",
            (confidence_level, 1),
            xycoords=("data", "axes fraction"),
            xytext=(0, 3),
            textcoords="offset points",
            ha="center",
        )
    return handles


def _name_rows(counts: pd.Series) -> tuple[list[str], float]:
    """Return a tick label for each group, and the figure height that they need."""
    names = [f"{plain_text(key)}\nn = {count:,}" for key, count in counts.items()]
    n_lines = 1 + max(name.count("\n") for name in names)
    return names, 1 + len(names) * (0.15 + 0.17 * n_lines)
