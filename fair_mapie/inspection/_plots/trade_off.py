"""The Display that compares methods."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Self

import pandas as pd

from fair_mapie._plotting import count_lines, get_axes_pair, plain_text, series_style
from fair_mapie._typing import Data
from fair_mapie.model_selection._summary import tabulate_search

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D


class TradeOffDisplay:
    """Each method's gap in set size, against its mean size and its gap in coverage.

    Parameters
    ----------
    table : DataFrame of shape (n_methods, n_columns)
        The result of :func:`~fair_mapie.model_selection.compare_partitions`.

    Attributes
    ----------
    ax_ : ndarray of shape (2,) of matplotlib Axes
        The axes of mean size and of the coverage gap.
    figure_ : matplotlib Figure
        Their figure.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from sklearn.naive_bayes import MultinomialNB
    >>> from fair_mapie.inspection import TradeOffDisplay
    >>> from fair_mapie.model_selection import compare_partitions
    >>> X, y = load_digits(return_X_y=True)
    >>> table = compare_partitions(
    ...     MultinomialNB(), X, y, ["marginal", "by_group"],
    ...     sensitive_features=X[:, 20] > 8, progress=False,
    ... )
    >>> TradeOffDisplay.from_comparison(table).ax_.shape
    (2,)
    """

    def __init__(self, table: pd.DataFrame) -> None:
        self.table = table

    @classmethod
    def from_comparison(
        cls, table: pd.DataFrame, *, ax: Sequence[Axes] | None = None
    ) -> Self:
        """Plot the result of :func:`~fair_mapie.model_selection.compare_partitions`.

        Parameters
        ----------
        table : DataFrame of shape (n_methods, n_columns)
            That result.
        ax : sequence of two matplotlib Axes, default=None
            Where to draw. None makes a new figure.

        Returns
        -------
        display : TradeOffDisplay
            The Display, with its numbers.
        """
        return cls(table).plot(ax)

    @classmethod
    def from_cv_results(
        cls, cv_results: Mapping[str, Data], *, ax: Sequence[Axes] | None = None
    ) -> Self:
        """Plot a search that used :func:`~fair_mapie.model_selection.fairness_scorers`.

        Parameters
        ----------
        cv_results : dict or DataFrame
            The search's `cv_results_`, with columns of shape (n_candidates,).
        ax : sequence of two matplotlib Axes, default=None
            Where to draw. None makes a new figure.

        Returns
        -------
        display : TradeOffDisplay
            The Display, with its numbers.
        """
        return cls(tabulate_search(cv_results)).plot(ax)

    def plot(self, ax: Sequence[Axes] | None = None) -> Self:
        """Draw the two panels, with bars of one standard error.

        Parameters
        ----------
        ax : sequence of two matplotlib Axes, default=None
            Where to draw. None makes a new figure.

        Returns
        -------
        display : TradeOffDisplay
            This Display.
        """
        # Wide enough for a parameter such as conformity_score=TopK(randomized=True).
        names = [plain_text(name, 44) for name in self.table["method"]]
        # The legend sets the height. Half a line parts each entry from the next.
        legend_lines = sum(count_lines(name) + 0.5 for name in names)
        height = max(3.8, 0.8 + 0.16 * legend_lines)
        self.ax_ = get_axes_pair(ax, figsize=(10, height))
        left, right = self.ax_
        self.figure_ = left.figure

        self._draw_panel(left, "mean_set_size", "Mean set size")
        handles = self._draw_panel(right, "coverage_difference", "Coverage gap")
        left.set_ylabel("Set size gap (labels)")
        right.legend(
            handles, names, loc="upper left", bbox_to_anchor=(1, 1), frameon=False
        )
        return self

    def _draw_panel(self, ax: Axes, column: str, title: str) -> list[Line2D]:
        """Draw the gap in size against a column, and return each method's marker."""
        handles = []
        for i, method in enumerate(self.table.to_dict("records")):
            color, marker = series_style(i)
            point, _caps, _bars = ax.errorbar(
                method[column],
                method["set_size_difference"],
                xerr=method[f"{column}_se"],
                yerr=method["set_size_difference_se"],
                color=color,
                marker=marker,
                markersize=8,
                linestyle="",
            )
            handles.append(point)
        ax.set_xlabel(f"{title} (± standard error)")
        ax.locator_params(axis="x", nbins=5)
        ax.grid(color="0.92")
        return handles
