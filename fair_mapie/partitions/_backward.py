"""The partition that fixes the set size and reports the coverage."""

from collections.abc import Callable
from dataclasses import replace
from numbers import Integral
from typing import Any, Literal, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from fair_mapie._compat import Interval, StrOptions, check_parameters
from fair_mapie._core.bounds import RISK, measure_coverage
from fair_mapie._core.calibration import Calibration, without_reserved
from fair_mapie._core.proportions import kish_count
from fair_mapie._core.table import ScoreTable
from fair_mapie._core.targets import Target
from fair_mapie._inputs.blocks import row_blocks
from fair_mapie._inputs.people import take
from fair_mapie._inputs.probabilities import read_class_probabilities
from fair_mapie._typing import Data, Floats, Ints
from fair_mapie.conformity_scores import Ordinal
from fair_mapie.partitions._caps import CapByRow, Ranks, clip, first_left_out
from fair_mapie.partitions._marginal import Marginal
from fair_mapie.partitions._messages import AT_THE_BOUND, warn_if_short

_CONSTRAINTS: dict[str, list[Any]] = {
    "max_size": [
        StrOptions({"auto"}),
        Interval(Integral, 1, None, closed="left"),
        callable,
    ]
}


class Backward(Marginal):
    """Cap the set size, and report the coverage. Alias: ``"backward"``.

    Backward conformal prediction (Gauthier, Bach and Jordan 2025, arXiv 2505.13732).
    A set holds the labels that are strictly more probable than the first label past
    the cap, so ties make it smaller, never larger. The e-values come from
    ``-log(p)``, whatever the estimator's `conformity_score`. With several folds, the
    cap applies to the models' mean probabilities.

    Parameters
    ----------
    max_size : "auto", int or callable, default="auto"
        The cap. ``"auto"`` is the smallest that covers at the confidence level, by
        conformal calibration of the true label's rank; that holds in finite samples.
        A callable maps probabilities of shape (n_samples, n_classes) to caps of shape
        (n_samples,), each from its own row. A cap that you fix doesn't follow the
        level, and raises :class:`~fair_mapie.exceptions.SizeCapWarning` if it covers
        less.

    Attributes
    ----------
    max_size_ : int, ndarray of shape (n_levels,) or callable
        The cap in use; an array for several levels. `thresholds_` holds it too.
    coverage_bound_ : float or ndarray of shape (n_levels,)
        A 95% lower bound on this cap's coverage, from the calibration rows. It is exact
        without `groups` and weights. :class:`BasePartition` lists the rest.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from sklearn.naive_bayes import MultinomialNB
    >>> from fair_mapie import FairConformalClassifier
    >>> from fair_mapie.partitions import Backward
    >>> X, y = load_digits(return_X_y=True)
    >>> clf = FairConformalClassifier(MultinomialNB(), Backward(2), random_state=0)
    >>> int(clf.fit(X, y).predict_mask(X).sum(axis=1).max())
    2
    >>> clf.partition_.miscoverage(clf.predict_proba(X)).shape
    (1797,)
    """

    def __init__(
        self, max_size: Literal["auto"] | int | Callable[[Floats], Data] = "auto"
    ) -> None:
        self.max_size = max_size

    def miscoverage(self, proba: Data) -> Floats:
        """Return the data-dependent miscoverage level of each row's set.

        Parameters
        ----------
        proba : array-like of shape (n_samples, n_classes)
            Class probabilities, from the estimator's `predict_proba`.

        Returns
        -------
        alpha : ndarray of shape (n_samples,) or (n_samples, n_levels)
            The inverse of the smallest e-value left out of the set, at most 1; 0 for
            a full set. The second axis is there only for several levels.
        """
        check_is_fitted(self)
        cutoffs = self._cutoffs(read_class_probabilities(proba, self.classes_, "proba"))
        alpha = _miscoverage(cutoffs, self.total_loss_, self._n_rows)
        return _squeeze(alpha).T

    def check_settings(self, n_classes: int, n_groups: int) -> None:
        check_parameters(self, _CONSTRAINTS)

    def set_thresholds(
        self, table: ScoreTable, calibration: Calibration, rows: Ints
    ) -> Target:
        shape = (len(table.counts), len(calibration.levels))
        if callable(self.max_size):
            return CapByRow(self.max_size, shape, calibration)
        if self.max_size == "auto":
            return super().set_thresholds(table, calibration, rows)
        target = Target(np.full(shape, self.max_size))
        # A fixed cap reads no row, and its bound allows for the weights.
        target.reads_weights = True
        return target

    def describe_guarantee(self) -> str:
        return "overall" if self.max_size == "auto" else AT_THE_BOUND

    def _refusals(self) -> dict[str, str]:
        return {
            "min_label_coverage": (
                "Backward caps the size, so it can't also promise min_label_coverage. "
                "Use another partition."
            )
        }

    def fit(self, calibration: Calibration) -> Self:
        if isinstance(calibration.score, Ordinal):
            raise ValueError(
                "Backward gives the most probable labels whatever the score, so its "
                "sets would have holes. Use the ordinal score with another partition."
            )
        # Labels that different folds rank highly would together pass the cap.
        super().fit(replace(calibration, score=Ranks(), folds=None))
        if calibration.folds is not None:
            self.guarantee_ += (
                ", from the folds' own models: nothing is proved for their mean"
            )

        self.max_size_ = self.max_size
        if not callable(self.max_size):
            caps = np.minimum(self.thresholds_.max(axis=0), len(self.classes_))
            self.max_size_ = _squeeze(caps.astype(int))
        rows = without_reserved(calibration, np.arange(len(calibration.y)))
        true = np.empty(len(rows))
        for part, proba in row_blocks(calibration.proba, rows, checked=True):
            true[part] = clip(proba[np.arange(len(proba)), calibration.y[rows[part]]])
        weights = take(calibration.weights, rows)
        self._n_rows: float = len(rows)
        if weights is not None:
            self._n_rows = float(kish_count(weights.sum(), weights @ weights))
        self.total_loss_ = self._n_rows * np.average(-np.log(true), weights=weights)

        hits = true > self._cutoffs(calibration.proba)[:, rows]
        is_auto = self.max_size == "auto"
        # If these rows chose the cap, the bound must hold for all caps at once.
        risk = RISK / len(self.classes_) if is_auto else RISK
        measured = [measure_coverage(calibration, rows, own, risk) for own in hits]
        reached, bounds = np.transpose(measured)
        if not is_auto:
            self.coverage_ = bounds
            warn_if_short(f"max_size={self.max_size!r}", reached.min(), self.levels_)
        self.coverage_bound_ = _squeeze(bounds)
        return self

    def _cutoffs(self, proba: Floats) -> Floats:
        """Return the probability of the first label left out: (n_levels, n_samples)."""
        cutoffs = np.empty((len(self.levels_), len(proba)))
        for rows, block in row_blocks(proba):
            caps = self.rule_.thresholds_for(block, np.zeros(len(block), dtype=np.intp))
            cutoffs[:, rows] = first_left_out(clip(block), caps.max(axis=2))
        return cutoffs


def _miscoverage(cutoffs: Floats, total_loss: float, n_rows: float) -> Floats:
    """Return min(1, 1 / e) at each cut-off, against `n_rows` calibration rows."""
    loss = -np.log(clip(cutoffs))
    e_values = (n_rows + 1) * loss / (total_loss + loss)
    # A full set has no cut-off, and never misses.
    return np.where(cutoffs > 0, np.minimum(1, 1 / e_values), 0)


def _squeeze(by_level: np.ndarray[Any, Any]) -> Any:
    """Drop the first axis where there is one level."""
    return by_level[0] if len(by_level) == 1 else by_level
