"""What a partition is fitted on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from fair_mapie._core.possibilities import Possibilities
from fair_mapie._core.table import ScoreTable
from fair_mapie._core.weightings import narrow, take_readings
from fair_mapie._inputs import row_blocks
from fair_mapie._inputs.blocks import for_each_block
from fair_mapie._inputs.people import count_people, split_people, take_people
from fair_mapie._typing import Bools, Floats, Ints
from fair_mapie.conformity_scores import BaseScore

# As long as NumPy allows, and made once: `broadcast_to` would add a fifth to the time
# that one row takes.
_ZEROS = np.broadcast_to(np.intp(0), np.iinfo(np.intp).max // 8)


def no_groups(n_rows: int) -> Ints:
    """Return the groups of rows whose attributes aren't read: zeros, in no memory."""
    return _ZEROS[:n_rows]


def are_large_enough(
    counts: Floats | Ints, error_rate: float, stand_ins: Ints
) -> Bools:
    """Mark all groups, but those for a missing value that would only add noise.

    Nothing is promised to such a group. It counts if it is as large as the smallest
    real one, or has rows for 20 errors, which fix their rate to within about a fifth.
    """
    smallest_group = np.delete(counts, stand_ins).min()
    return counts >= min(smallest_group, 20 / error_rate)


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
        The groups. Some may have no rows.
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
    condition : str, default=""
        What the guarantee rests on, to be added to its text.
    n_jobs : int, default=None
        The number of threads that score the rows.
    reserved : ndarray of shape (n_reserved,), default=None
        If the probabilities were recalibrated, the rows that taught that step and so
        may set no threshold.
    weights : ndarray of shape (n_samples,), default=None
        How much of the population each row stands for, above 0. None is equal weights.
    may_balance : bool, default=False
        Whether `weights` came with training rows, and so may only balance classes.
        Thresholds must then hold both with and without them.
    is_new : ndarray of shape (n_samples,), default=None
        The rows whose true label is not in `classes`, if there are any. Their score is
        infinite, and `y` gives them their least probable label.
    stand_ins : ndarray of shape (n_stand_ins,), default=()
        The positions in `group_keys` that stand for a missing value, named None. They
        are no groups: they belong in no gap, and mustn't fill sets for want of rows.
    possibilities : object, default=None
        The groups that rows without an attribute could be in, unless the partition is
        blind. The rule reads them, so that a partition needn't.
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
    condition: str = ""
    n_jobs: int | None = None
    reserved: Ints | None = None
    weights: Floats | None = None
    may_balance: bool = False
    is_new: Bools | None = None
    stand_ins: Ints = field(default_factory=lambda: np.empty(0, dtype=np.intp))
    possibilities: Possibilities | None = None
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

    @cached_property
    def true_proba(self) -> Floats:
        """The probability of each row's true label, of shape (n_samples,)."""
        true = self.proba[np.arange(len(self.y)), self.y].astype(np.float64)
        # A row of zeros stands for a uniform one.
        zero = np.flatnonzero(true == 0)
        for rows, block in row_blocks(self.proba, zero):
            true[zero[rows]] = block[np.arange(len(block)), self.y[zero[rows]]]
        return true

    @property
    def group_columns(self) -> Ints:
        """The groups with shape (n_samples, n_attributes), also if there is one."""
        return self.groups.reshape(len(self.y), -1)

    @property
    def n_people(self) -> int:
        """The number of people, which is that of the rows unless `people` is given."""
        return count_people(self.people, len(self.y))

    @property
    def readings(self) -> list[Floats | None]:
        """The weights under which coverage must hold. None stands for equal ones."""
        if self.weights is not None and self.may_balance:
            return [None, self.weights]
        return [self.weights]

    def weights_of(self, rows: Ints) -> Floats | None:
        """Give some rows' weights.

        Parameters
        ----------
        rows : ndarray of shape (n_rows,)
            The positions of the rows.

        Returns
        -------
        weights : ndarray of shape (n_rows,) or None
            None if all rows weigh the same.
        """
        return None if self.weights is None else self.weights[rows]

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

    def groups_to_cover(self, counts: Ints) -> Ints:
        """Choose the groups whose thresholds a blind rule must reach.

        Parameters
        ----------
        counts : ndarray of shape (n_groups,)
            The number of people behind each group's threshold.

        Returns
        -------
        groups : ndarray of shape (n_covered,)
            The positions of all groups, and of the stand-ins that have enough rows.
        """
        error_rate = 1 - self.levels.max()
        return np.flatnonzero(are_large_enough(counts, error_rate, self.stand_ins))

    def without_reserved(self, rows: Ints) -> Ints:
        """Keep the rows that may set a threshold.

        Parameters
        ----------
        rows : ndarray of shape (n_rows,)
            The positions of some rows.

        Returns
        -------
        rows : ndarray of shape (n_kept,)
            Those that aren't `reserved`.
        """
        return rows if self.reserved is None else rows[~np.isin(rows, self.reserved)]

    def count_by_group(self, rows: Ints) -> Ints:
        """Count the people in each group, among some rows.

        Parameters
        ----------
        rows : ndarray of shape (n_rows,)
            The positions of the rows.

        Returns
        -------
        counts : ndarray of shape (n_groups,)
            The number of people, or of rows.
        """
        groups = self.group_columns[rows]
        n_groups = len(self.group_keys)
        if self.people is not None:
            pairs = self.people[rows, None].astype(np.int64) * n_groups + groups
            # On millions of pairs, `np.unique` takes ten times as long.
            groups = pd.unique(pairs.ravel()) % n_groups
        return np.bincount(groups.ravel(), minlength=n_groups)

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
        free = self.without_reserved(np.arange(len(self.y)))
        free_people = take_people(self.people, free)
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
        is_member = cells >= 0

        def by_membership(values: Any) -> Any:
            """Repeat each row's value for each cell that the row is in."""
            return np.broadcast_to(values[:, None], is_member.shape)[is_member]

        # The table copies its arguments, so small types matter with many attributes.
        cells = cells[is_member].astype(np.int32)
        scores = by_membership(scores)
        readings = [
            None if weights is None else by_membership(weights)
            for weights in take_readings(self.readings, rows)
        ]
        if self.people is None:
            return ScoreTable(scores, cells, n_cells, readings=readings)
        people = by_membership(narrow(self.people[rows]))
        rows_of_person = narrow(np.bincount(self.people))[people]
        return ScoreTable(scores, cells, n_cells, people, rows_of_person, readings)
