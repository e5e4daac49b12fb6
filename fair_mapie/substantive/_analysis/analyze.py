"""Who gained from the sets, and how sure that is."""

import warnings
from collections.abc import Hashable

import numpy as np
import pandas as pd
from scipy import stats

from fair_mapie._inputs import check_option, check_real
from fair_mapie._typing import Data
from fair_mapie.substantive._analysis.contrasts import Contrasts
from fair_mapie.substantive._analysis.odds import Fit, fit_odds_ratios
from fair_mapie.substantive._analysis.result import StudyResult
from fair_mapie.substantive._analysis.trials import Trials, read_trials

FEW_CLUSTERS = 30
# Arms times groups. Memory grows with the square of their number.
MAX_CELLS = 2_000
# A variance of log odds ratios below this is rounding error.
NO_VARIANCE = 1e-12


def analyze_study(
    trials: Data,
    *,
    control: Hashable = "control",
    cluster: Hashable = "item",
    adjust_adoption: bool = True,
    confidence_level: float = 0.95,
    correlation: str = "auto",
) -> StudyResult:
    """Estimate how much each method's sets help each group, and how unequally.

    It fits the binomial GEE ``correct ~ arm * group + difficulty`` with robust
    errors. With OR(t, g) the odds ratio of a right
    answer in arm t against control in group g, the maxROR of arm t is
    ``max_g OR(t, g) / min_g OR(t, g) - 1``. It is 0 if all groups gain alike.

    Parameters
    ----------
    trials : DataFrame of shape (n_trials, n_columns)
        The result of :func:`run_study`, or any table with one row for each answer and
        the columns ``arm``, ``group``, ``correct`` and ``difficulty``.
    control : hashable, default="control"
        The arm without sets.
    cluster : hashable, default="item"
        The column within whose values answers may be correlated. In a study of
        people, name the participant. With ``"item"``, items that :func:`run_study`
        found identical (``first_copy``) count as one.
    adjust_adoption : bool, default=True
        Whether the column ``adopted`` joins the model. If so, the odds ratios come
        from the fitted probabilities, averaged over each arm and group. If not, they
        come from the coefficients, and compare items of equal difficulty.
    confidence_level : float, default=0.95
        The level of the intervals.
    correlation : {"auto", "exchangeable", "independence"}, default="auto"
        The GEE's working correlation. ``"auto"`` is exchangeable, unless that fit
        fails, or adoption biases a log odds ratio by over a quarter of its standard
        error. Both happen in large studies, and independence is free of both.

    Returns
    -------
    result : StudyResult
        Accuracies, and gains, odds ratios and maxROR with their intervals.

    Raises
    ------
    ValueError
        If the trials can't support the estimate: there is one group, no control arm,
        an arm without trials in some group, perfect separation, or no convergence.
        Also if the arms times the groups are over 2,000.

    Warns
    -----
    UserWarning
        If an arm has under 30 clusters in some group. Intervals are then too narrow.

    Notes
    -----
    An estimate of maxROR is never negative, so noise alone makes it positive: read
    it with its interval. That interval spans the Tukey-Kramer intervals of all pairs
    of groups, and so holds at a true value of 0 too. It excludes 0 exactly when the
    test rejects. Neither is corrected for the number of arms.

    Examples
    --------
    In this simulation, group "b" gets larger sets, and gains less.

    >>> from fair_mapie.substantive import (
    ...     SimulatedDecisionMaker, analyze_study, run_study
    ... )
    >>> trials = run_study(
    ...     range(400), [0] * 400, {"marginal": [{0}, {0, 1, 2}] * 200},
    ...     SimulatedDecisionMaker(random_state=0), sensitive_features=["a", "b"] * 200,
    ...     labels=range(5), coverage=0.9, repeats=3, cache=None, progress=False,
    ... )
    >>> result = analyze_study(trials, adjust_adoption=False)
    >>> result.gain.round(1)
    group       a    b
    arm
    marginal  0.3  0.1
    >>> bool(result.p_value["marginal"] < 0.05)
    True
    """
    check_real(confidence_level, "confidence_level", 0, 1)
    check_option(correlation, "correlation", ["auto", "exchangeable", "independence"])
    data = read_trials(trials, control, cluster)
    _check_cells(data, cluster)
    fit = fit_odds_ratios(data, adjust_adoption, correlation)
    disparity = _max_ror(fit, data, confidence_level)
    _warn_of_few_clusters(data, cluster)
    accuracy = data.mean(data.correct)
    contrasts = Contrasts(data, fit, confidence_level)
    gains = pd.concat(contrasts.accuracy(0, arm) for arm in range(1, len(data.arms)))
    return StudyResult(
        max_ror=disparity["max_ror"],
        max_ror_interval=disparity[["low", "high"]],
        p_value=disparity["p_value"],
        odds_ratios=_odds_ratios(fit, data, confidence_level),
        accuracy=accuracy,
        gain=accuracy.iloc[1:] - accuracy.iloc[0],
        gain_interval=gains[["low", "high"]].set_axis(_treated_cells(data)),
        adoption=None if data.adopted is None else data.mean(data.adopted).iloc[1:],
        invalid=None if data.invalid is None else data.mean(data.invalid),
        n_trials=data.total(),
        coefficients=fit.coefficients,
        correlation=fit.correlation,
        confidence_level=confidence_level,
        simulated=data.simulated,
        _contrasts=contrasts,
    )


