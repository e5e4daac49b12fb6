"""A forest plot of a study."""

from __future__ import annotations

import textwrap
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from fair_mapie._plotting import get_axes, plain_text, series_style
from fair_mapie._typing import Data
from fair_mapie.substantive._analysis.analyze import analyze_study
from fair_mapie.substantive._analysis.result import StudyResult, describe_harms

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.container import ErrorbarContainer


class StudyDisplay:
    """Each group's odds ratio and gain under each method, with the method's maxROR.

    A method helps a group whose marker lies to the right of 1, and helps the groups
    alike if their markers line up. The number beside a marker is that group's gain, in
    points of accuracy. Groups that a method harms are named; "may harm" means that the
    gain's interval includes 0. It needs the ``plot`` extra.

    Parameters
    ----------
    result : StudyResult
        The numbers to draw.

    Attributes
    ----------
    ax_ : matplotlib Axes
        The axes of the plot.
    figure_ : matplotlib Figure
        The figure that holds them.
    errorbars_ : list of ErrorbarContainer of shape (n_groups,)
        Each group's markers and intervals.

    Examples
    --------
    >>> from fair_mapie.substantive import (
    ...     SimulatedDecisionMaker, StudyDisplay, run_study
    ... )
    >>> trials = run_study(
    ...     range(200), [0] * 200, {"marginal": [{0}, {0, 1}] * 100},
    ...     SimulatedDecisionMaker(random_state=0), sensitive_features=["a", "b"] * 100,
    ...     labels=range(4), coverage=0.9, cache=None, progress=False,
    ... )
    >>> StudyDisplay.from_trials(trials, adjust_adoption=False).ax_.get_title()
    'Simulated gain from the sets, with 95% intervals'
    """

    def __init__(self, result: StudyResult) -> None:
        self.result = result

    @classmethod
    def from_trials(
        cls, trials: Data, *, ax: Axes | None = None, **kwargs: Any
    ) -> Self:
        """Analyse a study and plot it.

        Parameters
        ----------
        trials : DataFrame of shape (n_trials, n_columns)
            As in :func:`analyze_study`.
        ax : matplotlib Axes, optional
            Where to draw. By default a new figure is made.
        **kwargs
            Passed to :func:`analyze_study`.

        Returns
        -------
        display : StudyDisplay
            The plot and its numbers.
        """
        return cls(analyze_study(trials, **kwargs)).plot(ax=ax)

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw the plot.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            Where to draw. By default a new figure is made.

        Returns
        -------
        display : StudyDisplay
            This display.
        """
        n_methods, n_groups = self.result.gain.shape
        inches_per_method = max(0.75, 0.22 * n_groups)
        ax = get_axes(ax, figsize=(8, 1.5 + n_methods * inches_per_method))
        self.errorbars_ = [self._draw_group(ax, group) for group in range(n_groups)]
        self._draw_scale(ax)
        self._draw_method_names(ax)
        subject = "Simulated gain" if self.result.simulated else "Gain"
        level = f"{100 * self.result.confidence_level:g}%"
        ax.set_title(f"{subject} from the sets, with {level} intervals")
        names = [plain_text(group, 20) for group in self.result.gain.columns]
        beside: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
        ax.legend(self.errorbars_, names, title="Group", frameon=False, **beside)
        self.ax_ = ax
        self.figure_ = ax.figure
        return self

    def _draw_group(self, ax: Axes, group: int) -> ErrorbarContainer:
        """Draw a group's odds ratio, interval and gain in each method's row."""
        n_methods, n_groups = self.result.gain.shape
        table = self.result.odds_ratios.to_numpy().reshape(n_methods, n_groups, 3)
        odds_ratios, lows, highs = table[:, group].T
        # The groups spread evenly over the middle 70% of a row.
        offset = 0.7 * ((group + 0.5) / n_groups - 0.5)
        heights = np.arange(n_methods) + offset
        color, marker = series_style(group)
        errors = np.abs([odds_ratios - lows, highs - odds_ratios])
        bars = ax.errorbar(odds_ratios, heights, xerr=errors, fmt=marker, color=color)
        gains = self.result.gain.iloc[:, group]
        for gain, high, height in zip(gains, highs, heights, strict=True):
            ax.annotate(
                f"{100 * gain:+.1f}".replace("-", "\N{MINUS SIGN}"),
                xy=(high, height),
                xytext=(4, 0),
                textcoords="offset points",
                va="center",
                size=9,
            )
        return bars

    def _draw_scale(self, ax: Axes) -> None:
        from matplotlib import ticker

        ax.axvline(1, color="0.5", linestyle="--", linewidth=1, zorder=0)
        ax.set_xscale("log")
        low, high = ax.get_xlim()
        span = high / low
        # The gains are written to the right of the intervals, and need 7% more room.
        ax.set_xlim(low, high * span**0.07)
        if span < 8:
            # Ticks by decade would leave the usual range, 0.8 to 2, nearly bare.
            ax.xaxis.set_major_locator(ticker.MaxNLocator(6, steps=[1, 2, 5, 10]))
        elif span < 1000:
            ax.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
        ax.xaxis.set_major_formatter("{x:g}")
        ax.xaxis.set_minor_locator(ticker.NullLocator())
        ax.set_xlabel(
            "Odds ratio of a right answer, against control\n"
            "(numbers: gain in points of accuracy)"
        )

    def _draw_method_names(self, ax: Axes) -> None:
        result = self.result
        harms = describe_harms(result)
        names = []
        for row, (method, max_ror) in enumerate(result.max_ror.items()):
            low, high = result.max_ror_interval.iloc[row]
            lines = [
                plain_text(method),
                f"maxROR {max_ror:.2f} ({low:.2f} to {high:.2f})",
            ]
            if harms[row]:
                lines.append(plain_text(textwrap.shorten(harms[row], 80)))
            names.append("\n".join(lines))
        ax.set_yticks(range(len(names)), names)
        # The axis runs downwards, so that the first method is on top.
        ax.set_ylim(len(names) - 0.5, -0.5)
