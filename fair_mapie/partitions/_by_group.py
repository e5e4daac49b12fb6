"""The partition that covers each group."""

from typing import Any, Self

import numpy as np

from fair_mapie._compat import check_parameters
from fair_mapie._core.calibration import Calibration
from fair_mapie._core.table import ScoreTable
from fair_mapie._core.targets import Quantiles, Target
from fair_mapie._typing import Floats, Ints
from fair_mapie.partitions._base import BasePartition, overrides, use_group_thresholds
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
                shared = calibration.groups_to_cover(table.effective_counts)
            return Quantiles(table, calibration.levels, own=False, shared=shared)
        # The regression reads scores and groups, and would ignore a subclass's cells
        # or transform. There, the largest of a row's quantiles covers its cells too.
        is_changed = overrides(
            self, ["assign_cells", "learn"], "_is_proved_across_folds"
        )
        if calibration.groups.ndim == 2 and not is_changed:
            return OverlappingTarget(calibration, rows, table)
        return Quantiles(table, calibration.levels)

    def describe_guarantee(self) -> str:
        return "in each group"

    def fit(self, calibration: Calibration) -> Self:
        super().fit(calibration)
        is_overlapping = isinstance(self.rule_.target, OverlappingTarget)
        if is_overlapping and calibration.folds is None and _vary(calibration):
            self.guarantee_ += ": nothing is proved, since a person's attributes vary"
        if type(self) is ByGroup and not self.blind and calibration.groups.ndim == 1:
            use_group_thresholds(self, self.rule_.target.thresholds)
        return self

    def _is_proved_across_folds(self) -> bool:
        return type(self) is ByGroup and isinstance(self.rule_.target, Quantiles)


def _vary(calibration: Calibration) -> bool:
    """Tell whether anyone's rows differ in their groups."""
    if calibration.people is None:
        return False
    groups_of_person = np.empty(
        (calibration.people.max() + 1, calibration.groups.shape[1])
    )
    groups_of_person[calibration.people] = calibration.groups
    return bool(np.any(groups_of_person[calibration.people] != calibration.groups))
