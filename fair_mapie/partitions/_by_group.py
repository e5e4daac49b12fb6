"""The partition that covers each group."""

from typing import Any

import numpy as np

from fair_mapie._compat import check_parameters
from fair_mapie._core.calibration import Calibration, groups_to_cover
from fair_mapie._core.table import ScoreTable
from fair_mapie._core.targets import Quantiles, Target
from fair_mapie._core.transform import Pooling, Transform
from fair_mapie._typing import Floats, Ints
from fair_mapie.partitions._base import BasePartition, overrides
from fair_mapie.partitions._certainty import CERTAINTY, CERTAINTY_REFUSALS
from fair_mapie.partitions._messages import describe_certainty
from fair_mapie.partitions._overlapping import OverlappingTarget

_CONSTRAINTS: dict[str, list[Any]] = {
    "blind": ["boolean"],
    "intersect": ["boolean"],
    "level_down": ["boolean"],
    "certainty": CERTAINTY,
}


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
    level_down : bool, default=True
        Equal coverage takes labels from a group that one threshold for all covers above
        the level, and its hardest members can lose most of their coverage. If False, no
        group gets a lower threshold than :class:`Marginal`'s, which a last cell shows.
    certainty : float, default=None
        As in :class:`Marginal`, for each group. Attributes that are taken apart need
        `blind`.
    min_group_size : int, default=0
        If `blind`, a group with fewer calibration rows, or people, sets no threshold
        and gets no promise. `guarantee_` names it.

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
    # For a subclass whose `__init__` doesn't set them.
    level_down = True
    certainty: float | None = None

    def __init__(
        self,
        *,
        blind: bool = False,
        intersect: bool = True,
        level_down: bool = True,
        certainty: float | None = None,
        min_group_size: int = 0,
    ) -> None:
        self.blind = blind
        self.intersect = intersect
        self.level_down = level_down
        self.certainty = certainty
        self.min_group_size = min_group_size

    def check_settings(self, n_classes: int, n_groups: int) -> None:
        check_parameters(self, _CONSTRAINTS)
        if self.certainty is not None and not self.intersect and not self.blind:
            raise ValueError(
                "certainty isn't proved for the regression that intersect=False takes. "
                "Add blind=True, or keep intersect=True."
            )

    def get_cells(self) -> list[Any]:
        return self.groups_ if self.level_down else [*self.groups_, "(everyone)"]

    def assign_cells(self, proba: Floats, groups: Ints) -> Ints:
        return groups[:, None]

    def split_rows(self, calibration: Calibration) -> tuple[Ints, Ints] | None:
        # The pooled cell isn't learned from any row.
        return None

    def learn(self, calibration: Calibration, rows: Ints) -> Transform | None:
        return None if self.level_down else Pooling(len(self.groups_))

    def set_thresholds(
        self, table: ScoreTable, calibration: Calibration, rows: Ints
    ) -> Target:
        levels, n_groups = calibration.levels, len(self.groups_)
        # A subclass's cells may not be the groups.
        is_changed = overrides(self, ["assign_cells", "learn"], "_has_fixed_cells")
        if is_changed and not self.level_down:
            raise ValueError("level_down=False needs ByGroup's own cells and scores.")

        # The cells whose quantiles everyone gets at least.
        is_shared = np.full(len(table.counts), self.blind)
        if self.blind and not is_changed:
            counts, rate = table.effective_counts[:n_groups], 1 - levels.max()
            small = self.small_groups_
            is_shared[:n_groups] = groups_to_cover(calibration, counts, rate, small)
        is_shared[-1] |= not self.level_down
        shared = np.flatnonzero(is_shared)

        # The regression would ignore a subclass's cells or transform. There, the
        # largest of a row's quantiles covers its cells too.
        if calibration.groups.ndim == 2 and not self.blind and not is_changed:
            lowest = table.thresholds(levels)[shared].max(axis=0, initial=-np.inf)
            return OverlappingTarget(calibration, rows, table, lowest)
        own, certainty = not self.blind, self.certainty
        return Quantiles(table, levels, own=own, shared=shared, certainty=certainty)

    def describe_guarantee(self) -> str:
        target = self.rule_.target
        if isinstance(target, OverlappingTarget) and target.attributes_vary:
            return "in each group (nothing is proved, as a person's attributes vary)"
        return describe_certainty("in each group", self.certainty)

    def _refusals(self) -> dict[str, str]:
        return {} if self.certainty is None else CERTAINTY_REFUSALS
