"""The Displays of an audit's tables by group, by true label and by set size."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils import check_scalar

from fair_mapie._inputs.columns import check_aligned
from fair_mapie._plotting import (
    LINE_HEIGHT,
    count_lines,
    get_axes,
    get_axes_pair,
    legend_height,
    name_overlay,
    plain_text,
    series_style,
)
from fair_mapie._typing import Axes, Data, Floats
from fair_mapie.inspection._estimates import estimate_sets
from fair_mapie.inspection._rows import AuditRows
from fair_mapie.inspection._tables import (
    LABEL_LEVEL,
    labels_and_groups,
    missing_once,
    tabulate,
    tabulate_sizes,
)
from fair_mapie.model_selection._pipelines import predict_to_judge

_MAX_BARS = 40
# Where each of several Displays on the same axes draws, within a row.
_OFFSETS = (0, 0.18, -0.18, 0.36, -0.36)
_NAME_WIDTH = 24
_TITLES = {
    "coverage": "Coverage",
    "singleton_rate": "One label",
    "mean_set_size": "Mean set size",
}
_LEGEND_BESIDE = {"loc": "upper left", "bbox_to_anchor": (1, 1), "frameon": False}
# The inches between two rows of a plot.
_ROW_SPACING = 0.15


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
        sample_weight: Data = None,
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
        sample_weight : array-like of shape (n_samples,), default=None
            The rows' survey weights, as for :func:`audit`.
        **plot_params : dict
            Passed to `plot`.

        Returns
        -------
        display : object
            The Display, with its numbers.
        """
        check_aligned(
            X=X, y=y, sensitive_features=sensitive_features, sample_weight=sample_weight
        )
        mask, labels = predict_to_judge(estimator, X, sensitive_features)
        rows = AuditRows.read(
            y, mask, sensitive_features, labels, intersect, sample_weight
        )
        return cls._from_rows(rows).plot(**plot_params)

    @classmethod
    def from_predictions(
        cls,
        y_true: Data,
        y_pred: Data,
        *,
        sensitive_features: Data,
        labels: Data = None,
        intersect: bool = True,
        sample_weight: Data = None,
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
            The groups. Rows with a missing value are shown as "(missing)".
        labels : array-like of shape (n_classes,), default=None
            The label of each column.
        intersect : bool, default=True
            Whether several columns mean their intersection, or are shown apart.
        sample_weight : array-like of shape (n_samples,), default=None
            The rows' survey weights, as for :func:`audit`.
        **plot_params : dict
            Passed to `plot`.

        Returns
        -------
        display : object
            The Display, with its numbers.
        """
        rows = AuditRows.read(
            y_true, y_pred, sensitive_features, labels, intersect, sample_weight
        )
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
        return cls(tabulate(rows, estimate_sets(rows)))

    def plot(
        self,
        ax: Sequence[Axes] | None = None,
        *,
        confidence_level: float | None = None,
        name: str | None = None,
    ) -> Self:
        """Draw the two panels.

        Parameters
        ----------
        ax : sequence of two matplotlib Axes, default=None
            Where to draw. None makes a new figure.
        confidence_level : float, default=None
            If given, a dashed line marks it.
        name : str, default=None
            The legend's name for these sets, where several are drawn on the same axes.
            Each Display there gets its own colours. None numbers them.

        Returns
        -------
        display : GroupMetricsDisplay
            This Display.
        """
        if confidence_level is not None and "coverage" not in self.by_group:
            raise ValueError("confidence_level can't be drawn without the true labels.")
        names = _name_groups(self.by_group["count"])
        self.ax_ = get_axes_pair(ax, figsize=(9, _height(names)))
        self.figure_ = self.ax_[0].figure

        n_earlier = _count_series(self.ax_[1])
        label = plain_text(name or f"Sets {n_earlier + 1}")
        offset = _OFFSETS[n_earlier % len(_OFFSETS)]
        _draw_series(self.ax_, self.by_group, names, offset, label)
        if name or n_earlier > 0:
            self.ax_[1].legend(**_LEGEND_BESIDE)
        if confidence_level is not None:
            _draw_target(self.ax_[0], confidence_level)
        for axes in self.ax_:
            axes.grid(axis="y", color="0.9")
        return self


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
        return cls(tabulate(rows, estimate_sets(rows, by_label=True), LABEL_LEVEL))

    def plot(
        self,
        ax: Sequence[Axes] | None = None,
        *,
        confidence_level: float | None = None,
        name: str | None = None,
        max_labels: int | None = 12,
    ) -> Self:
        """Draw the two panels.

        Parameters
        ----------
        ax : sequence of two matplotlib Axes, default=None
            Where to draw. None makes a new figure.
        confidence_level : float, default=None
            If given, a dashed line marks it.
        name : str, default=None
            The legend's name for these sets, where several are drawn on the same axes.
            Each Display there gets its own colours. None numbers them.
        max_labels : int or None, default=12
            The most labels to draw. Of more, it draws those for which some group's
            interval of coverage ends lowest. None draws all.

        Returns
        -------
        display : LabelMetricsDisplay
            This Display.
        """
        table, note = _least_covered(self.by_label, max_labels)
        labels, groups = labels_and_groups(table, LABEL_LEVEL)
        label_names = [plain_text(key, _NAME_WIDTH) for key in labels.keys]
        group_names = [
            plain_text(missing_once(key), _NAME_WIDTH) for key in groups.keys
        ]
        n_groups = len(group_names)
        height = max(_height(label_names, n_groups), 1 + legend_height(group_names), 2)
        self.ax_ = get_axes_pair(ax, figsize=(9, height))
        self.figure_ = self.ax_[0].figure

        # Shade every other row, to show which markers belong to one label.
        for axes in self.ax_:
            for row in _place_rows(axes, label_names):
                if row % 2 == 1:
                    axes.axhspan(row - 0.5, row + 0.5, color="0.95", zorder=0)

        n_earlier = math.ceil(_count_series(self.ax_[1]) / n_groups)
        suffix = name_overlay(name, n_earlier)
        for group, group_name in enumerate(group_names):
            in_group = groups.codes == group
            names = [label_names[label] for label in labels.codes[in_group]]
            # The groups are spread evenly over the middle 0.8 of their label's row.
            place = group + 0.5 + 2 * _OFFSETS[n_earlier % len(_OFFSETS)]
            offset = 0.8 * (place / n_groups - 0.5)
            _draw_series(self.ax_, table[in_group], names, offset, group_name + suffix)
        if confidence_level is not None:
            _draw_target(self.ax_[0], confidence_level)
        self.ax_[0].set_ylabel(f"True label{note}")
        title = plain_text(groups.names, _NAME_WIDTH)
        self.ax_[1].legend(title=title, **_LEGEND_BESIDE)
        return self


def _least_covered(
    by_label: pd.DataFrame, max_labels: int | None
) -> tuple[pd.DataFrame, str]:
    """Keep the labels that some group is most surely missed in, and say so."""
    if max_labels is None:
        return by_label, ""
    check_scalar(max_labels, "max_labels", Integral, min_val=1)
    labels, _ = labels_and_groups(by_label, LABEL_LEVEL)
    if len(labels.keys) <= max_labels:
        return by_label, ""
    lowest = by_label["coverage_ci_high"].groupby(labels.codes).min()
    is_shown = np.isin(labels.codes, lowest.nsmallest(max_labels).index)
    note = f": the {max_labels} least covered of {len(labels.keys):,}"
    return by_label[is_shown], note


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
        by_group = tabulate(rows, estimate_sets(rows))
        return cls(tabulate_sizes(rows, by_group.index))

    def plot(self, ax: Axes | None = None, *, name: str | None = None) -> Self:
        """Draw one histogram for each group, all to the same scale.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw. None makes a new figure.
        name : str, default=None
            The legend's name for these sets, where several are drawn on the same axes.
            Each Display there gets its own colours. None numbers them.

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

        names = _name_groups(counts)
        ax = get_axes(ax, figsize=(9, _height(names) + 0.4))
        self.ax_ = ax
        self.figure_ = ax.figure

        n_earlier = _count_series(ax)
        color, _ = series_style(n_earlier)
        rows = _place_rows(ax, names)
        # Each group has one unit of the y axis, of which its bars fill up to 0.8.
        for row, own_shares in zip(rows, bar_shares, strict=True):
            _draw_histogram(ax, edges, 0.8 * own_shares / tallest, row + 0.4, color)
        label = f"Mean{name_overlay(name, n_earlier)}; the tallest bar is {tallest:.0%}"
        ax.plot(mean_sizes, rows + 0.25, "v", color=color, mec="black", label=label)

        ax.set_xlabel("Set size")
        ax.margins(x=0.01)
        ax.locator_params(axis="x", integer=True, nbins=15)
        ax.legend(loc="lower right", bbox_to_anchor=(1, 1), frameon=False, borderpad=0)
        return self


def _draw_histogram(
    ax: Axes, edges: Floats, heights: Floats, baseline: float, color: str
) -> None:
    """Draw the bars as one outline: a patch for each bar takes seconds to draw."""
    # The steps are the bars and the spaces between them, in turn. The y axis runs
    # downwards, so a bar's top is less than its baseline.
    steps = np.full(len(edges) - 1, baseline)
    steps[::2] = baseline - heights
    ax.stairs(steps, edges, baseline=baseline, fill=True, color=color, alpha=0.45)
    ax.axhline(baseline, color="0.8", linewidth=0.8)


def _name_groups(counts: pd.Series) -> list[str]:
    """Return a tick label for each group, with its number of rows."""
    return [
        f"{plain_text(missing_once(key))}\nn = {count:,.0f}"
        for key, count in counts.items()
    ]


def _height(names: list[str], n_markers: int = 1) -> float:
    """Return the inches that a row for each name needs, with one for the x axis."""
    text_height = LINE_HEIGHT * max(count_lines(name) for name in names)
    return 1 + len(names) * (_ROW_SPACING + max(0.1 * n_markers, text_height))


def _count_series(ax: Axes) -> int:
    """Return how many series other Displays have drawn on the axes."""
    handles, _ = ax.get_legend_handles_labels()
    return len(handles)


def _place_rows(ax: Any, names: list[str]) -> Floats:
    """Return each name's place on the y axis, which other Displays may have given."""
    ax.yaxis.update_units(names)
    # The y axis runs downwards, so that the rows are in the order of the table.
    ax.set_ylim(len(ax.get_yticks()) - 0.5, -0.5)
    return np.asarray(ax.yaxis.convert_units(names))


def _draw_series(
    ax: Sequence[Axes], table: pd.DataFrame, names: list[str], offset: float, label: str
) -> None:
    """Draw a table's rows in both panels, in the next colour, beside their names."""
    color, marker = series_style(_count_series(ax[1]))
    share = "coverage" if "coverage" in table else "singleton_rate"
    for axes, column in zip(ax, [share, "mean_set_size"], strict=True):
        places = _place_rows(axes, names) + offset
        low, high = table[f"{column}_ci_low"], table[f"{column}_ci_high"]
        axes.hlines(places, low, high, color=color)
        axes.plot(table[column], places, marker, color=color, markersize=5, label=label)
        axes.set_xlabel(f"{_TITLES[column]} (95% interval)")
        axes.locator_params(axis="x", nbins=5)
    ax[1].tick_params(labelleft=False)


def _draw_target(ax: Axes, confidence_level: float) -> None:
    ax.axvline(confidence_level, color="0.3", linestyle="--", zorder=1)
    text = f"Target {confidence_level:g}"
    # Its x is a coverage, and its y the top of the axes.
    above = ax.get_xaxis_transform()
    ax.text(confidence_level, 1, text, transform=above, ha="center", va="bottom")
