"""What a study found, and what changes when one method replaces another."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np
import pandas as pd

from fair_mapie._inputs.columns import preview
from fair_mapie.substantive._analysis.contrasts import Contrasts, max_ror_table
from fair_mapie.substantive._analysis.odds import Fit, odds_ratio_table
from fair_mapie.substantive._analysis.trials import Trials


class StudyResult:
    """The findings of :func:`analyze_study`. Methods are the arms other than control.

    Attributes
    ----------
    max_ror : Series of shape (n_methods,)
        The largest group's odds ratio over the smallest, minus 1.
    max_ror_interval : DataFrame of shape (n_methods, 2)
        Its ``low`` and ``high`` bounds.
    p_value : Series of shape (n_methods,)
        The test that all groups have the same odds ratio.
    odds_ratios : DataFrame of shape (n_methods * n_groups, 3)
        The ``odds_ratio`` against control, with its ``low`` and ``high`` bounds.
    accuracy : DataFrame of shape (n_arms, n_groups)
        The observed share of right answers. Control comes first.
    gain : DataFrame of shape (n_methods, n_groups)
        The accuracy, less that of control.
    gain_interval : DataFrame of shape (n_methods * n_groups, 2)
        Its ``low`` and ``high`` bounds.
    adoption : DataFrame of shape (n_methods, n_groups) or None
        The share of answers inside the set, if the trials record it.
    invalid : DataFrame of shape (n_arms, n_groups) or None
        The share of replies that gave no label, if the trials record it.
    n_trials : DataFrame of shape (n_arms, n_groups)
        The number of trials.
    coefficients : DataFrame of shape (n_terms, 3)
        The GEE's ``estimate``, robust ``std_error`` and ``p_value``. A covariate that
        doesn't vary, and so changes no odds ratio, is left out.
    correlation : {"exchangeable", "independence"}
        The working correlation that the GEE used.
    confidence_level : float
        The level of the intervals.
    simulated : bool
        Whether any of the trials were simulated.

    Examples
    --------
    >>> from fair_mapie.substantive import (
    ...     SimulatedDecisionMaker, analyze_study, run_study
    ... )
    >>> trials = run_study(
    ...     range(200), [0] * 200, {"marginal": [{0}, {0, 1}] * 100},
    ...     SimulatedDecisionMaker(random_state=0), sensitive_features=["a", "b"] * 100,
    ...     labels=range(4), coverage=0.9, cache=None, progress=False,
    ... )
    >>> analyze_study(trials, adjust_adoption=False)
    Simulated study of 400 trials, with 95% intervals of maxROR
           accuracy  gain  adoption  invalid  max_ror  low  high  p_value
    ...
    Gain in accuracy by group, with 95% intervals
    ...
    """

    def __init__(self, trials: Trials, fit: Fit, confidence_level: float) -> None:
        tests = max_ror_table(fit, trials, confidence_level)
        self.max_ror = tests["max_ror"]
        self.max_ror_interval = tests[["low", "high"]]
        self.p_value = tests["p_value"]
        self.odds_ratios = odds_ratio_table(fit, trials, confidence_level)

        # In each table the first row is control, and the others are the methods.
        self.accuracy = trials.mean(trials.correct)
        self.gain = self.accuracy.iloc[1:] - self.accuracy.iloc[0]
        self._contrasts = Contrasts(trials, fit, confidence_level)
        methods = range(1, len(trials.arms))
        gains = pd.concat([self._contrasts.accuracy(0, method) for method in methods])
        self.gain_interval = gains[["low", "high"]].set_axis(trials.treated_cells)

        adopted = trials.adopted
        self.adoption = None if adopted is None else trials.mean(adopted).iloc[1:]
        self.invalid = None if trials.invalid is None else trials.mean(trials.invalid)
        self.n_trials = trials.total()
        self.coefficients = fit.coefficients
        self.correlation = fit.correlation
        self.confidence_level = confidence_level
        self.simulated = trials.simulated

    def summary(self) -> pd.DataFrame:
        """Put the findings in one table, with the groups pooled.

        Returns
        -------
        summary : DataFrame of shape (n_arms, n_columns)
            Accuracy, gain, adoption, invalid replies, and maxROR with its interval
            and test. The index is named ``simulated arm`` if the trials were.
        """
        accuracy = self._pool(self.accuracy)
        columns = {"accuracy": accuracy, "gain": accuracy.iloc[1:] - accuracy.iloc[0]}
        if self.adoption is not None:
            columns["adoption"] = self._pool(self.adoption)
        if self.invalid is not None:
            columns["invalid"] = self._pool(self.invalid)
        table = pd.DataFrame(columns, index=accuracy.index)
        table = table.join([self.max_ror, self.max_ror_interval, self.p_value])
        return table.rename_axis("simulated arm" if self.simulated else "arm")

    def compare(self, a: Hashable, b: Hashable) -> StudyComparison:
        """Find who gains and who loses when the method `b` replaces `a`.

        maxROR also falls when the group that gained most is merely harmed. This tells
        that apart from an improvement. Arms that share their clusters are compared in
        pairs, which is more exact than to compare their intervals.

        Parameters
        ----------
        a, b : hashable
            Two arms. Either may be control.

        Returns
        -------
        comparison : StudyComparison
            The change in each group's accuracy and in maxROR, with intervals.
        """
        arms = self.accuracy.index.tolist()
        if a == b or a not in arms or b not in arms:
            raise ValueError(
                f"a and b must be two different arms among {preview(arms)}; got {a!r} "
                f"and {b!r}."
            )
        return StudyComparison(self, arms.index(a), arms.index(b))

    def _pool(self, shares: pd.DataFrame) -> pd.Series:
        """Average each arm's shares over the groups, weighted by their trials."""
        counts = self.n_trials.reindex(shares.index)
        return (shares * counts).sum(axis=1) / counts.sum(axis=1)

    def _format_gains(self) -> pd.DataFrame:
        """Write each gain with its interval, by method and group."""
        gains = self.gain.to_numpy().ravel()
        bounds = self.gain_interval.to_numpy()
        texts = [
            f"{gain:+.3f} ({low:.3f} to {high:.3f})"
            for gain, (low, high) in zip(gains, bounds, strict=True)
        ]
        table = np.reshape(texts, self.gain.shape)
        return pd.DataFrame(table, index=self.gain.index, columns=self.gain.columns)

    def __repr__(self) -> str:
        subject = "Simulated study" if self.simulated else "Study"
        level = f"{100 * self.confidence_level:g}%"
        n_trials = self.n_trials.to_numpy().sum()
        lines = [
            f"{subject} of {n_trials:,} trials, with {level} intervals of maxROR",
            self.summary().to_string(float_format="{:.3f}".format, na_rep=""),
            f"\nGain in accuracy by group, with {level} intervals",
            self._format_gains().to_string(line_width=100),
        ]
        methods = self.gain.index.tolist()
        for method, harms in zip(methods, describe_harms(self), strict=True):
            if harms:
                lines.append(f"{method!r} {harms}.")
        return "\n".join(lines)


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

    def __init__(self, result: StudyResult, before: int, after: int) -> None:
        arms = result.accuracy.index.tolist()
        self.arms = (arms[before], arms[after])
        self.accuracy = result._contrasts.accuracy(before, after)
        self.max_ror = result._contrasts.max_ror(before, after)
        self.confidence_level = result.confidence_level
        self.simulated = result.simulated

        # The odds ratios have no row for control, than which nothing is more equal.
        odds_ratios = result.odds_ratios["odds_ratio"].to_numpy()
        gained_most = odds_ratios.reshape(result.gain.shape)[before - 1].argmax()
        more_equal = self.max_ror["change"] < 0
        that_group_lost = self.accuracy["high"].iloc[gained_most] < 0
        no_group_gained = self.accuracy["low"].max() <= 0
        self.levels_down = bool(more_equal and that_group_lost and no_group_gained)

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


def describe_harms(result: StudyResult) -> list[str]:
    """Name, for each method, the groups that do worse with its sets than without."""
    gains = result.gain.to_numpy()
    upper_bounds = result.gain_interval["high"].to_numpy().reshape(gains.shape)
    names = np.array([repr(group) for group in result.gain.columns.tolist()])
    descriptions = []
    for gain, upper_bound in zip(gains, upper_bounds, strict=True):
        harmed = upper_bound < 0
        maybe_harmed = (gain < 0) & ~harmed
        clauses = []
        if harmed.any():
            clauses.append("harms " + ", ".join(names[harmed]))
        if maybe_harmed.any():
            clauses.append("may harm " + ", ".join(names[maybe_harmed]))
        descriptions.append("; ".join(clauses))
    return descriptions
