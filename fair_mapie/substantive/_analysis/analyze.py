"""Who gained from the sets, and how sure that is."""

import warnings
from collections.abc import Hashable

from fair_mapie._inputs.parameters import check_option, check_real
from fair_mapie._typing import Data
from fair_mapie.substantive._analysis.odds import fit_odds_ratios
from fair_mapie.substantive._analysis.result import StudyResult
from fair_mapie.substantive._analysis.trials import Trials

# With fewer, robust standard errors are too small.
FEW_CLUSTERS = 30
# Arms times groups. Memory grows with the square of their number.
MAX_CELLS = 2_000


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

    Gains are plain differences in accuracy. A gain, or a change between methods, has a
    t interval over clusters, widened slightly so that it holds when few answers differ.
    The interval of a change in maxROR allows for any pair of groups being the furthest
    apart, and so is wide. If one person is behind several items, add a column of people
    to the trials, and name it as `cluster`.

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
    encoded = Trials(trials, control, cluster)
    _check_cells(encoded, cluster)

    fit = fit_odds_ratios(encoded, adjust_adoption, correlation)
    result = StudyResult(encoded, fit, confidence_level)
    # Only now, so that no warning comes before an error.
    few = encoded.count_distinct(encoded.cluster) < FEW_CLUSTERS
    if few.any():
        warnings.warn(
            f"The (arm, group) {encoded.name_cells(few)} have under {FEW_CLUSTERS} "
            f"values of {cluster!r}, so the intervals may be too narrow and the "
            "p-values too small. Add trials, or merge small groups.",
            stacklevel=2,
        )
    return result


def _check_cells(trials: Trials, cluster: Hashable) -> None:
    """Refuse a cell, which is one group in one arm, without odds or a variance."""
    if trials.n_cells > MAX_CELLS:
        n_arms, n_groups = trials.shape
        raise ValueError(
            f"trials has {n_arms:,} arms and {n_groups:,} groups, but their product "
            f"may be at most {MAX_CELLS:,}. Merge groups, or take a few arms at a time."
        )
    too_few = trials.count_distinct(trials.cluster) < 2
    if too_few.any():
        raise ValueError(
            f"The (arm, group) {trials.name_cells(too_few)} have no trials, or all "
            f"share one value of {cluster!r}, so their variance can't be estimated. "
            "Add trials, merge small groups, drop that arm, or check `cluster`."
        )
    all_alike = trials.mean(trials.correct).isin([0, 1])
    if all_alike.any(axis=None):
        raise ValueError(
            "Perfect separation: the answers are all right or all wrong for the "
            f"(arm, group) {trials.name_cells(all_alike)}, so no odds ratio exists. "
            "Add trials, merge small groups, or drop that arm or group."
        )
