"""What every partition provides."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from copy import copy
from functools import reduce
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from fair_mapie._compat import check_parameters
from fair_mapie._core.calibration import Calibration
from fair_mapie._core.ranks import ScoreTable, p_values, rows_needed
from fair_mapie._inputs import check_row_by_row, count_labels, preview, row_blocks
from fair_mapie._inputs.blocks import average, for_each_block, read_rows
from fair_mapie._typing import Bools, Floats, Ints
from fair_mapie.conformity_scores import BaseScore
from fair_mapie.exceptions import SmallCellWarning


class BasePartition(BaseEstimator, ABC):
    """Base class for partitions, which sort (row, label) pairs into cells.

    Each cell gets a threshold from its own calibration rows, so coverage holds in
    each cell. A subclass needs only `get_cells` and `assign_cells`, and sets
    ``uses_groups = True`` if it reads the groups. :doc:`/extending` shows the other
    methods that it may override.

    Attributes
    ----------
    cells_ : list of length n_cells
        The names of the cells.
    counts_ : ndarray of shape (n_cells,)
        The number of calibration rows, or people, behind each threshold.
    thresholds_ : ndarray of shape (n_cells, n_levels)
        A label is in the set if its score is at most its cell's threshold. With
        several folds they are only a summary, since each fold's model has a say.
    levels_ : ndarray of shape (n_levels,)
        The confidence levels.
    coverage_ : ndarray of shape (n_levels,)
        The coverage that the partition claims.
    guarantee_ : str
        Where that coverage holds, such as ``"in each group"``, and what is proved.
    classes_ : list of length n_classes
        The labels.
    groups_ : list of length n_groups
        The groups. Those of several attributes taken apart are (attribute, value).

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
    blind: bool = False
    intersect: bool = True
    parameter_constraints: ClassVar[dict[str, list[Any]]] = {}

    @property
    def predicts_with_groups(self) -> bool:
        """Whether the groups are needed at prediction too."""
        return self.uses_groups and not self.blind

    @property
    def has_p_values(self) -> bool:
        """Whether the fitted partition's sets follow from `compare_scores`."""
        return True

    @property
    def proved_across_folds(self) -> bool:
        """Whether cross-conformal theory applies: no cell depends on a model."""
        return False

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

    def check_settings(self, n_classes: int, n_groups: int) -> None:
        """Refuse what can't work, before a model trains: see `parameter_constraints`.

        Parameters
        ----------
        n_classes : int
            The number of labels.
        n_groups : int
            The number of groups.
        """
        check_parameters(self, self.parameter_constraints)

    def describe_guarantee(self) -> str:
        """Say where coverage holds with one split.

        Returns
        -------
        where : str
            The start of `guarantee_`.
        """
        return "in each cell"

    def split_rows(self, calibration: Calibration) -> tuple[Ints, Ints] | None:
        """Keep the rows that `learn` gets apart from those that set the thresholds.

        Parameters
        ----------
        calibration : Calibration
            The calibration rows.

        Returns
        -------
        parts : tuple of two ndarrays, or None
            The result of ``calibration.split``. None gives all rows to both.
        """
        return None

    def learn(self, calibration: Calibration, rows: Ints) -> None:
        """Learn what the cells or scores depend on, and assign it to new attributes.

        Parameters
        ----------
        calibration : Calibration
            The calibration rows.
        rows : ndarray of shape (n_rows,)
            The positions of those that may be read.
        """
        return None

    def tabulate_scores(self, calibration: Calibration, rows: Ints) -> ScoreTable:
        """Sort the true labels' scores into their cells.

        Parameters
        ----------
        calibration : Calibration
            The calibration rows.
        rows : ndarray of shape (n_rows,)
            The positions of those that set the thresholds.

        Returns
        -------
        table : ScoreTable
            The result of ``calibration.tabulate``.
        """
        proba, groups = calibration.proba, calibration.groups
        scores, n_cells = calibration.scores, len(self.get_cells())

        def cells_of(block: Floats, part: Ints | slice) -> Ints:
            cells = self._checked_cells(block, groups[part], n_cells)
            return np.broadcast_to(cells, block.shape)

        y, cells = calibration.y[rows], np.empty(len(rows), dtype=np.intp)
        subset = None if len(rows) == len(proba) else rows
        for part, block in row_blocks(proba, subset, checked=True, scale=16):
            cells[part] = cells_of(block, rows[part])[np.arange(len(block)), y[part]]
        head = read_rows(proba[:8])
        check_row_by_row(
            lambda part: cells_of(head[part], part), len(head), f"partition {self!r}"
        )
        return calibration.tabulate(rows, scores[rows], cells, n_cells)

    def set_thresholds(self, table: ScoreTable, calibration: Calibration) -> None:
        """Set `thresholds_`, `counts_` and whatever else `select_labels` needs.

        Parameters
        ----------
        table : ScoreTable
            The result of `tabulate_scores`.
        calibration : Calibration
            The calibration rows.
        """
        self.thresholds_, self.counts_ = table.thresholds(self.levels_), table.counts

    def select_labels(
        self, proba: Floats, groups: Ints, score: BaseScore, out: Bools
    ) -> None:
        """Give a block of rows their thresholds, and mark the labels within them.

        Parameters
        ----------
        proba : ndarray of shape (n_samples, n_classes)
            Class probabilities.
        groups : ndarray of shape (n_samples,)
            As in `assign_cells`.
        score : BaseScore
            The conformity score of the calibration.
        out : ndarray of shape (n_levels, n_samples, n_classes)
            Receives the sets.
        """
        cells = self._checked_cells(proba, groups, len(self.cells_))
        score.select(proba, self.thresholds_.T.take(cells, axis=1), out)

    def compare_scores(
        self, proba: Floats, groups: Ints, score: BaseScore
    ) -> Iterator[tuple[Floats, Ints]]:
        """Yield a block's scores with the cells to rank them in, once or more.

        A label's p-value is the largest that these comparisons give.

        Parameters
        ----------
        proba : ndarray of shape (n_samples, n_classes)
            Class probabilities.
        groups : ndarray of shape (n_samples,)
            As in `assign_cells`.
        score : BaseScore
            The conformity score of the calibration.

        Yields
        ------
        scores : ndarray of shape (n_samples, n_classes)
            On the scale of `tabulate_scores`.
        cells : ndarray of shape (n_samples or 1, n_classes or 1)
            Cells of its table.
        """
        cells = self._checked_cells(proba, groups, len(self.get_cells()))
        yield score.checked_scores(proba), cells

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
        self.check_settings(len(calibration.classes), len(calibration.group_keys))
        self.classes_, self.groups_ = calibration.classes, calibration.group_keys
        self.levels_ = self.coverage_ = calibration.levels
        self.allow_empty_ = calibration.allow_empty
        everyone, folds = np.arange(len(calibration.y)), calibration.folds
        parts = self.split_rows(calibration)
        learning, setting = parts if parts and folds is None else (everyone, everyone)
        self.learn(calibration, learning)
        table = self.tabulate_scores(calibration, setting)
        self.set_thresholds(table, calibration)
        self.cells_ = list(self.get_cells())

        by_fold = []
        for fold in range(0 if folds is None else folds.max() + 1):
            rule, own = copy(self), folds == fold
            if parts:
                # In place of a split, the other folds teach and every row calibrates.
                rule.learn(calibration, everyone[~own])
            by_fold.append((rule, rule.tabulate_scores(calibration, everyone[own])))
        self._table, self._by_fold = table, by_fold
        self.guarantee_ = self._qualify(self.describe_guarantee(), calibration)
        self._warn_of_small_cells(calibration)
        return self

    def predict_mask(
        self,
        proba: Floats | list[Floats],
        groups: Ints,
        score: BaseScore,
        n_jobs: int | None = None,
    ) -> Bools:
        """Build the sets.

        Parameters
        ----------
        proba : ndarray of shape (n_samples, n_classes), or a list of them
            Class probabilities, of one model or of each fold's. A partition that was
            fitted without folds averages them.
        groups : ndarray of shape (n_samples,) or (n_samples, n_attributes)
            Positions in `groups_`.
        score : BaseScore
            The conformity score of the calibration.
        n_jobs : int, default=None
            The number of threads.

        Returns
        -------
        mask : ndarray of shape (n_samples, n_classes, n_levels)
            True where the label is in the set.
        """
        probas = self._one_for_each_fold(proba)
        # Levels come first in memory, so that each level's sets are contiguous.
        masks = np.empty((len(self.levels_), *probas[0].shape), dtype=bool)

        def fill(rows: slice, blocks: Sequence[Floats]) -> None:
            out = masks[:, rows]
            if len(blocks) == 1:
                self.select_labels(blocks[0], groups[rows], score, out)
            elif self.has_p_values:
                p = self._p_values(blocks, groups[rows], score)
                np.greater(p, 1 - self.levels_[:, None, None], out=out)
            else:
                votes = np.zeros(out.shape, dtype=np.intp)
                for block in blocks:
                    self.select_labels(block, groups[rows], score, out)
                    votes += out
                np.greater_equal(2 * votes, len(blocks), out=out)
            if not self.allow_empty_:
                # At every level, so that sets still nest.
                empty = np.flatnonzero(count_labels(out[self.levels_.argmin()]) == 0)
                top = np.sum([block[empty] for block in blocks], axis=0).argmax(axis=1)
                out[:, empty, top] = True

        for_each_block(fill, probas, n_jobs)
        return masks.transpose(1, 2, 0)

    def p_values(
        self,
        proba: Floats | list[Floats],
        groups: Ints,
        score: BaseScore,
        n_jobs: int | None = None,
    ) -> Floats:
        """Give each label its conformal p-value.

        Parameters
        ----------
        proba : ndarray of shape (n_samples, n_classes), or a list of them
            As in `predict_mask`.
        groups : ndarray of shape (n_samples,) or (n_samples, n_attributes)
            Positions in `groups_`.
        score : BaseScore
            The conformity score of the calibration.
        n_jobs : int, default=None
            The number of threads.

        Returns
        -------
        p : ndarray of shape (n_samples, n_classes)
            A set holds the labels with p above 1 - level.
        """
        if not self.has_p_values:
            raise ValueError(
                f"The partition {self!r} has no p-values, because its sets don't come "
                "from ranks among the calibration scores. Use predict_mask, with a "
                "list of confidence levels if you need several."
            )
        probas = self._one_for_each_fold(proba)
        p = np.empty(probas[0].shape)

        def fill(rows: slice, blocks: Sequence[Floats]) -> None:
            p[rows] = self._p_values(blocks, groups[rows], score)

        for_each_block(fill, probas, n_jobs)
        return p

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

    def _one_for_each_fold(self, proba: Floats | list[Floats]) -> list[Floats]:
        probas = proba if isinstance(proba, list) else [proba]
        return probas if self._by_fold else [average(probas)]

    def _p_values(
        self, blocks: Sequence[Floats], groups: Ints, score: BaseScore
    ) -> Floats:
        rules, tables = zip(*(self._by_fold or [(self, self._table)]), strict=True)
        comparisons = [
            rule.compare_scores(block, groups, score)
            for rule, block in zip(rules, blocks, strict=True)
        ]
        each = (p_values(tables, by_fold) for by_fold in zip(*comparisons, strict=True))
        return reduce(np.maximum, each)

    def _checked_cells(self, proba: Floats, groups: Ints, n_cells: int) -> Ints:
        cells = np.asarray(self.assign_cells(proba, groups))
        if not (
            cells.dtype.kind in "iub"
            and cells.ndim == 2
            and all(a in (1, b) for a, b in zip(cells.shape, proba.shape, strict=True))
            # As unsigned, a negative cell is too large: one pass checks both ends.
            and cells.astype(np.intp, copy=False).view(np.uintp).max() < n_cells
        ):
            raise ValueError(
                f"{type(self).__name__}.assign_cells must return integers from 0 to "
                f"{n_cells - 1}, of shape (n_samples or 1, n_classes or 1); got "
                f"{cells.dtype} of shape {cells.shape}: {preview(np.unique(cells))}."
            )
        return cells.astype(np.intp, copy=False)

    def _qualify(self, where: str, calibration: Calibration) -> str:
        people = "" if calibration.people is None else ", for new people"
        text = where + people + calibration.condition
        if calibration.folds is None:
            return text
        if not self.proved_across_folds:
            return f"{text}: about the level in practice, but nothing is proved"
        worst = ", ".join(f"{max(0, 2 * level - 1):.4g}" for level in self.levels_)
        return f"{text}: about the level in practice, and about {worst} at worst"

    def _warn_of_small_cells(self, calibration: Calibration) -> None:
        level = self.levels_.max()
        small = np.flatnonzero(
            np.isposinf(self.thresholds_).any(axis=1)
            & (self.counts_ < rows_needed(level))
        )
        if len(small):
            unit = "rows" if calibration.people is None else "people"
            effect = (
                "everyone's set is full, since a blind rule can't tell them apart"
                if self.blind
                else "all their labels are always in the set"
            )
            warnings.warn(
                f"{type(self).__name__} needs {rows_needed(level)} {unit} in a cell to "
                f"set a threshold at confidence level {level}. The cell(s) "
                f"{preview(self.cells_[i] for i in small)} have "
                f"{preview(self.counts_[small])}, so {effect}. Add calibration {unit}, "
                "set cv=5 so that all of them calibrate, or choose coarser cells.",
                SmallCellWarning,
                stacklevel=2,
            )
