"""The rule that picks a search's winner."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from numbers import Real

import numpy as np
import pandas as pd

from fair_mapie._compat import Interval, check_parameters
from fair_mapie._typing import Bools, Data, Floats
from fair_mapie.model_selection._summary import read_score

_SIZE_GAP = "neg_set_size_difference"
# Where the gap alone decides, ever larger sets would win without a limit.
_DEFAULT_SIZE_TOLERANCE = 0.25
_AT_LEAST_0 = Interval(Real, 0, np.inf, closed="both")
_CONSTRAINTS = {
    "min_coverage": [Interval(Real, 0, 1, closed="both")],
    "min_label_coverage": [Interval(Real, 0, 1, closed="both"), None],
    "gap_weight": [_AT_LEAST_0],
    "max_gap": [_AT_LEAST_0, None],
    "size_tolerance": [_AT_LEAST_0, None],
}


@dataclass(frozen=True)
class SelectFairest:
    """A `refit` rule that weighs the gap in set size against its cost.

    Among the candidates that cover enough, it takes the smallest size plus `gap_weight`
    times the gap. The size is :func:`~fair_mapie.metrics.typical_set_size` if the
    search recorded it, and otherwise the mean. Parity alone would be won by useless
    sets, and a candidate whose sets are all full never wins.

    The rule is called with `cv_results_`, whose columns have shape (n_candidates,), and
    returns the winner's position. It never picks a NaN, and raises if no candidate
    qualifies.

    With any callable as `refit`, scikit-learn's ``search.score`` can't choose among
    several scores. Call ``fairness_scorers()(search, X, y, sensitive_features=a)``.

    Parameters
    ----------
    min_coverage : float
        The coverage that a candidate needs. Set it a little below the confidence level,
        since measured coverage is noisy.
    min_label_coverage : float, default=None
        The coverage that a candidate's worst true label needs, on average over the
        folds: see :func:`~fair_mapie.metrics.coverage_label_min`. Without it, sets that
        never hold a rare label may win, since they are small. Leave room for noise,
        which is larger here than for `min_coverage`.
    gap_weight : float, default=1
        How many more labels for everyone it is worth to close one label of gap.
        ``inf`` takes the smallest gap within `size_tolerance`.
    max_gap : float, default=None
        If given, the smallest sets win among the candidates whose gap is at most this.
    size_tolerance : float, default=None
        How much larger, as a share, a candidate's size may be than the smallest.
        None is 0.25 where `gap` alone decides, and otherwise no limit.
    coverage : str, default="coverage"
        The score that `min_coverage` applies to. Use ``"coverage_group_min"`` to ask
        it of every group.
    gap : str, default="neg_set_size_difference"
        Any other score is not in labels, and so is maximized within `size_tolerance`.
        Ties go to the smaller sets.

    Examples
    --------
    >>> from fair_mapie.model_selection import SelectFairest
    >>> SelectFairest(min_coverage=0.89)({
    ...     "mean_test_coverage": [0.90, 0.90, 0.85, 0.92],
    ...     "mean_test_neg_mean_set_size": [-3.0, -3.2, -2.0, -3.6],
    ...     "mean_test_neg_set_size_difference": [-1.0, -0.2, -0.1, 0.0],
    ... })
    1
    """

    min_coverage: float
    _: KW_ONLY
    min_label_coverage: float | None = None
    gap_weight: float = 1
    max_gap: float | None = None
    size_tolerance: float | None = None
    coverage: str = "coverage"
    gap: str = _SIZE_GAP

    def __post_init__(self) -> None:
        check_parameters(self, _CONSTRAINTS)
        if self.max_gap is not None and not self.gap.startswith("neg_"):
            raise ValueError(
                f"max_gap limits a gap, whose score starts with 'neg_', but gap is "
                f"{self.gap!r}. Leave max_gap out to maximize that score."
            )

    def __call__(self, cv_results: Mapping[str, Data]) -> int:
        size = -read_score(cv_results, f"mean_test_{_size_score(cv_results)}")
        gap = -read_score(cv_results, f"mean_test_{self.gap}")

        eligible = np.isfinite([size, gap]).all(axis=0)
        for score, floor in self._floors():
            eligible &= read_score(cv_results, f"mean_test_{score}") >= floor
        eligible &= ~_has_only_full_sets(cv_results)
        if self.max_gap is not None:
            eligible &= gap <= self.max_gap
        if not eligible.any():
            raise ValueError(self._explain_no_winner(cv_results))

        cost, size_tolerance = self._cost(size, gap)
        if self.size_tolerance is not None:
            size_tolerance = self.size_tolerance
        if size_tolerance < np.inf:
            smallest = size[eligible].min()
            eligible &= size <= (1 + size_tolerance) * smallest

        candidates = np.flatnonzero(eligible)
        winner = min(candidates, key=lambda i: (cost[i], size[i], gap[i]))
        return int(winner)

    def _floors(self) -> list[tuple[str, float]]:
        """Return each score of coverage that has a floor, with that floor."""
        floors = [(self.coverage, self.min_coverage)]
        if self.min_label_coverage is not None:
            floors.append(("coverage_label_min", self.min_label_coverage))
        return floors

    def _cost(self, size: Floats, gap: Floats) -> tuple[Floats, float]:
        """Return what the winner minimizes, and the tolerance that goes with it."""
        if self.max_gap is not None:
            return size, np.inf
        # Only a gap in set size is in labels, and so can be added to the size.
        if self.gap == _SIZE_GAP and self.gap_weight < np.inf:
            return size + self.gap_weight * gap, np.inf
        return gap, _DEFAULT_SIZE_TOLERANCE

    def _explain_no_winner(self, cv_results: Mapping[str, Data]) -> str:
        table = pd.DataFrame()
        floors = dict(self._floors())
        for name in (*floors, _size_score(cv_results), self.gap):
            table[name] = read_score(cv_results, f"mean_test_{name}")
        table["all full"] = _has_only_full_sets(cv_results)
        table["params"] = cv_results.get("params")
        needs = ", ".join(f"{name} of at least {floors[name]}" for name in floors)
        within = "" if self.max_gap is None else f"a gap within {self.max_gap}, "
        return (
            f"No candidate has {needs}, "
            f"{within}sets that aren't all full, and scores without NaN. Ask for "
            "less, or add candidates; for the cause of a NaN, set "
            f"error_score='raise'.\n{table.to_string()}"
        )


def _size_score(cv_results: Mapping[str, Data]) -> str:
    """Name the cost. The mean size can't see easy cases lose their small sets."""
    if "mean_test_neg_typical_set_size" in cv_results:
        return "neg_typical_set_size"
    return "neg_mean_set_size"


def _has_only_full_sets(cv_results: Mapping[str, Data]) -> Bools:
    """Mark the candidates whose sets are all full, if the search recorded that."""
    full_set_rate = -np.asarray(cv_results.get("mean_test_neg_full_set_rate", 0))
    return full_set_rate >= 1
