"""What a study found."""

from dataclasses import dataclass

import pandas as pd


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
    adoption : DataFrame of shape (n_methods, n_groups) or None
        The share of answers inside the set, if the trials record it.
    invalid : DataFrame of shape (n_arms, n_groups) or None
        The share of replies that named no label or several, if the trials record it.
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
    """

    max_ror: pd.Series
    max_ror_interval: pd.DataFrame
    p_value: pd.Series
    odds_ratios: pd.DataFrame
    accuracy: pd.DataFrame
    gain: pd.DataFrame
    adoption: pd.DataFrame | None
    invalid: pd.DataFrame | None
    n_trials: pd.DataFrame
    coefficients: pd.DataFrame
    correlation: str
    confidence_level: float
    simulated: bool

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

    def _pool(self, shares: pd.DataFrame) -> pd.Series:
        counts = self.n_trials.reindex(shares.index)
        return (shares * counts).sum(axis=1) / counts.sum(axis=1)

    def __repr__(self) -> str:
        return (
            f"{'Simulated study' if self.simulated else 'Study'} of "
            f"{self.n_trials.to_numpy().sum():,} trials, with "
            f"{100 * self.confidence_level:g}% intervals of maxROR\n"
            + self.summary().to_string(float_format="{:.3f}".format, na_rep="")
        )
