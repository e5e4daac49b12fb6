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
        for name, shares in ("adoption", self.adoption), ("invalid", self.invalid):
            if shares is not None:
                columns[name] = self._pool(shares)
        columns |= {"max_ror": self.max_ror, **self.max_ror_interval}
        table = pd.DataFrame({**columns, "p_value": self.p_value}, accuracy.index)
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
        i, j = arms.index(a), arms.index(b)
        accuracy = self._contrasts.accuracy(i, j)
        accuracy.insert(0, "before", self.accuracy.iloc[i])
        accuracy.insert(1, "after", self.accuracy.iloc[j])
        values = [0.0, *self.max_ror]
        change = self._contrasts.max_ror(i, j)
        ratios = self.odds_ratios["odds_ratio"].to_numpy().reshape(self.gain.shape)
        return StudyComparison(
            arms=(a, b),
            accuracy=accuracy,
            max_ror=pd.Series({"before": values[i], "after": values[j], **change}),
            levels_down=bool(
                change["change"] < 0
                and accuracy["high"].iloc[ratios[i - 1].argmax()] < 0
                and accuracy["low"].max() <= 0
            ),
            confidence_level=self.confidence_level,
            simulated=self.simulated,
        )

    def _pool(self, shares: pd.DataFrame) -> pd.Series:
        counts = self.n_trials.reindex(shares.index)
        return (shares * counts).sum(axis=1) / counts.sum(axis=1)

    def __repr__(self) -> str:
        level = f"{100 * self.confidence_level:g}%"
        n_trials = self.n_trials.to_numpy().sum()
        bounds = self.gain_interval.to_numpy()
        cells = map("{:+.3f} ({:.3f} to {:.3f})".format, np.ravel(self.gain), *bounds.T)
        gains = np.reshape(list(cells), self.gain.shape)
        by_group = pd.DataFrame(gains, self.gain.index, self.gain.columns)
        lines = [
            f"{'Simulated study' if self.simulated else 'Study'} of "
            f"{n_trials:,} trials, with {level} intervals of maxROR",
            self.summary().to_string(float_format="{:.3f}".format, na_rep=""),
            f"\nGain in accuracy by group, with {level} intervals",
            by_group.to_string(line_width=100),
        ]
        for arm, harms in zip(
            self.gain.index.tolist(), describe_harms(self), strict=True
        ):
            if harms:
                lines.append(f"{arm!r} {harms}.")
        return "\n".join(lines)


def describe_harms(result: StudyResult) -> list[str]:
    """Name, for each method, the groups that do worse with its sets than without."""
    lost = result.gain.to_numpy() < 0
    shown = result.gain_interval["high"].to_numpy().reshape(lost.shape) < 0
    names = np.array([repr(group) for group in result.gain.columns.tolist()])
    return [
        "; ".join(
            f"{verb} {', '.join(names[chosen])}"
            for verb, chosen in [("harms", sure), ("may harm", any_loss & ~sure)]
            if chosen.any()
        )
        for any_loss, sure in zip(lost, shown, strict=True)
    ]
