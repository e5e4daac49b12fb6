"""What every partition provides."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from fair_mapie._inputs import check_row_by_row, count_labels, preview, row_blocks
from fair_mapie._typing import Bools, Floats, Ints
from fair_mapie.conformity_scores import BaseScore
from fair_mapie.exceptions import SmallCellWarning
from fair_mapie.partitions._calibration import Calibration
from fair_mapie.partitions._thresholds import conformal_thresholds, rows_needed


class BasePartition(BaseEstimator, ABC):
    """Base class for partitions, which sort (row, label) pairs into cells.

    Each cell gets a threshold from its own calibration rows, so coverage holds in
    each cell. A subclass needs only `get_cells` and `assign_cells`, and sets
    ``uses_groups = True`` if it reads the groups.

    Attributes
    ----------
    cells_ : list of length n_cells
        The names of the cells.
    counts_ : ndarray of shape (n_cells,)
        The number of calibration rows behind each threshold.
    thresholds_ : ndarray of shape (n_cells, n_levels)
        A label is in the set if its score is at most its cell's threshold.
    levels_ : ndarray of shape (n_levels,)
        The confidence levels.
    coverage_ : ndarray of shape (n_levels,)
        The coverage that the partition claims.
    guarantee_ : str
        Where that coverage holds, such as ``"in each group"``.
    classes_ : list of length n_classes
        The labels.
    groups_ : list of length n_groups
        The groups.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from sklearn.naive_bayes import MultinomialNB
    >>> from fair_mapie import FairConformalClassifier
    >>> from fair_mapie.partitions import BasePartition
    >>> class ByConfidence(BasePartition):
    ...     def get_cells(self):
    ...         return ["unsure", "sure"]
    ...     def assign_cells(self, proba, groups):
    ...         return (proba.max(axis=1, keepdims=True) > 0.999).astype(int)
    >>> clf = FairConformalClassifier(MultinomialNB(), ByConfidence(), random_state=0)
    >>> clf.fit(*load_digits(return_X_y=True)).partition_.thresholds_.shape
    (2, 1)
    """

    uses_groups: ClassVar[bool] = False

    @abstractmethod
    def get_cells(self) -> Sequence[Any]:
        """Name the cells. `classes_` and `groups_` are set by then.

        Returns
        -------
        cells : sequence of length n_cells
            A name for each cell.
        """

    @abstractmethod
    def assign_cells(self, proba: Floats, groups: Ints) -> Ints:
        """Give the cell of each label of each row, from that row alone.

        Parameters
        ----------
        proba : ndarray of shape (n_samples, n_classes)
            Class probabilities.
        groups : ndarray of shape (n_samples,)
            Positions in `groups_`. All 0 unless `uses_groups` is True.

        Returns
        -------
        cells : ndarray of shape (n_samples or 1, n_classes or 1)
            Positions in the result of `get_cells`.
        """

    def fit(self, calibration: Calibration) -> Self:
        """Set the thresholds.

        Parameters
        ----------
        calibration : Calibration
            The calibration rows.

        Returns
        -------
        self : object
            The fitted partition.
        """
        self._check_settings(len(calibration.classes), len(calibration.group_keys))
        self.classes_, self.groups_ = calibration.classes, calibration.group_keys
        self.levels_ = self.coverage_ = calibration.levels
        self.allow_empty_ = calibration.allow_empty
        self.guarantee_ = self._describe_guarantee()
        self.thresholds_, self.counts_ = self._calibrate(calibration)
        self.cells_ = list(self.get_cells())
        self._warn_of_small_cells()
        return self

    def predict_mask(self, proba: Floats, groups: Ints, score: BaseScore) -> Bools:
        """Build the sets.

        Parameters
        ----------
        proba : ndarray of shape (n_samples, n_classes)
            Class probabilities.
        groups : ndarray of shape (n_samples,)
            Positions in `groups_`.
        score : BaseScore
            The conformity score of the calibration.

        Returns
        -------
        mask : ndarray of shape (n_samples, n_classes, n_levels)
            True where the label is in the set.
        """
        # Levels come first in memory, so that each level's sets are contiguous.
        masks = np.empty((len(self.levels_), *proba.shape), dtype=bool)
        for rows, block in row_blocks(proba):
            self._select(block, groups[rows], score, masks[:, rows])
            if not self.allow_empty_:
                for mask in masks[:, rows]:
                    empty = np.flatnonzero(count_labels(mask) == 0)
                    mask[empty, block[empty].argmax(axis=1)] = True
        return masks.transpose(1, 2, 0)

    def to_frame(self) -> pd.DataFrame:
        """Show the cells, their counts and their thresholds.

        Returns
        -------
        table : DataFrame of shape (n_cells * n_levels, 4)
            Columns ``cell``, ``confidence_level``, ``count`` and ``threshold``.
        """
        check_is_fitted(self)
        return pd.DataFrame(
            {
                "cell": [cell for cell in self.cells_ for _ in self.levels_],
                "confidence_level": np.tile(self.levels_, len(self.cells_)),
                "count": np.repeat(self.counts_, len(self.levels_)),
                "threshold": self.thresholds_.ravel(),
            }
        )

    def _check_settings(self, n_classes: int, n_groups: int) -> None:
        """Refuse what can't work. The meta-estimator asks before it trains a model."""

    def _describe_guarantee(self) -> str:
        return "in each cell"

    def _calibrate(self, calibration: Calibration) -> tuple[Floats, Ints]:
        """Return the thresholds and the counts."""
        proba, y, groups = calibration.proba, calibration.y, calibration.groups
        scores, n_cells = calibration.scores, len(self.get_cells())

        def cells_of(block: Floats, rows: slice) -> Ints:
            cells = self._checked_cells(block, groups[rows], n_cells)
            return np.broadcast_to(cells, block.shape)

        true_cells = np.empty(len(y), dtype=np.intp)
        for rows, block in row_blocks(proba, checked=True):
            true_cells[rows] = cells_of(block, rows)[np.arange(len(block)), y[rows]]
        check_row_by_row(
            lambda rows: cells_of(proba[rows], rows), len(y), f"partition {self!r}"
        )
        return conformal_thresholds(scores, true_cells, n_cells, self.levels_)

    def _select(
        self, proba: Floats, groups: Ints, score: BaseScore, out: Bools
    ) -> None:
        """Write one block's sets to `out`."""
        cells = self._checked_cells(proba, groups, len(self.cells_))
        score.select(proba, self.thresholds_.T.take(cells, axis=1), out)

    def _checked_cells(self, proba: Floats, groups: Ints, n_cells: int) -> Ints:
        cells = np.asarray(self.assign_cells(proba, groups))
        if not (
            cells.dtype.kind in "iub"
            and cells.ndim == 2
            and all(a in (1, b) for a, b in zip(cells.shape, proba.shape, strict=True))
            and 0 <= cells.min() <= cells.max() < n_cells
        ):
            raise ValueError(
                f"{type(self).__name__}.assign_cells must return integers from 0 to "
                f"{n_cells - 1}, of shape (n_samples or 1, n_classes or 1); got "
                f"{cells.dtype} of shape {cells.shape}: {preview(np.unique(cells))}."
            )
        return cells

    def _rows_needed(self, level: float) -> int:
        return rows_needed(level)

    def _small_cells(self) -> Bools:
        return self.counts_ < self._rows_needed(self.levels_.max())

    def _warn_of_small_cells(self) -> None:
        small = np.flatnonzero(self._small_cells())
        if len(small):
            level = self.levels_.max()
            warnings.warn(
                f"{type(self).__name__} needs {self._rows_needed(level)} rows in a "
                f"cell to set a threshold at confidence level {level}. The cell(s) "
                f"{preview(self.cells_[i] for i in small)} have "
                f"{preview(self.counts_[small])}, so all their labels are always in "
                "the set. Add calibration rows, or choose a coarser partition.",
                SmallCellWarning,
                stacklevel=2,
            )
