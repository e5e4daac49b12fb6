"""The partition that covers each group."""

from typing import Any

import numpy as np

from fair_mapie._compat import check_parameters
from fair_mapie._core.calibration import Calibration, groups_to_cover
from fair_mapie._core.table import ScoreTable
from fair_mapie._core.targets import Quantiles, Target
from fair_mapie._typing import Floats, Ints
from fair_mapie.partitions._base import BasePartition, overrides
from fair_mapie.partitions._overlapping import OverlappingTarget

_CONSTRAINTS: dict[str, list[Any]] = {"blind": ["boolean"], "intersect": ["boolean"]}


class ByGroup(BasePartition):
    """Thresholds that cover each group. Alias: ``"by_group"``.

    By default each group has its own, and is needed at prediction too. `thresholds_`
    has shape (n_cells, n_levels); :class:`BasePartition` lists the other attributes.

    Parameters
    ----------
    blind : bool, default=False
        If True, the groups are read at calibration only, and everyone gets the largest
        of the groups' thresholds. One group with too few rows then fills every set.
    intersect : bool, default=True
        If False, several attributes are taken apart: women, men, each race, and so
        on, are covered, and not each of their combinations. Unless `blind`, that is
        the method of Gibbs, Cherian and Candès (arXiv 2305.12616). It has a threshold
        for each combination, and no p-values.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from fair_mapie import FairConformalClassifier
    >>> from fair_mapie.partitions import ByGroup
    >>> X, y = load_iris(return_X_y=True)
    >>> clf = FairConformalClassifier(GaussianNB(), ByGroup(), random_state=0)
    >>> clf.fit(X, y, sensitive_features=["a", "b"] * 75).partition_.cells_
    ['a', 'b']
    >>> clf.partition_.guarantee_
    'in each group'
    """

    uses_groups = True
    _has_fixed_cells = True

    def __init__(self, *, blind: bool = False, intersect: bool = True) -> None:
        self.blind = blind
        self.intersect = intersect

    def check_settings(self, n_classes: int, n_groups: int) -> None:
        check_parameters(self, _CONSTRAINTS)

    def get_cells(self) -> list[Any]:
        return self.groups_

    def assign_cells(self, proba: Floats, groups: Ints) -> Ints:
        return groups[:, None]

    def set_thresholds(
        self, table: ScoreTable, calibration: Calibration, rows: Ints
    ) -> Target:
        if self.blind:
            shared: Ints = np.arange(len(table.counts))
            # A subclass's cells may not be the groups.
            if self.get_cells() == self.groups_:
                rate = 1 - calibration.levels.max()
                shared = shared[
                    groups_to_cover(calibration, table.effective_counts, rate)
                ]
            return Quantiles(table, calibration.levels, own=False, shared=shared)
        # The regression reads scores and groups, and would ignore a subclass's cells
        # or transform. There, the largest of a row's quantiles covers its cells too.
        steps = ["assign_cells", "learn"]
        if calibration.groups.ndim == 1 or overrides(self, steps, "_has_fixed_cells"):
            return Quantiles(table, calibration.levels)
        return OverlappingTarget(calibration, rows, table)

    def describe_guarantee(self) -> str:
        target = self.rule_.target
        if isinstance(target, OverlappingTarget) and target.attributes_vary:
            return "in each group (nothing is proved, as a person's attributes vary)"
        return "in each group"
