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
        subject = "Simulated accuracy" if self.simulated else "Accuracy"
        level = f"{100 * self.confidence_level:g}%"
        max_ror = self.max_ror
        lines = [
            f"{subject} from {before!r} to {after!r}, with {level} intervals",
            self.accuracy.to_string(float_format="{:.3f}".format),
            f"maxROR goes from {max_ror['before']:.3f} to {max_ror['after']:.3f}, "
            f"a change of {max_ror['change']:+.3f} "
            f"({max_ror['low']:.3f} to {max_ror['high']:.3f}).",
            self._conclusion(),
        ]
        return "\n".join(lines)

    def _conclusion(self) -> str:
        _, after = self.arms
        accuracy = self.accuracy
        winners = accuracy.index[accuracy["low"] > 0].tolist()
        losers = accuracy.index[accuracy["high"] < 0].tolist()
        if self.levels_down:
            return (
                f"{after!r} is more equal only because {preview(losers)} lost: no "
                "group is shown to gain."
            )

        findings = []
        if winners:
            findings.append(f"better for {preview(winners)}")
        if losers:
            findings.append(f"worse for {preview(losers)}")
        if findings:
            return f"{after!r} is {', and '.join(findings)}."

        conclusion = "No group is shown to gain or to lose."
        if self.max_ror["change"] < 0 and accuracy["change"].max() <= 0:
            conclusion += (
                " But no accuracy rose, so the lower maxROR is no improvement."
            )
        return conclusion
