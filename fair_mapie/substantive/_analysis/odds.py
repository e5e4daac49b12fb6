"""The model ``correct ~ arm * group + covariates``, and its odds ratios."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import linalg, sparse, special, stats

from fair_mapie._inputs.columns import describe_key
from fair_mapie._typing import Floats, Ints
from fair_mapie.substantive._analysis.gee import Solution, solve_gee, sum_by
from fair_mapie.substantive._analysis.trials import Trials

# A bias of a quarter of a standard error costs a 95% interval under one point.
MAX_BIAS = 0.25


@dataclass(frozen=True)
class Fit:
    """Log odds ratios against control, by arm and group. Control's own are 0.

    `covariance` has the shape (n_arms, n_groups, n_arms, n_groups).
    """

    log_odds_ratios: Floats
    covariance: Floats
    coefficients: pd.DataFrame
    correlation: str

    @property
    def std_errors(self) -> Floats:
        """Those of the log odds ratios. Rounding can leave a variance just below 0."""
        return np.sqrt(np.einsum("agag->ag", self.covariance).clip(min=0))


def fit_odds_ratios(trials: Trials, adjust_adoption: bool, correlation: str) -> Fit:
    """Fit ``correct ~ arm * group + difficulty``, and ``adopted`` if asked."""
    covariates = _choose_covariates(trials, adjust_adoption)
    # An indicator for each cell spans the same space as the formula's terms. With
    # standardized covariates, it is sparse and stable to fit.
    standardized = (covariates - covariates.mean()) / covariates.std()
    indicators = sum_by(trials.cell, np.ones(len(trials.cell))).T
    X = sparse.hstack([indicators, sparse.csr_array(standardized.to_numpy())])
    X = sparse.csr_array(X)

    def summarize(gee: Solution, correlation: str) -> Fit:
        covariance = _sandwich(gee.scores, gee.bread)
        table = _coefficient_table(trials, covariates, gee.coefficients, covariance)
        if adjust_adoption:
            # The coefficients hold adoption fixed, and so miss what a set does by being
            # adopted. Averaged probabilities include it.
            logits, covariance = _averaged_logits(X, gee, trials)
        else:
            logits = gee.coefficients[: trials.n_cells]
            covariance = covariance[: trials.n_cells, : trials.n_cells]
        logits = logits.reshape(trials.shape)
        covariance = covariance.reshape(*trials.shape, *trials.shape)
        # A covariance is linear on each side, so control comes off each side in turn.
        covariance = covariance - covariance[:1]
        covariance = covariance - covariance[:, :, :1]
        return Fit(logits - logits[0], covariance, table, correlation)

    independent = solve_gee(X, trials.correct, trials.cluster)
    if independent is None:
        raise ValueError(_explain_failure(X, covariates, trials))
    if correlation == "independence":
        return summarize(independent, correlation)

    exchangeable = solve_gee(X, trials.correct, trials.cluster, start=independent)
    if exchangeable is not None:
        fit = summarize(exchangeable, "exchangeable")
        is_biased = adjust_adoption and _is_biased(fit, trials)
        if correlation == "exchangeable" or not is_biased:
            return fit
    elif correlation == "exchangeable":
        raise ValueError(
            "The GEE found no valid solution with correlation='exchangeable', as where "
            "large clusters meet adjust_adoption=True, or a cluster's answers are all "
            "alike. Leave correlation at 'auto'."
        )
    return summarize(independent, "independence")


def odds_ratio_table(fit: Fit, trials: Trials, confidence_level: float) -> pd.DataFrame:
    """Return the odds ratio of each cell outside control, with its Wald interval."""
    log_ratios = fit.log_odds_ratios[1:].ravel()
    margins = stats.norm.ppf((1 + confidence_level) / 2) * fit.std_errors[1:].ravel()
    table = np.exp([log_ratios, log_ratios - margins, log_ratios + margins]).T
    return pd.DataFrame(table, trials.treated_cells, ["odds_ratio", "low", "high"])


def _choose_covariates(trials: Trials, adjust_adoption: bool) -> pd.DataFrame:
    """Leave out a covariate only where that changes no odds ratio."""
    covariates = {}
    group = trials.cell % len(trials.groups)
    if _varies_within(trials.difficulty, group):
        covariates["difficulty"] = trials.difficulty
    if adjust_adoption:
        if trials.adopted is None:
            raise ValueError(
                "trials has no column 'adopted'. Add it (1 where the answer is in the "
                "set), or pass adjust_adoption=False."
            )
        if _varies_within(trials.adopted, trials.cell):
            covariates["adopted"] = trials.adopted
    return pd.DataFrame(covariates, index=range(len(trials.cell)), dtype=float)


def _varies_within(values: Floats, codes: Ints) -> bool:
    n_distinct = pd.Series(values).groupby(codes).nunique()
    return bool(n_distinct.max() > 1)


def _explain_failure(
    X: sparse.csr_array, covariates: pd.DataFrame, trials: Trials
) -> str:
    """Name the covariate at fault. The cells alone always have a solution."""
    name = "difficulty"
    way_out = "Mend any extreme value, or set it to a constant to leave it out."
    # `adopted` is the last column.
    if "adopted" in covariates and solve_gee(X[:, :-1], trials.correct, trials.cluster):
        name = "adopted"
        way_out = "Pass adjust_adoption=False."
    return (
        f"The GEE has no single, finite coefficient for {name!r}. Either the other "
        "terms determine that column, or at some of its values the answers are all "
        f"right or all wrong (perfect separation). {way_out}"
    )


def _averaged_logits(
    X: sparse.csr_array, gee: Solution, trials: Trials
) -> tuple[Floats, Floats]:
    """Return the logit of each cell's mean fitted probability, and their covariance.

    By the delta method, a cluster moves a cell's sum of probabilities in two ways:
    through the coefficients, and through the covariates of its own trials.
    """
    counts = np.bincount(trials.cell)
    means = np.bincount(trials.cell, gee.fitted) / counts

    slopes = gee.fitted * (1 - gee.fitted)
    gradient_of_sums = sum_by(trials.cell, slopes) @ X
    through_coefficients = gee.bread @ gradient_of_sums.T
    # Adoption is itself an outcome. Holding it fixed would narrow the intervals.
    through_covariates = np.eye(trials.n_cells)
    scores = sparse.hstack([gee.scores, trials.deviations(gee.fitted)])
    loadings = np.vstack([through_coefficients, through_covariates])
    # From a change in a cell's sum to the change in the logit of its mean.
    loadings /= counts * means * (1 - means)
    return special.logit(means), _sandwich(scores, loadings)


def _sandwich(scores: sparse.csr_array, loadings: Floats) -> Floats:
    """Return the covariance of what each cluster moves by ``scores @ loadings``."""
    meat = (scores.T @ scores).toarray()
    return loadings.T @ meat @ loadings


def _is_biased(fit: Fit, trials: Trials) -> bool:
    """Tell whether the averaged probabilities have left the observed accuracies.

    They estimate the same thing. But one trial's adoption says something about the
    other answers in its cluster, which only an independence GEE tolerates.
    """
    accuracy = trials.mean(trials.correct).to_numpy()
    observed_logits = special.logit(accuracy)
    observed_log_ratios = observed_logits - observed_logits[0]
    bias = fit.log_odds_ratios - observed_log_ratios
    return bool((np.abs(bias) > MAX_BIAS * fit.std_errors).any())


def _coefficient_table(
    trials: Trials, covariates: pd.DataFrame, coefficients: Floats, covariance: Floats
) -> pd.DataFrame:
    """Report the design's coefficients as the formula's terms, with Wald tests."""
    # A main effect is a difference from the first arm or group, and an interaction is
    # a difference of those differences.
    of_cells = np.kron(*map(_treatment_contrasts, trials.shape))
    # Undo the standardization: its scale in the slopes, its shift in the intercept.
    contrasts = linalg.block_diag(of_cells, np.diag(1 / covariates.std()))
    contrasts[0, trials.n_cells :] = -covariates.mean() / covariates.std()
    terms = pd.Index([*_term_names(trials), *covariates], name="term")
    estimate = pd.Series(contrasts @ coefficients, index=terms)
    # This is the diagonal of `contrasts @ covariance @ contrasts.T`.
    variance = ((contrasts @ covariance) * contrasts).sum(axis=1)
    error = np.sqrt(variance.clip(min=0))
    p_value = 2 * stats.norm.sf(abs(estimate / error))
    return pd.DataFrame({"estimate": estimate, "std_error": error, "p_value": p_value})


def _treatment_contrasts(n_levels: int) -> Floats:
    """Return the matrix that keeps the first level, and takes it from each other."""
    matrix = np.eye(n_levels)
    matrix[1:, 0] = -1
    return matrix


def _term_names(trials: Trials) -> list[str]:
    """Name the intercept, main effects and interactions, in the order of the cells."""
    arm_terms = [f"arm[{describe_key(arm)}]" for arm in trials.arms[1:]]
    group_terms = [f"group[{describe_key(group)}]" for group in trials.groups[1:]]
    names = ["intercept", *group_terms]
    for arm_term in arm_terms:
        names += [arm_term, *(f"{arm_term}:{term}" for term in group_terms)]
    return names
