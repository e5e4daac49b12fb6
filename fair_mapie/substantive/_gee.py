"""The model of correct answers, and the odds ratios that follow from it."""

import warnings
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize, sparse, special

from fair_mapie._inputs import describe_key
from fair_mapie._typing import Floats, Ints
from fair_mapie.substantive._trials import Trials

MAX_LOGIT = 30
# A bias of a quarter of a standard error costs a 95% interval under one point.
MAX_BIAS = 0.25


@dataclass(frozen=True)
class Fit:
    """Log odds ratios by treated arm and group, and their covariance in each arm."""

    log_odds_ratios: Floats
    covariances: Floats
    coefficients: pd.DataFrame
    correlation: str

    @property
    def variances(self) -> Floats:
        return np.diagonal(self.covariances, axis1=1, axis2=2)


def fit_odds_ratios(trials: Trials, adjust_adoption: bool, correlation: str) -> Fit:
    """Fit ``correct ~ arm * group + difficulty``, and ``adopted`` if asked."""
    cells = _cell_terms(trials)
    covariates = _covariates(trials, adjust_adoption)
    X = np.column_stack([cells.to_numpy()[trials.cell], *covariates.values()])
    _check_estimable(X, trials.correct, list(covariates))
    terms = pd.Index([*cells.columns, *covariates], name="term")
    contrasts = np.pad(cells.to_numpy(), [(0, 0), (0, len(covariates))])
    solve = partial(_solve, X, terms, trials, None if adjust_adoption else contrasts)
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
    bias = fit.log_odds_ratios - (observed[1:] - observed[0])
    return bool((bias**2 > MAX_BIAS**2 * fit.variances).any())


def _solve(
    X: Floats, terms: pd.Index, trials: Trials, contrasts: Floats | None, structure: str
) -> Fit | None:
    """Take each cell's logit from `contrasts`, or else from its mean probability."""
    if (solution := _fit_gee(X, trials, structure)) is None:
        return None
    result, rho = solution
    fitted = special.expit(X @ result.params)
    influence = _cluster_scores(X, fitted, rho, trials) @ result.cov_naive
    if contrasts is None:
        logits, influence = _averaged_logits(X, fitted, influence, trials)
    else:
        logits, influence = contrasts @ result.params, influence @ contrasts.T
    logits = logits.reshape(trials.shape)
    influence = influence.reshape(-1, *trials.shape)
    influence = influence[:, 1:] - influence[:, :1]
    covariances = np.einsum("cag,cah->agh", influence, influence)
    # A term that never varies between clusters has no error, and so no test.
    with np.errstate(invalid="ignore", divide="ignore"):
        table = {"estimate": result.params, "std_error": result.bse}
        coefficients = pd.DataFrame({**table, "p_value": result.pvalues}, terms)
    return Fit(logits[1:] - logits[0], covariances, coefficients, structure)


def _cell_terms(trials: Trials) -> pd.DataFrame:
    """Code ``arm * group`` for each cell. No formula is parsed, so any name is safe."""
    codings, names = [], []
    for keys in trials.arms, trials.groups:
        coding = np.eye(len(keys))
        coding[:, 0] = 1
        codings.append(coding)
        names.append(["", *(f"{keys.name}[{describe_key(k)}]" for k in keys[1:])])
    terms = [f"{a}:{g}".strip(":") or "intercept" for a in names[0] for g in names[1]]
    return pd.DataFrame(np.kron(*codings), columns=terms)


def _covariates(trials: Trials, adjust_adoption: bool) -> dict[str, Floats]:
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
    return covariates


def _varies_within(values: Floats, codes: Ints) -> bool:
    return bool(pd.Series(values).groupby(codes).nunique().max() > 1)


def _check_estimable(X: Floats, correct: Floats, covariates: list[str]) -> None:
    """Refuse a model without one finite solution, where a solver stops anywhere."""
    signed = np.unique(X * (2 * correct - 1)[:, None], axis=0) / np.abs(X).max(axis=0)
    first = X.shape[1] - len(covariates)
    ways_out = {
        "difficulty": "Set it to a constant, to leave it out of the model.",
        "adopted": "Pass adjust_adoption=False.",
    }
    for width, name in enumerate(covariates, first + 1):
        rows = signed[:, :width]
        if np.linalg.matrix_rank(rows) < width:
            raise ValueError(
                f"The effect of {name!r} can't be told from that of the other terms, "
                f"which determine it. {ways_out[name]}"
            )
        # The answers are separated if some direction of the coefficients fits one of
        # them better and none worse.
        best = optimize.linprog(
            -rows.sum(axis=0), -rows, np.zeros(len(rows)), bounds=(-1, 1)
        )
        if -best.fun > 1e-6:
            raise ValueError(
                f"Perfect separation: at some values of {name!r} the answers are all "
                f"right or all wrong, so its coefficient is infinite. {ways_out[name]}"
            )


def _fit_gee(X: Floats, trials: Trials, structure: str) -> tuple[Any, float] | None:
    """Return statsmodels' result and the working correlation, if they are valid."""
    from statsmodels.genmod.cov_struct import Exchangeable, Independence
    from statsmodels.genmod.families import Binomial
    from statsmodels.genmod.generalized_estimating_equations import GEE

    working = Exchangeable() if structure == "exchangeable" else Independence()
    model = GEE(
        trials.correct, X, trials.cluster, family=Binomial(), cov_struct=working
    )
    # What statsmodels warns of on the way is judged from the result instead.
    with warnings.catch_warnings(action="ignore"):
        try:
            result = model.fit()
        except np.linalg.LinAlgError:
            return None
    rho = float(working.dep_params or 0)
    valid = (
        result is not None
        and result.converged
        # A fit that ran off to infinity has a score of 0, and passes for converged.
        and np.abs(X @ result.params).max() < MAX_LOGIT
        and 1 - rho > 0
        and 1 + rho * (np.bincount(trials.cluster).max() - 1) > 0
    )
    return (result, rho) if valid else None


def _cluster_scores(X: Floats, fitted: Floats, rho: float, trials: Trials) -> Floats:
    """Return each cluster's term of the estimating equations, which GEE only sums."""
    cluster = trials.cluster
    deviation = np.sqrt(fitted * (1 - fitted))
    residual = (trials.correct - fitted) / deviation
    shared = np.bincount(cluster, residual) * rho
    shared /= 1 + rho * (np.bincount(cluster) - 1)
    weight = deviation * (residual - shared[cluster]) / (1 - rho)
    return _sum_by(cluster, weight) @ X


def _averaged_logits(
    X: Floats, fitted: Floats, influence: Floats, trials: Trials
) -> tuple[Floats, Floats]:
    """Return the logit of each cell's mean fitted probability, and its influence."""
    cell = trials.cell
    counts = np.bincount(cell)
    means = np.bincount(cell, fitted) / counts
    through_coefficients = influence @ (_sum_by(cell, fitted * (1 - fitted)) @ X).T
    # Adoption is itself an outcome. Holding it fixed would narrow the intervals.
    through_covariates = _sum_by(trials.cluster, fitted - means[cell]) @ (
        _sum_by(cell, np.ones(len(cell))).T
    )
    total = through_coefficients + through_covariates.toarray()
    return special.logit(means), total / (counts * means * (1 - means))


def _sum_by(codes: Ints, weights: Floats) -> sparse.csr_array:
    """Return the matrix that sums weighted rows by their code."""
    return sparse.csr_array((weights, (codes, np.arange(len(codes)))))
