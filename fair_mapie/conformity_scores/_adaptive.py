"""Scores that depend on a label's place in its row."""

from numbers import Integral
from typing import Self

import numpy as np
from sklearn.utils import check_scalar

from fair_mapie._inputs.parameters import check_real
from fair_mapie._inputs.sets import count_labels
from fair_mapie._typing import Data, Floats, Ints, Seed
from fair_mapie.conformity_scores._base import temper
from fair_mapie.conformity_scores._places import (
    RandomizedScore,
    round_off_noise,
    running_sum,
    top_two,
)


class APS(RandomizedScore, inherits_fast_paths=True):
    """Adaptive prediction sets score, ``m + u * p_y``. Alias: ``"aps"``.

    `m` is the probability of the labels strictly above `y`. Probabilities of shape
    (n_samples, n_classes) give scores of the same shape. Set sizes follow a row's
    difficulty more closely than with :class:`LAC`, and are larger on average.

    Parameters
    ----------
    temperature : float, default=1.0
        Below 1 sharpens the probabilities first; above 1 flattens them.
    randomized : bool, default=True
        Whether `u` is uniform, or 1. It is a function of the row and of a seed fixed
        at calibration, so a row's set never depends on its batch. Rows with the same
        probabilities share one `u`, so a model with few distinct outputs gets a
        :class:`~fair_mapie.exceptions.CoarseProbabilitiesWarning`.

    Examples
    --------
    >>> import numpy as np
    >>> from fair_mapie.conformity_scores import APS
    >>> APS(randomized=False).fit().score_labels(np.array([[0.5, 0.2, 0.3]]))
    array([[0.5, 1. , 0.8]])
    """

    def __init__(self, *, temperature: float = 1.0, randomized: bool = True) -> None:
        self.temperature = temperature
        self.randomized = randomized

    def score_true_labels(self, proba: Floats, y: Ints) -> Floats:
        # One label of each row needs no sort.
        rows = np.arange(len(y))
        raw = round_off_noise(proba)
        above = raw > raw[rows, y][:, None]
        ranks = count_labels(above).astype(np.intp) + 1
        u = self.random_term(raw, top_two(raw))[:, 0]

        tempered = temper(raw, self.temperature)
        true = tempered[rows, y]
        mass = np.einsum("ij,ij->i", tempered, above) + true
        return self._formula(mass, true, ranks, u)

    def score_places(self, ranked: Floats) -> Floats:
        proba = temper(ranked, self.temperature)
        ranks = np.arange(1, ranked.shape[1] + 1)
        return self._formula(running_sum(proba), proba, ranks, self.random_term(ranked))

    def _formula(self, mass: Floats, proba: Floats, ranks: Ints, u: Floats) -> Floats:
        """Turn `mass`, which is m + p_y, into the score in place."""
        mass -= (1 - u) * proba
        return mass


class RAPS(APS, inherits_fast_paths=True):
    """Regularized APS, ``APS + penalty * max(0, r - k_reg)``. Alias: ``"raps"``.

    `r` is the rank of the label, 1 at the top. Probabilities of shape
    (n_samples, n_classes) give scores of the same shape. The penalty keeps the long
    tail of unlikely labels out of the sets.

    Parameters
    ----------
    penalty : float, default=0.01
        The cost of each rank past `k_reg`.
    k_reg : int, default=5
        The number of ranks without a penalty.
    temperature : float, default=1.0
        Below 1 sharpens the probabilities first; above 1 flattens them.
    randomized : bool, default=True
        As in :class:`APS`.

    Examples
    --------
    >>> import numpy as np
    >>> from fair_mapie.conformity_scores import RAPS
    >>> score = RAPS(penalty=0.1, k_reg=1, randomized=False).fit()
    >>> score.score_labels(np.array([[0.5, 0.2, 0.3]]))
    array([[0.5, 1.2, 0.9]])
    """

    def __init__(
        self,
        penalty: float = 0.01,
        k_reg: int = 5,
        *,
        temperature: float = 1.0,
        randomized: bool = True,
    ) -> None:
        super().__init__(temperature=temperature, randomized=randomized)
        self.penalty = penalty
        self.k_reg = k_reg

    def fit(self, *, classes: Data = None, random_state: Seed = None) -> Self:
        check_real(self.penalty, "penalty", 0, closed="left")
        check_scalar(self.k_reg, "k_reg", Integral, min_val=0)
        return super().fit(classes=classes, random_state=random_state)

    def _formula(self, mass: Floats, proba: Floats, ranks: Ints, u: Floats) -> Floats:
        scores = super()._formula(mass, proba, ranks, u)
        scores += self.penalty * np.maximum(0, ranks - self.k_reg)
        return scores


class SAPS(RandomizedScore, inherits_fast_paths=True):
    """Sorted APS, which trusts only the top probability. Alias: ``"saps"``.

    The top label scores ``u * p_max``, and the label of rank `r` below it
    ``p_max + (r - 2 + u) * weight``. Probabilities of shape (n_samples, n_classes)
    give scores of the same shape.

    Parameters
    ----------
    weight : float, default=0.2
        The cost of each rank.
    temperature : float, default=1.0
        Below 1 sharpens the probabilities first; above 1 flattens them.
    randomized : bool, default=True
        As in :class:`APS`.

    Examples
    --------
    >>> import numpy as np
    >>> from fair_mapie.conformity_scores import SAPS
    >>> SAPS(randomized=False).fit().score_labels(np.array([[0.5, 0.2, 0.3]]))
    array([[0.5, 0.9, 0.7]])
    """

    def __init__(
        self, weight: float = 0.2, *, temperature: float = 1.0, randomized: bool = True
    ) -> None:
        self.weight = weight
        self.temperature = temperature
        self.randomized = randomized

    def fit(self, *, classes: Data = None, random_state: Seed = None) -> Self:
        check_real(self.weight, "weight", 0)
        return super().fit(classes=classes, random_state=random_state)

    def score_places(self, ranked: Floats) -> Floats:
        top = temper(ranked, self.temperature)[:, :1]
        u = self.random_term(ranked)
        ranks = np.arange(1, ranked.shape[1] + 1)
        scores = (top + u * self.weight) + (ranks - 2) * self.weight
        scores[:, :1] = u * top
        return scores


class TopK(RandomizedScore, inherits_fast_paths=True):
    """The rank of the label, 1 at the top. Alias: ``"top_k"``.

    Probabilities of shape (n_samples, n_classes) give scores of the same shape. Every
    row of a cell gets the same number of labels, and more where labels tie.

    Parameters
    ----------
    temperature : float, default=1.0
        Changes no rank. It is accepted so that one grid can vary it for all scores.
    randomized : bool, default=False
        If True, the score is ``r + u``, with `u` as in :class:`APS`. Rows then get k or
        k + 1 labels by lot, which covers at the level without overshooting it, and
        gives every group, recorded or not, the same mean size.

    Examples
    --------
    >>> import numpy as np
    >>> from fair_mapie.conformity_scores import TopK
    >>> TopK().score_labels(np.array([[0.2, 0.5, 0.1, 0.2]]))
    array([[2., 1., 4., 2.]])
    """

    def __init__(self, *, temperature: float = 1.0, randomized: bool = False) -> None:
        self.temperature = temperature
        self.randomized = randomized

    def score_places(self, ranked: Floats) -> Floats:
        u = self.random_term(ranked) if self.randomized else np.zeros((len(ranked), 1))
        return np.arange(1, ranked.shape[1] + 1) + u
