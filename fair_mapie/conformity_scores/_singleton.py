"""The score that favours sets of one label."""

from typing import Self

import numpy as np

from fair_mapie._inputs.parameters import check_real
from fair_mapie._typing import Data, Floats, Seed
from fair_mapie.conformity_scores._base import TOLERANCE, temper
from fair_mapie.conformity_scores._places import RankedScore, running_sum


class SingletonOptimized(RankedScore, inherits_fast_paths=True):
    """A score that gives more sets of one label. Alias: ``"singleton"``.

    A set of the `k` top labels costs ``(k > 1) + penalty * k``, and holds their
    probability. A label's score is the cost per unit of probability at which it becomes
    worth adding: the slope of the lower convex hull of cost against probability, where
    its rank enters. Probabilities of shape (n_samples, n_classes) give scores of the
    same shape. Easy rows get one label, and hard rows get more than with :class:`LAC`.

    Parameters
    ----------
    penalty : float, default=0.3
        The cost of each label. A smaller one gives more sets of one label, and larger
        sets on average. A very large one gives the sets of :class:`LAC`.
    temperature : float, default=1.0
        Below 1 sharpens the probabilities first; above 1 flattens them.

    References
    ----------
    Wang, Sun and Dobriban, "Singleton-Optimized Conformal Prediction",
    arXiv 2509.24095.

    Examples
    --------
    The second and third labels enter together, as they share the cost of leaving a set
    of one.

    >>> import numpy as np
    >>> from fair_mapie.conformity_scores import SingletonOptimized
    >>> SingletonOptimized().score_labels(np.array([[0.5, 0.25, 0.2, 0.05]])).round(2)
    array([[0.6 , 3.56, 3.56, 6.  ]])
    """

    def __init__(self, penalty: float = 0.3, *, temperature: float = 1.0) -> None:
        self.penalty = penalty
        self.temperature = temperature

    def fit(self, *, classes: Data = None, random_state: Seed = None) -> Self:
        check_real(self.penalty, "penalty", 0, closed="left")
        return super().fit(classes=classes, random_state=random_state)

    def score_places(self, ranked: Floats) -> Floats:
        # The floor keeps the slope finite at a probability of 0.
        proba = np.maximum(temper(ranked, self.temperature), TOLERANCE)
        # From place to place the slope is penalty / p, which rises. Only the step to
        # the second place costs more, so the hull has one edge that skips places: the
        # flattest that starts at the first.
        slopes = self.penalty / proba
        costs = 1 + self.penalty * np.arange(1, proba.shape[1])
        flattest = (costs / running_sum(proba[:, 1:])).min(axis=1, keepdims=True)
        np.maximum(slopes[:, 1:], flattest, out=slopes[:, 1:])
        return slopes
