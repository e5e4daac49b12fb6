"""The partition that fixes the set size and reports the coverage."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from numbers import Integral
from typing import Any, ClassVar, Literal, Self

import numpy as np
from scipy.stats import rankdata
from sklearn.utils.validation import check_is_fitted

from fair_mapie._compat import Interval, StrOptions
from fair_mapie._core.calibration import Calibration
from fair_mapie._core.ranks import ScoreTable
from fair_mapie._inputs import (
    check_row_by_row,
    count_labels,
    preview,
    read_probabilities,
    row_blocks,
)
from fair_mapie._inputs.blocks import read_rows
from fair_mapie._typing import Bools, Data, Floats, Ints
from fair_mapie.conformity_scores import BaseScore, Ordinal
from fair_mapie.conformity_scores._ranking import round_off_noise
from fair_mapie.exceptions import SizeCapWarning
from fair_mapie.partitions._mondrian import Marginal

_EPSILON = np.finfo(np.float64).eps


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
        One minus the leave-one-out mean of `miscoverage` on the calibration rows. It
        estimates a first-order bound, which is often far below the true coverage, and
        is not a finite-sample guarantee. :class:`BasePartition` lists the rest.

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

    parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "max_size": [
            StrOptions({"auto"}),
            Interval(Integral, 1, None, closed="left"),
            callable,
        ]
    }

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
        cutoffs = self._all_cutoffs(read_probabilities(proba, len(self.classes_)))
        alpha = _miscoverage(cutoffs, self.total_loss_, self._n_rows)
        return _squeeze(alpha).T

    @property
    def has_p_values(self) -> bool:
        return self.max_size == "auto"

    def describe_guarantee(self) -> str:
        return "overall" if self.max_size == "auto" else "overall, as an estimate"

    def fit(self, calibration: Calibration) -> Self:
        if isinstance(calibration.score, Ordinal):
            raise ValueError(
                "Backward gives the most probable labels whatever the score, so its "
                "sets would have holes. Use the ordinal score with another partition."
            )
        if calibration.folds is not None:
            # Labels that different folds rank highly would together pass the cap.
            condition = ", from the folds' own models: nothing is proved for their mean"
            calibration = replace(calibration, folds=None, condition=condition)
        return super().fit(calibration)

    def tabulate_scores(self, calibration: Calibration, rows: Ints) -> ScoreTable:
        ranks, true = np.empty(len(rows)), _clip(calibration.true_proba)
        for part, block in row_blocks(calibration.proba, checked=True):
            # A tie is in the set only as a whole, so it takes its last rank.
            ranks[part] = count_labels(_clip(block) >= true[part, None])
        return calibration.tabulate(rows, ranks, np.zeros_like(rows), 1)

    def set_thresholds(self, table: ScoreTable, calibration: Calibration) -> None:
        super().set_thresholds(table, calibration)
        proba, caps = calibration.proba, self.thresholds_[0]
        n_rows, n_classes = proba.shape
        if callable(self.max_size):
            self.max_size_, caps[:] = self.max_size, np.nan
            head = read_rows(proba[:8])
            check_row_by_row(
                lambda rows: self._caps(head[rows])[0], len(head), "max_size"
            )
        else:
            if self.max_size != "auto":
                caps[:] = self.max_size
            self.max_size_ = _squeeze(np.minimum(caps, n_classes).astype(int))

        true = _clip(calibration.true_proba)
        losses, cutoffs = -np.log(true), self._all_cutoffs(proba)
        self.total_loss_, self._n_rows = losses.sum(), n_rows
        left_out = _miscoverage(cutoffs, self.total_loss_ - losses, n_rows - 1)
        bounds = 1 - left_out.mean(axis=1)
        self.coverage_bound_ = _squeeze(bounds)
        if self.max_size != "auto":
            self.coverage_ = bounds
            self._warn_if_short(float(np.mean(true > cutoffs[0])))

    def select_labels(
        self, proba: Floats, groups: Ints, score: BaseScore, out: Bools
    ) -> None:
        clipped = _clip(proba)
        np.greater(clipped, _cutoffs(clipped, self._caps(proba))[..., None], out=out)

    def compare_scores(
        self, proba: Floats, groups: Ints, score: BaseScore
    ) -> Iterator[tuple[Floats, Ints]]:
        yield rankdata(-_clip(proba), "max", axis=1), self.assign_cells(proba, groups)

    def _caps(self, proba: Floats) -> Ints:
        """Return caps of at most n_classes, with shape (n_levels, n_samples)."""
        shape = (len(self.levels_), len(proba))
        if not callable(self.max_size_):
            return np.broadcast_to(np.reshape(self.max_size_, (-1, 1)), shape)
        caps = np.asarray(self.max_size_(proba), dtype=float)
        if caps.shape != shape[1:] or not np.all((caps >= 1) & (caps == caps.round())):
            raise ValueError(
                "max_size must return a whole number of at least 1 for each row: shape "
                f"{shape[1:]}. It gave shape {caps.shape}: {preview(np.unique(caps))}."
            )
        return np.broadcast_to(np.minimum(caps, proba.shape[1]).astype(int), shape)

    def _all_cutoffs(self, proba: Floats) -> Floats:
        cutoffs = np.empty((len(self.levels_), len(proba)))
        for rows, block in row_blocks(proba):
            # Clipping keeps the order, so only the cut-offs need it.
            caps = self._caps(block)
            cutoffs[:, rows] = _clip(_cutoffs(block, caps)) * (caps < block.shape[1])
        return cutoffs

    def _warn_if_short(self, reached: float) -> None:
        if reached < self.levels_.max():
            warnings.warn(
                f"max_size={self.max_size!r} covers {reached:.3f} of the calibration "
                f"rows, below the confidence level {self.levels_.max()}. Raise it, or "
                "use max_size='auto'.",
                SizeCapWarning,
                stacklevel=2,
            )


def _clip(proba: Floats) -> Floats:
    return round_off_noise(proba.clip(_EPSILON, 1 - 1e-12))


def _cutoffs(proba: Floats, caps: Ints) -> Floats:
    """Return the probability of the first label past each cap, or 0 if none is."""
    n_rows, n_classes = proba.shape
    rising = np.sort(proba, axis=1)
    return np.where(
        caps < n_classes, rising[np.arange(n_rows), n_classes - 1 - caps], 0
    )


def _miscoverage(cutoffs: Floats, total_loss: Data, n_rows: int) -> Floats:
    """Return min(1, 1 / e) at each cut-off, against `n_rows` calibration rows."""
    loss = -np.log(np.maximum(cutoffs, _EPSILON))
    alpha = np.minimum(1, (total_loss + loss) / ((n_rows + 1) * loss))
    return np.where(cutoffs > 0, alpha, 0)


def _squeeze(by_level: np.ndarray[Any, Any]) -> Any:
    """Drop the first axis where there is one level."""
    return by_level[0] if len(by_level) == 1 else by_level
