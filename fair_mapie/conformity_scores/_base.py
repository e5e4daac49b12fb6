"""What every conformity score provides."""

from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator

from fair_mapie._inputs.blocks import check_row_by_row
from fair_mapie._typing import Bools, Data, Floats, Ints, Seed

# Scores this close count as tied, so that rounding never drops a label from a set.
TOLERANCE = 1e-12


class BaseScore(BaseEstimator, ABC):
    """Base class for conformity scores. Lower means more plausible.

    A subclass needs only `score_labels`. It receives float64 probabilities in blocks
    of rows, and a row's scores must depend on that row alone. `score_true_labels` and
    `select` are fast paths: they must agree with it, and a subclass doesn't inherit
    them.

    Examples
    --------
    >>> import numpy as np
    >>> from fair_mapie.conformity_scores import BaseScore
    >>> class Margin(BaseScore):
    ...     def score_labels(self, proba):
    ...         return proba.max(axis=1, keepdims=True) - proba
    >>> Margin().score_labels(np.array([[0.5, 0.3, 0.2]]))
    array([[0. , 0.2, 0.3]])
    """

    def __init_subclass__(cls, inherits_fast_paths: bool = False, **kw: Any) -> None:
        super().__init_subclass__(**kw)
        # A fast path restates what its class computes. A subclass may compute something
        # else, and calibration and prediction would then follow two different rules.
        for name in ("score_true_labels", "select"):
            if name not in vars(cls) and not inherits_fast_paths:
                setattr(cls, name, getattr(BaseScore, name))

    def fit(self, *, classes: Data = None, random_state: Seed = None) -> Self:
        """Check the settings, and fix what calibration and prediction must share.

        It gets no rows, since a score that saw them would void the guarantee. To learn
        from rows, write a partition.

        Parameters
        ----------
        classes : array-like of shape (n_classes,), default=None
            The labels of the probabilities' columns.
        random_state : int, RandomState instance or None, default=None
            Seeds a randomized score.

        Returns
        -------
        self : object
            The score, ready for use.
        """
        return self

    @abstractmethod
    def score_labels(self, proba: Floats) -> Floats:
        """Score every label of every row.

        Parameters
        ----------
        proba : ndarray of shape (n_samples, n_classes)
            Class probabilities.

        Returns
        -------
        scores : ndarray of shape (n_samples, n_classes)
            The conformity scores.
        """

    def score_true_labels(self, proba: Floats, y: Ints) -> Floats:
        """Score one label of each row.

        Parameters
        ----------
        proba : ndarray of shape (n_samples, n_classes)
            Class probabilities.
        y : ndarray of shape (n_samples,)
            The column of each row's label.

        Returns
        -------
        scores : ndarray of shape (n_samples,)
            The same values as `score_labels` gives for those labels.
        """
        return self.checked_scores(proba)[np.arange(len(y)), y]

    def select(self, proba: Floats, thresholds: Floats, out: Bools) -> None:
        """Mark the labels whose score is at most their threshold.

        Parameters
        ----------
        proba : ndarray of shape (n_samples, n_classes)
            Class probabilities.
        thresholds : ndarray of shape (n_levels, n_samples or 1, n_classes or 1)
            The thresholds.
        out : ndarray of shape (n_levels, n_samples, n_classes)
            Receives the sets.
        """
        np.less_equal(self.checked_scores(proba), thresholds + TOLERANCE, out=out)

    def including_last_label(self) -> Self:
        """Return the score to predict with under MAPIE's `include_last_label=True`.

        Returns
        -------
        score : BaseScore
            One that is never higher, and has no random term.
        """
        return self

    def checked_scores(self, proba: Floats) -> Floats:
        """Call `score_labels`, and refuse NaN or a wrong shape.

        Parameters
        ----------
        proba : ndarray of shape (n_samples, n_classes)
            Class probabilities.

        Returns
        -------
        scores : ndarray of shape (n_samples, n_classes)
            The conformity scores.
        """
        scores = self.score_labels(proba)
        return check_scores(scores, proba, f"conformity_score {type(self).__name__}")


def check_scores(values: Data, proba: Floats, source: str) -> Floats:
    """Refuse NaN or a wrong shape. `source` names the culprit."""
    scores = np.asarray(values, dtype=np.float64)
    if scores.shape != proba.shape or np.isnan(scores).any():
        raise ValueError(
            f"{source} must give a number, never NaN, for each label of each row: "
            f"shape {proba.shape}. It gave shape {scores.shape} with "
            f"{np.isnan(scores).sum()} NaN."
        )
    return scores


def check_score(score: BaseScore, proba: Floats) -> None:
    """Refuse a score that depends on the batch, or whose fast paths disagree."""
    scores = score.checked_scores(proba)
    check_row_by_row(
        lambda rows: score.score_labels(proba[rows]), len(proba), "conformity_score"
    )

    # A fast path may add in another order than `score_labels` does.
    rows = np.arange(len(proba))
    y = rows % proba.shape[1]
    own = scores[rows, y]
    same = np.isclose(score.score_true_labels(proba, y), own, rtol=1e-9)
    if not same.all():
        raise ValueError(_disagrees(score, "score_true_labels"))

    thresholds = own[:, None]
    selected = np.empty((1, *proba.shape), dtype=bool)
    score.select(proba, thresholds[None], selected)
    differs = selected[0] != (scores <= thresholds)
    if (differs & ~np.isclose(scores, thresholds, rtol=1e-9)).any():
        raise ValueError(_disagrees(score, "select"))


def _disagrees(score: BaseScore, fast_path: str) -> str:
    return (
        f"conformity_score {score!r} has a {fast_path} that disagrees with its "
        "score_labels, which voids the coverage guarantee. State the score in "
        f"score_labels, and delete {fast_path} or make it give the same result."
    )


def temper(proba: Floats, temperature: float) -> Floats:
    """Return the softmax of log(proba) / temperature."""
    if temperature == 1:
        return proba
    # Relative to the top label, so that a low temperature can't underflow a whole row.
    powers = (proba / proba.max(axis=1, keepdims=True)) ** (1 / temperature)
    return powers / powers.sum(axis=1, keepdims=True)
