"""What a study found."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fair_mapie._inputs import preview
from fair_mapie.substantive._analysis.comparison import StudyComparison
from fair_mapie.substantive._analysis.contrasts import Contrasts


@dataclass(frozen=True, eq=False, repr=False)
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

    max_ror: pd.Series
    max_ror_interval: pd.DataFrame
    p_value: pd.Series
    odds_ratios: pd.DataFrame
    accuracy: pd.DataFrame
    gain: pd.DataFrame
    gain_interval: pd.DataFrame
    adoption: pd.DataFrame | None
    invalid: pd.DataFrame | None
    n_trials: pd.DataFrame
    coefficients: pd.DataFrame
    correlation: str
    confidence_level: float
    simulated: bool
    _contrasts: Contrasts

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
        columns["max_ror"] = self.max_ror
        columns["low"] = self.max_ror_interval["low"]
        columns["high"] = self.max_ror_interval["high"]
        columns["p_value"] = self.p_value
        table = pd.DataFrame(columns, index=accuracy.index)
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
        before = arms.index(a)
        after = arms.index(b)

        accuracy = self._contrasts.accuracy(before, after)
        accuracy.insert(0, "before", self.accuracy.iloc[before])
        accuracy.insert(1, "after", self.accuracy.iloc[after])

        # Control is the first arm, and against itself has a maxROR of 0.
        by_arm = [0.0, *self.max_ror]
        change = self._contrasts.max_ror(before, after)
        max_ror = pd.Series(
            {"before": by_arm[before], "after": by_arm[after], **change}
        )
        return StudyComparison(
            arms=(a, b),
            accuracy=accuracy,
            max_ror=max_ror,
            levels_down=self._levels_down(before, accuracy, max_ror),
            confidence_level=self.confidence_level,
            simulated=self.simulated,
        )

    def _levels_down(
        self, before: int, accuracy: pd.DataFrame, max_ror: pd.Series
    ) -> bool:
        """Tell whether maxROR fell only because the group that gained most lost."""
        more_equal = max_ror["change"] < 0
        if not more_equal:
            return False
        # Nothing is more equal than control, so `before` is a method. The odds ratios
        # have no row for control.
        odds_ratios = self.odds_ratios["odds_ratio"].to_numpy().reshape(self.gain.shape)
        gained_most = odds_ratios[before - 1].argmax()
        that_group_lost = accuracy["high"].iloc[gained_most] < 0
        no_group_gained = accuracy["low"].max() <= 0
        return bool(that_group_lost and no_group_gained)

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