def _check_cells(trials: Trials, cluster: Hashable) -> None:
    n_arms, n_groups = trials.shape
    if n_arms * n_groups > MAX_CELLS:
        raise ValueError(
            f"trials has {n_arms:,} arms and {n_groups:,} groups, but their product "
            f"may be at most {MAX_CELLS:,}. Merge groups, or take a few arms at a time."
        )
    if (empty := trials.total() == 0).any(axis=None):
        raise ValueError(
            f"There are no trials for the (arm, group) {trials.name_cells(empty)}. "
            "Every arm needs every group: add trials, or drop that arm or group."
        )
    if (certain := trials.mean(trials.correct).isin([0, 1])).any(axis=None):
        raise ValueError(
            "Perfect separation: the answers are all right or all wrong for the "
            f"(arm, group) {trials.name_cells(certain)}, so no odds ratio exists. Add "
            "trials, merge small groups, or drop that arm or group."
        )
    if (single := trials.count_distinct(trials.cluster) == 1).any():
        raise ValueError(
            f"The trials of the (arm, group) {trials.name_cells(single)} share one "
            f"value of {cluster!r}, so their variance can't be estimated. Add trials, "
            "merge small groups, or check `cluster`."
        )


def _warn_of_few_clusters(trials: Trials, cluster: Hashable) -> None:
    if (few := trials.count_distinct(trials.cluster) < FEW_CLUSTERS).any():
        warnings.warn(
            f"The (arm, group) {trials.name_cells(few)} have under {FEW_CLUSTERS} "
            f"values of {cluster!r}, so the intervals may be too narrow and the "
            "p-values too small. Add trials, or merge small groups.",
            stacklevel=3,
        )


def _odds_ratios(fit: Fit, trials: Trials, level: float) -> pd.DataFrame:
    margin = (
        stats.norm.ppf((1 + level) / 2) * np.sqrt(fit.variances[1:].clip(min=0)).ravel()
    )
    logs = fit.log_odds_ratios[1:].ravel()
    table = {"odds_ratio": logs, "low": logs - margin, "high": logs + margin}
    return np.exp(pd.DataFrame(table, _treated_cells(trials)))


def _treated_cells(trials: Trials) -> pd.MultiIndex:
    return pd.MultiIndex.from_product([trials.arms[1:], trials.groups])


def _max_ror(fit: Fit, trials: Trials, level: float) -> pd.DataFrame:
    """Bound the largest gap in log odds ratio by bounding all the gaps at once."""
    n_groups = len(trials.groups)
    g, h = np.triu_indices(n_groups, k=1)
    gaps = np.abs(fit.log_odds_ratios[1:, g] - fit.log_odds_ratios[1:, h])
    cov = np.einsum("agah->agh", fit.covariance)[1:]
    variances = cov[:, g, g] + cov[:, h, h] - 2 * cov[:, g, h]
    if (flat := ~(variances > NO_VARIANCE).all(axis=1)).any():
        raise ValueError(
            f"The odds ratios of the arm {trials.arms[1:][flat][0]!r} don't vary from "
            "cluster to cluster, as when its answers copy those of control, so no "
            "interval exists. Check that the decision maker sees the sets."
        )
    # The studentized range is scaled to the error of one mean, not of a difference.
    errors = np.sqrt(variances / 2)
    null = stats.studentized_range(n_groups, np.inf)
    margins = null.ppf(level) * errors
    return pd.DataFrame(
        {
            "max_ror": np.expm1(gaps.max(axis=1)),
            "low": np.expm1((gaps - margins).max(axis=1).clip(min=0)),
            "high": np.expm1((gaps + margins).max(axis=1)),
            "p_value": null.sf((gaps / errors).max(axis=1)),
        },
        index=trials.arms[1:],
    )
