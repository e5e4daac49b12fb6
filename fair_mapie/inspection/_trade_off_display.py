"""The Display that compares methods."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import TYPE_CHECKING, Self

import pandas as pd

from fair_mapie._plotting import COLORS, MARKERS, get_axes_pair, plain_text
from fair_mapie._typing import Data
from fair_mapie.model_selection._summary import tabulate_search

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class TradeOffDisplay:
    """Each method's gap in set size, against its mean size and its gap in coverage.

    Parameters
    ----------
    table : DataFrame of shape (n_methods, 21)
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
        table : DataFrame of shape (n_methods, 21)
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
        n_lines = sum(name.count("\n") + 1.5 for name in names)
        self.ax_ = get_axes_pair(ax, (10, max(3.8, 0.8 + 0.16 * n_lines)))
        self.figure_ = self.ax_[0].figure
        panels = {
            "mean_set_size": "Mean set size",
            "coverage_difference": "Coverage gap",
        }
        for axes, (column, title) in zip(self.ax_, panels.items(), strict=True):
            styles = zip(self.table.to_dict("records"), cycle(COLORS), cycle(MARKERS))
            handles = [
                axes.errorbar(
                    row[column],
                    row["set_size_difference"],
                    xerr=row[f"{column}_se"],
                    yerr=row["set_size_difference_se"],
                    color=color,
                    marker=marker,
                    markersize=8,
                    linestyle="",
                )[0]
                for row, color, marker in styles
            ]
            axes.set_xlabel(f"{title} (± standard error)")
            axes.locator_params(axis="x", nbins=5)
            axes.grid(color="0.92")
        self.ax_[0].set_ylabel("Set size gap (labels)")
        self.ax_[1].legend(
            handles, names, loc="upper left", bbox_to_anchor=(1, 1), frameon=False
        )
        return self
