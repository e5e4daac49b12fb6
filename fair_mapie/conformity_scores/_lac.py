"""The score that looks at one probability only."""

from typing import Self

import numpy as np

from fair_mapie._inputs.parameters import check_real
from fair_mapie._typing import Bools, Data, Floats, Ints, Seed
from fair_mapie.conformity_scores._base import TOLERANCE, BaseScore, temper


class LAC(BaseScore):
    """Least ambiguous classifier score, ``1 - p_y``. Alias: ``"lac"``.

    It maps probabilities of shape (n_samples, n_classes) to scores of the same shape,
    and gives the smallest sets on average when the probabilities are right.

    Parameters
    ----------
    temperature : float, default=1.0
        Below 1 sharpens the probabilities first; above 1 flattens them.

    Examples
    --------
    >>> import numpy as np
    >>> from fair_mapie.conformity_scores import LAC
    >>> LAC().score_labels(np.array([[0.5, 0.3, 0.2]]))
    array([[0.5, 0.7, 0.8]])
    """

    def __init__(self, *, temperature: float = 1.0) -> None:
        self.temperature = temperature

    def fit(self, *, classes: Data = None, random_state: Seed = None) -> Self:
        check_real(self.temperature, "temperature", 0)
        return self

    def score_labels(self, proba: Floats) -> Floats:
        return 1 - temper(proba, self.temperature)

    def score_true_labels(self, proba: Floats, y: Ints) -> Floats:
        return 1 - temper(proba, self.temperature)[np.arange(len(y)), y]

    def select(self, proba: Floats, thresholds: Floats, out: Bools) -> None:
        cutoffs = (1 - TOLERANCE) - thresholds
        np.greater_equal(temper(proba, self.temperature), cutoffs, out=out)
