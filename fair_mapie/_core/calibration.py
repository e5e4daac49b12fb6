"""What a partition is fitted on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from fair_mapie._core.candidates import Candidates
from fair_mapie._core.table import ScoreTable
from fair_mapie._inputs.blocks import for_each_block
from fair_mapie._inputs.people import count_people, split_people, take
from fair_mapie._typing import Bools, Floats, Ints
from fair_mapie.conformity_scores import BaseScore


@dataclass(frozen=True, eq=False)
class Calibration:
    """The calibration rows as arrays, with the settings that bear on thresholds.

    The estimators build one and pass it to :meth:`BasePartition.fit`.

    Parameters
    ----------
    proba : ndarray of shape (n_samples, n_classes)
        Class probabilities.
    y : ndarray of shape (n_samples,)
        Each row's label, as a position in `classes`. See also `is_new`.
    groups : ndarray of shape (n_samples,) or (n_samples, n_attributes)
        Each row's group, as a position in `group_keys`. There is a column for each of
        several attributes if the partition's `intersect` is False.
    classes : list of length n_classes
        The labels.
    group_keys : list of length n_groups
        The groups. Some may have no rows. The value None stands for a missing one.
    score : BaseScore
        The fitted conformity score.
    levels : ndarray of shape (n_levels,)
        The confidence levels.
    rng : numpy.random.Generator
        For partitions that split or cluster the rows.
    allow_empty : bool, default=True
        If False, the top label is added to an empty set.
    people : ndarray of shape (n_samples,), default=None
        The person behind each row. None makes every row a person.
    folds : ndarray of shape (n_samples,), default=None
        The model that gave each row's probabilities, if there are several.
    n_jobs : int, default=None
        The number of threads that score the rows.
    reserved : ndarray of shape (n_reserved,), default=None
        If the probabilities were recalibrated, the rows that taught that step and so
        may set no threshold.
    weights : ndarray of shape (n_samples,), default=None
        How much of the population each row stands for, above 0. None is equal weights.
    cover_unweighted : bool, default=False
        Whether thresholds must also hold without `weights`. Those that train a model
        may be meant only to balance classes.
    is_new : ndarray of shape (n_samples,), default=None
        The rows whose true label is not in `classes`, if there are any. Their score is
        infinite, and `y` gives them their least probable label.
    candidates : object, default=None
        The groups that rows without an attribute could be in, unless the partition is
        blind. The rule reads them, so that a partition needn't.
    floors : ndarray of shape (n_classes,), default=None
        Each label's `min_label_coverage`, or 0. :meth:`BasePartition.fit` makes it part
        of the score, so that a partition needn't read it.
    proba_by_fold : callable, default=None
        If each fold has its own recalibration: takes the positions of some rows, and
        returns their out-of-fold probabilities under each of those.

    Examples
    --------
    >>> import numpy as np
    >>> from fair_mapie.conformity_scores import LAC
    >>> from fair_mapie.partitions import Calibration, Marginal
    >>> calibration = Calibration(
    ...     proba=np.array([[0.9, 0.1], [0.3, 0.7], [0.6, 0.4]]),
    ...     y=np.array([0, 1, 1]), groups=np.zeros(3, int),
    ...     classes=["no", "yes"], group_keys=["all"],
    ...     score=LAC(), levels=np.array([0.5]), rng=np.random.default_rng(0),
    ... )
    >>> calibration.scores
    array([0.1, 0.3, 0.6])
    >>> Marginal().fit(calibration).thresholds_
    array([[0.3]])
    """

    proba: Floats
    y: Ints
    groups: Ints
    classes: list[Any]
    group_keys: list[Any]
    score: BaseScore
    levels: Floats
    rng: np.random.Generator
    allow_empty: bool = True
    people: Ints | None = None
    folds: Ints | None = None
    n_jobs: int | None = None
    reserved: Ints | None = None
    weights: Floats | None = None
    cover_unweighted: bool = False
    is_new: Bools | None = None
    candidates: Candidates | None = None
    floors: Floats | None = None
    proba_by_fold: Callable[[Ints], list[Floats]] | None = None

    @cached_property
    def scores(self) -> Floats:
        """The conformity score of each row's true label, of shape (n_samples,)."""
        scores = np.empty(len(self.y))

        def score(rows: slice, blocks: Sequence[Floats]) -> None:
            scores[rows] = self.score.score_true_labels(blocks[0], self.y[rows])

        for_each_block(score, [self.proba], self.n_jobs)
        if self.is_new is not None:
            scores[self.is_new] = np.inf
        return scores

    @property
    def group_columns(self) -> Ints:
        """The groups with shape (n_samples, n_attributes), also if there is one."""
        return self.groups.reshape(len(self.y), -1)

    @property
    def n_people(self) -> int:
        """The number of people, which is that of the rows unless `people` is given."""
        return count_people(self.people, len(self.y))

    @property
    def weightings(self) -> list[Floats | None]:
        """The weights under which coverage must hold. None stands for equal ones."""
        if self.weights is not None and self.cover_unweighted:
            return [None, self.weights]
        return [self.weights]

    @cached_property
    def missing_value_groups(self) -> Ints:
        """The positions in `group_keys` that stand for a missing value.

        They belong in no gap, and mustn't fill sets for want of rows.
        """
        values = self.group_keys
        if self.groups.ndim == 2:
            values = [key[-1] if isinstance(key, tuple) else key for key in values]
        return np.flatnonzero([value is None for value in values])

    def has_new_label(self, rows: Ints) -> Bools:
        """Tell which of some rows no set can cover.

        Parameters
        ----------
        rows : ndarray of shape (n_rows,)
            The positions of the rows.

        Returns
        -------
        is_new : ndarray of shape (n_rows,)
            True where the true label is not in `classes`.
        """
        if self.is_new is None:
            return np.zeros(len(rows), dtype=bool)
        return self.is_new[rows]

    def split(self, n_first: int) -> tuple[Ints, Ints]:
        """Split the rows at random, keeping each person's together.

        Parameters
        ----------
        n_first : int
            The number of people in the first part. It holds all `reserved` rows, even
            if they are more.

        Returns
        -------
        first : ndarray of shape (n_first_rows,)
            The positions of the rows in the first part.
        second : ndarray of shape (n_samples - n_first_rows,)
            The positions of the others.
        """
        if self.reserved is None:
            return split_people(self.people, len(self.y), n_first, self.rng)
        free = np.delete(np.arange(len(self.y)), self.reserved)
        free_people = take(self.people, free)
        n_reserved = self.n_people - count_people(free_people, len(free))
        n_more = max(0, n_first - n_reserved)
        first, second = split_people(free_people, len(free), n_more, self.rng)
        return np.sort(np.append(self.reserved, free[first])), free[second]

    def tabulate(
        self, rows: Ints, scores: Floats, cells: Ints, n_cells: int
    ) -> ScoreTable:
        """Sort some rows' scores into cells, by their weights, and each person once.

        Parameters
        ----------
        rows : ndarray of shape (n_rows,)
            The positions of the rows.
        scores : ndarray of shape (n_rows,)
            Their scores.
        cells : ndarray of shape (n_rows,) or (n_rows, n_memberships)
            The cell, or cells, of each row. -1 is none.
        n_cells : int
            The number of cells.

        Returns
        -------
        table : ScoreTable
            Gives thresholds and p-values.
        """
        if self.is_new is not None:
            scores = np.where(self.is_new[rows], np.inf, scores)
        if cells.ndim == 1:
            cells = cells[:, None]
        # A row is repeated for each cell that it is in.
        positions, columns = np.nonzero(cells >= 0)
        rows = rows[positions]
        people = take(self.people, rows)
        return ScoreTable(
            scores[positions],
            cells[positions, columns],
            n_cells,
            people,
            None if self.people is None else np.bincount(self.people)[people],
            [take(weights, rows) for weights in self.weightings],
        )


def without_reserved(calibration: Calibration, rows: Ints) -> Ints:
    """Keep the rows that may set a threshold."""
    if calibration.reserved is None:
        return rows
    return rows[~np.isin(rows, calibration.reserved)]


def count_by_group(calibration: Calibration, rows: Ints) -> Ints:
    """Count the people in each group, among some rows."""
    groups = calibration.group_columns[rows]
    n_groups = len(calibration.group_keys)
    if calibration.people is not None:
        pairs = calibration.people[rows, None].astype(np.int64) * n_groups + groups
        groups = pd.unique(pairs.ravel()) % n_groups
    return np.bincount(groups.ravel(), minlength=n_groups)


def groups_to_cover(
    calibration: Calibration, counts: Floats | Ints, rate: float, small_groups: Ints
) -> Bools:
    """Mark the groups that a blind rule must serve, given their counts.

    Nothing is promised to a group for a missing value. It counts if it is as large as
    the smallest real one, or has rows for 20 errors at this `rate`, which fix it to
    within a fifth. Otherwise it would only add noise.
    """
    others = np.append(calibration.missing_value_groups, small_groups)
    is_covered = counts >= min(np.delete(counts, others).min(), 20 / rate)
    is_covered[small_groups] = False
    return is_covered
