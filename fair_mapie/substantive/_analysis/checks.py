"""Trials that can't support the estimate, where a solver would stop anywhere."""

import warnings
from collections.abc import Hashable

import numpy as np
import pandas as pd
from scipy import optimize

from fair_mapie._typing import Floats
from fair_mapie.substantive._analysis.model import Model
from fair_mapie.substantive._analysis.trials import Trials

FEW_CLUSTERS = 30
# Arms times groups. Memory grows with the square of their number.
MAX_CELLS = 2_000
# A better fit by less than this is the linear program's rounding error.
SEPARATION_TOLERANCE = 1e-6
_WAYS_OUT = {
    "difficulty": "Set it to a constant, to leave it out of the model.",
    "adopted": "Pass adjust_adoption=False.",
}


def check_cells(trials: Trials, cluster: Hashable) -> None:
    """Refuse a cell, which is one group in one arm, without odds or a variance."""
    if trials.n_cells > MAX_CELLS:
        n_arms, n_groups = trials.shape
        raise ValueError(
            f"trials has {n_arms:,} arms and {n_groups:,} groups, but their product "
            f"may be at most {MAX_CELLS:,}. Merge groups, or take a few arms at a time."
        )
    empty = trials.total() == 0
    if empty.any(axis=None):
        raise ValueError(
            f"There are no trials for the (arm, group) {trials.name_cells(empty)}. "
            "Every arm needs every group: add trials, or drop that arm or group."
        )
    all_alike = trials.mean(trials.correct).isin([0, 1])
    if all_alike.any(axis=None):
        raise ValueError(
            "Perfect separation: the answers are all right or all wrong for the "
            f"(arm, group) {trials.name_cells(all_alike)}, so no odds ratio exists. "
            "Add trials, merge small groups, or drop that arm or group."
        )
    one_cluster = trials.count_distinct(trials.cluster) == 1
    if one_cluster.any():
        raise ValueError(
            f"The trials of the (arm, group) {trials.name_cells(one_cluster)} share "
            f"one value of {cluster!r}, so their variance can't be estimated. Add "
            "trials, merge small groups, or check `cluster`."
        )


def warn_of_few_clusters(trials: Trials, cluster: Hashable) -> None:
    """Warn of cells whose robust errors, which need many clusters, are too small."""
    few = trials.count_distinct(trials.cluster) < FEW_CLUSTERS
    if few.any():
        warnings.warn(
            f"The (arm, group) {trials.name_cells(few)} have under {FEW_CLUSTERS} "
            f"values of {cluster!r}, so the intervals may be too narrow and the "
            "p-values too small. Add trials, or merge small groups.",
            stacklevel=3,
        )


def check_covariates(model: Model, trials: Trials) -> None:
    """Refuse a covariate with which the model has no single, finite solution."""
    signed_rows = _extreme_signed_rows(model, trials)
    # The covariates join one at a time, so that the error can name the one at fault.
    n_columns = trials.n_cells
    for name in model.covariates.columns:
        n_columns += 1
        rows = signed_rows[:, :n_columns]
        if np.linalg.matrix_rank(rows) < n_columns:
            raise ValueError(
                f"The effect of {name!r} can't be told from that of the other terms, "
                f"which determine it. {_WAYS_OUT[name]}"
            )
        if _is_separated(rows):
            raise ValueError(
                f"Perfect separation: at some values of {name!r} the answers are all "
                f"right or all wrong, so its coefficient is infinite. {_WAYS_OUT[name]}"
            )


def _extreme_signed_rows(model: Model, trials: Trials) -> Floats:
    """Return the design's rows that decide both checks, negated for wrong answers."""
    # Among trials that differ only in difficulty, every row lies between the easiest
    # and the hardest. So those two stand for all, and a large study stays cheap.
    alike_in = [trials.cell, trials.correct]
    if "adopted" in model.covariates:
        alike_in.append(model.covariates["adopted"])
    difficulties = pd.Series(trials.difficulty).groupby(alike_in)
    extremes = np.union1d(difficulties.idxmin(), difficulties.idxmax())

    signs = np.where(trials.correct[extremes] == 1, 1.0, -1.0)
    signed_rows = model.X[extremes].toarray() * signs[:, None]
    # On a common scale, one tolerance suits every column.
    return signed_rows / np.abs(signed_rows).max(axis=0)


def _is_separated(signed_rows: Floats) -> bool:
    """Tell whether some direction of the coefficients fits better without end.

    ``signed_rows @ direction`` is how much better each answer is fitted. The linear
    program maximizes the sum of those, and lets none be negative.
    """
    best = optimize.linprog(
        c=-signed_rows.sum(axis=0),
        A_ub=-signed_rows,
        b_ub=np.zeros(len(signed_rows)),
        bounds=(-1, 1),
    )
    improvement = -best.fun
    return improvement > SEPARATION_TOLERANCE
