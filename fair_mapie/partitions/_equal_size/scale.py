"""What the transforms of `EqualSetSize` share."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from fair_mapie._core.calibration import Calibration
from fair_mapie._core.rule import Rule
from fair_mapie._core.transform import Transform
from fair_mapie._typing import Floats, Ints
from fair_mapie.partitions._equal_size.tiny_groups import TinyGroups


class SizeScale(Transform, ABC):
    """A transform under which one threshold gives all groups one mean set size."""

    # The groups whose rows weren't learned from, and so all set their threshold.
    tiny_groups: TinyGroups | None = None
    # How much larger each group's mean size is on new rows than on the calibration
    # rows, of shape (n_levels, n_groups), if the transform fits those better.
    optimism: Floats | float = 0.0

    @abstractmethod
    def mean_sizes(self, z: Floats) -> Floats:
        """Return the mean set size that each finite threshold on z gives."""

    @abstractmethod
    def summarize(
        self, rule: Rule, calibration: Calibration, group_counts: Ints
    ) -> tuple[list[Any], Ints, Floats]:
        """Return the cells, counts and thresholds to show, the last as scores."""

    def count_in(self, rows: Ints, cells: Ints) -> Ints:
        if self.tiny_groups is None:
            return cells
        return self.tiny_groups.count_in(rows, cells)


def thresholds_by_group(rule: Rule, calibration: Calibration) -> Floats:
    """Return each group's thresholds on z, of shape (n_groups, n_levels)."""
    n_groups, n_classes = len(calibration.group_keys), len(calibration.classes)
    # These cells don't depend on the probabilities, so any will do.
    proba = np.broadcast_to(1 / n_classes, (n_groups, n_classes))
    thresholds = rule.thresholds_for(proba, np.arange(n_groups)).max(axis=2)
    return np.broadcast_to(thresholds.T, (n_groups, len(rule.levels)))
