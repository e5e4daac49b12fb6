"""Each cell's odds ratio against control, from the fitted model."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse, special, stats

from fair_mapie._typing import Floats
from fair_mapie.substantive._analysis.checks import check_covariates
from fair_mapie.substantive._analysis.gee import Solution, solve_gee, sum_by
from fair_mapie.substantive._analysis.model import Model, build_model, coefficient_table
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
    def variances(self) -> Floats:
        """The diagonal of `covariance`, with shape (n_arms, n_groups)."""
        return np.einsum("agag->ag", self.covariance)


def fit_odds_ratios(trials: Trials, adjust_adoption: bool, correlation: str) -> Fit:
    """Fit ``correct ~ arm * group + difficulty``, and ``adopted`` if asked."""
    model = build_model(trials, adjust_adoption)
    check_covariates(model, trials)
    if correlation == "auto":
        fit = _fit(model, trials, adjust_adoption, "exchangeable")
        if fit is None or (adjust_adoption and _is_biased(fit, trials)):
            fit = _fit(model, trials, adjust_adoption, "independence")
    else:
        fit = _fit(model, trials, adjust_adoption, correlation)
    if fit is None:
        raise ValueError(
            f"The GEE found no valid solution with correlation={correlation!r}. The "
            "exchangeable one fails where large clusters meet adjust_adoption=True, or "
            "a cluster's answers are all alike: leave correlation at 'auto'. If it is, "
            "look for extreme values of 'difficulty'."
        )
    return fit


def odds_ratio_table(fit: Fit, trials: Trials, confidence_level: float) -> pd.DataFrame:
    """Return the odds ratio of each cell outside control, with its Wald interval."""
    log_ratios = fit.log_odds_ratios[1:].ravel()
    # Rounding can leave a variance just below 0.
    errors = np.sqrt(fit.variances[1:].clip(min=0)).ravel()
    margins = stats.norm.ppf((1 + confidence_level) / 2) * errors
    columns = {
        "odds_ratio": log_ratios,
        "low": log_ratios - margins,
        "high": log_ratios + margins,
    }
    return np.exp(pd.DataFrame(columns, index=trials.treated_cells))


def _fit(
    model: Model, trials: Trials, adjust_adoption: bool, correlation: str
) -> Fit | None:
    exchangeable = correlation == "exchangeable"
    gee = solve_gee(model.X, trials.correct, trials.cluster, exchangeable=exchangeable)
    if gee is None:
        return None
    robust_covariance = _sandwich(gee.scores, gee.bread)
    if adjust_adoption:
        # The coefficients hold adoption fixed, and so miss what a set does by being
        # adopted. Averaged probabilities include it.
        logits, covariance = _averaged_logits(model.X, gee, trials)
    else:
        n_cells = trials.n_cells
        logits = gee.coefficients[:n_cells]
        covariance = robust_covariance[:n_cells, :n_cells]
    log_ratios, covariance = _subtract_control(logits, covariance, trials.shape)
    table = coefficient_table(model, trials, gee.coefficients, robust_covariance)
    return Fit(log_ratios, covariance, table, correlation)


def _subtract_control(
    logits: Floats, covariance: Floats, shape: tuple[int, int]
) -> tuple[Floats, Floats]:
    """Turn the cells' logits, and their covariance, into those of log odds ratios."""
    logits = logits.reshape(shape)
    covariance = covariance.reshape(*shape, *shape)
    # A covariance is linear on each side, so control comes off each side in turn.
    covariance = covariance - covariance[:1]
    covariance = covariance - covariance[:, :, :1]
    return logits - logits[0], covariance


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
    # Squares are compared, as a variance that rounds to below 0 has no root.
    too_large = bias**2 > MAX_BIAS**2 * fit.variances
    return bool(too_large.any())
