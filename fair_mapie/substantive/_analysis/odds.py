"""The model of correct answers, and the odds ratios that follow from it."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from scipy import optimize, sparse, special, stats

from fair_mapie._inputs import describe_key
from fair_mapie._typing import Floats, Ints
from fair_mapie.substantive._analysis.gee import Solution, solve_gee, sum_by
from fair_mapie.substantive._analysis.trials import Trials

# A bias of a quarter of a standard error costs a 95% interval under one point.
MAX_BIAS = 0.25
_WAYS_OUT = {
    "difficulty": "Set it to a constant, to leave it out of the model.",
    "adopted": "Pass adjust_adoption=False.",
}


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
        return np.einsum("agag->ag", self.covariance)


def fit_odds_ratios(trials: Trials, adjust_adoption: bool, correlation: str) -> Fit:
    """Fit ``correct ~ arm * group + difficulty``, and ``adopted`` if asked."""
    covariates = _covariates(trials, adjust_adoption)
    # One column for each cell, and standard scores, keep the design sparse and stable.
    standard = (covariates - covariates.mean()) / covariates.std()
    cells = sum_by(trials.cell, np.ones(len(trials.cell))).T
    X = sparse.csr_array(sparse.hstack([cells, sparse.csr_array(standard.to_numpy())]))
    _check_estimable(X, covariates, trials)
    solve = partial(_solve, X, _terms(trials, covariates), trials, adjust_adoption)
    fit = solve("exchangeable" if correlation == "auto" else correlation)
    if correlation == "auto" and (
        fit is None or (adjust_adoption and _is_biased(fit, trials))
    ):
        fit = solve("independence")
    if fit is None:
        raise ValueError(
            f"The GEE found no valid solution with correlation={correlation!r}. The "
            "exchangeable one fails where large clusters meet adjust_adoption=True, or "
            "a cluster's answers are all alike: leave correlation at 'auto'. If it is, "
            "look for extreme values of 'difficulty'."
        )
    return fit


def _is_biased(fit: Fit, trials: Trials) -> bool:
    """Tell whether the averaged probabilities have left the observed accuracies.

    They estimate the same thing. But one trial's adoption says something about the
    other answers in its cluster, which only an independence GEE tolerates.
    """
    observed = special.logit(trials.mean(trials.correct).to_numpy())
    bias = fit.log_odds_ratios - (observed - observed[0])
    return bool((bias**2 > MAX_BIAS**2 * fit.variances).any())


def _solve(
    X: sparse.csr_array,
    terms: pd.DataFrame,
    trials: Trials,
    averaged: bool,
    structure: str,
) -> Fit | None:
    """Take each cell's logit from its mean probability, or else its coefficient."""
    exchangeable = structure == "exchangeable"
    gee = solve_gee(X, trials.correct, trials.cluster, exchangeable=exchangeable)
    if gee is None:
        return None
    robust = _sandwich(gee.scores, gee.bread)
    if averaged:
        logits, covariance = _averaged_logits(X, gee, trials)
    else:
        cells = slice(np.prod(trials.shape))
        logits, covariance = gee.coefficients[cells], robust[cells, cells]
    logits, covariance = (
        logits.reshape(trials.shape),
        covariance.reshape(trials.shape * 2),
    )
    covariance = covariance - covariance[:1]
    covariance = covariance - covariance[:, :, :1]
    table = _coefficient_table(terms, gee.coefficients, robust)
    return Fit(logits - logits[0], covariance, table, structure)


def _averaged_logits(
    X: sparse.csr_array, gee: Solution, trials: Trials
) -> tuple[Floats, Floats]:
    """Return the logit of each cell's mean fitted probability, and their covariance."""
    cell, fitted = trials.cell, gee.fitted
    counts = np.bincount(cell)
    means = np.bincount(cell, fitted) / counts
    through_coefficients = gee.bread @ (sum_by(cell, fitted * (1 - fitted)) @ X).T
    # Adoption is itself an outcome. Holding it fixed would narrow the intervals.
    scores = sparse.hstack([gee.scores, trials.deviations(fitted)])
    loadings = np.vstack([through_coefficients, np.eye(len(means))])
    loadings /= counts * means * (1 - means)
    return special.logit(means), _sandwich(scores, loadings)


def _sandwich(scores: sparse.csr_array, loadings: Floats) -> Floats:
    """Return the covariance of what each cluster moves by ``scores @ loadings``."""
    return loadings.T @ (scores.T @ scores).toarray() @ loadings


def _terms(trials: Trials, covariates: pd.DataFrame) -> pd.DataFrame:
    """Write the formula's terms as weights of the design's coefficients.

    No formula is parsed, so any name is safe.
    """
    contrasts, names = [], []
    for keys in trials.arms, trials.groups:
        against_first = np.eye(len(keys))
        against_first[1:, 0] = -1
        contrasts.append(against_first)
        names.append(["", *(f"{keys.name}[{describe_key(k)}]" for k in keys[1:])])
    terms = [f"{a}:{g}".strip(":") or "intercept" for a in names[0] for g in names[1]]
    n_cells = len(terms)
    weights = np.diag([*np.ones(n_cells), *(1 / covariates.std())])
    weights[:n_cells, :n_cells] = np.kron(*contrasts)
    weights[0, n_cells:] = -covariates.mean() / covariates.std()
    return pd.DataFrame(weights, pd.Index([*terms, *covariates], name="term"))


def _coefficient_table(
    terms: pd.DataFrame, coefficients: Floats, covariance: Floats
) -> pd.DataFrame:
    estimate = terms @ coefficients
    error = np.sqrt((terms @ covariance * terms).sum(axis=1).clip(lower=0))
    p_value = 2 * stats.norm.sf(abs(estimate / error))
    return pd.DataFrame({"estimate": estimate, "std_error": error, "p_value": p_value})


def _covariates(trials: Trials, adjust_adoption: bool) -> pd.DataFrame:
    """Leave out a covariate only where that changes no odds ratio."""
    covariates = {}
    if _varies_within(trials.difficulty, trials.cell % len(trials.groups)):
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
    return bool(pd.Series(values).groupby(codes).nunique().max() > 1)


def _check_estimable(
    X: sparse.csr_array, covariates: pd.DataFrame, trials: Trials
) -> None:
    """Refuse a model without one finite solution, where a solver stops anywhere."""
    # Among trials that are otherwise alike, the easiest and the hardest say it all.
    kinds = [trials.cell, trials.correct]
    kinds += [covariates["adopted"]] if "adopted" in covariates else []
    alike = pd.Series(trials.difficulty).groupby(kinds)
    ends = np.union1d(alike.idxmin(), alike.idxmax())
    signed = X[ends].toarray() * (2 * trials.correct[ends, None] - 1)
    signed /= np.abs(signed).max(axis=0)
    for width, name in enumerate(covariates, X.shape[1] - covariates.shape[1] + 1):
        rows = signed[:, :width]
        if np.linalg.matrix_rank(rows) < width:
            raise ValueError(
                f"The effect of {name!r} can't be told from that of the other terms, "
                f"which determine it. {_WAYS_OUT[name]}"
            )
        # The answers are separated if some direction of the coefficients fits one of
        # them better and none worse.
        best = optimize.linprog(
            -rows.sum(axis=0), -rows, np.zeros(len(rows)), bounds=(-1, 1)
        )
        if -best.fun > 1e-6:
            raise ValueError(
                f"Perfect separation: at some values of {name!r} the answers are all "
                f"right or all wrong, so its coefficient is infinite. {_WAYS_OUT[name]}"
            )
