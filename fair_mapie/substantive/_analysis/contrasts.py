"""Differences between two arms, with intervals that allow for their shared clusters."""

import numpy as np
import pandas as pd
from scipy import stats

from fair_mapie._typing import Floats
from fair_mapie.substantive._analysis.odds import Fit
from fair_mapie.substantive._analysis.trials import Trials


class Contrasts:
    """What it takes to compare any two arms, by position. It holds no trial."""

    def __init__(self, trials: Trials, fit: Fit, confidence_level: float) -> None:
        self._fit, self._tail = fit, (1 - confidence_level) / 2
        self._groups = trials.groups
        self._accuracy = trials.mean(trials.correct).to_numpy()
        self._n_clusters = trials.count_distinct(trials.cluster)
        # Two arms often differ on a few questions only, which alone would give too
        # narrow an interval. So, after Bonett and Price, each arm adds the variance of
        # one more question on which it differs.
        self._padding = 1 / trials.count_distinct(trials.question) ** 2
        deviations = trials.deviations(trials.correct)
        # Deviations from a cell's own mean fall short by one cluster's worth.
        scale = np.sqrt(self._n_clusters / (self._n_clusters - 1)) / trials.total()
        scale = scale.to_numpy()
        products = (deviations.T @ deviations).toarray().reshape(trials.shape * 2)
        self._covariance = np.einsum("agbg,ag,bg->abg", products, scale, scale)

    def accuracy(self, a: int, b: int) -> pd.DataFrame:
        """Return each group's accuracy in arm b less that in arm a, and its bounds."""
        change, cov = self._accuracy[b] - self._accuracy[a], self._covariance
        n_clusters = self._n_clusters[[a, b]].min(axis=0)
        variance = cov[a, a] + cov[b, b] - 2 * cov[a, b] + self._padding[[a, b]].sum(0)
        margin = stats.t.isf(self._tail, n_clusters - 1) * np.sqrt(variance)
        bounds = {"low": change - margin, "high": change + margin}
        return pd.DataFrame({"change": change, **bounds}, self._groups)

    def max_ror(self, a: int, b: int) -> pd.Series:
        """Return arm b's maxROR less arm a's, and its bounds.

        An arm's maxROR is the largest ratio over ordered pairs of groups, so the change
        is the largest over b's pairs of the smallest over a's pairs of a smooth
        difference. Bounds on those differences bound it, even where pairs tie.
        """
        n_groups = len(self._groups)
        g, h = np.nonzero(~np.eye(n_groups, dtype=bool))
        logs, cov = self._fit.log_odds_ratios, self._fit.covariance
        before, after = np.exp(logs[a, g] - logs[a, h]), np.exp(logs[b, g] - logs[b, h])

        def variances(arm: int) -> Floats:
            slope = self._accuracy[arm] * (1 - self._accuracy[arm])
            within = cov[arm, :, arm] + np.diag(self._padding[arm] / slope**2)
            return within[g, g] + within[h, h] - 2 * within[g, h]

        of_before, of_after = before**2 * variances(a), after**2 * variances(b)
        # Either bound fails only through the true best pair of one arm, and so needs
        # to hold for the other arm's pairs only.
        z = stats.norm.isf(self._tail / len(g))
        low = high = -np.inf
        for pair, ratio in enumerate(after):
            across = cov[b, g[pair], a] - cov[b, h[pair], a]
            shared = ratio * before * (across[g] - across[h])
            margin = z * np.sqrt((of_after[pair] + of_before - 2 * shared).clip(min=0))
            low = max(low, (ratio - before - margin).min())
            high = max(high, (ratio - before + margin).min())
        return pd.Series(
            {"change": after.max() - before.max(), "low": low, "high": high}
        )
