"""The Display of how many cases can be decided, at which error."""

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd

from fair_mapie._inputs.groups import Groups
from fair_mapie._plotting import (
    check_axes,
    legend_height,
    name_overlay,
    plain_text,
    series_style,
)
from fair_mapie._typing import Axes, Data, Ints
from fair_mapie.inspection._deferral import deferral_curves
from fair_mapie.inspection._tables import (
    DECISION_LEVEL,
    labels_and_groups,
    missing_once,
)

# The error of fewer decisions jumps about, and would hide the rest of the curve.
_MIN_DECISIONS = 20
_MAX_PANELS = 24
_NAME_WIDTH = 24


class DeferralDisplay:
    """For each label and group, the share of cases decided against their error.

    A case is decided for a label if that label's probability reaches a threshold. With
    two classes it may be far below one half; with more, only the top label is decided.
    A curve follows the threshold as it falls, and the largest group's shows some of its
    values. Pick an error on the x axis, and read off how much of each group could be
    decided under that cap. The shade reaches to the end of the error's 95% interval:
    that is about what so many rows can show.

    Parameters
    ----------
    curves : DataFrame
        A row for each label, group and threshold at which a case is decided, indexed as
        ``by_decision`` of :class:`Audit`. The columns are ``threshold``, ``count``,
        ``decision_rate``, and ``decision_error`` with ``_ci_low`` and ``_ci_high``. All
        groups share a label's thresholds, of which there are at most 100.

    Attributes
    ----------
    ax_ : ndarray of shape (n_panels,) of matplotlib Axes
        A panel for each label that can be decided, and for each attribute that is shown
        apart. Of over 24, it has those with the most decisions.
    figure_ : matplotlib Figure
        Their figure.

    Examples
    --------
    >>> from fair_mapie.inspection import DeferralDisplay
    >>> y = [0, 0, 0, 1] * 50
    >>> proba = [[0.9, 0.1], [0.9, 0.1], [0.6, 0.4], [0.6, 0.4]] * 50
    >>> display = DeferralDisplay.from_predictions(
    ...     y, proba, sensitive_features=["F"] * 100 + ["M"] * 100
    ... )
    >>> curve = display.curves.loc[0].loc["F"]
    >>> curve[["threshold", "decision_rate", "decision_error"]].to_numpy().tolist()
    [[0.9, 0.5, 0.0], [0.6, 1.0, 0.25]]
    """

    def __init__(self, curves: pd.DataFrame) -> None:
        self.curves = curves

    @classmethod
    def from_predictions(
        cls,
        y_true: Data,
        proba: Data,
        *,
        sensitive_features: Data,
        labels: Data = None,
        intersect: bool = True,
        sample_weight: Data = None,
        ax: Sequence[Axes] | None = None,
        name: str | None = None,
    ) -> Self:
        """Plot a model's probabilities.

        Parameters
        ----------
        y_true : array-like of shape (n_samples,)
            The true labels of independent rows that the model didn't train on. If you
            choose a cap from the plot, calibrate on other rows. A missing outcome
            counts as a wrong decision, as it does for ``DecideOrDefer``.
        proba : array-like of shape (n_samples, n_classes)
            The result of `predict_proba`.
        sensitive_features : array-like of shape (n_samples,) or (n_samples, n_columns)
            The groups. Rows with a missing value are shown as "(missing)".
        labels : array-like of shape (n_classes,), default=None
            The label of each column: the model's `classes_`.
        intersect : bool, default=True
            Whether several columns mean their intersection, or are shown apart.
        sample_weight : array-like of shape (n_samples,), default=None
            The rows' survey weights, as for :func:`audit`.
        ax : sequence of matplotlib Axes, default=None
            Where to draw, one for each panel. None makes a new figure.
        name : str, default=None
            The legend's name for these sets, where several are drawn on the same axes.
            Each Display there gets its own colours. None numbers them.

        Returns
        -------
        display : DeferralDisplay
            The Display, with its numbers.
        """
        curves = deferral_curves(
            y_true, proba, sensitive_features, labels, intersect, sample_weight
        )
        return cls(curves).plot(ax, name=name)

    def plot(
        self, ax: Sequence[Axes] | None = None, *, name: str | None = None
    ) -> Self:
        """Draw the panels. A curve starts at 20 decisions; with fewer, it is a point.

        Parameters
        ----------
        ax : sequence of matplotlib Axes, default=None
            Where to draw, one for each panel. None makes a new figure.
        name : str, default=None
            The legend's name for these sets, where several are drawn on the same axes.
            Each Display there gets its own colours. None numbers them.

        Returns
        -------
        display : DeferralDisplay
            This Display.
        """
        panels, groups = labels_and_groups(self.curves, DECISION_LEVEL)
        shown = _busiest_panels(self.curves, panels, groups)
        names = [plain_text(missing_once(key), _NAME_WIDTH) for key in groups.keys]
        if ax is None:
            self.ax_ = _new_axes(len(shown), panels, names)
        else:
            self.ax_ = check_axes(ax, len(shown))
        self.figure_ = self.ax_[0].figure

        n_earlier = len(_legend_entries(self.ax_))
        suffix = name_overlay(name, math.ceil(n_earlier / len(names)))
        for axes, panel in zip(self.ax_, shown, strict=True):
            in_panel = panels.codes == panel
            for group in np.unique(groups.codes[in_panel]).tolist():
                curve = self.curves[in_panel & (groups.codes == group)]
                _draw_curve(axes, curve, n_earlier + group, names[group] + suffix)
            if n_earlier == 0:
                _mark_thresholds(axes, self.curves[in_panel], groups.codes[in_panel])
            _finish_panel(axes, panels.keys[panel])

        entries = _legend_entries(self.ax_)
        handles, texts = list(entries.values()), list(entries)
        title = plain_text(groups.names, _NAME_WIDTH)
        if ax is not None:
            self.ax_[-1].legend(handles, texts, title=title)
            return self
        self.figure_.legend(
            handles, texts, title=title, loc="outside right upper", frameon=False
        )
        if len(shown) < len(panels.keys):
            count = f"{len(shown)} of {len(panels.keys):,}"
            self.figure_.suptitle(f"The {count} panels with the most decisions")
        return self


