"""Each method's maxROR, with its interval and its test."""

import numpy as np
import pandas as pd
from scipy import stats

from fair_mapie._typing import Floats, Ints
from fair_mapie.substantive._analysis.odds import Fit
from fair_mapie.substantive._analysis.trials import Trials

# A variance of log odds ratios below this is rounding error.
NO_VARIANCE = 1e-12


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
    variances = variance_of_differences(within_method, first, second)
    _check_gaps_vary(variances, methods)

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


def variance_of_differences(covariance: Floats, first: Ints, second: Ints) -> Floats:
    """Return the variance of ``x[first] - x[second]``, from the last two axes."""
    return (
        covariance[..., first, first]
        + covariance[..., second, second]
        - 2 * covariance[..., first, second]
    )


def _check_gaps_vary(variances: Floats, methods: pd.Index) -> None:
    varies = (variances > NO_VARIANCE).all(axis=1)
    if not varies.all():
        method = methods[~varies][0]
        raise ValueError(
            f"The odds ratios of the arm {method!r} don't vary from cluster to "
            "cluster, as when its answers copy those of control, so no interval "
            "exists. Check that the decision maker sees the sets."
        )
