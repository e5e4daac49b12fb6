"""The partition with one cell."""

from typing import Any, Self

import numpy as np

from fair_mapie._compat import check_parameters
from fair_mapie._core.calibration import Calibration
from fair_mapie._core.table import ScoreTable
from fair_mapie._core.targets import Quantiles, Target
from fair_mapie._typing import Floats, Ints
from fair_mapie.partitions._base import BasePartition
from fair_mapie.partitions._budget import BUDGET_REFUSALS, MEAN_SIZE, Budget
from fair_mapie.partitions._certainty import CERTAINTY, CERTAINTY_REFUSALS
from fair_mapie.partitions._messages import AT_THE_BOUND, describe_certainty


class Marginal(BasePartition):
    """One threshold for all: coverage holds overall. Alias: ``"marginal"``.

    This is ordinary split conformal prediction. `thresholds_` has shape
    (1, n_levels); :class:`BasePartition` lists the other attributes.

    Parameters
    ----------
    mean_size : float, default=None
        If given, spend this many labels on average, or fewer where scores tie. Half of
        the calibration rows find that threshold, and the others measure its coverage.
        The level then only decides whether to raise
        :class:`~fair_mapie.exceptions.SizeCapWarning`. It takes no folds.
    certainty : float, default=None
        By default, coverage reaches the level on average over calibrations. If given,
        it does so for this calibration, with this chance. That takes no folds, `groups`
        or weights, and gives no p-values.

    Attributes
    ----------
    coverage_bound_ : float
        With `mean_size`, a 95% lower bound on the coverage. It is exact without
        `groups` and weights.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from fair_mapie import FairConformalClassifier
    >>> from fair_mapie.partitions import Marginal
    >>> clf = FairConformalClassifier(GaussianNB(), Marginal(), random_state=0)
    >>> clf.fit(*load_iris(return_X_y=True)).partition_.to_frame()
      cell  confidence_level  count  threshold
    0  all               0.9     38   0...
    """

    _has_fixed_cells = True
    # For a subclass whose `__init__` doesn't set them.
    mean_size: float | None = None
    certainty: float | None = None

    def __init__(
        self, *, mean_size: float | None = None, certainty: float | None = None
    ) -> None:
        self.mean_size = mean_size
        self.certainty = certainty

    def check_settings(self, n_classes: int, n_groups: int) -> None:
        check_parameters(self, {"mean_size": MEAN_SIZE, "certainty": CERTAINTY})
        if self.mean_size is not None and self.certainty is not None:
            raise ValueError(
                "mean_size fixes the size, so it can't also reach the level with a "
                "certainty. Read its coverage_bound_, or leave mean_size out."
            )

    def get_cells(self) -> list[Any]:
        return ["all"]

    def assign_cells(self, proba: Floats, groups: Ints) -> Ints:
        return np.zeros((1, 1), dtype=np.intp)

    def split_rows(self, calibration: Calibration) -> tuple[Ints, Ints] | None:
        if self.mean_size is None:
            return None
        return calibration.split(calibration.n_people // 2)

    def set_thresholds(
        self, table: ScoreTable, calibration: Calibration, rows: Ints
    ) -> Target:
        if self.mean_size is None:
            return Quantiles(table, calibration.levels, certainty=self.certainty)
        return Budget(self.mean_size, self, calibration, rows)

    def describe_guarantee(self) -> str:
        if self.mean_size is not None:
            return AT_THE_BOUND
        return describe_certainty("overall", self.certainty)

    def fit(self, calibration: Calibration) -> Self:
        super().fit(calibration)
        if isinstance(self.rule_.target, Budget):
            self.coverage_bound_ = self.rule_.target.report(self)
        return self

    def _refusals(self) -> dict[str, str]:
        if self.certainty is not None:
            return CERTAINTY_REFUSALS
        return {} if self.mean_size is None else BUDGET_REFUSALS
