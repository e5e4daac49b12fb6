"""The rule that picks a search's winner."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass

import numpy as np
import pandas as pd

from fair_mapie._inputs import check_real
from fair_mapie._typing import Data
from fair_mapie.model_selection._summary import read_score


@dataclass(frozen=True)
class SelectFairest:
    """A `refit` rule: the smallest gap among candidates whose sets are useful.

    Parity alone is won by useless sets: a constant model has no gap at all. So a
    candidate must cover enough, and its sets must be nearly as small as those of any
    other that does. The rule is called with `cv_results_`, whose columns have shape
    (n_candidates,), and returns the winner's position. It never picks a NaN, and
    raises if no candidate qualifies.

    With any callable as `refit`, scikit-learn's ``search.score`` can't choose among
    several scores. Call ``fairness_scorers()(search, X, y, sensitive_features=a)``.

    Parameters
    ----------
    min_coverage : float
        The coverage that a candidate needs. Set it a little below the confidence level,
        since measured coverage is noisy.
    size_tolerance : float, default=0.25
        How much larger, as a share, its mean size may be than the smallest among the
        candidates that cover enough.
    coverage : str, default="coverage"
        The score that `min_coverage` applies to. Use ``"coverage_group_min"`` to ask
        it of every group.
    gap : str, default="neg_set_size_difference"
        The score to maximize. Ties go to the smaller sets.

    Examples
    --------
    >>> from fair_mapie.model_selection import SelectFairest
    >>> SelectFairest(min_coverage=0.89)({
    ...     "mean_test_coverage": [0.90, 0.90, 0.85, 1.00],
    ...     "mean_test_neg_mean_set_size": [-3.0, -3.2, -2.0, -9.0],
    ...     "mean_test_neg_set_size_difference": [-1.0, -0.2, -0.1, 0.0],
    ... })
    1
    """

    min_coverage: float
    _: KW_ONLY
    size_tolerance: float = 0.25
    coverage: str = "coverage"
    gap: str = "neg_set_size_difference"

    def __post_init__(self) -> None:
        check_real(self.min_coverage, "min_coverage", 0, 1, closed="both")
        check_real(self.size_tolerance, "size_tolerance", 0, closed="both")

    def __call__(self, cv_results: Mapping[str, Data]) -> int:
        names = [self.coverage, "neg_mean_set_size", self.gap]
        scores = [read_score(cv_results, f"mean_test_{n}") for n in names]
        coverage, neg_size, gap = scores
        eligible = np.isfinite(scores).all(axis=0) & (coverage >= self.min_coverage)
        if not eligible.any():
            table = pd.DataFrame(dict(zip(names, scores, strict=True)))
            table["params"] = cv_results.get("params")
            raise ValueError(
                f"No candidate has {self.coverage} of at least {self.min_coverage} and "
                "scores without NaN. Lower min_coverage or raise confidence_level; for "
                f"the cause of a NaN, set error_score='raise'.\n{table.to_string()}"
            )
        eligible &= neg_size >= (1 + self.size_tolerance) * neg_size[eligible].max()
        return int(max(np.flatnonzero(eligible), key=lambda i: (gap[i], neg_size[i])))
