"""The partition that covers each group."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np

from fair_mapie._core.calibration import Calibration
from fair_mapie._core.ranks import ScoreTable
from fair_mapie._typing import Bools, Floats, Ints
from fair_mapie.conformity_scores import BaseScore
from fair_mapie.partitions._base import BasePartition
from fair_mapie.partitions._overlapping import OverlappingThresholds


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
    parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "blind": ["boolean"],
        "intersect": ["boolean"],
    }
    _overlapping: OverlappingThresholds | None = None

    def __init__(self, *, blind: bool = False, intersect: bool = True) -> None:
        self.blind = blind
        self.intersect = intersect

    @property
    def has_p_values(self) -> bool:
        return self._overlapping is None

    @property
    def proved_across_folds(self) -> bool:
        return type(self) is ByGroup and self._overlapping is None

    def describe_guarantee(self) -> str:
        return "in each group"

    def get_cells(self) -> list[Any]:
        if self._overlapping is None:
            return self.groups_
        combinations = self._overlapping.combinations
        return [tuple(self.groups_[g][1] for g in row) for row in combinations]

    def assign_cells(self, proba: Floats, groups: Ints) -> Ints:
        return groups[:, None]

    def tabulate_scores(self, calibration: Calibration, rows: Ints) -> ScoreTable:
        if calibration.groups.ndim == 1:
            return super().tabulate_scores(calibration, rows)
        scores, groups = calibration.scores[rows], calibration.groups[rows]
        return calibration.tabulate(rows, scores, groups, len(self.groups_))

    def set_thresholds(self, table: ScoreTable, calibration: Calibration) -> None:
        super().set_thresholds(table, calibration)
        if self.blind:
            self.thresholds_[:] = self.thresholds_.max(axis=0)
        elif calibration.groups.ndim == 2:
            self._overlapping = solved = OverlappingThresholds(calibration)
            self.thresholds_ = solved.thresholds_for(solved.combinations)
            self.counts_ = solved.counts

    def select_labels(
        self, proba: Floats, groups: Ints, score: BaseScore, out: Bools
    ) -> None:
        if self._overlapping is None:
            return super().select_labels(proba, groups, score, out)
        score.select(proba, self._overlapping.thresholds_for(groups).T[..., None], out)

    def compare_scores(
        self, proba: Floats, groups: Ints, score: BaseScore
    ) -> Iterator[tuple[Floats, Ints]]:
        if not self.blind:
            return super().compare_scores(proba, groups, score)
        scores = score.checked_scores(proba)
        return ((scores, np.array([[cell]])) for cell in range(len(self.cells_)))
