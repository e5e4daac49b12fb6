"""What changes when one method replaces another."""

from dataclasses import dataclass

import pandas as pd

from fair_mapie._inputs import preview


@dataclass(frozen=True, eq=False, repr=False)
class StudyComparison:
    """The findings of :meth:`StudyResult.compare`. Print it to read them.

    Attributes
    ----------
    arms : tuple of shape (2,)
        The arm before, and the arm after.
    accuracy : DataFrame of shape (n_groups, 5)
        Each group's accuracy ``before`` and ``after``, and the ``change``, with its
        ``low`` and ``high`` bounds.
    max_ror : Series of shape (5,)
        The same for maxROR.
    levels_down : bool
        Whether maxROR is lower after, while the group that gained most before is shown
        to lose, and no group is shown to gain.
    confidence_level : float
        The level of the intervals. Each holds alone, not all at once.
    simulated : bool
        Whether any of the trials were simulated.

    Examples
    --------
    The second method takes the small sets from group "a", and gives "b" nothing.

    >>> from fair_mapie.substantive import (
    ...     SimulatedDecisionMaker, analyze_study, run_study
    ... )
    >>> sets = {"marginal": [{0}, {0, 1, 2}] * 300, "even": [{0, 1, 2}] * 600}
    >>> trials = run_study(
    ...     range(600), [0] * 600, sets, SimulatedDecisionMaker(random_state=0),
    ...     sensitive_features=["a", "b"] * 300, labels=range(5), coverage=0.9,
    ...     cache=None, progress=False,
    ... )
    >>> analyze_study(trials, adjust_adoption=False).compare("marginal", "even")
    Simulated accuracy from 'marginal' to 'even', with 95% intervals
    ...
    'even' is more equal only because 'a' lost: no group is shown to gain.
    """

    arms: tuple[object, object]
    accuracy: pd.DataFrame
    max_ror: pd.Series
    levels_down: bool
    confidence_level: float
    simulated: bool

    def __repr__(self) -> str:
        before, after = self.arms
        lines = [
            f"{'Simulated accuracy' if self.simulated else 'Accuracy'} from {before!r} "
            f"to {after!r}, with {100 * self.confidence_level:g}% intervals",
            self.accuracy.to_string(float_format="{:.3f}".format),
            "maxROR goes from {before:.3f} to {after:.3f}, a change of {change:+.3f} "
            "({low:.3f} to {high:.3f}).".format(**self.max_ror),
            self._reading(),
        ]
        return "\n".join(lines)

    def _reading(self) -> str:
        table, after = self.accuracy, self.arms[1]
        winners = table.index[table["low"] > 0].tolist()
        losers = table.index[table["high"] < 0].tolist()
        if self.levels_down:
            return (
                f"{after!r} is more equal only because {preview(losers)} lost: no "
                "group is shown to gain."
            )
        if winners or losers:
            found = [("better", winners), ("worse", losers)]
            parts = [
                f"{word} for {preview(groups)}" for word, groups in found if groups
            ]
            return f"{after!r} is {', and '.join(parts)}."
        reading = "No group is shown to gain or to lose."
        if self.max_ror["change"] < 0 and table["change"].max() <= 0:
            reading += " But no accuracy rose, so the lower maxROR is no improvement."
        return reading
