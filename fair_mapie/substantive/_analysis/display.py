"""A forest plot of a study."""

from __future__ import annotations

import textwrap
from itertools import cycle
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from fair_mapie._plotting import COLORS, MARKERS, get_axes, plain_text
from fair_mapie._typing import Data
from fair_mapie.substantive._analysis.analyze import analyze_study
from fair_mapie.substantive._analysis.result import StudyResult, describe_harms

if TYPE_CHECKING:
    from matplotlib.axes import Axes


_BESIDE: dict[str, Any] = {"textcoords": "offset points", "va": "center", "size": 9}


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
        ax = get_axes(ax, (8, 1.5 + n_methods * max(0.75, 0.22 * n_groups)))
        ratios = self.result.odds_ratios.to_numpy().reshape(n_methods, n_groups, 3)
        offsets = 0.7 * ((np.arange(n_groups) + 0.5) / n_groups - 0.5)
        styles = zip(offsets, cycle(COLORS), cycle(MARKERS))
        self.errorbars_ = []
        for group, (offset, color, marker) in enumerate(styles):
            ratio, low, high = ratios[:, group].T
            rows, spans = np.arange(n_methods) + offset, np.abs([low, high] - ratio)
            bars = ax.errorbar(ratio, rows, xerr=spans, fmt=marker, color=color)
            self.errorbars_.append(bars)
            gains = self.result.gain.iloc[:, group]
            for gain, end, row in zip(gains, high, rows, strict=True):
                text = f"{100 * gain:+.1f}".replace("-", "\N{MINUS SIGN}")
                ax.annotate(text, (end, row), (4, 0), **_BESIDE)
        self._draw_scale(ax)
        self._draw_names(ax)
        self.ax_, self.figure_ = ax, ax.figure
        return self

    def _draw_scale(self, ax: Axes) -> None:
        from matplotlib import ticker

        ax.axvline(1, color="0.5", linestyle="--", linewidth=1, zorder=0)
        ax.set_xscale("log")
        low, high = ax.get_xlim()
        ax.set_xlim(low, high * (high / low) ** 0.07)  # Room for the gains.
        # Ticks by decade would leave the usual range, 0.8 to 2, nearly bare.
        ax.xaxis.set_major_locator(
            ticker.MaxNLocator(6, steps=[1, 2, 5, 10])
            if high / low < 8
            else ticker.LogLocator(subs=(1, 2, 5) if high / low < 1000 else (1,))
        )
        ax.xaxis.set_major_formatter("{x:g}")
        ax.xaxis.set_minor_locator(ticker.NullLocator())
        ax.set_xlabel(
            "Odds ratio of a right answer, against control\n"
            "(numbers: gain in points of accuracy)"
        )

    def _draw_names(self, ax: Axes) -> None:
        result = self.result
        names = [
            f"{plain_text(arm)}\nmaxROR {value:.2f} ({low:.2f} to {high:.2f})"
            for (arm, value), (low, high) in zip(
                result.max_ror.items(), result.max_ror_interval.to_numpy(), strict=True
            )
        ]
        for row, harms in enumerate(describe_harms(result)):
            if harms:
                names[row] += "\n" + plain_text(textwrap.shorten(harms, 80))
        ax.set_yticks(range(len(names)), names)
        ax.set_ylim(len(names) - 0.5, -0.5)
        ax.set_title(
            f"{'Simulated gain' if result.simulated else 'Gain'} from the sets, with "
            f"{100 * result.confidence_level:g}% intervals"
        )
        legend = ax.legend(
            self.errorbars_,
            ["group"] * len(self.errorbars_),
            title="Group",
            loc="upper left",
            bbox_to_anchor=(1, 1),
            frameon=False,
        )
        # Named afterwards, as Matplotlib 3.8 drops an entry that starts with "_".
        for text, group in zip(legend.get_texts(), result.gain.columns, strict=True):
            text.set_text(plain_text(group, 20))
