"""Displays with a row for each group."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from fair_mapie._inputs import check_aligned
from fair_mapie._plotting import COLORS, get_axes, get_axes_pair, plain_text
from fair_mapie._typing import Data
from fair_mapie.inspection._group_tables import GroupCounts
from fair_mapie.model_selection._pipelines import predict_to_judge

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class _ByGroupDisplay(ABC):
    """The constructors that both Displays share."""

    @classmethod
    @abstractmethod
    def _from_counts(cls, counts: GroupCounts) -> Self: ...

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
            y, mask, sensitive_features=sensitive_features, labels=labels, **plot_params
        )

    @classmethod
    def from_predictions(
        cls,
        y_true: Data,
        y_pred: Data,
        *,
        sensitive_features: Data,
        labels: Data = None,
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
        **plot_params : dict
            Passed to `plot`.

        Returns
        -------
        display : object
            The Display, with its numbers.
        """
        counts = GroupCounts.from_rows(y_true, y_pred, sensitive_features, labels)
        return cls._from_counts(counts).plot(**plot_params)


class GroupMetricsDisplay(_ByGroupDisplay):
    """Coverage and mean set size by group, with 95% intervals.

    Parameters
    ----------
    by_group : DataFrame of shape (n_groups, 9)
        As in :class:`Audit`.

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
    def _from_counts(cls, counts: GroupCounts) -> Self:
        return cls(counts.by_group())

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
        rows = np.arange(len(table))
        panels = {"coverage": "Coverage", "mean_set_size": "Mean set size"}
        for axes, (column, title) in zip(self.ax_, panels.items(), strict=True):
            low, high = table[f"{column}_ci_low"], table[f"{column}_ci_high"]
            axes.hlines(rows, low, high, color=COLORS[0])
            axes.plot(table[column], rows, "o", color=COLORS[0])
            axes.set(xlabel=f"{title} (95% interval)", ylim=(len(rows) - 0.5, -0.5))
            axes.set_yticks(rows, names)
            axes.locator_params(axis="x", nbins=5)
            axes.grid(axis="y", color="0.9")
        self.ax_[1].tick_params(labelleft=False)
        if confidence_level is not None:
            self.ax_[0].axvline(confidence_level, color="0.3", linestyle="--", zorder=1)
        return self


class SetSizeDistributionDisplay(_ByGroupDisplay):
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
    def _from_counts(cls, counts: GroupCounts) -> Self:
        return cls(counts.size_counts())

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
        shares = shares[:, sizes]
        names, height = _name_rows(counts)
        self.ax_ = ax = get_axes(ax, (9, height + 0.4))
        self.figure_ = ax.figure
        rows = np.arange(len(counts))
        for row, heights in zip(rows, 0.8 * shares / shares.max(), strict=True):
            ax.bar(sizes, -heights, 0.9, bottom=row + 0.4, color=COLORS[5])
            ax.axhline(row + 0.4, color="0.8", linewidth=0.8)
        ax.plot(shares @ sizes, rows + 0.25, "v", color="black", label="Mean")
        ax.set_yticks(rows, names)
        ax.set(
            xlabel=f"Set size (the tallest bar is {shares.max():.0%} of its group)",
            xlim=(-0.6, sizes[-1] + 0.6),
            ylim=(len(rows) - 0.5, -0.5),
        )
        ax.locator_params(axis="x", integer=True, nbins=15)
        ax.legend(loc="lower right", bbox_to_anchor=(1, 1), frameon=False, borderpad=0)
        return self


def _name_rows(counts: pd.Series) -> tuple[list[str], float]:
    """Return a tick label for each group, and the figure height that they need."""
    names = [f"{plain_text(key)}\nn = {count:,}" for key, count in counts.items()]
    n_lines = 1 + max(name.count("\n") for name in names)
    return names, 1 + len(names) * (0.15 + 0.17 * n_lines)
