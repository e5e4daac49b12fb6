"""What a partition is fitted on."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fair_mapie._inputs import row_blocks
from fair_mapie._typing import Floats, Ints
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
        Each row's label, as a position in `classes`.
    groups : ndarray of shape (n_samples,)
        Each row's group, as a position in `group_keys`.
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

    @cached_property
    def scores(self) -> Floats:
        """The conformity score of each row's true label, of shape (n_samples,)."""
        scores = np.empty(len(self.y))
        for rows, block in row_blocks(self.proba):
            scores[rows] = self.score.score_true_labels(block, self.y[rows])
        return scores

    def split(self, n_first: int) -> tuple[Ints, Ints]:
        """Split the rows at random.

        Parameters
        ----------
        n_first : int
            The number of rows in the first part.

        Returns
        -------
        first : ndarray of shape (n_first,)
            The positions of the rows in the first part.
        second : ndarray of shape (n_samples - n_first,)
            The positions of the others.
        """
        order = self.rng.permutation(len(self.y))
        return order[:n_first], order[n_first:]
