"""Transforms: from a row's scores to the values that meet the thresholds."""

from abc import ABC, abstractmethod

import numpy as np

from fair_mapie._typing import Floats, Ints

# A transform's result may move by this much with the batch, as a matrix product does.
ROUNDING = 1e-9


class Transform:
    """Base class for what a partition learns about the scores.

    It turns each label's score into a value z, and a label is in the set if its z is
    within its threshold. A subclass needs only `apply`, and is returned by
    :meth:`BasePartition.learn`.

    Examples
    --------
    >>> import numpy as np
    >>> from fair_mapie.partitions import Transform
    >>> class Shift(Transform):
    ...     def __init__(self, shifts):
    ...         self.shifts = shifts
    ...     def apply(self, scores, proba, groups):
    ...         return scores - self.shifts[groups, None]
    >>> scores = np.array([[0.25, 0.75]])
    >>> Shift(np.array([0, 0.25])).apply(scores, 1 - scores, np.array([1]))
    array([[0. , 0.5]])
    """

    # Whether a row's labels share one map, so that `apply` takes any of their scores.
    same_for_all_labels = False

    def apply(self, scores: Floats, proba: Floats, groups: Ints) -> Floats:
        """Give each label its z, from its own row alone. By default z is the score.

        Parameters
        ----------
        scores : ndarray of shape (n_samples, n_classes)
            The conformity scores. A higher one must not get a lower z.
        proba : ndarray of shape (n_samples, n_classes)
            Class probabilities.
        groups : ndarray of shape (n_samples,) or (n_samples, n_attributes)
            As in :class:`Calibration`; all 0 if the partition is blind.

        Returns
        -------
        z : ndarray of shape (n_samples, n_classes)
            Lower means more plausible.
        """
        return scores

    def count_in(self, rows: Ints, cells: Ints) -> Ints:
        """Say in which cells calibration rows count. By default, in their own.

        Parameters
        ----------
        rows : ndarray of shape (n_rows,)
            The positions of the rows.
        cells : ndarray of shape (n_rows, n_attributes)
            Their own cells.

        Returns
        -------
        cells : ndarray of shape (n_rows, n_memberships)
            -1 is none.
        """
        return cells


class Invertible(Transform, ABC):
    """A transform whose thresholds can be turned back into scores.

    The score then finds the sets itself, which is several times faster.
    """

    @abstractmethod
    def invert(self, z: Floats, proba: Floats, groups: Ints) -> Floats | None:
        """Return the largest scores within thresholds on z, or None if it can't.

        Both have shape (n_levels, n_samples or 1, n_classes or 1).
        """


class Identity(Invertible):
    """z is the score."""

    def invert(self, z: Floats, proba: Floats, groups: Ints) -> Floats:
        return z


class Pooling(Identity):
    """Counts every row in one more cell, which so gets the threshold of all rows."""

    def __init__(self, cell: int) -> None:
        self._cell = cell

    def count_in(self, rows: Ints, cells: Ints) -> Ints:
        is_there = np.any(cells == self._cell, axis=1, keepdims=True)
        return np.hstack([cells, np.where(is_there, -1, self._cell)])
