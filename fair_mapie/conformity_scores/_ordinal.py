"""The score for labels that have an order."""

from itertools import pairwise
from numbers import Real
from typing import Self

import numpy as np

from fair_mapie._inputs.columns import preview
from fair_mapie._inputs.containers import category_order
from fair_mapie._inputs.labels import check_classes, encode_labels
from fair_mapie._typing import Data, Floats, Seed
from fair_mapie.conformity_scores._base import BaseScore
from fair_mapie.conformity_scores._places import round_off_noise


class Ordinal(BaseScore):
    """A score whose sets are ranges of ordered labels. Alias: ``"ordinal"``.

    It is 1 minus the smallest probability between the top label and `y`, both
    included. Probabilities of shape (n_samples, n_classes) give scores of the same
    shape. Thresholds that differ by label, or several folds, can still leave a hole.
    ``predict_label_lists`` puts the most probable label first, so sort its lists to
    show them as ranges.

    Parameters
    ----------
    order : array-like of shape (n_labels,), default=None
        The labels from lowest to highest. By default that is the order of an ordered
        categorical `y`, or of numbers. Text is never sorted to find it.

    Examples
    --------
    >>> import numpy as np
    >>> from fair_mapie.conformity_scores import Ordinal
    >>> score = Ordinal(["low", "mid", "high"]).fit(classes=["high", "low", "mid"])
    >>> score.score_labels(np.array([[0.3, 0.6, 0.1]]))
    array([[0.9, 0.4, 0.9]])
    """

    def __init__(self, order: Data = None) -> None:
        self.order = order

    def fit(self, *, classes: Data = None, random_state: Seed = None) -> Self:
        labels = check_classes(classes, "classes")
        order = category_order(classes) if self.order is None else self.order
        if order is None:
            if not all(isinstance(label, Real) for label in labels):
                raise ValueError(
                    f"The ordinal score needs the order of the labels {preview(labels)}"
                    ". Pass Ordinal(order=[...]), or make y an ordered categorical."
                )
            order = sorted(labels)
        order = check_classes(order, "order")
        missing = [label for label in labels if label not in order]
        if missing:
            raise ValueError(
                f"order must hold every label, and lacks {preview(missing)}."
            )
        self.columns_ = np.argsort(encode_labels(labels, order))
        return self

    def score_labels(self, proba: Floats) -> Floats:
        # A row for each label, since NumPy compares long rows far faster.
        rising = np.ascontiguousarray(proba.T[self.columns_])
        top = round_off_noise(rising).argmax(axis=0)
        places = np.arange(len(rising))[:, None]
        # The smallest probability so far, walking from the top label in each
        # direction. A 1 stands for the labels on the other side.
        upwards = np.where(places >= top, rising, 1)
        downwards = np.where(places <= top, rising, 1)
        for walk in (upwards, downwards[::-1]):
            for previous, row in pairwise(walk):
                np.minimum(previous, row, out=row)
        scores = 1 - np.minimum(upwards, downwards)
        return scores[np.argsort(self.columns_)].T
