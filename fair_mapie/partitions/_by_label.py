"""Partitions with a cell for each label."""

from itertools import product
from typing import Any

import numpy as np

from fair_mapie._typing import Floats, Ints
from fair_mapie.partitions._base import BasePartition

MAX_CELLS = 1_000_000


class ByLabel(BasePartition):
    """A threshold for each label: coverage holds for each. Alias: ``"by_label"``.

    `thresholds_` has shape (n_classes, n_levels); :class:`BasePartition` lists the
    other attributes.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from fair_mapie import FairConformalClassifier
    >>> from fair_mapie.partitions import ByLabel
    >>> clf = FairConformalClassifier(GaussianNB(), ByLabel(), random_state=0)
    >>> clf.fit(*load_digits(return_X_y=True)).partition_.thresholds_.shape
    (10, 1)
    """

    _has_fixed_cells = True

    def get_cells(self) -> list[Any]:
        return self.classes_

    def assign_cells(self, proba: Floats, groups: Ints) -> Ints:
        return np.arange(proba.shape[1])[None, :]

    def describe_guarantee(self) -> str:
        return "for each label"


class ByGroupAndLabel(BasePartition):
    """A threshold for each label in each group. Alias: ``"by_group_and_label"``.

    Coverage holds for each such pair. It needs the groups at prediction too, and
    refuses more than 1,000,000 cells. `thresholds_` has shape
    (n_groups * n_classes, n_levels); :class:`BasePartition` lists the other
    attributes.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from fair_mapie import FairConformalClassifier
    >>> from fair_mapie.partitions import ByGroupAndLabel
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> clf = FairConformalClassifier(GaussianNB(), ByGroupAndLabel(), random_state=0)
    >>> clf.fit(X, y, sensitive_features=X[:, 1] > 19).partition_.cells_
    [(False, 0), (False, 1), (True, 0), (True, 1)]
    """

    uses_groups = True
    _has_fixed_cells = True

    def get_cells(self) -> list[Any]:
        return list(product(self.groups_, self.classes_))

    def assign_cells(self, proba: Floats, groups: Ints) -> Ints:
        n_classes = proba.shape[1]
        return (groups * n_classes)[:, None] + np.arange(n_classes)

    def check_settings(self, n_classes: int, n_groups: int) -> None:
        if n_groups * n_classes > MAX_CELLS:
            raise ValueError(
                f"sensitive_features has {n_groups:,} groups, which with {n_classes:,} "
                f"classes make {n_groups * n_classes:,} cells. The limit is "
                f"{MAX_CELLS:,}. Pass coarser groups, or use a clustered partition."
            )

    def describe_guarantee(self) -> str:
        return "for each label in each group"
