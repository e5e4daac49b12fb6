"""Contrasts between groups (maxROR) and between arms, with robust intervals."""

import numpy as np
import pandas as pd
from scipy import stats

from fair_mapie._typing import Floats, Ints
from fair_mapie.substantive._analysis.odds import Fit
from fair_mapie.substantive._analysis.trials import Trials

# A variance of log odds ratios below this is rounding error.
NO_VARIANCE = 1e-12
COMPARISON = ["before", "after", "change", "low", "high"]


def max_ror_table(fit: Fit, trials: Trials, confidence_level: float) -> pd.DataFrame:
    """Return each method's ``max_ror``, ``low`` and ``high`` bounds, and ``p_value``.

    maxROR is ``exp(gap) - 1`` for the largest gap between two groups' log odds ratios.
    Tukey and Kramer's intervals hold for all the gaps at once, and so for the largest.
    """
    methods = trials.arms[1:]
    n_groups = len(trials.groups)
    first, second = np.triu_indices(n_groups, k=1)

    # From here on, a row is a method and a column is a pair of groups.
    log_ratios = fit.log_odds_ratios[1:]
    gaps = np.abs(log_ratios[:, first] - log_ratios[:, second])
    within_method = np.einsum("agah->agh", fit.covariance)[1:]
    variances = _variance_of_differences(within_method, first, second)
    varies = (variances > NO_VARIANCE).all(axis=1)
    if not varies.all():
        method = methods[~varies][0]
        raise ValueError(
            f"The odds ratios of the arm {method!r} don't vary from cluster to "
            "cluster, as when its answers copy those of control, so no interval "
            "exists. Check that the decision maker sees the sets."
        )

    # The studentized range is scaled to the error of one mean, not of a difference.
    errors = np.sqrt(variances / 2)
    null_distribution = stats.studentized_range(n_groups, np.inf)
    margins = null_distribution.ppf(confidence_level) * errors
    low = (gaps - margins).max(axis=1).clip(min=0)
    high = (gaps + margins).max(axis=1)
    statistic = (gaps / errors).max(axis=1)
    columns = {
        "max_ror": np.expm1(gaps.max(axis=1)),
        "low": np.expm1(low),
        "high": np.expm1(high),
        "p_value": null_distribution.sf(statistic),
    }
    return pd.DataFrame(columns, index=methods)


def _variance_of_differences(covariance: Floats, first: Ints, second: Ints) -> Floats:
    """Return the variance of ``x[first] - x[second]``, from the last two axes."""
    return (
        covariance[..., first, first]
        + covariance[..., second, second]
        - 2 * covariance[..., first, second]
    )


class Contrasts:
    """What it takes to compare any two arms, by position. It holds no trial."""

    def __init__(self, trials: Trials, fit: Fit, confidence_level: float) -> None:
        self._fit = fit
        self._tail = (1 - confidence_level) / 2
        self._groups = trials.groups
        self._accuracy = trials.mean(trials.correct).to_numpy()
        self._n_clusters = trials.count_distinct(trials.cluster)
        self._covariance = _accuracy_covariance(trials, self._n_clusters)
        # Two arms often differ on a few questions only, which alone would give too
        # narrow an interval. So, after Bonett and Price, each arm adds the variance of
        # one more question on which it differs.
        self._added_variance = 1 / trials.count_distinct(trials.question) ** 2

    def accuracy(self, a: int, b: int) -> pd.DataFrame:
        """Return each group's accuracy in arms a and b, and the change's interval."""
        before, after = self._accuracy[[a, b]]
        change = after - before
        covariance = self._covariance
        variance = covariance[a, a] + covariance[b, b] - 2 * covariance[a, b]
        variance += self._added_variance[a] + self._added_variance[b]
        n_clusters = np.minimum(self._n_clusters[a], self._n_clusters[b])
        margin = stats.t.isf(self._tail, df=n_clusters - 1) * np.sqrt(variance)
        columns = [before, after, change, change - margin, change + margin]
        return pd.DataFrame(np.column_stack(columns), self._groups, COMPARISON)

    def max_ror(self, a: int, b: int) -> pd.Series:
        """Return the maxROR of arms a and b, and the change's interval.

        A ROR is one group's odds ratio over another's. An arm's maxROR follows from the
        largest over ordered pairs of groups, so the change is the largest over b's
        pairs of the smallest over a's pairs of a smooth difference. Bounds on those
        differences bound it, even where pairs tie.
        """
        different_groups = ~np.eye(len(self._groups), dtype=bool)
        first, second = np.nonzero(different_groups)
        n_pairs = len(first)
        rors_a, variances_a = self._rors(a, first, second)
        rors_b, variances_b = self._rors(b, first, second)
        between_arms = self._fit.covariance[b, :, a, :]

        # Either bound fails only through the true best pair of one arm, and so needs
        # to hold for the other arm's pairs only.
        z = stats.norm.isf(self._tail / n_pairs)
        low = -np.inf
        high = -np.inf
        # One of b's pairs at a time, as all against all take n_groups ** 4 values.
        for pair in range(n_pairs):
            # The covariance of this log ROR with a's log odds ratios, then log RORs.
            with_groups = between_arms[first[pair]] - between_arms[second[pair]]
            with_pairs = with_groups[first] - with_groups[second]
            covariances = rors_b[pair] * rors_a * with_pairs
            variances = variances_b[pair] + variances_a - 2 * covariances
            margins = z * np.sqrt(variances.clip(min=0))
            differences = rors_b[pair] - rors_a
            low = max(low, (differences - margins).min())
            high = max(high, (differences + margins).min())
        before = rors_a.max() - 1
        after = rors_b.max() - 1
        return pd.Series([before, after, after - before, low, high], COMPARISON)

    def _rors(self, arm: int, first: Ints, second: Ints) -> tuple[Floats, Floats]:
        """Return the arm's ROR for each pair of groups, and its variance."""
        log_ratios = self._fit.log_odds_ratios[arm]
        rors = np.exp(log_ratios[first] - log_ratios[second])
        # The delta method, twice: from an accuracy to its logit for the added variance,
        # and from a log ROR to the ROR.
        slope = self._accuracy[arm] * (1 - self._accuracy[arm])
        added = np.diag(self._added_variance[arm] / slope**2)
        covariance = self._fit.covariance[arm, :, arm, :] + added
        return rors, rors**2 * _variance_of_differences(covariance, first, second)


def _accuracy_covariance(trials: Trials, n_clusters: Ints) -> Floats:
    """Return the robust covariance of a group's accuracies in any two arms.

    Its shape is (n_arms, n_arms, n_groups).
    """
    deviations = trials.deviations(trials.correct)
    products = (deviations.T @ deviations).toarray()
    products = products.reshape(*trials.shape, *trials.shape)
    # Deviations from a cell's own mean fall short by one cluster's worth.
    correction = np.sqrt(n_clusters / (n_clusters - 1))
    scale = correction / trials.total().to_numpy()
    # Keep the products of arms a and b within one group g, and scale both sides.
    return np.einsum("agbg,ag,bg->abg", products, scale, scale)