def _legend_entries(ax: Sequence[Axes]) -> dict[str, Any]:
    """Return a line for each name in any panel, also of other Displays."""
    entries: dict[str, Any] = {}
    for axes in ax:
        handles, texts = axes.get_legend_handles_labels()
        entries.update(zip(texts, handles, strict=True))
    return entries


def _busiest_panels(curves: pd.DataFrame, panels: Groups, groups: Groups) -> Ints:
    """Return the panels with the most decisions, in their own order."""
    by_curve = curves["count"].groupby([panels.codes, groups.codes]).max()
    by_panel = by_curve.groupby(level=0).sum()
    return np.sort(by_panel.nlargest(_MAX_PANELS).index)


def _new_axes(n_panels: int, panels: Groups, names: list[str]) -> Any:
    import matplotlib.pyplot as plt

    # With two labels, each attribute gets a row of its own.
    n_labels = len({key[-1] for key in panels.keys})
    n_columns = min(n_panels, 2 if n_labels <= 2 else 3)
    n_rows = math.ceil(n_panels / n_columns)
    figsize = (2 + 3.4 * n_columns, 0.6 + max(2.8 * n_rows, legend_height(names)))
    figure = plt.figure(figsize=figsize, layout="constrained")
    places = range(1, n_panels + 1)
    return np.array([figure.add_subplot(n_rows, n_columns, place) for place in places])


def _draw_curve(ax: Axes, curve: pd.DataFrame, series: int, label: str) -> None:
    is_steady = curve["count"] >= min(_MIN_DECISIONS, curve["count"].max())
    curve = curve[is_steady]
    errors = curve["decision_error"]
    rates = curve["decision_rate"]
    color, marker = series_style(series)
    # The marker is at the end, where every case that can be is decided.
    ax.plot(errors, rates, color=color, marker=marker, markevery=[-1], label=label)
    high = curve["decision_error_ci_high"]
    ax.fill_betweenx(rates, errors, high, color=color, alpha=0.12, linewidth=0)
    # A curve of one point has no shade, so the marker gets a bar.
    ax.hlines(rates.iloc[-1], errors.iloc[-1], high.iloc[-1], color=color, alpha=0.4)


def _mark_thresholds(ax: Axes, curves: pd.DataFrame, groups: Ints) -> None:
    """Write a few thresholds beside the curve with the most decisions."""
    curve = curves[groups == groups[curves["count"].argmax()]]
    for _, point in curve.iloc[9::20].iterrows():
        place = point["decision_error"], point["decision_rate"]
        text = f"\N{EM DASH} p \N{GREATER-THAN OR EQUAL TO} {point['threshold']:.3g}"
        ax.annotate(text, place, va="center", fontsize="x-small")


def _finish_panel(ax: Axes, key: tuple[Any, ...]) -> None:
    *attribute, label = key
    title = f'Decided as "{plain_text(label)}"'
    if attribute:
        title += f"\nby {plain_text(tuple(attribute))}"
    ax.set_title(title, fontsize="medium")

    # The curves set the range. The shade of a small group may reach much further.
    largest_error = max(np.max(line.get_xdata()) for line in ax.lines)
    right = min(max(1.25 * largest_error, 0.05), 1.02)
    ax.set(xlabel="Wrong decisions", ylabel="Share of the group decided")
    ax.set_xlim(-0.02 * right, right)
    ax.set_ylim(0, 1.05 * ax.dataLim.ymax)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    ax.locator_params(nbins=6, steps=[1, 2, 5, 10])
    ax.grid(color="0.92")
