"""The model ``correct ~ arm * group + covariates``: its design, and its terms."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse, stats

from fair_mapie._inputs import describe_key
from fair_mapie._typing import Floats, Ints
from fair_mapie.substantive._analysis.gee import sum_by
from fair_mapie.substantive._analysis.trials import Trials


@dataclass(frozen=True)
class Model:
    """`X` has an indicator for each cell, and then the `covariates`, standardized.

    That spans the same space as the formula's terms, but is sparse and stable to fit.
    """

    X: sparse.csr_array
    covariates: pd.DataFrame


def build_model(trials: Trials, adjust_adoption: bool) -> Model:
    """Lay out the design, with `difficulty` and, if asked, `adopted`."""
    covariates = _choose_covariates(trials, adjust_adoption)
    standardized = (covariates - covariates.mean()) / covariates.std()
    indicators = sum_by(trials.cell, np.ones(len(trials.cell))).T
    X = sparse.hstack([indicators, sparse.csr_array(standardized.to_numpy())])
    return Model(sparse.csr_array(X), covariates)


def coefficient_table(
    model: Model, trials: Trials, coefficients: Floats, covariance: Floats
) -> pd.DataFrame:
    """Report the design's coefficients as the formula's terms, with Wald tests."""
    weights = _term_weights(trials, model.covariates)
    estimate = weights @ coefficients
    # This is the diagonal of `weights @ covariance @ weights.T`.
    variance = ((weights @ covariance) * weights).sum(axis=1)
    error = np.sqrt(variance.clip(lower=0))
    p_value = 2 * stats.norm.sf(abs(estimate / error))
    return pd.DataFrame({"estimate": estimate, "std_error": error, "p_value": p_value})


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


def _term_weights(trials: Trials, covariates: pd.DataFrame) -> pd.DataFrame:
    """Write each of the formula's terms as a weighted sum of the design's coefficients.

    No formula is parsed, so any name is safe.
    """
    n_cells = trials.n_cells
    n_terms = n_cells + covariates.shape[1]
    weights = np.zeros((n_terms, n_terms))
    # A main effect is a difference from the first arm or group, and an interaction is
    # a difference of those differences.
    weights[:n_cells, :n_cells] = np.kron(
        _differences_from_first(len(trials.arms)),
        _differences_from_first(len(trials.groups)),
    )
    # Undo the standardization: its scale in the slopes, its shift in the intercept.
    weights[n_cells:, n_cells:] = np.diag(1 / covariates.std())
    weights[0, n_cells:] = -covariates.mean() / covariates.std()
    names = [*_cell_term_names(trials), *covariates.columns]
    return pd.DataFrame(weights, index=pd.Index(names, name="term"))


def _differences_from_first(n_values: int) -> Floats:
    """Return the matrix that keeps the first value, and takes it from each other."""
    matrix = np.eye(n_values)
    matrix[1:, 0] = -1
    return matrix


def _cell_term_names(trials: Trials) -> list[str]:
    """Name the intercept, main effects and interactions, in the order of the cells."""
    arm_terms = _main_effect_names(trials.arms)
    group_terms = _main_effect_names(trials.groups)
    names = ["intercept", *group_terms]
    for arm_term in arm_terms:
        names.append(arm_term)
        names += [f"{arm_term}:{group_term}" for group_term in group_terms]
    return names


def _main_effect_names(levels: pd.Index) -> list[str]:
    return [f"{levels.name}[{describe_key(level)}]" for level in levels[1:]]
